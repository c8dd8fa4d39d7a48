//! Layouts, types, bags and repeated ids on every device, against the plain loop.

use half::{bf16, f16};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::targets;
use crate::bench::random::{self, Random};
use crate::bench::reference;
use crate::{Embedding, Format, Hashing, Lookup, Model, RowLayout, Table, Value, Vocabulary};

/// Channel-first or not, the offset, and the gap after each line.
pub type Form = (bool, usize, usize);

/// A layout, its array's length, and where each token's each value lies.
pub fn arranged(
    (channel_first, offset, gap): Form,
    tokens: usize,
    width: usize,
) -> (RowLayout, usize, impl Fn(usize, usize) -> usize) {
    let (layout, lines, stride) = if channel_first {
        (RowLayout::CHANNEL_FIRST, width, tokens + gap)
    } else {
        (RowLayout::TOKEN_FIRST, tokens, width + gap)
    };
    let at =
        move |token, column| offset + if channel_first { column * stride + token } else { token * stride + column };
    (layout.offset(offset).stride(stride), offset + lines * stride, at)
}

fn scaled(table: Table, scale: f32) -> Model {
    Model::from_tables(Some(Embedding::new(table).with_scale(scale).unwrap()), None).unwrap()
}

/// Holds a gather to the device's own plain rows, combined and converted in a loop, and those to the reference.
#[track_caller]
fn check_as<T: Value>(vocab: &Vocabulary, lookup: &Lookup, form: Form, convert: fn(f32) -> T) {
    let (bags, width, rows) = (lookup.bags(), vocab.model().width(), super::embed(vocab, lookup.rows()));
    reference::check_rows(vocab.model().embedding().unwrap(), lookup.rows(), &rows).unwrap();
    let (layout, len, at) = arranged(form, bags.tokens(), width);
    let (mut found, mut expected) = (vec![convert(-7.0); len], vec![convert(-7.0); len]);
    for (token, column) in (0..bags.tokens()).flat_map(|token| (0..width).map(move |column| (token, column))) {
        let values = (0..bags.ways).map(|way| rows[(token * bags.ways + way) * width + column]);
        expected[at(token, column)] =
            convert(values.reduce(|a, b| if bags.multiplies { a * b } else { a + b }).unwrap());
    }
    vocab.embed_into(lookup, layout, &mut found).unwrap();
    let wrong = found.iter().zip(&expected).position(|(a, b)| bytemuck::bytes_of(a) != bytemuck::bytes_of(b));
    assert!(
        wrong.is_none() && vocab.fault().is_none(),
        "{:?} as {}, {form:?}, at {wrong:?}: {:?}",
        vocab,
        T::FORMAT,
        vocab.fault()
    );
}

#[track_caller]
fn check(vocab: &Vocabulary, lookup: &Lookup, form: Form) {
    check_as(vocab, lookup, form, |value: f32| value);
    check_as(vocab, lookup, form, f16::from_f32);
    check_as(vocab, lookup, form, bf16::from_f32);
}

fn each_kernel() -> impl Iterator<Item = &'static targets::Target> {
    targets::cpus().iter().step_by(2).chain(targets::gpus().iter().take(1))
}

#[test]
fn every_format_goes_channel_first_and_into_16_bits() {
    for (target, &format) in each_kernel().flat_map(|target| Format::ALL.iter().map(move |format| (target, format))) {
        if target.is_gpu() && !super::is_sweep() && format != Format::Q5_K {
            continue;
        }
        let vocab = target.load(&scaled(
            random::table(format, 30, 545usize.next_multiple_of(format.block_weights()), 1).unwrap(),
            1.5,
        ));
        check_as(&vocab, &Lookup::new(&Random::new(2).ids(37, 30)), (true, 3, 1), f16::from_f32);
    }
}

#[test]
fn every_layout_and_type_is_the_plain_loops() {
    for (target, (width, tokens, offset, gap)) in each_kernel().flat_map(|target| {
        [(776, 300, 8, 4), (13, 35, 1, 2), (13, 1, 0, 0), (13, 0, 5, 0)].map(|shape| (target, shape))
    }) {
        let vocab = target.load(&scaled(random::table(Format::F32, 50, width, 1).unwrap(), 1.0));
        for (channel_first, deduplicate) in [(false, false), (true, false), (false, true), (true, true)] {
            let vocab = Vocabulary { deduplicate: Some(deduplicate), ..vocab.clone() };
            check(&vocab, &Lookup::new(&Random::new(2).ids(tokens, 50)), (channel_first, offset, gap));
        }
    }
}

#[test]
fn conversion_rounds_as_the_half_crate_does_at_every_edge() {
    // Every upper half of an f32, over lower halves at and beside the ties of both types.
    let lows = [0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF];
    let values: Vec<_> = (0..1u32 << 16).flat_map(|high| lows.map(|low| f32::from_bits(high << 16 | low))).collect();
    for target in each_kernel() {
        let vocab = target.load(&scaled(Table::from_f32(values.clone(), 640, 1024).unwrap(), 1.0));
        check(&vocab, &Lookup::new(&Vec::from_iter(0..640)), (false, 0, 0));
    }
}

fn hashed_lookups(rows: usize) -> [Lookup; 3] {
    let ids = Vec::from_iter(Random::new(3).ids(70, 50 * (rows - 50)).into_iter().map(u64::from));
    let division = Hashing::quotient_remainder(50 * (rows as u64 - 50), 50).unwrap();
    [Hashing::hashes(rows, 3, 9).unwrap(), division, division.summed()].map(|hashing| hashing.lookup(&ids).unwrap())
}

#[test]
fn hashed_tokens_sum_or_multiply_their_rows() {
    for target in each_kernel() {
        let vocab = target.load(&scaled(random::table(Format::F16, 90, 300, 1).unwrap(), 2.0));
        for (lookup, channel_first) in hashed_lookups(90).iter().flat_map(|lookup| [(lookup, false), (lookup, true)]) {
            check_as(&vocab, lookup, (channel_first, 1, 1), |value: f32| value);
        }
    }
}

#[cfg(feature = "gpu")]
#[test]
fn small_bindings_and_splits_change_no_value() {
    use crate::{Device, DeviceKind, Options};
    let model = scaled(random::table(Format::F32, 90, 300, 1).unwrap(), 1.0);
    for budget in [u64::MAX, 50_000] {
        let Some(gpu) = targets::open(DeviceKind::Discrete, Some(16 << 10)) else { return };
        let vocab = targets::engine_over(vec![gpu], Options::default().device(Device::Gpu).gpu_budget(budget))
            .load(&model)
            .unwrap();
        for form in [(false, 0, 0), (true, 0, 0)] {
            check(&vocab, &Lookup::new(&Random::new(2).ids(40, 90)), form);
            hashed_lookups(90).iter().for_each(|lookup| check_as(&vocab, lookup, form, |value: f32| value));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_shape_and_layout_is_the_plain_loops(format in prop::sample::select(Format::ALL), blocks in 1..700usize, tokens in 0..400usize, form in (any::<bool>(), 0..9usize, 0..9usize)) {
        let table = random::table(format, 20, blocks.next_multiple_of(format.block_weights()), 1).unwrap();
        check(&targets::cpus()[0].load(&scaled(table, 1.0)), &Lookup::new(&Random::new(2).ids(tokens, 20)), form);
    }
}
