//! A vocabulary's GPU.

use std::cell::RefCell;

use crate::Vocabulary;
use crate::error::Result;
use crate::interop::Workspace;

/// What calls on GPU buffers need.
pub(super) struct OnGpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub workspace: RefCell<Workspace>,
}

impl OnGpu {
    pub fn new(vocab: &Vocabulary, (device, queue): (wgpu::Device, wgpu::Queue)) -> Result<Self> {
        Ok(OnGpu { device, queue, workspace: Workspace::new(vocab)?.into() })
    }
}

impl Drop for OnGpu {
    fn drop(&mut self) {
        self.workspace.get_mut().destroy();
    }
}
