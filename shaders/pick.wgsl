// Answers a request from its keys and tallies. One workgroup takes one state, and skips each block whose best token is
// out of the running, so most passes read a few dozen blocks. src/sample/select.rs is the twin, and explains the draw.
//
// Bindings: requests.wgsl. 4: the tallies. 6: the results. 7: the status word.
// A result is the number of entries, the best score and the mass, a spare word, and then an id and a score for each.

const THREADS = 256u;
const FOLD = 16u;
const NO_TOKEN = 2u;
const ANY_TOKEN = vec2(1u, 0u);

@group(0) @binding(4) var<storage, read> tallies: array<Tally>;
@group(0) @binding(6) var<storage, read_write> results: array<u32>;
@group(0) @binding(7) var<storage, read_write> status: atomic<u32>;

var<workgroup> shares: array<Tally, THREADS>;
var<workgroup> joined: Tally;
var<workgroup> bins: array<atomic<u32>, THREADS>;
// A digit, how many of its tokens are still needed, and how many it has.
var<workgroup> chosen: vec3u;
var<workgroup> emitted: atomic<u32>;

var<private> thread: u32;
// A copy, made first. FXC takes a parameter that a varying loop has read for varying, and refuses a barrier under it.
// Browsers take any private variable for varying, so the conditions above a barrier use a local copy, `all_positions`.
var<private> positions: u32;

// Joins a tally from each thread, always in the same order.
fn join_all(own: Tally) -> Tally {
    shares[thread] = own;
    workgroupBarrier();
    if thread < FOLD {
        var tally = own;
        for (var other = thread + FOLD; other < THREADS; other += FOLD) {
            tally = join(tally, shares[other]);
        }
        shares[thread] = tally;
    }
    workgroupBarrier();
    if thread == 0u {
        var tally = shares[0];
        for (var other = 1u; other < FOLD; other++) {
            tally = join(tally, shares[other]);
        }
        joined = tally;
    }
    return workgroupUniformLoad(&joined);
}

// This thread's blocks, with the mass relative to `best`.
fn own_blocks(state: u32, best: u32) -> Tally {
    var tally = Tally();
    for (var block = thread; block < params.blocks; block += THREADS) {
        var each = tallies[state * params.blocks + block];
        each.mass *= weight(state, min(each.best.x, best), best);
        tally = join(tally, each);
    }
    return tally;
}

// Where to start in a block, to see its tokens from `floor` up.
fn first_position(state: u32, block: u32, floor: vec2u) -> u32 {
    return select(block, positions, outranks(floor, tallies[state * params.blocks + block].best));
}

fn rank_at(state: u32, position: u32) -> vec2u {
    return rank_of(scores[state * positions + position], position);
}

// The tokens from `floor` up, with the mass relative to `best`.
fn sweep(state: u32, floor: vec2u, best: u32) -> Tally {
    var tally = Tally();
    for (var block = thread; block < params.blocks; block += THREADS) {
        for (var at = first_position(state, block, floor); at < positions; at += params.blocks) {
            let rank = rank_at(state, at);
            if !outranks(floor, rank) {
                tally = join(tally, with_noise(state, rank.x, at));
                tally.mass += weight(state, rank.x, best);
            }
        }
    }
    return join_all(tally);
}

// A rank that at least `count` tokens reach, and usually few more: each thread's best token is another one.
fn rough_floor(own_best: vec2u, count: u32) -> vec2u {
    shares[thread].best = own_best;
    workgroupBarrier();
    var better = 0u;
    for (var other = 0u; other < THREADS; other++) {
        better += u32(outranks(shares[other].best, own_best));
    }
    workgroupBarrier();
    let is_last = better + 1u == count && own_best.x != NO_KEY;
    return join_all(Tally(select(ANY_TOKEN, own_best, is_last), vec2u(), NO_KEY, 0.0)).best;
}

// A rank that just `count` tokens reach, or all if there are fewer. It is found a byte at a time.
fn exact_floor(state: u32, rough: vec2u, count: u32) -> vec2u {
    var prefix = vec2u();
    var known = vec2u();
    var needed = count;
    for (var byte = 0u; byte < 8u; byte++) {
        let shift = 24u - byte % 4u * 8u;
        let unit = select(vec2(0u, 1u), vec2(1u, 0u), byte < 4u) << vec2(shift);
        let floor = select(rough, prefix, outranks(prefix, rough));
        atomicStore(&bins[thread], 0u);
        if thread == 0u {
            chosen = vec3u();
        }
        workgroupBarrier();
        for (var block = thread; block < params.blocks; block += THREADS) {
            for (var at = first_position(state, block, floor); at < positions; at += params.blocks) {
                let rank = rank_at(state, at);
                if !outranks(floor, rank) && all((rank & known) == prefix) {
                    atomicAdd(&bins[(select(rank.y, rank.x, byte < 4u) >> shift) & 0xFFu], 1u);
                }
            }
        }
        workgroupBarrier();
        let own = atomicLoad(&bins[thread]);
        var above = 0u;
        for (var digit = select(THREADS, thread + 1u, own > 0u); digit < THREADS; digit++) {
            above += atomicLoad(&bins[digit]);
        }
        if above < needed && needed <= above + own {
            chosen = vec3(thread, needed - above, own);
        }
        let choice = workgroupUniformLoad(&chosen);
        prefix |= unit * choice.x;
        known |= unit * 0xFFu;
        needed = choice.y;
        if choice.y == choice.z {
            break;
        }
    }
    return select(rough, prefix, outranks(prefix, rough));
}

