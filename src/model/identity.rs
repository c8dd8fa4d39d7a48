//! What a checkpoint's settings say about it.

use super::family::{FAMILIES, Factor, Family, Scales};
use super::header::Container;
use super::settings::Settings;
use crate::error::{Result, ensure};
use crate::table::Table;

const SOFT_CAP_KEY: &str = "final_logit_softcapping";
const WIDTH_KEYS: [&str; 5] = ["hidden_size", "n_embd", "n_embed", "d_model", "embedding_length"];

/// What a checkpoint says about itself.
pub(super) struct Identity {
    /// Where the settings come from, for messages.
    pub origin: &'static str,
    pub name: Option<String>,
    pub family: Option<&'static Family>,
    /// The language model's own settings.
    settings: Settings,
    /// `tie_word_embeddings`, where it is given.
    pub tied: Option<bool>,
}

impl Identity {
    pub fn new(container: Container, settings: &Settings) -> Result<Self> {
        match container {
            Container::Gguf => Identity::of_gguf(settings).map_err(|error| error.within("the GGUF metadata")),
            Container::Safetensors => Identity::of_config(settings).map_err(|error| error.within("config.json")),
        }
    }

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
    pub fn check(&self, table: &Table) -> Result<()> {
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

    /// `tied` is whether the checkpoint lacks a head tensor.
    pub fn factor(&self, factor: Factor, columns: usize, tied: bool) -> Result<f32> {
        let (settings, width) = (&self.settings, columns as f64);
        Ok(match factor {
            Factor::IfTied(&factor) if tied => return self.factor(factor, columns, tied),
            Factor::One | Factor::IfTied(_) => 1.0,
            Factor::RootOfKey(key, default) => settings.number(key)?.unwrap_or(default).sqrt(),
            Factor::Ratio(over, under) => {
                settings.number(over)?.unwrap_or(1.0) / settings.number(under)?.unwrap_or(1.0)
            }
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

    pub fn soft_cap(&self, scales: Scales) -> Result<Option<f32>> {
        let given = self.settings.has(SOFT_CAP_KEY) && scales.soft_cap.is_some();
        let cap = if given { self.settings.number(SOFT_CAP_KEY)? } else { scales.soft_cap };
        Ok(cap.filter(|&cap| cap != 0.0 && cap != f64::INFINITY).map(|cap| cap as f32))
    }
}
