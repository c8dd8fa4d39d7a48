// Without subgroups, every thread's sum goes through workgroup memory.

fn fold_reach() -> u32 {
    return 1u;
}

fn fold(value: f32, reach: u32) -> f32 {
    return value;
}
