//! bookend's side of `benches/peers/gather.py`, which describes the talk, and the plain loops that it is compared with.

use std::hint::black_box;
use std::time::Instant;

use bookend::bench::random;
use bookend::{Engine, Lookup, Options, RowLayout};

const ROWS: usize = 32_000;
const WIDTH: usize = 768;

fn strided_gather(table: &[f32], ids: &[u32], out: &mut [f32]) {
    for (token, &id) in ids.iter().enumerate() {
        for (value, &weight) in out[token..].iter_mut().step_by(ids.len()).zip(&table[id as usize * WIDTH..][..WIDTH]) {
            *value = weight;
        }
    }
}

fn strided_scatter_add(dense: &mut [f32], ids: &[u32], gradients: &[f32]) {
    for (token, &id) in ids.iter().enumerate() {
        for (sum, gradient) in
            dense[id as usize * WIDTH..][..WIDTH].iter_mut().zip(gradients[token..].iter().step_by(ids.len()))
        {
            *sum += gradient;
        }
    }
}

/// The same two loops as they are usually written, with indices.
fn indexed_gather(table: &[f32], ids: &[u32], out: &mut [f32]) {
    for (token, &id) in ids.iter().enumerate() {
        for column in 0..WIDTH {
            out[column * ids.len() + token] = table[id as usize * WIDTH + column];
        }
    }
}

fn indexed_scatter_add(dense: &mut [f32], ids: &[u32], gradients: &[f32]) {
    for (token, &id) in ids.iter().enumerate() {
        for column in 0..WIDTH {
            dense[id as usize * WIDTH + column] += gradients[column * ids.len() + token];
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let [_, threads, device, format] = &args[..] else {
        return Err("usage: gather_worker THREADS DEVICE FORMAT".into());
    };
    let options = Options::default().threads(threads.parse()?).device(device.parse()?);
    let engines = [false, true].map(|always| Engine::new(options.clone().deduplicate(always)));
    let (embedding, [engine, deduplicating]) =
        (bookend::Embedding::new(random::table(format.parse()?, ROWS, WIDTH, 1)?), engines);
    let (engine, model) = (engine?, bookend::Model::from_tables(Some(embedding), None)?);
    let (vocab, deduplicating) = (engine.load(&model)?, deduplicating?.load(&model)?);
    let (mut table, mut dense) = (vec![0.0; ROWS * WIDTH], random::Random::new(1).normals(ROWS * WIDTH));
    vocab.embed(&Vec::from_iter(0..ROWS as u32), &mut table)?;
    println!("{}", engine.device());

    let layout = RowLayout::CHANNEL_FIRST;
    for line in std::io::stdin().lines() {
        let line = line?;
        let [case, path, tokens] = line.split('\t').collect::<Vec<_>>()[..] else {
            return Err(format!("unknown request {line:?}").into());
        };
        let (ids, tokens): (Vec<u32>, usize) = (bytemuck::pod_collect_to_vec(&std::fs::read(path)?), tokens.parse()?);
        let (mut out, mut expected) = (table[..tokens * WIDTH].to_vec(), vec![0.0; tokens * WIDTH]);
        let mut call = |ids: &[u32], out: &mut [f32]| -> bookend::Result<()> {
            match case {
                "strided gather" => strided_gather(black_box(&table), ids, out),
                "indexed gather" => indexed_gather(black_box(&table), ids, out),
                "indexed scatter-add" => indexed_scatter_add(black_box(&mut dense), ids, out),
                "channel-first" => vocab.embed_into(&Lookup::new(ids), layout, out)?,
                "token-first" => vocab.embed(ids, out)?,
                "deduplicated" => deduplicating.embed(ids, out)?,
                "strided scatter-add" => strided_scatter_add(black_box(&mut dense), ids, out),
                _ => engine.add_gradient(&Lookup::new(ids), out, layout, [ROWS, WIDTH], &mut dense)?,
            }
            Ok(())
        };
        let mut times = Vec::new();
        for ids in ids.chunks_exact(tokens) {
            let start = Instant::now();
            call(ids, black_box(&mut out))?;
            times.push(start.elapsed());
        }
        let last = &ids[(times.len() - 1) * tokens..][..tokens];
        let is_right = match case {
            "strided gather" | "indexed gather" | "channel-first" => {
                strided_gather(&table, last, &mut expected);
                out == expected
            }
            "token-first" | "deduplicated" => {
                last.iter().zip(out.chunks(WIDTH)).all(|(&id, row)| table[id as usize * WIDTH..].starts_with(row))
            }
            _ => {
                let (rows, few) = (64, Vec::from_iter(last.iter().map(|id| id % 64)));
                let [mut ours, mut plain] = [(); 2].map(|()| dense[..rows * WIDTH].to_vec());
                strided_scatter_add(&mut plain, &few, &out);
                engine.add_gradient(&Lookup::new(&few), &out, layout, [rows, WIDTH], &mut ours)?;
                ours == plain
            }
        };
        if !is_right || vocab.fault().or(deduplicating.fault()).is_some() {
            return Err(format!("{case} is wrong, or a GPU failed").into());
        }
        let middle = times.len() / 2;
        println!("{}", times.select_nth_unstable(middle).1.as_secs_f64() * 1e6);
    }
    Ok(())
}
