//! Gathering into host memory.

use super::OUTPUT_VALUES;
use crate::error::Result;
use crate::gpu::ops::gather::{Destination, Gather, check_stages};
use crate::gpu::runtime::{Gpu, Profile, Recording};
use crate::lookup::{Bags, Grid};
use kernels::ranges::cut;

impl Gather {
    /// Its output is the rows, as `grid` would have them with no offset or stride.
    pub fn recording(&self, profile: Profile, bags: Bags<'_>, grid: Grid) -> Recording {
        let mut recording = Recording::new(format!("gather {}", self.tables[0].layout.format), profile);
        let place = recording.output((grid.tokens * grid.width * grid.value_bytes()).div_ceil(4));
        self.record(&mut recording, bags, &Destination { place, grid: grid.without_gaps() });
        recording
    }

    /// `out` is the bytes of the array that `grid` describes.
    pub async fn run(&self, gpu: &Gpu, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<()> {
        if !self.is_direct(bags) {
            check_stages(gpu.profile(), bags, grid.width)?;
        }
        for tokens in cut(0..grid.tokens, OUTPUT_VALUES / (grid.width * bags.ways)) {
            let (bags, grid) = (bags.part(tokens.clone()), grid.part(tokens));
            let bytes_of =
                |grid: Grid, line| grid.line(line).start * grid.value_bytes()..grid.line(line).end * grid.value_bytes();
            let scatter = |bytes: &[u8]| {
                for line in 0..grid.lines()[0] {
                    out[bytes_of(grid, line)].copy_from_slice(&bytes[bytes_of(grid.without_gaps(), line)]);
                }
            };
            gpu.round_trip(self.recording(gpu.profile(), bags, grid), scatter).await?;
        }
        Ok(())
    }
}
