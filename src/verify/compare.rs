//! Measures how far one tensor is from another.

use anyhow::Result;
use rayon::prelude::*;

use crate::kernels::{MaskGap, View, to_complexes, vectorized};
use crate::tensor::{DType, Tensor};

const PIECE: usize = 1 << 13;

/// The largest difference between two tensors.
#[derive(Clone, Debug, Default)]
pub struct Difference {
    /// As a share of the largest expected magnitude. Infinite for unequal types, integers, bools or strings.
    pub error: f64,
    /// The element at fault, in row-major order. `None` if the types differ or nothing does.
    pub at: Option<usize>,
}

pub fn same_type(a: &Tensor, b: &Tensor) -> bool {
    a.dtype() == b.dtype() && a.shape() == b.shape()
}

/// The numbers in a float or complex tensor, in pieces that stay in cache. A complex element gives two.
pub fn numbers(tensor: &Tensor) -> impl IndexedParallelIterator<Item = Vec<f64>> {
    let widened = |piece: Tensor| {
        if !piece.dtype().is_complex() {
            return piece.to_floats();
        }
        Ok(to_complexes(&piece)?.iter().flat_map(|z| if z.is_nan() { [f64::NAN; 2] } else { [z.re, z.im] }).collect())
    };
    tensor.pieces(PIECE).map(move |piece| widened(piece).expect("the tensor holds numbers"))
}

/// An expected NaN constrains nothing: runtimes differ in how they pass one on.
#[inline(always)]
pub fn distance(want: f64, got: f64, dtype: DType) -> f64 {
    // LiteRT's own kernels turn some infinities into the greatest float.
    let overflows_alike = (dtype == DType::F32) & want.is_infinite() & (got == f64::from(f32::MAX).copysign(want));
    let gap = if got.is_nan() { f64::INFINITY } else { (want - got).abs() };
    if want.is_nan() | (want == got) | overflows_alike { 0.0 } else { gap }
}

/// The greatest finite magnitude up to `limit`.
pub fn largest_magnitude(tensor: &Tensor, limit: f64) -> f64 {
    // Magnitudes order as their bits do, and integers vectorize.
    let bits = |value: &f64| if value.abs() <= limit { value.abs().to_bits() } else { 0 };
    let of_piece = |piece: Vec<f64>| {
        vectorized(
            #[inline(always)]
            || piece.iter().fold(0, |most, value| most.max(bits(value))),
        )
    };
    f64::from_bits(numbers(tensor).map(of_piece).max().unwrap_or(0))
}

/// The largest expected magnitude, but for masks that both sides give exactly.
fn scale_of(want: &Tensor, got: &Tensor) -> f64 {
    let mut largest = largest_magnitude(want, f64::MAX).max(f32::MIN_POSITIVE.into());
    // Exact agreement vouches for them, so here they may have either sign and several sizes.
    while let Some(gap) = MaskGap::above(-largest) {
        let limit = gap.most_ordinary();
        let agrees = |(&want, got): (&f64, f64)| want == got || want.abs() <= limit || !want.is_finite();
        if !numbers(want).zip(numbers(got)).all(|(want, got)| want.iter().zip(got).all(agrees)) {
            break;
        }
        largest = largest_magnitude(want, limit).max(1.0);
    }
    largest
}

/// The error of each element of two tensors of one type.
pub fn errors(want: &Tensor, got: &Tensor) -> Result<Vec<f64>> {
    let dtype = want.dtype();
    if dtype.epsilon().is_none() {
        let pairs = want.bytes().chunks_exact(dtype.width()).zip(got.bytes().chunks_exact(dtype.width()));
        return Ok(pairs.map(|(want, got)| if want == got { 0.0 } else { f64::INFINITY }).collect());
    }
    Ok(float_errors(want, got).collect::<Vec<_>>().concat())
}

/// The same for floats and complex numbers, piece by piece.
fn float_errors(want: &Tensor, got: &Tensor) -> impl IndexedParallelIterator<Item = Vec<f64>> {
    let (dtype, scale) = (want.dtype(), scale_of(want, got));
    numbers(want).zip(numbers(got)).map(move |(mut errors, got)| {
        vectorized(
            #[inline(always)]
            || {
                for (want, &got) in errors.iter_mut().zip(&got) {
                    *want = distance(*want, got, dtype) / scale;
                }
            },
        );
        if dtype.is_complex() { errors.as_chunks().0.iter().map(|&[re, im]| re.max(im)).collect() } else { errors }
    })
}

impl Difference {
    pub fn largest(errors: impl IntoIterator<Item = f64>) -> Self {
        let keep_larger =
            |most: Self, (at, error)| if error > most.error { Self { error, at: Some(at) } } else { most };
        errors.into_iter().enumerate().fold(Self::default(), keep_larger)
    }

    pub fn between(want: &Tensor, got: &Tensor) -> Result<Self> {
        Ok(match same_type(want, got) {
            true if want.bytes() == got.bytes() => Self::default(),
            true if want.dtype().epsilon().is_none() => Self::largest(errors(want, got)?),
            true => {
                let pieces: Vec<Self> = float_errors(want, got).map(Self::largest).collect();
                let Self { error, at } = Self::largest(pieces.iter().map(|piece| piece.error));
                Self { error, at: at.and_then(|piece| Some(piece * PIECE + pieces[piece].at?)) }
            }
            false => Self { error: f64::INFINITY, at: None },
        })
    }

    /// Both values, in words.
    pub fn describe(&self, want: &Tensor, got: &Tensor) -> String {
        let Some(at) = self.at else { return format!("TensorFlow's graph gives {want}, the file gives {got}") };
        let place: Vec<usize> =
            View::of(want.shape()).axes.iter().map(|&(size, stride)| at / stride as usize % size).collect();
        format!(
            "at {place:?} TensorFlow's graph gives {}, the file gives {}",
            want.element_text(at),
            got.element_text(at)
        )
    }
}

/// The share of a tensor's elements that are finite. An empty one has nothing wrong with it.
pub fn finite_share(tensor: &Tensor) -> f64 {
    if tensor.dtype().epsilon().is_none() || tensor.is_empty() {
        return 1.0;
    }
    let counts = numbers(tensor).map(|piece| (piece.iter().filter(|value| value.is_finite()).count(), piece.len()));
    let (finite, all) = counts.reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    finite as f64 / all as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_hide_no_error_in_the_other_values() {
        let error = |want: [f32; 3], got: [f32; 3]| {
            Difference::between(&Tensor::vector(want.to_vec()), &Tensor::vector(got.to_vec())).unwrap().error
        };
        for [first, second] in [[-1e4, -1e4], [-1e9, -1e8], [1e9, 0.0], [f32::MIN, -1e9]] {
            assert_eq!(error([first, second, 4.0], [first, second, 3.0]), 0.25, "{first}");
        }
        assert_eq!(error([-16384.0, 0.0, 4.0], [-16385.0, 0.0, 3.0]), 1.0 / 16384.0);
    }

    #[test]
    fn the_worst_element_is_found_in_any_piece() {
        let want = vec![2f32; 3 * PIECE];
        for (at, value, error) in [(0, 3.0, 0.5), (PIECE, f32::NAN, f64::INFINITY), (3 * PIECE - 1, -2.0, 2.0)] {
            let mut got = want.clone();
            (got[7], got[at]) = (2.1, value);
            let found = Difference::between(&Tensor::vector(want.clone()), &Tensor::vector(got)).unwrap();
            assert_eq!((found.at, found.error), (Some(at), error));
        }
    }
}
