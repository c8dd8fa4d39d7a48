//! What a pass over a sketch reads.

/// What a screened call reads before it rescores.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub sketch_bytes: u64,
    /// The rows that its full scan would read instead.
    pub allowed_rows: usize,
}
