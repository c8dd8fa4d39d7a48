// Makes a state ready for scan.wgsl and rescore.wgsl, and starts its board. A workgroup takes one state.
// kernels/src/sketch/probe.rs and rotation.rs are the twins.
//
// Bindings 1 and 2: lib/states.wgsl. 3: stage_*.wgsl. 7: screening.wgsl. 8: the rotation. 9: the directions, the
// table's first. 10: the probes. 13: lib/board.wgsl.

#import lib/board
#import lib/states
#import screen/screening
#import {stage}
#constant THREADS BITS WIDTH GROUPS ROUNDS

const COLUMNS = GROUPS * 32u;
const WORK = LEVELS + GROUPS * 8u;
const DEVIATIONS = 7.5;
const CLIP = 5.0;
const LARGEST_LEVEL = 127.0;
const ROUNDING = 1e-5;
const LEAST_STEP = 1e-10;
// The bits of 1e-30 and of 1e30, between which a squared norm must lie.
const SQUARES = vec2(0x0DA24260u, 0x7149F2CAu);

@group(0) @binding(8) var<storage, read> rotation: array<u32>;
@group(0) @binding(9) var<storage, read> directions: array<f32>;
@group(0) @binding(10) var<storage, read_write> probe: array<u32>;

var<workgroup> shares: array<f32, THREADS * DIRECTIONS>;
var<workgroup> amounts: array<f32, DIRECTIONS>;

var<private> state: u32;
// Where its probe starts.
var<private> start: u32;

fn state_value(column: u32) -> f32 {
    return value(staging.first_value + state * WIDTH + column);
}

// The sum of every thread's x, and the largest y.
fn gathered(thread: u32, own: vec2f) -> vec2f {
    workgroupBarrier();
    shares[2u * thread] = own.x;
    shares[2u * thread + 1u] = own.y;
    workgroupBarrier();
    var both = vec2f();
    for (var other = 0u; other < THREADS; other++) {
        both = vec2(both.x + shares[2u * other], max(both.y, shares[2u * other + 1u]));
    }
    return both;
}

// Leaves what the directions do not cover in the work area, and gives the state's squared norm.
fn take_out_directions(thread: u32) -> f32 {
    var own = array<f32, DIRECTIONS>();
    var squares = 0.0;
    for (var column = thread; column < WIDTH; column += THREADS) {
        let each = state_value(column);
        atomicStore(&board[screening.states * (BOARD_WORDS + SEED_SLOTS) + state * WIDTH + column], bitcast<u32>(each));
        squares += each * each;
        for (var direction = 0u; direction < DIRECTIONS; direction++) {
            own[direction] += each * directions[direction * WIDTH + column];
        }
    }
    for (var direction = 0u; direction < DIRECTIONS; direction++) {
        shares[thread * DIRECTIONS + direction] = own[direction];
    }
    workgroupBarrier();
    if thread < DIRECTIONS {
        var amount = 0.0;
        for (var other = 0u; other < THREADS; other++) {
            amount += shares[other * DIRECTIONS + thread];
        }
        amounts[thread] = amount;
        probe[start + AMOUNTS + thread] = bitcast<u32>(amount / UNITS);
    }
    workgroupBarrier();
    for (var column = thread; column < COLUMNS; column += THREADS) {
        var rest = 0.0;
        if column < WIDTH {
            rest = state_value(column);
            for (var direction = 0u; direction < DIRECTIONS; direction++) {
                rest -= amounts[direction] * directions[direction * WIDTH + column];
            }
        }
        probe[start + WORK + column] = bitcast<u32>(rest);
    }
    return gathered(thread, vec2(squares, 0.0)).x;
}

