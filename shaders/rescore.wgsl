// Scores exactly the rows that the bounds leave, through stream.wgsl, so that their sums are the full scan's.
// src/cpu/sift.rs is the twin.
//
// A workgroup looks at up to REACH rows of a piece, a whole grid apart, as likely tokens have adjacent ids. It lists
// some of them, by the stage:
//   SEED  its best guess, whose exact score goes to a seed slot
//   SIFT  those whose bound reaches the threshold; the others score minus infinity
//   REDO  all, if any row has passed its bound, and otherwise none
//
// Bindings: table.wgsl and finish.wgsl. 3: the scores, as bits. 6: the bounds. 8: the report.

const SEED = 0u;
const SIFT = 1u;
const REDO = 2u;

@group(0) @binding(3) var<storage, read_write> scores: array<u32>;
@group(0) @binding(6) var<storage, read> bounds: array<vec2u>;
@group(0) @binding(8) var<storage, read_write> report: array<atomic<u32>>;

var<workgroup> list: array<u32, REACH>;
var<workgroup> listed: atomic<u32>;
var<workgroup> best_guess: atomic<u32>;
var<workgroup> list_length: u32;

var<private> taken: u32;
var<private> seed_slot: u32;

fn piece_row(row: u32) -> u32 {
    return list[row];
}

fn taken_rows() -> u32 {
    return taken;
}

fn score_bits(row: u32, logit: u32) -> u32 {
    if screening.has_marks == 0u {
        return logit;
    }
    let marks = bounds[screening.rows + row];
    return penalised(logit, marks.x, marks.y, vec3(screening.repetition, screening.frequency, screening.presence));
}

// The key of a logit's score, with the noise that the goal counts.
fn goal_key(row: u32, logit: u32) -> u32 {
    let score = score_bits(row, logit);
    if screening.temperature == 0.0 || !is_finite(score) {
        return key_of(score);
    }
    let noise = gumbel(vec2(screening.noise_low, screening.noise_high), screening.first_id + row);
    return key_of(bitcast<u32>(bitcast<f32>(score) + screening.temperature * noise));
}

fn put_logit(at: u32, token: u32, logit: f32) {
    let row = screening.piece_start + list[at];
    let bits = bitcast<u32>(logit);
    if screening.stage != REDO && key_of(bits) > key_of(bounds[row].y) && is_finite(bounds[row].y) {
        atomicStore(&report[screening.first_report + VIOLATED], 1u);
    }
    if screening.stage != SEED {
        scores[row] = score_bits(row, bits);
    } else if goal_key(row, bits) < INFINITE_KEY {
        atomicMax(&report[screening.first_report + SEEDS + seed_slot], goal_key(row, bits));
    }
}

// Lists this thread's rows, or for SEED gives its best one and that row's key.
fn look(first: u32) -> vec2u {
    let threshold = max(atomicLoad(&report[screening.first_report + THRESHOLD]), NO_KEY + 1u);
    var best = vec2(0u, NO_KEY);
    for (var at = first; at < screening.piece_rows; at += TEAMS * LANES * screening.groups) {
        let row = screening.piece_start + at;
        let key = goal_key(row, select(bounds[row].y, bounds[row].x, screening.stage == SEED));
        if screening.stage == SEED {
            best = select(best, vec2(at, key), key > best.y);
        } else if key >= threshold || (screening.stage == REDO && bounds[row].y != MINUS_INFINITY) {
            list[atomicAdd(&listed, 1u)] = at;
        } else {
            scores[row] = MINUS_INFINITY;
        }
    }
    return best;
}

@compute @workgroup_size(TEAMS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    seed_slot = (screening.first_seed + group.x) % SEED_SLOTS;
    if thread == 0u {
        atomicStore(&listed, 0u);
        atomicStore(&best_guess, NO_KEY);
    }
    workgroupBarrier();
    var best = vec2(0u, NO_KEY);
    if screening.stage != REDO || atomicLoad(&report[screening.first_report + VIOLATED]) != 0u {
        best = look(group.x + thread * screening.groups);
    }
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
        list_length = atomicLoad(&listed);
        if list_length > 0u {
            atomicAdd(&report[screening.first_report + RESCORED], list_length);
        }
    }
    let count = workgroupUniformLoad(&list_length);
    taken = count;
    for (var first = 0u; first < count; first += TEAMS * ROWS) {
        stream(first, 0u, thread);
        workgroupBarrier();
    }
}
