//! Holding the default kernels of each class of GPU to the reference, on whatever adapter there is. The harness does
//! that natively, and the wasm lets a test do it in a browser.

use std::sync::Arc;

use super::random::{self, Random};
use super::reference;
use crate::error::{Result, ensure};
use crate::gpu::memory::Resident;
use crate::gpu::ops::defaults;
use crate::gpu::ops::kernel::{Kernel, Kernels};
use crate::gpu::ops::project::GpuHead;
use crate::gpu::runtime::{Gpu, Profile, Vendor};
use crate::gpu::serve::OpenGpu;
use crate::{Device, DeviceKind, Engine, Format, Head, Model, Options, Sampler, Sampling, Tier};

pub const TUNED_FORMATS: [Format; 8] =
    [Format::F16, Format::BF16, Format::Q8_0, Format::Q6_K, Format::Q5_K, Format::Q4_K, Format::Q4_0, Format::MLX4];

/// No tile divides it.
pub const ROWS: usize = 71;

/// What the defaults of a GPU depend on.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    vendor: Vendor,
    fast_bytes: bool,
}

impl Class {
    pub const NEW_AMD: Class = Class { vendor: Vendor::Amd, fast_bytes: true };
    const OLD_AMD: Class = Class { vendor: Vendor::Amd, fast_bytes: false };
    const APPLE: Class = Class { vendor: Vendor::Apple, fast_bytes: false };
    const ALL: [Class; 7] = [
        Class::NEW_AMD,
        Class::OLD_AMD,
        Class::APPLE,
        Class { vendor: Vendor::Intel, fast_bytes: true },
        Class { vendor: Vendor::Nvidia, fast_bytes: true },
        Class { vendor: Vendor::Qualcomm, fast_bytes: false },
        Class { vendor: Vendor::Unknown, fast_bytes: false },
    ];
    /// One for each way of multiplying codes, with a size of sketch for each.
    pub const SAMPLING: [(Class, u32); 3] = [(Class::NEW_AMD, 2), (Class::OLD_AMD, 3), (Class::APPLE, 4)];

    fn profile(self, gpu: &Gpu) -> Profile {
        let mut profile = Profile { kind: DeviceKind::Integrated, vendor: self.vendor, ..gpu.profile() };
        profile.abilities.fast_bytes = self.fast_bytes;
        profile
    }

    /// An engine on a GPU that claims to be of this class.
    pub fn engine_on(self, mut gpu: Gpu) -> Result<Engine> {
        let profile = self.profile(&gpu);
        (gpu.info.kind, gpu.vendor, gpu.abilities) = (profile.kind, profile.vendor, profile.abilities);
        let options = Options::default().threads(1).device(Device::Gpu).placement(Tier::Device).tuning(false);
        let mut engine = Engine::on_cpu(options)?;
        engine.gpus.push(OpenGpu::around(gpu, engine.options.opening()));
        Ok(engine)
    }
}

/// Rounding hides small faults, so these states need none: in every run, the largest value is at 127 steps.
fn states_of_bytes(values: usize) -> Vec<f32> {
    let step = |at: usize| 0.5f32.powi(5 + (at / 256 % 5) as i32);
    let levels = Random::new(11).ids(values, 255).into_iter().enumerate();
    levels.map(|(at, level)| step(at) * if at % 8 < 2 { 127.0 } else { level as f32 - 127.0 }).collect()
}

/// Holds each token's logits to the reference, with the table `lead` bytes into its buffer.
pub async fn check_kernel(gpu: &Gpu, head: &Head, lead: usize, kernel: Kernel, batch: usize) -> Result<()> {
    let (rows, width) = (head.table().rows(), head.table().width());
    let table = Arc::new(Resident::upload_at(gpu, head.table(), lead).await?);
    let on_gpu = GpuHead::new(gpu, head, table, Kernels::by_class(|_| kernel)).await?;
    let hidden = states_of_bytes(batch * width);
    let mut logits = vec![f32::NAN; batch * rows];
    on_gpu.project(gpu, &hidden, &mut Vec::from_iter(logits.chunks_mut(rows))).await?;
    let mut tokens = hidden.chunks(width).zip(logits.chunks(rows));
    tokens.try_for_each(|(state, logits)| reference::check_logits(head, state, logits, true))
}

