// Plain gradient descent, for update.wgsl.

fn direction(at: u32, gradient: f32) -> f32 {
    return gradient;
}
