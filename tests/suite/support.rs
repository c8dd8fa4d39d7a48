//! Fixtures, engines, and writers of model files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bookend::{Device, Embedding, Engine, Head, Model, Options, Table, Vocabulary};
use serde_json::{Map, json};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A safetensors fixture, read with the format's own crate.
pub struct Arrays(Vec<u8>);

impl Arrays {
    pub fn open(path: impl AsRef<Path>) -> Self {
        Arrays(fs::read(path).unwrap())
    }

    pub fn get<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        bytemuck::pod_collect_to_vec(
            safetensors::SafeTensors::deserialize(&self.0).unwrap().tensor(name).unwrap().data(),
        )
    }

    pub fn ids(&self, name: &str) -> Vec<u32> {
        self.get::<i64>(name).into_iter().map(|id| id as u32).collect()
    }
}

pub fn cpu() -> Engine {
    Engine::new(Options::default().device(Device::Cpu)).unwrap()
}

/// The best adapter, shared. Without one, the test is reported as skipped.
#[cfg(feature = "gpu")]
pub fn gpu() -> Option<Engine> {
    static ENGINE: LazyLock<Option<Engine>> = LazyLock::new(|| {
        let has_adapter = bookend::devices().len() > 1;
        has_adapter.then(|| Engine::new(Options::default().device(Device::Gpu).tuning(false)).unwrap())
    });
    ENGINE.clone().or_else(|| {
        crate::no_adapter::skip();
        None
    })
}

#[cfg(not(feature = "gpu"))]
pub fn gpu() -> Option<Engine> {
    None
}

static CPU: LazyLock<Engine> = LazyLock::new(cpu);

pub fn engines() -> Vec<Engine> {
    [CPU.clone()].into_iter().chain(gpu()).collect()
}

pub fn tied(table: Table) -> Model {
    Model::from_tables(Some(Embedding::new(table.clone())), Some(Head::new(table))).unwrap()
}

/// The weights 0, 1, 2 and so on.
pub fn counting(rows: usize, width: usize) -> Vec<f32> {
    (0..rows * width).map(|at| at as f32).collect()
}

pub fn embed(vocab: &Vocabulary, ids: &[u32]) -> Vec<f32> {
    let mut rows = vec![f32::NAN; ids.len() * vocab.model().embedding_width()];
    vocab.embed(ids, &mut rows).unwrap();
    assert!(vocab.fault().is_none(), "{:?}", vocab.fault());
    rows
}

pub fn project(vocab: &Vocabulary, hidden: &[f32]) -> Vec<f32> {
    let mut logits = vec![f32::NAN; hidden.len() / vocab.model().width() * vocab.model().rows()];
    vocab.project(hidden, &mut logits).unwrap();
    assert!(vocab.fault().is_none(), "{:?}", vocab.fault());
    logits
}

/// Why a gather, a projection and a draw fail, for those that do.
pub fn refusals(model: &Model) -> [Option<String>; 3] {
    let (vocab, state) = (CPU.load(model).unwrap(), vec![1.0; model.width()]);
    let errors = [
        vocab.embed(&[0], &mut vec![0.0; model.embedding_width()]).err(),
        vocab.project(&state, &mut vec![0.0; model.rows()]).err(),
        vocab.sample(&state, &mut bookend::Sampler::default()).err(),
    ];
    errors.map(|error| error.map(|error| error.to_string()))
}

pub fn relative_error(found: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let error: f64 = found.iter().zip(expected).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum();
    (error / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()).sqrt()
}

#[track_caller]
pub fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should mention {parts:?}");
}

/// A tensor to write. Its shape is outermost first.
#[derive(Clone)]
pub struct Tensor {
    pub name: &'static str,
    pub dtype: &'static str,
    pub ggml_type: u32,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn floats(name: &'static str, shape: &[u64], values: &[f32]) -> Self {
        Tensor { name, dtype: "F32", ggml_type: 0, shape: shape.into(), bytes: bytemuck::cast_slice(values).into() }
    }
}

/// `padding` spaces follow the JSON.
pub fn safetensors_padded(tensors: &[Tensor], padding: usize) -> Vec<u8> {
    let (mut entries, mut data) = (Map::new(), Vec::<u8>::new());
    for Tensor { name, dtype, shape, bytes, .. } in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        entries.insert((*name).into(), json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }));
        data.extend(bytes);
    }
    [with_length(&(json!(entries).to_string() + &" ".repeat(padding))), data].concat()
}

