//! The tile for block formats: products of bytes, for a few rows by one or two registers of tokens.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::terms::{QUADS, Term, Terms, is_signed, lanes_each, runs};
use super::tile::{CHUNK, Cursor, PANEL, PanelSums, Tile, band_of};
use crate::format::{Blocks, Sink};
use crate::simd::{GROUP, LANES, Registers, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

const GROUPS: usize = CHUNK / GROUP;
/// Prefetches for each term of a tile of 8 rows.
const TERM_PREFETCHES: usize = 4;

pub(super) struct ByteTile<F, W>(PhantomData<(F, W)>);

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

impl<S: Simd, F: Blocks, W: Registers<S>> Tile<S> for ByteTile<F, W> {
    type Hidden = Terms;
    type Row = CodeRow;
    const BAND: usize = band_of::<S, W>();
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

    fn lanes_each(tokens: usize) -> usize {
        lanes_each::<S, W>(tokens)
    }

    fn multiply(
        s: S,
        (panel, _): (&[CodeRow], usize),
        columns: Range<usize>,
        hidden: &Terms,
        tokens: Range<usize>,
        sums: &mut [PanelSums],
        next: Cursor,
    ) {
        let terms = hidden.within(columns, tokens.start / Self::BAND);
        let is_half = tokens.len() <= LANES;
        if const { S::CRAMPED } {
            if is_half {
                tiles::<S, W, F, 4, 1, 1, 1>(s, panel, terms, sums, next)
            } else {
                tiles::<S, W, F, 2, 2, 1, 1>(s, panel, terms, sums, next)
            }
        } else if const { W::PARTS == 2 } {
            if is_half {
                tiles::<S, W, F, 8, 1, 1, 1>(s, panel, terms, sums, next)
            } else {
                tiles::<S, W, F, 4, 2, 1, 1>(s, panel, terms, sums, next)
            }
        } else if lanes_each::<S, W>(tokens.len()) == 2 {
            tiles::<S, W, F, 8, 1, 1, 2>(s, panel, terms, sums, next);
        } else if sums.len() == 1 {
            tiles::<S, W, F, 8, 1, 1, 1>(s, panel, terms, sums, next);
        } else {
            tiles::<S, W, F, 8, 2, 2, 1>(s, panel, terms, sums, next);
        }
    }
}

/// Multiplies a panel, `R` rows at a time, by `V` registers of tokens, which lie in `L` lines with `E` lanes each.
fn tiles<S: Simd, W: Registers<S>, F: Blocks, const R: usize, const V: usize, const L: usize, const E: usize>(
    s: S,
    panel: &[CodeRow],
    (groups, terms): (&[usize], &[Term]),
    out: &mut [PanelSums],
    next: Cursor,
) {
    vectorised!(s, {
        let (mut next, out, signed, runs) = (next, &mut out[..L], is_signed::<F>(), runs::<F>());
        let zero = W::splat_quad(s, [0; 4]);
        for (tile, rows) in (0..PANEL / R).zip(panel.as_chunks::<R>().0) {
            for (group, terms) in groups.iter().map(|group| group % GROUPS).zip(terms.as_chunks::<L>().0) {
                for _ in 0..TERM_PREFETCHES * R / 8 {
                    next.prefetch(s);
                }
                for run in 0..runs {
                    let mut sums = [[zero; V]; R];
                    if F::ZERO != 0 {
                        for v in 0..V {
                            let offset = W::load_bytes(s, &terms[v / W::PARTS].offsets[run], v % W::PARTS);
                            for r in 0..R {
                                sums[r][v] = offset;
                            }
                        }
                    }
                    unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                        if step < QUADS / runs / E {
                            let (quad, mut levels) = (run * QUADS / runs / E + step, [zero; V]);
                            for v in 0..V {
                                levels[v] = W::load_bytes(s, &terms[v / W::PARTS].levels[quad], v % W::PARTS);
                            }
                            for r in 0..R {
                                let quads = &rows[r].codes[group];
                                let codes = if E == 1 { W::splat_quad(s, quads[quad]) } else { W::splat_quads(s, quads.as_chunks().0[quad]) };
                                for v in 0..V {
                                    sums[r][v] = W::pin(s, W::byte_dot(s, signed, sums[r][v], codes, levels[v]));
                                }
                            }
                            keep_order();
                        }
                    });
                    unroll!(r in [0, 1, 2, 3, 4, 5, 6, 7] {
                        if let (Some(row), Some(sums)) = (rows.get(r), sums.get(r)) {
                            for v in 0..V {
                                let (term, line, part) = (&terms[v / W::PARTS], &mut out[v / W::PARTS][tile * R + r], v % W::PARTS);
                                let scale = W::mul(s, W::splat(s, row.scales[run][group]), W::load(s, &term.steps, part));
                                let mut total = W::mul_add(s, W::byte_total(s, signed, sums[v]), scale, W::load(s, line, part));
                                if F::MINS && run == 0 {
                                    let sums = W::load(s, &term.negated_sums, part);
                                    total = W::mul_add(s, W::splat(s, row.mins[group]), sums, total);
                                }
                                W::store(s, line, part, total);
                            }
                        }
                    });
                }
            }
        }
    });
}
