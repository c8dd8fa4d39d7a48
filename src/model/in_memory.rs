//! A checkpoint of one file, whose bytes the app holds.

use super::Model;
use super::assemble::assemble;
use super::find::Chosen;
use super::header::{Container, Header, Tensor};
use super::settings::Settings;
use super::tensors::Tensors;
use crate::error::{Result, error};
use crate::memory;
use crate::table::Plane;

struct InMemory {
    header: Header,
    bytes: Plane,
    settings: Settings,
}

impl Model {
    /// Reads a model from the bytes of one safetensors or GGUF file, without copying them. `config` is the text of
    /// config.json, which GGUF does not need.
    ///
    /// # Errors
    /// If the bytes are damaged or past a limit, or hold no table that bookend knows.
    pub fn from_file_bytes(file: impl AsRef<[u8]> + Send + Sync + 'static, config: Option<&[u8]>) -> Result<Self> {
        memory::caught(|| {
            let bytes = Plane::lent(file);
            let header = Header::parse_whole(bytes.bytes())?;
            let settings = match (header.container, config) {
                (Container::Gguf, _) => header.check_shards(1).map(|()| header.metadata.clone())?,
                (_, Some(config)) => Settings::from_config(config).map_err(|error| error.within("config.json"))?,
                (_, None) => Settings::default(),
            };
            assemble(&mut InMemory { header, bytes, settings }, &Chosen::default(), true)
                .map_err(crate::Error::blame_file)
        })
    }
}

impl Tensors for InMemory {
    fn container(&self) -> Container {
        self.header.container
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn is_mlx(&self) -> bool {
        self.header.is_mlx()
    }

    fn names(&self) -> Vec<&str> {
        self.header.tensors.keys().map(String::as_str).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.header.tensors.contains_key(name)
    }

    fn fetch(&mut self, name: &str) -> Result<(Tensor, Plane)> {
        self.header.tensor(name, &self.bytes).ok_or_else(|| error!(Model, "there is no tensor {name:?}"))
    }
}
