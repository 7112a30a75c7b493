//! Integers that stand for real numbers.

use std::fmt;
use std::hash::{Hash, Hasher};

use anyhow::{Result, bail, ensure};
use num_traits::AsPrimitive;

use super::{clamp, fill_rows, greatest, map_f32, vectorized};
use crate::tensor::{DType, Element, Tensor};

/// `real = (integer - zero_point) * scale`, with one pair for all elements or one for each position along `axis`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub axis: usize,
    /// Whether the integers have four bits. They are held as bytes all the same.
    pub is_four_bit: bool,
}

/// A scale is never NaN.
impl Eq for Quantization {}

impl Hash for Quantization {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scales.first().map(|scale| scale.to_bits()), self.scales.len(), self.axis).hash(state);
    }
}

impl Quantization {
    pub fn uniform(scale: f32, zero_point: i64) -> Self {
        Self { scales: vec![scale], zero_points: vec![zero_point], axis: 0, is_four_bit: false }
    }

    pub fn symmetric(scales: Vec<f32>, axis: usize) -> Self {
        Self {
            zero_points: vec![0; scales.len()],
            axis: if scales.len() == 1 { 0 } else { axis },
            scales,
            is_four_bit: false,
        }
    }

    /// How many neighbouring elements of a tensor of this shape share a scale.
    pub fn run_in(&self, shape: &[usize]) -> Result<usize> {
        let count = self.scales.len();
        ensure!(count == self.zero_points.len(), "there are {count} scales, but not as many zero points");
        if count == 1 {
            return Ok(usize::MAX);
        }
        ensure!(shape.get(self.axis) == Some(&count), "{count} scales do not suit axis {} of {shape:?}", self.axis);
        Ok(shape[self.axis + 1..].iter().product())
    }

    /// Changes each element by its scale and zero point.
    fn map<T: Element, U: Element>(&self, x: &Tensor, change: impl Fn(T, f32, f32) -> U + Sync) -> Result<Tensor> {
        let (values, run) = (x.values::<T>()?, self.run_in(x.shape())?);
        let mut out = vec![U::default(); x.len()];
        fill_rows(&mut out, 1, &|mut at, mut rest| {
            vectorized(
                #[inline(always)]
                || {
                    while !rest.is_empty() {
                        let (channel, len) = (at / run % self.scales.len(), rest.len().min(run - at % run));
                        let (scale, zero) = (self.scales[channel], self.zero_points[channel] as f32);
                        let (head, tail) = std::mem::take(&mut rest).split_at_mut(len);
                        head.iter_mut()
                            .zip(&values[at..])
                            .for_each(|(slot, &value)| *slot = change(value, scale, zero));
                        (at, rest) = (at + len, tail);
                    }
                },
            );
        });
        Ok(Tensor::new(x.shape(), out))
    }

    pub fn dequantize(&self, x: &Tensor) -> Result<Tensor> {
        fn real<T: AsPrimitive<f32>>(integer: T, scale: f32, zero: f32) -> f32 {
            (integer.as_() - zero) * scale
        }
        match x.dtype() {
            DType::I8 => self.map(x, real::<i8>),
            DType::U8 => self.map(x, real::<u8>),
            DType::I16 => self.map(x, real::<i16>),
            DType::I32 => self.map(x, real::<i32>),
            DType::I64 => self.map(x, real::<i64>),
            other => bail!("{other} is not a quantized type"),
        }
    }

    /// Halves round away from zero, and what lies outside the type's range saturates.
    pub fn quantize(&self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        match dtype {
            DType::I8 if self.is_four_bit => {
                self.map(x, |x: f32, scale, zero| whole(nearest(x / scale) + zero, -8.0, 7.0) as i8)
            }
            DType::U8 if self.is_four_bit => {
                self.map(x, |x: f32, scale, zero| whole(nearest(x / scale) + zero, 0.0, 15.0) as u8)
            }
            DType::I8 => self.map(x, |x: f32, scale, zero| whole(nearest(x / scale) + zero, -128.0, 127.0) as i8),
            DType::U8 => self.map(x, |x: f32, scale, zero| whole(nearest(x / scale) + zero, 0.0, 255.0) as u8),
            DType::I16 => self.map(x, |x: f32, scale, zero| whole(nearest(x / scale) + zero, -32768.0, 32767.0) as i16),
            other => bail!("no operator rounds to {other}"),
        }
    }
}

/// As `f32::round`, in a form that is vectorized.
#[inline(always)]
pub fn nearest(x: f32) -> f32 {
    (x + 0.499_999_97f32.copysign(x)).trunc()
}

/// The nearest integer within bounds of at most 2²². The sum holds it in its low bits; a cast would not be vectorized.
#[inline(always)]
pub fn whole(x: f32, least: f32, most: f32) -> i32 {
    const SHIFT: f32 = (3 << 22) as f32;
    (clamp(x, least, most) + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i32
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.scales[..], &self.zero_points[..]) {
            ([scale], [zero_point]) => write!(f, "scale {scale}, zero point {zero_point}"),
            (scales, _) => write!(f, "{} scales along axis {}", scales.len(), self.axis),
        }
    }
}

/// Rounds to the multiples of `step` from `least` to `most`.
pub fn round_to_steps(x: &Tensor, step: f32, least: f32, most: f32) -> Result<Tensor> {
    map_f32(x, |x| clamp(nearest(x / step), least, most) * step)
}

/// Rounds each run of `run` floats to 256 levels that span it and zero, as operators with int8 weights do.
pub fn round_runs(x: &Tensor, run: usize) -> Result<Tensor> {
    let (mut values, run) = (x.values::<f32>()?.into_owned(), run.max(1));
    fill_rows(&mut values, run, &|_, runs| {
        vectorized(
            #[inline(always)]
            || {
                for run in runs.chunks_mut(run) {
                    let (low, high) = (-greatest(run, |x| -x).max(0.0), greatest(run, |x| x).max(0.0));
                    let step = (high - low) / 255.0;
                    let least = nearest(low / step);
                    for x in if step.is_normal() { run } else { &mut [] } {
                        *x = clamp(nearest(*x / step), least, least + 255.0) * step;
                    }
                }
            },
        )
    });
    Ok(Tensor::new(x.shape(), values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_halves_away_and_saturates() {
        let reals = Tensor::vector(vec![-99f32, -0.25, 0.24, 0.25, 0.75, 99.0]);
        let integers = Quantization::uniform(0.5, 3).quantize(&reals, DType::I8).unwrap();
        assert_eq!(integers, Tensor::vector(vec![-128i8, 2, 3, 4, 5, 127]));
    }

    #[test]
    fn each_channel_has_its_scale() {
        let (scales, x) = (Quantization::symmetric(vec![1.0, 0.5], 1), Tensor::new([2, 2, 2], vec![2i8; 8]));
        assert_eq!(scales.dequantize(&x).unwrap(), Tensor::new([2, 2, 2], [2f32, 2.0, 1.0, 1.0].repeat(2)));
        assert!(scales.dequantize(&Tensor::new([2, 4], vec![2i8; 8])).is_err());
    }
}
