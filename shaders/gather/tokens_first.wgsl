// A gather into [token][width]. A workgroup takes THREADS quads. Threads run across the width and then on to the next
// token, so that reads and writes both coalesce however narrow the table is.

#import gather/rows
#constant THREADS

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    if thread.x == 0u {
        put_seal(params.seal);
    }
    let token = thread.x / (SPANS * QUADS);
    let span = thread.x % (SPANS * QUADS) / QUADS;
    let quad = thread.x % QUADS;
    let column = quad_column(span, quad);
    if token < params.tokens && column < WIDTH && is_ours(token) {
        let wanted = column + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH);
        store_quad(params.first_value + token * params.stride + column, gathered(token, span, quad), wanted);
    }
}
