//! The bindings that the npm package in `web/` is written over. They are private to it: settings and facts cross as
//! JSON, and the package checks their types, keeps calls in order, reads files and recovers from a lost device.

mod engine;
mod files;
#[cfg(feature = "page")]
mod page;
mod sampler;
mod vocabulary;

use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

use crate::error::{Error, Result, error};

/// An `Error` with a `kind`, which the package turns into its own.
impl From<Error> for JsValue {
    fn from(error: Error) -> JsValue {
        let thrown = js_sys::Error::new(&error.to_string());
        _ = js_sys::Reflect::set(&thrown, &"kind".into(), &format!("{:?}", error.kind()).to_ascii_lowercase().into());
        thrown.into()
    }
}

fn parsed<T: DeserializeOwned>(what: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        let cause = cause.to_string();
        error!(Input, "{what}: {}", cause.rsplit_once(" at line ").map_or(&cause[..], |(cause, _)| cause))
    })
}

/// Without this, a panic would only say `unreachable`.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&format!("a fault in bookend: {panic}"))));
}
