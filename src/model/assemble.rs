//! Applies the table of families to a checkpoint's tensors and settings.

use super::Model;
use super::family::{FAMILIES, Factor, Family, GGUF_NAMES, Names, PLAIN, Scales};
use super::header::Container;
use super::settings::Settings;
use super::tensors::{self, Tensors};
use crate::error::{Error, Result, ensure, error};
use crate::table::{Embedding, Head, Table};

const SOFT_CAP_KEY: &str = "final_logit_softcapping";
const WIDTH_KEYS: [&str; 5] = ["hidden_size", "n_embd", "n_embed", "d_model", "embedding_length"];

/// Tensor names that the caller gave.
#[derive(Clone, Debug, Default)]
pub(super) struct Chosen {
    pub embedding: Option<String>,
    pub head: Option<String>,
    pub bias: Option<String>,
}

/// What a checkpoint says about itself.
struct Identity {
    /// Where the settings come from, for messages.
    origin: &'static str,
    name: Option<String>,
    family: Option<&'static Family>,
    /// The language model's own settings.
    settings: Settings,
    /// `tie_word_embeddings`, where it is given.
    tied: Option<bool>,
}

impl Identity {
    fn of_gguf(metadata: &Settings) -> Result<Self> {
        let name = metadata.text("general.architecture")?;
        Ok(Identity {
            origin: "the GGUF metadata",
            name: name.map(Into::into),
            family: name.and_then(|name| FAMILIES.iter().find(|family| family.architectures.contains(&name))),
            settings: name.map(|name| metadata.under(&format!("{name}."))).unwrap_or_default(),
            tied: Some(true),
        })
    }

    fn of_config(config: &Settings) -> Result<Self> {
        let text = config.section("text_config")?.unwrap_or_else(|| config.clone());
        let names = [text.text("model_type")?, config.text("model_type")?];
        let name = names.into_iter().flatten().next();
        let flags =
            [config.flag("tie_word_embeddings")?, text.flag("tie_embedding")?, text.flag("tie_word_embeddings")?];
        Ok(Identity {
            origin: "config.json",
            name: name.map(Into::into),
            family: name.and_then(|name| FAMILIES.iter().find(|family| family.model_types.contains(&name))),
            // A multimodal config often gives the flag at one level and a default at the other.
            tied: flags.into_iter().flatten().reduce(|a, b| a || b),
            settings: text,
        })
    }

    /// Refuses a table that the settings do not describe: they may be another model's, and so may their scales.
    fn check(&self, table: &Table) -> Result<()> {
        let (origin, name) = (self.origin, table.name().unwrap_or_default());
        for key in WIDTH_KEYS {
            if let Some(width) = self.settings.number(key)? {
                let found = table.width();
                ensure!(
                    width == found as f64,
                    Model,
                    "{origin} has {key} {width}, but tensor {name:?} is {found} wide"
                );
                break;
            }
        }
        if let Some(tokens) = self.settings.number("vocab_size")? {
            let multiple = self.settings.number("pad_vocab_size_multiple")?.unwrap_or(1.0).max(1.0);
            let rows = table.rows() as f64;
            let agrees = (tokens..tokens + multiple).contains(&rows);
            ensure!(agrees, Model, "{origin} has vocab_size {tokens}, but tensor {name:?} has {rows} rows");
        }
        Ok(())
    }

    fn factor(&self, factor: Factor, width: usize) -> Result<f32> {
        let (settings, width) = (&self.settings, width as f64);
        Ok(match factor {
            Factor::One => 1.0,
            Factor::RootOfWidth => width.sqrt(),
            Factor::Key(key, default) => settings.number(key)?.unwrap_or(default),
            Factor::OverKey(key, default) => 1.0 / settings.number(key)?.unwrap_or(default),
            Factor::KeyOverWidth(key, default) => {
                settings.number(key)?.unwrap_or(if settings.has(key) { width } else { default }) / width
            }
            Factor::OverRootOfWidthUnless(keys) => {
                let flags = keys.iter().map(|key| settings.flag(key)).collect::<Result<Vec<_>>>()?;
                if flags.into_iter().flatten().next() == Some(false) { 1.0 } else { 1.0 / width.sqrt() }
            }
        } as f32)
    }

