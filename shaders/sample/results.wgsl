// The words of a state's result, which pick.wgsl writes. Its entries are an id and a score each.

const RESULT_COUNT = 0u;
const RESULT_BEST = 1u;
const RESULT_MASS = 2u;
const RESULT_RESCORED = 3u;
const RESULT_DOUBTS = 4u;
const RESULT_ENTRIES = 5u;
