// The bias and the penalties on one score, all as bits. `Penalties::apply` in src/sample/settings.rs is the twin.

// `penalties` are those for repetition, frequency and presence. What is not finite stays as it is.
fn penalised(bits: u32, bias: u32, count: u32, penalties: vec3f) -> u32 {
    if !is_finite(bits) {
        return bits;
    }
    var score = bitcast<f32>(bits) + bitcast<f32>(bias);
    if count > 0u {
        score = select(score / penalties.x, score * penalties.x, score < 0.0);
        score -= penalties.y * f32(count) + penalties.z;
    }
    return select(bitcast<u32>(score), MINUS_INFINITY, bias == MINUS_INFINITY);
}
