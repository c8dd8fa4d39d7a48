// Logits for a small batch. A workgroup runs streaming.wgsl once, with the tokens along x and the rows along y.
//
// Bindings: lib/table.wgsl, finish.wgsl, logits.wgsl and take_*.wgsl.

#import project/streaming
#import project/logits

@compute @workgroup_size(TEAMS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    stream(group.y * TEAMS * ROWS, group.x * TOKENS, thread);
}
