//! Trainable and hashed tables, against PyTorch (`tests/fixtures/make/training_fixtures.py`).

use bookend::{Engine, Format, Hashing, Loader, Lookup, Model, Optimizer, RowLayout, Table, TrainableTable};

use crate::support::*;

const SHAPE: [usize; 2] = [24, 11];
const TOKENS: usize = 10;
const PLAIN: RowLayout = RowLayout::TOKEN_FIRST;

fn both() -> impl Iterator<Item = Engine> {
    [Some(cpu()), gpu()].into_iter().flatten()
}

fn weights(table: &TrainableTable) -> Vec<f32> {
    embed(&cpu().load(&tied(table.freeze().unwrap())).unwrap(), &Vec::from_iter(0..table.rows() as u32))
}

#[test]
fn sgd_and_sparse_adam_match_pytorch() {
    let recorded = Arrays::open(fixture("training.safetensors"));
    let (start, targets) = (recorded.get::<f32>("start"), recorded.get::<f32>("targets"));
    let (adam, division) =
        (Optimizer::adam(0.05).betas(0.8, 0.99).epsilon(1e-6), Hashing::quotient_remainder(144, 12).unwrap());
    for (engine, (name, optimizer)) in both().flat_map(|engine| {
        [("sgd", Optimizer::sgd(0.1)), ("adam", adam), ("product", adam)].map(|case| (engine.clone(), case))
    }) {
        let mut table = engine.trainable(&Table::from_f32(start.clone(), SHAPE[0], SHAPE[1]).unwrap()).unwrap();
        assert_eq!(table.device(), engine.device());
        let ids = recorded.ids(if name == "product" { "wide_ids" } else { "ids" });
        for (ids, targets) in ids.chunks(TOKENS).zip(targets.chunks(TOKENS * SHAPE[1])) {
            let wide = || division.lookup(&Vec::from_iter(ids.iter().map(|&id| id.into()))).unwrap();
            let (lookup, mut rows) =
                (if name == "product" { wide() } else { Lookup::new(ids).padding(2) }, vec![0.0; targets.len()]);
            table.embed_into(&lookup, PLAIN, &mut rows).unwrap();
            rows.iter_mut().zip(targets).for_each(|(value, target): (&mut f32, _)| *value -= target);
            table.step(&table.gradient(&lookup, &rows, PLAIN).unwrap(), optimizer).unwrap();
        }
        for ((found, expected), start) in weights(&table).into_iter().zip(recorded.get::<f32>(name)).zip(&start) {
            let tolerance = if expected == *start { 0.0 } else { 1e-6 };
            assert!((found - expected).abs() <= tolerance, "{name} on {}: {found} for {expected}", engine.device());
        }
    }
}

#[test]
fn a_bad_id_shape_or_setting_changes_nothing() {
    for engine in both() {
        let mut table = engine.trainable(&Table::from_f32(counting(4, 2), 4, 2).unwrap()).unwrap();
        let (good, bad, mut out) = (Lookup::new(&[1, 3]), Lookup::new(&[1, 4]), [9.0; 8]);
        let gradient = |values: &[f32], shape| engine.sparse_gradient(&good, values, PLAIN, shape).unwrap();
        let sound = gradient(&[1.0; 4], [4, 2]);
        let product = Hashing::quotient_remainder(4, 2).unwrap().lookup(&[0, 3]).unwrap();
        let refusals = [
            (table.embed_into(&bad, PLAIN, &mut out[..4]), "id 4 at position 1"),
            (table.embed_into(&good, PLAIN, &mut out), "2 x 2 = 4"),
            (table.embed_into(&good, PLAIN.stride(1), &mut out), "stride of `out`, 1"),
            (table.embed_into(&good, PLAIN.offset(usize::MAX).stride(usize::MAX), &mut out), "has 8 values"),
            (
                table.embed_into(&Hashing::hashes(5, 2, 0).unwrap().lookup(&[]).unwrap(), PLAIN, &mut out[..0]),
                "table of 5 rows",
            ),
            (engine.add_gradient(&bad, &[1.0; 4], PLAIN, [4, 2], &mut out), "id 4 at position 1"),
            (engine.add_gradient(&good, &[1.0; 3], PLAIN, [4, 2], &mut out), "`gradients` has 3"),
            (engine.add_gradient(&good, &[1.0; 4], PLAIN, [5, 2], &mut out), "`dense` has 8"),
            (engine.add_gradient(&good, &[], PLAIN, [4, 0], &mut out), "empty"),
            (engine.add_gradient(&good.clone().padding(4), &[1.0; 4], PLAIN, [4, 2], &mut out), "padding id 4"),
            (engine.add_gradient(&product, &[1.0; 4], PLAIN, [4, 2], &mut out), "product of rows"),
            (table.step(&gradient(&[1.0, 1.0, 1.0, f32::NAN], [4, 2]), Optimizer::sgd(0.1)), "row 3 is not finite"),
            (table.step(&gradient(&[1.0; 2], [4, 1]), Optimizer::sgd(0.1)), "1 wide"),
            (table.step(&engine.sparse_gradient(&bad, &[1.0; 4], PLAIN, [5, 2]).unwrap(), Optimizer::sgd(0.1)), "id 4"),
            (table.step(&sound, Optimizer::sgd(f64::NAN)), "learning rate"),
            (table.step(&sound, Optimizer::adam(0.1).betas(1.0, 0.9)), "betas"),
            (table.step(&sound, Optimizer::adam(0.1).epsilon(0.0)), "epsilon"),
        ];
        refusals.into_iter().for_each(|(outcome, cause)| assert_mentions(outcome.unwrap_err(), &[cause]));
        assert_eq!((out, weights(&table)), ([9.0; 8], counting(4, 2)));
    }
}

