//! Times the gather shader beside one with a thread for each token, and beside a plain copy, on the best adapter.
//!
//!     cargo run --release --example coalescing -- [ROWS WIDTH]
//!
//! GB/s counts the bytes that are read and those that are written. Each time is a submission of several calls.

use std::time::Instant;

use bookend::bench::random::{self, Random};
use bookend::interop::wgpu::util::DeviceExt;
use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Device, DeviceKind, Embedding, Engine, Format, Model, Options, Table, Tier};
use wgpu::BufferUsages;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 7;
const THREADS: usize = 128;

fn read(device: &wgpu::Device, queue: &wgpu::Queue, buffer: &wgpu::Buffer) -> Outcome<Vec<u8>> {
    let (size, usage) = (buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let copy = device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, size);
    encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    Ok(copy.get_mapped_range(..)?.to_vec())
}

fn main() -> Outcome {
    let [rows, width] =
        [(1, "32000"), (2, "768")].map(|(at, usual)| std::env::args().nth(at).unwrap_or(usual.into()).parse());
    let (rows, width): (usize, usize) = (rows?, width?);
    let engine = Engine::new(Options::default().device(Device::Gpu).placement(Tier::Device))?;
    let (device, queue) = interop::device_of(&engine).ok_or("there is no GPU")?;
    let bytes = random::bytes(Format::F32, rows, width, 1)?;
    let embedding = Embedding::new(Table::from_bytes(bytes.clone(), Format::F32, rows, width)?);
    let vocab = engine.load(&Model::from_tables(Some(embedding), None)?)?;
    let buffer = |contents: &[u8]| {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    };
    let source = format!(
        "const WIDTH = {width}u;\nconst THREADS = {THREADS}u;\n{}",
        include_str!("../benches/thread_per_token.wgsl")
    );
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(source.into()),
    });
    let (entry_point, compilation_options) = (None, Default::default());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point,
        compilation_options,
        cache: None,
    });
    let (table, mut workspace, calls) =
        (buffer(&bytes), Workspace::new(&vocab)?, if engine.device().kind == DeviceKind::Software { 1 } else { 20 });

    println!(
        "{} {}\n\n| Tokens | Thread for each token, GB/s | bookend | Copy |\n|---|---|---|---|",
        engine.device(),
        engine.device().driver
    );
    for tokens in [256, 4096, rows].map(|tokens| tokens.min(rows)) {
        let (ids, size) = (Random::new(2).ids(tokens, rows), 4 * tokens * width);
        let expected: Vec<_> =
            ids.iter().flat_map(|&id| &bytes[4 * width * id as usize..][..4 * width]).copied().collect();
        let (ids, outputs) = (buffer(bytemuck::cast_slice(&ids)), [(); 3].map(|()| buffer(&vec![0; size])));
        let entries = (0..)
            .zip([&table, &ids, &outputs[0]])
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let (layout, entries) = (&pipeline.get_bind_group_layout(0), &entries.collect::<Vec<_>>());
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        let mut times = [const { Vec::new() }; 3];
        for way in (0..ROUNDS).flat_map(|_| 0..3) {
            let mut encoder = device.create_command_encoder(&Default::default());
            workspace.reset();
            for _ in 0..calls {
                if way == 0 {
                    let mut pass = encoder.begin_compute_pass(&Default::default());
                    pass.set_pipeline(&pipeline);
                    pass.set_bind_group(0, &bindings, &[]);
                    pass.dispatch_workgroups(tokens.div_ceil(THREADS) as u32, 1, 1);
                } else if way == 1 {
                    interop::record_embed(
                        &vocab,
                        &mut workspace,
                        &mut encoder,
                        Slice::at(&ids, 0),
                        tokens,
                        Slice::at(&outputs[1], 0),
                    )?;
                } else {
                    encoder.copy_buffer_to_buffer(&table, 0, &outputs[2], 0, size as u64);
                }
            }
            let (commands, start) = (encoder.finish(), Instant::now());
            queue.submit([commands]);
            device.poll(wgpu::PollType::wait_indefinitely())?;
            times[way].push(start.elapsed());
        }
        if read(&device, &queue, &outputs[0])? != expected || read(&device, &queue, &outputs[1])? != expected {
            return Err("a gather gave the wrong rows".into());
        }
        let [naive, ours, copy] = times
            .map(|mut times| (2 * size * calls) as f64 / times.select_nth_unstable(ROUNDS / 2).1.as_nanos() as f64);
        println!(
            "| {tokens} | {naive:.1} | {ours:.1} ({:.1}x, {:.0}% of the copy) | {copy:.1} |",
            ours / naive,
            100.0 * ours / copy
        );
    }
    Ok(())
}
