//! Where the values of tokens lie in an array.

use kernels::gather::Grid;

use crate::error::{Result, ensure};
use kernels::format::Format;

/// How gathered rows, or their gradients, lie in an array. Offsets and strides count values, not bytes.
///
/// With neither an offset nor a stride, an array on the host must have just the length that is needed. With one, it
/// may be longer, and its other values are left alone.
///
/// ```
/// # use bookend::*;
/// # let table = Table::from_f32([1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// # let vocab = Engine::new(Options::default())?.load(&Model::from_tables(Some(Embedding::new(table)), None)?)?;
/// // Two tokens go to positions 1 and 2 of a `[width][4]` array.
/// let mut array = [0.0; 8];
/// vocab.embed_into(&Lookup::new(&[1, 0]), RowLayout::CHANNEL_FIRST.offset(1).stride(4), &mut array)?;
/// assert_eq!(array, [0.0, 3.0, 1.0, 0.0, 0.0, 4.0, 2.0, 0.0]);
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RowLayout {
    channel_first: bool,
    offset: Option<usize>,
    stride: Option<usize>,
}

impl RowLayout {
    /// `[token][width]`, the default.
    pub const TOKEN_FIRST: RowLayout = RowLayout { channel_first: false, offset: None, stride: None };
    /// `[width][token]`.
    pub const CHANNEL_FIRST: RowLayout = RowLayout { channel_first: true, ..RowLayout::TOKEN_FIRST };

    /// Starts at this value of the array.
    pub fn offset(self, values: usize) -> Self {
        RowLayout { offset: Some(values), ..self }
    }

    /// Sets the distance from one token to the next; or if channel-first, from one channel to the next.
    pub fn stride(self, values: usize) -> Self {
        RowLayout { stride: Some(values), ..self }
    }

    /// The grid, and the values from the start of the array to its end. `name` is the array's.
    pub(crate) fn reach(self, name: &str, format: Format, tokens: usize, width: usize) -> Result<(Grid, u128)> {
        let packed = Grid::packed(self.channel_first, format, tokens, width);
        let grid = Grid { offset: self.offset.unwrap_or(0), stride: self.stride.unwrap_or(packed.stride), ..packed };
        let ([lines, each], stride) = (grid.lines(), grid.stride);
        ensure!(
            stride >= each,
            Input,
            "the stride of `{name}`, {stride}, is less than the {each} values that it steps over"
        );
        let spanned = if tokens == 0 { 0 } else { (lines as u128 - 1) * stride as u128 + each as u128 };
        Ok((grid, grid.offset as u128 + spanned))
    }

    /// The grid in an array of `len` values.
    pub(crate) fn grid(self, (name, len): (&str, usize), format: Format, tokens: usize, width: usize) -> Result<Grid> {
        let ((grid, end), is_packed) =
            (self.reach(name, format, tokens, width)?, self.offset.or(self.stride).is_none());
        ensure!(
            !is_packed || len as u128 == end,
            Input,
            "`{name}` has {len} values, but {tokens} x {width} = {end} are needed"
        );
        ensure!(len as u128 >= end, Input, "`{name}` has {len} values, but at that offset and stride {end} are needed");
        Ok(grid)
    }
}
