//! Placements and row ranges, through the public API.

use bookend::bench::random::{self, Random};
use bookend::{Device, Embedding, Engine, ErrorKind, Format, Head, Model, Options, Table, Tier};

use crate::support::*;

#[test]
fn the_slices_of_all_ranks_make_up_the_whole() {
    let table = random::table(Format::MLX4, 300, 128, 1).unwrap();
    let head = Head::new(table.clone()).with_bias(Random::new(2).normals(300)).unwrap();
    let model = Model::from_tables(Some(Embedding::new(table)), Some(head)).unwrap();
    let (ids, hidden) = ([0, 36, 37, 299, 200, 199], Random::new(3).normals(128));
    for engine in engines() {
        let (mut rows, mut logits) = (vec![0.0; ids.len() * 128], Vec::new());
        for slice in
            [model.slice(0..37), model.slice(10..250).and_then(|part| part.slice(37..200)), model.slice(200..300)]
        {
            let rank = engine.load(&slice.unwrap()).unwrap();
            assert!(rank.model().is_tied());
            assert_eq!(rank.placement().head[0].rows, rank.model().head().unwrap().ids());
            rows.iter_mut().zip(embed(&rank, &ids)).for_each(|(sum, weight)| *sum += weight);
            logits.extend(project(&rank, &hidden));
            assert_mentions(rank.embed(&[300], &mut [0.0; 128]).unwrap_err(), &["past the table's 300 rows"]);
        }
        let whole = engine.load(&model).unwrap();
        assert_eq!((rows, logits), (embed(&whole, &ids), project(&whole, &hidden)));
    }
    for range in [5..5, 0..301, 300..400] {
        assert_mentions(model.slice(range).unwrap_err(), &["0..300"]);
    }
}

#[test]
fn a_gpu_placement_on_the_cpu_is_an_error() {
    let model = tied(Table::from_f32([1.0], 1, 1).unwrap());
    let load = |tier| Engine::new(Options::default().device(Device::Cpu).placement(tier))?.load(&model);
    assert_eq!(load(Tier::Host).unwrap().placement().bytes.host, 4);
    for tier in [Tier::Shared, Tier::Device] {
        assert_eq!(load(tier).unwrap_err().kind(), ErrorKind::Device);
    }
}

#[test]
fn a_prefetch_checks_its_ids_and_changes_no_row() {
    let folder = Folder::new();
    let file = safetensors(&[Tensor::floats("model.embed_tokens.weight", &[9, 2], &counting(9, 2))]);
    let model = Model::open(folder.put("m.safetensors", file)).unwrap();
    for engine in engines() {
        let vocab = engine.load(&model).unwrap();
        vocab.prefetch(&[8, 0]).unwrap();
        assert_eq!(embed(&vocab, &[8, 0]), [16.0, 17.0, 0.0, 1.0]);
        assert_mentions(vocab.prefetch(&[1, 9]).unwrap_err(), &["id 9 at position 1"]);
    }
}

#[test]
fn a_mapped_file_gives_the_same_at_every_offset_and_placement() {
    let Some(engine) = gpu() else { return };
    let tensors = [Tensor::floats("model.embed_tokens.weight", &[1021, 3], &counting(1021, 3))];
    let (folder, ids) = (Folder::new(), [0, 510, 1020]);
    let copying = Engine::new(Options::default().device(Device::Gpu).placement(Tier::Device)).unwrap();
    // The last two end the tensor around the end of a page.
    let header = safetensors(&tensors).len() - 1021 * 12;
    for padding in (0..8).chain([4132 - header, 4133 - header]) {
        let model =
            Model::open(folder.put(&format!("{padding}.safetensors"), safetensors_padded(&tensors, padding))).unwrap();
        let [planned, copied, host] = [&engine, &copying, &cpu()].map(|engine| {
            let vocab = engine.load(&model).unwrap();
            (embed(&vocab, &ids), project(&vocab, &[1.0, -2.0, 4.0]))
        });
        assert!(planned == host && copied == host, "{padding}");
    }
}

#[test]
fn many_threads_can_share_a_vocabulary_over_several_devices() {
    if gpu().is_none() {
        return;
    }
    let options = Options::default().device(Device::Gpu).spill_to(Device::Gpu).gpu_budget(300_000);
    let (engine, model) = (Engine::new(options).unwrap(), tied(random::table(Format::Q8_0, 3000, 256, 1).unwrap()));
    let vocab = engine.load(&model).unwrap();
    assert_eq!(vocab.placement().head.len(), 3);
    let (hidden, ids) = (Random::new(2).normals(256), Random::new(3).ids(40, 3000));
    let expected = (project(&vocab, &hidden), embed(&cpu().load(&model).unwrap(), &ids));
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let (engine, model, vocab, hidden, ids, expected) = (&engine, &model, &vocab, &hidden, &ids, &expected);
            scope.spawn(move || {
                for _ in 0..8 {
                    let vocab = if thread < 2 { engine.load(model).unwrap() } else { vocab.clone() };
                    vocab.prefetch(ids).unwrap();
                    assert_eq!((project(&vocab, hidden), embed(&vocab, ids)), *expected);
                }
            });
        }
    });
}

#[test]
fn the_futures_can_move_between_threads() {
    fn finish<T: Send>(future: impl Future<Output = bookend::Result<T>> + Send) -> T {
        std::thread::scope(|scope| scope.spawn(|| pollster::block_on(future)).join().unwrap().unwrap())
    }
    let (model, mut values) = (tied(Table::from_f32([3.0], 1, 1).unwrap()), [[0.0]; 2]);
    let vocab = finish(finish(Engine::new_async(Options::default())).load_async(&model));
    finish(vocab.embed_async(&[0], &mut values[0]));
    finish(vocab.project_async(&[2.0], &mut values[1]));
    assert_eq!(values, [[3.0], [6.0]]);
}
