//! A table's bytes in the order that the panel kernel reads them: panels of 8 or 16 rows, the last padded with zeros. A panel
//! has the first word of each of its rows, then the second of each, and so on.

use crate::format::RepackedBlock;
use crate::simd::LINE;

/// The bytes of the largest block that is repacked.
const MOST_BLOCK_BYTES: usize = 256;

/// How a table is repacked.
#[derive(Clone, Copy)]
pub struct Repacking {
    pub(crate) block: RepackedBlock,
    pub(crate) block_bytes: usize,
    /// 8 or 16.
    pub panel_rows: usize,
}

impl Repacking {
    /// Fills whole panels from rows as a file has them.
    pub fn repack(self, rows: &[u8], row_bytes: usize, panels: &mut [u8]) {
        let (size, lanes) = (self.block_bytes, self.panel_rows);
        let block = &mut [0; MOST_BLOCK_BYTES][..size];
        for (panel, rows) in panels.chunks_exact_mut(lanes * row_bytes).zip(rows.chunks(lanes * row_bytes)) {
            for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
                for (blocks, in_file) in panel.chunks_exact_mut(lanes * size).zip(row.chunks_exact(size)) {
                    block.copy_from_slice(in_file);
                    (self.block.from_file)(block);
                    match lanes {
                        LINE => self.scatter::<LINE>(block, blocks, lane),
                        _ => self.scatter::<{ LINE / 2 }>(block, blocks, lane),
                    }
                }
            }
        }
    }

    /// Where a block's whole words start and end.
    #[inline(always)]
    fn edges(self) -> [usize; 2] {
        [self.block.lead, self.block_bytes - (self.block_bytes - self.block.lead) % 4]
    }

    /// Puts one row's block in its lane of a panel's blocks.
    #[inline(always)]
    fn scatter<const LANES: usize>(self, block: &[u8], blocks: &mut [u8], lane: usize) {
        #[inline(always)]
        fn each<const N: usize, const LANES: usize>(own: &[u8], all: &mut [u8], lane: usize) {
            let all = all.as_chunks_mut::<N>().0.as_chunks_mut::<LANES>().0;
            all.iter_mut().zip(own.as_chunks().0).for_each(|(lanes, word)| lanes[lane % LANES] = *word);
        }
        let [lead, tail] = self.edges();
        each::<2, LANES>(&block[..lead], blocks, lane);
        each::<4, LANES>(&block[lead..tail], &mut blocks[lead * LANES..], lane);
        each::<2, LANES>(&block[tail..], &mut blocks[tail * LANES..], lane);
    }

    /// The reverse.
    #[inline(always)]
    fn gather<const LANES: usize>(self, block: &mut [u8], blocks: &[u8], lane: usize) {
        #[inline(always)]
        fn each<const N: usize, const LANES: usize>(own: &mut [u8], all: &[u8], lane: usize) {
            let all = all.as_chunks::<N>().0.as_chunks::<LANES>().0;
            all.iter().zip(own.as_chunks_mut().0).for_each(|(lanes, word)| *word = lanes[lane % LANES]);
        }
        let [lead, tail] = self.edges();
        each::<2, LANES>(&mut block[..lead], blocks, lane);
        each::<4, LANES>(&mut block[lead..tail], &blocks[lead * LANES..], lane);
        each::<2, LANES>(&mut block[tail..], &blocks[tail * LANES..], lane);
    }
}

#[derive(Clone, Copy)]
pub struct RepackedView<'a> {
    pub bytes: &'a [u8],
    pub repacking: Repacking,
    /// The row of the panels that the rows start at.
    pub first_row: usize,
}

impl<'a> RepackedView<'a> {
    pub(crate) fn after(self, rows: usize) -> Self {
        Self { first_row: self.first_row + rows, ..self }
    }

    /// The panel that holds a row, and its lane there.
    #[inline(always)]
    pub(crate) fn panel(self, row: usize, row_bytes: usize) -> (&'a [u8], usize) {
        let (row, lanes) = (self.first_row + row, self.repacking.panel_rows);
        let lane = row & (lanes - 1);
        (&self.bytes[(row - lane) * row_bytes..][..lanes * row_bytes], lane)
    }

    /// Fills `out` with whole blocks of a row as its file has them, from the byte `start` on.
    pub(crate) fn restore(self, row: usize, row_bytes: usize, start: usize, out: &mut [u8]) {
        let (repacking, (panel, lane)) = (self.repacking, self.panel(row, row_bytes));
        let (size, lanes) = (repacking.block_bytes, repacking.panel_rows);
        for (block, blocks) in out.chunks_exact_mut(size).zip(panel[start * lanes..].chunks_exact(size * lanes)) {
            match lanes {
                LINE => repacking.gather::<LINE>(block, blocks, lane),
                _ => repacking.gather::<{ LINE / 2 }>(block, blocks, lane),
            }
            (repacking.block.to_file)(block);
        }
    }
}
