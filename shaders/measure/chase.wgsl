// Measures the latency of memory. One thread reads random words, each at an address that needs the one before.
//
// Binding 0: random bytes. Binding 2: the number of reads, and a seed. Binding 3: the last word.

@group(0) @binding(0) var<storage, read> table: array<u32>;
@group(0) @binding(2) var<storage, read> request: array<u32>;
@group(0) @binding(3) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(1)
fn main() {
    let shift = 32u - firstLeadingBit(arrayLength(&table));
    let reads = request[0];
    var word = request[1];
    for (var read = 0u; read < reads; read++) {
        // The count keeps the walk from closing into a short cycle.
        word = table[((word + read) * 0x9E3779B9u) >> shift];
    }
    words[0] = word;
}
