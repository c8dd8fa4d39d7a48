//! From dot products to final logits. `shaders/project/finish.wgsl` is the twin.

/// Covers the rounding of the bias and the soft-cap, as a share of a logit.
pub(crate) const FINISHING: f32 = 2e-6;

/// What a head does to the products of some rows: `cap * tanh((scale * product + bias) / cap)`.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    pub scale: f32,
    /// One for each of the rows.
    pub bias: Option<&'a [f32]>,
    pub soft_cap: Option<f32>,
}

impl Finish<'_> {
    /// The products lack a factor of `unit`.
    #[inline(always)]
    pub(crate) fn apply(self, unit: f32, logits: &mut [f32]) {
        for logit in logits.iter_mut() {
            *logit = *logit * unit * self.scale;
        }
        if let Some(bias) = self.bias {
            for (logit, bias) in logits.iter_mut().zip(bias) {
                *logit += bias;
            }
        }
        if let Some(cap) = self.soft_cap {
            for logit in logits.iter_mut() {
                *logit = cap * tanh(*logit / cap);
            }
        }
    }
}

/// From here on, tanh rounds to one in f32.
const SATURATED: f32 = 9.1;

/// Lambert's continued fraction for tanh(x / 8), and three doublings. Unlike the library's, it vectorises.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    let y = x * 0.125;
    let z = y * y;
    let mut t = y * (945.0 + z * (105.0 + z)) / (945.0 + z * (420.0 + z * 15.0));
    for _ in 0..3 {
        t = 2.0 * t / (1.0 + t * t);
    }
    if x.abs() >= SATURATED { 1f32.copysign(x) } else { t.clamp(-1.0, 1.0) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tanh_is_close_at_every_magnitude() {
        for x in (-4000..1000).map(|i| 1.01f32.powi(i)).flat_map(|x| [x, -x]).chain([f32::INFINITY]) {
            let (found, expected) = (f64::from(super::tanh(x)), f64::from(x).tanh());
            assert!((found - expected).abs() <= 5e-7 * expected.abs(), "tanh({x}) gave {found}");
        }
        assert!(super::tanh(f32::NAN).is_nan());
    }
}
