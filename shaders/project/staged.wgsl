// Hidden states in the form and the order in which a projection kernel reads them, so that its loads are aligned and
// coalesced whatever the format, the width and the caller's offset. Each stage_*.wgsl gives one form, as
// `stage_part(token, part)` for each of its STAGED_PARTS.
//
// Binding 3: the staged states. A token has TOKEN_SLOTS slots of 16 bytes.

#import lib/states
#import lib/table
#constant TOKEN_SLOTS

@group(0) @binding(3) var<storage, read_write> staged: array<vec4u>;

// Zeros past the end of the state.
fn values_at(token: u32, columns: vec4u) -> vec4f {
    let at = staging.first_value + token * WIDTH + min(columns, vec4(WIDTH - 1u));
    return select(vec4f(), vec4(value(at.x), value(at.y), value(at.z), value(at.w)), columns < vec4(WIDTH));
}
