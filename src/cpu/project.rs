//! Hidden states to logits, with the rows shared among the threads.

use std::ops::Range;

use kernels::finish::Finish;
use kernels::projection::{Projection, ROW_STEP};
use kernels::ranges::take;

use super::device::Cpu;
use crate::error::Result;
use crate::progress::Reporter;
use crate::table::{Head, Table};
use crate::threads::Grain;

/// The most states for one reading of the table. It bounds the packed states, and reading costs little by then.
pub(super) const SLAB: usize = 128;
/// Products in the smallest task, about 30 microseconds at batch 1, and in the largest.
const TASK_PRODUCTS: [usize; 2] = [1 << 18, 1 << 23];

impl Cpu {
    /// Writes `logits[state][row]` for each finite state in `hidden`. Unless `exact`, block formats may round the states.
    /// Gives for each state a bound on the norm of what rounding changed in it.
    pub fn project(&self, head: &Head, hidden: &[f32], logits: &mut [&mut [f32]], exact: bool) -> Vec<f32> {
        self.project_listed(head, None, hidden, logits, exact)
    }

    /// The same, for the ids in `list` if there is one.
    pub(super) fn project_listed(
        &self,
        head: &Head,
        list: Option<&[u32]>,
        hidden: &[f32],
        logits: &mut [&mut [f32]],
        exact: bool,
    ) -> Vec<f32> {
        let table = head.table();
        let mut errors = Vec::new();
        for (hidden, logits) in hidden.chunks(SLAB * table.width()).zip(logits.chunks_mut(SLAB)) {
            let projection = self.projection(table, hidden, exact);
            self.share_rows(&projection, head, list, logits);
            errors.extend(projection.errors());
        }
        errors
    }

    /// Packs up to a slab of states.
    pub(super) fn projection(&self, table: &Table, hidden: &[f32], exact: bool) -> Projection {
        let states = Vec::from_iter(hidden.chunks_exact(table.width()));
        Projection::new(self.isa, &table.view(0..table.rows()), &states, exact)
    }

    /// Writes the logits of the ids in `list`, or with none of all rows.
    pub(super) fn share_rows(
        &self,
        projection: &Projection,
        head: &Head,
        list: Option<&[u32]>,
        logits: &mut [&mut [f32]],
    ) {
        let table = head.table();
        let [least, most] = TASK_PRODUCTS.map(|products| products.div_ceil(table.width()));
        let grain = Grain { least: least.div_ceil(logits.len()).next_multiple_of(ROW_STEP), most };
        let count = logits[0].len();
        let mut rest = Vec::from_iter(logits.iter_mut().map(|logits| &mut **logits));
        let claim = |len| Vec::from_iter(rest.iter_mut().map(|rest| take(rest, len)));
        self.threads.share(count, grain, claim, |range: Range<usize>, mut out| {
            let rows = match list {
                Some(list) => table.view(0..table.rows()).listed(&list[range.clone()], head.ids().start),
                None => table.view(range.clone()),
            };
            let listed_bias = head.bias().filter(|_| list.is_some()).map(|bias| rows.pick(bias));
            let bias = listed_bias.as_deref().or_else(|| head.bias().map(|bias| &bias[range]));
            projection.run(&rows, Finish { scale: head.scale(), bias, soft_cap: head.soft_cap() }, &mut out);
        });
    }

    /// Whether the fast kernel for a table rounds states.
    pub fn rounds(&self, table: &Table) -> bool {
        kernels::choose::rounds(self.isa, table.layout())
    }

    /// The same table with its rows in the panel kernel's order, if that kernel can read it so and there is memory.
    pub fn repack(&self, table: &Table, reporter: &Reporter) -> Result<Option<Table>> {
        let repacking = kernels::choose::repacking(self.isa, table.format());
        repacking.map_or(Ok(None), |repacking| table.repacked(repacking, &self.threads, reporter))
    }
}
