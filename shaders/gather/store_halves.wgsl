// The gather's destination in 16 bits, at any offset and stride. Two threads may share a word, so each changes only
// its own half.

#import gather/narrow

@group(0) @binding(3) var<storage, read_write> rows: array<atomic<u32>>;

fn store_quad(at: u32, bits: vec4u, wanted: vec4<bool>) {
    let values = narrowed(bits);
    for (var i = 0u; i < 4u; i++) {
        if wanted[i] {
            let shift = (at + i) % 2u * 16u;
            atomicAnd(&rows[(at + i) / 2u], ~(0xFFFFu << shift));
            atomicOr(&rows[(at + i) / 2u], values[i] << shift);
        }
    }
}
