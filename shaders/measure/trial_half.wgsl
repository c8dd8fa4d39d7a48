// Checks whether `unpack2x16float` keeps subnormals on this device.
// One workgroup. Binding 3: a word for each thread, which starts as 0 and is set to 1 where it does.

#constant THREADS

@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    // The loaded zero keeps the compiler from working out the answer itself.
    let steps = vec2(thread + 1u, 1023u - thread) + words[thread];
    let halves = unpack2x16float(steps.x | (steps.y << 16u));
    // Compilers fold the conversion into a product, and into a sum of products, as other instructions.
    let factor = 0x1p24f + f32(words[thread]);
    let summed = fma(halves.x, factor, fma(halves.y, factor, f32(thread)));
    words[thread] = u32(all(halves * 0x1p24f == vec2f(steps)) && summed == f32(1024u + thread));
}
