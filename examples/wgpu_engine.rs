//! An engine with its own wgpu device, encoder and buffers decodes a sequence in one submission.
//!
//!     cargo run --release --example wgpu_engine -- MODEL
//!
//! At each step bookend gathers the last token's row, the engine's own shader stands in for the transformer layers and
//! leaves an f16 state, and bookend draws the next token. Nothing is read back until the end, where the tokens are
//! checked against the CPU's.

use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Device, Engine, Model, Options, Precision, Sampler, Sampling, Tier};
use wgpu::BufferUsages;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const STEPS: usize = 12;
const FIRST_TOKEN: u32 = 5;

/// The "layers": they reverse a row, and cut each value to three bits, which f16 holds exactly.
const LAYERS: &str = "
    @group(0) @binding(0) var<storage, read_write> arena: array<u32>;
    override row: u32;
    override state: u32;
    override width: u32;

    fn value(column: u32) -> f32 {
        let bits = arena[row + width - 1u - column] & 0xFFE00000u;
        return select(0.0, bitcast<f32>(bits), abs(bitcast<f32>(bits)) > 0.001);
    }

    @compute @workgroup_size(1)
    fn main(@builtin(workgroup_id) pair: vec3u) {
        arena[state + pair.x] = pack2x16float(vec2(value(2u * pair.x), value(2u * pair.x + 1u)));
    }";

fn layers_on_cpu(row: &[f32]) -> Vec<f32> {
    let cut = row.iter().rev().map(|value| f32::from_bits(value.to_bits() & 0xFFE0_0000));
    cut.map(|value| if value.abs() > 0.001 { value } else { 0.0 }).collect()
}

fn main() -> Outcome {
    let model = Model::open(std::env::args_os().nth(1).ok_or("usage: wgpu_engine MODEL")?)?;
    let sampler = Sampler::new(Sampling::default().temperature(0.7).top_k(40).repetition_penalty(1.3).seed(1))?;
    let tokens = pollster::block_on(on_gpu(&model, sampler.clone()))?;
    println!("{tokens:?}");
    if tokens == on_cpu(&model, sampler)? { Ok(()) } else { Err("the CPU draws other tokens".into()) }
}

async fn on_gpu(model: &Model, sampler: Sampler) -> Outcome<Vec<u32>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = instance.request_adapter(&Default::default()).await?;
    // In place of `adapter.request_device`, so that unified memory holds the tables once.
    let (device, queue) = interop::request_device(&adapter, &Default::default()).await?;
    // Ids that never reach the host need the embedding on the GPU, where a card would leave an untied one on the host.
    let on_card = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    let options = if on_card { Options::default().embedding_placement(Tier::Device) } else { Options::default() };
    let vocab = interop::engine_on(&device, &queue, options).await?.load_async(model).await?;
    println!("{}: {}", vocab.placement().device, vocab.placement().head[0].tier);

    // One buffer holds the tokens, the row and the state, at these offsets in words.
    let (width, count) = (model.width() as u64, STEPS as u64 + 1);
    let (tokens, row, state) = (1, 1 + count, 1 + count + width);
    let buffer = |words: u64, usage| {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 4 * words, usage, mapped_at_creation: false })
    };
    let arena = buffer(state + width / 2, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
    let at = |word: u64| Slice::at(&arena, 4 * word);
    queue.write_buffer(&arena, 4 * tokens, &FIRST_TOKEN.to_le_bytes());
    let (layers, bindings) = layers(&device, &arena, [("row", row), ("state", state), ("width", width)]);

    let (mut workspace, mut encoder) = (Workspace::new(&vocab)?, device.create_command_encoder(&Default::default()));
    let mut samplers = [sampler];
    for step in 0..STEPS {
        interop::record_embed(&vocab, &mut workspace, &mut encoder, at(tokens + step as u64), 1, at(row))?;
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&layers);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(width as u32 / 2, 1, 1);
        drop(pass);
        interop::record_sample(
            &vocab,
            &mut workspace,
            &mut encoder,
            at(state).f16(),
            &mut samplers,
            at(tokens),
            step + 1,
        )?;
    }

    let readback = buffer(count + 1, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    encoder.copy_buffer_to_buffer(&arena, 4 * tokens, &readback, 0, 4 * count);
    encoder.copy_buffer_to_buffer(workspace.status(), 0, &readback, 4 * count, 4);
    encoder.map_buffer_on_submit(&readback, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let mut words: Vec<u32> = bytemuck::pod_collect_to_vec(&readback.get_mapped_range(..)?);
    if words.pop() == Some(0) { Ok(words) } else { Err("the status word has a flag set".into()) }
}

fn layers(
    device: &wgpu::Device,
    arena: &wgpu::Buffer,
    sizes: [(&str, u64); 3],
) -> (wgpu::ComputePipeline, wgpu::BindGroup) {
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(LAYERS.into()),
    });
    let constants = &sizes.map(|(name, value)| (name, value as f64));
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions { constants, ..Default::default() },
        cache: None,
    });
    let (layout, entries) = (
        &pipeline.get_bind_group_layout(0),
        &[wgpu::BindGroupEntry { binding: 0, resource: arena.as_entire_binding() }],
    );
    (pipeline, device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }))
}

fn on_cpu(model: &Model, mut sampler: Sampler) -> Outcome<Vec<u32>> {
    let vocab = Engine::new(Options::default().device(Device::Cpu).precision(Precision::Exact))?.load(model)?;
    let (mut tokens, mut row) = (vec![FIRST_TOKEN], vec![0.0; model.width()]);
    sampler.observe(&tokens);
    for step in 0..STEPS {
        vocab.embed(&tokens[step..], &mut row)?;
        tokens.push(vocab.sample(&layers_on_cpu(&row), &mut sampler)?);
    }
    Ok(tokens)
}
