// The baseline of benches/coalescing.rs: a thread copies a whole row, so adjacent threads read and write far apart.

@group(0) @binding(0) var<storage, read> table: array<f32>;
@group(0) @binding(1) var<storage, read> ids: array<u32>;
@group(0) @binding(2) var<storage, read_write> rows: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x < arrayLength(&ids) {
        let first = ids[thread.x] * WIDTH;
        for (var column = 0u; column < WIDTH; column++) {
            rows[thread.x * WIDTH + column] = table[first + column];
        }
    }
}
