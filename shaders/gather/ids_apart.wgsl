// The gather's ids, in another buffer than its rows.

@group(0) @binding(2) var<storage, read> ids: array<u32>;
