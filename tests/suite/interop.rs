//! The app's own device, encoder and buffers.

use bookend::bench::random::{self, Random};
use bookend::interop::{self, Slice, Workspace};
use bookend::{Engine, ErrorKind, Format, Head, Model, Options, Sampler, Sampling, Table, Tier};

use crate::app::App;
use crate::support::*;

const ROWS: usize = 700;
const WIDTH: usize = 4;

/// A counting table in three bindings.
fn counting_app() -> Option<App> {
    App::new(Options::default().max_binding(4096), &tied(Table::from_f32(counting(ROWS, WIDTH), ROWS, WIDTH).unwrap()))
}

#[test]
fn many_calls_share_one_encoder_and_one_buffer() {
    const CALLS: usize = 30;
    // A value that must stay, the rows of two ids, and their logits.
    const STRIDE: usize = 1 + 2 * WIDTH + 2 * ROWS;
    let Some(app) = counting_app() else { return };
    let mut workspace = Workspace::new(&app.vocab).unwrap();
    for round in 0..2 {
        let ids: Vec<_> = (0..2 * CALLS as u32).map(|at| at * 11 + round).collect();
        let (id_buffer, arena, mut encoder) = (app.buffer(&ids), app.buffer(&[-1f32; CALLS * STRIDE]), app.encoder());
        workspace.reset();
        for call in 0..CALLS {
            let [rows, logits] = [1, 1 + 2 * WIDTH].map(|at| Slice::at(&arena, 4 * (call * STRIDE + at) as u64));
            interop::record_embed(
                &app.vocab,
                &mut workspace,
                &mut encoder,
                Slice::at(&id_buffer, 8 * call as u64),
                2,
                rows.clone(),
            )
            .unwrap();
            interop::record_project(&app.vocab, &mut workspace, &mut encoder, rows, 2, logits).unwrap();
        }
        app.queue.submit([encoder.finish()]);
        let on_cpu = cpu().load(app.vocab.model()).unwrap();
        for (found, ids) in app.read::<f32>(&arena).chunks(STRIDE).zip(ids.chunks(2)) {
            let rows = embed(&on_cpu, ids);
            assert_eq!((found[0], &found[1..=2 * WIDTH]), (-1.0, &rows[..]));
            assert!(relative_error(&found[1 + 2 * WIDTH..], &project(&on_cpu, &rows)) < 1e-6);
        }
        assert_eq!(app.read::<u32>(workspace.status()), [0]);
    }
}

#[test]
fn an_id_out_of_range_gives_zeros_and_a_flag() {
    let Some(app) = counting_app() else { return };
    for bad in [ROWS as u32, u32::MAX] {
        let (ids, rows, mut encoder) = (app.buffer(&[1, bad, 699]), app.buffer(&[-1f32; 12]), app.encoder());
        let mut workspace = Workspace::new(&app.vocab).unwrap();
        interop::record_embed(&app.vocab, &mut workspace, &mut encoder, Slice::at(&ids, 0), 3, Slice::at(&rows, 0))
            .unwrap();
        app.queue.submit([encoder.finish()]);
        assert_eq!(app.read::<f32>(&rows), [[4.0, 5.0, 6.0, 7.0], [0.0; 4], [2796.0, 2797.0, 2798.0, 2799.0]].concat());
        assert_eq!(app.read::<u32>(workspace.status()), [Workspace::ID_OUT_OF_RANGE]);
    }
}

