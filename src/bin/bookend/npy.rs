//! NumPy's `.npy` files.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use npyz::{DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};

use crate::outcome::Outcome;
use crate::outputs::Replacement;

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
        (TypeChar::Float, 2) => Some(values(file, |value| Ok(half::f16::to_f32(value)))),
        (TypeChar::Float, 4) => Some(values(file, |value: f32| Ok(value))),
        (TypeChar::Float, 8) => Some(values(file, |value: f64| Ok(value as f32))),
        _ => None,
    })
}

pub fn read_integers(path: &Path) -> Outcome<Array<i128>> {
    read(path, "integers", |kind, size, file| integers(kind, size, file, Ok))
}

/// It also gives the bytes of each value in the file.
pub fn read_integers_or_flags<T: Copy>(path: &Path, convert: fn(i128) -> Outcome<T>) -> Outcome<(Array<T>, u64)> {
    let mut bytes = 0;
    let array = read(path, "integers or bools", |kind, size, file| {
        bytes = size;
        match kind {
            TypeChar::Bool => Some(values(file, |flag: bool| convert(flag.into()))),
            _ => integers(kind, size, file, convert),
        }
    })?;
    Ok((array, bytes))
}

/// Whether a file is named or starts as one of these does.
pub fn is_meant(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let starts_so = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    path.extension().is_some_and(|end| ["npy", "npz"].iter().any(|own| end.eq_ignore_ascii_case(own)))
        || starts_so && start == MAGIC
}

fn integers<T>(kind: TypeChar, size: u64, file: Input, convert: fn(i128) -> Outcome<T>) -> Option<Outcome<Vec<T>>> {
    match (kind, size) {
        (TypeChar::Int, 1) => Some(values(file, |value: i8| convert(value.into()))),
        (TypeChar::Int, 2) => Some(values(file, |value: i16| convert(value.into()))),
        (TypeChar::Int, 4) => Some(values(file, |value: i32| convert(value.into()))),
        (TypeChar::Int, 8) => Some(values(file, |value: i64| convert(value.into()))),
        (TypeChar::Uint, 1) => Some(values(file, |value: u8| convert(value.into()))),
        (TypeChar::Uint, 2) => Some(values(file, |value: u16| convert(value.into()))),
        (TypeChar::Uint, 4) => Some(values(file, |value: u32| convert(value.into()))),
        (TypeChar::Uint, 8) => Some(values(file, |value: u64| convert(value.into()))),
        // `np.array([])` is f64.
        _ => file.shape().contains(&0).then(|| Ok(Vec::new())),
    }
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
fn values<T: Deserialize, U>(file: Input, convert: impl Fn(T) -> Outcome<U>) -> Outcome<Vec<U>> {
    let (claimed, mut values) = (file.len(), Vec::new());
    for value in file.data()? {
        match value {
            Ok(value) => {
                values.try_reserve(1).map_err(|_| format!("there is no memory for its {claimed} values"))?;
                values.push(convert(value)?);
            }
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

enum Target {
    /// A pipe or a device.
    Direct(File),
    Replaced(Replacement),
}

/// An f32 array that appears at its path whole, or not at all.
pub struct Output {
    target: Target,
    name: String,
    /// Held back until there are values, so that a failure before then sends nothing down a pipe.
    header: Vec<u8>,
}

impl Output {
    pub fn create(path: &Path, shape: &[usize]) -> Outcome<Self> {
        let name = path.display().to_string();
        let target = Output::open(path).map_err(|error| format!("cannot write {name}: {error}"))?;
        let (shape, mut header) = (Vec::from_iter(shape.iter().map(|&size| size as u64)), Vec::new());
        // npyz would write the values one by one, so it writes only the header.
        WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(&mut header).begin_nd()?;
        Ok(Output { target, name, header })
    }

    fn open(path: &Path) -> io::Result<Target> {
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return File::options().write(true).open(path).map(Target::Direct);
        }
        // Write through a link, not over it.
        Replacement::start(&fs::canonicalize(path).unwrap_or_else(|_| path.into())).map(Target::Replaced)
    }

    pub fn write(&mut self, values: &[f32]) -> Outcome {
        let (Target::Direct(file) | Target::Replaced(Replacement { file })) = &mut self.target;
        let written = [&std::mem::take(&mut self.header), bytemuck::cast_slice(values)]
            .into_iter()
            .try_for_each(|bytes| file.write_all(bytes));
        Ok(written.map_err(|error| format!("cannot write {}: {error}", self.name))?)
    }

    pub fn finish(mut self) -> Outcome {
        self.write(&[])?;
        let Target::Replaced(replacement) = self.target else { return Ok(()) };
        Ok(replacement.finish().map_err(|error| format!("cannot write {}: {error}", self.name))?)
    }
}
