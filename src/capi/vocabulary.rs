//! Loading a model, the gather and the projection.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use super::boundary::{BookendStatus, array, free, given, guarded, output, text};
use super::model::BookendModel;
use super::options::BookendOptions;
use crate::error::Result;
use crate::{Engine, Model, Vocabulary};

/// A model's two ends, ready to run.
pub struct BookendVocabulary {
    pub(super) vocab: Vocabulary,
    /// Each distinct text that `bookend_placement` has given.
    pub(super) texts: Mutex<Vec<CString>>,
}

fn load(mut model: Model, options: BookendOptions) -> Result<Box<BookendVocabulary>> {
    if let Some(tokens) = options.tokens {
        model = model.with_head(model.head()?.clone().with_tokens(tokens)?)?;
    }
    Ok(Box::new(BookendVocabulary { vocab: Engine::new(options.engine)?.load(&model)?, texts: Mutex::default() }))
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
        let options = options.cloned().unwrap_or_default();
        // SAFETY: the header's rules for text.
        let model = options
            .loader
            .clone()
            .options(&options.engine)
            .tokenizer(options.tokens.is_none())
            .open(unsafe { text("model", model) }?)?;
        *out = Some(load(model, options)?);
        Ok(())
    })
}

/// Loads a model of the caller's own tables. The CPU, and a GPU on Metal, read them where they lie; other GPUs and the
/// option "compress" make a copy. `options` may be null. On failure, `*vocabulary` is null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_load(
    model: Option<&BookendModel>,
    options: Option<&BookendOptions>,
    vocabulary: Option<&mut MaybeUninit<Option<Box<BookendVocabulary>>>>,
) -> BookendStatus {
    guarded(|| {
        let out = given("vocabulary", vocabulary)?.write(None);
        let (ends, options) = (given("model", model)?, options.cloned().unwrap_or_default());
        let model = Model::from_tables(ends.embedding.clone(), ends.head.clone())?;
        *out = Some(load(options.loader.clone().options(&options.engine).compressed(model)?, options)?);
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
    vocabulary.map_or(0, |vocabulary| vocabulary.vocab.model().width())
}

/// The rows of the head, and so the logits of a state, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_rows(vocabulary: Option<&BookendVocabulary>) -> usize {
    vocabulary.map_or(0, |vocabulary| vocabulary.vocab.model().rows())
}

/// Fails, with the cause as the last error, if a GPU has failed and the CPU has taken over. Other calls still work.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_fault(vocabulary: Option<&BookendVocabulary>) -> BookendStatus {
    guarded(|| given("vocabulary", vocabulary)?.vocab.fault().cloned().map_or(Ok(()), Err))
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
        let vocab = &given("vocabulary", vocabulary)?.vocab;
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
        let vocab = &given("vocabulary", vocabulary)?.vocab;
        let (width, rows) = (vocab.model().width(), vocab.model().rows());
        // SAFETY: the header's rules for arrays.
        let (hidden, logits) =
            unsafe { (array("hidden", hidden, [batch, width])?, output("logits", logits, [batch, rows])?) };
        vocab.check_hidden(hidden)?;
        vocab.project(hidden, logits.zeroed())
    })
}
