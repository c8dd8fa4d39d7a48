//! The GGUF and safetensors parsers, which the first bytes choose between.
#![no_main]

mod exercise;

/// Lets MLX tables through.
const CONFIG: &[u8] = br#"{"quantization": {"bits": 4, "group_size": 64}}"#;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = bookend::Model::from_file_bytes(bytes.to_vec(), Some(CONFIG)) {
        exercise::exercise(&model);
    }
});
