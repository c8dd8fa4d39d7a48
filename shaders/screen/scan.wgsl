// From a sketch to the bounds. A workgroup takes one band for STATES states: eight adjacent threads load a line, four
// rows each, and SHARES such teams take adjacent groups. Then a thread finishes each row. The workgroups of one band are
// adjacent, along x, so that a batch reads it from memory once. kernels/src/sketch/scan.rs is the twin.
//
// Binding 0: a piece of the sketch. 1: its learnt lines. 2: the probes. 3: the mask, a word for each band. 6: the bounds.

#import lib/keys
#import lib/soft_cap
#import screen/screening
#import {products}
#constant BITS GROUPS LINES HAS_BIAS STATES

const SHARES = 8u;
const ROUNDING = 2e-6;

@group(0) @binding(0) var<storage, read> sketch: array<vec4u>;
@group(0) @binding(1) var<storage, read> learnt: array<u32>;
@group(0) @binding(2) var<storage, read> probe: array<vec4u>;
@group(0) @binding(3) var<storage, read> mask: array<u32>;
@group(0) @binding(6) var<storage, read_write> bounds: array<vec2u>;

var<workgroup> partials: array<i32, STATES * SHARES * BAND>;

var<private> sums: array<Sums, STATES>;

// Where a state's probe starts. Past the last state, it is the last one's again.
fn probe_of(state: u32) -> u32 {
    return min(state, screening.states - 1u) * ((LEVELS + GROUPS * GROUP_WORDS) / 4u);
}

fn field(words: vec4u, shift: u32, bits: u32) -> vec4u {
    return (words >> vec4(shift)) & vec4(((1u << bits) - 1u) * 0x01010101u);
}

// The codes of each quad of a group. `at` is this thread's place in the group's first line.
fn group_codes(at: u32) -> array<vec4u, 8> {
    let a = sketch[at];
    let b = sketch[at + 8u];
    if BITS == 2u {
        return array(
            field(a, 0u, 2u), field(a, 2u, 2u), field(a, 4u, 2u), field(a, 6u, 2u),
            field(b, 0u, 2u), field(b, 2u, 2u), field(b, 4u, 2u), field(b, 6u, 2u),
        );
    }
    let c = sketch[at + 16u];
    var seventh = field(a, 6u, 2u) | (field(c, 6u, 1u) << vec4(2u));
    var eighth = field(b, 6u, 2u) | (field(c, 7u, 1u) << vec4(2u));
    if BITS == 4u {
        seventh = field(sketch[at + 24u], 0u, 4u);
        eighth = field(sketch[at + 24u], 4u, 4u);
    }
    return array(
        field(a, 0u, BITS), field(a, BITS, BITS), field(b, 0u, BITS), field(b, BITS, BITS),
        field(c, 0u, BITS), field(c, BITS, BITS), seventh, eighth,
    );
}

fn add_two(before: Sums, first: vec4u, second: vec4u, levels: vec2u) -> Sums {
    return add_products(add_products(before, first, levels.x), second, levels.y);
}

// `levels` is the group's place in a probe.
fn add_group(own: u32, first_state: u32, codes: array<vec4u, 8>, levels: u32) {
    if own >= STATES {
        return;
    }
    let low = probe[probe_of(first_state + own) + levels];
    let high = probe[probe_of(first_state + own) + levels + 1u];
    let halfway = add_two(add_two(sums[own], codes[0], codes[1], low.xy), codes[2], codes[3], low.zw);
    sums[own] = add_two(add_two(halfway, codes[4], codes[5], high.xy), codes[6], codes[7], high.zw);
}

fn side_word(band: u32, line: u32, row: u32) -> u32 {
    return sketch[(band * LINES + GROUPS * BITS + line) * 8u + row / 4u][row % 4u];
}

// A word of coefficients, times the amounts of its two directions.
fn along(state: u32, word: u32, pair: u32) -> f32 {
    let amounts = bitcast<vec4f>(probe[probe_of(state) + AMOUNTS / 4u + pair / 2u]);
    let coefficients = vec2f(bitcast<vec2i>(vec2(word << 16u, word)) >> vec2(16u));
    return dot(coefficients, select(amounts.xy, amounts.zw, pair % 2u == 1u));
}

fn guess_and_bound(state: u32, band: u32, row: u32, sum: i32) -> vec2u {
    let factors = bitcast<vec4f>(probe[probe_of(state) + FACTORS / 4u]);
    let deviation = bitcast<f32>(side_word(band, DEVIATION_LINE, row));
    if probe[probe_of(state) + FACTORS / 4u].x == 0u || deviation < 0.0 {
        return vec2(0u, PLUS_INFINITY);
    }
    var exact = 0.0;
    for (var pair = 0u; pair < TABLE_DIRECTIONS / 2u; pair++) {
        exact += along(state, side_word(band, COEFFICIENT_LINES + pair, row), pair);
    }
    let pairs = (screening.learnt + 1u) / 2u;
    for (var pair = 0u; pair < pairs; pair++) {
        exact += along(state, learnt[(band * pairs + pair) * BAND + row], TABLE_DIRECTIONS / 2u + pair);
    }
    let norm = bitcast<f32>(side_word(band, NORM_LINE, row));
    let product = bitcast<f32>(side_word(band, SCALE_LINE, row)) * factors.x * (f32(sum) - factors.y) + norm * exact;
    let margin = (deviation * factors.z + norm * factors.w) * sign(screening.scale);
    var logits = vec2(product, product + margin) * screening.scale;
    if HAS_BIAS != 0u {
        logits += bitcast<f32>(side_word(band, BIAS_LINE, row));
    }
    let bound = capped(logits.y, screening.soft_cap);
    let widened = bound * select(1.0 + ROUNDING, 1.0 - ROUNDING, bound < 0.0);
    return bitcast<vec2u>(vec2(capped(logits.x, screening.soft_cap), widened));
}

@compute @workgroup_size(8u * SHARES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let band = group.y;
    let first_state = group.x * STATES;
    var allowed = 0xFFFFFFFFu;
    if screening.has_mask != 0u {
        allowed = mask[screening.piece_start / BAND + band];
    }
    if allowed != 0u {
        for (var columns = thread / 8u; columns < GROUPS; columns += SHARES) {
            let codes = group_codes((band * LINES + columns * BITS) * 8u + thread % 8u);
            let levels = LEVELS / 4u + 2u * columns;
            // Unrolled by hand, so that the sums stay in registers.
            add_group(0u, first_state, codes, levels);
            add_group(1u, first_state, codes, levels);
            add_group(2u, first_state, codes, levels);
            add_group(3u, first_state, codes, levels);
        }
    }
    for (var own = 0u; own < STATES; own++) {
        let totals = as_integers(sums[own]);
        let at = own * SHARES * BAND + 4u * thread;
        partials[at] = totals.x;
        partials[at + 1u] = totals.y;
        partials[at + 2u] = totals.z;
        partials[at + 3u] = totals.w;
    }
    workgroupBarrier();

    let row = screening.piece_start + band * BAND + thread % BAND;
    if row >= screening.rows {
        return;
    }
    for (var own = thread / BAND; own < min(STATES, screening.states - first_state); own += 8u * SHARES / BAND) {
        var both = vec2(MINUS_INFINITY);
        if ((allowed >> (thread % BAND)) & 1u) != 0u {
            var sum = 0;
            for (var share = 0u; share < SHARES; share++) {
                sum += partials[(own * SHARES + share) * BAND + thread % BAND];
            }
            both = guess_and_bound(first_state + own, band, thread % BAND, sum);
        }
        bounds[(first_state + own) * screening.rows + row] = both;
    }
}
