// The three roles of a cooperative matrix in matrices.wgsl, at 8 x 8.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 8u;

alias States = coop_mat8x8<f16, A>;
alias Weights = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