pub fn safetensors(tensors: &[Tensor]) -> Vec<u8> {
    safetensors_padded(tensors, 0)
}

/// Text after its length, as both containers store it.
pub fn with_length(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn gguf_start(tensors: u64, keys: u64) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
}

/// A Llama GGUF, with more keys of type u32.
pub fn gguf(keys: &[(&str, u32)], tensors: &[Tensor]) -> Vec<u8> {
    gguf_of("llama", keys.iter().map(|&(key, value)| (key.into(), 4, value.to_le_bytes().into())).collect(), tensors)
}

/// Each key has its type and its bytes.
pub fn gguf_of(architecture: &str, keys: Vec<(String, u8, Vec<u8>)>, tensors: &[Tensor]) -> Vec<u8> {
    let stated = keys.iter().find(|(key, ..)| key == "general.alignment");
    let alignment = stated.map_or(32, |(.., bytes)| bytemuck::pod_read_unaligned::<u32>(bytes) as usize);
    let mut file = gguf_start(tensors.len() as u64, keys.len() as u64 + 1);
    file.extend([with_length("general.architecture"), vec![8, 0, 0, 0], with_length(architecture)].concat());
    for (key, kind, bytes) in keys {
        file.extend([with_length(&key), vec![kind, 0, 0, 0], bytes].concat());
    }
    let mut data = Vec::new();
    for tensor in tensors {
        data.resize(data.len().next_multiple_of(alignment), 0);
        file.extend([with_length(tensor.name), (tensor.shape.len() as u32).to_le_bytes().into()].concat());
        file.extend(tensor.shape.iter().rev().flat_map(|size| size.to_le_bytes()));
        file.extend([&tensor.ggml_type.to_le_bytes()[..], &(data.len() as u64).to_le_bytes()].concat());
        data.extend(&tensor.bytes);
    }
    file.resize(file.len().next_multiple_of(alignment), 0);
    [file, data].concat()
}

/// A protobuf field with a length.
pub fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (body, mut bytes) = (parts.concat(), vec![number << 3 | 2]);
    prost::encode_length_delimiter(body.len(), &mut bytes).unwrap();
    [bytes, body].concat()
}

pub fn text(number: u8, text: &str) -> Vec<u8> {
    field(number, &[text.as_bytes()])
}

/// A field of an ONNX graph.
pub fn node(op: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    let inputs = Vec::from_iter(inputs.iter().flat_map(|input| text(1, input)));
    field(1, &[&inputs, &text(2, output), &text(4, op)])
}

/// Another, of f32. Each size is below 128.
pub fn initializer(name: &str, shape: &[u8], values: &[f32]) -> Vec<u8> {
    let sizes = Vec::from_iter(shape.iter().flat_map(|&size| [8, size]));
    field(5, &[&sizes, &[16, 1], &text(8, name), &field(9, &[bytemuck::cast_slice(values)])])
}

/// A graph of these fields, whose output is `logits`.
pub fn onnx(fields: &[Vec<u8>]) -> Vec<u8> {
    [vec![8, 10], field(7, &[&fields.concat(), &field(12, &[&text(1, "logits")])])].concat()
}

/// A temporary folder with spaces and accents in its name.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Folder(tempfile::Builder::new().prefix("modèle à l'essai ").tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// With the files of a fixture's folder.
    pub fn like(fixture: &Path) -> Self {
        let folder = Folder::new();
        for entry in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        folder
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// A file of one tensor that starts `gap` bytes into the data. It is a hole but for `parts`, at their offsets.
    pub fn put_sparse(&self, dtype: &str, shape: [u64; 2], gap: u64, len: u64, parts: &[(u64, &[u8])]) -> PathBuf {
        use std::io::{Seek, SeekFrom, Write};
        let entry = json!({ "model.embed_tokens.weight": { "dtype": dtype, "shape": shape, "data_offsets": [gap, gap + len] } });
        let header = with_length(&entry.to_string());
        let path = self.put("model.safetensors", &header);
        let (mut file, start) = (fs::File::options().write(true).open(&path).unwrap(), header.len() as u64 + gap);
        file.set_len(start + len).unwrap();
        for (offset, bytes) in parts {
            file.seek(SeekFrom::Start(start + offset)).unwrap();
            file.write_all(bytes).unwrap();
        }
        path
    }
}
