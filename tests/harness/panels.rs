//! The CPU's kernel for block formats: its limits, scales from beside the table, and repacked tables.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::targets::{self, Target};
use super::{embed, expected_logits, project, tied};
use crate::bench::random::{self, Random};
use crate::bench::reference;
use crate::{Format, Sampler, Sampling, Table, Vocabulary};

const REPACKED: [Format; 5] = [Format::Q8_0, Format::Q6_K, Format::Q5_K, Format::Q4_K, Format::Q4_0];

fn rounding_targets() -> impl Iterator<Item = &'static Target> {
    targets::cpus().iter().filter(|target| target.may_round(Format::Q4_0))
}

/// Every level is at its limit, and so is every code. No sum may wrap or saturate.
#[test]
fn the_largest_codes_and_levels_give_exact_sums() {
    for format in Format::ALL.iter().copied().filter(|format| format.may_round()) {
        let mut bytes = [0x00, 0x77, 0x7F, 0x80, 0xFF].map(|byte| vec![byte; format.bytes_of(256)]).concat();
        bytes.chunks_mut(format.block_bytes()).for_each(|block| (format.spec().tame)(block, 1.0));
        let (codes, one) = (Table::from_bytes(bytes, format, 5, 256).unwrap(), Table::from_f32([1.0], 1, 1).unwrap());
        let model = tied(match format.is_mlx_affine() {
            true => codes.with_scales(one.clone(), Some(one), [5, 256]).unwrap(),
            false => codes,
        });
        for (batch, sign) in [(1, 1.0), (1, -1.0), (2, -1.0), (15, 1.0), (15, -1.0)] {
            let hidden = vec![sign; batch * 256];
            let expected = expected_logits(model.head().unwrap(), &hidden).concat();
            for target in rounding_targets() {
                let found = project(&target.load(&model), &hidden);
                let error = reference::relative_error(found.into_iter().zip(expected.clone()));
                assert!(error <= 1e-4, "{target}, {format}, batch {batch}: relative error {error:e}");
            }
        }
    }
}

#[test]
fn scales_beside_a_table_may_have_any_format_and_block() {
    const ROWS: usize = 37;
    let blocks = [(Format::BF16, [1, 64]), (Format::F16, [1, 32]), (Format::F32, [3, 96]), (Format::F16, [1, 608])];
    let formats = Format::ALL.iter().copied().filter(|format| format.takes_scales() && format.may_round());
    for (format, (of_scales, block)) in formats.flat_map(|format| blocks.map(|each| (format, each))) {
        let part = |seed| random::table(of_scales, ROWS.div_ceil(block[0]), 608usize.div_ceil(block[1]), seed).unwrap();
        let codes = Table::from_bytes(random::bytes(format, ROWS, 608, 1).unwrap(), format, ROWS, 608).unwrap();
        let model = tied(codes.with_scales(part(2), (format != Format::MLX_FP4).then(|| part(3)), block).unwrap());
        for (target, batch) in rounding_targets().flat_map(|target| [(target, 1), (target, 3)]) {
            target.check_logits(&target.load(&model), &Random::new(4).normals(batch * 608));
        }
    }
}

fn listed(vocab: &Vocabulary, hidden: &[f32], mask: &[u32]) -> Vec<(u32, f32)> {
    let mut sampler = Sampler::new(Sampling::default()).unwrap();
    sampler.set_mask(Some(mask)).unwrap();
    let mut best = vocab.best(hidden, &sampler, 1000).unwrap().remove(0);
    best.sort_by_key(|&(id, _)| id);
    best
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 25, rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_repacked_table_gives_the_same_rows_and_logits(format in 0..REPACKED.len(), rows in 20..150usize, blocks in 1..4usize, skipped in 0..19usize, batch in 2..7usize, seed in 0..1000u64) {
        let (format, mut random) = (REPACKED[format], Random::new(seed));
        let width = 256 * blocks + 32 * usize::from(format.block_weights() == 32);
        let table = random::table(format, rows, width, seed).unwrap();
        let (hidden, ids) = (random.normals(batch * width), random.ids(9, rows));
        let mask = Vec::from_iter(random.ids(rows.div_ceil(32), 1 << 30).iter().map(|word| word & word >> 3 | 1 << 19));
        // Too small to round, so it is multiplied as floats.
        let tiny = Vec::from_iter(hidden[..width].iter().map(|value| value * 1e-25));
        for target in rounding_targets() {
            let Some(repacked) = target.engine.cpu.repack(&table, &Default::default()).unwrap() else { continue };
            let models = [table.clone(), repacked].map(tied);
            let [plain, ours] = models.each_ref().map(|model| target.load(model));
            prop_assert_eq!(embed(&ours, &ids), embed(&plain, &ids));
            prop_assert_eq!(project(&ours, &tiny), project(&plain, &tiny));
            let [plain_part, our_part] = models.each_ref().map(|model| target.load(&model.slice(skipped..rows).unwrap()));
            prop_assert_eq!(project(&our_part, &hidden), project(&plain_part, &hidden));

            let one = project(&ours, &hidden[..width]);
            prop_assert_eq!(&one, &project(&plain, &hidden[..width]));
            prop_assert_eq!(&project(&our_part, &hidden[..width])[..], &one[skipped..]);
            let best = listed(&ours, &hidden[..width], &mask);
            let allowed = (0..rows as u32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1);
            prop_assert!(best.iter().map(|&(id, _)| id).eq(allowed));
            prop_assert_eq!(best, listed(&plain, &hidden[..width], &mask));
        }
    }
}
