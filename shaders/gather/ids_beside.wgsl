// The gather's ids, in the same buffer as its rows. They are never written, but wgpu needs both to be bound alike.

@group(0) @binding(2) var<storage, read_write> ids: array<u32>;
