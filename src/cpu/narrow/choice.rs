//! Which formats take these kernels. The rest are decoded and multiplied as floats, which keeps the panel kernel out of the wasm.

use super::{floats, integers, k_blocks};
use crate::cpu::panel;
use crate::cpu::project::Slab;
use crate::format::{Elements, Panels, SmallBlocks, Tuned};
use crate::simd::Vectors;
use crate::simd::simd128::Simd128;

pub(in crate::cpu) struct Choice<'a>(pub Slab<'a, Simd128, Vectors>);

impl Choice<'_> {
    fn in_integers(self) -> Vec<f32> {
        let Choice(slab) = self;
        let kernel = slab.may_round().then(|| integers::kernel(slab.head.table(), slab.states)).flatten();
        slab.by_kernel(kernel)
    }
}

impl Tuned for Choice<'_> {
    type Output = Vec<f32>;

    fn generic(self) -> Vec<f32> {
        self.0.generic()
    }

    fn elements<F: Elements>(self) -> Vec<f32> {
        let Choice(slab) = self;
        if const { F::SPEC.block_bytes == 1 } {
            return slab.elements::<F>();
        }
        let kernel = floats::kernel(slab.head.table(), slab.states);
        slab.by_kernel(kernel)
    }

    fn panels<F: Panels>(self) -> Vec<f32> {
        // These are Q4_K, Q5_K and Q6_K.
        if const { F::LEAD.is_some() && F::TAKES_BYTES } {
            let Choice(slab) = self;
            let terms = slab.may_round().then(|| panel::rounded::<_, F>(Simd128, slab.states)).flatten();
            let kernel = terms.map(|terms| k_blocks::kernel(slab.head.table().format(), terms, slab.states.len()));
            slab.by_kernel(kernel)
        } else {
            self.in_integers()
        }
    }

    fn small_blocks<F: SmallBlocks>(self) -> Vec<f32> {
        self.in_integers()
    }
}
