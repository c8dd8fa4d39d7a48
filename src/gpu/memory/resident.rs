//! A table that a GPU can read, in pieces that each fit one binding.

use std::ops::Range;

use super::decoder::{Decoder, WORD};
use super::piece::{Piece, UPLOAD_STEP};
use super::{planes, side};
use crate::error::{Error, Result};
use crate::gpu::runtime::{Binding, Gpu};
use crate::progress::Reporter;
use crate::table::{Layout, Table};
use kernels::format::Format;
use kernels::ranges::{cut, cut_evenly};

/// The rows at the start of a table that its answers are known for: more than one segment of the sampler's.
const FIRST_KNOWN_ROWS: usize = 136;
/// Those at the end of a piece, and the most pieces that have them.
const LAST_KNOWN_ROWS: usize = 3;
const KNOWN_PIECES: usize = 8;

impl Piece {
    /// Queues whole rows of a table, which are the piece's from its `first` on.
    fn write_rows(&self, gpu: &Gpu, decoder: Decoder, first: usize, bytes: &[u8]) {
        match decoder.has_planes() {
            true => planes::write(gpu, self, decoder, first, bytes),
            false => self.write(gpu, first * decoder.row_bytes, bytes, 0..bytes.len()),
        }
    }

    async fn copy_in(&self, gpu: &Gpu, table: &Table, decoder: Decoder, reporter: &Reporter) -> Result<()> {
        let view = table.view(self.rows.clone());
        let step_rows = (UPLOAD_STEP / view.row_bytes).max(1);
        for rows in cut(0..self.rows.len(), step_rows) {
            let part = rows.start * view.row_bytes..rows.end * view.row_bytes;
            let send = || match decoder.has_planes() {
                true => planes::write(gpu, self, decoder, rows.start, &view.bytes[part]),
                false => self.write(gpu, 0, view.bytes, part),
            };
            gpu.checked(send).await?;
            // Reading a page maps its neighbours too, which may be in the step before.
            table.release((self.rows.start + rows.start).saturating_sub(step_rows)..self.rows.start + rows.end);
            gpu.flush().await?;
            let done = (self.rows.start + rows.end) as u64 * view.row_bytes as u64;
            reporter.report("copying to the GPU", done, table.layout().bytes())?;
        }
        side::upload(gpu, table, self).await
    }

    /// For a remote table, whose first rows are kept as they pass. The piece starts on a word.
    async fn stream_in(&self, gpu: &Gpu, table: &Table, decoder: Decoder, known: &mut Vec<KnownRows>) -> Result<()> {
        for rows in table.steps(self.rows.clone()) {
            let first = rows.start - self.rows.start;
            let step = table.fetch(rows).await?;
            let send = || {
                self.write_rows(gpu, decoder, first, step.view(0..step.rows()).bytes);
                side::write(gpu, &step, 0..step.rows(), self, first);
            };
            gpu.checked(send).await?;
            gpu.flush().await?;
            if known.is_empty() {
                known.push(KnownRows { first: 0, table: KnownRows::first(&step).table.copied()? });
            }
        }
        Ok(())
    }
}

/// A few rows that the host can read, to hold the GPU's answers to.
pub(crate) struct KnownRows {
    pub first: usize,
    pub table: Table,
}

impl KnownRows {
    pub fn first(table: &Table) -> KnownRows {
        KnownRows { first: 0, table: table.slice(0..table.rows().min(FIRST_KNOWN_ROWS)) }
    }

    /// The first rows, and the last ones of some pieces, the last piece among them.
    pub(super) fn of(table: &Table, pieces: &[Piece]) -> Vec<KnownRows> {
        let first = KnownRows::first(table).rows();
        let spread = pieces.iter().rev().step_by(pieces.len().div_ceil(KNOWN_PIECES));
        let lasts = spread.map(|piece| piece.rows.end.saturating_sub(LAST_KNOWN_ROWS).max(first.end)..piece.rows.end);
        let runs = std::iter::once(first.clone()).chain(lasts.filter(|rows| !rows.is_empty()));
        runs.map(|rows| KnownRows { first: rows.start, table: table.slice(rows) }).collect()
    }

    pub fn rows(&self) -> Range<usize> {
        self.first..self.first + self.table.rows()
    }
}

