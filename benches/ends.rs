//! Both operations at Llama-3.2-1B's shape, on two threads and on a hardware GPU where there is one.
//!
//!     cargo bench -- project/cpu/q4_0

use std::cell::LazyCell;
use std::time::Duration;

use bookend::bench::random::Random;
use bookend::bench::{Op, measure, random_model};
use bookend::{Device, DeviceKind, Engine, Format, Options};
use criterion::{Criterion, SamplingMode, Throughput};

const ROWS: usize = 128_256;
const WIDTH: usize = 2048;

fn ends(criterion: &mut Criterion) {
    let open = |device| Engine::new(Options::default().device(device).threads(2)).unwrap();
    let gpu = Some(open(Device::Auto)).filter(|engine| engine.device().kind != DeviceKind::Cpu);
    for (device, engine) in [("cpu", open(Device::Cpu))].into_iter().chain(gpu.map(|engine| ("gpu", engine))) {
        for &format in Format::ALL {
            // Made only if the filter picks one of its cases.
            let vocab = LazyCell::new(|| engine.load(&random_model(format, ROWS, WIDTH).unwrap()).unwrap());
            let row_bytes = (WIDTH / format.block_weights() * format.block_bytes()) as u64;
            let mut random = Random::new(0);

            let mut group = criterion.benchmark_group(format!("project/{device}/{format}"));
            group.sampling_mode(SamplingMode::Flat).throughput(Throughput::BytesDecimal(ROWS as u64 * row_bytes));
            for batch in [1, 8, 64] {
                let checked = LazyCell::new(|| measure(&vocab, Op::Project, batch).unwrap());
                let (hidden, mut logits) = (random.normals(batch * WIDTH), vec![0.0; batch * ROWS]);
                group.bench_function(batch.to_string(), |bencher| {
                    LazyCell::force(&checked);
                    bencher.iter(|| vocab.project(&hidden, &mut logits).unwrap());
                });
            }
            group.finish();

            let mut group = criterion.benchmark_group(format!("embed/{device}/{format}"));
            for batch in [1, 256] {
                let checked = LazyCell::new(|| measure(&vocab, Op::Embed, batch).unwrap());
                let mut rows = vec![0.0; batch * WIDTH];
                group.throughput(Throughput::BytesDecimal(batch as u64 * row_bytes));
                group.bench_function(batch.to_string(), |bencher| {
                    LazyCell::force(&checked);
                    bencher.iter(|| vocab.embed(&random.ids(batch, ROWS), &mut rows).unwrap());
                });
            }
            group.finish();
        }
    }
}

fn main() {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(2)).configure_from_args();
    ends(&mut criterion);
    criterion.final_summary();
}
