//! NumPy's `.npz` archives.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use npyz::{NpyFile, Order, TypeChar, WriterBuilder};
use num_complex::{Complex32, Complex64};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::files::{self, PendingFile};
use super::{DType, Element, NamedTensors, StringId, Tensor, element_count};
use crate::diagnostic::Diagnostic;

/// Calls `$apply!` with each element type that NumPy has, and its type letter.
macro_rules! numpy_types {
    ($apply:ident) => {
        $apply!(f16 Float, f32 Float, f64 Float, i8 Int, i16 Int, i32 Int, i64 Int, u8 Uint, u16 Uint, u32 Uint,
            u64 Uint, bool Bool, Complex32 Complex, Complex64 Complex)
    };
}

pub fn read(path: &Path) -> Result<NamedTensors> {
    read_archive(&files::map(path)?).map_err(|error| {
        let error = Diagnostic::from_error("bad-data", error).in_file(path);
        error.help("save the arrays by name, as in `numpy.savez(\"data.npz\", image=array)`").into()
    })
}

fn read_archive(bytes: &[u8]) -> Result<NamedTensors> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("this is not an .npz archive")?;
    let mut arrays = Vec::new();
    for at in 0..archive.len() {
        let entry = archive.by_index(at)?;
        let (name, size) = (entry.name()?.into_owned(), entry.size());
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let array = read_array(io::BufReader::new(entry), size).with_context(|| format!("array `{name}`"))?;
        arrays.push((name, array));
    }
    Ok(arrays)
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
pub fn write(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    let pending = PendingFile::create(path)?;
    pending.write(|file| {
        let mut archive = ZipWriter::new(BufWriter::new(file));
        for (name, array) in arrays {
            let large = array.bytes().len() > 1 << 30;
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(large);
            archive.start_file(format!("{name}.npy"), options)?;
            write_array(BufWriter::new(&mut archive), array).map_err(io::Error::other)?;
        }
        archive.finish()?.flush()
    })?;
    pending.keep()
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
