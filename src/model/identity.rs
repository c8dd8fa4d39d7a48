//! What a checkpoint's settings say about it.

use super::family::{CONFIG_FAMILIES, Factor, Family, GGUF_FAMILIES, lists};
use super::header::Container;
use super::plain_families::WITH_OWN_HEAD;
use super::settings::Settings;
use crate::error::{Result, ensure};

/// Where a config that wraps a language model keeps that model's own, perhaps several deep.
const SECTIONS: &str = "text_config thinker_config llm_config language_config decoder";
/// The first that is given is the model's width.
const WIDTH_KEYS: &str = "hidden_size n_embd n_embed d_model embedding_length";
/// For tables that are narrower than the layers.
const TABLE_WIDTH_KEYS: &str =
    "embedding_size embedding_rank word_embed_proj_dim input_embedding_size output_embedding_size";
/// For heads that have fewer rows than there are tokens.
const HEAD_ROWS_KEYS: &str = "draft_vocab_size unpadded_vocab_size output_vocab_size decoder_vocab_size tgt_vocab_size";

/// What a checkpoint says about itself.
pub(super) struct Identity {
    /// Where the settings come from, for messages.
    pub origin: &'static str,
    pub name: Option<String>,
    pub family: Option<Family>,
    /// The language model's own settings.
    pub settings: Settings,
    /// Those of the configs that wrap it, outermost first.
    pub wrappers: Vec<Settings>,
    /// The rules of the language model and of its wrappers, each as it is by itself.
    families: Vec<Family>,
    /// Whether the tables are tied, by the settings or else by the family's default.
    pub tied: Option<bool>,
}

fn family_of(families: &[Family], name: &str) -> Option<Family> {
    families.iter().find(|family| lists(family.names, name)).copied()
}

/// A config's `model_type`, or if that is missing or unknown, the one that its class is named for: `gpt_neox` for
/// `GPTNeoXForCausalLM`.
fn model_type(config: &Settings) -> Result<Option<String>> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(['_', '-', '.'], "");
    let of_class = || {
        let class = config.list("architectures").first()?.as_str()?;
        let stem = ["For", "LMHead", "Model"].iter().filter_map(|end| class.rfind(end)).min()?;
        let mut types = CONFIG_FAMILIES.iter().flat_map(|family| family.names.split(' '));
        types.find(|name| letters(name) == letters(&class[..stem]))
    };
    let stated = config.text("model_type")?.filter(|name| !name.is_empty());
    let known = stated.filter(|name| family_of(CONFIG_FAMILIES, name).is_some());
    Ok(known.or_else(of_class).or(stated).map(Into::into))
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
        let family = name.and_then(|name| family_of(GGUF_FAMILIES, name));
        Ok(Identity {
            origin: "the GGUF metadata",
            name: name.map(Into::into),
            family,
            wrappers: Vec::new(),
            families: family.into_iter().collect(),
            // llama.cpp takes a zero for a key that is not set.
            settings: name.map(|name| metadata.under(&format!("{name}.")).without_zeros()).unwrap_or_default(),
            tied: None,
        })
    }

    fn of_config(config: &Settings) -> Result<Self> {
        let mut text = config.clone();
        let (mut name, mut with_own_head) = (model_type(config)?, None);
        let mut flags = vec![config.flag("tie_word_embeddings")?];
        let (mut wrappers, mut families) = (Vec::new(), Vec::new());
        while let Some(inner) = SECTIONS.split(' ').find_map(|key| text.section(key).ok()?) {
            let wrapper = name.as_ref().filter(|name| lists(WITH_OWN_HEAD, name));
            with_own_head = with_own_head.or_else(|| family_of(CONFIG_FAMILIES, wrapper?));
            families.extend(name.as_ref().and_then(|name| family_of(CONFIG_FAMILIES, name)));
            // A wrapper's line in the table is that of the language model that it has by default.
            name = model_type(&inner)?.or(name);
            wrappers.push(std::mem::replace(&mut text, inner));
            flags.push(text.flag("tie_word_embeddings")?);
        }
        flags.push(text.flag("tie_embedding")?);
        flags.push(text.flag("untie_embeddings_and_output_weights")?.map(|is_untied| !is_untied));
        let family = name.as_ref().and_then(|name| family_of(CONFIG_FAMILIES, name));
        families.extend(family);
        let wrapped = |inner| with_own_head.map_or(inner, |outer| Family { logits: outer.logits, cap: None, ..inner });
        Ok(Identity {
            origin: "config.json",
            name,
            family: family.map(wrapped),
            // A multimodal config often gives the flag at one level and a default at the other.
            tied: flags.into_iter().flatten().reduce(|a, b| a || b).or(family.map(|family| family.tied)),
            settings: text,
            wrappers,
            families,
        })
    }

    /// The first of some keys that is a number.
    fn first(&self, keys: &'static str) -> Option<(&'static str, f64)> {
        keys.split(' ').find_map(|key| Some((key, self.settings.number(key).ok()??)))
    }

    pub fn table_width(&self) -> Option<u64> {
        self.first(TABLE_WIDTH_KEYS).or(self.first(WIDTH_KEYS)).map(|(_, width)| width as u64)
    }

    pub fn has_narrow_tables(&self) -> bool {
        self.table_width() != self.first(WIDTH_KEYS).map(|(_, width)| width as u64)
    }

    /// That of Gemma's table with a row for all layers.
    pub fn per_layer_width(&self) -> Option<u64> {
        Some((self.first("hidden_size_per_layer_input")?.1 * self.first("num_hidden_layers")?.1) as u64)
    }

    pub fn vocab_size(&self) -> Option<u64> {
        self.first("vocab_size").map(|(_, rows)| rows as u64)
    }

    /// Whether the rules of its family say what a key or a tensor does.
    pub fn knows(&self, key: &str) -> bool {
        self.families.iter().any(|family| family.knows(key))
    }

    /// How the settings contradict a table, if they do: they may be another model's, and so may their scales.
    pub fn contradiction(&self, name: &str, [rows, width]: [u64; 2]) -> Option<String> {
        let is_narrower = TABLE_WIDTH_KEYS.split(' ').any(|key| self.first(key) == Some((key, width as f64)));
        let is_shorter = HEAD_ROWS_KEYS.split(' ').any(|key| self.first(key) == Some((key, rows as f64)));
        let origin = self.origin;
        match (self.first(WIDTH_KEYS), self.first("vocab_size")) {
            (Some((key, given)), _) if given != width as f64 && !is_narrower => {
                Some(format!("{origin} has {key} {given}, but tensor {name:?} is {width} wide"))
            }
            (_, Some((key, given))) if given > rows as f64 && !is_shorter => {
                Some(format!("{origin} has {key} {given}, but tensor {name:?} has {rows} rows"))
            }
            _ => None,
        }
    }

    /// The rows that are tokens, where the model itself cuts off the rest.
    pub fn unpadded_rows(&self) -> Option<u64> {
        self.first("unpadded_vocab_size").map(|(_, rows)| rows as u64)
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
