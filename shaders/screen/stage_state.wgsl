// Where the GPU has the head, probe.wgsl also stages the state for rescore.wgsl.

#import {staging}
#constant THREADS

fn stage_state(state: u32, thread: u32) {
    for (var part = thread; part < STAGED_PARTS; part += THREADS) {
        stage_part(state, part);
    }
}
