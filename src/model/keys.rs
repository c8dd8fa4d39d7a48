//! Settings, loose tensors and files that could bear on an end, and that no rule of the model's family covers.
//!
//! A name is judged by its words. One that names an end is doubted, unless another of its words shows that it cannot
//! matter there.

use serde_json::Value;

use super::family::lists;
use super::header::Container;
use super::identity::Identity;
use super::names::{self, EMBEDDING, HEAD};
use super::settings::Settings;
use super::tensors::Tensors;
use crate::table::{Doubt, Unknown};

const OF_EMBEDDING: &str = "emb embd embed embedding embeddings wte";
const OF_HEAD: &str = "logit logits unembed unembedding lmhead normhead";
/// These name an end only beside a word for a factor or a cap.
const NEAR_EMBEDDING: &str = "input token tok";
const NEAR_HEAD: &str = "output outputs head final";
const FACTORS: &str =
    "scale scales scaled scaling scaler scalar rescale multiplier mult factor divisor gain alpha mup temperature";
const CAPS: &str = "cap capping softcap softcapping clip clamp";
/// In a family that is unknown, these are doubted even if no end is named.
const SUSPECT: &str = "scale scaled scaling scaler scalar multiplier mup softcap softcapping";
const NORMS: &str = "norm layernorm normalize normalized normalise normalised";
/// Other parts of a model, and training.
const ELSEWHERE: &str = "attn attention rope rotary router routed route residual query qk layer layers lora expert experts \
    moe ffn mlp ssm mamba conv gate hc depth pos position positions positional patch image vision visual audio video \
    speech speaker spkr time entity lang segment ple ngram mtp t2u unit \
    init initializer std loss lr dropout pdrop drop freeze eps";
/// Sizes, types and tying, which the tensors show. They clear a name unless it also has a factor or a cap.
const SHOWN: &str = "n num size dim dims length width rank vocab id ids tie tied share shared untie fp32 \
    float32 upcast dtype keep idx padding pooling";
/// The tensors show what the first says, and the second only asks `generate` for its logits.
const HARMLESS: &str = "lm_head_bias output_logits";
/// Factors whose words do not say so: MiniCPM's and Dolomite's.
const ODDLY_NAMED: &str = "dim_model_base m_width";
/// Phrases that are one word in the lists.
const PHRASES: [(&str, &str); 7] = [
    ("lm_head", "lmhead"),
    ("soft_cap", "softcap"),
    // With this, Gemma 4's assistant scores only some of its head's rows.
    ("ordered_embeddings", "lmhead"),
    ("lmhead_layer_", "lmhead_"),
    ("embedding_layer_", "embedding_"),
    ("output_layer_", "output_"),
    ("final_layer_", "final_"),
];
/// GGUF's keys outside the architecture's own that describe the file.
const GGUF_SECTIONS: &str = "general tokenizer quantize split";

/// Parts of the names of families that scale an end without a key to say so, and which of the ends.
const KIN: [(&str, &[Unknown]); 3] = [
    ("gemma granite minicpm grok", &[Unknown::EmbeddingScale, Unknown::LogitScaleOrCap]),
    ("cohere command-r baichuan t5", &[Unknown::LogitScale]),
    ("ctrl", &[Unknown::EmbeddingScale]),
];
/// Keys and parts of tensors' names that give such a family away.
const SIGNS: [(&str, &str); 2] = [
    ("query_pre_attn_scalar final_logit_softcapping pre_feedforward_layernorm post_ffw_norm", "gemma"),
    ("relative_attention_num_buckets", "t5"),
];

pub(super) struct Words(Vec<String>);

impl Words {
    pub fn of(name: &str) -> Self {
        let mut spaced = String::with_capacity(name.len());
        let mut was_lower = false;
        for letter in name.chars() {
            spaced.extend((was_lower && letter.is_ascii_uppercase()).then_some('_'));
            spaced.push(letter.to_ascii_lowercase());
            was_lower = letter.is_ascii_lowercase();
        }
        let joined = PHRASES.iter().fold(spaced, |name, (phrase, word)| name.replace(phrase, word));
        Words(joined.split(['_', '.', '-', ' ']).map(String::from).collect())
    }

    pub fn any_of(&self, list: &str) -> bool {
        self.0.iter().any(|word| lists(list, word))
    }

