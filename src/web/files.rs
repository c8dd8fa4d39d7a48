//! A model over files that JavaScript reads.

use std::ops::Range;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use super::parsed;
use crate::Model;
use crate::error::{Error, Result, error};
use crate::model::files::streamed::{self, Files};
use crate::table::{Pending, Plane, Source};

#[wasm_bindgen]
extern "C" {
    /// `Files` in web/src/files.ts. Offsets are doubles, which are exact far past 4 GiB.
    #[derive(Clone)]
    pub type JsFiles;

    #[wasm_bindgen(method, js_name = names)]
    fn listed(this: &JsFiles) -> Option<Vec<String>>;
    #[wasm_bindgen(method, catch)]
    async fn size(this: &JsFiles, name: &str) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(method, catch)]
    async fn whole(this: &JsFiles, name: &str, most: f64) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(method, catch)]
    async fn part(this: &JsFiles, name: &str, start: f64, end: f64, first: f64, last: f64) -> Result<JsValue, JsValue>;
}

fn failure(thrown: JsValue) -> Error {
    error!(
        Io,
        "{}",
        thrown.dyn_ref::<js_sys::Error>().map_or("the read failed".into(), |error| String::from(error.message()))
    )
}

fn bytes(array: JsValue) -> Option<Vec<u8>> {
    array.dyn_ref().map(Uint8Array::to_vec)
}

struct File(JsFiles, String);

impl Source for File {
    fn read(&self, part: Range<u64>, whole: Range<u64>) -> Pending<'_> {
        let [start, end, first, last] = [part.start, part.end, whole.start, whole.end].map(|offset| offset as f64);
        Box::pin(async move {
            Ok(bytes(self.0.part(&self.1, start, end, first, last).await.map_err(failure)?).unwrap_or_default())
        })
    }
}

impl Files for JsFiles {
    fn names(&self) -> Option<Vec<String>> {
        self.listed()
    }

    async fn open(&self, name: &str) -> Result<Option<Plane>> {
        let size = self.size(name).await.map_err(failure)?.as_f64();
        Ok(size.map(|size| Plane::of_source(File(self.clone(), name.into()), size as u64)))
    }

    async fn read(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        self.whole(name, most as f64).await.map(bytes).map_err(failure)
    }
}

/// A model whose tables are still in their files, so it can be loaded again.
#[wasm_bindgen]
pub struct RemoteModel(pub(super) Model);

#[wasm_bindgen]
impl RemoteModel {
    pub async fn open(files: JsFiles, request: String) -> Result<RemoteModel> {
        streamed::open(&files, parsed("the options", &request)?).await.map(RemoteModel)
    }

    /// The bytes that a load reads.
    #[wasm_bindgen(js_name = bytesToRead)]
    pub fn bytes_to_read(&self, compress: Option<String>) -> f64 {
        let to_sfp =
            compress.is_some_and(|name| name.parse().is_ok_and(|format: crate::Format| format == crate::Format::SFP));
        self.0.tables().map(|table| table.layout().bytes() as f64 * if to_sfp { 2.0 } else { 1.0 }).sum()
    }
}

/// The tokens in a GGUF file's header.
#[wasm_bindgen(js_name = ggufTokens)]
pub async fn gguf_tokens(files: JsFiles, name: String) -> Result<Vec<String>> {
    match files.open(&name).await? {
        Some(file) => streamed::token_texts(&file).await,
        None => Ok(Vec::new()),
    }
}
