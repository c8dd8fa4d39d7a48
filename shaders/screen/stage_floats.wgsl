// Where the GPU has the head, probe.wgsl also stages the state for rescore.wgsl.

#import project/staged
#constant THREADS

fn stage_state(thread: u32) {
    for (var quad = thread; quad < SPANS * QUADS; quad += THREADS) {
        stage_quad(0u, quad);
    }
}
