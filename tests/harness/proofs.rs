//! A GPU that compiles wrongly, runs nothing or tells the wrong time never has the last word.

use super::placements::{check, tiers};
use super::targets::{self, engine_over};
use super::tied;
use crate::bench::random::{self, Random};
use crate::gpu::ops::measure;
use crate::gpu::runtime::Timer;
use crate::gpu::runtime::quirks::Quirks;
use crate::interop::{self, Slice, Workspace};
use crate::{Device, DeviceKind, Engine, ErrorKind, Format, Model, Options, Precision, Sampler, Sampling, Tier};

const WIDTH: usize = 256;

pub fn model() -> Model {
    tied(random::table(Format::F16, 1000, WIDTH, 1).unwrap())
}

/// With `auto`, it counts as having lent its GPU, so that no race comes first.
fn engine(device: Device, quirks: Quirks) -> Option<Engine> {
    let gpu = targets::open(DeviceKind::Integrated, None)?;
    gpu.set_quirks(quirks);
    let engine = engine_over(vec![gpu], Options::default().device(device).precision(Precision::Exact).sketch_bits(3));
    crate::interop::device_of(&engine);
    Some(engine)
}

fn misreading(right: &'static str, wrong: &'static str) -> Quirks {
    Quirks { misreads: Some([right, wrong]), ..Default::default() }
}

/// A fault for each pipeline that a load proves, and what the error must then name.
fn faults() -> [(Quirks, &'static str); 10] {
    [
        (Quirks { runs_nothing: true, ..Default::default() }, "did not run it"),
        (misreading("fn join_all", "fn join all"), "compiling sample.pick failed"),
        (misreading("total = weights;", "total = weights.yxzw;"), "gather.tokens_first f16: row"),
        (misreading("+ row] = logit;", "+ row] = logit * 1.001;"), "project.stream f16"),
        (
            misreading("row % SEGMENT_ROWS] = bitcast<u32>(logit)", "row % SEGMENT_ROWS] = bitcast<u32>(-logit)"),
            "sample.stream f16",
        ),
        (misreading("header.mass += mass_shares[share]", "header.mass = mass_shares[share]"), "the tokens' mass"),
        (misreading("0x7FEB352Du", "0x7FEB352Fu"), "was drawn"),
        (misreading("vec2(product, product + margin)", "vec2(product, product - margin)"), "screen.scan: the logit"),
        (misreading("segment_logits[row] = bits;", "segment_logits[row] = bits ^ 0x00100000u;"), "screen.rescore f16"),
        (misreading("return low;", "return high;"), "sample.pick"),
    ]
}

#[test]
fn a_faulty_pipeline_fails_a_named_device_and_sends_auto_to_the_cpu_until_it_is_mended() {
    let Some(named) = engine(Device::Gpu, Quirks::default()) else { return };
    let (automatic, gpu) = (named.with_options(|options| options.device(Device::Auto)), &named.gpus[0].gpu);
    for &(quirks, cause) in super::swept(&faults()[..4], &faults()) {
        gpu.set_quirks(quirks);
        quirks.misreads.iter().for_each(|[right, _]| gpu.forget_programs_with(right));
        let error = named.load(&model()).expect_err(cause);
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains(cause), "{cause}: {error}");
        let vocab = automatic.load(&model()).unwrap();
        check(&vocab);
        assert_eq!(tiers(&vocab), [Tier::Host]);
        assert!(vocab.placement().setbacks[0].contains(cause), "{:?}", vocab.placement());

        gpu.set_quirks(Quirks::default());
        let vocab = named.load(&model()).unwrap();
        assert!(tiers(&vocab) != [Tier::Host] && vocab.placement().setbacks.is_empty(), "{cause}");
    }
}

