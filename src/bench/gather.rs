//! The cases of the gather side. Each checks its answer once, and then gives a call to time.

use std::time::Duration;

use half::f16;

use super::random::Random;
use super::reference::{self, check};
use super::{Op, timed};
use crate::error::Result;
use crate::lookup::Grid;
use crate::table::Layout;
use crate::{DeviceInfo, Engine, Format, Hashing, Lookup, Optimizer, RowLayout, Value, Vocabulary};

/// The most rows that are made trainable, as Adam on a GPU takes 12 bytes a weight.
const TRAINED_ROWS: usize = 32_000;
const HASHES: u32 = 3;
/// The offset of a fused gather, and the gap after each of its rows.
const GAP: usize = 64;

type Call = Box<dyn FnMut(&Lookup) -> Result<Duration>>;

/// One operation at one batch size.
pub struct Case {
    op: Op,
    batch: usize,
    random: Random,
    call: Call,
    /// The table that it works on, and the bytes of that which a call reads.
    pub(super) shape: Layout,
    pub(super) bytes: u64,
    /// Where it trains.
    pub(super) device: Option<DeviceInfo>,
}

impl Case {
    /// `op` is neither a projection nor a draw.
    pub fn new(engine: &Engine, vocab: &Vocabulary, op: Op, batch: usize) -> Result<Case> {
        let table = vocab.model().embedding()?.table();
        let rows = if op == Op::Update { table.rows().min(TRAINED_ROWS) } else { table.rows() };
        let trains = matches!(op, Op::Backward | Op::Update);
        let shape = Layout { rows, format: if trains { Format::F32 } else { table.format() }, ..table.layout() };
        let row_bytes = if trains { shape.row_bytes() as u64 } else { table.size() / rows as u64 };
        let call = Box::new(|_: &_| Ok(Duration::ZERO));
        let mut case = Case { op, batch, random: Random::new(2), call, shape, bytes: 0, device: None };
        let lookup = case.lookup()?;
        case.bytes = row_bytes * lookup.rows().len() as u64;
        case.call = match op {
            Op::Backward | Op::Update => case.training(engine, vocab, &lookup)?,
            Op::Fused => gathering(
                vocab.clone(),
                &lookup,
                RowLayout::TOKEN_FIRST.offset(GAP).stride(shape.width + GAP),
                f16::to_f32,
            )?,
            Op::ChannelFirst => gathering(vocab.clone(), &lookup, RowLayout::CHANNEL_FIRST, |value: f32| value)?,
            _ => {
                let deduplicate = if op == Op::Dedup { Some(true) } else { vocab.deduplicate };
                gathering(
                    Vocabulary { deduplicate, ..vocab.clone() },
                    &lookup,
                    RowLayout::TOKEN_FIRST,
                    |value: f32| value,
                )?
            }
        };
        Ok(case)
    }

    /// Times one call, on new ids, or the cache would serve them all.
    pub fn run(&mut self) -> Result<Duration> {
        let lookup = self.lookup()?;
        (self.call)(&lookup)
    }

    /// What its shader writes, if it is one plain dispatch.
    pub(super) fn grid(&self) -> Option<Grid> {
        let format = if self.op == Op::Fused { Format::F16 } else { Format::F32 };
        let grid = Grid::packed(self.op == Op::ChannelFirst, format, self.batch, self.shape.width);
        matches!(self.op, Op::Embed | Op::ChannelFirst | Op::Fused).then_some(grid)
    }

    fn lookup(&mut self) -> Result<Lookup> {
        let (batch, rows) = (self.batch, self.shape.rows);
        match self.op {
            Op::Dedup => Ok(Lookup::new(&self.random.zipf_ids(batch, rows))),
            Op::Hashed => Hashing::hashes(rows, HASHES, 0)?
                .lookup(&Vec::from_iter(self.random.ids(batch, 1 << 31).into_iter().map(u64::from))),
            _ => Ok(Lookup::new(&self.random.ids(batch, rows))),
        }
    }

