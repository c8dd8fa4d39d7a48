//! Opening checkpoints on the disk or the Hub.

use std::path::Path;

use super::Store;
use super::checkpoint::Checkpoint;
use super::folder::Folder;
#[cfg(feature = "hub")]
use super::hub;
use crate::error::{Error, ErrorKind, Result, error};
use crate::model::assemble::{assemble, shape};
use crate::model::find::Chosen;
use crate::model::{Model, tables};
use crate::progress::{Progress, Reporter};
use crate::table::{Embedding, Head, Table};
use crate::threads::Wanted;
use kernels::format::Format;

/// Opens checkpoints, with options. [`Model::open`] says what a checkpoint may be.
///
/// ```no_run
/// let model = bookend::Loader::new()
///     .progress(|progress| eprintln!("{}: {} of {}", progress.task, progress.done, progress.total))
///     .open("openai-community/gpt2")?;
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader {
    chosen: Chosen,
    local_only: bool,
    /// For the embedding and for the head.
    compress: [Option<Format>; 2],
    mapped: bool,
    skips_tokenizer: bool,
    reporter: Reporter,
    threads: Wanted,
}

impl Model {
    /// Opens a checkpoint and maps its tables into memory. [`Loader`] has the options.
    ///
    /// `model` is a `.safetensors`, `.gguf` or `.onnx` file, any one shard, an index file or a model folder. With the
    /// `hub` feature, a name that is no local path is taken as a Hugging Face id: `owner/name`, `owner/name@revision` or
    /// `owner/name/file.gguf`.
    ///
    /// An end gives what the model's own runtime gives, or using it is an error that names the cause and the way on.
    /// [`Model::warnings`] has those errors ahead of time.
    ///
    /// The files must not be written to while the model, or anything loaded from it, is in use. A later call is then an
    /// error, but one that is running may give a wrong answer, or end the process with SIGBUS.
    ///
    /// ```no_run
    /// let model = bookend::Model::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// assert!(model.is_tied());
    /// # Ok::<(), bookend::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a file is missing, damaged or past a limit, or holds no table that bookend knows.
    pub fn open(model: impl AsRef<std::path::Path>) -> Result<Self> {
        Loader::new().open(model)
    }
}

impl Loader {
    /// The defaults, as [`Model::open`] uses them.
    pub fn new() -> Self {
        Loader::default()
    }

    /// Takes the embedding from this tensor, whatever the family calls it. If it is a second table beside the family's
    /// own embedding, the model has no head, and a scale only where that table is known: Gemma's per-layer one.
    pub fn embedding_name(mut self, name: impl Into<String>) -> Self {
        self.chosen.embedding = Some(name.into());
        self
    }

    /// Takes the head from this tensor.
    pub fn head_name(mut self, name: impl Into<String>) -> Self {
        self.chosen.head = Some(name.into());
        self
    }

    /// Takes the head's bias from this tensor.
    pub fn bias_name(mut self, name: impl Into<String>) -> Self {
        self.chosen.bias = Some(name.into());
        self
    }

    /// With `true`, never takes a name for a Hugging Face id, and so never uses the network.
    pub fn local_only(self, local_only: bool) -> Self {
        Loader { local_only, ..self }
    }

    /// Compresses both tables while loading, as [`Table::compress`] does. A tied table is compressed once.
    pub fn compress(self, format: Format) -> Self {
        Loader { compress: [Some(format); 2], ..self }
    }

    /// Compresses the embedding. If the head is tied to it and is not compressed alike, they become two tables.
    pub fn compress_embedding(mut self, format: Format) -> Self {
        self.compress[0] = Some(format);
        self
    }

    /// Compresses the head.
    pub fn compress_head(mut self, format: Format) -> Self {
        self.compress[1] = Some(format);
        self
    }

    /// With `true`, the tables stay mapped from their files even if compression is asked for, and a warning says so.
    /// Tables that are not compressed are always mapped.
    pub fn mapped(self, mapped: bool) -> Self {
        Loader { mapped, ..self }
    }

    /// With `false`, neither fetches nor reads the tokenizer's files, which only say which of the head's rows are
    /// padding. For apps that do not sample, or that give the count to [`Head::with_tokens`].
    pub fn tokenizer(self, read: bool) -> Self {
        Loader { skips_tokenizer: !read, ..self }
    }

    /// Calls `callback` as long tasks advance, possibly from other threads.
    pub fn progress(self, callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Loader { reporter: self.reporter.clone().heard_by(callback), ..self }
    }

