//! What a checkpoint's settings say about it.

use super::family::{CONFIG_FAMILIES, Factor, Family, GGUF_FAMILIES, lists};
use super::header::Container;
use super::plain_families::{HELD_TO_SETTINGS, WITH_OWN_HEAD};
use super::settings::Settings;
use crate::error::{Result, ensure};

/// Where a config that wraps a language model keeps that model's own, perhaps several deep.
const SECTIONS: &str = "text_config thinker_config llm_config language_config decoder";
/// The first that is given is the model's width.
const WIDTH_KEYS: &str = "hidden_size n_embd n_embed d_model embedding_length";
/// For tables that are narrower than the layers.
const TABLE_WIDTH_KEYS: &str = "embedding_size word_embed_proj_dim input_embedding_size output_embedding_size";
/// A key of an unknown family is suspect if it has one of these parts, and none of the next.
const SCALE_MARKS: &str = "scal multiplier softcap soft_cap mup norm_head dim_model_base";
const LAYER_MARKS: &str = "attn attention rope rout residual query qk layer lora expert ffn mlp ssm depth";

/// What a checkpoint says about itself.
pub(super) struct Identity {
    /// Where the settings come from, for messages.
    pub origin: &'static str,
    pub name: Option<String>,
    pub family: Option<Family>,
    /// The language model's own settings.
    settings: Settings,
    /// Whether the tables are tied, by the settings or else by the family's default.
    pub tied: Option<bool>,
}

fn family_of(families: &[Family], name: &str) -> Option<Family> {
    families.iter().find(|family| lists(family.names, name)).copied()
}

/// A config's `model_type`, or else the one that its class is named for: `gpt_neox` for `GPTNeoXForCausalLM`.
fn model_type(config: &Settings) -> Result<Option<String>> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(['_', '-', '.'], "");
    let of_class = || {
        let class = config.list("architectures").first()?.as_str()?;
        let stem = ["For", "LMHead", "Model"].iter().filter_map(|end| class.rfind(end)).min()?;
        let mut types = CONFIG_FAMILIES.iter().flat_map(|family| family.names.split(' '));
        types.find(|name| letters(name) == letters(&class[..stem]))
    };
    Ok(config.text("model_type")?.filter(|name| !name.is_empty()).or_else(of_class).map(Into::into))
}

impl Identity {
    pub fn new(container: Container, settings: &Settings) -> Result<Self> {
        match container {
            Container::Gguf => Identity::of_gguf(settings).map_err(|error| error.within("the GGUF metadata")),
            Container::Safetensors | Container::Onnx => {
                Identity::of_config(settings).map_err(|error| error.within("config.json"))
            }
        }
    }

    fn of_gguf(metadata: &Settings) -> Result<Self> {
        let name = metadata.text("general.architecture")?;
        Ok(Identity {
            origin: "the GGUF metadata",
            name: name.map(Into::into),
            family: name.and_then(|name| family_of(GGUF_FAMILIES, name)),
            // llama.cpp takes a zero for a key that is not set.
            settings: name.map(|name| metadata.under(&format!("{name}.")).without_zeros()).unwrap_or_default(),
            tied: None,
        })
    }

    fn of_config(config: &Settings) -> Result<Self> {
        let mut text = config.clone();
        let (mut name, mut with_own_head) = (model_type(config)?, None);
        let mut flags = vec![config.flag("tie_word_embeddings")?];
        while let Some(inner) = SECTIONS.split(' ').find_map(|key| text.section(key).ok()?) {
            let wrapper = name.as_ref().filter(|name| lists(WITH_OWN_HEAD, name));
            with_own_head = with_own_head.or_else(|| family_of(CONFIG_FAMILIES, wrapper?));
            // A wrapper's line in the table is that of the language model that it has by default.
            name = model_type(&inner)?.or(name);
            text = inner;
            flags.push(text.flag("tie_word_embeddings")?);
        }
        flags.push(text.flag("tie_embedding")?);
        let family = name.as_ref().and_then(|name| family_of(CONFIG_FAMILIES, name));
        let wrapped = |inner| with_own_head.map_or(inner, |outer| Family { logits: outer.logits, cap: None, ..inner });
        Ok(Identity {
            origin: "config.json",
            name,
            family: family.map(wrapped),
            // A multimodal config often gives the flag at one level and a default at the other.
            tied: flags.into_iter().flatten().reduce(|a, b| a || b).or(family.map(|family| family.tied)),
            settings: text,
        })
    }

    /// The first of some keys that is a number.
    fn first(&self, keys: &'static str) -> Option<(&'static str, f64)> {
        keys.split(' ').find_map(|key| Some((key, self.settings.number(key).ok()??)))
    }

    pub fn table_width(&self) -> Option<u64> {
        self.first(TABLE_WIDTH_KEYS).or(self.first(WIDTH_KEYS)).map(|(_, width)| width as u64)
    }

    pub fn gives_rows(&self) -> bool {
        self.first("vocab_size").is_some()
    }

