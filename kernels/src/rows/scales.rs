//! Reading scales that are kept apart from a table's codes.

use crate::format::Format;
use crate::simd::portable::f16_to_f32;
use crate::simd::{Simd, vectorised};

#[derive(Clone, Copy)]
pub struct ScalesView<'a> {
    pub factors: (Format, &'a [u8]),
    pub offsets: Option<(Format, &'a [u8])>,
    /// The rows and the columns that share an entry.
    pub block: [usize; 2],
    /// The entries along a row.
    pub blocks: usize,
    /// The row of the scales' own table that the rows start at.
    pub first_row: usize,
    /// Whether they are more than a factor on each whole row.
    pub along_rows: bool,
}

impl<'a> ScalesView<'a> {
    pub(crate) fn after(self, rows: usize) -> Self {
        Self { first_row: self.first_row + rows, ..self }
    }

    #[inline(always)]
    fn first_entry(&self, row: usize) -> usize {
        (self.first_row + row) / self.block[0] * self.blocks
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> (f32, f32) {
        #[inline(always)]
        fn value((format, bytes): (Format, &[u8]), index: usize) -> f32 {
            match format {
                Format::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
                Format::F16 => f16_to_f32(bytes.as_chunks().0[index]),
                _ => f32::from_bits(u32::from(u16::from_le_bytes(bytes.as_chunks().0[index])) << 16),
            }
        }
        // Adding minus zero changes nothing, not even a zero's sign.
        (value(self.factors, index), if let Some(offsets) = self.offsets { value(offsets, index) } else { -0.0 })
    }

    /// The factor and the offset of a row's block of columns.
    pub(crate) fn at(&self, row: usize, block: usize) -> (f32, f32) {
        self.entry(self.first_entry(row) + block)
    }

    /// The factors, for a `kind` of 0, or the offsets, of each of some rows, as they are stored.
    #[inline(always)]
    pub(crate) fn stored<const N: usize>(&self, kind: usize, rows: [usize; N]) -> Option<(Format, [&'a [u8]; N])> {
        let (format, bytes) = [Some(self.factors), self.offsets][kind]?;
        let (len, mut stored) = (self.blocks * format.block_bytes(), [&[][..]; N]);
        for (stored, row) in stored.iter_mut().zip(rows) {
            let entry = if self.block[0] == 1 { self.first_row + row } else { (self.first_row + row) / self.block[0] };
            *stored = &bytes[entry * len..][..len];
        }
        Some((format, stored))
    }

    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    #[inline(always)]
    pub(crate) fn by_row(&self, row: usize) -> Option<([&'a [u8]; 2], usize)> {
        match self.offsets {
            Some((_, offsets)) if self.block[0] == 1 => Some(([self.factors.1, offsets], self.first_row + row)),
            _ => None,
        }
    }

    /// Scales part of a row, which starts at `column`.
    pub(crate) fn apply<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        vectorised!(s, {
            let (mut rest, mut index) = (weights, self.first_entry(row) + column / self.block[1]);
            let mut len = self.block[1] - column % self.block[1];
            while !rest.is_empty() {
                let ((block, later), (factor, offset)) = (rest.split_at_mut(len.min(rest.len())), self.entry(index));
                let (vectors, tail) = block.as_chunks_mut();
                for vector in vectors {
                    *vector = s.lanes(s.add(s.mul(s.load(vector), s.splat(factor)), s.splat(offset)));
                }
                for weight in tail {
                    *weight = *weight * factor + offset;
                }
                (rest, index, len) = (later, index + 1, self.block[1]);
            }
        });
    }
}
