//! What a token costs in calls to the driver, counted from its recording.

use super::{headed, rows_on_gpu, targets};
use crate::bench::random::{self, Random};
use crate::gpu::runtime::{Recording, Scratch};
use crate::gpu::screen::ScreenCall;
use crate::sample::{Allowed, Want};
use crate::{Format, Head, Sampler, Sampling, Vocabulary};

const ROWS: usize = 3000;

fn vocabularies(options: fn(crate::Options) -> crate::Options) -> impl Iterator<Item = Vocabulary> {
    let model = headed(Head::new(random::table(Format::F16, ROWS, 256, 1).unwrap()));
    targets::gpus().iter().map(move |target| target.engine.with_options(options).load(&model).unwrap())
}

fn labels(recording: &Recording) -> Vec<String> {
    recording.programs().map(|program| program.label()).collect()
}

fn settings() -> [Sampling; 4] {
    let top_40 = Sampling::default().top_k(40);
    [Sampling::greedy(), Sampling::default(), top_40.clone(), top_40.top_p(0.9).repetition_penalty(1.2).bias(7, 1.0)]
}

#[test]
fn a_token_is_three_dispatches_and_writes_no_logits() {
    for vocab in vocabularies(|options| options) {
        for sampling in settings().into_iter().chain([Sampling::default().top_p(0.9)]) {
            let sampler = Sampler::new(sampling).unwrap();
            let requests = [sampler.request(Want::Draw, [ROWS; 2], 0).unwrap()];
            let recording = rows_on_gpu(&vocab).scan_recording(&[0.0; 256], &Allowed::all(0..ROWS), &requests);
            assert_eq!(labels(&recording), ["project.stage f16", "sample.stream f16", "sample.pick"]);
            assert!(recording.seals_itself() && recording.scratch_bytes(Scratch::Values) == 0);
        }
    }
}

#[test]
fn a_screened_token_is_five_dispatches() {
    for vocab in vocabularies(|options| options.sketch_bits(2)) {
        let sketch = vocab.parts().head[0].screen.as_ref().unwrap().gpu_sketch();
        for sampling in settings() {
            let sampler = Sampler::new(sampling).unwrap();
            let request = sampler.request(Want::Draw, [ROWS; 2], 0).unwrap();
            let call =
                ScreenCall { sketch, learnt: &sketch.learnt(), hidden: &[0.0; 256], allowed: &Allowed::all(0..ROWS) };
            let recording = call.answer_recording(rows_on_gpu(&vocab), &[request]);
            let expected =
                ["screen.probe f16", "screen.scan", "screen.rescore f16", "screen.rescore f16", "sample.pick"];
            assert_eq!(labels(&recording), expected);
            assert!(recording.seals_itself() && recording.scratch_bytes(Scratch::Values) == 0);
        }
    }
}

#[test]
fn a_steady_token_makes_no_buffer_and_no_bind_group_and_a_dropped_table_keeps_none() {
    let Some(target) = targets::own_gpu(None, 0) else { return };
    let (gpu, model) =
        (&target.engine.gpus[0].gpu, headed(Head::new(random::table(Format::F16, ROWS, 256, 1).unwrap())));
    for screens in [false, true] {
        let engine = target.engine.with_options(|options| if screens { options.sketch_bits(2) } else { options });
        let (vocab, state) = (engine.load(&model).unwrap(), Random::new(2).normals(256));
        for sampling in settings() {
            let mut sampler = Sampler::new(sampling).unwrap();
            // Past the eighth state a sketch has learnt what it will, and 90 counted tokens leave room for 40 more.
            sampler.observe(&Vec::from_iter(0..90));
            let mut draw = |tokens: usize| (0..tokens).for_each(|_| _ = vocab.sample(&state, &mut sampler).unwrap());
            draw(40);
            let (made, trips) = (gpu.objects_made(), gpu.trips());
            draw(20);
            assert_eq!((gpu.objects_made(), gpu.trips()), (made, trips + 20));
        }
        let kept = gpu.bind_groups_kept();
        drop(vocab);
        assert!(gpu.bind_groups_kept() < kept);
    }
}
