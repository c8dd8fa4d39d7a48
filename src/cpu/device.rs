//! An instruction set, the threads to run it on, and the memory that calls reuse.

use kernels::Isa;

use crate::error::Result;
use crate::memory;
use crate::threads::{Lock, Threads};

pub(crate) struct Cpu {
    pub isa: Isa,
    pub threads: Threads,
    /// The memory of finished calls, for the next ones.
    idle: Lock<Vec<Scratch>>,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// In order.
    pub ids: Vec<u32>,
    pub values: Vec<f32>,
}

/// The memory of one call. It goes back when this is dropped.
pub(crate) struct Borrowed<'a> {
    cpu: &'a Cpu,
    pub(super) memory: Scratch,
}

impl Cpu {
    pub fn new(isa: Isa, threads: Threads) -> Self {
        Cpu { isa, threads, idle: Lock::new(Vec::new()) }
    }

    /// The same instruction set on the caller's thread, for work inside a task or in the background.
    pub fn alone(&self) -> Cpu {
        Cpu::new(self.isa, Threads::Caller)
    }

    pub fn scratch(&self) -> Borrowed<'_> {
        Borrowed { cpu: self, memory: self.idle.with(Vec::pop).unwrap_or_default() }
    }
}

impl Borrowed<'_> {
    /// They hold whatever an earlier call left.
    pub fn floats(&mut self, len: usize) -> Result<&mut [f32]> {
        at_least(&mut self.memory.values, len)
    }
}

pub(super) fn at_least(values: &mut Vec<f32>, len: usize) -> Result<&mut [f32]> {
    memory::reserve(values, len.saturating_sub(values.len()))?;
    values.resize(values.len().max(len), 0.0);
    Ok(&mut values[..len])
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.cpu.idle.with(|idle| idle.push(std::mem::take(&mut self.memory)));
    }
}
