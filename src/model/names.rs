//! What a tensor's name says about it.

use super::family::lists;

/// The ends of the names of the modules that may hold one table. Of two under usual names, the earlier is taken.
#[derive(PartialEq)]
pub(super) struct Role {
    pub what: &'static str,
    pub sure: &'static str,
    /// These also name other things, so their shapes must fit.
    pub likely: &'static str,
}

pub(super) const EMBEDDING: Role = Role {
    what: "embedding",
    sure: "embed_text_tokens shared embed_tokens word_embeddings word_embedding wte tok_embeddings token_embedding \
           token_embeddings token_embd tokens_embed embed_in",
    likely: "embeddings embedding embed emb tok_emb w",
};
pub(super) const HEAD: Role = Role {
    what: "head",
    sure: "embed_out lm_head predictions.decoder lm_head.decoder output_layer output_projection \
           generator_lm_head vocab_projector unembed",
    likely: "proj_out output head decoder cls lm_loss pred_layer.proj log_softmax.mlp.layer0 ff_out",
};

/// What follows a module's name in that of its weights, in each packing.
const WEIGHTS: [&str; 5] = [".weight", ".weight_packed", ".qweight", ".weight._data", ".embedding_quantized"];
/// What peft puts between a module and the weights that are in use.
const PEFT_WRAPPERS: [&str; 3] = [".token_adapter.base_layer", ".base_layer", ".modules_to_save.default"];
/// The parts of the names that transformers, llama.cpp and the models' makers give when nothing wraps the model.
const USUAL_PARTS: &str =
    "model language_model text_model transformer decoder backbone bert roberta gpt_neox rwkv cls embeddings";
/// Parts of the names of towers beside the language model, some of which have tables of their own.
const OTHER_TOWERS: &str = "vision visual image audio speech talker vocoder t2u codec depth token2wav qformer vq mtp draft projector connector";
/// The modules that a masked model applies to its state before the head, and keeps under the head's name.
const BEFORE_THE_HEAD: &str = "dense transform layer_norm LayerNorm norm";

/// The name of the module whose weights are the tensor `name`.
pub(super) fn module_of(name: &str) -> &str {
    WEIGHTS.iter().find_map(|part| name.strip_suffix(part)).unwrap_or(name)
}

/// The same, as the model itself names it.
pub(super) fn outer_module_of(name: &str) -> &str {
    let module = module_of(name);
    PEFT_WRAPPERS.iter().find_map(|wrapper| module.strip_suffix(wrapper)).unwrap_or(module)
}

/// The name of a tensor in the same module as the weights `name`.
pub(super) fn sibling(name: &str, part: &str) -> String {
    format!("{}.{part}", module_of(name))
}

/// What follows a module's name, if a tensor is within that module.
pub(super) fn within<'a>(name: &'a str, module: &str) -> Option<&'a str> {
    name.strip_prefix(module)?.strip_prefix('.')
}

/// What precedes `end`, if a name ends in those whole parts.
pub(super) fn before<'a>(name: &'a str, end: &str) -> Option<&'a str> {
    name.strip_suffix(end).filter(|start| start.is_empty() || start.ends_with('.'))
}

pub(super) fn is_usual_part(part: &str) -> bool {
    lists(USUAL_PARTS, part)
}

/// Whether a part of a name is one that peft adds to a module.
pub(super) fn is_pefts(part: &str) -> bool {
    part.starts_with("lora_")
        || lists("base_layer original_module modules_to_save token_adapter trainable_tokens_delta", part)
}

/// A number in front is no layer's: sentence-transformers puts one there.
pub(super) fn is_in_a_layer(name: &str) -> bool {
    name.split('.').skip(1).any(|part| part.bytes().all(|byte| byte.is_ascii_digit()))
}

pub(super) fn is_in_other_tower(name: &str) -> bool {
    OTHER_TOWERS.split(' ').any(|mark| name.contains(mark))
}

pub(super) fn is_before_the_head(name: &str) -> bool {
    name.split('.').any(|part| lists(BEFORE_THE_HEAD, part))
}

impl Role {
    /// Where a module's name comes in its lists, and what precedes that.
    pub fn place<'a>(&self, module: &'a str) -> Option<(usize, &'a str)> {
        let mut ends = self.sure.split(' ').chain(self.likely.split(' ')).enumerate();
        ends.find_map(|(order, end)| Some((order, before(module, end)?)))
    }

    /// Whether a tensor lies in a module that surely has this role in the language model.
    pub fn encloses(&self, name: &str) -> bool {
        name.split('.').any(|part| lists(self.sure, part)) && !is_in_a_layer(name) && !is_in_other_tower(name)
    }

    /// How a caller names this end's tensor.
    pub fn by_hand(&self) -> String {
        let what = self.what;
        if cfg!(target_family = "wasm") {
            format!("`{what}Name`")
        } else {
            format!("--{what}-name or Loader::{what}_name")
        }
    }
}
