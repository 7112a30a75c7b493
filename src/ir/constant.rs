//! Constants. Moves, broadcasts, scales and shifts of weights are recorded, and applied on the way to the file.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::kernels::{View, fill_rows, vectorized};
use crate::tensor::{DType, Tensor, element_count};

/// Cheap to clone. Constants are equal when their types and elements are.
#[derive(Clone)]
pub struct Constant(Arc<Recipe>);

struct Recipe {
    stored: Tensor,
    /// The order in which to read `stored`. Its axes need not be those of `shape`.
    view: View,
    changes: Vec<Change>,
    shape: Vec<usize>,
    /// For weights that were rounded in training, the step that each is a multiple of.
    steps: Option<Constant>,
    tensor: OnceLock<Tensor>,
    fingerprint: OnceLock<u64>,
    digest: OnceLock<u128>,
}

/// A longer chain is carried out, or each constant in it would copy and replay all the changes before it.
const MOST_CHANGES: usize = 128;

/// Arithmetic that a float32 constant can put off.
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

/// Combines runs of `run` elements with the operands in turn, over and over.
#[derive(Clone, PartialEq)]
struct Change {
    how: Arithmetic,
    /// The bytes of float32 numbers.
    operands: Bytes,
    run: usize,
}

impl Change {
    fn apply(&self, at: usize, values: &mut [[u8; 4]]) {
        match self.how {
            Arithmetic::Add => self.combine(at, values, |x, y| x + y),
            Arithmetic::Sub => self.combine(at, values, |x, y| x - y),
            Arithmetic::Mul => self.combine(at, values, |x, y| x * y),
            Arithmetic::Div => self.combine(at, values, |x, y| x / y),
        }
    }

    fn combine(&self, mut at: usize, mut values: &mut [[u8; 4]], how: impl Fn(f32, f32) -> f32) {
        let all: &[[u8; 4]] = self.operands.as_chunks().0;
        let change = |value: &mut [u8; 4], operand: [u8; 4]| {
            *value = how(f32::from_le_bytes(*value), f32::from_le_bytes(operand)).to_le_bytes();
        };
        vectorized(
            #[inline(always)]
            move || {
                while !values.is_empty() {
                    let operands = &all[at / self.run % all.len()..];
                    let first = operands[0];
                    let len = values.len().min(if self.run == 1 { operands.len() } else { self.run - at % self.run });
                    let (head, rest) = std::mem::take(&mut values).split_at_mut(len);
                    match self.run {
                        1 => head.iter_mut().zip(operands).for_each(|(value, &operand)| change(value, operand)),
                        _ => head.iter_mut().for_each(|value| change(value, first)),
                    }
                    at += len;
                    values = rest;
                }
            },
        );
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (view, shape) = (View::of(tensor.shape()), tensor.shape().to_vec());
        Self::new(tensor, view, Vec::new(), shape, None)
    }
}

impl Constant {
    fn new(stored: Tensor, view: View, changes: Vec<Change>, shape: Vec<usize>, steps: Option<Self>) -> Self {
        let (tensor, fingerprint, digest) = Default::default();
        Self(Arc::new(Recipe { stored, view, changes, shape, steps, tensor, fingerprint, digest }))
    }

    /// Weights that are each a multiple of their one of `steps`. The steps follow them through every later change.
    pub fn in_steps(tensor: Tensor, steps: Tensor) -> Self {
        let (view, shape) = (View::of(tensor.shape()), tensor.shape().to_vec());
        Self::new(tensor, view, Vec::new(), shape, Some(steps.into()))
    }

    pub fn steps(&self) -> Option<&Constant> {
        self.0.steps.as_ref()
    }

    pub fn dtype(&self) -> DType {
        self.0.stored.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        self.0.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        ensure!(element_count(shape)? == self.len(), "cannot reshape {:?} to {shape:?}", self.shape());
        let steps = self.steps().map(|steps| steps.reshaped(shape)).transpose()?;
        Ok(Self::new(self.0.stored.clone(), self.0.view.clone(), self.0.changes.clone(), shape.to_vec(), steps))
    }

