//! Building a sketch on all threads, and one that stays in host memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::Cpu;
use super::lesson::Learnt;
use super::scan::Scan;
use super::sift::{Bounds, Sift, Sifted};
use crate::error::{Result, error};
use crate::screen::{BLOCK, Basis, Line, Probe};
use crate::simd::with_simd;
use crate::table::{Fresh, Head};
use crate::threads::{Grain, take};

/// Weights in a task of encoding, about a tenth of a millisecond.
const TASK_WEIGHTS: usize = 1 << 16;

/// It is built from its first block on, and what there is of it serves meanwhile.
pub(crate) struct HostSketch {
    head: Head,
    basis: Arc<Basis>,
    lines: RwLock<Fresh>,
    /// It only grows, under the lock of `lines`.
    built_blocks: AtomicUsize,
    learnt: Mutex<Arc<Learnt>>,
}

impl HostSketch {
    pub fn empty(head: &Head, basis: Arc<Basis>) -> Result<Self> {
        let bytes = head.table().rows().next_multiple_of(BLOCK) as u64 * basis.shape.row_bytes(0);
        let lines = Fresh::zeroed(bytes)
            .ok_or_else(|| error!(Unsupported, "there is no memory for a sketch of {bytes} bytes"))?;
        let (lines, built_blocks) = (RwLock::new(lines), AtomicUsize::new(0));
        Ok(HostSketch { head: head.clone(), basis, lines, built_blocks, learnt: Mutex::default() })
    }

    pub fn built_rows(&self) -> usize {
        self.head.table().rows().min(BLOCK * self.built_blocks.load(Ordering::Acquire))
    }

    /// Whether no thread is building it now.
    pub fn is_free(&self) -> bool {
        !matches!(self.lines.try_read(), Err(std::sync::TryLockError::WouldBlock))
    }

    pub fn is_built(&self) -> bool {
        self.built_rows() == self.head.table().rows()
    }

    /// Builds the next blocks, until they hold this many rows or the last.
    pub fn build(&self, cpu: &Cpu, rows: usize) {
        let mut lines = self.lines.write().unwrap_or_else(PoisonError::into_inner);
        let (first, each) = (self.built_blocks.load(Ordering::Acquire), self.basis.shape.lines());
        let end = self.head.table().rows().div_ceil(BLOCK).min(first + rows.div_ceil(BLOCK));
        cpu.encode(
            &self.basis,
            &self.head,
            first,
            &mut lines.contents_mut().as_chunks_mut().0[first * each..end * each],
        );
        self.built_blocks.store(end, Ordering::Release);
    }

    pub fn learnt(&self) -> Arc<Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn adopt(&self, learnt: Learnt) {
        *self.learnt.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(learnt);
    }

    /// `None` if a state cannot be bounded. Blocks that are not built yet need the rows' norms.
    pub fn sift(&self, cpu: &Cpu, sift: &Sift<'_>) -> Option<Vec<Sifted>> {
        self.with_bounds(cpu, sift, |fill| cpu.sift(sift, fill))
    }

    /// Hands `take` a function that fills in the bounds of some blocks.
    pub fn with_bounds<T>(
        &self,
        cpu: &Cpu,
        sift: &Sift<'_>,
        take: impl FnOnce(&(dyn Fn(std::ops::Range<usize>, &mut [Bounds<'_>]) + Sync)) -> T,
    ) -> Option<T> {
        let (shape, learnt) = (self.basis.shape, self.learnt());
        let probe = |state| with_simd!(cpu.isa, s => self.basis.probe(s, &learnt.directions, learnt.error, state));
        let probes: Vec<Probe> = sift.distinct_states().chunks_exact(shape.width).map(probe).collect::<Option<_>>()?;
        let lines = self.lines.read().unwrap_or_else(PoisonError::into_inner);
        let (lines, built) = (lines.contents().as_chunks().0, self.built_blocks.load(Ordering::Acquire));
        let (pairs, mask) = ((learnt.directions.len() / shape.width).div_ceil(2), sift.allowed.mask.as_deref());
        Some(take(&|blocks, bounds| {
            let ours = blocks.start..built.clamp(blocks.start, blocks.end);
            let lines = &lines[ours.start * shape.lines()..ours.end * shape.lines()];
            let (learnt, mask) =
                (&learnt.lines[ours.start * pairs..ours.end * pairs], mask.map(|mask| &mask[ours.clone()]));
            let scan = Scan { head: &self.head, shape, lines, learnt, mask };
            with_simd!(cpu.isa, s => scan.run(s, &probes, bounds));
            if ours.end < blocks.end {
                let mut rest =
                    Vec::from_iter(bounds.iter_mut().map(|both| both.each_mut().map(|each| &mut each[ours.len()..])));
                cpu.alone().bound_by_rounding(sift, ours.end..blocks.end, &mut rest);
            }
        }))
    }
}

impl Cpu {
    /// Fills whole blocks of a head's sketch, from block `first` on.
    pub fn encode(&self, basis: &Basis, head: &Head, first: usize, mut lines: &mut [Line]) {
        let (each, least) = (basis.shape.lines(), TASK_WEIGHTS.div_ceil(BLOCK * basis.shape.width));
        let (blocks, claim) = (lines.len() / each, |len| take(&mut lines, len * each));
        self.threads.share(blocks, Grain { least, most: 32 * least }, claim, |range, lines| {
            with_simd!(self.isa, s => basis.encode(s, head, first + range.start, lines));
        });
    }
}
