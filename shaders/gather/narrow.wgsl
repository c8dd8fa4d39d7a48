// The bits of f32 values as f16, or with BRAIN as bf16, to nearest even. `pack2x16float` may round any way, and may
// flush or saturate. kernels/src/simd/narrow.rs is the twin.

#constant BRAIN

fn round_off(bits: vec4u, count: vec4u) -> vec4u {
    return (bits + (vec4(1u) << (count - 1u)) - 1u + ((bits >> count) & vec4(1u))) >> count;
}

fn narrowed(bits: vec4u) -> vec4u {
    let magnitude = bits & vec4(0x7FFFFFFFu);
    let is_nan = magnitude > vec4(0x7F800000u);
    if BRAIN != 0u {
        return select(round_off(bits, vec4(16u)), (bits >> vec4(16u)) | vec4(0x40u), is_nan);
    }
    let exponent = magnitude >> vec4(23u);
    let subnormal = round_off((magnitude & vec4(0x7FFFFFu)) | vec4(0x800000u), 126u - clamp(exponent, vec4(101u), vec4(112u)));
    let normal = min(round_off(magnitude - 0x38000000u, vec4(13u)), vec4(0x7C00u));
    let nan = ((magnitude >> vec4(13u)) & vec4(0x3FFu)) | vec4(0x7E00u);
    return select(select(normal, subnormal, exponent < vec4(113u)), nan, is_nan) | ((bits >> vec4(16u)) & vec4(0x8000u));
}
