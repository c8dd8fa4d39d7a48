//! Known answers for a gather's pipelines.

use kernels::Isa;
use kernels::format::Format;
use kernels::vectors::largest;

use super::proof::{Known, TINY, TOLERANCE, Trial, weights};
use crate::error::{Result, error};
use crate::gpu::memory::{KnownRows, RowCache};
use crate::gpu::ops::gather::{Destination, Form, Gather, through_distinct_rows};
use crate::gpu::runtime::{Gpu, Recording};
use crate::lookup::{Bags, Grid};
use crate::table::Embedding;

/// A value as an output of this format holds it. One that the format cannot hold has no known answer.
fn stored(format: Format, value: f32, slack: f64) -> Option<Known> {
    let value = f64::from(value);
    let (share, least, most) = match format {
        Format::F16 => (half::f16::EPSILON.to_f64(), half::f16::MIN_POSITIVE.to_f64(), half::f16::MAX.to_f64()),
        Format::BF16 => (half::bf16::EPSILON.to_f64(), 0.0, 1.0 / TINY),
        _ => (0.0, 0.0, 1.0 / TINY),
    };
    (value.abs() + slack < most).then_some(Known { value, slack: slack + share * value.abs() + least })
}

/// The last row of each run of `known`, and the table's first.
pub(crate) fn gather_trial(gpu: &Gpu, gather: &Gather, known: &[KnownRows], form: Form) -> Trial {
    let scale = gather.scale;
    let rows = known.iter().map(|known| (known, known.rows().end - 1)).chain([(&known[0], 0)]);
    // Channels are aligned only if the tokens are whole fours.
    let rows = rows.cycle().take((known.len() + 1).next_multiple_of(4));
    let (ids, expected): (Vec<_>, Vec<_>) =
        rows.map(|(known, row)| ((gather.ids().start + row) as u32, weights(known, row))).unzip();
    let packed = Grid::packed(form.channel_first, form.format, ids.len(), known[0].table.width());
    let grid = Grid { offset: usize::from(!form.is_aligned), ..packed };

    let mut recording = Recording::new(format!("gather {}", known[0].table.format()), gpu.profile());
    let bytes = (grid.offset + grid.tokens * grid.width) * grid.value_bytes();
    let to = Destination { place: recording.output(bytes.div_ceil(4)), grid };
    let record = |recording: &mut Recording, bags: Bags<'_>, to: &Destination| gather.record(recording, bags, to);
    match form.is_staged {
        true => through_distinct_rows(&mut recording, Bags::plain(&ids), &to, record),
        false => record(&mut recording, Bags::plain(&ids), &to),
    }
    Trial::new(recording, move |output| {
        let mut found = vec![0.0; bytes / grid.value_bytes()];
        grid.format.decode_reference(&output[..bytes], &mut found);
        for (token, (id, expected)) in ids.iter().zip(expected).enumerate() {
            let slack = TOLERANCE * f64::from(largest(Isa::best(), &expected) * scale.abs()) + TINY;
            for (column, weight) in expected.into_iter().enumerate() {
                let [line, at] = if grid.channel_first { [column, token] } else { [token, column] };
                let found = found[grid.line(line).start + at];
                if stored(grid.format, weight * scale, slack).is_some_and(|known| !known.admits(found)) {
                    return Err(error!(Device, "row {id} has {found} where it should have {}", weight * scale));
                }
            }
        }
        Ok(())
    })
}

/// The same for rows that come from the host. A cache with no room sends each row by itself, through the pipeline of the
/// real one, which it leaves untouched.
pub(crate) async fn row_cache_trial(gpu: &Gpu, embedding: &Embedding, form: Form) -> Result<Trial> {
    let passing = RowCache::new(gpu, embedding, None, 0).await?;
    let fetched = gpu.checked(|| passing.fetch(gpu, &[embedding.ids().start as u32])).await?;
    let known = [KnownRows { first: 0, table: embedding.table().slice(0..1) }];
    Ok(gather_trial(gpu, &Gather::by_number(fetched.tables, embedding.scale()), &known, form))
}
