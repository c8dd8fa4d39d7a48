// What the screening shaders share. They run in this order, each for all the states of a batch:
//
//     probe, scan, rescore (SEED), rescore (REST), sample/pick
//
// Where no host can ask for the full scan of a state that is in doubt, rescore (REDO) comes before the pick, and after a
// first pick if that can raise a doubt.
//
// Binding 7: Screening. kernels/src/sketch/layout.rs has the layout of a sketch.
//
// The bounds are two words for each state and row: a guess at its logit, and an upper bound. A bound of minus infinity
// is a row that cannot be had.

struct Screening {
    // The rows of this dispatch's piece, and of the whole sketch.
    piece_start: u32,
    piece_rows: u32,
    rows: u32,
    states: u32,
    // The learnt directions.
    learnt: u32,
    has_mask: u32,
    scale: f32,
    soft_cap: f32,
    // For rescore.wgsl: which pass this is, the workgroups of this dispatch, and those of all pieces.
    stage: u32,
    groups: u32,
    all_groups: u32,
}

@group(0) @binding(7) var<uniform> screening: Screening;

// The words of a probe, which kernels/src/sketch/probe.rs explains. The step is zero for a state that cannot be bounded.
const DIRECTIONS = 16u;
const TABLE_DIRECTIONS = 4u;
const AMOUNTS = 0u;
// The step, the centre, the reach and the slack.
const FACTORS = 16u;
const LEVELS = 20u;
// After those, each group of columns has 8 words of levels, and 32 to rotate in.
const GROUP_WORDS = 40u;

const BAND = 32u;
const UNITS = 32767.0;
// The lines of a band after its codes.
const SCALE_LINE = 0u;
const DEVIATION_LINE = 1u;
const NORM_LINE = 2u;
const COEFFICIENT_LINES = 3u;
const BIAS_LINE = 5u;
