//! Times loading a model in each placement, in turn, on the best adapter.
//!
//!     cargo run --release --example placements -- MODEL

use std::time::Instant;

use bookend::{Device, Engine, Model, Options, Tier};

const ROUNDS: usize = 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: placements MODEL")?;
    // For each tier, the loads on a new device, which compile the shaders, and the loads after those.
    let mut times = [[const { Vec::new() }; 2], [const { Vec::new() }; 2]];
    for round in 0..ROUNDS {
        for (tier, times) in [Tier::Shared, Tier::Device].into_iter().zip(&mut times) {
            let engine = Engine::new(Options::default().device(Device::Gpu).placement(tier))?;
            if round == 0 && tier == Tier::Shared {
                println!("{}, {} bytes", engine.device(), Model::open(&path)?.size());
            }
            for times in times {
                let (model, start) = (Model::open(&path)?, Instant::now());
                let _vocab = engine.load(&model)?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
    }
    let [shared, device] = times.map(|times| {
        times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        })
    });
    for (at, load) in ["first load", "later load"].into_iter().enumerate() {
        println!(
            "{load}: shared {:.2} ms, device {:.1} ms, ratio {:.0}",
            shared[at],
            device[at],
            device[at] / shared[at]
        );
    }
    Ok(())
}
