//! Measures how far one tensor is from another.

use anyhow::Result;
use num_complex::Complex64;

use crate::kernels::{View, to_complexes};
use crate::tensor::{DType, Tensor};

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

/// An expected NaN constrains nothing: runtimes differ in how they pass one on.
fn distance(want: Complex64, got: Complex64, dtype: DType) -> f64 {
    // LiteRT's own kernels turn some infinities into the greatest float.
    let overflows_alike =
        dtype == DType::F32 && want.re.is_infinite() && got.re == want.re.signum() * f64::from(f32::MAX);
    match want - got {
        _ if want.is_nan() || want == got || overflows_alike => 0.0,
        gap if gap.is_nan() => f64::INFINITY,
        gap => gap.re.abs().max(gap.im.abs()),
    }
}

/// The largest expected magnitude, but for masks: huge values such as -1e9 that both sides give exactly.
fn scale_of(want: &[Complex64], got: &[Complex64]) -> f64 {
    const MASK_RATIO: f64 = 1e4;
    let size = |value: &Complex64| if value.is_finite() { value.re.abs().max(value.im.abs()) } else { 0.0 };
    let largest = want.iter().map(size).fold(f32::MIN_POSITIVE.into(), f64::max);
    let is_huge = |value: &Complex64| size(value) > (largest / MASK_RATIO).max(1.0);
    let is_masked = largest >= MASK_RATIO && want.iter().zip(got).all(|(want, got)| !is_huge(want) || want == got);
    if is_masked { want.iter().filter(|value| !is_huge(value)).map(size).fold(1.0, f64::max) } else { largest }
}

/// The error of each element of two tensors of one type.
pub fn errors(want: &Tensor, got: &Tensor) -> Result<Vec<f64>> {
    let dtype = want.dtype();
    if dtype.epsilon().is_none() {
        let pairs = want.bytes().chunks_exact(dtype.width()).zip(got.bytes().chunks_exact(dtype.width()));
        return Ok(pairs.map(|(want, got)| if want == got { 0.0 } else { f64::INFINITY }).collect());
    }
    let (want, got) = (to_complexes(want)?, to_complexes(got)?);
    let scale = scale_of(&want, &got);
    Ok(want.iter().zip(&got).map(|(&want, &got)| distance(want, got, dtype) / scale).collect())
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
            true => Self::largest(errors(want, got)?),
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

/// The root mean square of the differences over several calls, as a share of that of the expected values.
/// For integers, bools and strings it is the share of the elements that differ.
#[derive(Clone, Default)]
pub struct Deviation {
    missed: f64,
    expected: f64,
    is_discrete: bool,
}

impl Deviation {
    pub fn add(&mut self, want: &Tensor, got: &Tensor) -> Result<()> {
        self.is_discrete = want.dtype().epsilon().is_none();
        if !same_type(want, got) {
            self.missed = f64::INFINITY;
        } else if self.is_discrete {
            self.missed += errors(want, got)?.iter().filter(|&&error| error > 0.0).count() as f64;
            self.expected += want.len() as f64;
        } else {
            for (wanted, got) in to_complexes(want)?.into_iter().zip(to_complexes(got)?) {
                self.missed += distance(wanted, got, want.dtype()).powi(2);
                self.expected += if wanted.is_finite() { wanted.norm_sqr() } else { 0.0 };
            }
        }
        Ok(())
    }

    pub fn error(&self) -> f64 {
        let share = self.missed / self.expected.max(f32::MIN_POSITIVE.into());
        if self.is_discrete { share } else { share.sqrt() }
    }

    /// How many elements were compared, if they are equal or not, and never near.
    pub fn discrete_count(&self) -> Option<f64> {
        self.is_discrete.then_some(self.expected)
    }

    pub fn describe(&self) -> String {
        match self.error() {
            _ if self.missed == 0.0 && self.expected == 0.0 => "no error was measured".into(),
            f64::INFINITY => "its type, or which elements are finite, differs from the float model's".into(),
            error if self.is_discrete => format!("{} of the elements differ from the float model's", percent(error)),
            error => format!("{} root mean square error against the float model", percent(error)),
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share < 0.01 { 3 } else { 1 }, 100.0 * share)
}

/// The share of a tensor's elements that are finite. An empty one has nothing wrong with it.
pub fn finite_share(tensor: &Tensor) -> f64 {
    match tensor.dtype().epsilon().and_then(|_| to_complexes(tensor).ok()) {
        Some(values) if !values.is_empty() => {
            values.iter().filter(|value| value.is_finite()).count() as f64 / values.len() as f64
        }
        _ => 1.0,
    }
}
