//! The backward pass on every device, against the plain loop, and a trainable table's failures.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::gathers::{Form, arranged};
use super::targets;
use crate::bench::random::Random;
use crate::{Engine, Hashing, Lookup, Table};

const ROWS: usize = 40;

#[track_caller]
fn check(engine: &Engine, [tokens, width]: [usize; 2], form: Form) {
    let (mut random, (layout, len, at)) = (Random::new(1), arranged(form, tokens, width));
    let (ids, gradients, start) = (random.zipf_ids(tokens, ROWS), random.normals(len), random.normals(ROWS * width));
    let hashed = Hashing::hashes(ROWS, 2, 0).unwrap().lookup(&Vec::from_iter(ids.iter().map(|&id| id.into()))).unwrap();
    for lookup in [Lookup::new(&ids), hashed].map(|lookup| lookup.padding(1)) {
        let plain_loop = |mut sums: Vec<f32>| {
            for (entry, &row) in lookup.rows().iter().enumerate() {
                let token = entry / lookup.bags().ways;
                (0..width)
                    .filter(|_| ids[token] != 1)
                    .for_each(|column| sums[row as usize * width + column] += gradients[at(token, column)]);
            }
            sums
        };
        let mut dense = start.clone();
        engine.add_gradient(&lookup, &gradients, layout, [ROWS, width], &mut dense).unwrap();
        assert!(dense == plain_loop(start.clone()), "{engine:?}, {tokens} x {width}, {form:?}");

        let (sparse, sums) = (
            engine.sparse_gradient(&lookup, &gradients, layout, [ROWS, width]).unwrap(),
            plain_loop(vec![0.0; ROWS * width]),
        );
        let (used, rows): (Vec<u32>, Vec<_>) = (0..).zip(sums.chunks(width)).filter(|(_, row)| row[0] != 0.0).unzip();
        assert!(sparse.ids() == used && sparse.rows() == rows.concat(), "{engine:?}, {tokens} x {width}, {form:?}");
    }
}

#[test]
fn gradients_are_the_plain_loops_bit_for_bit() {
    for target in targets::cpus().iter().step_by(2).chain(targets::gpus()) {
        for (shape, channel_first) in
            [[300, 777], [5, 1], [0, 3]].into_iter().flat_map(|shape| [(shape, false), (shape, true)])
        {
            check(&target.engine, shape, (channel_first, 3, 2));
        }
    }
}

#[test]
fn the_backward_pass_never_sizes_anything_by_the_vocabulary() {
    let (lookup, shape) = (Lookup::new(&[i32::MAX as u32 - 1]), [i32::MAX as usize, 1 << 16]);
    let gradient =
        targets::cpus()[0].engine.sparse_gradient(&lookup, &[2.0; 1 << 16], Default::default(), shape).unwrap();
    assert_eq!((gradient.ids(), gradient.rows()), (lookup.rows(), &[2.0; 1 << 16][..]));
}

#[test]
fn a_product_of_rows_gives_each_the_other_times_the_gradient() {
    let table = Table::from_f32([2.0, 3.0, 5.0, 7.0], 4, 1).unwrap();
    let lookup = Hashing::quotient_remainder(4, 2).unwrap().lookup(&[1, 2, 3, 0]).unwrap().padding(0);
    for target in targets::all() {
        let gradient = target
            .engine
            .trainable(&table)
            .unwrap()
            .gradient(&lookup, &[1.0, 10.0, 100.0, 9.0], Default::default())
            .unwrap();
        assert_eq!(gradient.rows(), [70.0, 705.0, 3.0, 320.0], "{target}");
    }
}

#[cfg(feature = "gpu")]
#[test]
fn small_bindings_train_alike_and_a_lost_table_is_an_error() {
    use crate::{DeviceKind, Optimizer, RowLayout};
    let Some(target) = targets::own_gpu(Some(4096), 7) else { return };
    [false, true].into_iter().for_each(|channel_first| check(&target.engine, [90, 100], (channel_first, 0, 0)));
    // A trip that fails keeps no buffers, and the CPU would have hidden it.
    assert!(target.engine.gpus[0].gpu.trips() > 1);

    let (start, lookup) = (
        Table::from_f32(Random::new(1).normals(ROWS * 100), ROWS, 100).unwrap(),
        Lookup::new(&Random::new(2).ids(60, ROWS)),
    );
    let (gradients, layout) = (Random::new(3).normals(60 * 100), RowLayout::CHANNEL_FIRST);
    let [mut on_gpu, mut on_cpu] =
        [&target, &targets::cpus()[0]].map(|target| target.engine.trainable(&start).unwrap());
    assert!(on_gpu.device().kind != DeviceKind::Cpu);
    let gradient = on_cpu.gradient(&lookup, &gradients, layout).unwrap();
    let [found, expected] = [&mut on_gpu, &mut on_cpu].map(|table| {
        [Optimizer::adam(0.1), Optimizer::sgd(0.1), Optimizer::adam(0.2)]
            .into_iter()
            .for_each(|optimizer| table.step(&gradient, optimizer).unwrap());
        super::embed(&targets::cpus()[0].load(&super::tied(table.freeze().unwrap())), &Vec::from_iter(0..ROWS as u32))
    });
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6));

    target.engine.gpus[0].gpu.device.destroy();
    assert!(on_gpu.step(&gradient, Optimizer::sgd(0.1)).unwrap_err().to_string().contains("only copy is gone"));
    assert!(on_gpu.freeze().is_err() && on_gpu.embed_into(&lookup, layout, &mut gradients.clone()).is_err());
    assert_eq!(target.engine.sparse_gradient(&lookup, &gradients, layout, [ROWS, 100]).unwrap(), gradient);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_shape_and_layout_sums_as_the_plain_loop_does(tokens in 0..400usize, width in 1..600usize, form in (any::<bool>(), 0..9usize, 0..9usize)) {
        check(&targets::cpus()[0].engine, [tokens, width], form);
    }
}
