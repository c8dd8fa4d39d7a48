//! The C ABI: a thin client of the public API. `integrations/c/include/bookend.h` is generated from these files, doc comments and all.
#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the header opens with the duties that all these functions share")]

mod boundary;
mod model;
mod options;
mod progress;
mod report;
mod sampler;
mod threads;
mod vocabulary;

#[cfg(test)]
#[test]
fn the_header_is_what_cbindgen_makes() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("src/capi/cbindgen.toml")).unwrap();
    let (mut text, path) = (Vec::new(), root.join("integrations/c/include/bookend.h"));
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/capi/mod.rs"))
        .generate()
        .unwrap()
        .write(&mut text);
    if std::env::var_os("BOOKEND_WRITE_HEADER").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == text, "run this test with BOOKEND_WRITE_HEADER=1");
}
