// Stages states as they are. A workgroup copies THREADS quads of one token.
//
// Bindings: staged.wgsl and lib/states.wgsl.

#import project/staged
#constant THREADS

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    clear_board(id);
    if id.x < SPANS * QUADS {
        stage_quad(id.y, id.x);
    }
}
