//! `bookend-traced INSTRUCTIONS FORMAT ROWS WIDTH BATCH`: one projection of a repacked table, between two marks, for cycles.py.

use std::hint::black_box;

use kernels::Isa;
use kernels::finish::Finish;
use kernels::projection::Projection;
use kernels::rows::{Layout, RepackedView, Rows};

#[inline(never)]
fn trace_mark() {
    black_box("a mark");
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let isa = Isa::available().find(|isa| isa.name() == args[1]).ok_or("the processor lacks those instructions")?;
    let (layout, batch) = (Layout::new(args[2].parse()?, args[3].parse()?, args[4].parse()?)?, args[5].parse()?);
    // No branch depends on a weight.
    let bytes = vec![0; layout.bytes() as usize];
    let repacking = kernels::choose::repacking(isa, layout.format);
    let repacked = repacking.map(|repacking| RepackedView { bytes: &bytes, repacking, first_row: 0 });
    let rows = Rows::new(layout, &bytes, None, repacked);
    let (state, mut logits) = (vec![1.0; layout.width], vec![0.0; batch * layout.rows]);
    let projection = Projection::new(isa, &rows, &vec![&state[..]; batch], false);
    let mut logits = Vec::from_iter(logits.chunks_mut(layout.rows));
    trace_mark();
    projection.run(&rows, Finish { scale: 1.0, bias: None, soft_cap: None }, &mut logits);
    trace_mark();
    Ok(())
}
