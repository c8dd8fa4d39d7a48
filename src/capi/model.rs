//! Tables in the caller's memory, and models made of them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use super::boundary::{BookendStatus, array, free, given, guarded, text};
use crate::{Embedding, Head, Table};

/// Rows of weights in the caller's memory.
pub struct BookendTable(Table);

/// An embedding, a head or both, to load.
#[derive(Default)]
pub struct BookendModel {
    pub(super) embedding: Option<Embedding>,
    pub(super) head: Option<Head>,
}

/// Tells the caller when it is dropped.
struct Loan {
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
}

// SAFETY: the header says that `release` may be called on any thread, and nothing else touches `context`.
unsafe impl Send for Loan {}
// SAFETY: a shared loan offers nothing.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: this is the one call that the caller asked for.
            unsafe { release(self.context) }
        }
    }
}

struct Borrowed {
    /// They last until the loan ends, and are lent on for no longer than this value lives.
    bytes: &'static [u8],
    _loan: Loan,
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

/// Makes a table of `rows` x `width` weights over `size` bytes of the caller's, at any alignment, with no copy. `format`
/// is a name such as "bf16" or "q6_k". On failure, `*table` is null.
///
/// The bytes must stay as they are until the table, and every model and vocabulary made from it, has been freed. Then, or
/// at once if this call fails, `release` is called with `context`: once, and on any thread. It may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_table_new(
    bytes: *const c_void,
    size: usize,
    format: *const c_char,
    rows: usize,
    width: usize,
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
    table: Option<&mut MaybeUninit<Option<Box<BookendTable>>>>,
) -> BookendStatus {
    guarded(|| {
        let loan = Loan { release, context };
        let out = given("table", table)?.write(None);
        // SAFETY: the header's rules for arrays and text, and the caller's promise that the bytes outlast the loan.
        let (bytes, format) = unsafe { (array("bytes", bytes.cast(), [size, 1])?, text("format", format)?) };
        let made = Table::from_bytes(Borrowed { bytes, _loan: loan }, format.parse()?, rows, width)?;
        *out = Some(Box::new(BookendTable(made)));
        Ok(())
    })
}

/// Gives an FP8 or MLX table its scales: a factor, and for MLX an offset, for each block of `block_rows` x
/// `block_width` weights. Those are tables of floats, and `offsets` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_table_set_scales(
    table: Option<&mut BookendTable>,
    factors: Option<&BookendTable>,
    offsets: Option<&BookendTable>,
    block_rows: usize,
    block_width: usize,
) -> BookendStatus {
    guarded(|| {
        let table = given("table", table)?;
        let (factors, offsets) = (given("factors", factors)?.0.clone(), offsets.map(|offsets| offsets.0.clone()));
        table.0 = table.0.clone().with_scales(factors, offsets, [block_rows, block_width])?;
        Ok(())
    })
}

/// Frees a table, or does nothing with null. What was made from it still works.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_table_free(table: Option<Box<BookendTable>>) {
    free(table);
}

/// Makes a model that has neither end yet. To tie its ends, give both the same table.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_model_new() -> Box<BookendModel> {
    Box::default()
}

/// Frees a model, or does nothing with null. What was loaded from it still works.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_model_free(model: Option<Box<BookendModel>>) {
    free(model);
}

/// Sets the embedding. Its rows are multiplied by `scale`, so 1 leaves them as they are.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_model_set_embedding(
    model: Option<&mut BookendModel>,
    table: Option<&BookendTable>,
    scale: f32,
) -> BookendStatus {
    guarded(|| {
        given("model", model)?.embedding = Some(Embedding::new(given("table", table)?.0.clone()).with_scale(scale)?);
        Ok(())
    })
}

/// Sets the head, whose logits are `soft_cap * tanh((scale * dot + bias) / soft_cap)`. `bias` is [rows], and is copied.
/// A scale of 1, a null bias and a soft-cap of 0 give the plain dot products.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_model_set_head(
    model: Option<&mut BookendModel>,
    table: Option<&BookendTable>,
    scale: f32,
    bias: *const f32,
    soft_cap: f32,
) -> BookendStatus {
    guarded(|| {
        let table = &given("table", table)?.0;
        let mut head =
            Head::new(table.clone()).with_scale(scale)?.with_soft_cap((soft_cap != 0.0).then_some(soft_cap))?;
        if !bias.is_null() {
            // SAFETY: the header's rules for arrays.
            head = head.with_bias(unsafe { array("bias", bias, [table.rows(), 1]) }?)?;
        }
        given("model", model)?.head = Some(head);
        Ok(())
    })
}
