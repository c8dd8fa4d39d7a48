// Where the host rescores, probe.wgsl stages nothing.

fn stage_state(thread: u32) {}