#[test]
fn a_trained_table_is_saved_whole_and_the_mapped_file_is_never_written() {
    const NAME: &str = "model.embed_tokens.weight";
    for engine in both() {
        let folder = Folder::new();
        let (path, original) = (folder.path().join("m.safetensors"), Table::from_f32(counting(4, 32), 4, 32).unwrap());
        original.compress(Format::BF16).unwrap().save(&path, NAME).unwrap();
        let (mapped, bytes) = (Model::open(&path).unwrap(), std::fs::read(&path).unwrap());
        let mut table = engine.trainable(mapped.embedding().unwrap().table()).unwrap();
        let mut gradient = table.gradient(&Lookup::new(&[0, 3]), &[1.0; 64], PLAIN).unwrap();
        gradient.retain(|id| id == 3);
        table.step(&gradient, Optimizer::sgd(0.25)).unwrap();
        assert_eq!((std::fs::read(&path).unwrap(), &weights(&table)[..96]), (bytes, &counting(3, 32)[..]));

        let saved = folder.path().join("a \"new\" one");
        table.save(&saved, "any \"name\"").unwrap();
        assert_eq!((Arrays::open(&saved).get::<f32>("any \"name\""), weights(&table)[96]), (weights(&table), 95.75));
        assert_eq!(Loader::new().open_table(&saved, "any \"name\"").unwrap().format(), Format::F32);
        // Windows refuses to replace a mapped file.
        if cfg!(unix) {
            table.save(&path, NAME).unwrap();
            assert_eq!(embed(&cpu().load(&mapped).unwrap(), &[3])[0], 96.0);
            assert_eq!(embed(&cpu().load(&Model::open(&path).unwrap()).unwrap(), &[3])[0], 95.75);
        }
        assert_mentions(table.save(folder.path().join("missing/m"), NAME).unwrap_err(), &["cannot write", "missing"]);
        assert_mentions(table.save(folder.path(), NAME).unwrap_err(), &["not an ordinary file"]);
        assert_mentions(original.compress(Format::Q8_0).unwrap().save(&saved, NAME).unwrap_err(), &["q8_0"]);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn the_hash_never_changes_and_spreads_ids_evenly() {
    // From the documented formula, in Python's integers.
    let rows = Hashing::hashes(1_000_003, 2, 7).unwrap().lookup(&[0, u64::MAX]).unwrap();
    assert_eq!(rows.rows(), [701251, 402563, 69490, 508889]);
    let (strided, mut counts) = (Vec::from_iter((0..32_000).map(|id| id << 32)), [0.0; 64]);
    Hashing::hashes(64, 2, 0)
        .unwrap()
        .lookup(&strided)
        .unwrap()
        .rows()
        .iter()
        .for_each(|&row| counts[row as usize] += 1.0);
    // The 0.1% tail of chi-squared with 63 degrees of freedom.
    assert!(counts.iter().map(|count: &f64| (count - 1000.0).powi(2) / 1000.0).sum::<f64>() < 103.4);

    assert_mentions(Hashing::hashes(64, 0, 0).unwrap_err(), &["0 hashes"]);
    assert_mentions(Hashing::quotient_remainder(u64::MAX, 2).unwrap_err(), &["would have"]);
    assert_mentions(
        Hashing::quotient_remainder(10, 3).unwrap().lookup(&[9, 10]).unwrap_err(),
        &["id 10 at position 1"],
    );
}
