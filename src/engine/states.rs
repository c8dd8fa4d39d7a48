//! Hidden states of 16 bits in host memory.

use std::borrow::Cow;
use std::ops::Deref;

use crate::lookup::Value;
use kernels::format::Format;

/// Hidden states in f32, f16 or bf16, which any call on host memory takes in place of `&[f32]`.
///
/// The kernels sum in f32, so 16-bit values are widened here, exactly. f32 values are not copied.
///
/// ```
/// use bookend::half::bf16;
/// use bookend::{Engine, Head, Model, Options, Sampler, Sampling, States, Table};
///
/// let model = Model::from_tables(None, Some(Head::new(Table::from_f32([1.0, 4.0, -2.0], 3, 1)?)))?;
/// let vocab = Engine::new(Options::default())?.load(&model)?;
/// let hidden = [bf16::from_f32(-1.5)];
///
/// let mut logits = [0.0; 3];
/// vocab.project(&States::new(&hidden), &mut logits)?;
/// assert_eq!(logits, [-1.5, -6.0, 3.0]);
/// assert_eq!(vocab.sample(&States::new(&hidden), &mut Sampler::new(Sampling::greedy())?)?, 2);
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct States<'a>(Cow<'a, [f32]>);

impl<'a> States<'a> {
    /// `values` are `[state][width]`.
    pub fn new<T: Value>(values: &'a [T]) -> Self {
        use half::slice::HalfFloatSliceExt;
        States(match T::FORMAT {
            Format::F16 => bytemuck::cast_slice::<T, half::f16>(values).to_f32_vec().into(),
            Format::BF16 => bytemuck::cast_slice::<T, half::bf16>(values).to_f32_vec().into(),
            _ => bytemuck::cast_slice::<T, f32>(values).into(),
        })
    }
}

impl Deref for States<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0
    }
}
