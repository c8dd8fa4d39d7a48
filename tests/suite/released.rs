//! What the first release wrote still opens. `tests/fixtures/make/released-fixtures` makes the files.

use std::fs;

use serde_json::Value;

use crate::cli::{bookend, json_of, succeed};
use crate::support::*;

fn released(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(&format!("released/{name}"))).unwrap()).unwrap()
}

/// The paths of the keys of `old` that `new` lacks, or has with another type. Of a list, the first items count.
fn lost_keys(old: &Value, new: &Value, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => (old.iter())
            .flat_map(|(key, old)| {
                new.get(key).map_or(vec![format!("{path}/{key}")], |new| lost_keys(old, new, &format!("{path}/{key}")))
            })
            .collect(),
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).take(1).flat_map(|(old, new)| lost_keys(old, new, path)).collect()
        }
        _ if old.is_null() || new.is_null() || std::mem::discriminant(old) == std::mem::discriminant(new) => Vec::new(),
        _ => vec![path.into()],
    }
}

#[test]
fn its_bench_json_is_reported_and_a_new_one_has_all_its_keys() {
    let (folder, old) = (Folder::new(), released("bench.json"));
    folder.put("old.json", old.to_string());
    succeed(&mut bookend(&folder, "report old.json --out page.html"));
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert_mentions(&page, &[old["devices"][1]["name"].as_str().unwrap(), "q8_0", "<svg"]);
    let new = json_of(&mut bookend(&folder, "bench --shape 64x32 --format q8_0 --batch 1 --device cpu --json"));
    assert_eq!(lost_keys(&old, &new, ""), [""; 0]);
    assert_eq!(lost_keys(&old, &serde_json::json!({ "schema": "1" }), "").len(), old.as_object().unwrap().len());
}

#[cfg(feature = "gpu")]
#[test]
fn its_tuning_file_is_used() {
    let Some(device) = gpu().map(|engine| engine.device()) else { return };
    if !crate::no_adapter::needs("a software adapter", device.kind == bookend::DeviceKind::Software) {
        return;
    }
    let (folder, mut file) = (Folder::new(), released("tuning.json"));
    let tuned = json_of(&mut bookend(&folder, "tune --device gpu --shape 64x32 --format f32 --batch 1 --json"));
    (file["adapter"], file["backend"], file["driver"]) =
        (device.name.into(), device.backend.into(), device.driver.into());
    fs::write(tuned["devices"][0]["file"].as_str().unwrap(), file.to_string()).unwrap();
    let cases = file["winners"].as_array().unwrap().len();
    assert_mentions(
        succeed(&mut bookend(&folder, "check --device gpu --format q8_0")),
        &[&format!("tuned cases: {cases}"), "1 of 1"],
    );
}
