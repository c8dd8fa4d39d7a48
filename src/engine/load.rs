//! Carrying out a plan on GPUs, and planning again when one cannot do its part.

use std::sync::Arc;

use super::Engine;
use super::link::Link;
use super::parts::{EmbeddingPart, HeadPart, Parts};
use super::screen::Screen;
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result, error};
use crate::gpu::screen::GpuSketch;
use crate::gpu::shader::Shader;
use crate::gpu::{Gpu, GpuEmbedding, GpuHead, Resident, RowCache};
use crate::model::Model;
use crate::placement::{Offer, Part, Placement, Tier};
use crate::table::Table;

/// After this many failed allocations, by which its share is down to a tenth, a GPU is given up.
const MOST_SHRINKS: usize = 8;

/// What stopped a load.
struct Failure {
    /// The position of the GPU.
    gpu: usize,
    error: Error,
    /// The driver will not read the table in place.
    refused: bool,
}

impl Engine {
    pub(super) async fn load_on_gpus(&self, model: &Model) -> Result<(Parts, Placement)> {
        let (mut offers, mut setbacks, mut shrinks) = (self.offers(), self.setbacks.clone(), 0);
        let mut plan = self.plan_on(&offers, model)?;
        loop {
            let mut loader = Loader { engine: self, setbacks: &mut setbacks, loaded: Vec::new() };
            let Failure { gpu, error, refused } = match loader.load(model, &plan).await {
                Ok(mut parts) => {
                    parts.sketch_on_host(plan.sketch_bits)?;
                    setbacks[self.setbacks.len()..].iter().for_each(|setback| log::warn!("{setback}"));
                    return Ok((parts, Placement { setbacks, ..plan }));
                }
                Err(failure) => failure,
            };
            loader.loaded.iter().for_each(|(.., (_, resident))| resident.destroy());
            let forced = [(self.options.embedding, &plan.embedding), (self.options.head, &plan.head)];
            let forced =
                forced.iter().any(|(tier, parts)| tier.is_some() && parts.iter().any(|part| part.gpu == Some(gpu)));
            let Offer { info, budget } = &mut offers[gpu];
            let step = if refused {
                info.shares_memory = false;
                "the table is not shared"
            } else if error.is_out_of_memory() && shrinks < MOST_SHRINKS {
                shrinks += 1;
                *budget = Some(bytes_on(&plan, gpu, model.is_tied()) / 4 * 3);
                "that GPU takes fewer rows"
            } else if forced || *budget == Some(0) || error.kind() == ErrorKind::Input {
                return Err(error);
            } else if error.is_out_of_memory() || self.options.device == Device::Auto {
                *budget = Some(0);
                "the CPU takes over"
            } else {
                return Err(error);
            };
            setbacks.push(format!("{step}, after this: {error}"));
            plan = self.plan_on(&offers, model).map_err(|_| error.within("the placement that was asked for failed"))?;
        }
    }
}

fn bytes_on(plan: &Placement, gpu: usize, tied: bool) -> u64 {
    let embedding = plan.embedding.iter().filter(|part| !(tied && plan.head.contains(part)));
    let tables = plan.head.iter().chain(embedding).filter(|part| part.gpu == Some(gpu)).map(|part| part.bytes);
    tables.sum::<u64>() + if gpu == 0 { plan.bytes.row_cache } else { 0 }
}

/// Some rows that a GPU can read, and the host's table of them, which may be a new copy.
type Loaded = (Table, Arc<Resident>);

/// One attempt at a plan.
struct Loader<'a> {
    engine: &'a Engine,
    setbacks: &'a mut Vec<String>,
    /// What is on a GPU so far, by its source and its part, so that a tied table goes there once.
    loaded: Vec<(Table, Part, Loaded)>,
}

