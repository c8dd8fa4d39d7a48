//! Whatever opens must also run, or be refused as its warnings say.

use bookend::{Device, Engine, Format, Model, Options};

pub fn exercise(model: &Model) {
    let vocab = Engine::new(Options::default().device(Device::Cpu).threads(1)).unwrap().load(model).unwrap();
    let check = |outcome: bookend::Result<()>| {
        if let Err(error) = outcome {
            assert!(model.warnings().contains(&error.to_string()), "{error}");
        }
    };
    if let Ok(table) = model.embedding().map(bookend::Embedding::table) {
        check(vocab.embed(&[table.rows() as u32 - 1], &mut vec![0.0; model.embedding_width()]));
        if let Ok(compressed) = table.compress(Format::SFP) {
            assert_eq!(compressed.rows(), table.rows());
        }
    }
    if model.head().is_ok() {
        check(vocab.project(&vec![1.0; model.width()], &mut vec![0.0; model.rows()]));
    }
}
