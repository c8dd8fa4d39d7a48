//! The app's own device, encoder and buffers.

use bookend::interop::wgpu::util::DeviceExt;
use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Engine, ErrorKind, Options, Table, Vocabulary};
use wgpu::BufferUsages;

use crate::support::*;

const ROWS: usize = 700;
const WIDTH: usize = 4;

/// An app with a device of WebGPU's default limits, and a counting table in three bindings.
struct App {
    device: wgpu::Device,
    queue: wgpu::Queue,
    engine: Engine,
    vocab: Vocabulary,
}

impl App {
    fn new() -> Option<App> {
        gpu()?;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        let engine =
            pollster::block_on(interop::engine_on(&device, &queue, Options::default().max_binding(4096))).unwrap();
        let vocab = engine.load(&tied(Table::from_f32(counting(ROWS, WIDTH), ROWS, WIDTH).unwrap())).unwrap();
        Some(App { device, queue, engine, vocab })
    }

    fn buffer<T: bytemuck::Pod>(&self, values: &[T]) -> wgpu::Buffer {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    fn read<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer) -> Vec<T> {
        let (size, usage) = (buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let copy =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        let mut encoder = self.encoder();
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, size);
        self.queue.submit([encoder.finish()]);
        copy.map_async(wgpu::MapMode::Read, .., Result::unwrap);
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..).unwrap())
    }
}

#[test]
fn many_calls_share_one_encoder_and_one_buffer() {
    const CALLS: usize = 30;
    // A value that must stay, the rows of two ids, and their logits.
    const STRIDE: usize = 1 + 2 * WIDTH + 2 * ROWS;
    let Some(app) = App::new() else { return };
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
    let Some(app) = App::new() else { return };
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
fn slices_that_do_not_fit_are_named() {
    let Some(app) = App::new() else { return };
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
        let Some(app) = App::new() else { return };
        let (expected, mut logits) = (project(&app.vocab, &[1.0; WIDTH]), [0.0; ROWS]);
        std::thread::scope(|scope| {
            if during_calls {
                scope.spawn(|| {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                    app.device.destroy();
                });
            } else {
                app.device.destroy();
            }
            for _ in (0..100_000).take_while(|_| app.vocab.fault().is_none()) {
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
