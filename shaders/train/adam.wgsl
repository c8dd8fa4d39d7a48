// Sparse Adam, for update.wgsl.
//
// Bindings 4 and 5: the two moments of each weight of the piece.

#import train/update

@group(0) @binding(4) var<storage, read_write> means: array<f32>;
@group(0) @binding(5) var<storage, read_write> squares: array<f32>;

fn direction(at: u32, gradient: f32) -> f32 {
    let mean = means[at] + (gradient - means[at]) * params.mean_share;
    let square = squares[at] + (gradient * gradient - squares[at]) * params.square_share;
    means[at] = mean;
    squares[at] = square;
    return mean / (sqrt(square) + params.epsilon);
}
