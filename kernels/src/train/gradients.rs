//! Adding tokens' gradients to their rows. `shaders/train/sum_rows.wgsl` is the twin.

use std::ops::Range;

use crate::gather::{Grid, SIDE_BY_SIDE};
use crate::ranges::cut;
use crate::simd::{CACHE_LINE, Isa, LANES, Simd, unroll, vectorised, with_simd};

/// In place of a row that gets no gradient.
pub const SKIPPED: u32 = u32::MAX;

/// The gradients of some tokens' vectors, and the rows that each goes to.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub gradients: &'a [f32],
    pub grid: Grid,
    /// For each row of each token, the sum that it belongs to, or [`SKIPPED`].
    pub slots: &'a [u32],
    pub ways: usize,
    /// If a token is the product of two rows, those rows, token by token. Each one's gradient is times the other.
    pub factors: Option<&'a [f32]>,
}

impl Terms<'_> {
    /// Those of some of its tokens.
    pub fn part(self, tokens: Range<usize>) -> Self {
        let (entries, width) = (tokens.start * self.ways..tokens.end * self.ways, self.grid.width);
        let factors = self.factors.map(|rows| &rows[entries.start * width..entries.end * width]);
        Terms { grid: self.grid.part(tokens), slots: &self.slots[entries], factors, ..self }
    }

    /// Adds some columns of each term to its row of `sums`, in the order of the tokens. `sums` start at the first of those.
    pub fn add_to(self, isa: Isa, columns: Range<usize>, sums: &mut [&mut [f32]]) {
        with_simd!(isa, s => self.add_columns(s, columns, sums));
    }

    fn add_columns<S: Simd>(self, s: S, columns: Range<usize>, sums: &mut [&mut [f32]]) {
        let grid = self.grid;
        if !grid.channel_first {
            for token in 0..grid.tokens {
                vectorised!(
                    s,
                    self.add(token, (columns.start, 0), &self.gradients[grid.line(token)][columns.clone()], sums)
                );
            }
            return;
        }
        for tokens in cut(0..grid.tokens, SIDE_BY_SIDE) {
            for channels in cut(columns.clone(), 2 * LANES) {
                let (at, mut done) = ((channels.start, channels.start - columns.start), tokens.start);
                let line = |lane: usize| &self.gradients[grid.line(channels.start + lane)][tokens.clone()];
                if channels.len() == 2 * LANES {
                    done += vectorised!(s, self.add_octets(s, tokens.start, at, std::array::from_fn(line), sums));
                }
                for token in done..tokens.end {
                    let mut terms = [0.0; 2 * LANES];
                    (0..channels.len()).for_each(|lane| terms[lane] = line(lane)[token - tokens.start]);
                    self.add(token, at, &terms[..channels.len()], sums);
                }
            }
        }
    }

    /// Takes a cache line of each row, eight tokens at a time from the `first`. Gives the number of tokens done.
    #[inline(always)]
    fn add_octets<S: Simd>(
        self,
        s: S,
        first: usize,
        at: (usize, usize),
        lines: [&[f32]; 2 * LANES],
        sums: &mut [&mut [f32]],
    ) -> usize {
        let octets = lines[0].len() / LANES;
        let lines = lines.map(|line| &line.as_chunks::<LANES>().0[..octets]);
        for octet in 0..octets {
            let mut halves = [[s.splat(0.0); LANES]; 2];
            for lane in 0..LANES {
                (halves[0][lane], halves[1][lane]) = (s.load(&lines[lane][octet]), s.load(&lines[LANES + lane][octet]));
            }
            let (halves, first) = ([s.transpose(halves[0]), s.transpose(halves[1])], first + octet * LANES);
            if self.ways > 1 {
                for lane in 0..LANES {
                    self.add(
                        first + lane,
                        at,
                        [s.lanes(halves[0][lane]), s.lanes(halves[1][lane])].as_flattened(),
                        sums,
                    );
                }
                continue;
            }
            let slots = &self.slots[first..][..LANES];
            unroll!(lane in [0, 1, 2, 3, 4, 5, 6, 7] {
                if let Some(row) = sums.get_mut(slots[lane] as usize) {
                    let pair = row[at.1..][..2 * LANES].as_chunks_mut::<LANES>().0;
                    s.prefetch(pair.as_ptr().cast::<u8>().wrapping_add(2 * CACHE_LINE));
                    pair[0] = s.lanes(s.add(s.load(&pair[0]), halves[0][lane]));
                    pair[1] = s.lanes(s.add(s.load(&pair[1]), halves[1][lane]));
                }
            });
        }
        octets * LANES
    }

    /// Adds part of a token's gradient, from `column` on, to its rows, from `start` on.
    #[inline(always)]
    fn add(self, token: usize, (column, start): (usize, usize), terms: &[f32], sums: &mut [&mut [f32]]) {
        for entry in (token * self.ways..).take(self.ways).filter(|&entry| self.slots[entry] != SKIPPED) {
            let pairs = sums[self.slots[entry] as usize][start..].iter_mut().zip(terms);
            match self.factors.map(|factors| &factors[(entry ^ 1) * self.grid.width + column..]) {
                None => pairs.for_each(|(sum, term)| *sum += term),
                Some(factors) => pairs.zip(factors).for_each(|((sum, term), factor)| *sum += term * factor),
            }
        }
    }
}