#[test]
fn a_sealed_workspace_shows_which_call_ran_last_and_keeps_its_flags() {
    let Some(app) = counting_app() else { return };
    let mut workspace = Workspace::new(&app.vocab).unwrap().sealed();
    let (ids, rows) = (app.buffer(&[ROWS as u32, 0]), app.buffer(&[0f32; WIDTH]));
    let (ids, rows, token) = (Slice::at(&ids, 0), Slice::at(&rows, 0), Slice::at(&ids, 4));
    let status = |workspace: &Workspace| app.read::<u32>(workspace.status())[0];
    let mut seals = vec![workspace.seal()];
    for draws in [false, true, false] {
        let mut encoder = app.encoder();
        match draws {
            true => {
                let samplers = &mut [Sampler::default()];
                interop::record_sample(
                    &app.vocab,
                    &mut workspace,
                    &mut encoder,
                    rows.clone(),
                    samplers,
                    token.clone(),
                    0,
                )
            }
            false => interop::record_embed(&app.vocab, &mut workspace, &mut encoder, ids.clone(), 1, rows.clone()),
        }
        .unwrap();
        assert_eq!(status(&workspace) & Workspace::SEAL_BITS, seals[seals.len() - 1]);
        app.queue.submit([encoder.finish()]);
        assert_eq!(status(&workspace), workspace.seal() | Workspace::ID_OUT_OF_RANGE);
        assert!(!seals.contains(&workspace.seal()));
        seals.push(workspace.seal());
    }
}

#[test]
fn ids_and_rows_can_share_a_buffer() {
    let Some(app) = counting_app() else { return };
    let (both, mut encoder, mut workspace) =
        (app.buffer(&[2u32, 0, 0, 0, 0]), app.encoder(), Workspace::new(&app.vocab).unwrap());
    interop::record_embed(&app.vocab, &mut workspace, &mut encoder, Slice::at(&both, 0), 1, Slice::at(&both, 4))
        .unwrap();
    app.queue.submit([encoder.finish()]);
    assert_eq!(app.read::<f32>(&both)[1..], [8.0, 9.0, 10.0, 11.0]);
}

#[test]
fn the_penalties_count_a_long_history_that_only_the_gpu_has() {
    const STEPS: usize = 200_000;
    let model = Model::from_tables(None, Some(Head::new(Table::from_f32([1.0; 300], 300, 1).unwrap()))).unwrap();
    let Some(app) = App::new(Options::default(), &model) else { return };
    // Token 217 comes once less than any other.
    let mut history = Vec::from_iter((0..STEPS as u32).map(|step| if step < 199_800 { step % 300 } else { u32::MAX }));
    history[217] = u32::MAX;
    let (tokens, mut encoder) = (app.buffer(&[&history[..], &[0]].concat()), app.encoder());
    let (hidden, samplers) =
        (Slice::at(&app.buffer(&[1f32]), 0), &mut [Sampler::new(Sampling::greedy().frequency_penalty(0.5)).unwrap()]);
    let mut workspace = Workspace::new(&app.vocab).unwrap();
    interop::record_sample(&app.vocab, &mut workspace, &mut encoder, hidden, samplers, Slice::at(&tokens, 0), STEPS)
        .unwrap();
    app.queue.submit([encoder.finish()]);
    assert_eq!(app.read::<u32>(&tokens)[STEPS], 217);
}

#[test]
fn slices_that_do_not_fit_are_named() {
    let Some(app) = counting_app() else { return };
    let (buffer, mut workspace) = (app.buffer(&[0f32; 1024]), Workspace::new(&app.vocab).unwrap());
    let mut record = |hidden, batch, logits| {
        interop::record_project(
            &app.vocab,
            &mut workspace,
            &mut app.encoder(),
            Slice::at(&buffer, hidden),
            batch,
            Slice::at(&buffer, logits),
        )
    };
    assert!(record(0, 1, 16).is_ok() && record(4096, 0, 4096).is_ok());
    assert_mentions(record(0, 2, 32).unwrap_err(), &["`logits` would end at byte 5632", "4096"]);
    assert_mentions(record(0, usize::MAX, 32).unwrap_err(), &["`hidden` would end"]);
    assert_mentions(record(2, 1, 32).unwrap_err(), &["multiple of 4"]);
    assert_mentions(record(0, 1, 12).unwrap_err(), &["overlap"]);
    assert_mentions(Workspace::new(&cpu().load(app.vocab.model()).unwrap()).unwrap_err(), &["on the CPU"]);
    let elsewhere = gpu().unwrap().load(app.vocab.model()).unwrap();
    let slice = Slice::at(&buffer, 0);
    let outcome = interop::record_embed(&elsewhere, &mut workspace, &mut app.encoder(), slice.clone(), 0, slice);
    assert_mentions(outcome.unwrap_err(), &["another device"]);
}

