//! Ways for tests to make a well-behaved driver act like a bad one. They are all off outside tests.

use super::Gpu;
use crate::error::{Error, Result};
use crate::table::Table;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// How far into its buffers an uploaded table starts.
    pub lead: usize,
    /// Allocating a table of more bytes fails.
    pub memory: Option<u64>,
    pub imports: Imports,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(not(test), expect(dead_code))]
pub(crate) enum Imports {
    #[default]
    Work,
    /// Files and the app's memory are refused.
    OnlyFreshPages,
    AreRefused,
    /// They succeed, and show other memory.
    ShowZeros,
}

impl Quirks {
    pub(super) fn allocating(self, gpu: &Gpu, table: &Table) -> Result<()> {
        if self.memory.is_some_and(|most| table.size() > most) {
            Err(Error::out_of_memory(&gpu.info.name))
        } else {
            Ok(())
        }
    }

    /// The table whose pages the driver will take.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn importing(self, table: &Table) -> Result<Table, String> {
        match self.imports {
            Imports::Work => Ok(table.clone()),
            Imports::OnlyFreshPages if table.is_fresh() => Ok(table.clone()),
            Imports::OnlyFreshPages | Imports::AreRefused => Err("a test refuses it".into()),
            Imports::ShowZeros => {
                let zeros = vec![0; table.layout().bytes() as usize];
                Table::over(crate::table::Plane::lent(zeros), table.layout()).map_err(|error| error.to_string())
            }
        }
    }
}