#[test]
fn a_call_that_did_not_run_never_gives_the_answer_of_the_one_before() {
    let states = [1, 2].map(|seed| Random::new(seed).normals(WIDTH));
    for device in [Device::Gpu, Device::Auto] {
        let Some(engine) = engine(device.clone(), Quirks::default()) else { return };
        let (vocab, gpu) = (engine.load(&model()).unwrap(), &engine.gpus[0].gpu);
        let draw = |state: &[f32]| vocab.sample(state, &mut Sampler::new(Sampling::greedy()).unwrap());
        let expected = [draw(&states[1]).unwrap(), draw(&states[0]).unwrap()];
        assert_ne!(expected[0], expected[1]);

        gpu.set_quirks(Quirks { runs_nothing: true, ..Default::default() });
        if device == Device::Auto {
            assert_eq!(draw(&states[1]).unwrap(), expected[0]);
            assert!(vocab.fault().unwrap().to_string().contains("did not run it"));
            check(&vocab);
            continue;
        }
        let errors = [
            draw(&states[1]).err(),
            vocab.project(&states[1], &mut [0.0; 1000]).err(),
            vocab.embed(&[3], &mut [0.0; WIDTH]).err(),
        ];
        assert!(
            errors.iter().all(|error| error.as_ref().is_some_and(|error| error.to_string().contains("did not run it")))
        );
        gpu.set_quirks(Quirks::default());
        assert_eq!((draw(&states[1]).unwrap(), vocab.fault().is_none()), (expected[0], true));
    }
}

#[test]
fn a_kernel_that_a_load_did_not_expect_is_proven_before_its_first_use() {
    let hidden = Random::new(2).normals(16 * WIDTH);
    let quirks = misreading("= weight_tile[quad][r * ROW_THREADS + row];", "= weight_tile[quad][row];");
    let Some(engine) = engine(Device::Gpu, quirks) else { return };
    let (vocab, gpu) = (engine.load(&model()).unwrap(), &engine.gpus[0].gpu);
    assert!(vocab.project(&hidden, &mut [0.0; 16_000]).unwrap_err().to_string().contains("project.tiled"));
    let at_16 = engine.with_options(|options| options.expected_batch(16));
    assert!(at_16.load(&model()).unwrap_err().to_string().contains("project.tiled"));

    gpu.set_quirks(misreading("list[at] = thread.x * 32u", "list[at] = thread.x * 31u"));
    check(&vocab);
    let mut sampler = Sampler::default();
    sampler.set_mask(Some(&[1; 9])).unwrap();
    assert!(vocab.sample(&hidden[..WIDTH], &mut sampler).unwrap_err().to_string().contains("sample.list_rows"));

    gpu.set_quirks(misreading("fn narrowed", "fn narrow ed"));
    let gather = || vocab.embed_into(&crate::Lookup::new(&[1]), Default::default(), &mut [half::f16::ZERO; WIDTH]);
    assert!(gather().unwrap_err().to_string().contains("compiling gather.tokens_first f16 failed"));
    gpu.set_quirks(Quirks::default());
    assert!(gather().is_ok() && vocab.fault().is_none());
}

/// Records a call on fresh buffers, runs it, and checks that it ran.
fn recorded(
    engine: &Engine,
    workspace: &mut Workspace,
    record: impl FnOnce(&mut Workspace, &mut wgpu::CommandEncoder, [Slice; 2]) -> crate::Result<()>,
) -> crate::Result<()> {
    let gpu = &engine.gpus[0].gpu;
    let buffers = [(); 2].map(|()| gpu.buffer("the app's", 64_000, wgpu::BufferUsages::STORAGE));
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    record(workspace, &mut encoder, buffers.each_ref().map(|buffer| Slice::at(buffer.raw(), 0)))?;
    gpu.queue.submit([encoder.finish()]);
    gpu.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    Ok(())
}

