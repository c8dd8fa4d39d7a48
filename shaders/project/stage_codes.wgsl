// States for multiply_codes.wgsl. A token is nine arrays over the spans: the values for each word of codes, and then
// the sums of the two runs.

#import project/staged
#import lib/codes

const STAGED_PARTS = SPANS;

fn stage_part(token: u32, span: u32) {
    let slot = token * TOKEN_SLOTS + span;
    var totals = vec2f();
    for (var run = 0u; run < 2u; run++) {
        var sums = vec4f();
        for (var word = 4u * run; word < 4u * run + 4u; word++) {
            let values = values_at(token, code_columns(span, word));
            staged[slot + word * SPANS] = bitcast<vec4u>(values);
            sums += values;
        }
        totals = vec2(totals.y, (sums.x + sums.y) + (sums.z + sums.w));
    }
    staged[slot + QUADS * SPANS] = bitcast<vec4u>(totals.xyxy);
}
