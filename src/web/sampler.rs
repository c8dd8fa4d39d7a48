//! Samplers, and their settings as the package writes them.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Deserialize;
use wasm_bindgen::prelude::*;

use super::parsed;
use crate::error::{Result, error};
use crate::model::settings::float_of;
use crate::{Sampler, Sampling};

/// The seed and the biases are text, as JSON's numbers hold neither 64 bits nor minus infinity.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Settings {
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    penalty_window: Option<usize>,
    seed: String,
    logit_bias: Vec<(u32, String)>,
}

impl Settings {
    pub fn sampling(&self) -> Result<Sampling> {
        let seed = self
            .seed
            .parse()
            .map_err(|_| error!(Input, "the seed is {}; it must be a whole number from 0 to 2^64 - 1", self.seed))?;
        let mut sampling = Sampling::default().seed(seed);
        type Setter = fn(Sampling, f32) -> Sampling;
        let numbers: [(_, Setter); 6] = [
            (self.temperature, Sampling::temperature),
            (self.top_p, Sampling::top_p),
            (self.min_p, Sampling::min_p),
            (self.repetition_penalty, Sampling::repetition_penalty),
            (self.frequency_penalty, Sampling::frequency_penalty),
            (self.presence_penalty, Sampling::presence_penalty),
        ];
        for (value, set) in numbers {
            sampling = value.into_iter().fold(sampling, set);
        }
        sampling = self.top_k.into_iter().fold(sampling, Sampling::top_k);
        sampling = self.penalty_window.into_iter().fold(sampling, Sampling::penalty_window);
        Ok(self.logit_bias.iter().fold(sampling, |sampling, (id, bias)| {
            sampling.bias(*id, float_of(bias).map_or(f32::NAN, |bias| bias as f32))
        }))
    }
}

#[wasm_bindgen]
#[derive(Clone)]
pub struct RawSampler(pub(super) Rc<RefCell<Sampler>>);

#[wasm_bindgen]
impl RawSampler {
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &str) -> Result<RawSampler> {
        let sampler = Sampler::new(parsed::<Settings>("the sampling settings", settings)?.sampling()?)?;
        Ok(RawSampler(Rc::new(sampler.into())))
    }

    /// Another handle on the same sampler, for a call that uses its arguments up.
    pub fn share(&self) -> RawSampler {
        self.clone()
    }

    pub fn copy(&self) -> RawSampler {
        RawSampler(Rc::new((*self.0).clone()))
    }

    #[wasm_bindgen(js_name = setMask)]
    pub fn set_mask(&self, mask: Option<Vec<u32>>) -> Result<()> {
        self.0.borrow_mut().set_mask(mask.as_deref())
    }

    pub fn observe(&self, ids: &[u32]) {
        self.0.borrow_mut().observe(ids);
    }

    pub fn step(&self) -> f64 {
        self.0.borrow().step() as f64
    }
}

impl RawSampler {
    /// Ends the step that a copy has taken. Only a GPU may know its token.
    pub(super) fn advance(&self, drawn: &[u32]) {
        let mut sampler = self.0.borrow_mut();
        let next = sampler.step().wrapping_add(1);
        sampler.observe(drawn);
        sampler.set_step(next);
    }
}

/// Calls work on copies, as the page may run while they wait.
pub(super) fn copies(samplers: &[RawSampler]) -> Vec<Sampler> {
    samplers.iter().map(|sampler| sampler.0.borrow().clone()).collect()
}