#[test]
fn after_a_lost_device_the_cpu_answers_and_says_so() {
    for during_calls in [false, true] {
        let Some(app) = counting_app() else { return };
        let (expected, mut logits) = (project(&app.vocab, &[1.0; WIDTH]), [0.0; ROWS]);
        let both = std::sync::Barrier::new(2);
        std::thread::scope(|scope| {
            if during_calls {
                scope.spawn(|| {
                    both.wait();
                    app.device.destroy();
                });
                both.wait();
            } else {
                app.device.destroy();
            }
            while app.vocab.fault().is_none() {
                logits.fill(0.0);
                app.vocab.project(&[1.0; WIDTH], &mut logits).unwrap();
                assert_eq!(logits[..], expected);
            }
        });
        assert_eq!(app.vocab.fault().unwrap().kind(), ErrorKind::Device);
        app.vocab.embed(&[1], &mut logits[..WIDTH]).unwrap();
        assert_eq!(logits[..WIDTH], [4.0, 5.0, 6.0, 7.0]);
        assert_eq!(Workspace::new(&app.vocab).unwrap_err().kind(), ErrorKind::Device);
        assert_eq!(app.engine.load(app.vocab.model()).unwrap_err().kind(), ErrorKind::Device);
    }
}

#[test]
fn a_recorded_call_finds_a_lost_device_by_itself() {
    let Some(app) = counting_app() else { return };
    let (buffer, mut workspace, mut encoder) =
        (app.buffer(&[0f32; 1024]), Workspace::new(&app.vocab).unwrap(), app.encoder());
    app.device.destroy();
    let [hidden, logits] = [0, 16].map(|offset| Slice::at(&buffer, offset));
    let error = interop::record_project(&app.vocab, &mut workspace, &mut encoder, hidden, 1, logits).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device);
    assert_mentions(app.vocab.fault().unwrap(), &["lost"]);
}

#[test]
fn a_split_table_cannot_be_recorded_and_says_why() {
    let model = tied(Table::from_f32(counting(ROWS, WIDTH), ROWS, WIDTH).unwrap());
    let Some(app) = App::new(Options::default().gpu_budget(1600).row_cache(0), &model) else { return };
    let (buffer, mut workspace, mut encoder) =
        (app.buffer(&[0f32; 1024]), Workspace::new(&app.vocab).unwrap(), app.encoder());
    let [input, output] = [0, 256].map(|offset| Slice::at(&buffer, offset));
    let outcome = interop::record_project(&app.vocab, &mut workspace, &mut encoder, input.clone(), 1, output.clone());
    assert_mentions(outcome.unwrap_err(), &["rows 100..700 of the head are on cpu"]);
    let outcome = interop::record_embed(&app.vocab, &mut workspace, &mut encoder, input, 1, output);
    assert_mentions(outcome.unwrap_err(), &["record_embed_ids"]);
}

#[test]
fn the_apps_device_shares_a_table_larger_than_its_buffers() {
    const SHAPE: [u64; 2] = [70_000, 1024];
    let (folder, row) = (Folder::new(), bytemuck::cast_slice(&[0.5f32; 1024]));
    // Both sides of the seam between the two imports, and the ends.
    let ids = [0, 34_999, 35_000, 69_999];
    let parts = ids.map(|id| (u64::from(id) * 4096, row));
    let model = Model::open(folder.put_sparse("F32", SHAPE, 0, SHAPE[0] * 4096, &parts)).unwrap();
    let Some(app) = App::new(Options::default(), &model.slice(0..1).unwrap()) else { return };
    let options = Options::default().placement(Tier::Shared);
    let engine = pollster::block_on(interop::engine_on(&app.device, &app.queue, options)).unwrap();
    if crate::no_adapter::needs("a driver that imports host memory", engine.load(app.vocab.model()).is_ok()) {
        let vocab = engine.load(&model).unwrap();
        assert_eq!(embed(&vocab, &ids), [0.5; 4 * 1024]);
        assert_eq!(embed(&vocab, &[1, 34_998, 35_001]), [0.0; 3 * 1024]);
    }
}

