//! The memory of one call, which is kept for the next.

use super::Cpu;
use crate::memory;

#[derive(Default)]
pub(super) struct Scratch {
    /// In order.
    pub ids: Vec<u32>,
    pub values: Vec<f32>,
}

/// It goes back when this is dropped.
pub(crate) struct Borrowed<'a> {
    cpu: &'a Cpu,
    pub(super) memory: Scratch,
}

impl Cpu {
    pub fn scratch(&self) -> Borrowed<'_> {
        Borrowed { cpu: self, memory: self.idle.with(Vec::pop).unwrap_or_default() }
    }
}

impl Borrowed<'_> {
    /// They hold whatever an earlier call left.
    pub fn floats(&mut self, len: usize) -> &mut [f32] {
        at_least(&mut self.memory.values, len)
    }
}

pub(super) fn at_least(values: &mut Vec<f32>, len: usize) -> &mut [f32] {
    memory::reserve(values, len.saturating_sub(values.len()));
    values.resize(values.len().max(len), 0.0);
    &mut values[..len]
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.cpu.idle.with(|idle| idle.push(std::mem::take(&mut self.memory)));
    }
}
