// MLX3: a span is 32 codes. kernels/src/format/mlx.rs has the layout.

#import lib/packed_codes

const CODE_BITS = 3u;
