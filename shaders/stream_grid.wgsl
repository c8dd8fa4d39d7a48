// Runs stream.wgsl once in each workgroup, with the tokens along x and the rows along y.

@compute @workgroup_size(TEAMS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    stream(group.y * TEAMS * ROWS, group.x * TOKENS, thread);
}
