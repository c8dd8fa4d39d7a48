//! The projection and the gather side at Llama-3.2-1B's shape, on two threads and on a hardware GPU where there is one.
//!
//!     cargo bench -- project/cpu/q4_0

use std::cell::LazyCell;
use std::time::Duration;

use bookend::bench::{Case, Op, random_model};
use bookend::{Device, DeviceKind, Engine, Format, Options};
use criterion::{Criterion, SamplingMode, Throughput};
use pollster::block_on;

const ROWS: usize = 128_256;
const WIDTH: usize = 2048;
const OPS: [(&str, Op); 8] = [
    ("project", Op::Project),
    ("embed", Op::Embed),
    ("channel-first", Op::ChannelFirst),
    ("fused", Op::Fused),
    ("dedup", Op::Dedup),
    ("hashed", Op::Hashed),
    ("backward", Op::Backward),
    ("update", Op::Update),
];

fn ends(criterion: &mut Criterion) {
    let open = |device| Engine::new(Options::default().device(device).threads(2)).unwrap();
    let gpu = Some(open(Device::Auto)).filter(|engine| engine.device().kind != DeviceKind::Cpu);
    for (device, engine) in [("cpu", open(Device::Cpu))].into_iter().chain(gpu.map(|engine| ("gpu", engine))) {
        for &format in Format::ALL {
            // Made only if the filter picks one of its cases.
            let vocab = LazyCell::new(|| engine.load(&random_model(format, ROWS, WIDTH).unwrap()).unwrap());
            let row_bytes = (WIDTH / format.block_weights() * format.block_bytes()) as u64;
            for (name, op) in
                OPS.into_iter().filter(|&(_, op)| format == Format::F32 || !matches!(op, Op::Backward | Op::Update))
            {
                let mut group = criterion.benchmark_group(format!("{name}/{device}/{format}"));
                for &batch in if op == Op::Project { &[1, 8, 64][..] } else { &[1, 256] } {
                    let mut case = None;
                    match op {
                        Op::Project => group
                            .sampling_mode(SamplingMode::Flat)
                            .throughput(Throughput::BytesDecimal(ROWS as u64 * row_bytes)),
                        _ => group.throughput(Throughput::Elements(batch as u64)),
                    };
                    group.bench_function(batch.to_string(), |bencher| {
                        let vocabs = std::slice::from_ref(&*vocab);
                        let case =
                            case.get_or_insert_with(|| block_on(Case::new(&engine, vocabs, op, batch, None)).unwrap());
                        let mut call = || Duration::from_secs_f64(block_on(case.run(1)).unwrap() / 1e3);
                        bencher.iter_custom(|calls| (0..calls).map(|_| call()).sum());
                    });
                }
                group.finish();
            }
        }
    }
}

fn main() {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(2)).configure_from_args();
    ends(&mut criterion);
    criterion.final_summary();
}
