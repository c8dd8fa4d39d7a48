// From a sketch to the bounds. A workgroup takes one block: eight adjacent threads load a line, four rows each, and
// SHARES such teams take adjacent groups. Then a thread finishes each row. src/cpu/scan.rs is the twin.
//
// Binding 0: a piece of the sketch. 1: its learnt lines. 2: the probe. 3: the mask, a word for each block. 6: the bounds.

#import lib/keys
#import lib/soft_cap
#import screen/screening
#import {products}
#constant BITS GROUPS LINES HAS_BIAS

const SHARES = 8u;
const ROUNDING = 2e-6;

@group(0) @binding(0) var<storage, read> sketch: array<vec4u>;
@group(0) @binding(1) var<storage, read> learnt: array<u32>;
@group(0) @binding(2) var<storage, read> probe: array<vec4u>;
@group(0) @binding(3) var<storage, read> mask: array<u32>;
@group(0) @binding(6) var<storage, read_write> bounds: array<vec2u>;

var<workgroup> partials: array<i32, SHARES * BLOCK>;

fn field(words: vec4u, shift: u32, bits: u32) -> vec4u {
    return (words >> vec4(shift)) & vec4(((1u << bits) - 1u) * 0x01010101u);
}

// Adds the two fields of a line from bit `shift` on.
fn add_two(sums: Sums, words: vec4u, shift: u32, levels: vec2u) -> Sums {
    let first = add_products(sums, field(words, shift, BITS), levels.x);
    return add_products(first, field(words, shift + BITS, BITS), levels.y);
}

// `at` is this thread's place in the group's first line.
fn add_group(before: Sums, at: u32, low: vec4u, high: vec4u) -> Sums {
    let a = sketch[at];
    let b = sketch[at + 8u];
    var sums = add_two(before, a, 0u, low.xy);
    if BITS == 2u {
        sums = add_two(sums, a, 4u, low.zw);
        sums = add_two(sums, b, 0u, high.xy);
        return add_two(sums, b, 4u, high.zw);
    }
    let c = sketch[at + 16u];
    sums = add_two(sums, b, 0u, low.zw);
    sums = add_two(sums, c, 0u, high.xy);
    if BITS == 4u {
        return add_two(sums, sketch[at + 24u], 0u, high.zw);
    }
    sums = add_products(sums, field(a, 6u, 2u) | (field(c, 6u, 1u) << vec4(2u)), high.z);
    return add_products(sums, field(b, 6u, 2u) | (field(c, 7u, 1u) << vec4(2u)), high.w);
}

fn side_word(block: u32, line: u32, row: u32) -> u32 {
    return sketch[(block * LINES + GROUPS * BITS + line) * 8u + row / 4u][row % 4u];
}

// A word of coefficients, times the amounts of its two directions.
fn along(word: u32, pair: u32) -> f32 {
    let amounts = bitcast<vec4f>(probe[AMOUNTS / 4u + pair / 2u]);
    let coefficients = vec2f(bitcast<vec2i>(vec2(word << 16u, word)) >> vec2(16u));
    return dot(coefficients, select(amounts.xy, amounts.zw, pair % 2u == 1u));
}

fn guess_and_bound(block: u32, row: u32, sum: i32) -> vec2u {
    let factors = bitcast<vec4f>(probe[FACTORS / 4u]);
    let deviation = bitcast<f32>(side_word(block, DEVIATION_LINE, row));
    if probe[FACTORS / 4u].x == 0u || deviation < 0.0 {
        return vec2(0u, PLUS_INFINITY);
    }
    var exact = 0.0;
    for (var pair = 0u; pair < TABLE_DIRECTIONS / 2u; pair++) {
        exact += along(side_word(block, COEFFICIENT_LINES + pair, row), pair);
    }
    let pairs = (screening.learnt + 1u) / 2u;
    for (var pair = 0u; pair < pairs; pair++) {
        exact += along(learnt[(block * pairs + pair) * BLOCK + row], TABLE_DIRECTIONS / 2u + pair);
    }
    let norm = bitcast<f32>(side_word(block, NORM_LINE, row));
    let product = bitcast<f32>(side_word(block, SCALE_LINE, row)) * factors.x * (f32(sum) - factors.y) + norm * exact;
    let margin = (deviation * factors.z + norm * factors.w) * sign(screening.scale);
    var logits = vec2(product, product + margin) * screening.scale;
    if HAS_BIAS != 0u {
        logits += bitcast<f32>(side_word(block, BIAS_LINE, row));
    }
    let bound = capped(logits.y, screening.soft_cap);
    let widened = bound * select(1.0 + ROUNDING, 1.0 - ROUNDING, bound < 0.0);
    return bitcast<vec2u>(vec2(capped(logits.x, screening.soft_cap), widened));
}

@compute @workgroup_size(8u * SHARES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let block = group.x;
    var allowed = 0xFFFFFFFFu;
    if screening.has_mask != 0u {
        allowed = mask[screening.piece_start / BLOCK + block];
    }
    var own = Sums();
    if allowed != 0u {
        for (var columns = thread / 8u; columns < GROUPS; columns += SHARES) {
            let levels = LEVELS / 4u + 2u * columns;
            let at = (block * LINES + columns * BITS) * 8u + thread % 8u;
            own = add_group(own, at, probe[levels], probe[levels + 1u]);
        }
    }
    let sums = as_integers(own);
    partials[4u * thread] = sums.x;
    partials[4u * thread + 1u] = sums.y;
    partials[4u * thread + 2u] = sums.z;
    partials[4u * thread + 3u] = sums.w;
    workgroupBarrier();

    let row = screening.piece_start + block * BLOCK + thread;
    if thread >= BLOCK || row >= screening.rows {
        return;
    }
    var both = vec2(MINUS_INFINITY);
    if ((allowed >> thread) & 1u) != 0u {
        var sum = 0;
        for (var share = 0u; share < SHARES; share++) {
            sum += partials[share * BLOCK + thread];
        }
        both = guess_and_bound(block, thread, sum);
    }
    bounds[row] = both;
}
