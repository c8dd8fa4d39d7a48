//! Whatever opens must also run.

use bookend::{Device, Engine, Format, Model, Options};

pub fn exercise(model: &Model) {
    let vocab = Engine::new(Options::default().device(Device::Cpu).threads(1)).unwrap().load(model).unwrap();
    let table = model.embedding().unwrap().table();
    vocab.embed(&[table.rows() as u32 - 1], &mut vec![0.0; model.width()]).unwrap();
    if model.head().is_ok() {
        vocab.project(&vec![1.0; model.width()], &mut vec![0.0; model.rows()]).unwrap();
    }
    if let Ok(compressed) = table.compress(Format::SFP) {
        assert_eq!(compressed.rows(), table.rows());
    }
}
