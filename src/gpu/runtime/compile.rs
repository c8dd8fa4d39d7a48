//! Compiling a device's shaders, with a driver's refusal as an error.

use std::time::Duration;

use super::pipelines::Pipeline;
use super::{Gpu, Program};
use crate::error::Result;

impl Gpu {
    /// wgpu gives a pipeline even if it fails, and reports that apart. The caller must then [forget](Gpu::forget) it.
    pub(super) fn pipeline(&self, program: &Program) -> Pipeline {
        self.pipelines.get(&self.device, program, || self.source_of(program))
    }

    /// What the compiler reads.
    fn source_of(&self, program: &Program) -> String {
        while self.quirks().compiler_hangs {
            std::thread::sleep(Duration::from_millis(1));
        }
        let source = match self.quirks().misreads {
            Some([right, wrong]) => program.source().replace(right, wrong),
            None => program.source(),
        };
        #[cfg(test)]
        let source = self.watching(program, source);
        source
    }

    /// Drops pipelines that may be faulty, and every bind group, so that their next use starts afresh.
    pub fn forget<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) {
        for program in programs {
            self.pipelines.lock().remove(program);
        }
        self.bind_groups.clear();
    }

    /// Compiles a variant ahead of its use, so that a driver's refusal shows now, and under its name.
    pub async fn compile(&self, program: &Program) -> Result<()> {
        let outcome = self.checked(|| drop(self.pipeline(program))).await;
        outcome.map_err(|error| {
            self.forget([program]);
            let error = error.within(format_args!("compiling {} failed", program.label()));
            if error.is_out_of_memory() || self.loss().is_some() { error } else { error.unproven() }
        })
    }

    #[cfg(test)]
    pub fn forget_programs_with(&self, text: &str) {
        self.pipelines.lock().retain(|program, _| !program.source().contains(text));
    }

    pub fn has_compiled(&self, program: &Program) -> bool {
        self.pipelines.has(program)
    }

    /// Whether any thread is in the shader compiler.
    pub fn is_compiling(&self) -> bool {
        self.pipelines.is_compiling()
    }
}
