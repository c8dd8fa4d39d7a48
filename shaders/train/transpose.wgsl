// From [width][token] to [token][width]. A workgroup takes a tile of 32 by 32, so that reads and writes both coalesce.
//
// Binding 1: Transposing. 2: the source. 3: the destination.

#constant THREADS

struct Transposing {
    tokens: u32,
    width: u32,
}

const SIDE = 32u;
// Odd, so that a column of the tile lies in different banks.
const PITCH = SIDE + 1u;

@group(0) @binding(1) var<uniform> params: Transposing;
@group(0) @binding(2) var<storage, read> source: array<u32>;
@group(0) @binding(3) var<storage, read_write> destination: array<u32>;

var<workgroup> tile: array<u32, SIDE * PITCH>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = group.xy * SIDE;
    let lane = thread % SIDE;
    for (var line = thread / SIDE; line < SIDE; line += THREADS / SIDE) {
        if first.x + line < params.width && first.y + lane < params.tokens {
            tile[line * PITCH + lane] = source[(first.x + line) * params.tokens + first.y + lane];
        }
    }
    workgroupBarrier();
    for (var line = thread / SIDE; line < SIDE; line += THREADS / SIDE) {
        if first.y + line < params.tokens && first.x + lane < params.width {
            destination[(first.y + line) * params.width + first.x + lane] = tile[lane * PITCH + line];
        }
    }
}
