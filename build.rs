//! Lists the files of `shaders/` for `src/gpu/runtime/program.rs`, with no comments or indentation. Those would be 2% of
//! the gzipped wasm.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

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
    let mut list = String::new();
    for folder in sorted_entries(Path::new("shaders"))?.iter().filter(|path| path.is_dir()) {
        for file in sorted_entries(folder)?.iter().filter(|path| path.extension().is_some_and(|end| end == "wgsl")) {
            let [folder_name, file_name] = [folder, file].map(|path| path.file_stem().unwrap_or_default().display());
            let text = without_comments(&fs::read_to_string(file)?);
            writeln!(list, "(\"{folder_name}/{file_name}\", {text:?}),")?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("shaders.rs"), format!("&[\n{list}]"))?)
}
