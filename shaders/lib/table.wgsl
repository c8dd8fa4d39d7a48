// Reads a table as it lies, at any byte offset, in 16-byte loads.
//
// Binding 0: a piece of the table, in whole rows. Binding 5: the scales of those rows, or the format's codebook.
// ALIGNMENT is a power of two that divides the address of every row and block. SCALE_ENTRY is the form of a scale, or
// 0 if there are none, and SCALE_COLUMNS weights share one.
//
// A row is decoded a span at a time: the SPAN weights that one thread loads together, as QUADS runs of four.
// Each file in formats/ gives:
//   Span                         what a thread holds after loading
//   load_span(row, span)         `row` is the row's byte address
//   quad_weights(loaded, quad)
//   quad_column(span, quad)      the column of that quad's first weight

#import {format}
#import {halves}
#constant WIDTH ROW_BYTES ALIGNMENT SPAN SCALE_ENTRY SCALE_COLUMNS

@group(0) @binding(0) var<storage, read> table: array<vec4u>;
@group(0) @binding(5) var<storage, read> side: array<u32>;

const QUADS = SPAN / 4u;
const SPANS = (WIDTH + SPAN - 1u) / SPAN;

// The 16 bytes that start `byte % 16` bytes into `a` and run on into `b`.
fn straddle(a: vec4u, b: vec4u, byte: u32) -> vec4u {
    let skip_two = (byte & 8u) != 0u;
    let skip_one = (byte & 4u) != 0u;
    let head = select(a, vec4(a.zw, b.xy), skip_two);
    let tail = select(b.xy, b.zw, skip_two);
    let words = select(head, vec4(head.yzw, tail.x), skip_one);
    if ALIGNMENT >= 4u {
        return words;
    }
    let next = vec4(words.yzw, select(tail.x, tail.y, skip_one));
    if ALIGNMENT == 2u {
        return select(words, (words >> vec4(16u)) | (next << vec4(16u)), (byte & 2u) != 0u);
    }
    // In two steps, as a shift by 32 is a shift by 0.
    let bits = (byte & 3u) * 8u;
    return (words >> vec4(bits)) | ((next << vec4(1u)) << vec4(31u - bits));
}

// `byte` is a multiple of ALIGNMENT.
fn load16(byte: u32) -> vec4u {
    if ALIGNMENT >= 16u {
        return table[byte / 16u];
    }
    return straddle(table[byte / 16u], table[(byte + 15u) / 16u], byte);
}

fn load32(byte: u32) -> array<vec4u, 2> {
    let middle = table[byte / 16u + 1u];
    return array(straddle(table[byte / 16u], middle, byte), straddle(middle, table[(byte + 31u) / 16u], byte));
}

fn load_u8(byte: u32) -> u32 {
    return (table[byte / 16u][byte / 4u % 4u] >> (byte % 4u * 8u)) & 0xFFu;
}

fn load_i8(byte: u32) -> f32 {
    return f32(bitcast<i32>(load_u8(byte) << 24u) >> 24u);
}

// `byte` is an even distance into a block.
fn load_u16(byte: u32) -> u32 {
    if ALIGNMENT == 1u {
        return load_u8(byte) | (load_u8(byte + 1u) << 8u);
    }
    return (table[byte / 16u][byte / 4u % 4u] >> (byte % 4u * 8u)) & 0xFFFFu;
}

fn load_u32(byte: u32) -> u32 {
    return load_u16(byte) | (load_u16(byte + 2u) << 16u);
}

fn load_f16(byte: u32) -> f32 {
    return halves(load_u16(byte)).x;
}

const FACTOR_F32 = 1u;
const PAIR_F32 = 2u;
const PAIR_F16 = 3u;
const PAIR_BF16 = 4u;

struct Loaded {
    span: Span,
    // The factor on its weights, and the offset to add.
    scale: vec2f,
}

// `row` counts from the start of the piece, which is at `first_byte`.
fn load(first_byte: u32, row: u32, span: u32) -> Loaded {
    let at = row * ((WIDTH + SCALE_COLUMNS - 1u) / SCALE_COLUMNS) + span * SPAN / SCALE_COLUMNS;
    var scale = vec2f();
    if SCALE_ENTRY == FACTOR_F32 {
        scale.x = bitcast<f32>(side[at]);
    } else if SCALE_ENTRY == PAIR_F32 {
        scale = bitcast<vec2f>(vec2(side[2u * at], side[2u * at + 1u]));
    } else if SCALE_ENTRY == PAIR_F16 {
        scale = halves(side[at]);
    } else if SCALE_ENTRY == PAIR_BF16 {
        scale = bitcast<vec2f>(vec2(side[at] << 16u, side[at] & 0xFFFF0000u));
    }
    return Loaded(load_span(first_byte + row * ROW_BYTES, span), scale);
}

fn scaled_weights(loaded: Loaded, quad: u32) -> vec4f {
    let weights = quad_weights(loaded.span, quad);
    if SCALE_ENTRY == 0u {
        return weights;
    } else if SCALE_ENTRY == FACTOR_F32 {
        return weights * loaded.scale.x;
    }
    return weights * loaded.scale.x + loaded.scale.y;
}

// A quad's weights, with zeros past the end of the row, where the bytes are the next row's and may be NaN.
fn row_weights(loaded: Loaded, span: u32, quad: u32) -> vec4f {
    let weights = scaled_weights(loaded, quad);
    if WIDTH % SPAN == 0u {
        return weights;
    }
    return select(vec4f(), weights, quad_column(span, quad) + vec4(0u, 1u, 2u, 3u) < vec4(WIDTH));
}
