//! A whole run: every table on every device, within the time that there is.

use web_time::Instant;

use super::clock::ms_since;
use super::plan::{Host, Plan, Subject, WORKING_SET, is_failure};
use super::record::{Ceilings, DeviceRecord, Report, Skipped};
use super::slot::Slot;
use super::{advice, survive};
use crate::error::{Result, ensure, error};
use crate::table::Layout;
use crate::{DeviceInfo, DeviceKind, Engine, Format, Model, Table};

/// Llama-3.2-1B's table, or in a browser SmolLM2-1.7B's.
const SHAPE: [usize; 2] = if cfg!(target_family = "wasm") { [49_152, 2048] } else { [128_256, 2048] };
/// A software adapter would take minutes over that.
const SOFTWARE_SHAPE: [usize; 2] = [1024, 2048];
/// The most weights that a software adapter takes when it is one device among several.
const SOFTWARE_WEIGHTS: u64 = 1 << 23;
const FORMATS: [Format; 6] = [Format::F16, Format::Q8_0, Format::Q4_K, Format::Q6_K, Format::Q4_0, Format::BF16];
const MOST_COPIES: u64 = 32;

/// The common formats that fit a width.
pub fn usual_formats(width: usize) -> Vec<Format> {
    FORMATS.into_iter().filter(|format| width.is_multiple_of(format.block_weights())).collect()
}

/// A table, and the positions of the devices that take it.
struct Job {
    layout: Layout,
    is_first: bool,
    devices: Vec<usize>,
}

fn jobs(subject: &Subject, devices: &[DeviceRecord]) -> Result<Vec<Job>> {
    let working = |keep: fn(DeviceKind) -> bool| {
        Vec::from_iter((0..devices.len()).filter(|&at| devices[at].error.is_none() && keep(devices[at].info.kind)))
    };
    let (shapes, formats) = match subject {
        Subject::Model(model) => {
            let layout = model.tables().last().map(Table::layout);
            return Ok(Vec::from_iter(layout.map(|layout| Job { layout, is_first: true, devices: working(|_| true) })));
        }
        Subject::Random { shapes, formats } => (shapes, formats),
    };
    let mut groups: Vec<_> = shapes.iter().map(|&shape| (shape, working(|_| true))).collect();
    if groups.is_empty() {
        groups.push((SHAPE, working(|kind| kind != DeviceKind::Software)));
        groups.push((SOFTWARE_SHAPE, working(|kind| kind == DeviceKind::Software)));
    }
    let mut jobs = Vec::new();
    for ([rows, width], devices) in groups.into_iter().filter(|(_, devices)| !devices.is_empty()) {
        let fitting: Vec<_> = usual_formats(width);
        for (at, &format) in if formats.is_empty() { &fitting } else { formats }.iter().enumerate() {
            // Whether the format fits is found when the table is made, and is a reason to skip it.
            let layout = Layout { format, ..Layout::new(Format::F32, rows as u64, width as u64)? };
            jobs.push(Job { layout, is_first: at == 0, devices: devices.clone() });
        }
    }
    Ok(jobs)
}

impl Job {
    /// The model, and its copies.
    fn models(&self, subject: &Subject, rotates: bool, host: &impl Host) -> Result<Vec<Model>> {
        let Layout { format, rows, width } = self.layout;
        let (held, size) = match subject {
            Subject::Model(model) => (1, model.size()),
            Subject::Random { .. } => (0, Layout::new(format, rows as u64, width as u64)?.bytes()),
        };
        let copies = if rotates { WORKING_SET.div_ceil(self.layout.bytes()).min(MOST_COPIES) } else { 1 };
        let (needed, free) = ((copies - held) * size, host.free_memory().unwrap_or(u64::MAX));
        ensure!(
            needed <= free / 4 * 3,
            Unsupported,
            "it needs {} MB of memory, and {} MB is free",
            needed >> 20,
            free >> 20
        );
        let first = match subject {
            Subject::Model(model) => (**model).clone(),
            Subject::Random { .. } => super::random_model(format, rows, width)?,
        };
        let others = (1..copies).map(|_| first.duplicate()).collect::<Result<Vec<_>>>()?;
        Ok([vec![first], others].concat())
    }

    /// Its share of the time on a device.
    fn weight(&self, kind: DeviceKind) -> f64 {
        (if self.is_first { 2.0 } else { 1.0 }) * if kind == DeviceKind::Software { 0.5 } else { 1.0 }
    }
}

