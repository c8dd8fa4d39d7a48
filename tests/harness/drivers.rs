//! What a real GPU's driver compiles and accepts. `.ci/check-drivers` runs these on drivers that execute nothing, so
//! they ask for no answers.

use rayon::prelude::*;

use super::shaders::{BATCHES, fixed_variants, kernel_variants, screening_variants, sketch_variants};
use super::targets::engine_over;
use crate::bench::random;
use crate::gpu::memory::Decoder;
use crate::gpu::open;
use crate::gpu::ops::{defaults, gather};
use crate::gpu::runtime::Gpu;
use crate::gpu::runtime::quirks::Quirks;
use crate::lookup::Grid;
use crate::{Device, DeviceKind, Format, Model, Options, Sampler, Tier};
use kernels::sketch::Shape;

/// The best adapter, with the abilities that its trials would give it. Its answers are not checked.
pub fn hardware(with_matrices: bool) -> Gpu {
    let (info, adapter) = pollster::block_on(open::adapters()).remove(0);
    assert!(matches!(info.kind, DeviceKind::Integrated | DeviceKind::Discrete), "{info} is no real GPU's driver");
    let mut gpu = pollster::block_on(open::open_untried(&adapter, None, with_matrices)).unwrap();
    (gpu.abilities.subgroups, gpu.abilities.native_half) = (info.subgroups, true);
    gpu.set_quirks(Quirks { is_trusted: true, ..Default::default() });
    gpu
}

/// Of a table 2048 wide, as it lies in a file.
pub fn shared_decoder(gpu: &Gpu, format: Format) -> Decoder {
    Decoder::new(gpu.profile(), &random::table(format, 1, 2048, 1).unwrap(), 0, format.bytes_of(2048)).unwrap()
}

/// The same where this GPU would have it: a card gets a copy.
pub fn planned_decoder(gpu: &Gpu, format: Format) -> Decoder {
    let shared = shared_decoder(gpu, format);
    shared.in_planes().filter(|_| gpu.info.kind == DeviceKind::Discrete).unwrap_or(shared)
}

#[test]
#[ignore = "needs a real driver, from .ci/drivers"]
fn every_default_variant_compiles() {
    let gpu = hardware(false);
    let mut programs = fixed_variants();
    programs.retain(|program| gpu.abilities.subgroups || !program.label().contains("subgroup"));
    programs.extend(
        (2..=4).flat_map(|bits| sketch_variants(gpu.profile(), Shape { bits, width: 2048, has_bias: bits == 2 })),
    );
    for &format in Format::ALL {
        let decoder = planned_decoder(&gpu, format);
        programs.push(gather::program(decoder, Grid::plain(1, 2048), 0, false));
        programs.extend(screening_variants(gpu.profile(), decoder));
        for batch in BATCHES {
            let kernels = [false, true].map(|exact| defaults::kernel(gpu.profile(), decoder, batch, exact));
            programs.extend(kernels.into_iter().flat_map(|kernel| kernel_variants(decoder, kernel, false)));
        }
        // Lists and layouts do not depend on the format.
        if format == Format::F16 {
            programs.extend(BATCHES.iter().flat_map(|&batch| {
                kernel_variants(decoder, defaults::kernel(gpu.profile(), decoder, batch, false), true)
            }));
            for (output, first_value) in
                [Format::F32, Format::F16, Format::BF16].into_iter().flat_map(|output| [(output, 0), (output, 1)])
            {
                programs.extend([false, true].map(|turned| {
                    gather::program(decoder, Grid::packed(turned, output, 4, 2048), first_value, turned)
                }));
            }
        }
    }
    let programs = std::collections::HashSet::<_>::from_iter(programs);
    programs.par_iter().for_each(|program| pollster::block_on(gpu.compile(program)).unwrap());
    println!("{} compiled {} variants", gpu.info, programs.len());
}

/// A file of this many rows of zeros, 2048 wide in F16.
fn mapped_file(folder: &std::path::Path, rows: u64) -> Model {
    let len = rows * 4096;
    let entry = serde_json::json!({ "model.embed_tokens.weight": { "dtype": "F16", "shape": [rows, 2048], "data_offsets": [0, len] } });
    let (header, path) = (entry.to_string(), folder.join(format!("{rows}.safetensors")));
    std::fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(8 + header.len() as u64 + len).unwrap();
    Model::open(path).unwrap()
}

#[test]
#[ignore = "needs a real driver, from .ci/drivers"]
fn each_placement_is_planned_and_loaded() {
    let gpu = hardware(false);
    let (folder, planned) =
        (tempfile::tempdir().unwrap(), if gpu.info.kind == DeviceKind::Discrete { Tier::Device } else { Tier::Shared });
    let engine = engine_over(vec![gpu], Options::default().device(Device::Gpu));
    let [small, real] = [3000, 128_256].map(|rows| mapped_file(folder.path(), rows));
    assert_eq!(engine.plan(&real).unwrap().head[0].tier, planned);
    for (tier, model) in [(Tier::Shared, &real), (Tier::Device, &real), (Tier::Host, &real), (Tier::Sketch, &small)] {
        let screened = |options: Options| if tier == Tier::Sketch { options.sketch_bits(2) } else { options };
        let vocab = engine.with_options(|options| screened(options).placement(tier)).load(model).unwrap();
        assert_eq!((vocab.placement().head[0].tier, &vocab.placement().setbacks[..]), (tier, &[][..]));
        // The driver takes the work of a token, whose answer means nothing.
        _ = vocab.sample(&[1.0; 2048], &mut Sampler::default());
        assert!(vocab.fault().is_none(), "{tier}: {:?}", vocab.fault());
    }
}

#[test]
#[ignore = "needs a real driver, from .ci/drivers"]
fn a_load_finds_that_nothing_runs() {
    let gpu = hardware(false);
    gpu.set_quirks(Quirks::default());
    let engine = engine_over(vec![gpu], Options::default().precision(crate::Precision::Exact));
    let vocab = engine.load(&super::proofs::model()).unwrap();
    vocab.loading.later.iter().for_each(|later| _ = later.wait());
    super::placements::check(&vocab);
    assert!(vocab.placement().setbacks.last().unwrap().contains("did not run it"), "{:?}", vocab.placement());
    assert!(engine.with_options(|options| options.device(Device::Gpu)).load(&super::proofs::model()).is_err());
}