#[test]
fn everything_can_be_dropped_in_any_order_with_work_in_flight() {
    let (bytes, hidden) = (random::bytes(Format::F16, 4000, 256, 1).unwrap(), Random::new(2).normals(8 * 256));
    let folder = Folder::new();
    let table = Tensor { name: "model.embed_tokens.weight", dtype: "F16", ggml_type: 1, shape: vec![4000, 256], bytes };
    let path = folder.put("m.safetensors", safetensors(&[table]));
    let expected = project(&cpu().load(&Model::open(&path).unwrap()).unwrap(), &hidden);
    let Some(app) = counting_app() else { return };
    for (order, submit_first) in
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].into_iter().zip([true, false].repeat(3))
    {
        let engine: Engine =
            pollster::block_on(interop::engine_on(&app.device, &app.queue, Options::default())).unwrap();
        let model = Model::open(&path).unwrap();
        let vocab = engine.load(&model).unwrap();
        let (input, output, mut encoder) = (app.buffer(&hidden), app.buffer(&[0f32; 8 * 4000]), app.encoder());
        let [from, to] = [&input, &output].map(|buffer| Slice::at(buffer, 0));
        interop::record_project(&vocab, &mut Workspace::new(&vocab).unwrap(), &mut encoder, from, 8, to).unwrap();
        let mut commands = Some(encoder.finish());
        app.queue.submit(commands.take_if(|_| submit_first));
        let mut owners: [Option<Box<dyn Send>>; 3] =
            [Some(Box::new(model)), Some(Box::new(vocab)), Some(Box::new(engine))];
        order.into_iter().for_each(|owner: usize| owners[owner] = None);
        app.queue.submit(commands);
        assert!(relative_error(&app.read(&output), &expected) < 1e-5);
    }
}

#[test]
fn drawn_ids_feed_the_next_gather_and_the_penalties_with_no_readback() {
    const STEPS: usize = 24;
    let model = tied(random::table(Format::F16, 40, 256, 1).unwrap());
    let Some(app) = App::new(Options::default(), &model) else { return };
    let sampling = Sampling::default().temperature(0.1).frequency_penalty(0.2).repetition_penalty(1.2).bias(3, 0.3);
    let mut samplers = [sampling.clone().top_k(5), sampling.penalty_window(4).seed(1), Sampling::greedy()]
        .map(|sampling| Sampler::new(sampling).unwrap());
    samplers.iter_mut().for_each(|sampler| sampler.observe(&[3, 3, 9, 1, 2]));
    samplers[1].set_mask(Some(&[0xFF])).unwrap();

    let (on_cpu, mut twins, mut expected) = (cpu().load(&model).unwrap(), samplers.clone(), vec![5, 6, 7]);
    twins.iter_mut().zip(&expected).for_each(|(twin, &id)| twin.observe(&[id]));
    let (tokens, hidden) = (app.buffer(&[&[0][..], &expected, &[0; 3 * STEPS]].concat()), app.buffer(&[0f32; 3 * 256]));
    let (mut workspace, mut encoder, hidden) =
        (Workspace::new(&app.vocab).unwrap(), app.encoder(), Slice::at(&hidden, 0));
    for step in 0..STEPS {
        let ids = Slice::at(&tokens, 4 + 12 * step as u64);
        interop::record_embed(&app.vocab, &mut workspace, &mut encoder, ids, 3, hidden.clone()).unwrap();
        let tokens = Slice::at(&tokens, 4);
        interop::record_sample(
            &app.vocab,
            &mut workspace,
            &mut encoder,
            hidden.clone(),
            &mut samplers,
            tokens,
            step + 1,
        )
        .unwrap();
        expected.extend(on_cpu.sample_batch(&embed(&on_cpu, &expected[3 * step..]), &mut twins).unwrap());
    }
    app.queue.submit([encoder.finish()]);
    assert_eq!((&app.read::<u32>(&tokens)[1..], app.read::<u32>(workspace.status())), (&expected[..], vec![0]));
    assert_eq!(samplers[0].step(), STEPS as u64);
}