    /// What a setting of this name leaves unknown.
    fn unknowns(&self, is_family_known: bool) -> &'static [Unknown] {
        let (is_cap, is_factor) = (self.any_of(CAPS), self.any_of(FACTORS));
        let changes = is_cap || is_factor;
        // A norm after the embedding is one of the layers, but to normalise it may be to scale it. A norm of the head may be
        // of its rows.
        let is_norm = self.any_of(NORMS) && (is_family_known || !self.any_of("normalize normalise"));
        let of_embedding = !is_norm && (self.any_of(OF_EMBEDDING) || changes && self.any_of(NEAR_EMBEDDING));
        let of_head = self.any_of(OF_HEAD) || changes && self.any_of(NEAR_HEAD) || is_norm && self.any_of("head");
        let is_mups = lists(ODDLY_NAMED, &self.0.join("_"));
        let may_be_of_either = !is_family_known && (is_mups || self.any_of(SUSPECT));
        if !(of_embedding || of_head || may_be_of_either) || self.any_of(ELSEWHERE) {
            return &[];
        }
        match (of_embedding, of_head) {
            _ if !changes && !is_mups && self.any_of(SHOWN) => &[],
            // transformers also calls the head the output embeddings.
            (true, false) if self.any_of(NEAR_HEAD) => &[Unknown::EmbeddingScale, Unknown::LogitScale],
            (true, false) => &[Unknown::EmbeddingScale],
            (false, true) if is_cap => &[Unknown::SoftCap],
            (false, true) => &[Unknown::LogitScale],
            _ => &[Unknown::EmbeddingScale, Unknown::LogitScaleOrCap],
        }
    }
}

/// Whether a value could do anything. A factor of one does not, and a zero stands for none.
pub(super) fn is_set(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) if number.as_f64() == Some(1.0) => {
            let words = Words::of(key);
            !words.any_of(FACTORS) || words.any_of("use apply")
        }
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !["", "none", "false"].contains(&&*text.to_ascii_lowercase()),
        Value::Array(list) => !list.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

/// The keys that are set, at each level of the config and in the files' metadata, and where each is.
pub(super) fn set_keys<'a>(source: &'a dyn Tensors, identity: &'a Identity) -> Vec<(&'static str, &'a str)> {
    let set = |settings: &'a Settings| settings.entries().filter(|(key, value)| is_set(key, value)).map(|(key, _)| key);
    let own = identity.wrappers.iter().chain([&identity.settings]).flat_map(set);
    let is_own = |key: &str| {
        let section = key.split('.').next().unwrap_or(key);
        source.container() == Container::Gguf
            && (lists(GGUF_SECTIONS, section) || identity.name.as_deref() == Some(section))
    };
    // safetensors' `save_model` lists each tied tensor that it left out, with the one that it kept.
    let is_alias =
        |key: &str| source.metadata().into_iter().filter_map(|all| all.text(key).ok()?).any(|kept| source.has(kept));
    let others = source.metadata().into_iter().flat_map(set).filter(|key| !is_own(key) && !is_alias(key));
    own.map(|key| (identity.origin, key)).chain(others.map(|key| ("the file's metadata", key))).collect()
}

pub(super) fn unread_files(source: &dyn Tensors) -> impl Iterator<Item = String> {
    let could_be_read = |file: &String| [".json", ".safetensors", ".bin", ".pt"].iter().any(|end| file.ends_with(end));
    source.other_files().into_iter().filter(could_be_read)
}

