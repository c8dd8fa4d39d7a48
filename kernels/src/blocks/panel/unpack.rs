//! A chunk of a panel, unpacked to a byte for each code.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::source::{Reader, Source, Units, read_apart, read_together};
use super::walk::Cursor;
use crate::format::{PANEL, Panels, QUADS, Sink};
use crate::simd::CACHE_LINE;
use crate::simd::{Line, Registers, Simd, keep_order, vectorised};

/// One group of columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Unpacked {
    pub codes: [Line; QUADS],
    /// These two are for each run.
    pub scales: [Line; 2],
    pub mins: [Line; 2],
}

/// All of the kernel for several states that is compiled for each format.
pub(super) struct Unpacker<S> {
    /// Fills as many as there are groups in the range.
    pub unpack: fn(S, Source<'_>, Range<usize>, &mut [Unpacked], &mut Cursor),
    /// The times that it prefetches for a panel.
    pub prefetches: usize,
    pub has_scales_apart: bool,
}

impl<S: Simd> Unpacker<S> {
    pub fn new<W: Registers<S>, F: Panels>(groups: usize) -> Self {
        let units = groups / F::UNIT_GROUPS;
        Unpacker {
            unpack: unpack::<S, W, F>,
            prefetches: units * W::PARTS * Store::<S, W, F>::STEPS,
            has_scales_apart: F::SCALES_APART,
        }
    }
}

fn unpack<S: Simd, W: Registers<S>, F: Panels>(
    s: S,
    source: Source<'_>,
    groups: Range<usize>,
    out: &mut [Unpacked],
    cursor: &mut Cursor,
) {
    let units = groups.start / F::UNIT_GROUPS..groups.end / F::UNIT_GROUPS;
    vectorised!(
        s,
        for part in 0..W::PARTS {
            let mut store = Store::<S, W, F> { s, groups: &mut *out, part, next: *cursor, format: PhantomData };
            match source {
                Source::Apart(rows) => read_apart::<S, W, F>(s, (rows, part), units.clone(), &mut store),
                Source::Together(_) if const { F::LEAD.is_none() } => {
                    unreachable!("its tables are not repacked")
                }
                Source::Together(panel) => read_together::<S, W, F>(s, (panel, part), units.clone(), &mut store),
            }
            *cursor = store.next;
        }
    );
}

struct Store<'a, S, W, F> {
    s: S,
    /// From the current unit on.
    groups: &'a mut [Unpacked],
    part: usize,
    next: Cursor,
    format: PhantomData<(W, F)>,
}

impl<S: Simd, W: Registers<S>, F: Panels> Store<'_, S, W, F> {
    /// The cursor's steps for a third of a unit. The passes ask for the rest.
    const STEPS: usize = (F::UNIT_BYTES * PANEL / W::PARTS / 3).div_ceil(2 * CACHE_LINE);
}

impl<S: Simd, W: Registers<S>, F: Panels> Reader<S, W> for Store<'_, S, W, F> {
    #[inline(always)]
    fn take(&mut self, s: S, units: &impl Units<S, W>) {
        for _ in 0..Self::STEPS {
            self.next.prefetch(s);
        }
        let (own, rest) = std::mem::take(&mut self.groups).split_at_mut(F::UNIT_GROUPS);
        self.groups = own;
        F::unpack(s, units, self);
        self.groups = rest;
    }
}

impl<S: Simd, W: Registers<S>, F: Panels> Sink<S, W> for Store<'_, S, W, F> {
    #[inline(always)]
    fn run<const Q: usize>(&mut self, index: usize, codes: [W::Bytes; Q], scale: W::Floats, min: Option<W::Floats>) {
        let (s, part, runs) = (self.s, self.part % W::PARTS, QUADS / Q);
        let (group, run) = (&mut self.groups[index / runs], index % runs);
        for quad in 0..Q {
            W::store_bytes(s, &mut group.codes[run * Q + quad], part, codes[quad]);
        }
        W::store(s, &mut group.scales[run], part, scale);
        if let Some(min) = min {
            W::store(s, &mut group.mins[run], part, min);
        }
        keep_order();
    }
}
