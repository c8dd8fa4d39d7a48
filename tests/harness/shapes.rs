//! Every format on every target, at shapes that fill no vector, tile or workgroup evenly.

use super::targets::{self, Target};
use super::{byte_rounding_error, expected_logits, is_sweep, project, swept, tied};
use crate::bench::random::{self, Random};
use crate::bench::reference;
use crate::{Embedding, Format, Head, Model, Precision};
use kernels::Isa;

/// One for each kernel and pass size, and some that combine them.
const CPU_BATCHES: [usize; 16] = [1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 35, 63, 131];
const GPU_BATCHES: [usize; 7] = [1, 2, 3, 7, 9, 19, 67];

/// An odd number of blocks, of at least this many weights.
fn odd_width(format: Format, least: usize) -> usize {
    (least.div_ceil(format.block_weights()) | 1) * format.block_weights()
}

/// A model with a scale at each end, a bias and a soft-cap.
fn dressed(format: Format, rows: usize, width: usize) -> Model {
    let table = random::table(format, rows, width, width as u64).unwrap();
    let head = Head::new(table.clone()).with_scale(0.75).unwrap().with_bias(Random::new(3).normals(rows)).unwrap();
    let embedding = Embedding::new(table).with_scale(33.941).unwrap();
    Model::from_tables(Some(embedding), Some(head.with_soft_cap(Some(5.0)).unwrap())).unwrap()
}

fn check(target: &Target, model: &Model, batches: &[usize]) {
    let (vocab, mut random) = (target.load(model), Random::new(4));
    let ids = [random.ids(29, model.rows()), vec![0, 0, model.rows() as u32 - 1]].concat();
    target.check_rows(&vocab, &ids);
    for batch in batches {
        target.check_logits(&vocab, &random.normals(batch * model.width()));
    }
}

#[test]
fn cpu_kernels_match_the_reference() {
    for &format in Format::ALL {
        for target in targets::cpus().iter().filter(|target| !target.repeats(format)) {
            check(target, &dressed(format, 101, odd_width(format, 290)), &CPU_BATCHES);
            check(target, &tied(random::table(format, 13, odd_width(format, 13_000), 5).unwrap()), &[1, 8, 16]);
            check(target, &tied(random::table(format, 1203, odd_width(format, 1), 6).unwrap()), &[1, 6, 16]);
        }
    }
}

/// Rounding hides small faults, so these states need none: each group is whole steps, with its largest at 127.
#[test]
fn byte_kernels_are_exact_on_states_that_are_already_bytes() {
    for (&format, batch) in Format::ALL.iter().flat_map(|format| [7, 16, 29, 39].map(|batch| (format, batch))) {
        let model = dressed(format, 101, 768);
        let levels = Random::new(11).ids(batch * 768, 255).into_iter().enumerate();
        let step = |at: usize| 0.5f32.powi(5 + (at / 32 % 5) as i32);
        let hidden: Vec<_> =
            levels.map(|(at, level)| step(at) * if at % 32 == 9 { 127.0 } else { level as f32 - 127.0 }).collect();
        let expected = expected_logits(model.head().unwrap(), &hidden).concat();
        for target in targets::cpus() {
            let error =
                reference::relative_error(project(&target.load(&model), &hidden).into_iter().zip(expected.clone()));
            assert!(error <= reference::EXACT, "{target}, {format}, batch {batch}: relative error {error:e}");
        }
    }
}

#[test]
fn a_state_with_an_outlier_is_rounded_twice() {
    for &format in Format::ALL {
        let model = tied(random::table(format, 200, 512, 12).unwrap());
        let mut hidden = Random::new(13).normals(16 * 512);
        hidden.iter_mut().skip(300).step_by(512).for_each(|value| *value = 300.0);
        let head = model.head().unwrap();
        let expected = expected_logits(head, &hidden);
        for target in targets::cpus() {
            let error =
                reference::relative_error(project(&target.load(&model), &hidden).into_iter().zip(expected[0].clone()));
            assert!(
                error <= byte_rounding_error(head, &hidden[..512], &expected[0]) / 10.0,
                "{target}, {format}: {error:e}"
            );
        }
    }
}

/// A test each, so that they compile their shaders side by side. Outside a sweep, only Q6_K has each class of batch.
fn shaders_match_the_reference(target: usize, formats: &[Format]) {
    let Some(target) = targets::every_gpu().get(target) else { return };
    for &format in formats {
        let width = odd_width(format, 600);
        let has_every_batch = is_sweep() || format == Format::Q6_K && formats.len() > 1;
        check(target, &dressed(format, 133, width), if has_every_batch { &GPU_BATCHES } else { &[1] });
        if has_every_batch {
            check(target, &tied(random::table(format, 9, width, 7).unwrap()), &[1, 9]);
        }
    }
}

#[test]
fn baseline_shaders_match_the_reference() {
    shaders_match_the_reference(0, Format::ALL);
}

#[test]
fn shaders_with_every_ability_match_the_reference() {
    shaders_match_the_reference(1, swept(&[Format::Q4_K], Format::ALL));
}

#[test]
fn software_adapter_shaders_match_the_reference() {
    shaders_match_the_reference(2, swept(&[Format::Q8_0], Format::ALL));
}

#[test]
fn the_narrowest_and_widest_tables_work() {
    for target in targets::cpus().iter().chain(swept(&[], targets::gpus())) {
        for (format, rows, width) in
            [(Format::F32, 70, 1), (Format::F16, 70, 2), (Format::BF16, 9, 1 << 16), (Format::Q4_K, 9, 1 << 16)]
        {
            check(target, &tied(random::table(format, rows, width, 8).unwrap()), &[1, 8, 33]);
        }
    }
}

#[test]
fn a_table_of_one_row_works() {
    for target in targets::all() {
        let vocab = target.load(&tied(crate::Table::from_f32([3.0], 1, 1).unwrap()));
        assert_eq!(project(&vocab, &[2.0]), [6.0], "{target}");
        target.check_rows(&vocab, &[0, 0]);
    }
}

#[test]
fn the_thread_count_changes_no_bit() {
    for &format in Format::ALL {
        let model = tied(random::table(format, 2503, 256, 9).unwrap());
        for (precision, batch) in [(Precision::Fast, 1), (Precision::Fast, 23), (Precision::Exact, 19)] {
            let hidden = Random::new(10).normals(batch * 256);
            let [one, two, many] =
                [1, 2, 7].map(|threads| project(&targets::cpu(Isa::best(), precision, threads).load(&model), &hidden));
            assert!(one == two && one == many, "{format}, batch {batch}");
        }
    }
}

#[cfg(feature = "gpu")]
#[test]
fn tables_and_logits_split_across_small_bindings() {
    // 600 rows of logits fill more than a binding, and a binding holds one state.
    let Some(target) = targets::own_gpu(Some(2048), 2) else { return };
    for &format in swept(&[Format::MLX4], Format::ALL) {
        check(&target, &dressed(format, 600, 256), &[3]);
    }
    check(&target, &dressed(Format::F16, 1500, 1), &[1, 70]);
}
