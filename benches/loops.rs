//! Times the CPU's inner loops against each other on one thread, and prints Markdown. A cell is the speed of the loop that
//! `kernels::choose` picks, over that of the fastest other loop. A loop that wins no cell by 10% is not worth keeping.
//!
//!     cargo run --release --example loops

use std::time::Instant;

use bookend::Format;
use bookend::bench::random::{self, Random};
use kernels::Isa;
use kernels::choose::{Call, Kernel, choose};
use kernels::finish::Finish;
use kernels::projection::Projection;
use kernels::rows::{Layout, Rows};

const ROWS: usize = 8192;
const WIDTH: usize = 2048;
const ROUNDS: usize = 5;
const BATCHES: [usize; 3] = [1, 4, 16];
const FORMATS: [Format; 5] = [Format::F16, Format::BF16, Format::Q8_0, Format::Q6_K, Format::Q4_0];
const KERNELS: [Kernel; 5] =
    [Kernel::Decoded, Kernel::Floats, Kernel::ScaledHalves, Kernel::Panels, Kernel::ExactPanels];

/// The best seconds of each of [`KERNELS`], which take turns.
fn times(isa: Isa, rows: &Rows<'_>, batch: usize) -> [f64; KERNELS.len()] {
    let hidden = Random::new(2).normals(batch * WIDTH);
    let states = Vec::from_iter(hidden.chunks(WIDTH));
    let mut logits = vec![0.0; batch * ROWS];
    let mut best = [f64::INFINITY; KERNELS.len()];
    for _ in 0..ROUNDS {
        for (kernel, best) in KERNELS.into_iter().zip(&mut best) {
            let start = Instant::now();
            let finish = Finish { scale: 1.0, bias: None, soft_cap: None };
            Projection::with_kernel(kernel, isa, rows, &states).run(
                rows,
                finish,
                &mut Vec::from_iter(logits.chunks_mut(ROWS)),
            );
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    best
}

fn main() -> bookend::Result<()> {
    println!("| Instructions | Format | {} |", BATCHES.map(|batch| format!("Batch {batch}")).join(" | "));
    println!("{}|", "|---".repeat(2 + BATCHES.len()));
    for (isa, format) in Isa::available().flat_map(|isa| FORMATS.map(|format| (isa, format))) {
        let bytes = random::bytes(format, ROWS, WIDTH, 1)?;
        let rows = Rows::new(Layout::new(format, ROWS as u64, WIDTH as u64)?, &bytes, None, None);
        let cell = |batch| {
            let call = Call { isa, format, width: WIDTH, batch, exact: false, has_scales_along_rows: false };
            let (chosen, others): (Vec<_>, Vec<_>) =
                KERNELS.into_iter().zip(times(isa, &rows, batch)).partition(|(kernel, _)| *kernel == choose(call));
            let rival = others.into_iter().map(|(_, seconds)| seconds).fold(f64::INFINITY, f64::min);
            format!("{:?}, {:.2}", chosen[0].0, rival / chosen[0].1)
        };
        println!("| {} | {format} | {} |", isa.name(), BATCHES.map(cell).join(" | "));
    }
    Ok(())
}
