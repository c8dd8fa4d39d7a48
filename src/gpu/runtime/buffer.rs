//! Our own buffers, and the bind groups over them, which are kept for as long as the buffers are.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::pipelines::Pipeline;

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
    pub(super) fn new(raw: wgpu::Buffer, bind_groups: &Arc<BindGroups>) -> Self {
        Buffer(Arc::new(Owned { raw, bind_groups: Arc::downgrade(bind_groups) }))
    }

    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0.raw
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
    #[cfg(test)]
    pub made: std::sync::atomic::AtomicUsize,
}

impl BindGroups {
    #[cfg(test)]
    pub fn kept(&self) -> usize {
        self.lock().len()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, wgpu::BindGroup>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One over a buffer of the app's is not kept, as that would keep the buffer alive after the app has dropped it.
    pub fn get(
        &self,
        device: &wgpu::Device,
        pipeline: &Pipeline,
        entries: Vec<Entry>,
        are_ours: bool,
    ) -> wgpu::BindGroup {
        let key = Key { pipeline: pipeline.raw.clone(), entries };
        if let Some(kept) = self.lock().get(&key) {
            return kept.clone();
        }
        #[cfg(test)]
        self.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let made = create(device, pipeline, &key.entries);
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
