//! The decoders, against what ggml and gguf-py decode. `tests/fixtures/make/ggml_fixtures.py` makes the fixtures.

use safetensors::SafeTensors;

use kernels::Isa;

use crate::{Format, Table};

#[test]
fn decoders_agree_with_ggml_and_gguf_py() {
    let file = SafeTensors::deserialize(include_bytes!("../../tests/fixtures/decoders.safetensors")).unwrap();
    for &format in Format::ALL.iter().filter(|format| format.spec().ggml_type.is_some()) {
        let bytes = file.tensor(&format!("{format}.bytes")).unwrap().data();
        let expected: Vec<f32> =
            bytemuck::pod_collect_to_vec(file.tensor(&format!("{format}.weights")).unwrap().data());
        assert_eq!(format.bytes_of(expected.len()), bytes.len(), "{format}");

        let mut found = vec![f32::NAN; expected.len()];
        format.decode_reference(bytes, &mut found);
        assert_eq!(found, expected, "{format}");
        let table = Table::from_bytes(bytes, format, 1, expected.len()).unwrap();
        for isa in Isa::available() {
            found.fill(f32::NAN);
            table.view(0..1).read(isa, 0, &mut found);
            assert_eq!(found, expected, "{format} on {}", isa.name());
        }
    }
}

#[test]
fn names_parse_in_either_case() {
    for &format in Format::ALL {
        assert_eq!(format.name().to_uppercase().parse::<Format>().unwrap(), format);
    }
    assert!("q9".parse::<Format>().unwrap_err().to_string().contains("q8_0"));
}
