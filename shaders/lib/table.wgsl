// Reads a table's rows, a span at a time.
//
// Binding 0: a piece of the table, in whole rows. Binding 5: the scales of those rows, or the format's codebook.
// ALIGNMENT is a power of two that divides the address of every row and block. SCALE_ENTRY is the form of a scale, or
// 0 if there are none, and SCALE_COLUMNS weights share one.
//
// A span is the SPAN weights that one thread loads together, as QUADS runs of four.
// Each file in formats/ gives:
//   Span                         what a thread holds after loading
//   load_span(row, span)         `row` is the row's byte address
//   quad_weights(loaded, quad)
//   quad_column(span, quad)      the column of that quad's first weight

#import {format}
#import {halves}
#import {words}
#constant WIDTH ROW_BYTES ALIGNMENT SPAN SCALE_ENTRY SCALE_COLUMNS

@group(0) @binding(5) var<storage, read> side: array<u32>;

const QUADS = SPAN / 4u;
const SPANS = (WIDTH + SPAN - 1u) / SPAN;

fn load_u8(byte: u32) -> u32 {
    return (load_word(byte / 4u) >> (byte % 4u * 8u)) & 0xFFu;
}

// `byte` is an even distance into a block.
fn load_u16(byte: u32) -> u32 {
    if ALIGNMENT == 1u {
        return load_u8(byte) | (load_u8(byte + 1u) << 8u);
    }
    return (load_word(byte / 4u) >> (byte % 4u * 8u)) & 0xFFFFu;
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
const BLOCK_F16 = 5u;

// The bytes of its f16 scale that a block still has. They are gone from a table in planes.
const SCALE_BYTES = select(2u, 0u, SCALE_ENTRY == BLOCK_F16);

// That scale. In planes it is the factor of `Loaded`.
fn block_scale(byte: u32) -> f32 {
    if SCALE_BYTES == 0u {
        return 1.0;
    }
    return load_f16(byte);
}

// The scales of a row are whole words.
const ROW_SCALES = (WIDTH + SCALE_COLUMNS - 1u) / SCALE_COLUMNS;
const ROW_ENTRIES = ROW_SCALES + select(0u, ROW_SCALES % 2u, SCALE_ENTRY == BLOCK_F16);

const HAS_OFFSETS = SCALE_ENTRY == PAIR_F32 || SCALE_ENTRY == PAIR_F16 || SCALE_ENTRY == PAIR_BF16;

struct Loaded {
    span: Span,
    // The factor on its weights, and the offset to add.
    scale: vec2f,
}

// Where a row starts: its byte in the table, and its entry among the scales.
struct Row {
    byte: u32,
    entry: u32,
}

// `row` counts from the start of the piece, which is at `first_byte`.
fn find_row(first_byte: u32, row: u32) -> Row {
    // Written as a product, which tells the compiler how the address is aligned.
    let byte = (first_byte / ALIGNMENT + row * (ROW_BYTES / ALIGNMENT)) * ALIGNMENT;
    return Row(byte, row * ROW_ENTRIES);
}

fn load(row: Row, span: u32) -> Loaded {
    let at = row.entry + span * SPAN / SCALE_COLUMNS;
    var scale = vec2(1.0, 0.0);
    if SCALE_ENTRY == FACTOR_F32 {
        scale.x = bitcast<f32>(side[at]);
    } else if SCALE_ENTRY == PAIR_F32 {
        scale = bitcast<vec2f>(vec2(side[2u * at], side[2u * at + 1u]));
    } else if SCALE_ENTRY == PAIR_F16 {
        scale = halves(side[at]);
    } else if SCALE_ENTRY == PAIR_BF16 {
        scale = bitcast<vec2f>(vec2(side[at] << 16u, side[at] & 0xFFFF0000u));
    } else if SCALE_ENTRY == BLOCK_F16 {
        scale.x = halves(side[at / 2u] >> (span * SPAN / SCALE_COLUMNS % 2u * 16u)).x;
    }
    return Loaded(load_span(row.byte, span), scale);
}

fn scaled_weights(loaded: Loaded, quad: u32) -> vec4f {
    let weights = quad_weights(loaded.span, quad);
    if SCALE_ENTRY == 0u {
        return weights;
    } else if !HAS_OFFSETS {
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
