// How a workgroup of THREADS threads turns the logits of a block into its header and entries. It lists only the tokens
// that the board does not rule out, so after the first few blocks there are next to none to sort.
//
// The importer gives THREADS, and for each row of the block `block_logit(state, row)`, as bits, and `block_id(row)`,
// which rises with the row.
//
// Bindings: requests.wgsl, scores.wgsl, blocks.wgsl and lib/board.wgsl.

#import sample/blocks
#import sample/scores

// Partial sums of the block's mass.
const MASS_SHARES = 8u;

// By row.
var<workgroup> row_keys: array<u32, BLOCK_ROWS>;
var<workgroup> row_masses: array<f32, BLOCK_ROWS>;
// By row for a draw among all tokens, and otherwise by slot.
var<workgroup> noisy_keys: array<u32, BLOCK_ROWS>;
// The rows that pass the floor, in any order.
var<workgroup> passers: array<u32, BLOCK_ROWS>;
// By slot: the same rows best first, and their weights.
var<workgroup> slot_rows: array<u32, BLOCK_ROWS>;
var<workgroup> slot_masses: array<f32, BLOCK_ROWS>;
var<workgroup> mass_shares: array<f32, MASS_SHARES>;

var<workgroup> best_key: atomic<u32>;
var<workgroup> best_row: atomic<u32>;
var<workgroup> noisiest_key: atomic<u32>;
var<workgroup> noisiest_row: atomic<u32>;
var<workgroup> least_bucket: atomic<u32>;
var<workgroup> passed: atomic<u32>;
var<workgroup> best_elsewhere: u32;

fn draws_among_all(state: u32) -> bool {
    return requests[state].want == WANT_DRAW && requests[state].depth == 0u && requests[state].temperature > 0.0;
}

fn bucket_count(state: u32) -> u32 {
    let count = requests[state].count;
    return select(0u, count, requests[state].depth > 0u && count <= MOST_BUCKETS);
}

fn start_block(state: u32) {
    atomicStore(&best_key, NO_KEY);
    atomicStore(&best_row, NONE);
    atomicStore(&noisiest_key, NO_KEY);
    atomicStore(&noisiest_row, NONE);
    atomicStore(&least_bucket, select(NONE, NO_KEY, bucket_count(state) == 0u));
    atomicStore(&passed, 0u);
    best_elsewhere = atomicLoad(&board[state * BOARD_WORDS + BEST]);
}

// Finds each row's key, the best of them, and what the board says.
fn score_rows(state: u32, rows: u32, thread: u32) {
    var best = NO_KEY;
    for (var row = thread; row < rows; row += THREADS) {
        let id = block_id(row);
        let key = key_of(score_bits(state, id, block_logit(state, row)));
        row_keys[row] = key;
        best = max(best, key);
        if draws_among_all(state) {
            let noisy = noisy_key(state, key, id);
            noisy_keys[row] = noisy;
            atomicMax(&noisiest_key, noisy);
        }
        if requests[state].want == WANT_SCORE && id == requests[state].count {
            atomicStore(&board[state * BOARD_WORDS + SCORED], key);
        }
    }
    atomicMax(&best_key, best);
    for (var bucket = thread; bucket < bucket_count(state); bucket += THREADS) {
        atomicMin(&least_bucket, atomicLoad(&board[state * BOARD_WORDS + BUCKETS + bucket]));
    }
}

// Finds the first rows that have the best keys, and the rows that pass the floor.
fn sift_rows(state: u32, rows: u32, thread: u32) {
    let best = atomicLoad(&best_key);
    let by_reach = least_within(max(best, best_elsewhere), requests[state].listed_reach);
    let floor = max(atomicLoad(&least_bucket), by_reach);
    for (var row = thread; row < rows; row += THREADS) {
        let key = row_keys[row];
        if key == best {
            atomicMin(&best_row, row);
        }
        if draws_among_all(state) && noisy_keys[row] == atomicLoad(&noisiest_key) {
            atomicMin(&noisiest_row, row);
        }
        if requests[state].weighs_all != 0u {
            row_masses[row] = weight(state, key, best);
        }
        if requests[state].depth > 0u && key >= floor {
            passers[atomicAdd(&passed, 1u)] = row;
        }
    }
}

// A row's slot is the number of rows that outrank it.
fn sort_passers(state: u32, count: u32, thread: u32) {
    for (var at = thread; at < count; at += THREADS) {
        let row = passers[at];
        let key = row_keys[row];
        var slot = 0u;
        for (var other = 0u; other < count; other++) {
            let rival = passers[other];
            let rival_key = row_keys[rival];
            slot += u32(rival_key > key || (rival_key == key && rival < row));
        }
        if slot < requests[state].depth {
            slot_rows[slot] = row;
            slot_masses[slot] = weight(state, key, atomicLoad(&best_key));
            noisy_keys[slot] = noisy_key(state, key, block_id(row));
        }
    }
}

fn add_masses(state: u32, rows: u32, share: u32) {
    var mass = 0.0;
    if requests[state].weighs_all != 0u {
        for (var row = share; row < rows; row += MASS_SHARES) {
            mass += row_masses[row];
        }
    }
    mass_shares[share] = mass;
}

fn put_entries(state: u32, block: u32, entries: u32, thread: u32) {
    for (var slot = thread; slot < entries; slot += THREADS) {
        var mass = 0.0;
        var winner = 0u;
        for (var earlier = 0u; earlier <= slot; earlier++) {
            mass += slot_masses[earlier];
            let ties = noisy_keys[earlier] == noisy_keys[winner] && slot_rows[earlier] < slot_rows[winner];
            winner = select(winner, earlier, ties || noisy_keys[earlier] > noisy_keys[winner]);
        }
        let row = slot_rows[slot];
        blocks[entry_index(state, block, slot)] = Entry(row_keys[row], block_id(row), mass, winner);
    }
}

// Also tells the other workgroups of the block's best key.
fn put_header(state: u32, block: u32, entries: u32) {
    var header = Entry(atomicLoad(&best_key), block_id(atomicLoad(&best_row)), 0.0, entries);
    for (var share = 0u; share < MASS_SHARES; share++) {
        header.mass += mass_shares[share];
    }
    if draws_among_all(state) && header.key != NO_KEY {
        let row = atomicLoad(&noisiest_row);
        blocks[entry_index(state, block, 0u)] = Entry(row_keys[row], block_id(row), 0.0, 0u);
        header.link = 1u;
    }
    blocks[header_index(state, block)] = header;
    if header.key > best_elsewhere {
        atomicMax(&board[state * BOARD_WORDS + BEST], header.key);
    }
    if bucket_count(state) > 0u {
        atomicMax(&board[state * BOARD_WORDS + BUCKETS + block % bucket_count(state)], header.key);
    }
}

// The block has one row or more. Every thread calls this; it starts with a barrier, so the logits may be just written.
fn rank_block(state: u32, block: u32, rows: u32, thread: u32) {
    if thread == 0u {
        start_block(state);
    }
    workgroupBarrier();
    score_rows(state, rows, thread);
    workgroupBarrier();
    sift_rows(state, rows, thread);
    workgroupBarrier();
    let count = atomicLoad(&passed);
    sort_passers(state, count, thread);
    if thread < MASS_SHARES {
        add_masses(state, rows, thread);
    }
    workgroupBarrier();
    let entries = min(count, requests[state].depth);
    put_entries(state, block, entries, thread);
    if thread == 0u {
        put_header(state, block, entries);
    }
}
