//! Which of an adapter's tensors belong to an end.

use std::collections::BTreeMap;

use crate::error::{Error, Result, error};
use crate::model::family::lists;
use crate::model::find;
use crate::model::names::{self, HEAD, Role};
use crate::model::tensors::{Adapter, Tensors};

const WEIGHTS: &str = "weight modules_to_save.weight base_layer.weight token_adapter.base_layer.weight";
/// What a module that is saved was copied from. It is still the other end's table, if the two are tied.
const ORIGINAL: &str = "original_module.weight";
const BIASES: &str = "bias modules_to_save.bias base_layer.bias token_adapter.base_layer.bias";
const NEW_ROWS: &str = "trainable_tokens_delta token_adapter.trainable_tokens_delta";
const HEADS_LORA: [&str; 2] = ["lora_A.weight", "lora_B.weight"];
const EMBEDDINGS_LORA: [&str; 2] = ["lora_embedding_A", "lora_embedding_B"];
const LORA_BIAS: &str = "lora_B.bias";

pub(super) struct Parts {
    pub role: &'static Role,
    /// As the adapter names it.
    pub module: String,
    /// Whether `modules_to_save` has it.
    pub is_copy: bool,
    /// The tensor for each part of the module.
    tensors: BTreeMap<String, String>,
}

/// A tensor's module, and its part there. peft may put the adapter's name, `default`, into the second.
fn split(name: &str) -> (String, String) {
    let parts =
        Vec::from_iter(name.trim_start_matches(Adapter::MARK).trim_start_matches("base_model.model.").split('.'));
    let at = parts.iter().position(|part| names::is_pefts(part)).unwrap_or(parts.len() - 1);
    let rest = Vec::from_iter(parts[at..].iter().copied().filter(|part| *part != "default"));
    (parts[..at].join("."), rest.join("."))
}

/// A module's name without the wrappers, which a checkpoint and the running model may name differently.
fn unwrapped(module: &str) -> String {
    let (start, last) = module.rsplit_once('.').unwrap_or(("", module));
    let kept = start.split_terminator('.').filter(|part| !names::is_usual_part(part) && *part != "base_model");
    Vec::from_iter(kept.chain([last])).join(".")
}

fn unread(role: &Role, name: &str) -> Error {
    let name = name.trim_start_matches(Adapter::MARK);
    error!(
        Unsupported,
        "an adapter changes the {} by {name:?}, which bookend does not apply; merge the adapter into the model first",
        role.what
    )
}

impl Parts {
    /// `own` is the end's tensor, unless it has the other end's.
    pub fn of(source: &dyn Tensors, role: &'static Role, own: Option<&str>) -> Result<Parts> {
        // A whole model that was saved with its adapter in place has the adapter's tensors among its own.
        let is_added = |name: &&str| {
            let is_added = |part: &str| part.starts_with("lora_") || part == "trainable_tokens_delta";
            (name.contains("lora_") || name.contains("trainable")) && name.split('.').any(is_added)
        };
        let apart = source.adapter().into_iter().flat_map(|adapter| &adapter.names).map(String::as_str);
        let own_module = own.map(|own| unwrapped(names::outer_module_of(own)));
        // Another table that the caller has named is not the end that the adapter means.
        let has_role = own.is_none_or(|own| role.place(names::outer_module_of(own)).is_some());
        let lora = if *role == HEAD { HEADS_LORA } else { EMBEDDINGS_LORA };

        let saved = source.adapter().map_or(&[][..], |adapter| adapter.settings.list("modules_to_save"));
        let is_saved = |module: &str| {
            let is_within = |saved: &str| module.ends_with(saved) || module.split('.').any(|part| part == saved);
            saved.iter().filter_map(|module| module.as_str()).any(is_within)
        };

        let mut found = Parts { role, module: String::new(), is_copy: false, tensors: BTreeMap::new() };
        for name in apart.chain(source.names().into_iter().filter(is_added)) {
            let (module, part) = split(name);
            let bare = unwrapped(&module);
            let is_in_the_model = !names::is_in_a_layer(&module) && !names::is_in_other_tower(&module);
            let is_ours = match &own_module {
                // transformers renames some heads as it loads them.
                Some(own) => bare == *own || *role == HEAD && bare == "lm_head" && lists(HEAD.sure, own),
                None => is_in_the_model && role.place(&module).is_some(),
            };
            let is_known = [WEIGHTS, ORIGINAL, NEW_ROWS].iter().any(|list| lists(list, &part))
                || lora.contains(&&*part)
                || *role == HEAD && (lists(BIASES, &part) || part == LORA_BIAS || part == "original_module.bias");
            // The layers of T5 and BART gather through modules of their own, which are only tied to `shared`. So only weights
            // that are loaded into it in place reach them.
            let is_in_use = bare != "shared" || part == "weight" && !is_saved(&module);
            if is_ours && is_known && is_in_use {
                found.tensors.insert(part, name.into());
                found.module = module;
            } else if *role == HEAD && has_role && find::is_bias(&format!("{module}.{part}")) {
                found.tensors.entry("bias".into()).or_insert(name.into());
            } else {
                let is_inside = own_module.as_ref().is_some_and(|own| names::within(&bare, own).is_some());
                let is_near = has_role && role.encloses(&module) && !names::is_before_the_head(&module);
                if is_ours || is_inside || is_near {
                    return Err(unread(role, name));
                }
            }
        }
        if let [Some(half), None] | [None, Some(half)] = lora.map(|part| found.tensors.get(part)) {
            return Err(unread(role, half));
        }
        found.is_copy = is_saved(&found.module);
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    fn first(&self, parts: &str) -> Option<&str> {
        parts.split(' ').find_map(|part| self.tensors.get(part)).map(String::as_str)
    }

    /// A whole table in place of the model's.
    pub fn weights(&self) -> Option<&str> {
        self.first(WEIGHTS)
    }

    /// What is loaded into the model's own table, which a tied end shares.
    pub fn weights_in_place(&self) -> Option<&str> {
        self.first(if self.is_copy { ORIGINAL } else { WEIGHTS })
    }

    pub fn bias(&self) -> Option<&str> {
        self.first(BIASES)
    }

    /// The rows of its trainable tokens.
    pub fn new_rows(&self) -> Option<&str> {
        self.first(NEW_ROWS)
    }

    /// A and B.
    pub fn lora(&self) -> Option<[&str; 2]> {
        [HEADS_LORA, EMBEDDINGS_LORA].iter().find_map(|[a, b]| Some([self.first(a)?, self.first(b)?]))
    }

    pub fn lora_bias(&self) -> Option<&str> {
        self.first(LORA_BIAS)
    }
}
