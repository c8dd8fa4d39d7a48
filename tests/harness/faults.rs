//! Kinds of fault that other projects have shipped, each with a small input that would show it.

use super::{embed, headed, project, targets, tied};
use crate::bench::random::{self, Random};
use crate::{Format, Head, Table};

/// One for the streaming kernels and one for the tiled.
const BATCHES: [usize; 2] = [1, 16];

fn f16_table(bits: impl IntoIterator<Item = u16>, rows: usize, width: usize) -> Table {
    Table::from_bytes(bits.into_iter().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), Format::F16, rows, width)
        .unwrap()
}

#[cfg(feature = "gpu")]
#[test]
fn a_table_past_one_binding_gives_the_same_as_unsplit() {
    let Some([split, unsplit]) = targets::own_gpu(Some(1 << 20), 0).zip(targets::own_gpu(None, 0)).map(<[_; 2]>::from)
    else {
        return;
    };
    let model = tied(random::table(Format::F16, 3 << 11, 256, 1).unwrap());
    let (split, unsplit) = (split.load(&model), unsplit.load(&model));
    let ids = [0, 2047, 2048, 4095, 4096, 6143];
    assert_eq!(embed(&split, &ids), embed(&unsplit, &ids));
    for batch in [1, 50] {
        let hidden = Random::new(2).normals(batch * 256);
        assert_eq!(project(&split, &hidden), project(&unsplit, &hidden));
    }
}

#[test]
fn seventy_thousand_ids_gather_in_one_call() {
    let model = tied(random::table(Format::Q8_0, 1000, 512, 3).unwrap());
    for target in targets::cpus().iter().take(1).chain(targets::gpus().iter().take(1)) {
        target.check_rows(&target.load(&model), &Random::new(4).ids(70_000, 1000));
    }
}

#[test]
fn the_last_of_very_many_rows_can_win() {
    // More than 65,535 workgroups of a GPU's streaming kernel.
    const ROWS: usize = 2_200_000;
    let model = tied(Table::from_f32((0..ROWS).map(|row| row as f32).collect::<Vec<_>>(), ROWS, 1).unwrap());
    for target in targets::all() {
        let logits = project(&target.load(&model), &[2.0]);
        assert!(logits.iter().enumerate().all(|(row, &logit)| logit == 2.0 * row as f32), "{target}");
    }
}

#[test]
fn rows_of_2310_bytes_work_from_any_address() {
    struct Shifted(Vec<u8>, usize);
    impl AsRef<[u8]> for Shifted {
        fn as_ref(&self) -> &[u8] {
            &self.0[self.1..]
        }
    }
    let (bytes, hidden) = (random::bytes(Format::Q6_K, 37, 2816, 5).unwrap(), Random::new(6).normals(2816));
    for target in targets::all() {
        for shift in 0..4 {
            let table = Table::from_bytes(Shifted([&[0; 4][..shift], &bytes].concat(), shift), Format::Q6_K, 37, 2816);
            let vocab = target.load(&tied(table.unwrap()));
            target.check_rows(&vocab, &[0, 1, 2, 3, 36]);
            target.check_logits(&vocab, &hidden);
        }
    }
}

#[test]
fn sums_past_the_largest_f16_are_right() {
    let model = tied(f16_table([half::f16::from_f32(256.0).to_bits(); 3 * 256], 3, 256));
    for (target, batch) in targets::all().flat_map(|target| BATCHES.map(|batch| (target, batch))) {
        assert_eq!(project(&target.load(&model), &vec![512.0; batch * 256]), vec![33_554_432.0; batch * 3], "{target}");
    }
}

#[test]
fn a_soft_cap_saturates_on_large_logits() {
    let head = Head::new(Table::from_f32([1320.0, -3000.0, 3e38, 0.0, f32::NAN], 5, 1).unwrap());
    let model = headed(head.with_soft_cap(Some(30.0)).unwrap());
    for target in targets::all() {
        let logits = project(&target.load(&model), &[1.0]);
        assert_eq!(logits[..4], [30.0, -30.0, 30.0, 0.0], "{target}");
        assert!(logits[4].is_nan(), "{target}");
    }
}

#[test]
fn every_bit_pattern_gathers_exactly() {
    let bytes: Vec<_> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for (format, width) in
        [(Format::F16, 256), (Format::BF16, 256), (Format::F32, 128), (Format::FP8, 512), (Format::SFP, 512)]
    {
        let model = tied(Table::from_bytes(bytes.clone(), format, 256, width).unwrap());
        for target in targets::all() {
            target.check_rows(&target.load(&model), &(0..256).collect::<Vec<_>>());
        }
    }
}

