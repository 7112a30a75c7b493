//! Tensors: typed, row-major views of shared bytes, which may be part of a mapped file.

mod dtype;
pub mod files;
pub mod npz;
mod strings;

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
pub(crate) use dtype::with_real_type;
pub use dtype::{DType, Element};
use num_traits::AsPrimitive;
use rayon::prelude::*;
use smallvec::SmallVec;
pub use strings::StringId;

use crate::diagnostic::join;

/// The runtime counts a tensor's elements in an int32.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;
pub const MAX_RANK: usize = 32;

/// Cheap to clone. The bytes are little-endian and need not be aligned.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    data: Bytes,
}

/// Tensors by name, in order.
pub type NamedTensors = Vec<(String, Tensor)>;

/// The number of elements in `shape`, refusing shapes past our limits before anything is allocated.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, "a tensor has rank {}; the limit is {MAX_RANK}", shape.len());
    let ignoring_zeros = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    ensure!(ignoring_zeros <= MAX_ELEMENTS, "a tensor of shape {shape:?} is past the limit of {MAX_ELEMENTS} elements");
    Ok(shape.iter().product())
}

/// Turns signed sizes into a shape.
pub fn shape_from(sizes: &[i64]) -> Result<Vec<usize>> {
    let shape: Option<Vec<usize>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.with_context(|| format!("the shape {sizes:?} has a negative size"))?;
    element_count(&shape)?;
    Ok(shape)
}

/// An axis that may count from the end, as an index.
pub fn axis_index(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&index), "axis {axis} is out of range for rank {rank}");
    Ok(index as usize)
}

/// The elements that `bytes` spell, copied only if they are unaligned.
pub fn aligned<T: Element>(bytes: &[u8]) -> Cow<'_, [T]> {
    match bytemuck::checked::try_cast_slice(bytes) {
        Ok(aligned) => Cow::Borrowed(aligned),
        Err(_) => bytes.chunks_exact(size_of::<T>()).map(bytemuck::checked::pod_read_unaligned::<T>).collect(),
    }
}

struct OwnedElements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for OwnedElements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: Vec<T>) -> Self {
        let shape = SmallVec::from_slice(shape.as_ref());
        assert_eq!(shape.iter().product::<usize>(), values.len(), "the values must fill the shape");
        Self { dtype: T::DTYPE, shape, data: Bytes::from_owner(OwnedElements(values)) }
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], vec![value])
    }

    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::new([values.len()], values)
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(dtype, shape, vec![0; element_count(shape)? * dtype.width()])
    }

    /// Views `data` without copying it. For strings, the bytes are those of [`StringId`]s.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: impl Into<Bytes>) -> Result<Self> {
        let (mut data, wanted): (Bytes, _) = (data.into(), element_count(shape)? * dtype.width());
        ensure!(data.len() == wanted, "{dtype}{shape:?} takes {wanted} bytes, but there are {}", data.len());
        if dtype == DType::Bool && data.iter().fold(0, |all, byte| all | byte) > 1 {
            data = data.iter().map(|&byte| byte.min(1)).collect();
        }
        Ok(Self { dtype, shape: SmallVec::from_slice(shape), data })
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.width()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The shape, which must have rank `N`.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape[..].try_into().ok().with_context(|| format!("expected a tensor of rank {N}, found {self}"))
    }

    /// The same elements in another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        ensure!(element_count(shape)? == self.len(), "cannot reshape {self} to {shape:?}");
        Ok(Self { dtype: self.dtype, shape: SmallVec::from_slice(shape), data: self.data.clone() })
    }

    /// The elements in order, as vectors of `len` that share the bytes. The last may be shorter.
    pub fn pieces(&self, len: usize) -> impl IndexedParallelIterator<Item = Self> {
        let width = self.dtype.width();
        self.data.par_chunks(len * width).map(move |bytes| Self {
            dtype: self.dtype,
            shape: SmallVec::from_slice(&[bytes.len() / width]),
            data: self.data.slice_ref(bytes),
        })
    }

    /// The elements, copied only if they are unaligned.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        ensure!(self.dtype == T::DTYPE, "expected {}, found {self}", T::DTYPE);
        Ok(aligned(&self.data))
    }

    /// The elements of an integer or bool tensor.
    pub fn to_ints(&self) -> Result<Vec<i64>> {
        ensure!(self.dtype.integer_range().is_some(), "expected integers, found {self}");
        with_real_type!(self.dtype, T => Ok(self.values::<T>()?.iter().map(|&value| value.as_()).collect()),
            _ => Ok(self.data.iter().map(|&byte| byte.into()).collect()))
    }

    /// The elements of a tensor of real numbers or bools.
    pub fn to_floats(&self) -> Result<Vec<f64>> {
        with_real_type!(self.dtype, T => Ok(self.values::<T>()?.iter().map(|&value| value.as_()).collect()), _ => {
            ensure!(self.dtype == DType::Bool, "expected real numbers, found {self}");
            Ok(self.data.iter().map(|&byte| byte.into()).collect())
        })
    }

    /// The only element of an integer tensor.
    pub fn to_int(&self) -> Result<i64> {
        let [value] = self.to_ints()?[..] else { bail!("expected one integer, found {self}") };
        Ok(value)
    }

    /// The only element of a tensor of real numbers.
    pub fn to_float(&self) -> Result<f64> {
        let [value] = self.to_floats()?[..] else { bail!("expected one number, found {self}") };
        Ok(value)
    }

    /// The shape that the elements of this tensor spell.
    pub fn to_shape(&self) -> Result<Vec<usize>> {
        shape_from(&self.to_ints()?)
    }

    /// One element as text, by its position in row-major order.
    pub fn element_text(&self, at: usize) -> String {
        let bytes = &self.data[at * self.dtype.width()..][..self.dtype.width()];
        with_real_type!(self.dtype, T => bytemuck::pod_read_unaligned::<T>(bytes).to_string(), _ => match self.dtype {
            DType::Bool => (bytes[0] != 0).to_string(),
            DType::C64 => bytemuck::pod_read_unaligned::<num_complex::Complex32>(bytes).to_string(),
            DType::C128 => bytemuck::pod_read_unaligned::<num_complex::Complex64>(bytes).to_string(),
            DType::Str => format!("\"{}\"", bytemuck::pod_read_unaligned::<StringId>(bytes).text().escape_ascii()),
            _ => self.dtype.to_string(),
        })
    }
}

/// Shows the type alone, as in `float32[2,3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, join(&self.shape, ","))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 12;
        let shown = join((0..self.len().min(SHOWN)).map(|at| self.element_text(at)), ", ");
        write!(f, "{self} {{{shown}{}}}", if self.len() > SHOWN { ", ..." } else { "" })
    }
}
