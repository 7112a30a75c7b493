//! NumPy's `.npz` archives and `.npy` files.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use half::{bf16, f16};
use indexmap::IndexMap;
use npyz::{NpyFile, Order, TypeChar, WriterBuilder};
use num_complex::{Complex32, Complex64};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::files::{self, PendingFile};
use super::{DType, Element, StringId, Tensor, element_count};
use crate::diagnostic::{Diagnostic, quoted_list};

/// Calls `$apply!` with each element type that NumPy has, and its type letter.
macro_rules! numpy_types {
    ($apply:ident) => {
        $apply!(f16 Float, f32 Float, f64 Float, i8 Int, i16 Int, i32 Int, i64 Int, u8 Uint, u16 Uint, u32 Uint,
            u64 Uint, bool Bool, Complex32 Complex, Complex64 Complex)
    };
}

/// The name that `numpy.savez` gives to the first array that has none. The array in a `.npy` file gets it too.
const UNNAMED: &str = "arr_0";
const SECOND_UNNAMED: &str = "arr_1";

/// The arrays in a file. Each is decoded only if it is asked for, so the others may hold anything.
pub struct Arrays {
    path: PathBuf,
    bytes: Bytes,
    /// `None` for a `.npy` file.
    zip: Option<ZipArchive<Cursor<Bytes>>>,
    positions: IndexMap<String, usize>,
}

fn bad_data(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let error = Diagnostic::from_error("bad-data", error).in_file(path);
    error.help("save the arrays by name, as in `numpy.savez(\"data.npz\", image=array)`").into()
}

impl Arrays {
    pub fn open(path: &Path) -> Result<Self> {
        Self::list(path, files::map(path)?).map_err(|error| bad_data(error, path))
    }

    fn list(path: &Path, bytes: Bytes) -> Result<Self> {
        if bytes.starts_with(b"\x93NUMPY") {
            return Ok(Self { path: path.into(), bytes, zip: None, positions: [(UNNAMED.into(), 0)].into() });
        }
        let mut zip = ZipArchive::new(Cursor::new(bytes.clone())).context("this is not an .npz or .npy file")?;
        let mut positions = IndexMap::new();
        for at in 0..zip.len() {
            let name = zip.by_index_raw(at)?.name()?.into_owned();
            positions.insert(name.strip_suffix(".npy").unwrap_or(&name).to_owned(), at);
        }
        Ok(Self { path: path.into(), bytes, zip: Some(zip), positions })
    }

    /// The key of the array for an input: the first of its `names` that the file has. Failing that, the one array
    /// without a name serves an input that is the only one.
    pub fn key_for<'a>(&self, names: &[&'a str], is_only_input: bool) -> Option<&'a str> {
        let has = |key: &str| self.positions.contains_key(key);
        let unnamed = (is_only_input && !has(SECOND_UNNAMED)).then_some(UNNAMED);
        names.iter().copied().chain(unnamed).find(|key| has(key))
    }

    /// What the file has, for a message about what it lacks.
    pub fn listing(&self) -> String {
        match self.zip {
            Some(_) => format!("there are {}", quoted_list(self.positions.keys())),
            None => "a .npy file serves only where there is one input".into(),
        }
    }

    pub fn get(&self, key: &str) -> Result<Tensor> {
        let Some(mut zip) = self.zip.clone() else {
            return read_array(&self.bytes[..], self.bytes.len() as u64).map_err(|error| bad_data(error, &self.path));
        };
        let mut read = || {
            let entry = zip.by_index(*self.positions.get(key).context("it is missing")?)?;
            let size = entry.size();
            read_array(io::BufReader::new(entry), size)
        };
        read().with_context(|| format!("array `{key}`")).map_err(|error| bad_data(error, &self.path))
    }
}

fn read_array(reader: impl Read, stored_size: u64) -> Result<Tensor> {
    let file = NpyFile::new(reader)?;
    let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
    let npyz::DType::Plain(kind) = file.dtype() else { bail!("structured arrays are not tensors") };
    let width = kind.num_bytes().context("arrays of Python objects are not tensors; use dtype \"S\" for strings")?;
    ensure!(element_count(&shape)?.saturating_mul(width.max(1)) as u64 <= stored_size, "the data is cut short");
    let order = file.order();
    macro_rules! read_as {
        ($($rust:ident $letter:ident),*) => {
            match kind.type_char() {
                $(TypeChar::$letter if width == size_of::<$rust>() => arranged(shape, order, file.into_vec::<$rust>()?),)*
                TypeChar::ByteStr => {
                    arranged(shape, order, file.into_vec::<Vec<u8>>()?.iter().map(|text| StringId::new(text)).collect())
                }
                TypeChar::UnicodeStr => {
                    let texts = file.into_vec::<String>()?;
                    arranged(shape, order, texts.iter().map(|text| StringId::new(text.as_bytes())).collect())
                }
                _ => bail!("the dtype {kind} is not a tensor type"),
            }
        };
    }
    Ok(numpy_types!(read_as))
}

/// Puts values into row-major order: NumPy saves a transposed array column by column.
fn arranged<T: Element>(shape: Vec<usize>, order: Order, values: Vec<T>) -> Tensor {
    if order == Order::C {
        return Tensor::new(shape, values);
    }
    let stored_at =
        |at: usize| shape.iter().rev().fold((at, 0), |(rest, at), size| (rest / size, at * size + rest % size));
    let values = (0..values.len()).map(|at| values[stored_at(at).1]).collect();
    Tensor::new(shape, values)
}

/// NumPy has no bfloat16, so that is written as float32.
pub fn write_to(pending: &PendingFile, arrays: &[(String, Tensor)]) -> Result<()> {
    pending.write(|file| {
        let mut archive = ZipWriter::new(BufWriter::new(file));
        for (name, array) in arrays {
            let large = array.bytes().len() > 1 << 30;
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(large);
            archive.start_file(format!("{name}.npy"), options)?;
            write_array(BufWriter::new(&mut archive), array).map_err(io::Error::other)?;
        }
        archive.finish()?.flush()
    })
}

fn write_array(sink: impl Write, array: &Tensor) -> Result<()> {
    let shape: Vec<u64> = array.shape().iter().map(|&size| size as u64).collect();
    macro_rules! write_as {
        ($($rust:ident $letter:ident),*) => {
            match array.dtype() {
                $(<$rust>::DTYPE => {
                    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(sink).begin_nd()?;
                    writer.extend(array.values::<$rust>()?.iter().copied())?;
                    Ok(writer.finish()?)
                })*
                DType::BF16 => {
                    let widened = array.values::<bf16>()?.iter().map(|value| value.to_f32()).collect();
                    write_array(sink, &Tensor::new::<f32>(array.shape(), widened))
                }
                DType::Str => {
                    let texts: Vec<Vec<u8>> = array.values::<StringId>()?.iter().map(|id| id.text().to_vec()).collect();
                    let longest = texts.iter().map(Vec::len).fold(1, usize::max);
                    let dtype = npyz::DType::Plain(format!("|S{longest}").parse()?);
                    let mut writer = npyz::WriteOptions::new().dtype(dtype).shape(&shape).writer(sink).begin_nd()?;
                    writer.extend(texts)?;
                    Ok(writer.finish()?)
                }
                other => bail!("NumPy has no {other} arrays"),
            }
        };
    }
    numpy_types!(write_as)
}
