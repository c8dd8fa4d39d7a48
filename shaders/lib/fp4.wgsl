// The 4-bit float E2M1, as codes.

// Twice each value, plus 12. `nibbles` has one in the low half of each byte, and nothing in the high half.
fn fp4_codes(nibbles: vec4u) -> vec4u {
    const ONES = vec4(0x01010101u);
    let magnitudes = nibbles & (7u * ONES);
    // 0 to 4 stay, and 5, 6 and 7 become 6, 8 and 12: from 4 on, each adds its low two bits again, and 7 adds 2 more.
    let is_large = (nibbles >> vec4(2u)) & ONES;
    let is_largest = ((magnitudes + ONES) >> vec4(3u)) & ONES;
    let doubled = magnitudes + (nibbles & (3u * is_large)) + 2u * is_largest;
    let is_negative = (nibbles >> vec4(3u)) & ONES;
    let negatives = doubled & (15u * is_negative);
    return 12u * ONES + doubled - 2u * negatives;
}
