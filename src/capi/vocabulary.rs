//! Loading a model, the gather and the projection.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use super::boundary::{BookendStatus, array, c_text, free, given, guarded, output, text};
use super::model::BookendModel;
use super::options::BookendOptions;
use crate::error::{Result, ensure};
use crate::{Engine, Model, Vocabulary};

/// A model's two ends, ready to run.
pub struct BookendVocabulary {
    pub(super) vocab: Vocabulary,
    /// Each distinct text that `bookend_placement` has given.
    pub(super) texts: Mutex<Vec<CString>>,
    warnings: Vec<CString>,
}

fn load(model: Model, options: BookendOptions) -> Result<Box<BookendVocabulary>> {
    let model = options.stated.apply(model)?;
    let warnings = model.warnings().iter().map(|warning| c_text(warning)).collect();
    let vocab = Engine::new(options.engine)?.load(&model)?;
    Ok(Box::new(BookendVocabulary { vocab, texts: Mutex::default(), warnings }))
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
            .tokenizer(options.stated.token_count.is_none())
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

/// The model's warning number `index`, from 0, or null past the last. One says why an end cannot be used, which is then
/// an error, or is a note that leaves the answers right. The text lasts until the vocabulary is freed.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_warning(vocabulary: Option<&BookendVocabulary>, index: usize) -> *const c_char {
    vocabulary.and_then(|vocabulary| vocabulary.warnings.get(index)).map_or(std::ptr::null(), |text| text.as_ptr())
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
        let (width, of_states) = (vocab.model().embedding_width(), vocab.model().width());
        // The caller knows only one width.
        ensure!(
            width == of_states,
            Input,
            "the rows are {width} wide, and the states {of_states}; open the embedding alone, with the option \"embedding-name\""
        );
        // SAFETY: the header's rules for arrays.
        let (ids, rows) = unsafe { (array("ids", ids, [count, 1])?, output("rows", rows, [count, width])?) };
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

#[cfg(test)]
#[test]
fn a_refused_end_is_a_warning_and_then_an_error_until_its_value_is_stated() {
    use super::options::bookend_options_set;

    let folder = tempfile::tempdir().unwrap();
    let weights = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/families/llama/model.safetensors");
    std::fs::copy(weights, folder.path().join("model.safetensors")).unwrap();
    std::fs::write(folder.path().join("config.json"), r#"{"model_type": "novel", "logit_scale": 0.5}"#).unwrap();
    let (path, mut options) = (c_text(folder.path().to_str().unwrap()), BookendOptions::default());
    for (name, value, is_stated) in [(c"device", c"cpu", false), (c"logit-scale", c"0.5", true)] {
        let mut opened = MaybeUninit::uninit();
        // SAFETY: the texts end with zeros, the arrays have the fixture's 16 and 24 values, and `bookend_open` writes `opened`.
        unsafe {
            assert_eq!(bookend_options_set(Some(&mut options), name.as_ptr(), value.as_ptr()), BookendStatus::Ok);
            assert_eq!(bookend_open(path.as_ptr(), Some(&options), Some(&mut opened)), BookendStatus::Ok);
            let vocabulary = opened.assume_init();
            let warning = text("warning", bookend_warning(vocabulary.as_deref(), 0));
            assert_eq!(warning.is_ok_and(|warning| warning.contains("logit_scale")), !is_stated);
            assert!(bookend_warning(vocabulary.as_deref(), 1).is_null());
            let status = bookend_project(vocabulary.as_deref(), [1.0; 16].as_ptr(), 1, [0.0; 24].as_mut_ptr());
            assert_eq!(status, if is_stated { BookendStatus::Ok } else { BookendStatus::Unsupported });
        }
    }
}
