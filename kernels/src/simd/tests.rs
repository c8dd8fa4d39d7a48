use super::*;

#[test]
fn every_f16_converts_as_the_half_crate_does() {
    for isa in Isa::available() {
        for bits in 0..=u16::MAX {
            let expected = half::f16::from_bits(bits).to_f32().to_bits();
            let found = with_simd!(isa, s => s.lanes(s.splat_f16(bits.to_le_bytes())));
            assert_eq!(found.map(f32::to_bits), [expected; LANES], "{} on {bits:#06x}", isa.name());
        }
    }
}

/// CI sets the variable for each processor that it emulates, so that a fallback cannot pass for the real thing.
#[test]
fn the_fastest_instruction_set_is_chosen() {
    let available: Vec<_> = Isa::available().map(Isa::name).collect();
    let expected = std::env::var("BOOKEND_EXPECT_ISA").unwrap_or_else(|_| available[0].into());
    assert_eq!(Isa::best().name(), expected);
    assert_eq!(available.last(), Some(&"portable"));
}