/// All that is unknown about the scales and the soft-cap.
pub(super) fn doubts(source: &dyn Tensors, identity: &Identity) -> Vec<Doubt> {
    let mut doubts = Vec::<Doubt>::new();
    let mut add = |unknowns: &[Unknown], cause: &dyn Fn() -> String| {
        for &unknown in unknowns {
            if !doubts.iter().any(|doubt| doubt.unknown == unknown) {
                doubts.push(unknown.because(cause()));
            }
        }
    };
    let for_family = identity.name.as_ref().map_or(String::new(), |name| format!(" for the family {name:?}"));
    for (origin, key) in set_keys(source, identity) {
        let unknowns = Words::of(key).unknowns(identity.family.is_some() || origin != identity.origin);
        if !unknowns.is_empty() && !identity.knows(key) && !lists(HARMLESS, key) {
            add(unknowns, &|| format!("{origin} has {key:?}, and bookend has no rule for that{for_family}"));
        }
    }
    let tensors = source.names();
    for name in tensors.iter().filter(|name| !names::is_in_a_layer(name)) {
        add(loose_factor(name, identity), &|| format!("bookend has no rule for the tensor {name:?}{for_family}"));
    }
    for file in unread_files(source) {
        let words = Words::of(&file);
        let cause = || format!("{file:?} lies beside the weights, and bookend does not read it");
        add(if words.any_of("lmhead unembed") { &[Unknown::LogitScale] } else { &[] }, &cause);
        add(if words.any_of("embed wte") { &[Unknown::EmbeddingScale] } else { &[] }, &cause);
    }
    if identity.family.is_some() {
        return doubts;
    }
    // Llama's tensors have the names of Granite's and of the first Gemma's. Tables with no layers are just tables.
    if identity.name.is_none() && source.settings().is_empty() && tensors.iter().any(|name| names::is_in_a_layer(name))
    {
        let cause = || "these are a whole model's weights, and no config.json came with them".into();
        add(&[Unknown::EmbeddingScale, Unknown::LogitScaleOrCap], &cause);
    }
    for (section, key) in keys_in_sections(identity) {
        add(Words::of(key).unknowns(true), &|| format!("{} has {key:?} under {section:?}", identity.origin));
    }
    if let Some((unknowns, sign)) = kin(source, identity, &tensors) {
        add(unknowns, &|| format!("the family is unknown, and {sign:?} suggests one that scales its ends"));
    }
    doubts
}

/// The keys that are set in each section of a config that could be the language model's.
fn keys_in_sections(identity: &Identity) -> impl Iterator<Item = (&str, &str)> {
    let is_apart = |name: &str| {
        let words = Words::of(name);
        names::is_in_other_tower(name) || words.any_of(ELSEWHERE) || words.any_of("encoder quantization label2id")
    };
    let sections = identity.settings.entries().filter(move |(name, _)| !is_apart(name));
    sections.flat_map(|(section, value)| {
        let set = value.as_object().into_iter().flatten().filter(|(key, value)| is_set(key, value));
        set.map(move |(key, _)| (section, key.as_str()))
    })
}

/// What a tensor such as `logit_scale` leaves unknown. Those in the tables' own modules are `siblings`' to judge.
fn loose_factor(name: &str, identity: &Identity) -> &'static [Unknown] {
    let module = names::module_of(name);
    let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
    let words = Words::of(last);
    if !(words.any_of(FACTORS) || words.any_of(CAPS)) || identity.knows(last) {
        return &[];
    }
    let is_in_a_table = [EMBEDDING, HEAD].iter().any(|role| role.place(parent).is_some());
    if is_in_a_table || names::is_in_other_tower(name) || Words::of(parent).any_of(ELSEWHERE) {
        return &[];
    }
    words.unknowns(true)
}

/// For a model of an unknown family: what its likeness to a known one leaves unknown, and the sign of that.
fn kin<'a>(source: &'a dyn Tensors, identity: &'a Identity, tensors: &[&str]) -> Option<(&'static [Unknown], &'a str)> {
    let of_name = |name: &str| {
        let name = name.to_ascii_lowercase();
        let is_kin = |stems: &str| stems.split(' ').any(|stem| name.contains(stem));
        KIN.iter().find(|(stems, _)| is_kin(stems)).map(|&(_, unknowns)| unknowns)
    };
    let settings = &identity.settings;
    let levels = identity.wrappers.iter().chain([settings]);
    let named = levels.flat_map(|level| {
        [level.text("model_type").ok().flatten(), level.list("architectures").first().and_then(Value::as_str)]
    });
    let base = source.adapter().and_then(|adapter| adapter.settings.text("base_model_name_or_path").ok()?);
    let mut named = named.chain([identity.name.as_deref(), base]).flatten();
    let by_name = named.find_map(|name| Some((of_name(name)?, name)));

    let is_there = |sign: &&str| settings.has(sign) || tensors.iter().any(|name| name.contains(*sign));
    let by_sign =
        || SIGNS.iter().find_map(|(signs, family)| Some((of_name(family)?, signs.split(' ').find(is_there)?)));
    // The first Gemma differs from Llama only in this activation.
    let activations = ["hidden_activation", "hidden_act"].map(|key| settings.text(key).ok().flatten());
    let gelu = activations.into_iter().flatten().find(|name| name.starts_with("gelu") && settings.has("rms_norm_eps"));
    by_name.or_else(by_sign).or_else(|| Some((of_name("gemma")?, gelu?)))
}
