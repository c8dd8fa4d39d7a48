//! Seeded properties of the CPU kernels, over random shapes. A shader would need compiling for each width.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{embed, project, targets, tied};
use crate::Format;
use crate::bench::random::{self, Random};

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_shape_matches_the_reference(
        format in prop::sample::select(Format::ALL),
        (rows, width, batch) in (16..200usize, 1..900usize, 0..40usize),
        seed in 0..1000u64,
    ) {
        let width = width.next_multiple_of(format.block_weights());
        let (model, mut random) = (tied(random::table(format, rows, width, seed).unwrap()), Random::new(seed));
        for target in targets::cpus() {
            let vocab = target.load(&model);
            target.check_rows(&vocab, &random.ids(batch, rows));
            target.check_logits(&vocab, &random.normals(batch * width));
        }
    }

    #[test]
    fn a_one_hot_state_picks_a_column(format in prop::sample::select(Format::ALL), column in 0..512usize, seed in 0..1000u64) {
        let model = tied(random::table(format, 7, 512, seed).unwrap());
        let state: Vec<_> = (0..512).map(|at| f32::from(at == column)).collect();
        for target in targets::cpus().iter().filter(|target| !target.may_round(format)) {
            let vocab = target.load(&model);
            let expected: Vec<_> = embed(&vocab, &[0, 1, 2, 3, 4, 5, 6]).into_iter().skip(column).step_by(512).collect();
            prop_assert_eq!(project(&vocab, &state), expected);
        }
    }
}
