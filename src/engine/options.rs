//! An engine's settings.

use std::sync::Arc;

use crate::device::Device;
use crate::error::{Result, ensure};
use crate::gpu::serve::Opening;
use crate::placement::{Tier, Wishes};
use crate::process::Process;
use crate::progress::{Progress, Reporter};
use crate::sample::{Goal, Sampling};
use crate::threads::{Lender, Runner, Wanted};

const ROW_CACHE: u64 = 16 << 20;

/// How closely the logits of `project` follow the exact product. Tokens and their log-probabilities come of exact logits
/// under either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Kernels for block-quantised tables may round hidden states, more finely than ggml does.
    #[default]
    Fast,
    /// The logits are within a relative L2 error of 1e-5 of an f64 product.
    Exact,
}

/// Either way of screening uses the sketch only while that reads fewer bytes than a full scan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Screening {
    #[default]
    Off,
    /// It keeps the precision, and the planner may leave the sketch out.
    Auto,
    /// It implies [`Precision::Exact`].
    Exact,
}

/// An engine's settings.
///
/// ```
/// use bookend::{Device, Engine, Options, Precision};
///
/// let engine = Engine::new(Options::default().device(Device::Cpu).threads(2).precision(Precision::Exact))?;
/// assert_eq!(engine.device().name, "cpu");
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) device: Device,
    pub(crate) threads: Wanted,
    pub(crate) reporter: Reporter,
    pub(crate) precision: Precision,
    pub(crate) max_binding: Option<u64>,
    pub(crate) gpu_budget: Option<u64>,
    pub(crate) spill_to: Vec<Device>,
    pub(crate) embedding: Option<Tier>,
    pub(crate) head: Option<Tier>,
    pub(crate) deduplicate: Option<bool>,
    repacks: Option<bool>,
    /// The device is the app's own.
    pub(crate) records: bool,
    /// Whether stored tuning is left unread.
    pub(crate) untuned: bool,
    /// Whether GPUs open with all that any kernel needs.
    pub(crate) tunes: bool,
    batch: usize,
    row_cache: Option<u64>,
    pub(crate) screening: Screening,
    /// The bits that suit a GPU's draws with the settings that were given, and those that were chosen.
    suited_bits: Option<u32>,
    chosen_bits: Option<u32>,
}

#[cfg(not(target_family = "wasm"))]
impl crate::Loader {
    /// Compresses on the threads that an engine with these options would use, and takes their `progress` and
    /// `cancel_when` unless it has its own.
    pub fn options(self, options: &Options) -> Self {
        self.sharing(options.threads.clone(), &options.reporter)
    }
}

