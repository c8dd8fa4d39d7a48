//! Adding an adapter's rows and its LoRA to a table of floats, as adapter_config.json says.

use serde_json::Value;

use super::parts::Parts;
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::model::family::lists;
use crate::model::keys::is_set;
use crate::model::names::{HEAD, before};
use crate::model::settings::Settings;
use crate::model::tensors::{Tensors, two_dimensions, vector};

/// The keys that a plain LoRA may have set. Any other chooses a variant, which computes something else.
const PLAIN_KEYS: &str = "peft_type peft_version task_type auto_mapping base_model_name_or_path revision inference_mode \
    r rank_pattern lora_alpha alpha_pattern use_rslora lora_dropout lora_bias bias fan_in_fan_out init_lora_weights \
    target_modules target_parameters exclude_modules modules_to_save trainable_token_indices ensure_weight_tying \
    layers_to_transform layers_pattern layer_replication megatron_core qalora_group_size eva_config runtime_config";
/// The other ways to start a LoRA also change the model's own weights as it loads.
const PLAIN_STARTS: &str = "gaussian eva orthogonal";
const MERGE: &str = "merge the adapter into the model first";

fn settings<'a>(source: &'a dyn Tensors, tensor: &str) -> Result<&'a Settings> {
    let lack = || {
        error!(Model, "tensor {tensor:?} is an adapter's, and there is no adapter_config.json to say how it applies")
    };
    source.adapter().map(|adapter| &adapter.settings).ok_or_else(lack)
}

/// Puts the rows of trainable tokens in their places.
pub(super) fn new_rows(source: &mut dyn Tensors, parts: &Parts, weights: &mut [f32], width: usize) -> Result<()> {
    let Some(name) = parts.new_rows() else { return Ok(()) };
    let settings = settings(source, name)?;
    let stated =
        settings.entries().find(|(key, value)| lists("trainable_token_indices token_indices", key) && !value.is_null());
    let listed = match stated.map(|(_, value)| value) {
        Some(Value::Object(by_module)) => {
            by_module.iter().find(|(end, _)| parts.module.ends_with(*end)).map(|(_, ids)| ids)
        }
        listed => listed,
    };
    let ids: Vec<usize> = listed.and_then(|ids| serde_json::from_value(ids.clone()).ok()).unwrap_or_default();
    let rows = vector(source, name)?;
    let (count, all) = (ids.len(), weights.len() / width);
    ensure!(
        count * width == rows.len(),
        Model,
        "adapter_config.json lists {count} tokens, which does not fit {name:?}"
    );
    for (id, row) in ids.into_iter().zip(rows.chunks_exact(width)) {
        ensure!(id < all, Model, "adapter_config.json trains token {id}, which is past the table's {all} rows");
        weights[id * width..][..width].copy_from_slice(row);
    }
    Ok(())
}

/// A module's alpha. peft takes the first pattern that matches the end of its name, and their order is not kept here.
fn alpha(settings: &Settings, module: &str) -> Result<f64> {
    let patterns = settings.section("alpha_pattern")?.unwrap_or_default();
    let mut own = None;
    for pattern in patterns.keys() {
        let is_plain = pattern.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        ensure!(is_plain, Unsupported, "the alpha_pattern {pattern:?} is a regular expression; {MERGE}");
        // A dot stands for any character.
        let is_same =
            |end: &&str| end.bytes().zip(pattern.bytes()).all(|(byte, wanted)| wanted == b'.' || byte == wanted);
        let end = module.len().checked_sub(pattern.len()).and_then(|at| module.get(at..)).filter(is_same);
        if end.is_some_and(|end| before(module, end).is_some()) {
            let alpha = patterns.number(pattern)?;
            ensure!(own.is_none() || own == alpha, Unsupported, "alpha_pattern gives {module:?} two values; {MERGE}");
            own = alpha;
        }
    }
    Ok(own.or(settings.number("lora_alpha")?).unwrap_or(8.0))
}

/// The factor on a LoRA's product, and its rank.
fn scaling(source: &mut dyn Tensors, parts: &Parts, a: &str) -> Result<(f32, usize)> {
    let [rank, _] = two_dimensions(&source.describe(a)?)?;
    let settings = settings(source, a)?;
    let is_variant = |&(key, value): &(&str, &Value)| match (key, value) {
        ("peft_type", kind) => kind != "LORA",
        ("init_lora_weights", Value::String(start)) => !lists(PLAIN_STARTS, start),
        _ => is_set(key, value) && !lists(PLAIN_KEYS, key),
    };
    if let Some((key, value)) = settings.entries().find(is_variant) {
        return Err(error!(
            Unsupported,
            "adapter_config.json has {key} {:.80}, and bookend applies only a plain LoRA to the {}; {MERGE}",
            value.to_string(),
            parts.role.what
        ));
    }
    let alpha = alpha(settings, &parts.module)?;
    let divisor = if settings.flag("use_rslora")? == Some(true) { (rank as f64).sqrt() } else { rank as f64 };
    let scaling = (alpha / divisor) as f32;
    ensure!(scaling.is_finite(), Model, "a LoRA of rank {rank} with an alpha of {alpha} has no finite scale");
    Ok((scaling, rank as usize))
}

/// Adds the product of B and A, which for an embedding is transposed.
pub(super) fn lora(source: &mut dyn Tensors, parts: &Parts, weights: &mut [f32], width: usize) -> Result<()> {
    let Some([a_name, b_name]) = parts.lora() else { return Ok(()) };
    let (scaling, rank) = scaling(source, parts, a_name)?;
    let (rows, is_head) = (weights.len() / width, *parts.role == HEAD);
    let [inputs, outputs] = if is_head { [width, rows] } else { [rows, width] };
    for (name, expected) in [(a_name, [rank, inputs]), (b_name, [outputs, rank])] {
        let found = source.describe(name)?.shape;
        let fits = found == expected.map(|size| size as u64);
        ensure!(fits, Model, "tensor {name:?} is {found:?}, but a table of {rows} x {width} needs {expected:?}");
    }
    let (a, b) = (vector(source, a_name)?, vector(source, b_name)?);
    // Each row gains a mix of `rank` directions.
    let transposed;
    let directions = if is_head {
        &a
    } else {
        transposed = memory::collected((0..rank * width).map(|at| b[at % width * rank + at / width]))?;
        &transposed
    };
    for (row, weights) in weights.chunks_exact_mut(width).enumerate() {
        for (k, direction) in directions.chunks_exact(width).enumerate() {
            let share = scaling * if is_head { b[row * rank + k] } else { a[k * rows + row] };
            weights.iter_mut().zip(direction).for_each(|(weight, value)| *weight += share * value);
        }
    }
    Ok(())
}

/// The head's bias with that of its LoRA.
pub(super) fn lora_bias(source: &mut dyn Tensors, parts: &Parts, bias: Option<Vec<f32>>) -> Result<Option<Vec<f32>>> {
    let Some((name, [a, _])) = parts.lora_bias().zip(parts.lora()) else { return Ok(bias) };
    let ((scaling, _), own) = (scaling(source, parts, a)?, vector(source, name)?);
    let mut bias = bias.map_or_else(|| memory::filled(0.0, own.len()), Ok)?;
    ensure!(bias.len() == own.len(), Model, "tensor {name:?} has {} values; expected {}", own.len(), bias.len());
    bias.iter_mut().zip(own).for_each(|(bias, own)| *bias += scaling * own);
    Ok(Some(bias))
}
