// Stages states as bytes, for multiply_bytes.wgsl. A thread rounds one span of one token. Each run of 16 values has a
// step of its own, where ggml has one for 32 or 256.
//
// A token is three arrays over the spans: the levels of the first run, those of the second, and then the two steps and
// the two sums of rounded values.
//
// Bindings: staged.wgsl and lib/states.wgsl.

#import project/staged
#constant THREADS

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    clear_board(id);
    if id.x >= SPANS {
        return;
    }
    let slot = id.y * SPANS * QUADS + id.x;
    var terms = vec4u();
    for (var run = 0u; run < 2u; run++) {
        var values: array<vec4f, 4>;
        // By its bits, so that a NaN is the largest and spoils the step.
        var peaks = vec4u();
        for (var quad = 0u; quad < 4u; quad++) {
            let at = staging.first_value + id.y * WIDTH + quad_column(id.x, 4u * run + quad);
            values[quad] = vec4(value(at), value(at + 1u), value(at + 2u), value(at + 3u));
            peaks = max(peaks, bitcast<vec4u>(values[quad]) & vec4(0x7FFFFFFFu));
        }
        // At least 2^-118, so that the step is a normal number.
        let peak = max(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), 9u << 23u);
        let step = bitcast<f32>(peak) / 127.0;
        var words = vec4u();
        var total = 0;
        for (var quad = 0u; quad < 4u; quad++) {
            let levels = vec4i(clamp(round(values[quad] / step), vec4(-127.0), vec4(127.0)));
            let bytes = (bitcast<vec4u>(levels) & vec4(0xFFu)) << vec4(0u, 8u, 16u, 24u);
            words = vec4(words.yzw, bytes.x | bytes.y | bytes.z | bytes.w);
            total += levels.x + levels.y + levels.z + levels.w;
        }
        staged[slot + run * SPANS] = words;
        let step_bits = select(bitcast<u32>(step), peak, peak > 0x7F800000u);
        terms = vec4(terms.y, step_bits, terms.w, bitcast<u32>(f32(total) * step));
    }
    staged[slot + 2u * SPANS] = terms;
}
