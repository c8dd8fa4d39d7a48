// Small batches, bound by bandwidth. A workgroup is TEAMS teams of LANES threads. A team multiplies ROWS rows by
// TOKENS tokens: its threads take adjacent spans, so that their loads coalesce, with one load in flight for each row.
//
// Bindings: lib/table.wgsl and finish.wgsl. A multiply_*.wgsl adds a span to the sums.

#import project/finish
#import {multiply}
#import {fold}
#constant LANES TEAMS ROWS TOKENS

const SUMS = ROWS * TOKENS;
// One slot when a team is one thread and has nothing to add up.
const SLOTS = select(TEAMS * LANES * SUMS, 1u, LANES == 1u);

var<workgroup> partials: array<f32, SLOTS>;

var<private> loaded: array<Loaded, ROWS>;
var<private> tokens: array<u32, TOKENS>;
var<private> sums: array<array<f32, ROWS>, TOKENS>;

// One workgroup's rows and tokens. A barrier must come between two calls.
fn stream(group_row: u32, first_token: u32, thread: u32) {
    let lane = thread % LANES;
    let first_row = group_row + thread / LANES * ROWS;
    sums = array<array<f32, ROWS>, TOKENS>();
    for (var t = 0u; t < TOKENS; t++) {
        tokens[t] = token_address(first_token + t);
    }

    for (var span = lane; span < SPANS; span += LANES) {
        for (var r = 0u; r < ROWS; r++) {
            loaded[r] = load_row(first_row + r, span);
        }
        multiply(span);
    }

    if LANES == 1u {
        for (var t = 0u; t < TOKENS; t++) {
            for (var r = 0u; r < ROWS; r++) {
                store_logit(first_row + r, first_token + t, sums[t][r]);
            }
        }
    } else {
        let reach = fold_reach();
        for (var t = 0u; t < TOKENS; t++) {
            for (var r = 0u; r < ROWS; r++) {
                partials[thread * SUMS + t * ROWS + r] = fold(sums[t][r], reach);
            }
        }
        workgroupBarrier();
        // Each sum is finished by a thread of its own, which takes one barrier where a tree takes several.
        for (var i = lane; i < SUMS; i += LANES) {
            var total = 0.0;
            for (var other = 0u; other < LANES; other += reach) {
                total += partials[(thread - lane + other) * SUMS + i];
            }
            store_logit(first_row + i % ROWS, first_token + i / ROWS, total);
        }
    }
}
