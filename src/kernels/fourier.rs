//! Discrete Fourier transforms of any length, computed in float64.

use std::f64::consts::TAU;

use anyhow::Result;
use num_complex::Complex64;

use super::{cast, fill_rows, pad, slice, split_at_axis, to_complexes};
use crate::tensor::{DType, Tensor, axis_index};

/// `exp(-2 pi i k / length)` for each `k`.
pub fn roots_of_unity(length: usize) -> Vec<Complex64> {
    let root = |k: usize| match (4 * k % length, 4 * k / length) {
        (0, quarter) => [(1.0, 0.0), (0.0, -1.0), (-1.0, 0.0), (0.0, 1.0)][quarter],
        _ => (libm::cos(TAU * k as f64 / length as f64), -libm::sin(TAU * k as f64 / length as f64)),
    };
    (0..length).map(root).map(|(re, im)| Complex64::new(re, im)).collect()
}

/// Transforms every `step`-th value, splitting the length at its least factor. `spare` is as long as `out`.
fn transform(values: &[Complex64], step: usize, roots: &[Complex64], out: &mut [Complex64], spare: &mut [Complex64]) {
    let length = out.len();
    let factor = (2..=length.isqrt()).find(|&factor| length.is_multiple_of(factor)).unwrap_or(length);
    let part = length / factor;
    for (nth, (piece, spare)) in spare.chunks_exact_mut(part).zip(out.chunks_exact_mut(part)).enumerate() {
        match piece {
            [only] => *only = values[nth * step],
            _ => transform(&values[nth * step..], step * factor, roots, piece, spare),
        }
    }
    out.fill(Complex64::ZERO);
    let spacing = roots.len() / length;
    for (nth, piece) in spare.chunks_exact(part).enumerate() {
        let mut root = 0;
        for (slot, value) in out.iter_mut().zip(piece.iter().cycle()) {
            *slot += value * roots[root];
            root += nth * spacing;
            root -= if root >= roots.len() { roots.len() } else { 0 };
        }
    }
}

/// The transform along one axis, as complex128. The inverse one divides by the length.
pub fn fourier(x: &Tensor, axis: i64, inverse: bool) -> Result<Tensor> {
    let (_, length, inner) = split_at_axis(x.shape(), axis_index(axis, x.rank())?);
    let (values, mut out) = (to_complexes(x)?, vec![Complex64::ZERO; x.len()]);
    let roots: Vec<_> = roots_of_unity(length).iter().map(|root| if inverse { root.conj() } else { *root }).collect();
    let divisor = if inverse { length as f64 } else { 1.0 };
    fill_rows(&mut out, length * inner, &|first, blocks| {
        let [mut line, mut spare] = [(); 2].map(|()| vec![Complex64::ZERO; length]);
        for (at, block) in (first..).zip(blocks.chunks_exact_mut(length * inner)) {
            for offset in 0..inner {
                transform(&values[at * length * inner + offset..], inner, &roots, &mut line, &mut spare);
                block[offset..].iter_mut().step_by(inner).zip(&line).for_each(|(slot, value)| *slot = value / divisor);
            }
        }
    });
    Ok(Tensor::new(x.shape(), out))
}

/// Cuts or pads the last axes to `sizes`.
pub fn with_last_sizes(x: &Tensor, sizes: &[usize]) -> Result<Tensor> {
    let shape = [&x.shape()[..axis_index(-(sizes.len() as i64), x.rank())?], sizes].concat();
    let edges: Vec<_> = shape.iter().zip(x.shape()).map(|(wanted, &size)| [0, wanted.saturating_sub(size)]).collect();
    slice(&pad(x, &edges, None)?, &vec![0; x.rank()], &shape.iter().map(|&size| size as i64).collect::<Vec<_>>())
}

/// The transform of real numbers over their last axes, without the half of the last that mirrors the other.
pub fn real_fourier(x: &Tensor, lengths: &[usize]) -> Result<Tensor> {
    let (mut spectrum, mut sizes) = (with_last_sizes(x, lengths)?, lengths.to_vec());
    for back in 1..=lengths.len() {
        spectrum = fourier(&spectrum, -(back as i64), false)?;
    }
    sizes.iter_mut().rev().take(1).for_each(|size| *size = if *size == 0 { 0 } else { *size / 2 + 1 });
    cast(&with_last_sizes(&spectrum, &sizes)?, if x.dtype() == DType::F64 { DType::C128 } else { DType::C64 })
}

/// The dtype of the parts of a complex number.
pub fn part_dtype(complex: DType) -> Result<DType> {
    anyhow::ensure!(complex.is_complex(), "expected complex numbers, found {complex}");
    Ok(if complex == DType::C64 { DType::F32 } else { DType::F64 })
}

/// A real function of each complex number.
pub fn map_complexes(x: &Tensor, f: fn(Complex64) -> f64) -> Result<Tensor> {
    super::from_floats(part_dtype(x.dtype())?, x.shape(), to_complexes(x)?.into_iter().map(f).collect())
}
