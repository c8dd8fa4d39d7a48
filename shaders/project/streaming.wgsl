// Small batches, bound by bandwidth. A workgroup is TEAMS teams of LANES threads. A team multiplies ROWS rows by
// TOKENS tokens: its threads take adjacent spans, so that their loads coalesce, with one load in flight for each row.
//
// Bindings: lib/table.wgsl and finish.wgsl. A multiply_*.wgsl gives `multiply`, which adds the loaded spans to the sums,
// and TOGETHER, the rows that it takes at once. With all of them, a state passes through few registers. With one, a
// state's span stays in registers while the rows take turns.

#import project/finish
#import {multiply}
#import {fold}
#constant LANES TEAMS ROWS TOKENS

const SUMS = ROWS * TOKENS;
// One slot when a team is one thread and has nothing to add up.
const SLOTS = select(TEAMS * LANES * SUMS, 1u, LANES == 1u);

var<workgroup> partials: array<f32, SLOTS>;

var<private> team_rows: array<Row, ROWS>;
var<private> loaded: array<Loaded, TOGETHER>;
var<private> tokens: array<u32, TOKENS>;
var<private> sums: array<array<f32, ROWS>, TOKENS>;

fn multiply_rows(span: u32, first_row: u32) {
    if first_row >= ROWS {
        return;
    }
    for (var r = 0u; r < TOGETHER; r++) {
        loaded[r] = load(team_rows[first_row + r], span);
    }
    multiply(span, first_row);
}

// Unrolled by hand, here and in multiply_*.wgsl: compilers leave so long a loop rolled, and then index registers by a
// variable.
fn multiply_span(span: u32) {
    multiply_rows(span, 0u * TOGETHER);
    multiply_rows(span, 1u * TOGETHER);
    multiply_rows(span, 2u * TOGETHER);
    multiply_rows(span, 3u * TOGETHER);
    multiply_rows(span, 4u * TOGETHER);
    multiply_rows(span, 5u * TOGETHER);
    multiply_rows(span, 6u * TOGETHER);
    multiply_rows(span, 7u * TOGETHER);
}

// One workgroup's rows and tokens. A barrier must come between two calls.
fn stream(group_row: u32, first_token: u32, thread: u32) {
    let lane = thread % LANES;
    let first_row = group_row + thread / LANES * ROWS;
    sums = array<array<f32, ROWS>, TOKENS>();
    for (var t = 0u; t < TOKENS; t++) {
        tokens[t] = token_address(first_token + t);
    }
    for (var r = 0u; r < ROWS; r++) {
        team_rows[r] = taken_row(first_row + r);
    }

    for (var span = lane; span < params.spans; span += LANES) {
        multiply_span(span);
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
