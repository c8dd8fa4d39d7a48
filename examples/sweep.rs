//! Times every projection kernel on the best adapter, each checked first:
//!
//!     cargo run --release --example sweep -- ROWS WIDTH f16,q4_0 1,8,64

use bookend::bench::{random_model, read_bandwidth, sweep::sweep};
use bookend::{Device, Engine, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [rows, width, formats, batches] = &args[..] else {
        return Err("usage: sweep ROWS WIDTH FORMATS BATCHES".into());
    };
    let engine = Engine::new(Options::default().device(Device::Gpu))?;
    println!("{}, {}; read bandwidth {:.1?} GB/s", engine.device(), engine.device().driver, read_bandwidth(&engine)?);
    for format in formats.split(',') {
        let model = random_model(format.parse()?, rows.parse()?, width.parse()?)?;
        for batch in batches.split(',') {
            sweep(&engine, &model, batch.parse()?, |kernel, outcome| match outcome {
                Ok(time) => {
                    println!("{format} {batch} {:.4} ms, kernel {:.4?} ms: {kernel}", time.median_ms, time.kernel_ms)
                }
                Err(error) => println!("{format} {batch} failed: {kernel}: {error}"),
            })?;
        }
    }
    Ok(())
}
