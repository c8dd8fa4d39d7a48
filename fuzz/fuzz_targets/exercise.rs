//! Whatever opens must also run.

use bookend::{Device, Engine, Format, Model, Options};

pub fn exercise(model: &Model) {
    let vocab = Engine::new(Options::default().device(Device::Cpu).threads(1)).unwrap().load(model).unwrap();
    if let Ok(table) = model.embedding().map(bookend::Embedding::table) {
        vocab.embed(&[table.rows() as u32 - 1], &mut vec![0.0; model.width()]).unwrap();
        if let Ok(compressed) = table.compress(Format::SFP) {
            assert_eq!(compressed.rows(), table.rows());
        }
    }
    if model.head().is_ok() {
        vocab.project(&vec![1.0; model.width()], &mut vec![0.0; model.rows()]).unwrap();
    }
}
