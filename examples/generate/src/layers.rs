//! A Llama's transformer layers on candle, in f32: from embedded rows to the last state after the final norm.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Linear, RmsNorm, VarBuilder, linear_no_bias, rms_norm};
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub vocab_size: usize,
    pub eos_token_id: u32,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    rms_norm_eps: f64,
    rope_theta: f32,
}

impl Config {
    fn head_width(self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

#[derive(Clone)]
struct Layer {
    norms: [RmsNorm; 2],
    /// Query, key, value and output.
    attention: [Linear; 4],
    /// Gate, up and down.
    feed_forward: [Linear; 3],
    /// The keys and the values so far, as `[head][token][column]`.
    past: Option<[Tensor; 2]>,
}

/// The layers, and their cache of one sequence. A clone shares the weights.
#[derive(Clone)]
pub struct Layers {
    config: Config,
    layers: Vec<Layer>,
    norm: RmsNorm,
    seen: usize,
}

/// What every layer needs to know of where some tokens are.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// Minus infinity where a token would see a later one.
    mask: Tensor,
}

impl Layers {
    pub fn load(config: Config, weights: &VarBuilder) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let shared = config.num_key_value_heads * config.head_width();
        let layer = |index| {
            let weights = weights.pp(format!("model.layers.{index}"));
            let norm = |name| rms_norm(width, config.rms_norm_eps, weights.pp(name));
            let linear = |from, to, name| linear_no_bias(from, to, weights.pp(format!("{name}_proj")));
            Ok(Layer {
                norms: [norm("input_layernorm")?, norm("post_attention_layernorm")?],
                attention: [
                    linear(width, width, "self_attn.q")?,
                    linear(width, shared, "self_attn.k")?,
                    linear(width, shared, "self_attn.v")?,
                    linear(width, width, "self_attn.o")?,
                ],
                feed_forward: [
                    linear(width, inner, "mlp.gate")?,
                    linear(width, inner, "mlp.up")?,
                    linear(inner, width, "mlp.down")?,
                ],
                past: None,
            })
        };
        let layers = (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?;
        Ok(Layers { config, layers, norm: rms_norm(width, config.rms_norm_eps, weights.pp("model.norm"))?, seen: 0 })
    }

    /// Takes the next rows of the sequence, as `[token][width]`, and gives the last one's state, as `[1][width]`.
    pub fn forward(&mut self, mut states: Tensor) -> Result<Tensor> {
        let count = states.dim(0)?;
        let positions = self.positions(count)?;
        for layer in &mut self.layers {
            states = (layer.attend(self.config, &layer.norms[0].forward(&states)?, &positions)? + states)?;
            let ([gate, up, down], normed) = (&layer.feed_forward, layer.norms[1].forward(&states)?);
            states = (down.forward(&(gate.forward(&normed)?.silu()? * up.forward(&normed)?)?)? + states)?;
        }
        self.seen += count;
        self.norm.forward(&states.narrow(0, count - 1, 1)?)
    }

    fn positions(&self, count: usize) -> Result<Positions> {
        let (new, pairs) = (self.seen..self.seen + count, self.config.head_width() / 2);
        let angle =
            |position: usize, pair: usize| position as f32 / self.config.rope_theta.powf(pair as f32 / pairs as f32);
        let angles = new.clone().flat_map(|position| (0..pairs).map(move |pair| angle(position, pair)));
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((count, pairs))?;
        let hidden = |position| (0..new.end).map(move |other| if other > position { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_iter(new.clone().flat_map(hidden), &Device::Cpu)?.reshape((count, new.end))?;
        Ok(Positions { cos: angles.cos()?, sin: angles.sin()?, mask })
    }
}

impl Layer {
    fn attend(&mut self, config: Config, states: &Tensor, positions: &Positions) -> Result<Tensor> {
        let ([query, key, value, output], count, width) = (&self.attention, states.dim(0)?, config.head_width());
        let heads =
            |linear: &Linear| linear.forward(states)?.reshape((count, (), width))?.transpose(0, 1)?.contiguous();
        let rotated = |linear| {
            candle_nn::rotary_emb::rope(&heads(linear)?.unsqueeze(0)?, &positions.cos, &positions.sin)?.squeeze(0)
        };
        let (mut keys, mut values) = (rotated(key)?, heads(value)?);
        if let Some([past_keys, past_values]) = &self.past {
            (keys, values) = (Tensor::cat(&[past_keys, &keys], 1)?, Tensor::cat(&[past_values, &values], 1)?);
        }
        // The query heads that share a key head go through it together.
        let (shared, all) = (config.num_key_value_heads, config.num_attention_heads);
        let scores = rotated(query)?.reshape((shared, (), width))?.matmul(&keys.t()?)? / (width as f64).sqrt();
        let scores = scores?.reshape((all, count, ()))?.broadcast_add(&positions.mask)?;
        let shares = candle_nn::ops::softmax_last_dim(&scores)?.reshape((shared, all / shared * count, ()))?;
        let mixed = shares.matmul(&values)?.reshape((all, count, width))?.transpose(0, 1)?.reshape((count, ()))?;
        self.past = Some([keys, values]);
        output.forward(&mixed)
    }
}