#[test]
fn a_kernel_that_a_recorded_call_is_first_to_use_is_proven() {
    let Some(engine) = engine(Device::Gpu, Quirks::default()) else { return };
    let (vocab, gpu) = (engine.load(&model()).unwrap(), &engine.gpus[0].gpu);
    let mut workspace = Workspace::new(&vocab).unwrap();
    let mut masked = [Sampler::default()];
    masked[0].set_mask(Some(&[1; 9])).unwrap();
    for (quirks, cause) in [
        (misreading("= weight_tile[quad][r * ROW_THREADS + row];", "= weight_tile[quad][row];"), "project.tiled"),
        (misreading("list[at] = thread.x * 32u", "list[at] = thread.x * 31u"), "sample.list_rows"),
        (misreading("total = weights;", "total = weights.yxzw;"), "gather.tokens_first"),
    ] {
        let mut call = || {
            recorded(&engine, &mut workspace, |workspace, encoder, [from, to]| match cause {
                "project.tiled" => interop::record_project(&vocab, workspace, encoder, from, 16, to),
                "sample.list_rows" => interop::record_sample(&vocab, workspace, encoder, from, &mut masked, to, 0),
                _ => interop::record_embed_ids(&vocab, workspace, encoder, &[3], to.f16()),
            })
        };
        gpu.set_quirks(quirks);
        assert!(call().unwrap_err().to_string().contains(cause), "{cause}");
        gpu.set_quirks(Quirks::default());
        call().unwrap();
    }
}

#[test]
fn a_recorded_call_that_did_not_run_fails_the_next() {
    let Some(engine) = engine(Device::Gpu, Quirks::default()) else { return };
    let (vocab, gpu) = (engine.load(&model()).unwrap(), &engine.gpus[0].gpu);
    let project = |workspace: &mut Workspace| {
        recorded(&engine, workspace, |workspace, encoder, [from, to]| {
            interop::record_project(&vocab, workspace, encoder, from, 1, to)
        })
    };
    let mut workspace = Workspace::new(&vocab).unwrap();
    project(&mut workspace).and_then(|()| workspace.check()).unwrap();
    gpu.set_quirks(Quirks { runs_nothing: true, ..Default::default() });
    project(&mut workspace).unwrap();
    gpu.set_quirks(Quirks::default());
    assert!(project(&mut workspace).unwrap_err().to_string().contains("did not run"));
    project(&mut workspace).and_then(|()| workspace.check()).unwrap();
}

#[test]
fn our_own_device_reports_its_loss_before_any_call_fails() {
    let Some(engine) = engine(Device::Gpu, Quirks::default()) else { return };
    let (vocab, device) = (engine.load(&model()).unwrap(), &engine.gpus[0].gpu.device);
    device.destroy();
    _ = device.poll(wgpu::PollType::Poll);
    assert!(vocab.fault().unwrap().to_string().contains("the device was lost: Destroyed"));
}

#[test]
fn bad_timestamps_give_way_to_the_hosts_clock() {
    let Some(gpu) = targets::open(DeviceKind::Discrete, None) else { return };
    let delay = std::time::Duration::from_secs(3600);
    for (timestamps, sound_times) in [([0, 0], 0), ([1, u64::MAX], 0), ([5, 6], 1)] {
        gpu.set_quirks(Quirks { timestamps: Some(timestamps), trip_delay: Some(delay), ..Default::default() });
        let timer = pollster::block_on(Timer::new(&gpu)).unwrap();
        let mut runs = 0;
        let had_stamps = timer.has_stamps();
        let thrice = async || {
            runs += 1;
            let mut times = Vec::new();
            for _ in 0..sound_times + 2 {
                times.push(timer.time(measure::arithmetic(gpu.profile(), 1)).await?);
            }
            Ok(times)
        };
        let times = pollster::block_on(timer.by_one_clock(thrice)).unwrap();
        assert!(times.iter().all(|&ms| (3.6e6..7.2e6).contains(&ms)), "{times:?}");
        assert_eq!((timer.has_stamps(), runs), (false, 1 + usize::from(had_stamps)));
    }
}
