// A loaded span of codes, with the scale and the offset from beside the table worked into its own.

#import lib/codes
#import lib/table

fn scaled_codes(loaded: Loaded) -> Codes {
    var codes = loaded.span;
    codes.scales *= loaded.scale.x;
    if HAS_OFFSETS {
        // Such a format has no mins of its own.
        codes.mins = -loaded.scale.yy;
    }
    return codes;
}
