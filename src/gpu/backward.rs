//! The backward pass of a gather, from host memory to host memory.

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::Place;
use super::shader::{Shader, THREADS};
use super::workspace::{Scratch, Workspace};
use crate::cpu::Terms;
use crate::error::Result;
use crate::lookup::{Bags, Groups, SKIPPED};

/// The side of a tile of `shaders/transpose.wgsl`.
const TILE: usize = 32;
/// The most rows in one dispatch. It also keeps a thread's loop within the 65,535 turns of lavapipe 22.
const MOST_ENTRIES: usize = MAX_WORKGROUPS / 2;

impl Gpu {
    /// The most tokens of one call of [`Gpu::add_terms`]. Zero if the bindings are too small for one.
    pub fn terms_at_once(&self, bags: Bags<'_>, width: usize) -> usize {
        // The list of entries has up to two words for each, and one more.
        self.staged_tokens(bags, width.max(3)).min(MOST_ENTRIES / bags.ways)
    }

    /// Adds each term to its row of `sums`. If it fails, it has changed none.
    pub async fn add_terms(&self, terms: Terms<'_>, sums: &mut [&mut [f32]]) -> Result<()> {
        let (grid, Groups { ids: used, slots }) = (terms.grid, Groups::new(terms.slots));
        if used.is_empty() {
            return Ok(());
        }
        let mut entries: Vec<_> = (0..slots.len() as u32).filter(|&entry| slots[entry as usize] != SKIPPED).collect();
        entries.sort_by_key(|&entry| slots[entry as usize]);
        let start = |slot| (used.len() + 1 + entries.partition_point(|&entry| slots[entry as usize] < slot)) as u32;
        let list: Vec<_> = (0..=used.len() as u32).map(start).chain(entries.iter().copied()).collect();

        let (values, sum_values) = (grid.tokens * grid.width, used.len() * grid.width);
        let lines = (0..grid.lines()[0]).map(|line| &terms.gradients[grid.line(line)]);
        let earlier = used.iter().map(|&slot| &*sums[slot as usize]);
        let input = lines.chain(earlier).chain(terms.factors).collect::<Vec<_>>().concat();
        let dispatches = |workspace: &mut Workspace, input: Place<'_>, output: Place<'_>| {
            let (mut gradients, mut dispatches) = (input.window(0, values as u64).0, Vec::new());
            if grid.channel_first {
                let (params, transposed) =
                    ([grid.tokens as u32, grid.width as u32], workspace.scratch(self, Scratch::Scores, 4 * values));
                let bindings = [
                    (1, workspace.slot(self, &params)),
                    (2, std::mem::replace(&mut gradients, transposed.clone())),
                    (3, transposed),
                ];
                dispatches.push(self.dispatch(
                    Shader::Transpose,
                    bindings,
                    [grid.width, grid.tokens].map(|len| len.div_ceil(TILE)),
                ));
            }
            let earlier = input.window(values as u64, sum_values as u64);
            // With no factors, the shader reads none, but something must be bound.
            let factors = terms
                .factors
                .map_or(earlier.clone(), |factors| input.window((values + sum_values) as u64, factors.len() as u64));
            let params = [grid.width as u32, terms.ways as u32, earlier.1, factors.1, terms.factors.is_some().into()];
            let bindings = [
                (1, workspace.slot(self, &params)),
                (2, gradients),
                (3, output.window(0, sum_values as u64).0),
                (4, workspace.input(self, &list)),
                (5, earlier.0),
                (6, factors.0),
            ];
            dispatches.push(self.dispatch(Shader::SumRows, bindings, [grid.width.div_ceil(THREADS), used.len()]));
            workspace.write(self);
            dispatches
        };
        // Unmapping can still fail, so the sums change only afterwards.
        let found = self
            .round_trip(bytemuck::cast_slice(&input), sum_values, dispatches, bytemuck::pod_collect_to_vec::<u8, f32>)
            .await?;
        used.iter()
            .zip(found.chunks_exact(grid.width))
            .for_each(|(&slot, row)| sums[slot as usize].copy_from_slice(row));
        Ok(())
    }
}
