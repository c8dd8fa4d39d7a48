//! Bringing a few bytes back from the app's encoder, with no submission of ours and no wait.

use futures_channel::oneshot;

use super::Gpu;

/// Each parcel has a note of type `T`, which comes back with its bytes.
pub(crate) struct Courier<T> {
    idle: Vec<wgpu::Buffer>,
    sent: Vec<(wgpu::Buffer, oneshot::Receiver<bool>, T)>,
}

impl<T> Default for Courier<T> {
    fn default() -> Self {
        Courier { idle: Vec::new(), sent: Vec::new() }
    }
}

impl<T> Courier<T> {
    /// A buffer to send. A steady loop creates none.
    pub fn parcel(&mut self, gpu: &Gpu, size: u64) -> wgpu::Buffer {
        self.idle.retain(|parcel| parcel.size() == size);
        self.idle.pop().unwrap_or_else(|| gpu.readback("screen report", size))
    }

    /// The encoder has a copy into the parcel, which is mapped once the app has submitted that and it has run.
    pub fn send(&mut self, encoder: &mut wgpu::CommandEncoder, parcel: wgpu::Buffer, note: T) {
        let (sender, arrived) = oneshot::channel();
        encoder.map_buffer_on_submit(&parcel, wgpu::MapMode::Read, .., |mapped| _ = sender.send(mapped.is_ok()));
        self.sent.push((parcel, arrived, note));
    }

    /// Hands over what has arrived. A parcel whose encoder was dropped, or whose device was lost, is forgotten.
    pub fn collect(&mut self, mut take: impl FnMut(&[u8], T)) {
        for (parcel, mut arrived, note) in std::mem::take(&mut self.sent) {
            match arrived.try_recv() {
                Ok(None) => self.sent.push((parcel, arrived, note)),
                Ok(Some(true)) => {
                    let Ok(()) = parcel.get_mapped_range(..).map(|bytes| take(&bytes, note)) else { continue };
                    parcel.unmap();
                    self.idle.push(parcel);
                }
                _ => {}
            }
        }
    }
}