    /// How the settings contradict a table, if they do: they may be another model's, and so may their scales.
    pub fn contradiction(&self, name: &str, [rows, width]: [u64; 2]) -> Option<String> {
        let is_narrower = TABLE_WIDTH_KEYS.split(' ').any(|key| self.first(key) == Some((key, width as f64)));
        let origin = self.origin;
        match (self.first(WIDTH_KEYS), self.first("vocab_size")) {
            (Some((key, given)), _) if given != width as f64 && !is_narrower => {
                Some(format!("{origin} has {key} {given}, but tensor {name:?} is {width} wide"))
            }
            (_, Some((key, given))) if given > rows as f64 => {
                Some(format!("{origin} has {key} {given}, but tensor {name:?} has {rows} rows"))
            }
            _ => None,
        }
    }

    pub fn is_held_to_settings(&self) -> bool {
        self.family.is_some() && self.name.as_ref().is_some_and(|name| lists(HELD_TO_SETTINGS, name))
    }

    /// The rows that are tokens, where the model itself cuts off the rest.
    pub fn unpadded_rows(&self) -> Option<u64> {
        self.first("unpadded_vocab_size").map(|(_, rows)| rows as u64)
    }

    /// For a family that is unknown.
    pub fn doubt(&self) -> String {
        let lack = match &self.name {
            Some(name) => format!("the family {name:?} is unknown"),
            None => format!("no family is named by {}", self.origin),
        };
        let has = |marks: &str, key: &str| marks.split(' ').any(|mark| key.contains(mark));
        let is_set = |key: &str| {
            matches!(self.settings.flag(key), Ok(Some(true)))
                || matches!(self.settings.number(key), Ok(Some(value)) if value != 0.0 && value != 1.0)
        };
        let suspects =
            self.settings.keys().filter(|key| has(SCALE_MARKS, key) && !has(LAYER_MARKS, key) && is_set(key));
        let suspects: Vec<_> = suspects.map(|key| format!("{key:?}")).collect();
        let doubt = format!("{lack}, so the model's scales and soft-cap are unknown; none is applied");
        if suspects.is_empty() {
            return doubt;
        }
        format!(
            "{doubt}, though {} has {}. Give them with --embedding-scale, --logit-scale and --soft-cap, or with \
             Model::with_embedding and with_head",
            self.origin,
            suspects.join(", ")
        )
    }

    /// A key that a scale is made from.
    fn scale(&self, key: &str) -> Result<Option<f64>> {
        let value = self.settings.number(key)?;
        if let Some(value) = value {
            ensure!((value as f32).is_normal(), Model, "{key} is {value}; a scale must be finite and not zero");
        }
        Ok(value)
    }

    /// `tied` is whether the checkpoint lacks a head tensor.
    pub fn factor(&self, factor: Factor, columns: usize, tied: bool) -> Result<f32> {
        let (settings, width) = (&self.settings, columns as f64);
        Ok(match factor {
            Factor::IfTied(&factor) if tied => return self.factor(factor, columns, tied),
            Factor::IfTied(_) => 1.0,
            Factor::IfGiven(key, &given, &absent) => {
                return self.factor(if self.scale(key)?.is_some() { given } else { absent }, columns, tied);
            }
            Factor::Is(value) => value,
            Factor::RootOfKey(key, default) => self.scale(key)?.unwrap_or(default).sqrt(),
            Factor::Ratio(over, under) => self.scale(over)?.unwrap_or(1.0) / self.scale(under)?.unwrap_or(1.0),
            Factor::RootOfWidthIf(key, default) if !settings.flag(key)?.unwrap_or(default) => 1.0,
            Factor::RootOfWidth | Factor::RootOfWidthIf(..) => width.sqrt(),
            Factor::Key(key, default) => self.scale(key)?.unwrap_or(default),
            Factor::OverKey(key, default) => 1.0 / self.scale(key)?.unwrap_or(default),
            Factor::KeyOverWidth(key, default) => {
                self.scale(key)?.unwrap_or(if settings.has(key) { width } else { default }) / width
            }
            Factor::OverRootOfWidthUnless(keys) => {
                let flags = keys.iter().map(|key| settings.flag(key)).collect::<Result<Vec<_>>>()?;
                if flags.into_iter().flatten().next() == Some(false) { 1.0 } else { 1.0 / width.sqrt() }
            }
        } as f32)
    }

    /// A null, a zero and infinity all mean none.
    pub fn soft_cap(&self, family: &Family) -> Result<Option<f32>> {
        let Some((key, default)) = family.cap else { return Ok(None) };
        let cap = if self.settings.has(key) { self.settings.number(key)? } else { Some(default) };
        let Some(cap) = cap.filter(|&cap| cap != 0.0 && cap != f64::INFINITY) else { return Ok(None) };
        ensure!(
            (cap as f32).is_normal() && cap > 0.0,
            Model,
            "{key} is {cap}; a soft-cap must be finite and above zero"
        );
        Ok(Some(cap as f32))
    }
}
