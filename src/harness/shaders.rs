//! naga validates every shader variant, and translates it for each native backend. No GPU is needed.

use std::collections::HashSet;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rayon::prelude::*;

use crate::gpu::matrices::Matrices;
use crate::gpu::shader::{Decoder, ScaleEntry, ScaleLayout, Shader};
use crate::gpu::tuning::{Abilities, Kernel};
use crate::{DeviceKind, Format};

fn variants() -> HashSet<Shader> {
    let mut shaders =
        HashSet::from([Shader::TrialHalf, Shader::TrialSubgroup, Shader::Read, Shader::Arithmetic, Shader::Chase]);
    shaders.extend([Shader::ListRows, Shader::Summarise, Shader::Pick, Shader::Threshold]);
    shaders.extend([false, true].map(|marks| Shader::Adjust { marks }));
    shaders.extend([Shader::Transpose, Shader::SumRows, Shader::Update { adam: false }, Shader::Update { adam: true }]);
    for (bits, width) in [(2, 577), (3, 2048), (4, 65_536)] {
        let shape = crate::screen::Shape { bits, width, has_bias: bits == 2 };
        shaders.extend([Shader::Probe(shape), Shader::Scan(shape), Shader::Coefficients(shape)]);
    }
    for &format in Format::ALL {
        let ragged = 577usize.next_multiple_of(format.block_weights());
        for (width, alignment, extras, entry) in [
            (ragged, 1, false, ScaleEntry::FactorF32),
            (ragged, 2, true, ScaleEntry::PairF32),
            (8192, 4, false, ScaleEntry::PairF16),
            (8192, 16, true, ScaleEntry::PairBf16),
        ] {
            let scales = format.takes_scales().then_some(ScaleLayout { columns: 64, entry });
            let decoder =
                Decoder { format, width, row_bytes: format.bytes_of(width), alignment, native_half: extras, scales };
            let output = [Format::F32, Format::F16, Format::BF16][shaders.len() % 3];
            let abilities =
                Abilities { subgroups: extras, native_half: extras, matrices: Some(Matrices { side: 8, threads: 32 }) };
            shaders.extend([
                Shader::Stage { decoder, bytes: format.may_round() && extras },
                Shader::Gather { decoder, channel_first: extras, output, aligned: width == 8192 },
            ]);
            for kind in [DeviceKind::Discrete, DeviceKind::Software] {
                if alignment == 2 {
                    shaders.insert(Shader::Rescore { decoder, kernel: Kernel::choose(kind, abilities, decoder, 1) });
                }
                for batch in [1, 2, 4, 8, 16, 32, 64] {
                    let kernel = Kernel::choose(kind, abilities, decoder, batch);
                    shaders.insert(Shader::Project {
                        decoder,
                        kernel,
                        listed: matches!(alignment, 1 | 16) && matches!(batch, 2 | 32),
                    });
                    if alignment == 2 && (format == Format::Q4_0 && batch != 2 || format == Format::F16 && batch == 64)
                    {
                        shaders.extend(
                            Kernel::candidates(kind, abilities, format, batch)
                                .into_iter()
                                .map(|kernel| Shader::Project { decoder, kernel, listed: false }),
                        );
                    }
                }
            }
        }
    }
    shaders
}

fn translate(shader: Shader) -> Result<(), Box<dyn std::error::Error>> {
    let source = shader.source();
    let module = naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    // What every WebGPU device has, and subgroups only where the variant says so.
    let mut capabilities = Capabilities::default();
    capabilities.set(Capabilities::SUBGROUP, shader.uses_subgroups());
    let has_matrices = matches!(shader, Shader::Project { kernel: Kernel::Matrices(_), .. });
    capabilities.set(Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16, has_matrices);
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&module)
        .map_err(|error| error.emit_to_string(&source))?;

    let shared = module.global_variables.iter().filter(|(_, variable)| variable.space == naga::AddressSpace::WorkGroup);
    let shared_bytes: u32 = shared.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx())).sum();
    let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
    if shared_bytes > 16 << 10 || threads > 256 {
        return Err(format!("{threads} threads and {shared_bytes} bytes are past WebGPU's default limits").into());
    }

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)?;
    let metal = msl::Options { lang_version: (2, 3), fake_missing_bindings: true, ..Default::default() };
    msl::write_string(&module, &info, &metal, &Default::default())?.1.entry_point_names.remove(0)?;
    // DX12 has none.
    if has_matrices {
        return Ok(());
    }
    let shader_model = if shader.uses_subgroups() { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };
    let (options, pipeline, mut text) =
        (hlsl::Options { shader_model, ..Default::default() }, Default::default(), String::new());
    hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None)?.entry_point_names.remove(0)?;
    Ok(())
}

/// naga does not check uniformity as browsers do, so web/test asks for the sources, and gives them to Chromium.
fn write_for_browser(shaders: &HashSet<Shader>, path: std::ffi::OsString) {
    let portable =
        shaders.iter().filter(|shader| !matches!(shader, Shader::Project { kernel: Kernel::Matrices(_), .. }));
    let source =
        |shader: &Shader| [if shader.uses_subgroups() { "enable subgroups;\n" } else { "" }, &shader.source()].concat();
    std::fs::write(path, serde_json::json!(Vec::from_iter(portable.map(source))).to_string()).unwrap();
}

#[test]
fn every_variant_translates_to_spirv_msl_and_hlsl() {
    let shaders = variants();
    std::env::var_os("BOOKEND_SHADERS").into_iter().for_each(|path| write_for_browser(&shaders, path));
    shaders.into_par_iter().for_each(|shader| translate(shader).unwrap_or_else(|error| panic!("{shader:?}: {error}")));
}