#[test]
fn subnormal_weights_and_scales_survive() {
    let mut models = vec![tied(f16_table((0..1024).flat_map(|bits| [bits, bits | 0x8000]), 8, 256))];
    for &format in Format::ALL.iter().filter(|format| format.block_weights() >= 32 && !format.takes_scales()) {
        let mut bytes = random::bytes(format, 8, 256, 7).unwrap();
        // No format's f16 scales are larger than the size given.
        bytes.chunks_exact_mut(format.block_bytes()).for_each(|block| (format.spec().tame)(block, 6.0e-5));
        models.push(tied(Table::from_bytes(bytes, format, 8, 256).unwrap()));
    }
    for (target, model) in targets::all().flat_map(|target| models.iter().map(move |model| (target, model))) {
        let is_sampled = matches!(model.head().unwrap().table().format(), Format::F16 | Format::Q8_0);
        if target.is_gpu() && !is_sampled && !super::is_sweep() {
            continue;
        }
        let vocab = target.load(model);
        assert!(embed(&vocab, &[7]).iter().any(|&weight| weight != 0.0), "{target}, {model:?}");
        target.check_rows(&vocab, &[0, 7]);
        target.check_logits(&vocab, &Random::new(8).normals(256));
    }
}

/// CI repeats this at each subgroup size that lavapipe can have, and at one that it misreports.
#[test]
fn a_dot_product_of_ones_is_the_width_at_any_subgroup_size() {
    for width in [256, 512, 2048] {
        let model = tied(f16_table(vec![half::f16::ONE.to_bits(); 21 * width], 21, width));
        for (target, batch) in targets::all().flat_map(|target| [1, 4].map(|batch| (target, batch))) {
            assert_eq!(
                project(&target.load(&model), &vec![1.0; batch * width]),
                vec![width as f32; batch * 21],
                "{target}"
            );
        }
    }
}

#[test]
fn a_nan_stays_in_its_own_row() {
    let weights: Vec<_> = (0..5 * 35).map(|at| if at / 35 == 2 { f32::NAN } else { 1.0 }).collect();
    let model = tied(Table::from_f32(weights, 5, 35).unwrap());
    for (target, batch) in targets::all().flat_map(|target| BATCHES.map(|batch| (target, batch))) {
        for (at, logit) in project(&target.load(&model), &vec![1.0; batch * 35]).into_iter().enumerate() {
            assert!(if at % 5 == 2 { logit.is_nan() } else { logit == 35.0 }, "{target}: logit {at} is {logit}");
        }
    }
}

#[test]
fn an_f16_infinity_or_nan_in_any_column_reaches_its_row_alone() {
    // Row `3 * column` has an infinity there, the next a NaN, and the third nothing.
    let width = 45;
    let bits = |at: usize| if at % width == at / width / 3 { [0x7C00, 0x7E00, 0x3C00][at / width % 3] } else { 0x3C00 };
    let model = tied(f16_table((0..3 * width * width).map(bits), 3 * width, width));
    for (target, batch) in targets::all().flat_map(|target| [1, 7, 16].map(|batch| (target, batch))) {
        let hidden = Random::new(11).normals(batch * width);
        let logits = project(&target.load(&model), &hidden);
        for (value, &[infinite, nan, finite]) in hidden.iter().zip(logits.as_chunks().0) {
            assert!(infinite == value * f32::INFINITY && nan.is_nan() && finite.is_finite(), "{target}, batch {batch}");
        }
    }
}

#[test]
fn f16_weights_of_any_size_multiply_states_of_any_size() {
    for bits in [0x0001..0x0101, 0x7B00..0x7C00] {
        let model = tied(f16_table(bits, 4, 64));
        for target in targets::all() {
            let vocab = target.load(&model);
            for size in [1e-25, 1e-12, 1.0, 1e14, 1e25] {
                let state = Vec::from_iter(Random::new(12).normals(64).iter().map(|value| value.abs() * size));
                target.check_logits(&vocab, &state);
            }
        }
    }
}

#[test]
fn extreme_states_lose_nothing_to_rounding() {
    // The table ignores column 0, so an outlier there leaves the logits to the small values.
    let mut bytes = random::bytes(Format::Q8_0, 50, 256, 9).unwrap();
    bytes.chunks_exact_mut(8 * 34).for_each(|row| row[2..34].fill(0));
    let model = tied(Table::from_bytes(bytes, Format::Q8_0, 50, 256).unwrap());
    let normal = Random::new(10).normals(256);
    let scaled = |factor: f32| normal.iter().map(|value| value * factor).collect::<Vec<_>>();
    let outlier = [&[1e7], &[0.0; 31][..], &normal[32..]].concat();
    for target in targets::all() {
        let vocab = target.load(&model);
        for state in [outlier.clone(), scaled(0.0), scaled(1e-30), scaled(1e30)] {
            target.check_logits(&vocab, &state);
            target.check_logits(&vocab, &state.repeat(8));
        }
    }
}

#[cfg(feature = "gpu")]
#[test]
fn a_very_large_batch_is_split_into_bounded_submissions() {
    let Some(target) = targets::own_gpu(None, 0) else { return };
    let vocab = target.load(&tied(random::table(Format::Q4_0, 20_000, 2048, 11).unwrap()));
    let work =
        super::rows_on_gpu(&vocab).submissions(100_000).map(|each| (each.tokens.len() * each.rows.len()) as u64 * 2048);
    let work: Vec<_> = work.collect();
    assert_eq!(work.iter().sum::<u64>(), 100_000 * 20_000 * 2048);
    assert!(work.iter().all(|&products| products <= 1 << 32));

    // More tokens than are staged at once, and more logits than are read back at once.
    let vocab = target.load(&tied(random::table(Format::F32, 33_000, 1, 12).unwrap()));
    target.check_logits(&vocab, &Random::new(13).normals(300));
}
