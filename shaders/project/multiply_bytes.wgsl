// How streaming.wgsl multiplies a span of codes with packed byte products, on states from stage_bytes.wgsl.

#import project/streaming
#import lib/byte_products
#import lib/scaled_codes

const TOGETHER = select(ROWS, 1u, TOKENS == 1u);

fn multiply(span: u32, first_row: u32) {
    for (var t = 0u; t < TOKENS; t++) {
        let at = tokens[t] + span;
        let levels = Levels(staged[at], staged[at + SPANS], staged[at + 2u * SPANS]);
        for (var r = 0u; r < TOGETHER; r++) {
            sums[t][first_row + r] = add_span(sums[t][first_row + r], as_bytes(scaled_codes(loaded[r])), levels);
        }
    }
}