pub(crate) struct Resident {
    pub layout: Layout,
    pub decoder: Decoder,
    pub pieces: Vec<Piece>,
    /// The first of them start at row zero.
    pub known: Vec<KnownRows>,
    /// Whether the rows are in host memory.
    pub shared: bool,
    /// What keeps a system from paging shared rows out of the GPU's reach.
    pub(super) _residency: Vec<super::api::Residency>,
}

impl Resident {
    /// Copies a table to the GPU, in planes if its format gains by that. A mapped source leaves resident memory as it
    /// goes.
    pub async fn upload(gpu: &Gpu, table: &Table) -> Result<Resident> {
        Resident::upload_reporting(gpu, table, &Reporter::default()).await
    }

    pub async fn upload_reporting(gpu: &Gpu, table: &Table, reporter: &Reporter) -> Result<Self> {
        Resident::copy_of(gpu, table, gpu.quirks().lead, reporter).await
    }

    /// The same, `lead` bytes into each buffer. With any, it lies as a shared table does.
    pub async fn upload_at(gpu: &Gpu, table: &Table, lead: usize) -> Result<Resident> {
        Resident::copy_of(gpu, table, lead, &Reporter::default()).await
    }

    async fn copy_of(gpu: &Gpu, table: &Table, lead: usize, reporter: &Reporter) -> Result<Self> {
        let as_it_lies = Decoder::new(gpu.profile(), table, lead, table.layout().row_bytes())?;
        let decoder = as_it_lies.in_planes().filter(|_| lead == 0).unwrap_or(as_it_lies);
        if gpu.quirks().memory.is_some_and(|most| table.size() > most) {
            return Err(Error::out_of_memory(&gpu.info.name));
        }
        // Every buffer comes first, so that a lack of memory shows before any time goes into copying.
        let resident = gpu.checked(|| Resident::empty(gpu, "table", table, decoder, table.rows(), lead)).await?;
        let mut known = if table.is_on_host() { KnownRows::of(table, &resident.pieces) } else { Vec::new() };
        for piece in &resident.pieces {
            let filled = match table.is_on_host() {
                true => piece.copy_in(gpu, table, decoder, reporter).await,
                false => piece.stream_in(gpu, table, decoder, &mut known).await,
            };
            filled.inspect_err(|_| resident.destroy())?;
        }
        Ok(Resident { known, ..resident })
    }

    /// Frees its buffers now, where a browser would wait for its garbage collector. Nothing may use them afterwards.
    pub fn destroy(&self) {
        for Piece { buffer, side, .. } in self.pieces.iter().filter(|_| cfg!(target_family = "wasm")) {
            side.iter().chain(buffer).for_each(|buffer| buffer.raw().destroy());
        }
    }

    fn of_pieces(layout: Layout, decoder: Decoder, pieces: Vec<Piece>) -> Resident {
        Resident { layout, decoder, pieces, known: Vec::new(), shared: false, _residency: Vec::new() }
    }

    /// Rows in f32 that a dispatch has written.
    pub fn of_floats(binding: Binding, rows: usize, width: usize) -> Resident {
        let (format, row_bytes) = (Format::F32, 4 * width);
        let alignment = 1 << (row_bytes | WORD).trailing_zeros();
        let decoder = Decoder { format, width, row_bytes, alignment, native_half: false, scales: None };
        let piece = Piece { rows: 0..rows, binding, first_byte: 0, side: None, buffer: None };
        Resident::of_pieces(Layout { format, rows, width }, decoder, vec![piece])
    }

    /// Room for `rows` rows like those of `table`, `lead` bytes into each buffer.
    pub(super) fn empty(gpu: &Gpu, name: &str, table: &Table, decoder: Decoder, rows: usize, lead: usize) -> Resident {
        let piece = |rows: Range<usize>| {
            let size = (lead + rows.len() * decoder.row_bytes).next_multiple_of(WORD) as u64;
            let buffer = gpu.storage(&format!("{name} rows {rows:?}"), size);
            let side = match decoder.has_planes() {
                true => Some(planes::create_scales(gpu, decoder, rows.clone())),
                false => side::create(gpu, table, rows.clone()),
            };
            Piece { rows, binding: buffer.whole(), first_byte: lead, side, buffer: Some(buffer) }
        };
        let pieces = cut_evenly(0..rows, decoder.piece_rows(gpu.profile(), table, lead)).map(piece).collect();
        Resident::of_pieces(Layout { rows, ..table.layout() }, decoder, pieces)
    }
}