// The rank of the drawn token, among those that `kept` tallies.
fn draw(state: u32, kept: Tally, all_positions: u32) -> vec2u {
    let best = kept.best.x;
    let reach = number(state, REACH);
    let least = select(1u, clamp(key_of(bitcast<u32>(score_of(best) - reach)), 1u, best), reach >= 0.0);
    let top_p = number(state, TOP_P);
    var drawn = vec2(kept.drawn_key, kept.drawn.y);
    for (var round = 0u; round < all_positions; round++) {
        let passes_min_p = drawn.x >= least;
        if all(drawn == kept.best) || (passes_min_p && top_p >= 1.0) {
            break;
        }
        let ahead = sweep(state, select(vec2(least, 0u), drawn + vec2(0u, 1u), passes_min_p), best);
        if passes_min_p && ahead.mass < top_p * kept.mass {
            break;
        }
        drawn = vec2(ahead.drawn_key, ahead.drawn.y);
    }
    return drawn;
}

fn put_entry(result: u32, slot: u32, rank: vec2u) {
    results[result + 4u + 2u * slot] = id_at(LAST_POSITION - rank.y);
    results[result + 5u + 2u * slot] = select(bits_of(rank.x), MINUS_INFINITY, rank.x == NO_KEY);
}

// Writes the tokens from `floor` up, and gives the number of entries. If all are wanted, they keep their order.
fn put_top(state: u32, result: u32, floor: vec2u, count: u32, all_positions: u32) -> u32 {
    if count >= all_positions {
        for (var at = thread; at < positions; at += THREADS) {
            put_entry(result, at, rank_at(state, at));
        }
        return positions;
    }
    if thread == 0u {
        atomicStore(&emitted, 0u);
    }
    workgroupBarrier();
    for (var block = thread; block < params.blocks; block += THREADS) {
        for (var at = first_position(state, block, floor); at < positions; at += params.blocks) {
            if count > 0u && !outranks(floor, rank_at(state, at)) {
                put_entry(result, atomicAdd(&emitted, 1u), rank_at(state, at));
            }
        }
    }
    workgroupBarrier();
    return atomicLoad(&emitted);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    thread = index;
    let all_positions = params.positions;
    positions = all_positions;
    let state = group.y;
    let want = word(state, WANT);
    let count = word(state, COUNT);
    let result = params.first_result + state * max(params.result_stride, 1u);

    let own = own_blocks(state, 0x80000000u);
    var kept = join_all(own);
    let best = kept.best;
    let is_sound = best.x != NO_KEY && best.x < INFINITE_KEY;
    var answer = best;
    var entries = 1u;
    if is_sound && (want != WANT_DRAW || number(state, TEMPERATURE) > 0.0) {
        let has_top_k = want != WANT_SCORE && count > 0u && count < all_positions;
        var floor = ANY_TOKEN;
        if has_top_k {
            floor = exact_floor(state, rough_floor(own.best, count), count);
        }
        if want == WANT_DRAW && has_top_k {
            kept = sweep(state, floor, best.x);
        } else {
            kept = join_all(own_blocks(state, best.x));
        }
        if want == WANT_DRAW {
            answer = draw(state, kept, all_positions);
        } else if want == WANT_TOP {
            entries = put_top(state, result, floor, count, all_positions);
        } else {
            let position = position_of(count);
            entries = u32(position != NOWHERE);
            answer = rank_at(state, min(position, positions - 1u));
        }
    }

    if thread != 0u {
        return;
    }
    if params.result_stride == 0u {
        results[result] = select(NOWHERE, id_at(min(LAST_POSITION - answer.y, positions - 1u)), is_sound);
        if !is_sound {
            atomicOr(&status, NO_TOKEN);
        }
        return;
    }
    results[result] = select(entries, 0u, best.x == NO_KEY);
    results[result + 1u] = bits_of(best.x);
    results[result + 2u] = bitcast<u32>(select(0.0, kept.mass, is_sound && want != WANT_DRAW));
    if best.x != NO_KEY && !(is_sound && want == WANT_TOP) {
        put_entry(result, 0u, answer);
    }
}
