//! A part's sketch on a GPU: offering it to calls, and teaching it new directions.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::HeadOnGpu;
use super::interop::screened::Note;
use super::proofs::{Use, run_all};
use crate::cpu::{Cpu, Sift, Sifted};
use crate::engine::Counters;
use crate::engine::background::Errand;
use crate::engine::screen::{Offered, Screen, Study, locked};
use crate::error::Result;
use crate::gpu::memory::{GpuLearnt, GpuSketch};
use crate::gpu::ops::learn::{Learning, Step};
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::screen::states_at_once;
use crate::gpu::runtime::{Courier, Gpu};
use crate::sample::plan::SketchScope;
use crate::screen::{BLOCK, LEARNT_DIRECTIONS};

pub(super) struct SketchOnGpu {
    /// It fills and proves a large sketch after the load, and says whether that worked.
    pub filling: Option<Errand<bool>>,
    pub sketch: Arc<GpuSketch>,
    /// The GPU's rows, if it has them, under kernels that round nothing.
    pub exact_rows: Option<GpuHead>,
    /// New directions, and the steps for them that are still to be taken, last first.
    pub lesson: Mutex<Option<(Arc<Lesson>, Vec<Step>)>>,
    pub courier: Mutex<Courier<Note>>,
}

/// New directions whose lines the GPU is filling in.
pub(crate) struct Lesson {
    pub learnt: Arc<GpuLearnt>,
    unfinished_steps: AtomicUsize,
}

impl Lesson {
    /// Notes that a step has run, and says whether all have.
    pub fn finish_step(&self) -> bool {
        self.unfinished_steps.fetch_sub(1, Ordering::AcqRel) == 1
    }
}

/// Rescores on the host, from the GPU's guess and bound for each state and row.
pub(super) fn sift_on_host(cpu: &Cpu, sift: &Sift<'_>, pairs: &[[u8; 8]]) -> Vec<Sifted> {
    cpu.sift(sift, &|blocks, states| {
        for ([guesses, bounds], pairs) in states.iter_mut().zip(pairs.chunks(sift.allowed.ids.len())) {
            let outputs = guesses.as_flattened_mut().iter_mut().zip(bounds.as_flattened_mut());
            for ((guess, bound), &pair) in outputs.zip(&pairs[blocks.start * BLOCK..]) {
                [*guess, *bound] = bytemuck::must_cast(pair);
            }
        }
    })
}

impl SketchOnGpu {
    fn is_ready(&self) -> bool {
        self.filling.as_ref().is_none_or(|errand| errand.work.outcome() == Some(&true))
    }

    /// To a call that may be timed. If the GPU rescores, it can select for `selects` states at once.
    pub fn offer<'a>(&self, gpu: &Gpu, screen: &'a Screen, selects: Option<usize>, can_time: bool) -> Offered<'a> {
        let shape = self.sketch.shape;
        let states =
            states_at_once(gpu.profile(), self.sketch.ids.len(), shape.width).min(selects.unwrap_or(usize::MAX));
        let scope = SketchScope {
            row_bytes: shape.row_bytes(LEARNT_DIRECTIONS),
            states,
            rescores_in_shaders: selects.is_some(),
        };
        Offered { screen, scope, is_ready: self.is_ready(), can_time }
    }

    /// The next step of learning that a GPU with the rows should take, if one is due.
    pub fn next_step(&self, cpu: &Cpu, gpu: &Gpu, screen: &Screen) -> Result<Option<(Arc<Lesson>, Step)>> {
        let Some(head) = self.exact_rows.as_ref().filter(|_| self.is_ready()) else { return Ok(None) };
        let (sketch, mut current) = (&*self.sketch, locked(&self.lesson));
        if current.is_none()
            && let Some(directions) = screen.review(cpu, &sketch.learnt().directions)
        {
            let learnt =
                Arc::new(gpu.checked_now(|| GpuLearnt::empty(gpu, &screen.basis, &sketch.pieces, directions))?);
            let steps = Vec::from_iter(Learning { sketch, head, learnt: &learnt }.steps().into_iter().rev());
            *current = Some((Arc::new(Lesson { learnt, unfinished_steps: steps.len().into() }), steps));
        }
        let next = current.as_mut().and_then(|(lesson, steps)| Some((lesson.clone(), steps.pop()?)));
        current.take_if(|(_, steps)| steps.is_empty());
        Ok(next)
    }

    /// Puts back a step that could not be taken yet.
    pub fn put_back(&self, lesson: Arc<Lesson>, step: Step) {
        let mut current = locked(&self.lesson);
        let (underway, steps) = current.get_or_insert_with(|| (lesson.clone(), Vec::new()));
        steps.extend(Arc::ptr_eq(underway, &lesson).then_some(step));
    }
}

impl HeadOnGpu {
    pub fn finish_sketch(&self) {
        self.sketch.iter().flat_map(|sketch| &sketch.filling).for_each(|errand| _ = errand.work.wait());
    }

    /// Takes a step of learning if one is due, and gives the work of a lesson that has ended.
    pub async fn adapt(&self, cpu: &Cpu, screen: &Screen) -> Result<Counters> {
        let Some(on_gpu) = self.sketch.as_ref().filter(|on_gpu| on_gpu.is_ready()) else {
            return Ok(Counters::default());
        };
        let has_learnt = self.link.kept(self.learn(cpu, screen, on_gpu).await)?.unwrap_or(false);
        Ok(if has_learnt { screen.has_learnt() } else { Counters::default() })
    }

    async fn learn(&self, cpu: &Cpu, screen: &Screen, on_gpu: &SketchOnGpu) -> Result<bool> {
        let (gpu, sketch) = (&*self.link.gpu, &*on_gpu.sketch);
        let learnt = if let Some(head) = &on_gpu.exact_rows {
            let Some((lesson, step)) = on_gpu.next_step(cpu, gpu, screen)? else { return Ok(false) };
            if !self.proofs.allow(&self.link, head, Use::Logits, lesson.learnt.count.min(head.slab_tokens())).await? {
                on_gpu.put_back(lesson, step);
                return Ok(false);
            }
            Learning { sketch, head, learnt: &lesson.learnt }.run(gpu, step).await?;
            if !lesson.finish_step() {
                return Ok(false);
            }
            lesson.learnt.clone()
        } else {
            let Study::Done(on_host) = screen.study(cpu, &sketch.learnt().directions, true) else { return Ok(false) };
            let write = || {
                let learnt = GpuLearnt::empty(gpu, &screen.basis, &sketch.pieces, on_host.directions);
                learnt.write(gpu, &sketch.pieces, &on_host.lines);
                Arc::new(learnt)
            };
            gpu.checked(write).await?
        };
        run_all(gpu, self.proofs.known.screen_trials(gpu, sketch, &learnt, None)?).await?;
        sketch.adopt(learnt);
        Ok(true)
    }
}
