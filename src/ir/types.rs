//! Tensor types, and all that is known about a value before the graph runs.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Constant, Dim};
use crate::diagnostic::join;
use crate::kernels::Quantization;
use crate::tensor::{DType, Tensor, axis_index};

/// The rank is always known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// Set where the integers stand for real numbers.
    pub quantization: Option<Arc<Quantization>>,
}

impl Type {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self { dtype, shape: shape.into_iter().collect(), quantization: None }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().map(|&size| size.into()))
    }

    /// As files spell it: a negative size is open.
    pub fn declared(dtype: DType, sizes: &[i64]) -> Self {
        Self::new(dtype, sizes.iter().map(|&size| Dim::declared(size)))
    }

    /// Of plain numbers.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, self.shape.clone())
    }

    pub fn with_shape(&self, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self { quantization: self.quantization.clone(), ..Self::new(self.dtype, shape) }
    }

    /// The type of what the elements stand for.
    pub fn of_reals(&self) -> Self {
        self.with_dtype(if self.quantization.is_some() { DType::F32 } else { self.dtype })
    }

    /// What the contents of such a value stand for.
    pub fn real(&self, contents: &Tensor) -> Result<Tensor> {
        self.quantization.as_ref().map_or_else(|| Ok(contents.clone()), |own| own.dequantize(contents))
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, which must have rank `N`.
    pub fn dims<const N: usize>(&self) -> Result<&[Dim; N]> {
        self.shape[..].try_into().ok().with_context(|| format!("expected a tensor of rank {N}, found {self}"))
    }

    /// The shape, if no dimension is open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.known()?.try_into().ok()).collect()
    }

    /// The sizes, with -1 for an open one.
    pub fn sizes(&self) -> Vec<i64> {
        self.shape.iter().map(|dim| dim.known().unwrap_or(-1)).collect()
    }

    /// The sizes as the constant target of a reshape, if one -1 can stand for what is open.
    pub fn reshape_sizes(&self) -> Option<Vec<i64>> {
        let sizes = self.sizes();
        let open = sizes.iter().filter(|&&size| size == -1).count();
        (open == 0 || open == 1 && !sizes.contains(&0)).then_some(sizes)
    }

    pub fn element_count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    pub fn admits(&self, tensor: &Tensor) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| dim.known().is_none_or(|known| known == size as i64);
        self.dtype == tensor.dtype() && self.rank() == tensor.rank() && self.shape.iter().zip(tensor.shape()).all(fits)
    }

    /// The better known of two types that must be equal.
    pub fn unify(&self, other: &Type) -> Result<Type> {
        let differ = || format!("{self} and {other} must have the same type");
        ensure!(self.dtype == other.dtype && self.rank() == other.rank(), differ());
        ensure!(self.quantization == other.quantization, "{self} and {other} must have the same scales");
        let shape = self.shape.iter().zip(&other.shape).map(|(a, b)| a.unify(b).ok());
        Ok(self.with_shape(shape.collect::<Option<Vec<_>>>().with_context(differ)?))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, join(&self.shape, ","))
    }
}

pub fn broadcast_shapes(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        let both = dim.broadcast(other);
        *dim =
            both.with_context(|| format!("the shapes [{}] and [{}] do not broadcast", join(a, ","), join(b, ",")))?;
    }
    Ok(shape)
}

/// The elements of a small integer or bool tensor in row-major order, each where it is known.
pub type Elements = Vec<Option<Dim>>;

/// Tensors with more elements than this are data, not shapes.
const MAX_TRACKED_ELEMENTS: usize = 64;

/// A type, and the contents as far as they are known.
#[derive(Clone, Debug)]
pub struct Facts {
    pub ty: Type,
    pub constant: Option<Constant>,
    /// Set where the value is not constant but some of its elements follow from shapes.
    pub(super) tracked: Option<Elements>,
}

impl std::ops::Deref for Facts {
    type Target = Type;

    fn deref(&self) -> &Type {
        &self.ty
    }
}

impl From<Type> for Facts {
    fn from(ty: Type) -> Self {
        Self { ty, constant: None, tracked: None }
    }
}

impl From<Constant> for Facts {
    fn from(constant: Constant) -> Self {
        let ty = Type::fixed(constant.dtype(), constant.shape());
        Self { constant: Some(constant), ..ty.into() }
    }
}

impl Facts {
    pub fn quantized(self, quantization: impl Into<Arc<Quantization>>) -> Self {
        Self { ty: Type { quantization: Some(quantization.into()), ..self.ty }, ..self }
    }

    /// A constant whose elements mean what they say.
    fn plain_constant(&self) -> Option<&Constant> {
        self.constant.as_ref().filter(|_| self.quantization.is_none())
    }

    /// The contents of a constant. This copies weights that are transposed or scaled.
    pub fn tensor(&self) -> Option<&Tensor> {
        self.constant.as_ref().map(Constant::tensor)
    }

    /// The elements of a constant integer or bool tensor.
    pub fn ints(&self) -> Option<Vec<i64>> {
        self.dtype.integer_range().and_then(|_| self.plain_constant()?.tensor().to_ints().ok())
    }

    /// The only element of a constant integer or bool tensor.
    pub fn int(&self) -> Option<i64> {
        self.plain_constant()?.tensor().to_int().ok()
    }

    /// The only element of a constant tensor of real numbers.
    pub fn number(&self) -> Option<f64> {
        self.plain_constant().filter(|constant| constant.len() == 1)?.tensor().to_float().ok()
    }

    /// The value of every element, if this is a constant of real numbers that are all the same.
    pub fn uniform(&self) -> Option<f64> {
        self.plain_constant()?.uniform()
    }

    /// The number of elements, if this is a small integer or bool tensor of a fixed shape.
    pub(super) fn tracked_len(&self) -> Option<usize> {
        self.dtype.integer_range().filter(|_| self.dtype != DType::U64 && self.quantization.is_none())?;
        self.element_count().known()?.try_into().ok().filter(|&count| count <= MAX_TRACKED_ELEMENTS)
    }

    /// The elements of a tensor that holds sizes, axes or the like.
    pub fn elements(&self) -> Result<Elements> {
        let count = self.tracked_len();
        let count = count.with_context(|| format!("expected a fixed number of sizes or axes, found {}", self.ty))?;
        Ok(match (self.ints(), &self.tracked) {
            (Some(values), _) => values.into_iter().map(|value| Some(Dim::Known(value))).collect(),
            (_, Some(elements)) => elements.clone(),
            _ => vec![None; count],
        })
    }

    /// The constant axes of a tensor of `rank` that this one holds, in sorted runs of neighbours.
    pub fn runs_of_axes(&self, rank: usize) -> Option<Vec<Vec<usize>>> {
        let mut axes: Vec<usize> =
            self.ints()?.iter().map(|&axis| axis_index(axis, rank).ok()).collect::<Option<_>>()?;
        axes.sort_unstable();
        Some(axes.chunk_by(|a, b| a + 1 == *b).map(<[usize]>::to_vec).collect())
    }

    /// The shape that the elements of this tensor spell.
    pub fn as_shape(&self) -> Result<Vec<Dim>> {
        let shape: Vec<Dim> = self.elements()?.into_iter().map(|size| size.unwrap_or_else(Dim::fresh)).collect();
        ensure!(shape.iter().all(|dim| dim.known().is_none_or(|size| size >= 0)), "a size is negative");
        Ok(shape)
    }
}
