//! Known answers for a sketch and its pipelines.

use super::call::ScreenCall;
use super::record::states_at_once;
use super::sketch::{GpuLearnt, GpuSketch};
use crate::error::{Result, ensure};
use crate::gpu::calls::proof::{Known, KnownLogits, TOP_K, Trial};
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::selection::read_results;
use crate::gpu::runtime::Gpu;
use crate::sample::{Allowed, Want};

/// The bounds of the first rows, for one state and for a batch, and if the GPU has the head, their best few by
/// screening.
pub(crate) fn trials(
    known: &KnownLogits,
    gpu: &Gpu,
    sketch: &GpuSketch,
    learnt: &GpuLearnt,
    head: Option<&GpuHead>,
) -> Result<Vec<Trial>> {
    let allowed = Allowed::all(known.sampled.clone());
    let call = ScreenCall { sketch, learnt, hidden: &known.states[0], allowed: &allowed };
    let mut trials = vec![bounds_trial(known, gpu, call)];
    if states_at_once(gpu.profile(), allowed.ids.len(), sketch.shape.width) >= 2 {
        trials.push(bounds_trial(known, gpu, ScreenCall { hidden: &known.batch(2), ..call }));
    }
    let (sampler, scores) = known.question(0, 0, false)?;
    let head_rows = known.head_rows;
    let requests = [sampler.request(Want::Top(TOP_K), head_rows, 0)?];
    if let Some(head) = head.filter(|head| head.states_at_once(known.sampled.len(), &requests).is_some()) {
        trials.push(Trial::new(call.answer_recording(head, &requests), move |bytes| {
            let requests = [sampler.request(Want::Top(TOP_K), head_rows, 0)?];
            scores.judge_best(&read_results(bytes, &requests)[0].found.entries, TOP_K)
        }));
    }
    Ok(trials)
}

fn bounds_trial(known: &KnownLogits, gpu: &Gpu, call: ScreenCall<'_>) -> Trial {
    let (ids, logits) = (known.sampled.clone(), known.first_logits().to_vec());
    Trial::new(call.bounds_recording(gpu), move |bytes| {
        let pairs: Vec<[f32; 2]> = bytemuck::pod_collect_to_vec(bytes);
        for (state, pairs) in pairs.chunks(ids.len()).enumerate() {
            for (id, (&[guess, bound], known)) in ids.clone().zip(pairs.iter().zip(&logits)) {
                let Some(Known { value, slack }) = known.map(|known| known[state]) else { continue };
                let holds = f64::from(bound) + slack >= value && f64::from(bound) + slack >= f64::from(guess);
                ensure!(
                    holds,
                    Device,
                    "the logit of token {id} is {value}, but its guess is {guess} and its bound {bound}"
                );
            }
        }
        Ok(())
    })
}
