//! The kernels that only tuning chooses, and the choice of stored winners.

use super::targets::{engine_over, open_for_tuning};
use super::{byte_rounding_error, expected_logits, project};
use crate::bench::random::{self, Random};
use crate::bench::reference;
use crate::gpu::ops::kernel::{Kernel, class_of};
use crate::gpu::stored::winners::Winner;
use crate::{DeviceKind, Format, Head, Options, Precision, Tier};

const ROWS: usize = 133;
const NO_MATRICES: &str = "the adapter has no cooperative matrices";

fn bytes(lanes: usize, teams: usize, tokens: usize) -> Kernel {
    Kernel::Stream { lanes, teams, rows: 2, tokens, subgroups: false, bytes: true, halves: false }
}

fn head(format: Format, width: usize) -> Head {
    let head = Head::new(random::table(format, ROWS, width, 1).unwrap()).with_scale(0.75).unwrap();
    head.with_bias(Random::new(3).normals(ROWS)).unwrap()
}

/// The relative error with `kernel` as the stored winner. `None` if there is no adapter, or the kernel cannot run.
fn error_with(
    kernel: impl Fn(&crate::gpu::runtime::Gpu) -> Option<Kernel>,
    head: &Head,
    hidden: &[f32],
    precision: Precision,
) -> Option<f64> {
    let (gpu, table) = (open_for_tuning(DeviceKind::Discrete)?, head.table());
    let (kernel, batch) = (kernel(&gpu)?, hidden.len() / table.width());
    let mut engine = engine_over(vec![gpu], Options::default().placement(Tier::Device).precision(precision));
    engine.gpus[0].winners = vec![Winner {
        format: table.format().name().into(),
        width: table.width(),
        batch: class_of(batch),
        kernels: vec![kernel],
    }];
    let vocab = engine.load(&super::headed(head.clone())).unwrap();
    let on_gpu = vocab.parts().head[0].gpu.as_ref().unwrap();
    assert!(!on_gpu.rows.kernels.at(batch).rounds(table.format()));
    assert_eq!(
        on_gpu.for_logits.kernels.at(batch) == kernel,
        precision == Precision::Fast || !kernel.rounds(table.format())
    );
    Some(reference::relative_error(project(&vocab, hidden).into_iter().zip(expected_logits(head, hidden).concat())))
}

#[test]
fn a_winner_that_rounds_is_as_fine_as_ggml_and_is_passed_over_when_exact() {
    let (head, hidden) = (head(Format::Q8_0, 608), Random::new(5).normals(608));
    let error = |precision| error_with(|_| Some(bytes(8, 8, 1)), &head, &hidden, precision);
    let (Some(fast), Some(exact)) = (error(Precision::Fast), error(Precision::Exact)) else { return };
    let of_ggml = byte_rounding_error(&head, &hidden, &expected_logits(&head, &hidden)[0]);
    assert!(exact <= reference::EXACT && fast > reference::EXACT && fast <= 1.5 * of_ggml, "{exact:e}, {fast:e}");
}

#[test]
#[ignore = "needs an adapter with cooperative matrices"]
fn cooperative_matrices_keep_f32_accuracy() {
    for (width, batch, size) in [(601, 9, 1.0), (64, 67, 1e6), (256, 16, 1e-9)] {
        let hidden = Vec::from_iter(Random::new(6).normals(batch * width).into_iter().map(|value| value * size));
        let head = Head::new(random::table(Format::F16, ROWS, width, 1).unwrap());
        let error = error_with(|gpu| gpu.abilities.matrices.map(Kernel::Matrices), &head, &hidden, Precision::Exact);
        assert!(error.expect(NO_MATRICES) <= reference::EXACT, "width {width}: {error:?}");
    }
}

/// Weights and states each lose all but 11 bits. ggml's bytes lose ten times as much.
#[test]
#[ignore = "needs an adapter with cooperative matrices"]
fn cooperative_matrices_round_a_quantised_table_to_halves_and_are_passed_over_when_exact() {
    for (format, width, batch) in [(Format::Q8_0, 608, 9), (Format::Q6_K, 512, 40), (Format::MLX4, 192, 8)] {
        let (head, hidden) = (head(format, width), Random::new(6).normals(batch * width));
        let error =
            |precision| error_with(|gpu| gpu.abilities.matrices.map(Kernel::Matrices), &head, &hidden, precision);
        let [fast, exact] = [Precision::Fast, Precision::Exact].map(|precision| error(precision).expect(NO_MATRICES));
        assert!(exact <= reference::EXACT && fast <= 0.5f64.powi(10), "{format}: {exact:e}, {fast:e}");
    }
}
