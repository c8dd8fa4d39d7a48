// States rounded to bytes, for lib/byte_products.wgsl. Each run of 16 values has a step of its own, where ggml has one
// for 32 or 256. A token is three arrays over the spans, one for each field of `Levels`.

#import project/staged
#import lib/codes

const STAGED_PARTS = SPANS;

fn stage_part(token: u32, span: u32) {
    let slot = token * TOKEN_SLOTS + span;
    var terms = vec4u();
    for (var run = 0u; run < 2u; run++) {
        var values: array<vec4f, 4>;
        // By its bits, so that a NaN is the largest and spoils the step.
        var peaks = vec4u();
        for (var word = 0u; word < 4u; word++) {
            values[word] = values_at(token, code_columns(span, 4u * run + word));
            peaks = max(peaks, bitcast<vec4u>(values[word]) & vec4(0x7FFFFFFFu));
        }
        // At least 2^-118, so that the step is a normal number.
        let peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 9u << 23u);
        let step = bitcast<f32>(peak) / 127.0;
        var words = vec4u();
        var total = 0;
        for (var word = 0u; word < 4u; word++) {
            let levels = vec4i(clamp(round(values[word] / step), vec4(-127.0), vec4(127.0)));
            let bytes = (bitcast<vec4u>(levels) & vec4(0xFFu)) << vec4(0u, 8u, 16u, 24u);
            words = vec4(words.yzw, bytes.x | bytes.y | bytes.z | bytes.w);
            total += levels.x + levels.y + levels.z + levels.w;
        }
        staged[slot + run * SPANS] = words;
        let step_bits = select(bitcast<u32>(step), peak, peak > 0x7F800000u);
        let term = select(bitcast<u32>(-i32(ZERO) * total), bitcast<u32>(f32(total) * step), HAS_MINS);
        terms = vec4(terms.y, step_bits, terms.w, term);
    }
    staged[slot + 2u * SPANS] = terms;
}