    /// Ends a download or a compression with [`ErrorKind::Cancelled`] once `is_cancelled` says so. That is asked after
    /// each report of progress, and while waiting. Nothing is left but the part of a download that the next one resumes.
    pub fn cancel_when(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Loader { reporter: self.reporter.clone().cancelled_by(is_cancelled), ..self }
    }

    pub(crate) fn sharing(self, threads: Wanted, reporter: &Reporter) -> Self {
        Loader { reporter: self.reporter.clone().or(reporter), threads, ..self }
    }

    /// Opens a model's two ends.
    ///
    /// # Errors
    /// As for [`Model::open`].
    pub fn open(&self, model: impl AsRef<Path>) -> Result<Model> {
        let path = model.as_ref();
        let model = self.with_checkpoint(path, |checkpoint| {
            let mut checkpoint = checkpoint.with_side_files()?;
            let model = assemble(&mut checkpoint, &self.chosen, !self.skips_tokenizer)?;
            Ok(Model { files: checkpoint.files().into(), ..model })
        })?;
        self.compressed(model).map_err(|error| error.within(path.display()))
    }

    /// Opens any two-dimensional tensor as a table, as it is stored: with the scales of its format, and nothing that
    /// the model or an adapter does to it. It is compressed as the embedding would be.
    ///
    /// # Errors
    /// As for [`Model::open`], and if there is no such tensor.
    pub fn open_table(&self, model: impl AsRef<Path>, tensor: &str) -> Result<Table> {
        let path = model.as_ref();
        let table = self.with_checkpoint(path, |mut checkpoint| tables::table(&mut checkpoint, tensor, None))?;
        let model = self.compressed(Model::from_tables(Some(Embedding::new(table)), None)?);
        Ok(model.map_err(|error| error.within(path.display()))?.embedding()?.table().clone())
    }

    /// The rows and the width of a model's head, from headers alone: no weights are downloaded.
    ///
    /// # Errors
    /// As for [`Model::open`], except that the table may be in any type.
    pub fn shape(&self, model: impl AsRef<Path>) -> Result<[u64; 2]> {
        self.with_checkpoint(model.as_ref(), |mut checkpoint| shape(&mut checkpoint, &self.chosen))
    }

    pub(crate) fn compressed(&self, mut model: Model) -> Result<Model> {
        let tables = [model.embedding().ok().map(Embedding::table), model.head().ok().map(Head::table)];
        let jobs =
            [0, 1].map(|end| tables[end].zip(self.compress[end]).filter(|(table, format)| table.format() != *format));
        if self.mapped && jobs.iter().any(Option::is_some) {
            let warning = "compression needs memory of its own, but mapping was asked for too: the tables stay mapped and uncompressed";
            log::warn!("{warning}");
            model.notes.push(warning.into());
            return model.checked();
        }
        jobs.iter().flatten().try_for_each(|(table, format)| table.check_compression(*format).map(drop))?;
        let run = |end: usize| {
            jobs[end]
                .map(|(table, format)| table.compress_from(format, 1.0, &self.threads.start()?, &self.reporter))
                .transpose()
        };
        let embedding = run(0)?;
        let head = if model.is_tied() && self.compress[0] == self.compress[1] { embedding.clone() } else { run(1)? };
        Ok(Model {
            embedding: model.embedding.map(|end| end.with_table(embedding)),
            head: model.head.map(|end| end.with_table(head)),
            ..model
        })
    }

    fn with_checkpoint<T>(&self, model: &Path, read: impl Fn(Checkpoint) -> Result<T>) -> Result<T> {
        let read = |store: Box<dyn Store>, named: Option<String>| read(Checkpoint::open(store, named)?);
        let outcome = match std::fs::metadata(model) {
            Ok(found) => Folder::around(model, found.is_dir()).and_then(|(store, named)| read(store, named)),
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::from_cause(ErrorKind::Io, cause)),
            Err(_) if model.is_symlink() => Err(error!(Io, "it is a link to a file that is missing")),
            Err(_) => {
                let id = model.to_str().filter(|_| !self.local_only);
                #[cfg(feature = "hub")]
                let fetched = id.and_then(hub::Id::parse).map(|id| hub::read(&id, &self.reporter, read));
                #[cfg(not(feature = "hub"))]
                let fetched = id.and(None);
                fetched.unwrap_or_else(|| Err(error!(Io, "no such file or folder")))
            }
        };
        outcome.map_err(|error| error.in_file(model.display()))
    }
}
