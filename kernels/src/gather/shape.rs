//! Which rows make each token's vector, and where its values go.

use std::ops::Range;

use crate::format::Format;

/// A token's vector is the sum, in order, of `ways` rows; or if `multiplies`, the product of its two.
#[derive(Clone, Copy, Debug)]
pub struct Bags<'a> {
    pub ids: &'a [u32],
    pub ways: usize,
    pub multiplies: bool,
}

impl<'a> Bags<'a> {
    pub fn plain(ids: &'a [u32]) -> Self {
        Bags { ids, ways: 1, multiplies: false }
    }

    pub fn tokens(self) -> usize {
        self.ids.len() / self.ways
    }

    pub fn part(self, tokens: Range<usize>) -> Self {
        Bags { ids: &self.ids[tokens.start * self.ways..tokens.end * self.ways], ..self }
    }
}

/// Where the vectors of some tokens lie in an array. A *line* is a run of adjacent values: a token's, or if channel-first a channel's.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub channel_first: bool,
    /// F32, F16 or BF16.
    pub format: Format,
    pub tokens: usize,
    pub width: usize,
    pub offset: usize,
    pub stride: usize,
}

impl Grid {
    pub fn packed(channel_first: bool, format: Format, tokens: usize, width: usize) -> Self {
        Grid { channel_first, format, tokens, width, offset: 0, stride: if channel_first { tokens } else { width } }
    }

    /// `[token][width]` in f32.
    pub fn plain(tokens: usize, width: usize) -> Self {
        Grid::packed(false, Format::F32, tokens, width)
    }

    /// The lines, and the values in each.
    pub fn lines(self) -> [usize; 2] {
        if self.channel_first { [self.width, self.tokens] } else { [self.tokens, self.width] }
    }

    /// Where a line lies, in values.
    pub fn line(self, line: usize) -> Range<usize> {
        let start = self.offset + line * self.stride;
        start..start + self.lines()[1]
    }

    /// The grid of some of its tokens.
    pub fn part(self, tokens: Range<usize>) -> Self {
        let step = if self.channel_first { 1 } else { self.stride };
        Grid { tokens: tokens.len(), offset: self.offset + tokens.start * step, ..self }
    }

    /// The same values with no offset, and nothing between the lines.
    pub fn without_gaps(self) -> Self {
        Grid::packed(self.channel_first, self.format, self.tokens, self.width)
    }

    pub fn value_bytes(self) -> usize {
        self.format.block_bytes()
    }
}
