// The same products as products_bytes.wgsl, in f32, for GPUs that multiply integers slowly. They are exact: a thread
// has at most 8192 columns, so its sums of codes up to 15 times levels up to 128 stay below 2^24.

#import {widen}

alias Sums = vec4f;

fn add_row(sum: f32, word: u32, levels: vec4f) -> f32 {
    let codes = widen(word);
    return fma(codes.w, levels.w, fma(codes.z, levels.z, fma(codes.y, levels.y, fma(codes.x, levels.x, sum))));
}

fn add_products(sums: Sums, codes: vec4u, levels: u32) -> Sums {
    // Flipping the sign bit adds 128.
    let wide = fma(widen(levels ^ 0x80808080u), vec4(CODE_UNIT), vec4(-128.0));
    return vec4(
        add_row(sums.x, codes.x, wide),
        add_row(sums.y, codes.y, wide),
        add_row(sums.z, codes.z, wide),
        add_row(sums.w, codes.w, wide),
    );
}

fn as_integers(sums: Sums) -> vec4i {
    return vec4i(sums * CODE_UNIT);
}
