//! Gathers a stream of tokens one by one from a host table into a GPU buffer, and prints the row cache's hit rate.
//!
//!     cargo run --release --example row_cache -- MODEL IDS.txt
//!
//! IDS.txt holds token ids with white space between them, as `benches/tokenize_text.py` prints.

use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Device, Engine, Model, Options, Tier};

const CAPACITIES: [u64; 4] = [512, 1024, 2048, 8192];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [model, ids] = [1, 2].map(|at| std::env::args_os().nth(at).ok_or("usage: row_cache MODEL IDS.txt"));
    let model = Model::open(model?)?;
    let ids: Vec<u32> = std::fs::read_to_string(ids?)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let table = model.embedding()?.table();
    for capacity in CAPACITIES {
        let bytes = capacity * table.size().div_ceil(table.rows() as u64);
        let engine = Engine::new(Options::default().device(Device::Gpu).placement(Tier::Host).row_cache(bytes))?;
        let (vocab, (device, queue)) = (engine.load(&model)?, interop::device_of(&engine).ok_or("there is no GPU")?);
        let (size, usage) = (4 * table.width() as u64, wgpu::BufferUsages::STORAGE);
        let row = device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        let mut workspace = Workspace::new(&vocab)?;
        for &id in &ids {
            let mut encoder = device.create_command_encoder(&Default::default());
            workspace.reset();
            interop::record_embed_ids(&vocab, &mut workspace, &mut encoder, &[id], Slice::at(&row, 0))?;
            queue.submit([encoder.finish()]);
            device.poll(wgpu::PollType::wait_indefinitely())?;
        }
        let stats = interop::row_cache_stats(&vocab).ok_or("there is no row cache")?;
        println!(
            "{:>5} rows: {:.1}% of {} ids hit",
            stats.capacity,
            100.0 * stats.hits as f64 / ids.len() as f64,
            ids.len()
        );
    }
    Ok(())
}