    fn training(&mut self, engine: &Engine, vocab: &Vocabulary, lookup: &Lookup) -> Result<Call> {
        const RATE: f64 = 1e-2;
        let (engine, Layout { rows, width, .. }, layout) = (engine.clone(), self.shape, RowLayout::CHANNEL_FIRST);
        let gradients = self.random.normals(self.batch * width);
        let sparse = engine.sparse_gradient(lookup, &gradients, layout, [rows, width])?;
        let mut sums = vec![0.0; sparse.rows().len()];
        for (token, id) in lookup.rows().iter().enumerate() {
            let sums = sums.iter_mut().skip(sparse.ids().partition_point(|other| other < id) * width);
            sums.zip(gradients[token..].iter().step_by(self.batch)).for_each(|(sum, &term)| *sum += f64::from(term));
        }
        check("the gradients", sparse.rows().iter().copied().zip(sums), reference::EXACT)?;

        self.device = Some(engine.training_device());
        if self.op == Op::Backward {
            return Ok(Box::new(move |lookup| {
                timed(|| engine.sparse_gradient(lookup, &gradients, layout, [rows, width]))
            }));
        }
        let source = vocab.model().embedding()?.table().slice(0..rows);
        let mut table = engine.trainable(&source)?;
        // Adam's first step is the rate times the gradient's sign, but for epsilon.
        let mut moved = vec![0.0f32; sparse.rows().len()];
        table.step(&sparse, Optimizer::adam(RATE))?;
        table.embed_into(&Lookup::new(sparse.ids()), RowLayout::TOKEN_FIRST, &mut moved)?;
        let before = sparse.ids().iter().flat_map(|&id| source.view(0..rows).decode_reference(id as usize));
        let step = |gradient: f64| RATE * gradient / (gradient.abs() + 1e-8 / 0.001f64.sqrt());
        let expected = before.zip(sparse.rows()).map(|(weight, &gradient)| f64::from(weight) - step(gradient.into()));
        check("the updated rows", moved.into_iter().zip(expected), reference::EXACT)?;
        Ok(Box::new(move |lookup| {
            let sparse = table.gradient(lookup, &gradients, layout)?;
            timed(|| table.step(&sparse, Optimizer::adam(RATE)))
        }))
    }
}

fn gathering<T: Value>(vocab: Vocabulary, lookup: &Lookup, layout: RowLayout, widen: fn(T) -> f32) -> Result<Call> {
    let (embedding, ways) = (vocab.model().embedding()?, lookup.bags().ways);
    let (grid, len) = layout.reach("out", T::FORMAT, lookup.tokens(), embedding.table().width())?;
    let mut out = vec![T::zeroed(); len as usize];
    vocab.embed_into(lookup, layout, &mut out)?;
    let step = if grid.channel_first { grid.stride } else { 1 };
    let found = |token: usize| {
        out[grid.part(token..token + 1).offset..].iter().step_by(step).take(grid.width).map(|&value| widen(value))
    };
    let found: Vec<_> = (0..grid.tokens).flat_map(found).collect();
    if (ways, T::FORMAT) == (1, Format::F32) {
        reference::check_rows(embedding, lookup.rows(), &found)?;
    } else {
        let expected = lookup.rows().chunks(ways).flat_map(|bag| {
            let rows: Vec<_> = bag.iter().map(|&id| reference::row(embedding, id)).collect();
            (0..grid.width).map(move |column| rows.iter().map(|row| f64::from(row[column])).sum())
        });
        let expected =
            expected.map(|sum: f64| if T::FORMAT == Format::F16 { f16::from_f64(sum).to_f64() } else { sum });
        let tolerance = if T::FORMAT == Format::F32 { reference::EXACT } else { f16::EPSILON.to_f64() };
        check("the rows", found.into_iter().zip(expected), tolerance)?;
    }
    Ok(Box::new(move |lookup| timed(|| vocab.embed_into(lookup, layout, &mut out))))
}
