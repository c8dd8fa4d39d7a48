//! Our own buffers, and the bind groups over them, which are kept for as long as the buffers are.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::pipelines::Pipeline;
use super::{Binding, Gpu};

/// Calls of ever new shapes would fill the cache, so past this it starts again.
const MOST_BIND_GROUPS: usize = 1024;

/// Clones share it. With the last one, the bind groups that would keep its memory alive are dropped too.
#[derive(Clone)]
pub(crate) struct Buffer(Arc<Owned>);

struct Owned {
    raw: wgpu::Buffer,
    bind_groups: Weak<BindGroups>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(bind_groups) = self.bind_groups.upgrade() {
            bind_groups.lock().retain(|key, _| key.entries.iter().all(|entry| entry.buffer != self.raw));
        }
    }
}

impl Buffer {
    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0.raw
    }

    pub fn whole(&self) -> Binding {
        self.start().binding(self.raw().size())
    }
}

impl Gpu {
    /// Takes over a buffer that nothing else will use.
    pub fn own(&self, raw: wgpu::Buffer) -> Buffer {
        Buffer(Arc::new(Owned { raw, bind_groups: Arc::downgrade(&self.bind_groups) }))
    }
}

#[cfg(test)]
impl Gpu {
    pub(super) fn count_object(&self) {
        self.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    }

    pub fn objects_made(&self) -> usize {
        self.made.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub fn bind_groups_kept(&self) -> usize {
        self.bind_groups.lock().len()
    }
}

/// What one binding of a bind group shows.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub binding: u32,
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    pipeline: wgpu::ComputePipeline,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub(super) struct BindGroups {
    kept: Mutex<HashMap<Key, wgpu::BindGroup>>,
}

impl BindGroups {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, wgpu::BindGroup>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One over a buffer of the app's is not kept, as that would keep the buffer alive after the app has dropped it.
    pub fn get(&self, gpu: &Gpu, pipeline: &Pipeline, entries: Vec<Entry>, are_ours: bool) -> wgpu::BindGroup {
        #[cfg(test)]
        let entries = Vec::from_iter(entries.into_iter().chain(gpu.watch_entry()));
        let key = Key { pipeline: pipeline.raw.clone(), entries };
        if let Some(kept) = self.lock().get(&key) {
            return kept.clone();
        }
        #[cfg(test)]
        gpu.count_object();
        let made = create(&gpu.device, pipeline, &key.entries);
        if are_ours {
            let mut kept = self.lock();
            if kept.len() >= MOST_BIND_GROUPS {
                kept.clear();
            }
            kept.insert(key, made.clone());
        }
        made
    }

    pub fn clear(&self) {
        self.lock().clear();
    }
}

fn create(device: &wgpu::Device, pipeline: &Pipeline, entries: &[Entry]) -> wgpu::BindGroup {
    let entries = entries.iter().map(|Entry { binding, buffer, offset, size }| {
        let part = wgpu::BufferBinding { buffer, offset: *offset, size: NonZeroU64::new(*size) };
        wgpu::BindGroupEntry { binding: *binding, resource: wgpu::BindingResource::Buffer(part) }
    });
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: Some(&pipeline.label),
        layout: &pipeline.layout,
        entries: &Vec::from_iter(entries),
    })
}
