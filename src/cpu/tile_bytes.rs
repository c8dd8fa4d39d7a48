//! The tile for block formats: products of bytes, for 4 rows by 16 tokens or 8 rows by 8.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::terms::{QUADS, Term, Terms, is_signed, runs};
use super::tile::{CHUNK, Cursor, PANEL, PanelSums, Tile};
use crate::format::{Blocks, Sink};
use crate::simd::{GROUP, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

const GROUPS: usize = CHUNK / GROUP;
/// Prefetches for each term of a tile of 8 rows.
const TERM_PREFETCHES: usize = 4;

pub(super) struct ByteTile<F>(PhantomData<F>);

/// A chunk of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub(super) struct CodeRow {
    codes: [[[u8; 4]; QUADS]; GROUPS],
    /// For each half of each group.
    scales: [[f32; GROUPS]; 2],
    mins: [f32; GROUPS],
}

struct Unpack<'a, S, F> {
    s: S,
    row: &'a mut CodeRow,
    first_group: usize,
    format: PhantomData<F>,
}

impl<S: Simd, F: Blocks> Sink<S> for Unpack<'_, S, F> {
    #[inline(always)]
    fn mins(&mut self, mins: S::Floats) {
        self.row.mins = self.s.lanes(mins);
    }

    #[inline(always)]
    fn group(&mut self, index: usize, codes: S::Bytes, [low, high]: [S::Floats; 2]) {
        let (s, group) = (self.s, self.first_group + index);
        self.row.codes[group] = bytemuck::must_cast(s.store_bytes(codes));
        self.row.scales[0][group] = s.lanes(low)[0];
        if runs::<F>() == 2 {
            self.row.scales[1][group] = s.lanes(high)[0];
        }
    }
}

impl<S: Simd, F: Blocks> Tile<S> for ByteTile<F> {
    type Hidden = Terms;
    type Row = CodeRow;
    const PREFETCHES: usize = PANEL / 8 * GROUPS * TERM_PREFETCHES;

    #[inline(always)]
    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut CodeRow) {
        let (weights, size) = (F::SPEC.block_weights, F::SPEC.block_bytes);
        let bytes = &table.bytes[table.source(row) * table.row_bytes + columns.start / weights * size..]
            [..columns.len() / weights * size];
        for (i, block) in (0..CHUNK / weights).zip(bytes.chunks_exact(size)) {
            F::unpack(
                s,
                block,
                &mut Unpack::<S, F> { s, row: out, first_group: i * weights / GROUP, format: PhantomData },
            );
        }
    }

    fn multiply(
        s: S,
        panel: &[Self::Row; PANEL],
        columns: Range<usize>,
        hidden: &Terms,
        pair: usize,
        sums: &mut [PanelSums],
        next: Cursor,
    ) {
        let (groups, terms) = hidden.within(columns, pair);
        match sums {
            [first, second] => Self::tiles::<S, 4, 2>(s, panel, groups, terms.as_chunks().0, [first, second], next),
            [only] => Self::tiles::<S, 8, 1>(s, panel, groups, terms.as_chunks().0, [only], next),
            _ => unreachable!("a pair is one or two vectors"),
        }
    }
}

impl<F: Blocks> ByteTile<F> {
    /// Multiplies a panel, `R` rows at a time, by `V` vectors of tokens.
    fn tiles<S: Simd, const R: usize, const V: usize>(
        s: S,
        panel: &[CodeRow; PANEL],
        groups: &[usize],
        terms: &[[Term; V]],
        out: [&mut PanelSums; V],
        next: Cursor,
    ) {
        vectorised!(s, {
            let (mut next, signed, runs) = (next, is_signed::<F>(), runs::<F>());
            for (tile, rows) in (0..PANEL / R).zip(panel.as_chunks::<R>().0) {
                for (group, terms) in groups.iter().map(|group| group % GROUPS).zip(terms) {
                    for _ in 0..TERM_PREFETCHES {
                        next.prefetch(s);
                    }
                    for run in 0..runs {
                        let mut sums = [[s.load_bytes(&[0; GROUP]); V]; R];
                        if F::ZERO != 0 {
                            for v in 0..V {
                                let offset = s.load_bytes(&terms[v].offsets[run]);
                                for r in 0..R {
                                    sums[r][v] = offset;
                                }
                            }
                        }
                        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                            if step < QUADS / runs {
                                let quad = run * QUADS / runs + step;
                                let mut levels = [s.load_bytes(&[0; GROUP]); V];
                                for v in 0..V {
                                    levels[v] = s.load_bytes(&terms[v].levels[quad]);
                                }
                                for r in 0..R {
                                    let codes = s.splat_quad(rows[r].codes[group][quad]);
                                    for v in 0..V {
                                        sums[r][v] = s.pin(s.byte_dot(signed, sums[r][v], codes, levels[v]));
                                    }
                                }
                                keep_order();
                            }
                        });
                        for r in 0..R {
                            let scale = s.splat(rows[r].scales[run][group]);
                            for v in 0..V {
                                let out = &mut out[v][tile * R + r].0;
                                let scale = s.mul(scale, s.load(&terms[v].steps.0));
                                let mut total = s.mul_add(s.byte_total(signed, sums[r][v]), scale, s.load(out));
                                if F::MINS && run == 0 {
                                    total = s.mul_add(
                                        s.splat(rows[r].mins[group]),
                                        s.load(&terms[v].negated_sums.0),
                                        total,
                                    );
                                }
                                *out = s.lanes(total);
                            }
                        }
                    }
                }
            }
        });
    }
}