#[test]
fn hidden_states_can_be_f16_and_one_that_is_not_finite_gives_no_token() {
    let head = Head::new(Table::from_f32(counting(9, 3), 9, 3).unwrap()).with_soft_cap(Some(500.0)).unwrap();
    let Some(app) = App::new(Options::default(), &Model::from_tables(None, Some(head)).unwrap()) else { return };
    let states = [1.0, -2.0, 0.5, 6e-8, 0.0, 3.0, f32::INFINITY, 0.0, 0.0].map(half::f16::from_f32);
    let hidden = Slice::at(&app.buffer(&[&[0; 2][..], &states.map(half::f16::to_bits), &[0]].concat()), 4).f16();
    let (logits, tokens, mut encoder) = (app.buffer(&[0f32; 18]), app.buffer(&[0u32; 3]), app.encoder());
    let (mut workspace, mut samplers) =
        (Workspace::new(&app.vocab).unwrap(), vec![Sampler::new(Sampling::greedy()).unwrap(); 3]);
    interop::record_project(&app.vocab, &mut workspace, &mut encoder, hidden.clone(), 2, Slice::at(&logits, 0))
        .unwrap();
    let mut draw = |tokens, position| {
        interop::record_sample(
            &app.vocab,
            &mut workspace,
            &mut encoder,
            hidden.clone(),
            &mut samplers,
            tokens,
            position,
        )
    };
    assert_mentions(draw(Slice::at(&tokens, 0), 1).unwrap_err(), &["`tokens` would end at byte 24"]);
    assert_mentions(draw(Slice::at(&tokens, 0).f16(), 0).unwrap_err(), &["cannot be f16"]);
    draw(Slice::at(&tokens, 0), 0).unwrap();
    app.queue.submit([encoder.finish()]);
    let expected = project(&cpu().load(app.vocab.model()).unwrap(), &states.map(f32::from)[..6]);
    assert!(relative_error(&app.read(&logits), &expected) < 1e-6);
    assert_eq!(
        (app.read::<u32>(&tokens), app.read::<u32>(workspace.status())),
        (vec![0, 8, u32::MAX], vec![Workspace::NO_TOKEN])
    );
    assert_eq!(samplers[0].step(), 1);
}

