//! Lists the files of `shaders/` for `src/gpu/runtime/program.rs`, with no comments or indentation. Those would be 2% of
//! the gzipped wasm.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The starts of the names of the shaders that no call of the npm package reaches.
const NOT_IN_PACKAGE: [&str; 3] = ["train/", "project/matri", "gather/channels_first"];

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn without_comments(source: &str) -> String {
    let code = source.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code).trim());
    code.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=shaders");
    let is_set = |name: &str| env::var_os(name).is_some();
    let is_wasm = env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm");
    let is_package = is_wasm && is_set("CARGO_FEATURE_WEB") && !is_set("CARGO_FEATURE_PAGE");
    let mut list = String::new();
    for folder in sorted_entries(Path::new("shaders"))?.iter().filter(|path| path.is_dir()) {
        for file in sorted_entries(folder)?.iter().filter(|path| path.extension().is_some_and(|end| end == "wgsl")) {
            let [folder_name, file_name] = [folder, file].map(|path| path.file_stem().unwrap_or_default().display());
            let (name, text) = (format!("{folder_name}/{file_name}"), without_comments(&fs::read_to_string(file)?));
            if !is_package || !NOT_IN_PACKAGE.iter().any(|start| name.starts_with(start)) {
                writeln!(list, "({name:?}, {text:?}),")?;
            }
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shaders.rs"), format!("&[\n{list}]"))?)
}
