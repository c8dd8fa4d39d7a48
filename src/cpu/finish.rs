//! From dot products to final logits. `shaders/project/finish.wgsl` is the twin.

use crate::table::Head;

/// Applies the head's scale, their bias and the soft-cap to the products of some rows with a state that was in units of `step`.
#[inline(always)]
pub(super) fn finish(head: &Head, bias: Option<&[f32]>, step: f32, logits: &mut [f32]) {
    let scale = head.scale();
    for logit in logits.iter_mut() {
        *logit = *logit * step * scale;
    }
    if let Some(bias) = bias {
        for (logit, bias) in logits.iter_mut().zip(bias) {
            *logit += bias;
        }
    }
    if let Some(cap) = head.soft_cap() {
        for logit in logits.iter_mut() {
            *logit = cap * tanh(*logit / cap);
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
