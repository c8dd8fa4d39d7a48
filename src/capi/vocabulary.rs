//! Loading a model, the gather and the projection.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::boundary::{BookendStatus, array, free, given, guarded, output, text};
use super::sampler::BookendSampler;
use crate::error::error;
use crate::{Device, Engine, Loader, Options, Precision, Tier, Vocabulary};

/// How to load a model.
#[derive(Clone, Default)]
pub struct BookendOptions {
    engine: Options,
    loader: Loader,
    tokens: Option<usize>,
}

/// A model's two ends, ready to run.
pub struct BookendVocabulary(pub(super) Vocabulary);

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
/// - "exact": true or false
/// - "threads", "token-count", "sketch-bits", and "gpu-budget" in bytes: a number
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
            "threads" => options.engine = engine.threads(count()?),
            "sketch-bits" => options.engine = engine.sketch_bits(value.parse().map_err(|_| wrong("2, 3 or 4"))?),
            "token-count" => options.tokens = Some(count()?),
            "gpu-budget" => options.engine = engine.gpu_budget(number()?),
            _ => return Err(error!(Input, "there is no option {name:?}")),
        }
        Ok(())
    })
}

/// Turns screening on, with a sketch that suits the settings that `usual` has now.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_options_screen(
    options: Option<&mut BookendOptions>,
    usual: Option<&BookendSampler>,
) -> BookendStatus {
    guarded(|| {
        let options = given("options", options)?;
        options.engine = options.engine.clone().screen(given("usual", usual)?.0.sampling());
        Ok(())
    })
}

/// Opens a checkpoint, by path or by Hugging Face id, and loads it. `options` may be null. On failure, `*vocabulary`
/// is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_open(
    model: *const c_char,
    options: Option<&BookendOptions>,
    vocabulary: Option<&mut MaybeUninit<Option<Box<BookendVocabulary>>>>,
) -> BookendStatus {
    guarded(|| {
        let out = given("vocabulary", vocabulary)?.write(None);
        let BookendOptions { engine, loader, tokens } = options.cloned().unwrap_or_default();
        // SAFETY: the header's rules for text.
        let mut model = loader.tokenizer(tokens.is_none()).open(unsafe { text("model", model) }?)?;
        if let Some(tokens) = tokens {
            model = model.with_head(model.head()?.clone().with_tokens(tokens)?)?;
        }
        *out = Some(Box::new(BookendVocabulary(Engine::new(engine)?.load(&model)?)));
        Ok(())
    })
}

/// Frees a vocabulary, or does nothing with null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_free(vocabulary: Option<Box<BookendVocabulary>>) {
    free(vocabulary);
}

/// The width of a row and of a hidden state, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_width(vocabulary: Option<&BookendVocabulary>) -> usize {
    vocabulary.map_or(0, |vocabulary| vocabulary.0.model().width())
}

/// The rows of the head, and so the logits of a state, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_rows(vocabulary: Option<&BookendVocabulary>) -> usize {
    vocabulary.map_or(0, |vocabulary| vocabulary.0.model().rows())
}

/// Fails, with the cause as the last error, if a GPU has failed and the CPU has taken over. Other calls still work.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_fault(vocabulary: Option<&BookendVocabulary>) -> BookendStatus {
    guarded(|| given("vocabulary", vocabulary)?.0.fault().cloned().map_or(Ok(()), Err))
}

/// Writes the rows of `count` ids to `rows`, as [count][width].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_embed(
    vocabulary: Option<&BookendVocabulary>,
    ids: *const u32,
    count: usize,
    rows: *mut f32,
) -> BookendStatus {
    guarded(|| {
        let vocab = &given("vocabulary", vocabulary)?.0;
        // SAFETY: the header's rules for arrays.
        let (ids, rows) =
            unsafe { (array("ids", ids, [count, 1])?, output("rows", rows, [count, vocab.model().width()])?) };
        vocab.check_ids(ids)?;
        vocab.embed(ids, rows.zeroed())
    })
}

/// Writes the logits of `hidden`, which is [batch][width], to `logits`, as [batch][rows].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_project(
    vocabulary: Option<&BookendVocabulary>,
    hidden: *const f32,
    batch: usize,
    logits: *mut f32,
) -> BookendStatus {
    guarded(|| {
        let vocab = &given("vocabulary", vocabulary)?.0;
        let (width, rows) = (vocab.model().width(), vocab.model().rows());
        // SAFETY: the header's rules for arrays.
        let (hidden, logits) =
            unsafe { (array("hidden", hidden, [batch, width])?, output("logits", logits, [batch, rows])?) };
        vocab.check_hidden(hidden)?;
        vocab.project(hidden, logits.zeroed())
    })
}
