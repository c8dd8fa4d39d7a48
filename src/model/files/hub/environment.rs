//! The variables of the Python client, `huggingface_hub`, read as it reads them.

use std::path::PathBuf;
use std::{env, fs};

use crate::error::{Result, error};

/// The first of some variables that is set.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

fn path(names: &[&str]) -> Option<PathBuf> {
    let value = variable(names)?;
    Some(shellexpand::full(&value).unwrap_or_else(|_| shellexpand::tilde(&value)).as_ref().into())
}

fn is_on(names: &[&str]) -> bool {
    variable(names).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn home() -> Option<PathBuf> {
    let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

pub fn cache() -> Result<PathBuf> {
    let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")));
    cache.ok_or_else(|| error!(Io, "there is no home folder for the Hugging Face cache; set HF_HOME"))
}

pub fn token() -> Option<String> {
    let stored = || fs::read_to_string(path(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?).ok();
    let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty() && !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]))
}

pub fn endpoint() -> String {
    variable(&["HF_ENDPOINT"]).map_or("https://huggingface.co".into(), |address| address.trim_end_matches('/').into())
}

pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}