#[test]
fn recorded_draws_are_screened_and_learn_with_no_wait() {
    const STEPS: usize = 24;
    let mut weights = Vec::from_iter(Random::new(1).normals(2000 * 256).into_iter().map(|weight| weight * 0.05));
    weights.iter_mut().step_by(256).for_each(|weight| *weight = 0.0);
    let model = tied(Table::from_f32(weights, 2000, 256).unwrap());
    let sampling = Sampling::default().temperature(0.01).presence_penalty(1.0);
    let (Some(app), on_cpu) = (App::new(Options::default().screen(&sampling), &model), cpu().load(&model).unwrap())
    else {
        return;
    };
    // Two sequences. Each favours the same five tokens at two steps running, under an offset that must be learnt.
    let rows = embed(
        &on_cpu,
        &Vec::from_iter((0..2 * STEPS as u32).flat_map(|at| (0..5).map(move |nth| at / 4 * 10 + at % 2 * 5 + nth))),
    );
    let sum = |five: &[f32]| Vec::from_iter((0..256).map(|column| five[column..].iter().step_by(256).sum::<f32>()));
    let mut states: Vec<_> = rows.chunks(5 * 256).flat_map(sum).collect();
    states.iter_mut().step_by(256).for_each(|value| *value = 50.0);
    let states: Vec<_> = states.into_iter().map(half::f16::from_f32).collect();
    let hidden = app.buffer(&Vec::from_iter(states.iter().map(|value| value.to_bits())));
    let (tokens, mut workspace) = (app.buffer(&[0u32; 2 * STEPS]), Workspace::new(&app.vocab).unwrap());
    let mut samplers = [sampling.clone().top_k(2), sampling].map(|sampling| Sampler::new(sampling).unwrap());
    let (mut twins, mut expected, mut read) = (samplers.clone(), Vec::new(), Vec::new());
    for (step, states) in states.chunks(2 * 256).enumerate() {
        let mut record = |samplers: &mut [Sampler]| {
            let (from, to) = (Slice::at(&hidden, 1024 * step as u64).f16(), Slice::at(&tokens, 0));
            let mut encoder = app.encoder();
            workspace.reset();
            interop::record_sample(&app.vocab, &mut workspace, &mut encoder, from, samplers, to, step).unwrap();
            encoder
        };
        if step == 1 {
            // This one would have done the first learning.
            drop(record(&mut samplers.clone()));
        }
        app.queue.submit([record(&mut samplers).finish()]);
        expected.extend(
            on_cpu.sample_batch(&Vec::from_iter(states.iter().map(|value| value.to_f32())), &mut twins).unwrap(),
        );
        assert_eq!(app.read::<u32>(&tokens)[..expected.len()], expected);
        read.push(app.vocab.counters().bytes_read as f64 / model.size() as f64);
    }
    assert!(read[0] > 1.0 && read[STEPS - 1] - read[STEPS - 5] < 8.0 * 0.2, "{read:?}");
    // The dropped call came while the sketch was resting, and a full scan counts when it is recorded.
    assert_eq!((app.vocab.counters().states, app.vocab.counters().violations), (2 * STEPS as u64 + 2, 0));
}

#[test]
fn rows_are_recorded_in_any_layout_and_type_from_any_placement() {
    use bookend::{Hashing, Lookup, RowLayout};
    let (model, ids) = (tied(random::table(Format::Q8_0, 100, 288, 1).unwrap()), Random::new(2).zipf_ids(37, 100));
    let hashed = Hashing::hashes(100, 2, 0).unwrap().lookup(&[5, 1 << 40, 5]).unwrap();
    let (on_cpu, small) = (cpu().load(&model).unwrap(), Options::default().max_binding(8192));
    let layouts = [RowLayout::CHANNEL_FIRST.offset(1).stride(41), RowLayout::TOKEN_FIRST.offset(3).stride(301)];
    for (options, is_held) in
        [(small.clone(), true), (small.clone().deduplicate(true), true), (small.placement(Tier::Host), false)]
    {
        let Some(app) = App::new(options, &model) else { return };
        for (layout, way) in
            layouts.into_iter().flat_map(|layout| (0..2 + usize::from(is_held)).map(move |way| (layout, way)))
        {
            let lookup = if way == 0 { hashed.clone() } else { Lookup::new(&ids) };
            let mut expected = vec![half::bf16::ONE; 12_000];
            let (buffer, mut encoder, mut workspace) =
                (app.buffer(&expected), app.encoder(), Workspace::new(&app.vocab).unwrap());
            on_cpu.embed_into(&lookup, layout, &mut expected[2..]).unwrap();
            let rows = Slice::at(&buffer, 4).bf16().layout(layout);
            match way {
                2 => interop::record_embed(
                    &app.vocab,
                    &mut workspace,
                    &mut encoder,
                    Slice::at(&app.buffer(&ids), 0),
                    37,
                    rows,
                ),
                _ => interop::record_lookup(&app.vocab, &mut workspace, &mut encoder, &lookup, rows),
            }
            .unwrap();
            app.queue.submit([encoder.finish()]);
            assert!(app.read::<half::bf16>(&buffer) == expected, "{layout:?}, way {way}, {is_held}");
        }
    }
}