impl Loader<'_> {
    async fn load(&mut self, model: &Model, plan: &Placement) -> Result<Parts, Failure> {
        let links: Vec<_> =
            self.engine.gpus.iter().map(|gpu| Arc::new(Link { gpu: gpu.clone(), fault: Default::default() })).collect();
        let on = |gpu| move |error| Failure { gpu, error, refused: false };
        let (mut parts, mut shaders) = (self.engine.no_parts(), vec![Vec::new(); links.len()]);
        for (part, whole) in plan.head.iter().zip(model.head().iter().cycle()) {
            let end = whole.slice(part.rows.clone());
            let mut loaded = HeadPart::on_cpu(end.clone());
            if let Some(index) = part.gpu.filter(|_| part.tier != Tier::Sketch) {
                let (link, (table, resident)) = (links[index].clone(), self.table(end.table(), part, index).await?);
                let on_gpu =
                    GpuHead::new(&link.gpu, &end, resident, self.engine.options.is_exact()).await.map_err(on(index))?;
                shaders[index].extend(on_gpu.shaders(&link.gpu));
                (loaded.end, loaded.on_gpu) = (end.with_table(Some(table)), Some((link, on_gpu)));
            }
            if let (Some(index), Some(bits)) = (part.gpu, plan.sketch_bits) {
                match GpuSketch::check_fits(&links[index].gpu, &loaded.end) {
                    Err(error) if loaded.on_gpu.is_some() => {
                        self.setbacks.push(format!("the head is not screened: {error}"))
                    }
                    _ => {
                        let screen = Screen::on_gpu(&self.engine.cpu, &loaded, bits as usize, &links[index]);
                        loaded.screen = screen.await.map_err(on(index))?;
                    }
                }
                let shape = loaded.screen.as_ref().map(|screen| screen.basis.shape);
                shaders[index].extend(shape.into_iter().flat_map(|shape| [Shader::Probe(shape), Shader::Scan(shape)]));
            }
            parts.head.push(loaded);
        }
        let mut held = None;
        for (part, whole) in plan.embedding.iter().zip(model.embedding().iter().cycle()) {
            let end = whole.slice(part.rows.clone());
            let Some(index) = part.gpu else {
                parts.embedding.push(EmbeddingPart::on_cpu(end));
                continue;
            };
            let (link, (table, resident)) = (links[index].clone(), self.table(end.table(), part, index).await?);
            let on_gpu = Arc::new(GpuEmbedding::new(&end, resident));
            shaders[index].push(on_gpu.shader());
            held = held.or((index == 0).then(|| on_gpu.clone()));
            // The CPU reads the same bytes, with no trip to the GPU.
            let prefers_cpu = part.tier == Tier::Shared && self.engine.options.device == Device::Auto;
            parts.embedding.push(EmbeddingPart {
                end: end.with_table(Some(table)),
                on_gpu: Some((link, on_gpu)),
                prefers_cpu,
            });
        }
        if let Ok(embedding) = model.embedding()
            && plan.embedding.iter().any(|part| part.gpu != Some(0))
            && (self.engine.options.wishes().chose_gpu || plan.head.iter().any(|part| part.gpu == Some(0)))
        {
            let cache = RowCache::new(&links[0].gpu, embedding, held, plan.bytes.row_cache).await;
            parts.row_cache = Some(cache.map_err(on(0))?);
        }
        for (index, (link, shaders)) in links.iter().zip(shaders).enumerate() {
            link.gpu.compile(&shaders, &self.engine.cpu.threads).await.map_err(on(index))?;
        }
        Ok(Parts { links, ..parts })
    }

    async fn table(&mut self, table: &Table, part: &Part, index: usize) -> Result<Loaded, Failure> {
        let same = |(source, earlier, _): &&(Table, Part, Loaded)| {
            source.is(table) && (earlier.gpu, earlier.tier) == (part.gpu, part.tier)
        };
        if let Some((.., loaded)) = self.loaded.iter().find(same) {
            return Ok(loaded.clone());
        }
        let gpu = &self.engine.gpus[index];
        let outcome = match part.tier {
            Tier::Shared => share(gpu, table, self.setbacks).await,
            _ => Resident::upload(gpu, table).await.map(|resident| Ok((table.clone(), resident))),
        };
        let (host, resident) = match outcome {
            Ok(Ok(loaded)) => loaded,
            Ok(Err(refusal)) => {
                let error = error!(Device, "{} would not read the table in place: {refusal}", gpu.info.name);
                return Err(Failure { gpu: index, error, refused: true });
            }
            Err(error) => return Err(Failure { gpu: index, error, refused: false }),
        };
        let loaded = (host, Arc::new(resident));
        self.loaded.push((table.clone(), part.clone(), loaded.clone()));
        Ok(loaded)
    }
}

/// Shares a table where it lies, or else a copy in fresh pages, which the CPU then reads too. The inner error is a
/// refusal of both.
#[cfg(not(target_family = "wasm"))]
async fn share(gpu: &Gpu, table: &Table, setbacks: &mut Vec<String>) -> Result<Result<(Table, Resident), String>> {
    let refusal = match Resident::share(gpu, table).await? {
        Ok(resident) => return Ok(Ok((table.clone(), resident))),
        Err(refusal) => refusal,
    };
    // One row shows whether a copy is worth making.
    if table.is_fresh() || Resident::share(gpu, &table.slice(0..1).copied()?).await?.is_err() {
        return Ok(Err(refusal));
    }
    let copy = table.copied()?;
    let shared = Resident::share(gpu, &copy).await?;
    if shared.is_ok() {
        let name = &gpu.info.name;
        setbacks.push(format!(
            "the table moved to new memory for the GPU and the CPU, as {name} refused it where it lay: {refusal}"
        ));
    }
    Ok(shared.map(|resident| (copy, resident)))
}

#[cfg(target_family = "wasm")]
async fn share(_: &Gpu, _: &Table, _: &mut Vec<String>) -> Result<Result<(Table, Resident), String>> {
    Ok(Err("browsers share no memory".into()))
}