impl Options {
    /// Chooses the device. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Options { device, ..self }
    }

    /// Runs CPU kernels on this many threads, from 1 to 1024, the caller's included. By default they run on the
    /// Rayon pool that the caller is in, or else on as many as Rayon's global pool has. The count never changes a result.
    pub fn threads(self, threads: usize) -> Self {
        Options { threads: Wanted { count: Some(threads), ..Wanted::default() }, ..self }
    }

    /// For the C ABI and the npm package, whose callers have no Rayon pool to give.
    #[cfg_attr(not(any(feature = "capi", test)), allow(dead_code))]
    pub(crate) fn lent_threads(self, threads: usize, runner: Arc<Runner>) -> Self {
        Options { threads: Wanted { count: Some(threads), pool: None, lender: Some(Lender(runner)) }, ..self }
    }

    /// Runs CPU kernels on the app's own pool. The calling thread works too, in place of one of the pool's.
    pub fn thread_pool(self, pool: Arc<rayon::ThreadPool>) -> Self {
        Options { threads: Wanted { pool: Some((pool, Process::current())), ..Wanted::default() }, ..self }
    }

    /// Calls `callback` as a load or [`finish_sketch`](crate::Vocabulary::finish_sketch) advances, possibly from other
    /// threads.
    pub fn progress(self, callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Options { reporter: self.reporter.clone().heard_by(callback), ..self }
    }

    /// Ends either with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once `is_cancelled` says so. That is
    /// asked after each report of progress.
    pub fn cancel_when(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Options { reporter: self.reporter.clone().cancelled_by(is_cancelled), ..self }
    }

    /// Chooses the precision. The default is [`Precision::Fast`].
    pub fn precision(self, precision: Precision) -> Self {
        Options { precision, ..self }
    }

    /// Screens the head: sampling scans a small sketch, and scores exactly only the rows that could still win. It implies
    /// [`Precision::Exact`], and gives the full scan's token unless an error passes 7.5 deviations. `docs/screening.md`
    /// says what of that is proven, and what is measured.
    ///
    /// `usual` are the settings to size the sketch for. Any others work too. A large head's sketch is built on a thread
    /// after the load, and tokens take the full scan meanwhile. With one thread, inside a Rayon pool and on wasm, the load
    /// builds it.
    ///
    /// ```
    /// # use bookend::*;
    /// # let table = Table::from_f32(Vec::from_iter((0..1 << 20).map(|at| (at as f32).powi(2).sin())), 4096, 256)?;
    /// # let model = Model::from_tables(Some(Embedding::new(table.clone())), Some(Head::new(table)))?;
    /// let sampling = Sampling::greedy();
    /// let vocab = Engine::new(Options::default().screen(&sampling))?.load(&model)?;
    /// let mut state = vec![0.0; model.width()];
    /// vocab.embed(&[17], &mut state)?;
    /// assert_eq!(vocab.sample(&state, &mut Sampler::new(sampling)?)?, 17);
    /// assert!(vocab.counters().bytes_read < model.size() / 5);
    /// # Ok::<(), bookend::Error>(())
    /// ```
    pub fn screen(self, usual: &Sampling) -> Self {
        Options { suited_bits: Some(Goal::bits_on_gpu(usual.filters)), ..self.screened() }
    }

    /// Screens the head wherever that reads fewer bytes than a full scan. While it reads more, calls skip the sketch.
    ///
    /// It leaves the [`Precision`] of `project` as it is. With this, [`Options::screen`] and [`Options::sketch_bits`] only
    /// size the sketch.
    pub fn screen_auto(self) -> Self {
        Options { screening: Screening::Auto, ..self }
    }

    /// Screens the head with a sketch of 2, 3 or 4 bits a weight, whatever [`Options::screen`] would choose.
    pub fn sketch_bits(self, bits: u32) -> Self {
        Options { chosen_bits: Some(bits), ..self.screened() }
    }

    /// Keeps GPU bindings within this many bytes, at least 1024, where the device would allow more.
    pub fn max_binding(self, bytes: u64) -> Self {
        Options { max_binding: Some(bytes), ..self }
    }

    /// Forces both tables into one tier. If they cannot be there whole, loading fails. By default the planner chooses.
    pub fn placement(self, tier: Tier) -> Self {
        self.embedding_placement(tier).head_placement(tier)
    }

    /// Forces the embedding into a tier. A head that is tied to it follows it to a GPU.
    pub fn embedding_placement(self, tier: Tier) -> Self {
        Options { embedding: Some(tier), ..self }
    }

    /// Forces the head into a tier. An embedding that is tied to it follows it.
    pub fn head_placement(self, tier: Tier) -> Self {
        Options { head: Some(tier), ..self }
    }

    /// Limits the bytes of a vocabulary that each GPU holds or reads in place. The rows past that go to the next
    /// device, and the CPU last. The default is half of a discrete card's memory, or on Metal of the
    /// recommended working set, and no limit elsewhere.
    pub fn gpu_budget(self, bytes: u64) -> Self {
        Options { gpu_budget: Some(bytes), ..self }
    }

    /// Adds a GPU that takes the rows that those before it have no room for.
    pub fn spill_to(mut self, device: Device) -> Self {
        self.spill_to.push(device);
        self
    }

    /// Tells the planner the usual number of tokens in a projection. The default is 1. Any batch still
    /// works. [`Device::Auto`] races the GPU and the CPU at this batch, and a load proves its kernels.
    pub fn expected_batch(self, batch: usize) -> Self {
        Options { batch, ..self }
    }

    /// Sets the most bytes of the GPU's cache of embedding rows that are on the host. The default is 16 MiB.
    pub fn row_cache(self, bytes: u64) -> Self {
        Options { row_cache: Some(bytes), ..self }
    }

    /// Says whether a gather of ids that the host knows sorts them, and fetches and decodes each distinct row once.
    /// The rows are the same either way. By default it does where that is faster: when many rows come back from a GPU
    /// to the host, and it halves their bytes. A gather that no one dispatch can do, such as from a split table, always does.
    pub fn deduplicate(self, always: bool) -> Self {
        Options { deduplicate: Some(always), ..self }
    }

    /// Says whether a head that stays on the CPU is copied at load into the order that the kernels read fastest. The
    /// results are the same. The file's pages are released as it goes, so it takes no more memory, but that memory is then
    /// the process's own and not the page cache's. A tied embedding is read from the copy, which is slower.
    ///
    /// It applies to a table that is mapped from a file, in the formats that `docs/placement.md` lists. Any other stays as
    /// it is. It is on by default, unless the head gets a sketch or the precision is [`Precision::Exact`].
    pub fn repack(self, repacks: bool) -> Self {
        Options { repacks: Some(repacks), ..self }
    }

    /// Says whether GPUs use the kernels that `bookend tune` has stored for their adapter and driver. They do by
    /// default. With `false`, no file is read, and no race of [`Device::Auto`] is remembered.
    pub fn tuning(self, stored: bool) -> Self {
        Options { untuned: !stored, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let bits = self.chosen_bits.unwrap_or(2);
        ensure!((2..=4).contains(&bits), Input, "a sketch of {bits} bits was asked for; use 2, 3 or 4");
        Ok(())
    }

    /// Whether `project` may not round states.
    pub(crate) fn is_exact(&self) -> bool {
        self.precision == Precision::Exact || self.screening == Screening::Exact
    }

    /// Screening reads hundreds of single rows for a token, and large exact batches may decode each row by itself. A repacked
    /// table has spread those out.
    pub(crate) fn repacks(&self, has_sketch: bool) -> bool {
        self.repacks.unwrap_or(!has_sketch && !self.is_exact())
    }

    pub(crate) fn screens(&self) -> bool {
        self.screening != Screening::Off
    }

    /// The sketch's bits, if the head is to be screened. The host's draws read least with two, whatever their settings.
    pub(crate) fn sketch_bits_on(&self, gpu: bool) -> Option<u32> {
        let suited = if gpu { self.suited_bits.unwrap_or(3) } else { 2 };
        self.screens().then_some(self.chosen_bits.unwrap_or(suited))
    }

    fn screened(self) -> Self {
        let screening = if self.screens() { self.screening } else { Screening::Exact };
        Options { screening, ..self }
    }

    pub(crate) fn opening(&self) -> Opening {
        Opening { max_binding: self.max_binding, is_tuned: !self.untuned, for_tuning: self.tunes }
    }

    /// The same, with no sketch and the precision that one implies.
    pub(crate) fn unscreened(self) -> Self {
        let precision = if self.is_exact() { Precision::Exact } else { self.precision };
        Options { precision, ..self.without_sketch() }
    }

    pub(crate) fn without_sketch(self) -> Self {
        Options { suited_bits: None, chosen_bits: None, screening: Screening::Off, ..self }
    }

    pub(crate) fn wishes(&self) -> Wishes {
        Wishes {
            embedding: self.embedding.map(|tier| if tier == Tier::Sketch { Tier::Host } else { tier }),
            head: self.head,
            chose_gpu: self.device != Device::Auto,
            records: self.records,
            can_screen: true,
            race: None,
            batch: self.batch.max(1),
            row_cache: self.row_cache.unwrap_or(ROW_CACHE),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;

    #[test]
    fn the_apps_own_pool_works_beside_the_caller() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).thread_name(|_| "app".into()).build().unwrap();
        let threads = Options::default().thread_pool(Arc::new(pool)).threads.start().unwrap();
        let (all, are_apps) = (Barrier::new(3), Mutex::new(Vec::new()));
        threads.run(threads.count(), &|| {
            all.wait();
            are_apps.lock().unwrap().push(std::thread::current().name() == Some("app"));
        });
        let mut are_apps = are_apps.into_inner().unwrap();
        are_apps.sort();
        assert_eq!(are_apps, [false, true, true]);
    }
}
