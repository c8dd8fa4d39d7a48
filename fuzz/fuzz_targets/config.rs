//! The reader of config.json, beside a plain, an FP8 and an MLX checkpoint.
#![no_main]

mod exercise;

const FILES: [&[u8]; 3] = [
    include_bytes!("../../tests/fixtures/families/granite/model.safetensors"),
    include_bytes!("../../tests/fixtures/scaled/fp8-blocks/model.safetensors"),
    include_bytes!("../../tests/fixtures/scaled/mlx-4-and-8/model.safetensors"),
];

libfuzzer_sys::fuzz_target!(|config: &[u8]| {
    for model in FILES.into_iter().flat_map(|file| bookend::Model::from_file_bytes(file, Some(config))) {
        exercise::exercise(&model);
    }
});
