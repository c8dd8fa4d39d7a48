//! Imports between the source's folders point one way.

use std::path::{Path, PathBuf};

/// Each may use those before it.
const LAYERS: [&str; 24] = [
    "error",
    "memory",
    "process",
    "progress",
    "order",
    "ranges",
    "replace",
    "threads",
    "device",
    "simd",
    "format",
    "table",
    "model",
    "sample",
    "lookup",
    "screen",
    "cpu",
    "placement",
    "gpu",
    "engine",
    "bench",
    "capi",
    "web",
    "harness",
];
const GPU_LAYERS: [&str; 6] = ["runtime", "memory", "ops", "calls", "stored", "open"];

fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(std::fs::read_to_string(path.with_extension("rs")).map(|text| (path, text))),
    }
}

/// The files of `layer` that name one of `others` after `prefix`, outside comments and the tests at a file's end.
fn uses(layer: &str, prefix: &str, others: &[&str]) -> Vec<String> {
    let sources = sources(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
    assert!(!sources.is_empty(), "{layer}");
    let mut found = Vec::new();
    for (path, text) in sources {
        let tests = ["\n#[cfg(test)]\nmod tests {", "\n#[cfg(test)]\n#[test]"].map(|start| text.find(start));
        let text = &text[..tests.into_iter().flatten().min().unwrap_or(text.len())];
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<String>();
        let named = others.iter().filter(|other| code.contains(&format!("{prefix}{other}::")));
        found.extend(named.map(|other| format!("{} uses {other}", path.display())));
    }
    found
}

#[test]
fn no_folder_imports_a_later_one() {
    let mut faults = Vec::new();
    for (at, layer) in LAYERS.iter().enumerate() {
        faults.extend(uses(layer, "crate::", &LAYERS[at + 1..]));
    }
    for (at, layer) in GPU_LAYERS.iter().enumerate() {
        faults.extend(uses(&format!("gpu/{layer}"), "gpu::", &GPU_LAYERS[at + 1..]));
    }
    faults.extend(uses("gpu", "crate::", &["cpu", "model", "placement"]));
    faults.extend(uses("gpu/runtime", "crate::", &LAYERS[9..18]));
    faults
        .extend(["capi", "web"].iter().flat_map(|client| uses(client, "crate::", &["cpu", "gpu", "engine", "sample"])));
    assert_eq!(faults, [""; 0]);
}
