//! The streaming kernel for every format that unpacks to groups of signed bytes: it multiplies them by 16-bit levels, and
//! scales one sum for each group.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::dot::{Ahead, Dot, Prefetch};
use super::dot_integers::Rounds;
use super::rounding::{most_change, short_step, to_shorts};
use crate::format::{Group, Groups};
use crate::memory;
use crate::ranges::cut;
use crate::simd::{GROUP, LANES, Lanes, Packed, Simd, vectorised};
use crate::table::Rows;

/// The groups whose scales from beside the table are decoded at once.
const RUN: usize = 64;

pub(super) struct GroupDot<F>(PhantomData<F>);

/// One group of one state.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Levels {
    levels: Packed,
    /// The sum of those in the first lane, to multiply by an offset. The second only pads.
    sum: [Lanes; 2],
}

impl<S: Simd, F: Groups> Rounds<S> for GroupDot<F> {
    fn unit(peak: f32) -> f32 {
        short_step(peak)
    }

    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Vec<Levels> {
        changes.extend(states.iter().map(most_change));
        pack(s, states)
    }
}

fn pack<S: Simd>(s: S, states: &[(&[f32], f32)]) -> Vec<Levels> {
    let mut packed = memory::filled(Levels::zeroed(), states[0].0.len() / GROUP * states.len());
    vectorised!(s, {
        for (at, group) in packed.iter_mut().enumerate() {
            let (state, step) = states[at % states.len()];
            let levels = to_shorts(&state.as_chunks().0[at / states.len()], step);
            group.levels = s.pack_levels(&levels);
            group.sum[0].0[0] = levels.iter().map(|&level| i32::from(level)).sum::<i32>() as f32;
        }
    });
    packed
}

impl<F: Groups> GroupDot<F> {
    fn row<S: Simd, const B: usize>(
        s: S,
        table: &Rows<'_>,
        (row, columns): (usize, Range<usize>),
        hidden: &[Levels],
        ahead: Ahead,
    ) -> [f32; B] {
        let (groups, bytes) = (F::UNIT_WEIGHTS / GROUP, table.part(row, columns.clone()));
        let (mut totals, mut prefetch) = ([[0.0; LANES]; B], Prefetch::new(ahead, F::UNIT_BYTES));
        let (mut units, mut apart) = (bytes.chunks_exact(F::UNIT_BYTES), [[1.0; RUN], [0.0; RUN]]);
        for run in cut(columns.start / GROUP..columns.end / GROUP, RUN) {
            if F::SCALES_APART {
                table.group_scales(s, row, run.clone(), &mut apart);
            }
            vectorised!(s, {
                let mut sums = [s.splat(0.0); B];
                let hidden = hidden.as_chunks::<B>().0[run].chunks_exact(groups);
                for ((hidden, (&factor, &addend)), unit) in hidden.zip(apart[0].iter().zip(&apart[1])).zip(&mut units) {
                    prefetch.turn(s, &[bytes]);
                    for (index, hidden) in hidden.iter().enumerate() {
                        let Group { codes, mut scale, mut offset } = F::group(s, unit, index);
                        if F::SCALES_APART {
                            (scale, offset) =
                                (s.mul(scale, s.splat(factor)), s.mul_add(offset, s.splat(factor), s.splat(addend)));
                        }
                        let codes = s.load_codes(&s.store_bytes(codes));
                        for (sum, Levels { levels, sum: [level_sum, _] }) in sums.iter_mut().zip(hidden) {
                            let products = s.total(s.dot(s.no_sums(), codes, s.load_levels(levels)));
                            // One addition to the sum for each group keeps their chain short.
                            *sum = match F::HAS_OFFSETS {
                                true => s.add(*sum, s.mul_add(products, scale, s.mul(offset, s.load(&level_sum.0)))),
                                false => s.mul_add(products, scale, *sum),
                            };
                        }
                    }
                }
                for (total, sum) in totals.iter_mut().zip(sums) {
                    *total = s.lanes(s.add(s.load(total), sum));
                }
            });
        }
        vectorised!(s, totals.map(|total| s.sum(s.load(&total))))
    }
}

impl<S: Simd, F: Groups> Dot<S> for GroupDot<F> {
    /// `[group][token]`.
    type Hidden = Vec<Levels>;
    const VALUE_BYTES: usize = if F::HAS_OFFSETS { 4 } else { 2 };
    const PASSES: &[usize] = &[4, 2, 1];

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Levels>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        rows.map(|row| Self::row(s, table, (row, columns.clone()), hidden, ahead))
    }
}
