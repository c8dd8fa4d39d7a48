//! Seeded random inputs.

use crate::error::{Result, error};
use crate::table::Layout;
use crate::threads::{Grain, Threads};
use crate::{Format, Table};
use kernels::ranges::take;

/// The usual size of a trained weight.
const WEIGHT_SIZE: f32 = 0.05;

/// MLX's default group size.
const MLX_GROUP: usize = 64;

/// SplitMix64. Its stream never changes, so seeded tests and benchmarks stay the same.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// Starts the stream of a seed.
    pub fn new(seed: u64) -> Self {
        Random(Random(seed).bits())
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    /// Close to a standard Gaussian: the sum of four uniform values.
    fn normal(&mut self) -> f32 {
        let sum: i32 = bytemuck::must_cast::<_, [i16; 4]>(self.bits()).map(i32::from).iter().sum();
        sum as f32 * (0.75f32.sqrt() / 32768.0)
    }

    /// Values close to standard Gaussians.
    pub fn normals(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.normal()).collect()
    }

    /// Uniform ids below `rows`.
    pub fn ids(&mut self, count: usize, rows: usize) -> Vec<u32> {
        (0..count).map(|_| (self.bits() % rows as u64) as u32).collect()
    }

    /// Ids below `rows` whose frequency falls as one over the id, as words' does.
    pub fn zipf_ids(&mut self, count: usize, rows: usize) -> Vec<u32> {
        let share = |id: u32| f64::from(id) / f64::from(1 << 30);
        self.ids(count, 1 << 30)
            .into_iter()
            .map(|id| ((rows as f64 + 1.0).powf(share(id)) as u32 - 1).min(rows as u32 - 1))
            .collect()
    }
}

/// In weights.
const POOL: usize = 1 << 22;
const RUN: usize = 128;

/// The bytes of a table with random codes and scales, and finite weights.
pub fn bytes(format: Format, rows: usize, width: usize, seed: u64) -> Result<Vec<u8>> {
    let layout = Layout::new(format, rows as u64, width as u64)?;
    let zeros = usize::try_from(layout.bytes()).ok().and_then(|len| bytemuck::try_zeroed_vec::<u8>(len).ok());
    let mut bytes = zeros.ok_or_else(|| error!(Unsupported, "there is no memory for a table of {layout}"))?;
    // Drawing each float would take seconds, so a large table's are short runs from anywhere in a pool.
    let is_large = format.block_weights() == 1 && bytes.len() > 4 * POOL * format.block_bytes();
    let pool = if is_large { self::bytes(format, POOL / RUN, RUN, seed)? } else { Vec::new() };
    let fill = |(row, bytes): (usize, &mut [u8])| {
        let mut random = Random::new(seed << 32 | row as u64);
        if is_large {
            for run in bytes.chunks_mut(RUN * format.block_bytes()) {
                let start = (random.bits() % (POOL - RUN) as u64) as usize * format.block_bytes();
                run.copy_from_slice(&pool[start..][..run.len()]);
            }
            return;
        }
        for word in bytes.chunks_mut(8) {
            word.copy_from_slice(&random.bits().to_le_bytes()[..word.len()]);
        }
        for block in bytes.chunks_exact_mut(format.block_bytes()) {
            (format.spec().tame)(block, random.normal() * WEIGHT_SIZE);
        }
    };
    let (mut rest, least) = (&mut bytes[..], POOL.div_ceil(width));
    let claim = |len| take(&mut rest, len * layout.row_bytes());
    Threads::new(None)?.share(rows, Grain { least, most: least }, claim, |rows, bytes| {
        rows.zip(bytes.chunks_mut(layout.row_bytes())).for_each(fill);
    });
    Ok(bytes)
}

/// A table over [`bytes`], with the scales that its format usually has.
pub fn table(format: Format, rows: usize, width: usize, seed: u64) -> Result<Table> {
    let table = Table::from_bytes(bytes(format, rows, width, seed)?, format, rows, width)?;

    match format {
        _ if format.is_mlx_affine() => {
            let [factors, offsets] =
                [1, 2].map(|part| self::table(Format::BF16, rows, width.div_ceil(MLX_GROUP), seed + part));
            table.with_scales(factors?, Some(offsets?), [1, MLX_GROUP])
        }
        Format::MLX_FP4 => {
            table.with_scales(self::table(Format::BF16, rows, width.div_ceil(32), seed + 1)?, None, [1, 32])
        }
        Format::FP8 | Format::I8 => table.with_scales(self::table(Format::F32, rows, 1, seed + 1)?, None, [1, width]),
        Format::SFP => table.with_scales(Table::from_f32([1.25], 1, 1)?, None, [rows, width]),
        _ => Ok(table),
    }
}
