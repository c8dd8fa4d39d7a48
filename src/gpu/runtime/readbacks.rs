//! Bringing a few bytes back from the app's encoder, with no submission of ours and no wait.

use futures_channel::oneshot;

use super::Gpu;

/// Each readback has a note of type `T`, which comes back with its bytes.
pub(crate) struct Readbacks<T> {
    idle: Vec<wgpu::Buffer>,
    sent: Vec<(wgpu::Buffer, oneshot::Receiver<bool>, T)>,
}

impl<T> Default for Readbacks<T> {
    fn default() -> Self {
        Readbacks { idle: Vec::new(), sent: Vec::new() }
    }
}

impl<T> Readbacks<T> {
    /// A buffer to copy into. A steady loop creates none.
    pub fn buffer(&mut self, gpu: &Gpu, size: u64) -> wgpu::Buffer {
        self.idle.retain(|buffer| buffer.size() == size);
        self.idle.pop().unwrap_or_else(|| gpu.readback("readback of a recorded call", size))
    }

    /// The encoder has a copy into the buffer, which is mapped once the app has submitted that and it has run.
    pub fn map_on_submit(&mut self, encoder: &mut wgpu::CommandEncoder, buffer: wgpu::Buffer, note: T) {
        let (sender, arrived) = oneshot::channel();
        encoder.map_buffer_on_submit(&buffer, wgpu::MapMode::Read, .., |mapped| _ = sender.send(mapped.is_ok()));
        self.sent.push((buffer, arrived, note));
    }

    /// Hands over what has arrived. A buffer whose encoder was dropped, or whose device was lost, is forgotten.
    pub fn collect(&mut self, mut take: impl FnMut(&[u8], T)) {
        for (buffer, mut arrived, note) in std::mem::take(&mut self.sent) {
            match arrived.try_recv() {
                Ok(None) => self.sent.push((buffer, arrived, note)),
                Ok(Some(true)) => {
                    let Ok(()) = buffer.get_mapped_range(..).map(|bytes| take(&bytes, note)) else { continue };
                    buffer.unmap();
                    self.idle.push(buffer);
                }
                _ => {}
            }
        }
    }
}
