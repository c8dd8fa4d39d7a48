//! `bench` and `report`.

use std::io::{self, Write};
use std::path::Path;

use bookend::bench::costs::preset;
use bookend::bench::{self, Plan, Subject};

use crate::args::{Bench, Report, output, usage_error};
use crate::host::Machine;
use crate::outcome::Outcome;
use crate::outputs::{self, check_apart};
use crate::results::{Form, Run, page};
use crate::run::read_hidden;

/// The default run ends within a minute, though a case that has begun is finished.
const SECONDS: f64 = 45.0;

fn subject(args: &Bench) -> Outcome<Subject> {
    let named = args.model.as_deref().filter(|path| !path.exists()).and_then(|name| preset(&name.to_string_lossy()));
    if let (Some(model), None) = (&args.model, named) {
        if !args.format.is_empty() {
            usage_error("--format is for random tables; to convert a model, use --compress");
        }
        return Ok(Subject::Model(Box::new(args.load.open(&args.hardware, model, None)?)));
    }
    if args.load.compress.is_some() || args.hidden.is_some() {
        return Err("--compress and --hidden need a model; for random tables, use --format".into());
    }
    let shapes = named.into_iter().chain(args.shape).chain(args.preset.iter().copied()).collect();
    Ok(Subject::Random { shapes, formats: args.format.clone() })
}

/// A run is long, so an output that cannot be written is refused before it.
fn check_writable(path: &Path) -> Outcome {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let trial = if path.is_dir() { Err(io::Error::other("it is a folder")) } else { tempfile::tempfile_in(folder) };
    Ok(trial.map(drop).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)
}

pub fn bench(args: &Bench) -> Outcome {
    args.out.iter().try_for_each(|(path, _)| check_writable(path))?;
    let (subject, mut states) = (subject(args)?, None);
    if let Subject::Model(model) = &subject {
        args.out.iter().try_for_each(|(out, _)| check_apart(out, model.files().iter().chain(&args.hidden)))?;
    }
    if let (Subject::Model(model), Some(path)) = (&subject, &args.hidden) {
        let values = Some(read_hidden(path, model.width())?.values).filter(|values| !values.is_empty());
        states = Some(values.ok_or_else(|| format!("{}: it holds no states", path.display()))?);
    }
    let batches: Vec<_> = args.batch.iter().map(|&batch| batch as usize).collect();
    let options = args.hardware.options(args.exact).expected_batch(batches.iter().copied().max().unwrap_or(1));
    let mut plan = Plan { subject, ops: args.op.clone(), batches, states, seconds: None };
    plan.seconds = args.time_limit.or(plan.is_default().then_some(SECONDS));

    let report =
        pollster::block_on(async { bench::run(bench::engines(&options).await?, &plan, &Machine::new()).await })?;
    let run = Run::new(String::new(), serde_json::json!(report))?;
    for skipped in report.skipped.iter().filter(|skipped| skipped.failed) {
        log::warn!("{} failed on {}: {}", skipped.device, skipped.format, skipped.reason);
    }
    let forms = [(args.json, Form::Json), (args.csv, Form::Csv), (args.markdown, Form::Markdown)];
    let form = forms.into_iter().find(|(chosen, _)| *chosen).map_or(Form::Terminal, |(_, form)| form);
    // Neither a closed pipe nor a full disk may cost the other output.
    let printed = io::stdout().write_all(run.as_text(form)?.as_bytes());
    for (path, form) in &args.out {
        outputs::write(path, &run.as_text(*form)?)?;
    }
    Ok(printed?)
}

pub fn report(args: &Report) -> Outcome {
    check_apart(&args.out, &args.runs)?;
    let open = |path: &std::path::PathBuf| Run::open(path).map_err(|error| format!("{}: {error}", path.display()));
    let runs = args.runs.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let text = match (output(args.out.clone()), &runs[..]) {
        (Ok((_, Form::Page)) | Err(_), _) => page(&runs),
        (Ok((_, form)), [run]) => run.as_text(form)?,
        (Ok(_), _) => {
            return Err(format!("{}: only a page holds several runs; end its name in .html", args.out.display()).into());
        }
    };
    outputs::write(&args.out, &text)
}
