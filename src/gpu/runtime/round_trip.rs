//! Running a recording as a submission of its own, and bringing its output back.

use std::sync::PoisonError;

use super::device::{Arrived, Reading};
use super::encode::OUTPUT_START;
use super::workspace::Trip;
use super::{Gpu, Recording, SEAL_BITS, Workspace};
use crate::error::{Result, error};

impl Gpu {
    /// Runs a recording and hands its output to `take`, if its seal shows that it has run.
    ///
    /// Some drivers report a command buffer that failed as done. The readback then holds the answer of the call before.
    pub async fn round_trip<T>(&self, recording: Recording, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.timed_trip(recording, None, take).await
    }

    /// The same, with timestamps around the pass.
    pub(super) async fn timed_trip<T>(
        &self,
        recording: Recording,
        stamps: Option<&wgpu::QuerySet>,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let (trip, arrived) = self.go_and_return(recording, stamps).await?;
        let taken = arrived.take(self, |bytes| take(bytes.get(OUTPUT_START as usize..).unwrap_or_default()))?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(trip);
        Ok(taken)
    }

    async fn go_and_return(
        &self,
        mut recording: Recording,
        stamps: Option<&wgpu::QuerySet>,
    ) -> Result<(Trip, Arrived)> {
        for program in recording.programs().filter(|program| !self.has_compiled(program)) {
            self.compile(program).await?;
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let new_trip = || Trip { workspace: Workspace::new(self, true), readback: self.readback("readback", 4) };
        let mut trip = match idle {
            Some(trip) => trip,
            None => self.checked(new_trip).await?,
        };
        let submitted = self.checked(|| self.submit(&mut trip, &mut recording, stamps)).await;
        let arrived = self.arrival(trip.workspace.settle(self, &recording, submitted)?).await?;
        let status: u32 = bytemuck::pod_read_unaligned(&arrived.view[..4]);
        if status & SEAL_BITS != trip.workspace.seal() && !self.quirks().is_trusted {
            let unsealed =
                error!(Device, "{} took the work of `{}` and did not run it", self.info.name, recording.label);
            return Err(self.loss().cloned().unwrap_or(unsealed.unproven()));
        }
        #[cfg(test)]
        self.check_for_strays(&recording.label).await?;
        Ok((trip, arrived))
    }

    fn submit(&self, trip: &mut Trip, recording: &mut Recording, stamps: Option<&wgpu::QuerySet>) -> Reading {
        let Trip { workspace, readback } = trip;
        workspace.reset();
        let prepared = workspace.prepare(self, recording);
        let len = if recording.output_bytes == 0 { 4 } else { OUTPUT_START + recording.output_bytes };
        if readback.size() < len {
            *readback = self.readback("readback", workspace.status().size());
        }
        let mut encoder = self.encoder(&recording.label);
        let stamps = stamps.map(|query_set| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        prepared.encode(&mut encoder, stamps);
        encoder.copy_buffer_to_buffer(workspace.status(), 0, readback, 0, len);
        self.submit_to_read(encoder, readback.clone(), len)
    }

    /// The round trips since the device was opened, unless some ran at once or failed.
    #[cfg(test)]
    pub fn trips(&self) -> u32 {
        self.idle.lock().unwrap().iter().map(|trip| trip.workspace.seal() / (!SEAL_BITS + 1)).sum()
    }
}
