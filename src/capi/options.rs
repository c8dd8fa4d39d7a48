//! How to load a model.

use std::ffi::c_char;

use super::boundary::{BookendStatus, free, given, guarded, text};
use crate::error::error;
use crate::model::stated::Stated;
use crate::threads::default_count;
use crate::{Device, Loader, Options, Precision, Tier};

/// How to load a model.
#[derive(Clone)]
pub struct BookendOptions {
    pub(super) engine: Options,
    pub(super) loader: Loader,
    pub(super) stated: Stated,
}

impl Default for BookendOptions {
    /// A C app has no Rayon pool to ask for a number of threads.
    fn default() -> Self {
        BookendOptions {
            engine: Options::default().threads(default_count()),
            loader: Loader::new(),
            stated: Stated::default(),
        }
    }
}

/// Makes the default options.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_options_new() -> Box<BookendOptions> {
    Box::default()
}

/// Frees options, or does nothing with null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_options_free(options: Option<Box<BookendOptions>>) {
    free(options);
}

/// Sets an option by the name of the command's flag:
///
/// - "device": auto, cpu, gpu, an index or part of a name
/// - "placement": auto, shared, device, host or sketch
/// - "compress": a format, such as q8_0
/// - "exact" and "repack": true or false
/// - "screen": auto, which screens wherever that is faster and leaves "exact" as it is, or false
/// - "threads", "batch", "token-count", "sketch-bits", and "gpu-budget" in bytes: a number
/// - "embedding-scale", "logit-scale" and "soft-cap", where 0 is none: a number in place of the model's own
/// - "embedding-name", "head-name" and "bias-name": the tensor to take
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_options_set(
    options: Option<&mut BookendOptions>,
    name: *const c_char,
    value: *const c_char,
) -> BookendStatus {
    guarded(|| {
        // SAFETY: the header's rules for text.
        let (options, name, value) =
            unsafe { (given("options", options)?, text("name", name)?, text("value", value)?) };
        let wrong = |expected: &str| error!(Input, "the option {name:?} is {value:?}; expected {expected}");
        let (engine, number) = (options.engine.clone(), || value.parse::<u64>().map_err(|_| wrong("a whole number")));
        let count = || number().map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        let float = || value.parse::<f32>().map_err(|_| wrong("a number"));
        match name {
            "device" => options.engine = engine.device(value.parse().unwrap_or(Device::Auto)),
            "placement" if value == "auto" => (options.engine.embedding, options.engine.head) = (None, None),
            "placement" => {
                let tier = [Tier::Shared, Tier::Device, Tier::Host, Tier::Sketch]
                    .into_iter()
                    .find(|tier| tier.to_string() == value);
                options.engine = engine.placement(tier.ok_or_else(|| wrong("auto, shared, device, host or sketch"))?);
            }
            "compress" => options.loader = options.loader.clone().compress(value.parse()?),
            "exact" => {
                let exact = value.parse().map_err(|_| wrong("true or false"))?;
                options.engine = engine.precision(if exact { Precision::Exact } else { Precision::Fast });
            }
            "repack" => options.engine = engine.repack(value.parse().map_err(|_| wrong("true or false"))?),
            "screen" if value == "auto" => options.engine = engine.screen_auto(),
            "screen" if value == "false" => options.engine = engine.without_sketch(),
            "screen" => return Err(wrong("auto or false")),
            "threads" => options.engine = engine.threads(count()?),
            "sketch-bits" => options.engine = engine.sketch_bits(value.parse().map_err(|_| wrong("2, 3 or 4"))?),
            "batch" => options.engine = engine.expected_batch(count()?),
            "token-count" => options.stated.token_count = Some(count()?),
            "embedding-scale" => options.stated.embedding_scale = Some(float()?),
            "logit-scale" => options.stated.logit_scale = Some(float()?),
            "soft-cap" => options.stated.soft_cap = Some(float()?),
            "embedding-name" => options.loader = options.loader.clone().embedding_name(value),
            "head-name" => options.loader = options.loader.clone().head_name(value),
            "bias-name" => options.loader = options.loader.clone().bias_name(value),
            "gpu-budget" => options.engine = engine.gpu_budget(number()?),
            _ => return Err(error!(Input, "there is no option {name:?}")),
        }
        Ok(())
    })
}