    fn soft_cap(&self, scales: Scales) -> Result<Option<f32>> {
        let given = self.settings.has(SOFT_CAP_KEY) && scales.soft_cap.is_some();
        let cap = if given { self.settings.number(SOFT_CAP_KEY)? } else { scales.soft_cap };
        Ok(cap.filter(|&cap| cap != 0.0 && cap != f64::INFINITY).map(|cap| cap as f32))
    }
}

pub(super) fn assemble(source: &mut dyn Tensors, chosen: &Chosen) -> Result<Model> {
    let gguf = source.container() == Container::Gguf;
    let identity = if gguf { Identity::of_gguf(source.settings()) } else { Identity::of_config(source.settings()) };
    let identity = identity.map_err(|error| error.within(if gguf { "the GGUF metadata" } else { "config.json" }))?;
    let names: Vec<Names> = match identity.family {
        _ if gguf => vec![GGUF_NAMES],
        Some(family) => vec![family.names],
        None => FAMILIES.iter().map(|family| family.names).collect(),
    };
    let find = |chosen: &Option<String>, list: fn(&Names) -> &[&str]| {
        let usual = || names.iter().flat_map(list).find(|name| source.has(name)).map(|&name| name.into());
        chosen.clone().or_else(usual)
    };
    let embedding_name = find(&chosen.embedding, |names| names.embedding);
    let head_name = find(&chosen.head, |names| names.head);
    let bias_name = find(&chosen.bias, |names| names.bias);

    let mut open = |name: &Option<String>| name.as_deref().map(|name| tensors::table(source, name)).transpose();
    let (embedding, head) = (open(&embedding_name)?, open(&head_name)?);
    if identity.family.is_some() {
        let by_family = [(&embedding, &chosen.embedding), (&head, &chosen.head)];
        by_family
            .into_iter()
            .filter(|(_, chosen)| chosen.is_none())
            .flat_map(|(table, _)| table)
            .try_for_each(|table| identity.check(table))?;
    }
    let tied = identity.family.is_some_and(|family| family.ties_anyway)
        || identity.tied.or(identity.family.map(|family| family.tied)) != Some(false);
    let (embedding, head) = match (embedding, head) {
        (None, None) => return Err(no_tables(source, &names)),
        (None, Some(head)) => (head.clone(), Some(head)),
        (Some(embedding), None) => (embedding.clone(), tied.then_some(embedding)),
        // Some checkpoints store a tied table twice.
        (Some(embedding), Some(head)) if embedding.equals(&head) => (embedding.clone(), Some(embedding)),
        (Some(embedding), head) => (embedding, head),
    };

    let scales = match identity.family {
        Some(family) if gguf => family.gguf,
        Some(family) if !(family.mlx_bakes_scales && source.is_mlx()) => family.config,
        _ => PLAIN,
    };
    let bias = bias_name.filter(|_| head.is_some()).map(|name| tensors::vector(source, &name)).transpose()?;
    let width = embedding.width();
    let ends = || {
        let embedding = Embedding::new(embedding).with_scale(identity.factor(scales.embedding, width)?)?;
        let head = head.map(|table| {
            Head::new(table)
                .with_scale(identity.factor(scales.logits, width)?)?
                .with_soft_cap(identity.soft_cap(scales)?)
        });
        Ok((embedding, head.transpose()?))
    };
    let (embedding, head) = ends().map_err(|error: Error| error.in_file(identity.origin))?;
    let head = match (head, bias) {
        (Some(head), Some(bias)) => Some(head.with_bias(bias)?),
        (head, _) => head,
    };

    let headless = head.is_none().then(|| {
        let expected = names[0].head[0];
        format!(
            "the model has no head: by config.json the two tables are not tied, but there is no tensor {expected:?}"
        )
    });
    let unknown = identity.family.is_none().then(|| match &identity.name {
        Some(name) => {
            format!("the model family {name:?} is unknown, so its scales and soft-cap are too; none is applied")
        }
        None => format!(
            "without a family from {}, the model's scales and soft-cap are unknown; none is applied",
            identity.origin
        ),
    });
    let warnings: Vec<_> = unknown.into_iter().chain(headless.clone()).collect();
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(Model { family: identity.name, warnings, headless, ..Model::from_tables(Some(embedding), head)? })
}

fn no_tables(source: &dyn Tensors, names: &[Names]) -> Error {
    let (embedding, head) = (names[0].embedding[0], names[0].head[0]);
    error!(
        Model,
        "there is no embedding or head under a known name, such as {embedding:?} or {head:?}; name them by hand. {}",
        tensors::listing(source)
    )
}
