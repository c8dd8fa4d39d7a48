//! For tests: a device whose shaders check every index that naga is told to leave unchecked, and report each one that is
//! out of bounds. Any round trip after that fails.
//!
//! The checks are added to naga's form of a shader, so no access can be overlooked.

use naga::proc::TypeResolution;
use naga::valid::{Capabilities, FunctionInfo, ValidationFlags, Validator};
use naga::{Arena, ArraySize, Block, Expression, Function, Handle, Literal, Span, Statement, TypeInner, UniqueArena};

use super::buffer::Entry;
use super::{Gpu, Program};
use crate::error::{Result, ensure};

const BINDING: u32 = 31;
/// It comes first in a module, as a function must come before its callers.
const WATCHER: &str = "
    @group(0) @binding(31) var<storage, read_write> strays: atomic<u32>;
    fn watch(index: u32, len: u32) {
        if index >= len {
            atomicAdd(&strays, 1u);
        }
    }
";

impl Gpu {
    pub fn watched(mut self) -> Gpu {
        self.pipelines = Default::default();
        self.strays = Some(self.raw_buffer("strays", 4, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC));
        self
    }

    pub(super) fn watch_entry(&self) -> Option<Entry> {
        self.strays.clone().map(|buffer| Entry { binding: BINDING, buffer, offset: 0, size: 4 })
    }

    pub(super) fn watching(&self, program: &Program, source: String) -> String {
        if self.strays.is_none() {
            return source;
        }
        let mut module = naga::front::wgsl::parse_str(&format!("{WATCHER}{source}")).unwrap();
        let validate =
            |module: &_| Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).unwrap();
        let info = validate(&module);
        let (watch, _) = module.functions.iter().next().unwrap();
        let main = &mut module.entry_points[0].function;
        if program.stays_in_bounds {
            watch_function(main, info.get_entry_point(0), &module.types, watch);
            for (handle, function) in module.functions.iter_mut().skip(1) {
                watch_function(function, &info[handle], &module.types, watch);
            }
        }
        // This call finds nothing, and gives every pipeline the binding.
        let arguments = [0, 1].map(|value| literal(&mut main.expressions, value)).to_vec();
        let call = Statement::Call { function: watch, arguments, result: None };
        main.body.splice(0..0, Block::from_vec(vec![call]));
        naga::back::wgsl::write_string(&module, &validate(&module), naga::back::wgsl::WriterFlags::empty()).unwrap()
    }

    pub(super) async fn check_for_strays(&self, after: &str) -> Result<()> {
        let Some(strays) = &self.strays else { return Ok(()) };
        let (readback, mut encoder) = (self.readback("strays", 4), self.encoder("read the strays"));
        encoder.copy_buffer_to_buffer(strays, 0, &readback, 0, 4);
        let count: u32 = self.read(self.submit_to_read(encoder, readback, 4), bytemuck::pod_read_unaligned).await?;
        ensure!(count == 0, Device, "{count} accesses were out of bounds by the end of `{after}`");
        Ok(())
    }
}

fn literal(expressions: &mut Arena<Expression>, value: u32) -> Handle<Expression> {
    expressions.append(Expression::Literal(Literal::U32(value)), Span::UNDEFINED)
}

fn watch_function(
    function: &mut Function,
    info: &FunctionInfo,
    types: &UniqueArena<naga::Type>,
    watch: Handle<Function>,
) {
    Watcher { expressions: &mut function.expressions, info, types, watch }.add_to(&mut function.body);
}

struct Watcher<'a> {
    expressions: &'a mut Arena<Expression>,
    info: &'a FunctionInfo,
    types: &'a UniqueArena<naga::Type>,
    watch: Handle<Function>,
}

impl Watcher<'_> {
    fn add_to(&mut self, block: &mut Block) {
        for (mut statement, span) in std::mem::take(block).span_into_iter() {
            let mut evaluated = Vec::new();
            match &mut statement {
                Statement::Emit(range) => evaluated.extend(range.clone()),
                Statement::Block(inner) => self.add_to(inner),
                Statement::If { accept: first, reject: second, .. }
                | Statement::Loop { body: first, continuing: second, .. } => {
                    self.add_to(first);
                    self.add_to(second);
                }
                Statement::Switch { cases, .. } => cases.iter_mut().for_each(|case| self.add_to(&mut case.body)),
                _ => {}
            }
            block.push(statement, span);
            evaluated.into_iter().for_each(|expression| self.add_check(expression, block));
        }
    }

    fn add_check(&mut self, expression: Handle<Expression>, block: &mut Block) {
        let (base, index) = match self.expressions[expression] {
            Expression::Access { base, index } => (base, index),
            // naga has checked a constant index, unless the length is only known at run time.
            Expression::AccessIndex { base, index } if self.indexed(base).is_dynamically_sized(self.types) => {
                (base, literal(self.expressions, index))
            }
            _ => return,
        };
        let len = match *self.indexed(base) {
            TypeInner::Array { size: ArraySize::Constant(len), .. } => literal(self.expressions, len.get()),
            TypeInner::Vector { size, .. } | TypeInner::ValuePointer { size: Some(size), .. } => {
                literal(self.expressions, size as u32)
            }
            TypeInner::Array { size: ArraySize::Dynamic, .. } => {
                let len = self.expressions.append(Expression::ArrayLength(base), Span::UNDEFINED);
                block.push(Statement::Emit(naga::Range::new_from_bounds(len, len)), Span::UNDEFINED);
                len
            }
            ref other => panic!("an index into {other:?} is not watched"),
        };
        block
            .push(Statement::Call { function: self.watch, arguments: vec![index, len], result: None }, Span::UNDEFINED);
    }

    /// The type of a value, or of what a pointer points to.
    fn indexed(&self, base: Handle<Expression>) -> &TypeInner {
        let resolution: &TypeResolution = &self.info[base].ty;
        match resolution.inner_with(self.types) {
            TypeInner::Pointer { base, .. } => &self.types[*base].inner,
            other => other,
        }
    }
}
