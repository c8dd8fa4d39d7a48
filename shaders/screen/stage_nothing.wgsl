// Where the host rescores, probe.wgsl stages nothing.

fn stage_state(state: u32, thread: u32) {}
