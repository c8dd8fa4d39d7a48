// A gather into [width][token]. A workgroup takes a tile of 32 tokens by 8 quads. Its threads run along the rows to
// read, and along the tokens to write, so that both coalesce.

#import gather/rows

const SIDE = 32u;
// Odd, so that a column of the tile lies in different banks.
const PITCH = SIDE + 1u;
// Every format's quads cover each run of this many columns before they go on to the next.
const LARGEST_BLOCK = 256u;

var<workgroup> tile: array<u32, SIDE * PITCH>;
var<workgroup> ours: array<u32, SIDE>;

@compute @workgroup_size(8u * SIDE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if all(group.xy == vec2(0u)) && thread == 0u {
        put_seal(params.seal);
    }
    let first_quad = params.first_column / LARGEST_BLOCK * (LARGEST_BLOCK / 4u) + group.x * 8u;
    let line = thread / 8u;
    let token = group.y * SIDE + line;
    let read = first_quad + thread % 8u;
    let is_read = token < params.tokens && is_ours(min(token, params.tokens - 1u));
    var bits = vec4u();
    if is_read && read < SPANS * QUADS {
        bits = gathered(token, read / QUADS, read % QUADS);
    }
    let at = line * PITCH + thread % 8u * 4u;
    tile[at] = bits.x;
    tile[at + 1u] = bits.y;
    tile[at + 2u] = bits.z;
    tile[at + 3u] = bits.w;
    if thread % 8u == 0u {
        ours[line] = u32(is_read);
    }
    workgroupBarrier();

    let written = first_quad + line / 4u;
    let column = quad_column(written / QUADS, written % QUADS) + line % 4u - params.first_column;
    let four = thread % 8u * 4u + vec4(0u, 1u, 2u, 3u);
    let wanted = vec4(ours[four.x], ours[four.y], ours[four.z], ours[four.w]) != vec4(0u);
    if written < SPANS * QUADS && column < params.columns && any(wanted) {
        let places = four * PITCH + line;
        let values = vec4(tile[places.x], tile[places.y], tile[places.z], tile[places.w]);
        store_quad(params.first_value + column * params.stride + group.y * SIDE + four.x, values, wanted);
    }
}