    /// `order` must be a permutation of the axes.
    pub fn transposed(&self, order: &[usize]) -> Self {
        let (stored, view) = match self.0.view.shape() == self.shape() && self.0.changes.is_empty() {
            true => (self.0.stored.clone(), self.0.view.permuted(order)),
            false => (self.tensor().clone(), View::of(self.shape()).permuted(order)),
        };
        let shape = view.shape();
        Self::new(stored, view, Vec::new(), shape, self.steps().map(|steps| steps.transposed(order)))
    }

    /// Its shape must broadcast to `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        let stored = self.repeated().unwrap_or_else(|| self.tensor());
        Self::new(stored.clone(), View::broadcast(stored.shape(), shape), Vec::new(), shape.to_vec(), None)
    }

    /// The tensor of another shape that it was broadcast from, if there is one.
    pub fn repeated(&self) -> Option<&Tensor> {
        let Recipe { stored, view, changes, shape, .. } = &*self.0;
        let may_be = stored.shape() != shape && changes.is_empty() && !self.is_empty() && view.shape() == *shape;
        (may_be && *view == View::broadcast(stored.shape(), shape)).then_some(stored)
    }

    /// A float32 constant times one factor for each position along `axis`, or times one for all.
    pub fn scaled(&self, axis: usize, factors: &[f32]) -> Result<Self> {
        let fits = self.shape().get(axis).is_some_and(|&size| factors.len() == size || factors.len() == 1);
        ensure!(fits && self.dtype() == DType::F32, "cannot scale {self:?} by {} factors", factors.len());
        let run = if factors.len() == 1 { self.len() } else { self.shape()[axis + 1..].iter().product() };
        let operands = Bytes::copy_from_slice(bytemuck::cast_slice(factors));
        let steps = self.steps().map(|steps| steps.scaled(axis, factors)).transpose()?;
        Ok(self.changed(Change { how: Arithmetic::Mul, operands, run }, steps))
    }

    /// `self` and `other` combined, with no copy of either. `None` unless both are float32, and `other` is one number or
    /// has the last axes of `self`.
    pub fn combined(&self, how: Arithmetic, other: &Self) -> Option<Self> {
        let axes = &other.shape()[other.shape().iter().take_while(|&&size| size == 1).count()..];
        let repeats = other.shape().len() <= self.shape().len() && self.shape().ends_with(axes);
        let fits = repeats && !self.is_empty() && self.dtype() == DType::F32 && other.dtype() == DType::F32;
        let run = if axes.is_empty() { self.len() } else { 1 };
        fits.then(|| self.changed(Change { how, operands: other.tensor().bytes().clone(), run }, None))
    }

    fn changed(&self, change: Change, steps: Option<Self>) -> Self {
        let shape = self.shape().to_vec();
        if self.0.changes.len() == MOST_CHANGES || !self.0.changes.is_empty() && self.0.tensor.get().is_some() {
            return Self::new(self.tensor().clone(), View::of(&shape), vec![change], shape, steps);
        }
        let changes = [&self.0.changes[..], &[change]].concat();
        Self::new(self.0.stored.clone(), self.0.view.clone(), changes, shape, steps)
    }

    /// The stored bytes, if they are the elements as they stand.
    fn plain_bytes(&self) -> Option<&Bytes> {
        let plain = self.is_empty() || self.0.changes.is_empty() && self.0.view.as_range().is_some();
        if plain { Some(self.0.stored.bytes()) } else { self.0.tensor.get().map(Tensor::bytes) }
    }

    /// The elements, computed on first use.
    pub fn tensor(&self) -> &Tensor {
        if let Some(tensor) = self.0.tensor.get() {
            return tensor;
        }
        // Computed outside the cell: a thread that waits inside it could be handed the same job by the pool.
        let bytes = self.plain_bytes().cloned().unwrap_or_else(|| {
            let (width, step) = (self.dtype().width(), self.band_len());
            let mut bytes = vec![0; self.len() * width];
            fill_rows(&mut bytes, step * width, &|first, piece| self.copy_into(first * step, piece));
            bytes.into()
        });
        let tensor = Tensor::from_bytes(self.dtype(), self.shape(), bytes).expect("the shape was checked");
        self.0.tensor.get_or_init(|| tensor)
    }

    /// The fewest elements that are worth computing at a time.
    pub fn band_len(&self) -> usize {
        self.0.view.band_len()
    }

    /// A length for pieces that stay in cache, and hold whole rows of `row_len` elements.
    pub fn piece_of_rows(&self, row_len: usize) -> usize {
        self.band_len().max(1 << 16).next_multiple_of(row_len)
    }

    /// The bytes of some of the elements. `scratch` holds them if they must be computed.
    pub fn piece<'a>(&'a self, range: Range<usize>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let width = self.dtype().width();
        if let Some(bytes) = self.plain_bytes() {
            return &bytes[range.start * width..range.end * width];
        }
        scratch.resize(scratch.len().max(range.len() * width), 0);
        self.copy_into(range.start, &mut scratch[..range.len() * width]);
        &scratch[..range.len() * width]
    }

    /// Fills `out` with the bytes of the elements from number `first` on.
    pub fn copy_into(&self, first: usize, out: &mut [u8]) {
        self.0.view.copy_into(self.0.stored.bytes(), self.dtype().width(), first, out);
        self.0.changes.iter().for_each(|change| change.apply(first, out.as_chunks_mut().0));
    }

    /// A float32 matrix times a vector, each sum in a fixed order. A transposed matrix is read as it is stored.
    pub fn times_vector(&self, vector: &[f32]) -> Result<Vec<f32>> {
        let (&[rows, columns], DType::F32) = (self.shape(), self.dtype()) else {
            bail!("{self:?} is not a float32 matrix")
        };
        ensure!(columns == vector.len() && !self.is_empty(), "the vector does not suit a matrix of {columns} columns");
        let by_column = self.transposed(&[1, 0]);
        let (values, mut sums) = (by_column.tensor().bytes().as_chunks().0, vec![0f32; rows]);
        for (column, factor) in values.chunks_exact(rows).zip(vector) {
            sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += f32::from_le_bytes(*value) * factor);
        }
        Ok(sums)
    }

    /// The bytes of a few elements spread over the whole.
    fn samples(&self) -> Vec<u8> {
        const COUNT: usize = 8;
        let (width, mut bytes) = (self.dtype().width(), Vec::with_capacity(COUNT * self.dtype().width()));
        // Even steps would walk a square matrix's diagonal, and so miss that it is transposed.
        for at in (0..COUNT.min(self.len()) as u64).map(|nth| (nth * nth * 0x9e37_79b9 % self.len() as u64) as usize) {
            bytes.extend_from_slice(&self.0.stored.bytes()[self.0.view.source_index(at) * width..][..width]);
            let last = bytes.len() - width;
            self.0.changes.iter().for_each(|change| change.apply(at, bytes[last..].as_chunks_mut().0));
        }
        bytes
    }

    /// The value of every element, if they are all the same real number.
    pub fn uniform(&self) -> Option<f64> {
        let (samples, width) = (self.samples(), self.dtype().width());
        let first = samples.get(..width)?;
        let repeats = |bytes: &[u8]| bytes.chunks_exact(width).all(|element| element == first);
        let first = Tensor::from_bytes(self.dtype(), &[], first.to_vec()).ok()?;
        (repeats(&samples) && repeats(self.tensor().bytes())).then(|| first.to_float().ok())?
    }

    /// A hash of the dtype and the elements that reads little of a large constant.
    pub fn fingerprint(&self) -> u64 {
        *self.0.fingerprint.get_or_init(|| {
            let whole = self.len() <= 256;
            let hash = if whole { xxh3_128(self.tensor().bytes()) } else { xxh3_128(&self.samples()) };
            hash as u64 ^ (self.len() as u64).rotate_left(8) ^ u64::from(self.dtype().tflite_code())
        })
    }

    fn digest(&self) -> u128 {
        *self.0.digest.get_or_init(|| {
            let (mut hasher, mut scratch) = (Xxh3::new(), Vec::new());
            let (len, step) = (self.len(), self.piece_of_rows(1));
            (0..len).step_by(step).for_each(|at| hasher.update(self.piece(at..len.min(at + step), &mut scratch)));
            hasher.digest128()
        })
    }

    /// Whether both hold the same elements in the same order, whatever their shapes.
    pub fn same_elements(&self, other: &Self) -> bool {
        let (a, b) = (&*self.0, &*other.0);
        let same_recipe =
            || a.stored.bytes().as_ptr() == b.stored.bytes().as_ptr() && a.view == b.view && a.changes == b.changes;
        (self.dtype(), self.len()) == (other.dtype(), other.len())
            && (same_recipe() || self.fingerprint() == other.fingerprint() && self.digest() == other.digest())
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.steps().is_some() == other.steps().is_some() && self.same_elements(other)
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.shape(), self.fingerprint()).hash(state);
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.tensor().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_steps_give_the_same_elements_whole_and_in_pieces() {
        let (rows, columns) = (70, 530);
        let stored = Tensor::new([rows, columns], (0..rows * columns).map(|at| at as f32).collect());
        let by_row: Vec<f32> = (0..columns).map(|at| (at % 5) as f32).collect();
        let by_column: Vec<f32> = (0..rows).map(|at| (at % 3) as f32).collect();
        let element = |at: usize| (at % rows * columns + at / rows) as f32 * by_row[at / rows] * by_column[at % rows];
        let expected = Tensor::new([columns, rows], (0..rows * columns).map(element).collect());

        let constant =
            Constant::from(stored).transposed(&[1, 0]).scaled(0, &by_row).unwrap().scaled(1, &by_column).unwrap();
        let pieces =
            (0..rows * columns).step_by(1325).flat_map(|at| constant.piece(at..at + 1325, &mut Vec::new()).to_vec());
        assert_eq!(pieces.collect::<Vec<u8>>(), expected.bytes()[..]);
        assert_eq!(constant, Constant::from(expected.clone()));
        assert_eq!(constant.tensor(), &expected);
    }

    #[test]
    fn a_long_chain_gives_the_bits_of_its_steps_and_keeps_few_of_them() {
        use crate::kernels::{Binary, binary};
        let kinds = [
            (Arithmetic::Add, Binary::Add),
            (Arithmetic::Sub, Binary::Sub),
            (Arithmetic::Mul, Binary::Mul),
            (Arithmetic::Div, Binary::Div),
        ];
        let mut rng = fastrand::Rng::with_seed(0);
        let mut drawn =
            |shape: &[usize]| Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| 0.5 + rng.f32()).collect());
        let mut expected = drawn(&[2, 3, 50]);
        let mut constant = Constant::from(expected.clone());
        for at in 0..3 * MOST_CHANGES {
            let (how, kernel) = kinds[at % 4];
            let operand = drawn([&[][..], &[50], &[1, 3, 50], &[2, 3, 50], &[1, 1]][at % 5]);
            expected = binary(kernel, &expected, &operand).unwrap();
            constant = constant.combined(how, &operand.into()).unwrap();
            assert!(constant.0.changes.len() <= MOST_CHANGES);
        }
        assert_eq!(constant.fingerprint(), Constant::from(expected.clone()).fingerprint());
        assert_eq!(constant.tensor(), &expected);
        for shape in [&[3, 1][..], &[1, 2, 3, 50], &[0]] {
            assert!(constant.combined(Arithmetic::Add, &drawn(shape).into()).is_none(), "{shape:?}");
        }
    }

    #[test]
    fn a_broadcast_is_known_until_its_elements_move() {
        let row = Tensor::vector(vec![1, 2]);
        let square = Constant::from(row.clone()).broadcast_to(&[1, 2]).broadcast_to(&[2, 2]);
        assert_eq!(square.repeated(), Some(&row));
        assert_eq!(square.tensor(), &Tensor::new([2, 2], vec![1, 2, 1, 2]));
        assert_eq!(square.transposed(&[1, 0]).tensor(), &Tensor::new([2, 2], vec![1, 1, 2, 2]));
        assert_eq!(square.transposed(&[1, 0]).repeated(), None);
        assert_eq!(square.reshaped(&[4, 1]).unwrap().repeated(), None);
    }

    #[test]
    fn a_difference_between_the_samples_counts() {
        let mut values = vec![0f32; 1000];
        let zeros = Constant::from(Tensor::vector(values.clone()));
        values[5] = 1.0;
        let other = Constant::from(Tensor::vector(values));
        assert_ne!(zeros, other);
        assert_eq!((zeros.uniform(), other.uniform()), (Some(0.0), None));
    }
}
