// Scores exactly the rows that the bounds leave, through project/streaming.wgsl, so that their sums are the full
// scan's. src/cpu/sift.rs is the twin.
//
// A workgroup looks at some rows of a piece, a whole grid apart, as likely tokens have adjacent ids. By the stage, it
// scores:
//   SEED  its best guess, as a seed; the last workgroup to finish makes the threshold from the seeds
//   SIFT  those whose bound reaches the threshold, and ranks them as a block
//   REDO  all, if any row has passed its bound, and otherwise none
//
// Binding 6: the bounds. And lib/table.wgsl, project/finish.wgsl, screening.wgsl and sample/ranking.wgsl.

#import project/streaming
#import sample/ranking
#import screen/screening

const THREADS = TEAMS * LANES;

const SEED = 0u;
const SIFT = 1u;
const REDO = 2u;

@group(0) @binding(6) var<storage, read> bounds: array<vec2u>;

// The workgroup's rows that it scores, and the logits of all.
var<workgroup> list: array<u32, BLOCK_ROWS>;
var<workgroup> block_logits: array<u32, BLOCK_ROWS>;
var<workgroup> listed: atomic<u32>;
var<workgroup> best_guess: atomic<u32>;
var<workgroup> seeds: array<u32, SEED_SLOTS>;
// What one thread tells the others, where a barrier depends on it.
var<workgroup> told: u32;

var<private> taken: u32;
var<private> own_group: u32;

// The row of the piece that one of the workgroup's rows is.
fn spread_row(row: u32) -> u32 {
    return own_group + row * screening.groups;
}

fn piece_row(row: u32) -> u32 {
    return spread_row(list[row]);
}

fn taken_rows() -> u32 {
    return taken;
}

fn block_logit(state: u32, row: u32) -> u32 {
    return block_logits[row];
}

fn block_id(row: u32) -> u32 {
    return selection.first_id + screening.piece_start + spread_row(row);
}

fn guess_and_bound(row: u32) -> vec2u {
    return bounds[screening.piece_start + spread_row(row)];
}

// The key of a logit's score, with the noise that the goal counts.
fn goal_key(row: u32, logit: u32) -> u32 {
    let key = key_of(score_bits(0u, block_id(row), logit));
    if screening.has_noise == 0u {
        return key;
    }
    return noisy_key(0u, key, block_id(row));
}

fn put_logit(at: u32, token: u32, logit: f32) {
    let row = list[at];
    let bits = bitcast<u32>(logit);
    let bound = guess_and_bound(row).y;
    if screening.stage != REDO && key_of(bits) > key_of(bound) && is_finite(bound) {
        atomicStore(&board[VIOLATED], 1u);
    }
    if screening.stage != SEED {
        block_logits[row] = bits;
    } else if goal_key(row, bits) < INFINITE_KEY {
        atomicMax(&board[SEEDS + (params.first_block + own_group) % SEED_SLOTS], goal_key(row, bits));
    }
}

// Lists this thread's rows, or for SEED gives its best one and that row's key.
fn look(rows: u32, thread: u32) -> vec2u {
    let threshold = max(atomicLoad(&board[THRESHOLD]), LEAST_KEY);
    var best = vec2(0u, NO_KEY);
    for (var row = thread; row < rows; row += THREADS) {
        let both = guess_and_bound(row);
        let key = goal_key(row, select(both.y, both.x, screening.stage == SEED));
        if screening.stage == SEED {
            best = select(best, vec2(row, key), key > best.y);
        } else if key >= threshold || (screening.stage == REDO && both.y != MINUS_INFINITY) {
            list[atomicAdd(&listed, 1u)] = row;
        } else {
            block_logits[row] = MINUS_INFINITY;
        }
    }
    return best;
}

// Lists the rows to score, and gives their number.
fn list_rows(rows: u32, thread: u32) -> u32 {
    let best = look(rows, thread);
    // Any good row will do, so the low bits of the key make room to tell the threads apart.
    let claim = (best.y & ~0xFFu) | thread;
    if best.y != NO_KEY {
        atomicMax(&best_guess, claim);
    }
    workgroupBarrier();
    if best.y != NO_KEY && atomicLoad(&best_guess) == claim {
        list[atomicAdd(&listed, 1u)] = best.x;
    }
    workgroupBarrier();
    if thread == 0u {
        told = atomicLoad(&listed);
        if told > 0u {
            atomicAdd(&board[RESCORED], told);
        }
    }
    return workgroupUniformLoad(&told);
}

// The last workgroup finds the least score that is still needed. Nothing promises that it sees every seed, and any of
// them give a sound threshold. `Goal::threshold` in src/sample/goal.rs is the twin.
fn leave_threshold(thread: u32) {
    storageBarrier();
    if thread == 0u {
        told = atomicAdd(&board[SEEDED], 1u) + 1u;
    }
    if workgroupUniformLoad(&told) != screening.all_groups {
        return;
    }
    for (var slot = thread; slot < SEED_SLOTS; slot += THREADS) {
        seeds[slot] = atomicLoad(&board[SEEDS + slot]);
    }
    workgroupBarrier();
    for (var slot = thread; slot < SEED_SLOTS; slot += THREADS) {
        let own = seeds[slot];
        var place = 1u;
        for (var other = 0u; other < SEED_SLOTS; other++) {
            place += u32(seeds[other] > own || (seeds[other] == own && other < slot));
        }
        if place == screening.kept {
            atomicMax(&board[THRESHOLD], own);
        }
        if place == 1u {
            atomicMax(&board[THRESHOLD], least_within(own, screening.reach));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    own_group = group.x;
    let stage = screening.stage;
    let block = params.first_block + group.x;
    let rows = (screening.piece_rows - group.x - 1u) / screening.groups + 1u;
    if thread == 0u {
        atomicStore(&listed, 0u);
        atomicStore(&best_guess, NO_KEY);
        told = u32(stage != REDO) | atomicLoad(&board[VIOLATED]);
    }
    if workgroupUniformLoad(&told) == 0u {
        return;
    }
    let count = list_rows(rows, thread);
    taken = count;
    for (var first = 0u; first < count; first += TEAMS * ROWS) {
        stream(first, 0u, thread);
        workgroupBarrier();
    }
    if stage == SEED {
        leave_threshold(thread);
    } else if count > 0u {
        rank_block(0u, block, rows, thread);
    } else if thread == 0u {
        blocks[header_index(0u, block)] = Entry();
    }
}