async fn measure_device(info: DeviceInfo, engine: &Result<Engine>) -> DeviceRecord {
    let ceilings = match engine {
        Ok(engine) => survive(Ceilings::measure(engine)).await,
        Err(error) => Err(error.clone()),
    };
    let engine = engine.as_ref().ok();
    DeviceRecord {
        threads: engine.filter(|_| info.kind == DeviceKind::Cpu).map(|engine| engine.cpu.threads.count()),
        tuned: engine.is_some_and(Engine::is_tuned),
        info,
        error: ceilings.as_ref().err().map(ToString::to_string),
        ceilings: ceilings.unwrap_or_default(),
    }
}

/// Fails only if nothing at all could be measured.
pub async fn run(engines: Vec<(DeviceInfo, Result<Engine>)>, plan: &Plan, host: &impl Host) -> Result<Report> {
    let start = Instant::now();
    let mut report = Report {
        schema: 1,
        version: env!("CARGO_PKG_VERSION"),
        system: host.system(),
        seconds: 0.0,
        devices: Vec::new(),
        results: Vec::new(),
        loads: Vec::new(),
        skipped: Vec::new(),
        recommendation: None,
    };
    for (info, engine) in &engines {
        host.progress(&format!("{info}: ceilings"), 0.0);
        report.devices.push(measure_device(info.clone(), engine).await);
    }
    let jobs = jobs(&plan.subject, &report.devices)?;
    let kinds: Vec<_> = engines.iter().map(|(info, _)| info.kind).collect();
    let total: f64 = jobs.iter().flat_map(|job| job.devices.iter().map(|&at| job.weight(kinds[at]))).sum();
    let (mut done, left_ms) = (0.0, || plan.seconds.map_or(f64::INFINITY, |seconds| seconds * 1e3 - ms_since(start)));
    for job in &jobs {
        let Layout { format, rows, width } = job.layout;
        let is_software = |at: usize| kinds[at] == DeviceKind::Software;
        host.progress(&format!("making {}", job.layout), done / total);
        // Each device gets one table, however long its ceilings took.
        let has_time =
            |report: &Report, at| left_ms() > 0.0 || report.results.iter().all(|result| result.device_index != at);
        let models = match job.devices.iter().any(|&at| has_time(&report, at)) {
            true => job.models(&plan.subject, !job.devices.iter().copied().all(is_software), host),
            false => Err(error!(Unsupported, "the time limit was reached")),
        };
        for (device_index, engine) in job.devices.iter().filter_map(|&at| Some((at, engines[at].1.as_ref().ok()?))) {
            let weight = job.weight(kinds[device_index]);
            let work = async {
                let models = models.as_ref().map_err(Clone::clone)?;
                ensure!(has_time(&report, device_index), Unsupported, "the time limit was reached");
                let is_large = rows as u64 * width as u64 > SOFTWARE_WEIGHTS && engines.len() > 1;
                let is_slow = is_software(device_index) && is_large;
                ensure!(
                    !is_slow,
                    Unsupported,
                    "a software adapter would take minutes over it, so it is timed only by itself"
                );
                let models = if is_software(device_index) { &models[..1] } else { models };
                let progress = |task: &str, part: f64| host.progress(task, (done + weight * part) / total);
                let slot = Slot::new(engine, device_index, models, left_ms() * weight / (total - done), &mut report);
                slot.run(plan, job.is_first, host, progress).await
            };
            if let Err(error) = survive(work).await {
                let (device, failed) = (engines[device_index].0.name.clone(), is_failure(&error));
                let (format, reason) = (format.name(), error.to_string());
                report.skipped.push(Skipped {
                    device,
                    device_index,
                    format,
                    rows,
                    width,
                    op: None,
                    batch: None,
                    reason,
                    failed,
                });
            }
            done += weight;
        }
    }
    host.progress("done", 1.0);
    if report.results.is_empty() && report.loads.is_empty() {
        let errors = report.devices.iter().filter_map(|device| device.error.as_ref());
        let reason = report.skipped.iter().map(|skipped| &skipped.reason).chain(errors).next();
        return Err(error!(
            Input,
            "nothing could be measured: {}",
            reason.map_or("no case was asked for", |reason| reason)
        ));
    }
    report.results.sort_by_key(|result| result.device_index);
    report.loads.sort_by_key(|load| load.device_index);
    report.skipped.sort_by_key(|skipped| skipped.device_index);
    Ok(Report { recommendation: advice::recommend(&report), seconds: ms_since(start) / 1e3, ..report })
}
