//! An app with a wgpu device of its own.

use bookend::interop::wgpu::util::DeviceExt;
use bookend::interop::{self, wgpu};
use bookend::{Engine, Model, Options, Vocabulary};
use wgpu::BufferUsages;

use crate::support::gpu;

/// Its device has WebGPU's default limits.
pub struct App {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub engine: Engine,
    pub vocab: Vocabulary,
}

impl App {
    pub fn new(options: Options, model: &Model) -> Option<App> {
        gpu()?;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let (device, queue) = pollster::block_on(interop::request_device(&adapter, &Default::default())).unwrap();
        let engine = pollster::block_on(interop::engine_on(&device, &queue, options)).unwrap();
        let vocab = engine.load(model).unwrap();
        Some(App { device, queue, engine, vocab })
    }

    pub fn buffer<T: bytemuck::Pod>(&self, values: &[T]) -> wgpu::Buffer {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn read<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer) -> Vec<T> {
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
