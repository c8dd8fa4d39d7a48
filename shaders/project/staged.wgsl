// Hidden states in the order in which a projection kernel reads them, so that its loads are aligned and coalesced
// whatever the format, the width and the caller's offset.
//
// Binding 3: the staged states, padded with zeros to whole spans. 13: lib/board.wgsl.

#import lib/board
#import lib/states
#import lib/table
#constant THREADS

@group(0) @binding(3) var<storage, read_write> staged: array<vec4u>;

// Copies one of a token's SPANS * QUADS quads, as it is.
fn stage_quad(token: u32, index: u32) {
    let span = index / QUADS;
    let quad = index % QUADS;
    let columns = quad_column(span, quad) + vec4(0u, 1u, 2u, 3u);
    let at = staging.first_value + token * WIDTH + min(columns, vec4(WIDTH - 1u));
    let values = vec4(value(at.x), value(at.y), value(at.z), value(at.w));
    let slot = token * SPANS * QUADS + span * staging.span_stride + quad * staging.quad_stride;
    staged[slot] = bitcast<vec4u>(select(vec4f(), values, columns < vec4(WIDTH)));
}

// The first workgroup of each token does it, which saves a token a command.
fn clear_board(id: vec3u) {
    if staging.clears_board != 0u && id.x < THREADS {
        for (var at = id.x; at < BOARD_WORDS; at += THREADS) {
            atomicStore(&board[id.y * BOARD_WORDS + at], 0u);
        }
    }
}
