// The board, on which the workgroups of a sampled token tell each other what they have found so far. A workgroup may
// read any word early: that costs it time, and never changes the token. src/gpu/ops/board.rs is the twin.
//
// Binding 13: BOARD_WORDS for each state. Screened states then have their seeds, and then a copy of themselves. Last may
// come the counts of sample/count.wgsl.

// The rows that screening has scored, and the flags that say why the state needs the full scan after all.
const RESCORED = 0u;
const DOUBTS = 1u;
const VIOLATED = 1u;
const UNDECIDED = 2u;
// The key that a row's bound must reach, and the workgroups that have left their seed for it.
const THRESHOLD = 2u;
const SEEDED = 3u;
// The best key, and the key of the token whose score was asked for.
const BEST = 4u;
const SCORED = 5u;
// One more than the id of that token, if sample/aim.wgsl has named it.
const AIM = 6u;
// The key of the best seed. Against that, the most mass of the rows that screening has left out, as a float. And the
// best key of their bounds, without noise and with it.
const BEST_SEED = 7u;
const LEFT_OUT_MASS = 8u;
const LEFT_OUT_BEST = 9u;
const LEFT_OUT_NOISY = 10u;
// With a top-k of k, bucket b has the best key of the ids b, b + k and so on. So k tokens reach the least of them.
const BUCKETS = 12u;
const MOST_BUCKETS = 256u;
const BOARD_WORDS = BUCKETS + MOST_BUCKETS;

const SEED_SLOTS = 256u;

@group(0) @binding(13) var<storage, read_write> board: array<atomic<u32>>;
