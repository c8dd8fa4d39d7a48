//! Signs that a table is stored rotated, so that its runtime turns the rows or the states at each call.

use serde_json::Value;

use super::identity::Identity;
use super::keys::{self, Words, is_set};
use super::names::{self, HEAD, Role};
use super::settings::Settings;
use super::tensors::Tensors;
use crate::error::{Result, error};

const ROTATIONS: &str = "hadamard rotation rotations rotated rotate quarot spinquant";
const ELSEWHERE: &str = "rope rotary attn attention qk kv indexer image vision";
/// Where transformers and MLX keep a quantiser's settings.
const QUANTISERS: [&str; 2] = ["quantization_config", "quantization"];

fn is_rotation(name: &str) -> bool {
    let words = Words::of(name);
    words.any_of(ROTATIONS) && !words.any_of(ELSEWHERE)
}

/// A key for a rotation at any depth, but for those of the layers' modules.
fn key_within(value: &Value) -> Option<&str> {
    let mut set = value.as_object()?.iter().filter(|(key, value)| is_set(key, value) && !names::is_in_a_layer(key));
    set.find_map(|(key, value)| if is_rotation(key) { Some(key.as_str()) } else { key_within(value) })
}

/// Whether one of compressed-tensors' transforms is applied around an end at each call. Those that it folds into the
/// weights leave each module right as it is stored.
fn reaches(transform: &Value, role: &Role) -> bool {
    let listed = |key: &str| match &transform[key] {
        Value::Array(list) => Vec::from_iter(list.iter().filter_map(Value::as_str)),
        single => Vec::from_iter(single.as_str()),
    };
    let (class, module) = if *role == HEAD { ("Linear", "lm_head") } else { ("Embedding", "embed") };
    let names_it = |target: &&str| *target == class || target.contains(module);
    let is_of_layers = |target: &str| ["proj", "attn", "mlp", "layers"].iter().any(|mark| target.contains(mark));
    let may_match = |target: &&str| names_it(target) || target.starts_with("re:") && !is_of_layers(target);
    matches!(transform["location"].as_str(), Some("input" | "output"))
        && listed("targets").iter().any(may_match)
        && !listed("ignore").iter().any(names_it)
}

/// What says so, if anything does. A quantiser's own keys bear only on what it has quantised.
fn sign(source: &dyn Tensors, identity: &Identity, role: &Role, is_quantised: bool) -> Option<String> {
    let levels = || identity.wrappers.iter().chain([&identity.settings]).flat_map(Settings::entries);
    let quantisers = || levels().filter(|(key, _)| QUANTISERS.contains(key)).map(|(_, section)| section);
    let groups = quantisers().filter_map(|section| section["transform_config"]["config_groups"].as_object()).flatten();
    if groups.filter_map(|(_, group)| group["apply"].as_array()).flatten().any(|transform| reaches(transform, role)) {
        return Some(format!("config.json has a transform_config for the {}", role.what));
    }
    let of_quantisers = quantisers().filter(|_| is_quantised).filter_map(key_within).map(|key| (identity.origin, key));
    let of_files = source.metadata().into_iter().flat_map(Settings::entries);
    let of_gguf = of_files.filter(|(key, value)| key.starts_with("quantize.") && is_set(key, value));
    let of_gguf = of_gguf.map(|(key, _)| (identity.origin, key));
    let mut keys = keys::set_keys(source, identity).into_iter().chain(of_quantisers).chain(of_gguf);
    let key = keys.find(|(_, key)| is_rotation(key)).map(|(origin, key)| format!("{origin} has {key:?}"));
    let file = || keys::unread_files(source).find(|file| is_rotation(file));
    key.or_else(|| file().map(|file| format!("{file:?} lies beside them")))
}

pub(super) fn refuse(source: &dyn Tensors, identity: &Identity, role: &Role, is_quantised: bool) -> Result<()> {
    let Some(sign) = sign(source, identity, role, is_quantised) else { return Ok(()) };
    Err(error!(
        Unsupported,
        "the weights may be stored rotated, as {sign}, and bookend does not turn them back; use a checkpoint that is \
         not rotated"
    ))
}
