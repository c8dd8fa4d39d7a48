// The three roles of a cooperative matrix in matrices.wgsl, at 16 x 16.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 16u;

alias States = coop_mat16x16<f16, A>;
alias Weights = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
