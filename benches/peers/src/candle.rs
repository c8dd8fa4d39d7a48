//! `candle-worker TABLE.gguf quantized|dense`: candle's quantised product, or its plain one on an f16 table.

mod protocol;

use candle_core::quantized::{QMatMul, gguf_file};
use candle_core::{DType, Device, Module, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling};
use protocol::{Outcome, Worker, serve};

struct Candle(QMatMul, usize);

impl Worker for Candle {
    fn project(&mut self, hidden: &[f32], logits: &mut Vec<f32>) -> Outcome {
        let hidden = Tensor::from_slice(hidden, (hidden.len() / self.1, self.1), &Device::Cpu)?;
        *logits = self.0.forward(&hidden)?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?;
        Ok(())
    }

    fn sample(&mut self, hidden: &[f32], k: usize, p: f32, mask: Option<&[u32]>) -> Outcome<u32> {
        let (p, temperature) = (p.into(), 1.0);
        let sampling =
            if k == 0 { Sampling::TopP { p, temperature } } else { Sampling::TopKThenTopP { k, p, temperature } };
        let mut logits = self.0.forward(&Tensor::from_slice(hidden, (1, self.1), &Device::Cpu)?)?.flatten_all()?;
        if let Some(mask) = mask {
            let term = |id: usize| if mask[id / 32] >> (id % 32) & 1 == 1 { 0.0 } else { f32::NEG_INFINITY };
            logits = (Tensor::from_iter((0..logits.elem_count()).map(term), &Device::Cpu)? + logits)?;
        }
        Ok(LogitsProcessor::from_sampling(0, sampling).sample(&logits)?)
    }
}

fn main() -> Outcome {
    let args: Vec<_> = std::env::args().collect();
    let mut file = std::fs::File::open(&args[1])?;
    let table = gguf_file::Content::read(&mut file)?.tensor(&mut file, "token_embd.weight", &Device::Cpu)?;
    let (rows, width) = table.shape().dims2()?;
    // `QMatMul::from_qtensor` would expand a 16-bit table to f32.
    let product = if args[2] == "dense" {
        QMatMul::TensorF16(table.dequantize_f16(&Device::Cpu)?)
    } else {
        QMatMul::QTensor(table.into())
    };
    serve(Candle(product, width), "cpu", rows, width)
}
