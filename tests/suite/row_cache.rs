//! Gathering into the app's buffers from a table on the host.

use bookend::bench::random::{self, Random};
use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Embedding, Format, Model, Options, Table, Tier};

use crate::app::App;
use crate::support::*;

/// Records a gather, and gives the buffer of its rows.
fn record(app: &App, workspace: &mut Workspace, encoder: &mut wgpu::CommandEncoder, ids: &[u32]) -> wgpu::Buffer {
    let rows = app.buffer(&vec![f32::NAN; ids.len() * app.vocab.model().width()]);
    interop::record_embed_ids(&app.vocab, workspace, encoder, ids, Slice::at(&rows, 0)).unwrap();
    rows
}

fn gather(app: &App, ids: &[u32]) -> Vec<f32> {
    let mut encoder = app.encoder();
    let rows = record(app, &mut Workspace::new(&app.vocab).unwrap(), &mut encoder, ids);
    app.queue.submit([encoder.finish()]);
    app.read(&rows)
}

fn on_host(cache_bytes: u64) -> Options {
    Options::default().embedding_placement(Tier::Host).row_cache(cache_bytes)
}

/// Rows of one value, which is their id.
fn numbered(options: Options) -> Option<App> {
    App::new(options, &tied(Table::from_f32(counting(100, 1), 100, 1).unwrap()))
}

fn counts(app: &App) -> [u64; 3] {
    let stats = interop::row_cache_stats(&app.vocab).unwrap();
    [stats.hits, stats.misses, stats.prefetched]
}

#[test]
fn any_format_and_any_split_gives_the_hosts_rows() {
    // Rows that are not whole words, scales beside the table, and a codebook.
    for format in [Format::Q6_K, Format::MLX4, Format::IQ3_S] {
        let embedding = Embedding::new(random::table(format, 500, 256, 1).unwrap()).with_scale(2.0).unwrap();
        let whole = Model::from_tables(Some(embedding), None).unwrap();
        let split = Options::default().gpu_budget(20_000);
        let cases = [(on_host(6000), 0..500), (on_host(0), 100..400), (split, 50..500), (Options::default(), 0..450)];
        for (options, ids) in cases {
            let model = whole.slice(ids).unwrap();
            let Some(app) = App::new(options.max_binding(2048), &model) else { return };
            let (on_cpu, mut random) = (cpu().load(&model).unwrap(), Random::new(2));
            for ids in [random.ids(5, 500), random.ids(200, 500), random.ids(200, 500), vec![499], vec![499]] {
                assert!(
                    gather(&app, &ids).iter().zip(embed(&on_cpu, &ids)).all(|(a, b)| (a - b).abs() <= 1e-6 * b.abs())
                );
            }
        }
    }
}

#[test]
fn hot_and_prefetched_rows_do_not_travel_again() {
    let Some(app) = numbered(on_host(4 * 4)) else { return };
    assert_eq!(interop::row_cache_stats(&app.vocab).unwrap().capacity, 4);
    assert_eq!((gather(&app, &[7, 8, 7]), counts(&app)), (vec![7.0, 8.0, 7.0], [1, 2, 0]));
    assert_eq!((gather(&app, &[8, 7]), counts(&app)), (vec![8.0, 7.0], [3, 2, 0]));
    app.vocab.prefetch(&[20, 21, 7]).unwrap();
    assert_eq!((gather(&app, &[20, 21, 7]), counts(&app)), (vec![20.0, 21.0, 7.0], [6, 2, 2]));
    let rows = Slice::at(&app.buffer(&[0f32]), 0);
    let mut workspace = Workspace::new(&app.vocab).unwrap();
    let outcome = interop::record_embed_ids(&app.vocab, &mut workspace, &mut app.encoder(), &[100], rows);
    assert_mentions(outcome.unwrap_err(), &["id 100"]);
}

#[test]
fn a_row_stays_until_its_encoder_has_run_or_is_dropped() {
    let Some(app) = numbered(on_host(2 * 4)) else { return };
    let (mut workspace, mut waiting, mut dropped) = (Workspace::new(&app.vocab).unwrap(), app.encoder(), app.encoder());
    let late = record(&app, &mut workspace, &mut waiting, &[1]);
    record(&app, &mut workspace, &mut dropped, &[2]);
    for id in 10..30 {
        app.vocab.prefetch(&[id + 50]).unwrap();
        assert_eq!(gather(&app, &[id, id]), [id as f32; 2]);
    }
    drop(dropped);
    app.queue.submit([waiting.finish()]);
    assert_eq!((app.read::<f32>(&late), gather(&app, &[2])), (vec![1.0], vec![2.0]));
    // Both slots are free again.
    app.vocab.prefetch(&[40, 41]).unwrap();
    assert_eq!(counts(&app)[2], 2);
}
