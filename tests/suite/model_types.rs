//! Every model type that transformers gives a head (`tests/fixtures/make/model_types.py`), and every architecture of llama.cpp
//! (`tests/fixtures/make/gguf_architectures.py`).

use std::collections::BTreeMap;
use std::fs;

use bookend::Model;
use serde_json::Value;

use crate::support::*;

fn lines(name: &str) -> Vec<Value> {
    fs::read_to_string(fixture(name)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers<T: serde::de::DeserializeOwned>(list: &Value) -> Vec<T> {
    serde_json::from_value(list.clone()).unwrap()
}

/// As the script's `values` makes it from a seed and a shape. A seed of 0 is a tensor whose values do not matter.
fn tensor((name, entry): (&String, &Value)) -> Tensor {
    let entry: Vec<u64> = numbers(entry);
    let (seed, shape) = (entry[0], &entry[1..]);
    let value = |at: u64| (((at * at * 31 + at * (2 * seed + 7) + seed * 101) % 257) as f32 - 128.0) / 256.0;
    let count = shape.iter().product();
    let values = if seed == 0 { vec![0.0; count as usize] } else { (0..count).map(value).collect() };
    Tensor::floats(name.clone().leak(), shape, &values)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Right,
    /// An end is refused, and any other is right.
    Refused(String),
    Wrong(String),
}

fn outcome(engine: &bookend::Engine, line: &Value) -> Outcome {
    let tensors: Vec<_> = line["tensors"].as_object().unwrap().iter().map(tensor).collect();
    let model = match Model::from_file_bytes(safetensors(&tensors), Some(line["config"].to_string().as_bytes())) {
        Ok(model) => model,
        Err(error) => return Outcome::Refused(error.to_string()),
    };
    let (vocab, [row, hidden, logits]) =
        (engine.load(&model).unwrap(), ["row", "hidden", "logits"].map(|key| numbers::<f32>(&line[key])));
    let [no_rows, no_logits, _] = refusals(&model);
    let is_near = |found: Vec<f32>, expected: &[f32], most| {
        found.len() == expected.len() && relative_error(&found, expected) <= most
    };
    let id = line["id"].as_u64().unwrap() as u32;
    if no_rows.is_none() && !is_near(embed(&vocab, &[id]), &row, 1e-6) {
        Outcome::Wrong(format!("{}: the row", line["case"]))
    } else if no_logits.is_none()
        && !(hidden.len() == model.width() && is_near(project(&vocab, &hidden), &logits, 1e-5))
    {
        Outcome::Wrong(format!("{}: the logits", line["case"]))
    } else {
        model.warnings().first().cloned().map_or(Outcome::Right, Outcome::Refused)
    }
}

/// The classes that are not right and quiet, and the number of all.
fn survey(lines: impl Iterator<Item = Value>) -> (BTreeMap<String, Outcome>, usize) {
    let (engine, mut worst) = (cpu(), BTreeMap::new());
    for line in lines.filter(|line| line["case"] != "untraced") {
        let class = worst.entry(line["class"].as_str().unwrap().to_owned()).or_insert(Outcome::Right);
        *class = outcome(&engine, &line).max(class.clone());
    }
    let classes = worst.len();
    worst.retain(|_, outcome| *outcome != Outcome::Right);
    worst.iter().for_each(|(class, outcome)| println!("{class}: {outcome:?}"));
    println!("{} of {classes} classes are right with no warning", classes - worst.len());
    assert!(worst.values().all(|outcome| matches!(outcome, Outcome::Refused(_))));
    (worst, classes)
}

#[test]
fn every_model_type_is_right_or_refused() {
    let (refused, classes) = survey(lines("model_types.jsonl").into_iter());
    assert_eq!((classes, refused.len()), (358, 3));
}

#[test]
fn so_is_every_causal_model_under_a_new_name_and_most_stay_quiet() {
    let is_causal = |line: &Value| line["case"] == "scaled" && line["class"].as_str().unwrap().ends_with("ForCausalLM");
    let renamed = lines("model_types.jsonl").into_iter().filter(is_causal).map(|mut line| {
        (line["config"]["model_type"], line["config"]["architectures"]) = ("novel".into(), Value::Null);
        line
    });
    let (refused, classes) = survey(renamed);
    assert!(refused.len() * 3 < classes);
}

#[test]
fn every_gguf_architecture_has_the_scales_of_llama_cpp() {
    let tables = ["token_embd.weight", "output.weight", "selector_hidden.weight"]
        .map(|name| Tensor::floats(name, &[1, 16], &[1.0; 16]));
    for line in lines("gguf_architectures.jsonl") {
        let (name, keys) = (line["architecture"].as_str().unwrap(), line["keys"].as_object().unwrap());
        let float = |value: &Value| value.as_f64().map(|value| value as f32);
        let entry = |(key, value)| (format!("{name}.{key}"), 6, float(value).unwrap().to_le_bytes().into());
        let model = Model::from_file_bytes(gguf_of(name, keys.iter().map(entry).collect(), &tables), None).unwrap();
        if name == "gemma4-assistant" {
            // Its graph gathers from another model's table.
            assert_mentions(model.embedding().unwrap_err(), &["its target"]);
            continue;
        }
        let mut expected = ["embedding_scale", "logit_scale", "soft_cap"].map(|key| float(&line[key]));
        if name == "minicpm" && keys.is_empty() {
            // The model multiplies its hidden state by 256 / width. llama.cpp's default divides by that.
            expected[1] = Some(256.0 / 16.0);
        }
        let head = model.head().unwrap();
        assert_eq!([Some(model.embedding().unwrap().scale()), Some(head.scale()), head.soft_cap()], expected, "{line}");
        assert_eq!(model.warnings(), [""; 0], "{name}");
    }
}