// Transforms the 32 columns that the rotation's words name, from `first` on.
fn transform(first: u32) {
    var quads: array<vec4f, 8>;
    for (var quad = 0u; quad < 8u; quad++) {
        let at = first + 4u * quad;
        let words = vec4(rotation[at], rotation[at + 1u], rotation[at + 2u], rotation[at + 3u]);
        let places = start + WORK + (words & vec4(0xFFFFu));
        let bits = vec4(probe[places.x], probe[places.y], probe[places.z], probe[places.w]);
        let values = bitcast<vec4f>(bits ^ (words & vec4(0x80000000u))) * inverseSqrt(32.0);
        let pairs = values.xxzz + values.yyww * vec4(1.0, -1.0, 1.0, -1.0);
        quads[quad] = pairs.xyxy + pairs.zwzw * vec4(1.0, 1.0, -1.0, -1.0);
    }
    for (var distance = 1u; distance < 8u; distance *= 2u) {
        for (var pair = 0u; pair < 4u; pair++) {
            let low = pair / distance * 2u * distance + pair % distance;
            let sum = quads[low] + quads[low + distance];
            quads[low + distance] = quads[low] - quads[low + distance];
            quads[low] = sum;
        }
    }
    for (var quad = 0u; quad < 8u; quad++) {
        let at = first + 4u * quad;
        let bits = bitcast<vec4u>(quads[quad]);
        probe[start + WORK + (rotation[at] & 0xFFFFu)] = bits.x;
        probe[start + WORK + (rotation[at + 1u] & 0xFFFFu)] = bits.y;
        probe[start + WORK + (rotation[at + 2u] & 0xFFFFu)] = bits.z;
        probe[start + WORK + (rotation[at + 3u] & 0xFFFFu)] = bits.w;
    }
}

// Writes the levels, and gives their sum.
fn round_to_levels(thread: u32, step: f32) -> f32 {
    var sum = 0.0;
    for (var quad = thread; quad < COLUMNS / 4u; quad += THREADS) {
        var word = 0u;
        for (var byte = 0u; byte < 4u; byte++) {
            let column = 4u * quad + byte;
            let dither = (f32((rotation[column] >> 16u) & 0x7FFFu) + 0.5) / 32768.0;
            let rotated = bitcast<f32>(probe[start + WORK + column]);
            let level = clamp(floor(rotated / step + dither), -LARGEST_LEVEL, LARGEST_LEVEL);
            word |= (bitcast<u32>(i32(level)) & 0xFFu) << (8u * byte);
            sum += level;
        }
        probe[start + LEVELS + quad] = word;
    }
    return gathered(thread, vec2(sum, 0.0)).x;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    state = workgroup.x;
    start = state * (LEVELS + GROUPS * GROUP_WORDS);
    for (var at = thread; at < BOARD_WORDS; at += THREADS) {
        atomicStore(&board[state * BOARD_WORDS + at], 0u);
    }
    for (var at = thread; at < SEED_SLOTS; at += THREADS) {
        atomicStore(&board[screening.states * BOARD_WORDS + state * SEED_SLOTS + at], 0u);
    }
    stage_state(state, thread);
    let squares = take_out_directions(thread);
    for (var round = 0u; round < ROUNDS; round++) {
        storageBarrier();
        for (var group = thread; group < GROUPS; group += THREADS) {
            transform(round * COLUMNS + group * 32u);
        }
    }
    storageBarrier();

    var own = vec2f();
    for (var column = thread; column < COLUMNS; column += THREADS) {
        let each = bitcast<f32>(probe[start + WORK + column]);
        own = vec2(own.x + each * each, max(own.y, abs(each)));
    }
    let rest = gathered(thread, own);
    let norm = sqrt(squares);
    let step = max(max(CLIP * sqrt(rest.x) / sqrt(f32(COLUMNS)), rest.y) / LARGEST_LEVEL, norm * LEAST_STEP);
    let centre = round_to_levels(thread, step) * (f32((1u << BITS) - 1u) / 2.0);
    if thread == 0u {
        var along = 0.0;
        for (var direction = 0u; direction < DIRECTIONS; direction++) {
            along += abs(amounts[direction]);
        }
        let is_bounded = bitcast<u32>(squares) >= SQUARES.x && bitcast<u32>(squares) < SQUARES.y;
        probe[start + FACTORS] = select(0u, bitcast<u32>(step), is_bounded);
        probe[start + FACTORS + 1u] = bitcast<u32>(centre);
        probe[start + FACTORS + 2u] = bitcast<u32>(DEVIATIONS * step * (LARGEST_LEVEL / CLIP));
        probe[start + FACTORS + 3u] = bitcast<u32>(along / UNITS + ROUNDING * norm);
    }
}