/// Checks each distinct default, on a table as it lies and in planes by turns, and gives them.
pub async fn check_defaults(gpu: &Gpu, format: Format, batches: &[usize]) -> Result<Vec<Kernel>> {
    // An odd number of blocks, so that rows differ in alignment, and the threads of a team in their turns.
    let width = match format {
        _ if format.block_weights() >= 128 => 768,
        _ if format.block_weights() == 64 || format.takes_scales() && format.block_weights() > 1 => 704,
        _ => 672,
    };
    let head = Head::new(random::table(format, ROWS, width, 1)?);
    let in_planes = Resident::upload(gpu, head.table()).await?.decoder;
    let as_it_lies = Resident::upload_at(gpu, head.table(), 32).await?.decoder;
    let mut checked = Vec::new();
    for (&batch, class) in batches.iter().flat_map(|batch| Class::ALL.map(|class| (batch, class))) {
        for (decoder, exact) in
            [in_planes, as_it_lies].into_iter().flat_map(|decoder| [(decoder, false), (decoder, true)])
        {
            let kernel = defaults::kernel(class.profile(gpu), decoder, batch, exact);
            if !checked.contains(&kernel) {
                checked.push(kernel);
                let lead = [0, 32, 2][checked.len() % 3];
                let outcome = check_kernel(gpu, &head, lead, kernel, batch).await;
                outcome.map_err(|error| error.within(format!("{format}, {kernel}, {lead} bytes in")))?;
            }
        }
    }
    Ok(checked)
}

/// Holds greedy tokens to the reference: by a full scan and through a sketch, with a mask and without.
pub async fn check_tokens(engine: &Engine, sketch_bits: u32) -> Result<()> {
    let head = Head::new(random::table(Format::Q6_K, 700, 256, 1)?);
    let hidden = states_of_bytes(256);
    let logits = Vec::from_iter((0..700).flat_map(|row| reference::logits(&head, row, &hidden)));
    let model = Model::from_tables(None, Some(head))?;
    for engine in [&engine.with_options(|options| options.sketch_bits(sketch_bits)), engine] {
        let vocab = engine.load_async(&model).await?;
        let every_fourth = [0x1111_1111; 21];
        for (mask, allowed) in [(None, (0..700).step_by(1)), (Some(&every_fourth[..]), (0..672).step_by(4))] {
            let mut sampler = Sampler::new(Sampling::greedy())?;
            sampler.set_mask(mask)?;
            let found = vocab.sample_async(&hidden, &mut sampler).await? as usize;
            let best = allowed.max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
            ensure!(Some(found) == best, Device, "token {found} was drawn, and the best is {best:?}");
        }
        reference::check_no_fault(&vocab)?;
    }
    Ok(())
}

/// Checks the usual batches and the tokens on an engine's GPU, and names the projection kernels that it has checked.
#[cfg(target_family = "wasm")]
pub async fn check_all(engine: &Engine) -> Result<Vec<String>> {
    ensure!(!engine.gpus.is_empty(), Device, "there is no GPU to check");
    let (gpu, mut names) = (&engine.gpus[0].gpu, Vec::new());
    for format in TUNED_FORMATS {
        let kernels = check_defaults(gpu, format, &[1, 3, 67]).await?;
        names.extend(kernels.iter().map(|kernel| format!("{format}, {kernel}")));
    }
    for (class, sketch_bits) in Class::SAMPLING {
        let same_device = crate::gpu::open::adopt(gpu.device.clone(), gpu.queue.clone(), None).await?;
        check_tokens(&class.engine_on(same_device)?, sketch_bits).await?;
    }
    Ok(names)
}
