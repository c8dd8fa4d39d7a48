//! Serving a part of the head from a GPU, in calls on host memory.

use std::sync::Arc;

use web_time::Instant;

use super::Link;
use super::proofs::{Proofs, Use};
use super::sketch::SketchOnGpu;
use crate::cpu::{self, Sifted};
use crate::engine::screen::{Cost, Screen};
use crate::engine::search::{Batch, Search};
use crate::error::Result;
use crate::gpu::calls::ScreenCall;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::selection::Picked;
use crate::ranges::cut;
use crate::sample::plan::{Plan, Slab};
use crate::sample::{Allowed, Found};

pub(crate) struct HeadOnGpu {
    pub(super) link: Arc<Link>,
    /// `None` if it has only the sketch.
    pub rows: Option<GpuHead>,
    pub(super) sketch: Option<SketchOnGpu>,
    pub(super) proofs: Proofs,
}

impl HeadOnGpu {
    pub fn works(&self) -> bool {
        self.link.fault().is_none()
    }

    pub fn has_rows(&self) -> bool {
        self.rows.is_some()
    }

    /// Frees its bias and its sketch now. Nothing may use them afterwards.
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        self.rows.iter().flat_map(|rows| &rows.bias).for_each(|buffer| buffer.raw().destroy());
        self.sketch.iter().for_each(|on_gpu| on_gpu.sketch.destroy());
    }

    #[cfg(test)]
    pub fn sketch(&self) -> &crate::gpu::memory::GpuSketch {
        &self.sketch.as_ref().unwrap().sketch
    }

    /// Says whether the GPU did it.
    pub async fn project(&self, hidden: &[f32], logits: &mut [&mut [f32]]) -> Result<bool> {
        let Some(rows) = &self.rows else { return Ok(false) };
        Ok(self.link.kept(self.try_to_project(rows, hidden, logits).await)?.unwrap_or(false))
    }

    async fn try_to_project(&self, rows: &GpuHead, hidden: &[f32], logits: &mut [&mut [f32]]) -> Result<bool> {
        for slab in cut(0..logits.len(), rows.slab_tokens()) {
            if !self.proofs.allow(&self.link, rows, Use::Logits, slab.len()).await? {
                return Ok(false);
            }
        }
        rows.project(&self.link.gpu, hidden, logits).await.map(|()| true)
    }

    /// Answers what it can of a search, in order. The rest is left for the CPU.
    pub async fn search(&self, search: &mut Search<'_>) -> Result<()> {
        self.link.kept(self.try_to_search(search).await).map(drop)
    }

    async fn try_to_search(&self, search: &mut Search<'_>) -> Result<()> {
        let requests = search.next(usize::MAX).requests;
        let at_once = self.rows.as_ref().and_then(|rows| rows.states_at_once(search.ids.len(), requests));
        // The GPU selects, unless the head is more than one submission could scan.
        let selecting = self.rows.as_ref().filter(|_| at_once.is_some());
        let can_rescore = selecting.is_some() || search.part.end.table().is_on_host();
        let screened = search.part.screen.as_ref().zip(self.sketch.as_ref()).filter(|_| can_rescore);
        let states_at_once = at_once.unwrap_or(cpu::states_at_once(search.part.end.table().rows()));
        let offered = screened.map(|(screen, sketch)| sketch.offer(&self.link.gpu, screen, at_once, true));
        match search.plan(states_at_once, offered) {
            Plan::Screen(allowed) => {
                if let Some((screen, sketch)) = screened {
                    self.screen(search, screen, sketch, selecting, &allowed).await?;
                }
            }
            Plan::Scan { slabs, pause } => {
                search.pause = pause;
                for slab in slabs {
                    let start = Instant::now();
                    let (found, rows_read) = match (selecting, &self.rows) {
                        (Some(rows), _) => {
                            (self.scan(rows, search.next(slab.states.len()), &slab.allowed).await?, slab.allowed.count)
                        }
                        (None, Some(rows)) => (self.select_on_host(rows, search, &slab).await?, rows.table.layout.rows),
                        (None, None) => break,
                    };
                    let Some(found) = found else { break };
                    if let Some((screen, _)) = screened.filter(|_| pause.is_some()) {
                        screen.time_scan(found.len(), slab.allowed.count, start.elapsed().as_secs_f64());
                    }
                    search.accept_scanned(found, rows_read);
                }
            }
        }
        Ok(())
    }

    /// `None` while its pipeline is not ready.
    async fn scan(&self, rows: &GpuHead, batch: Batch<'_>, allowed: &Allowed) -> Result<Option<Vec<Found>>> {
        if allowed.count == 0 {
            return Ok(Some(vec![Found::default(); batch.requests.len()]));
        }
        let usage = if allowed.mask.is_some() { Use::MaskedScan } else { Use::Scan };
        if !self.proofs.allow(&self.link, rows, usage, batch.requests.len()).await? {
            return Ok(None);
        }
        rows.scan(&self.link.gpu, batch.hidden, allowed, batch.requests).await.map(Some)
    }

    /// The same for a head whose logits for one state are more than a binding or a submission holds.
    async fn select_on_host(&self, rows: &GpuHead, search: &Search<'_>, slab: &Slab) -> Result<Option<Vec<Found>>> {
        let Batch { hidden, requests } = search.next(slab.states.len());
        let mut logits = vec![0.0; requests.len() * rows.table.layout.rows];
        let mut logits: Vec<_> = logits.chunks_exact_mut(rows.table.layout.rows).collect();
        if !self.try_to_project(rows, hidden, &mut logits).await? {
            return Ok(None);
        }
        let ids = Vec::from_iter(search.ids.start as u32..search.ids.end as u32);
        let mut logits: Vec<_> = logits.into_iter().map(|logits| &mut logits[..ids.len()]).collect();
        Ok(Some(search.parts.cpu.select(&ids, &mut logits, requests, false)))
    }

    /// Screens all the states. The GPU rescores if it is given its `rows`, and otherwise the host does.
    async fn screen(
        &self,
        search: &mut Search<'_>,
        screen: &Screen,
        sketch: &SketchOnGpu,
        rows: Option<&GpuHead>,
        allowed: &Allowed,
    ) -> Result<()> {
        let (gpu, learnt, start) = (&*self.link.gpu, sketch.sketch.learnt(), Instant::now());
        let batch @ Batch { hidden, requests } = search.next(usize::MAX);
        let call = ScreenCall { sketch: &sketch.sketch, learnt: &learnt, hidden, allowed };
        let sifted = match rows {
            Some(rows) => {
                let sifted = |Picked { found, screened }| Sifted {
                    found: (!screened.is_in_doubt).then_some(found),
                    rescored: screened.rescored,
                    violated: screened.violated,
                };
                call.answer(gpu, rows, requests).await?.into_iter().map(sifted).collect()
            }
            None => {
                let sift = screen.sift(batch, allowed);
                call.bounds(gpu, |pairs| super::sketch::sift_on_host(&search.parts.cpu, &sift, pairs)).await?
            }
        };
        let mut rest = None;
        if let Some((hidden, requests)) = batch.unanswered(&sifted) {
            let (batch, allowed) =
                (Batch { hidden: &hidden, requests: &requests }, Allowed::new(search.ids.clone(), &requests));
            if let Some(rows) = rows {
                rest = self.scan(rows, batch, &allowed).await?;
            }
            rest.get_or_insert_with(|| search.scan_on_cpu(batch, &allowed, false).0);
        }
        let (bytes, seconds) = (screen.sketch_bytes(allowed, &learnt.directions), Some(start.elapsed().as_secs_f64()));
        search.accept_sifted(screen, sifted, rest, Cost { allowed_rows: allowed.count, bytes, seconds });
        Ok(())
    }
}
