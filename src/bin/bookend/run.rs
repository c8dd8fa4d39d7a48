//! `embed` and `project`.

use std::path::Path;

use bookend::{Engine, Lookup, Model, RowLayout};

use crate::args::{Embed, Layout, Project};
use crate::npy::{self, Array};
use crate::outcome::Outcome;
use crate::outputs::check_apart;
use crate::setup::End;

/// The values computed and written at a time, so that memory does not grow with the output: 32 MiB.
const STEP_VALUES: usize = 8 << 20;

pub fn embed(args: &Embed) -> Outcome {
    let ids = read_ids(args.ids.as_ref())?;
    let model = args.load.open(&args.hardware, &args.model, Some(End::Embedding))?;
    check_apart(&args.out, model.files().iter().map(Path::new).chain([args.ids.as_ref()]))?;
    let embedding = model.embedding()?;
    let (rows, width) = (embedding.table().rows(), embedding.table().width());
    let checked = checked_ids(&ids.values, rows)?;
    let mut shape = [&ids.shape[..], &[width]].concat();
    shape.rotate_right(usize::from(args.layout == Layout::ChannelFirst));
    let mut output = npy::Output::create(&args.out, &shape)?;
    let vocab = Engine::new(args.hardware.options(false))?.load(&Model::from_tables(Some(embedding.clone()), None)?)?;
    if args.layout == Layout::TokenFirst {
        return write_in_steps(output, &checked, 1, width, |ids, rows| vocab.embed(ids, rows));
    }
    // The first channel needs every token, so this cannot go in steps.
    let all = checked.len().checked_mul(width).and_then(|len| bytemuck::try_zeroed_vec::<f32>(len).ok());
    let mut all = all.ok_or_else(|| format!("there is no memory for {width} x {} values", checked.len()))?;
    vocab.embed_into(&Lookup::new(&checked), RowLayout::CHANNEL_FIRST, &mut all)?;
    output.write(&all)?;
    output.finish()
}

pub fn project(args: &Project) -> Outcome {
    let model = args.load.open(&args.hardware, &args.model, Some(End::Head))?;
    check_apart(&args.out, model.files().iter().chain([&args.hidden]))?;
    let hidden = read_hidden(&args.hidden, model.width())?;
    let head = Model::from_tables(None, Some(model.head()?.clone()))?;
    let output = npy::Output::create(&args.out, &[&hidden.shape[..hidden.shape.len() - 1], &[head.rows()]].concat())?;
    let batch = (hidden.values.len() / head.width()).min(step_tokens(head.rows()));
    let vocab = Engine::new(args.hardware.options(args.exact).expected_batch(batch))?.load(&head)?;
    write_in_steps(output, &hidden.values, head.width(), head.rows(), |hidden, logits| vocab.project(hidden, logits))
}

/// Maps each token's `takes` inputs to its `gives` outputs, a step at a time.
fn write_in_steps<T>(
    mut output: npy::Output,
    input: &[T],
    takes: usize,
    gives: usize,
    compute: impl Fn(&[T], &mut [f32]) -> bookend::Result<()>,
) -> Outcome {
    let mut results = Vec::new();
    for input in input.chunks(step_tokens(gives) * takes) {
        resize(&mut results, input.len() / takes * gives)?;
        compute(input, &mut results)?;
        output.write(&results)?;
    }
    output.finish()
}

pub fn resize(values: &mut Vec<f32>, len: usize) -> Outcome {
    values
        .try_reserve_exact(len.saturating_sub(values.len()))
        .map_err(|_| format!("there is no memory for {len} values"))?;
    values.resize(len, 0.0);
    Ok(())
}

/// The tokens in a step, if each gives this many values. A power of two is whole tiles on every device.
pub fn step_tokens(gives: usize) -> usize {
    1 << (STEP_VALUES / gives).max(1).ilog2()
}

pub fn checked_ids(ids: &[i128], rows: usize) -> Outcome<Vec<u32>> {
    let in_range = |(position, &id): (usize, &i128)| match u32::try_from(id) {
        Ok(id) if (id as usize) < rows => Ok(id),
        _ if id < 0 => Err(format!("token id {id} at position {position} is negative").into()),
        _ => Err(format!("token id {id} at position {position} is past the table's {rows} rows").into()),
    };
    ids.iter().enumerate().map(in_range).collect()
}

/// From a .npy file, a text file, or the argument itself.
pub fn read_ids(argument: &Path) -> Outcome<Array<i128>> {
    if npy::is_meant(argument) {
        return npy::read_integers(argument);
    }
    let (name, is_file) = (argument.display(), argument.is_file());
    let bytes = if is_file { std::fs::read(argument).map_err(|error| format!("{name}: {error}"))? } else { Vec::new() };
    let text = if is_file { encoding_rs::UTF_8.decode(&bytes).0 } else { argument.to_string_lossy() };
    // A list pasted from Python has brackets and spaces.
    let list = text.trim().trim_start_matches('[').trim_end_matches(']');
    let words = list.split(|letter: char| letter == ',' || letter.is_whitespace()).filter(|word| !word.is_empty());
    let parse = |word: &str| {
        word.parse().map_err(|_| match is_file {
            true => format!(
                "{name}: {:.40} is no token id, and the file is not a .npy file",
                word.escape_debug().to_string()
            ),
            false => format!("{word:?} is neither a token id nor a file"),
        })
    };
    let values = words.map(parse).collect::<Result<Vec<_>, _>>()?;
    Ok(Array { shape: vec![values.len()], values })
}

/// Finite states of the model's width.
pub fn read_hidden(path: &Path, width: usize) -> Outcome<Array<f32>> {
    let (hidden, name) = (npy::read_floats(path)?, path.display());
    if hidden.shape.last() != Some(&width) {
        let shape = &hidden.shape;
        return Err(format!(
            "{name}: its shape is {shape:?}, but the model's width is {width}; expected [{width}] or [n, {width}]"
        )
        .into());
    }
    if let Some(at) = hidden.values.iter().position(|value| !value.is_finite()) {
        let (state, column, value) = (at / width, at % width, hidden.values[at]);
        return Err(format!(
            "{name}: hidden state {state} has {value} at column {column}; it must be finite as an f32"
        )
        .into());
    }
    Ok(hidden)
}
