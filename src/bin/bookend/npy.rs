//! NumPy's `.npy` files.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use npyz::{DType, Deserialize, NpyFile, Order, TypeChar};
use tempfile::TempPath;

use crate::Outcome;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself reads no header past 10,000 bytes.
const MAX_HEADER: usize = 10_000;

/// Values in C order.
pub struct Array<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

type Input = NpyFile<io::Chain<io::Cursor<Vec<u8>>, BufReader<File>>>;

pub fn read_floats(path: &Path) -> Outcome<Array<f32>> {
    read(path, "f16, f32 or f64", |kind, size, file| match (kind, size) {
        (TypeChar::Float, 2) => Some(values(file, half::f16::to_f32)),
        (TypeChar::Float, 4) => Some(values(file, |value: f32| value)),
        (TypeChar::Float, 8) => Some(values(file, |value: f64| value as f32)),
        _ => None,
    })
}

pub fn read_integers(path: &Path) -> Outcome<Array<i128>> {
    read(path, "integers", |kind, size, file| match (kind, size) {
        (TypeChar::Int, 1) => Some(values::<i8, _>(file, i128::from)),
        (TypeChar::Int, 2) => Some(values::<i16, _>(file, i128::from)),
        (TypeChar::Int, 4) => Some(values::<i32, _>(file, i128::from)),
        (TypeChar::Int, 8) => Some(values::<i64, _>(file, i128::from)),
        (TypeChar::Uint, 1) => Some(values::<u8, _>(file, i128::from)),
        (TypeChar::Uint, 2) => Some(values::<u16, _>(file, i128::from)),
        (TypeChar::Uint, 4) => Some(values::<u32, _>(file, i128::from)),
        (TypeChar::Uint, 8) => Some(values::<u64, _>(file, i128::from)),
        // `np.array([])` is f64.
        _ => file.shape().contains(&0).then(|| Ok(Vec::new())),
    })
}

fn read<T: Copy>(
    path: &Path,
    expected: &str,
    convert: impl FnOnce(TypeChar, u64, Input) -> Option<Outcome<Vec<T>>>,
) -> Outcome<Array<T>> {
    let read = || -> Outcome<_> {
        let file = open(path)?;
        let shape = file.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
        let (dtype, order) = (file.dtype(), file.order());
        let wrong_type = || format!("its type is {}; expected {expected}", dtype.descr());
        let DType::Plain(plain) = &dtype else { return Err(wrong_type().into()) };
        let values = convert(plain.type_char(), plain.size_field(), file).ok_or_else(wrong_type)??;
        Ok(Array { values: if order == Order::Fortran { to_c_order(&values, &shape) } else { values }, shape })
    };
    read().map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Checks what npyz would trust: the header's length, and that the shape's product does not overflow.
fn open(path: &Path) -> Outcome<Input> {
    let mut reader = BufReader::new(File::open(path)?);
    if reader.fill_buf()?.is_empty() {
        return Err("the file is empty".into());
    }
    let mut start = Vec::new();
    reader.by_ref().take(MAX_HEADER as u64 + 12).read_to_end(&mut start)?;
    let (claimed, text) = match start.strip_prefix(MAGIC) {
        Some([1, _, a, b, text @ ..]) => (u16::from_le_bytes([*a, *b]).into(), text),
        Some([_, _, a, b, c, d, text @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, text),
        Some(_) => return Err("the file is truncated".into()),
        None if start.starts_with(b"PK") => {
            return Err("it is a zip archive, such as .npz or .pt; save one array with numpy.save".into());
        }
        None => return Err("it is not a .npy file".into()),
    };
    let text = text
        .get(..claimed)
        .ok_or_else(|| format!("the file is truncated, or its header is wrong: that claims {claimed} bytes"))?;
    let numbers =
        text.split(|byte| !byte.is_ascii_digit()).filter_map(|digits| str::from_utf8(digits).ok()?.parse::<f64>().ok());
    if numbers.map(|number| number.max(1.0)).product::<f64>() > 1e18 {
        return Err("its header claims more values than any file holds".into());
    }
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 8 {
        return Err("it holds records; expected a plain array".into());
    }
    Ok(NpyFile::new(io::Cursor::new(start).chain(reader))?)
}

/// Grows with what is read, never with what the header claims.
fn values<T: Deserialize, U>(file: Input, convert: impl Fn(T) -> U) -> Outcome<Vec<U>> {
    let (claimed, mut values) = (file.len(), Vec::new());
    for value in file.data()? {
        match value {
            Ok(value) => values.push(convert(value)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(format!(
                    "the file is truncated: its header claims {claimed} values, but it holds {}",
                    values.len()
                )
                .into());
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(values)
}

fn to_c_order<T: Copy>(values: &[T], shape: &[usize]) -> Vec<T> {
    let source =
        |index: usize| shape.iter().rev().fold((index, 0), |(rest, at), size| (rest / size, at * size + rest % size)).1;
    (0..values.len()).map(|index| values[source(index)]).collect()
}

/// An f32 array that appears at its path whole, or not at all.
pub struct Output {
    file: File,
    /// Where it is being written, and where it goes. `None` for a pipe or a device, which is written directly.
    rename: Option<(TempPath, PathBuf)>,
    name: String,
    /// Held back until there are values, so that a failure before then sends nothing down a pipe.
    header: Vec<u8>,
}

impl Output {
    pub fn create(path: &Path, shape: &[usize]) -> Outcome<Self> {
        let name = path.display().to_string();
        let (file, rename) = Output::open(path).map_err(|error| format!("cannot write {name}: {error}"))?;
        let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
        let mut text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({sizes}), }}");
        // The values start on a multiple of 64 bytes.
        text += &" ".repeat(63 - (MAGIC.len() + 4 + text.len()) % 64);
        let header = [MAGIC, &[1, 0], &u16::try_from(text.len() + 1)?.to_le_bytes(), text.as_bytes(), b"\n"].concat();
        Ok(Output { file, rename, name, header })
    }

    fn open(path: &Path) -> io::Result<(File, Option<(TempPath, PathBuf)>)> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|found| !found.is_file()) {
            return Ok((File::options().write(true).open(path)?, None));
        }
        // Write through a link, not over it.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let partial = tempfile::Builder::new().prefix(".bookend-").make_in(folder, |path| File::create_new(path))?;
        let (file, partial) = partial.into_parts();
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok((file, Some((partial, path))))
    }

    pub fn write(&mut self, values: &[f32]) -> Outcome {
        let written = [&std::mem::take(&mut self.header), bytemuck::cast_slice(values)]
            .into_iter()
            .try_for_each(|bytes| self.file.write_all(bytes));
        Ok(written.map_err(|error| format!("cannot write {}: {error}", self.name))?)
    }

    pub fn finish(mut self) -> Outcome {
        self.write(&[])?;
        let Some((partial, path)) = self.rename else { return Ok(()) };
        let finish = || {
            self.file.sync_all()?;
            drop(self.file);
            partial.persist(path).map_err(|failure| failure.error)
        };
        Ok(finish().map_err(|error| format!("cannot write {}: {error}", self.name))?)
    }
}
