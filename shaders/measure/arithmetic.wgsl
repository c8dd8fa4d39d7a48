// Measures the arithmetic rate. Each thread does TURNS turns of 64 multiply-adds, in 32 chains that wait for no other.
//
// Binding 3: a word that the compiler cannot know, and that keeps the sums from being optimised away.

#constant THREADS TURNS

@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let factor = vec4(0.999 + f32((words[0] + id.x) & 1u) * 1e-4);
    let term = factor * vec4(0.1, 0.2, 0.3, 0.4);
    var sums = array(term, term + 1.0, term + 2.0, term + 3.0, term + 4.0, term + 5.0, term + 6.0, term + 7.0);
    for (var turn = 0u; turn < TURNS; turn++) {
        for (var i = 0u; i < 8u; i++) {
            sums[i] = fma(fma(sums[i], factor, term), factor, term);
        }
    }
    if dot(sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7], term) < 0.0 {
        words[0] = id.x;
    }
}
