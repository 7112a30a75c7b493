//! Rounds weights to int8, once for all who read them. Nothing here depends on the processor.

use std::array::from_fn;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::ir::{Constant, Facts};
use crate::kernels::{Quantization, inverse_permutation, vectorized, whole};
use crate::runtimes::INTEGER_KERNELS;
use crate::tensor::Tensor;

const MOST: f32 = INTEGER_KERNELS.most_weight;
/// Some scales happen to suit a row's values better than others. That is worth a search if the values are few.
const SEARCHED_ROW: usize = 128;
const SEARCHED_TENSOR: usize = 1 << 18;
const SCALES_TRIED: usize = 32;

#[derive(Clone)]
pub struct Rounded {
    pub integers: Constant,
    /// One for each position along the axis, or one for all.
    pub scales: Vec<f32>,
    axis: usize,
}

#[derive(Default)]
pub struct Weights {
    known: FxHashMap<(Constant, Option<usize>), Option<Rounded>>,
    /// What the square of a row's summed errors counts for, beside the sum of their squares.
    drift_cost: f32,
}

impl Weights {
    /// Errors that lean one way shift the outputs of a layer whose inputs do too, unless its bias makes up for that.
    pub fn new(corrects_biases: bool) -> Self {
        Self { drift_cost: if corrects_biases { 0.0 } else { 0.5 }, ..Self::default() }
    }

    /// As [`round`], with no least scales.
    pub fn rounded(&mut self, weights: &Constant, axis: Option<usize>) -> Option<Rounded> {
        self.known.entry((weights.clone(), axis)).or_insert_with(|| round(weights, axis, &[], self.drift_cost)).clone()
    }
}

impl Rounded {
    pub fn scale(&self, channel: usize) -> f32 {
        self.scales[channel % self.scales.len()]
    }

    pub fn facts(&self) -> Facts {
        Facts::from(self.integers.clone()).quantized(Quantization::symmetric(self.scales.clone(), self.axis))
    }
}

/// The order of axes that puts `axis` first.
pub fn axis_first(rank: usize, axis: usize) -> Vec<usize> {
    [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect()
}

/// Gives each position along `axis` a scale of its own, not below its one of `least`.
/// `None` if there are no weights, or one is not finite.
pub fn round(weights: &Constant, axis: Option<usize>, least: &[f32], drift_cost: f32) -> Option<Rounded> {
    let order = axis_first(weights.shape().len(), axis.unwrap_or(0));
    let rows = if order.is_sorted() { weights.clone() } else { weights.transposed(&order) };
    let row_len = rows.len().checked_div(if axis.is_some() { rows.shape()[0] } else { 1 }).filter(|&len| len > 0)?;
    let steps = rows.steps().and_then(|steps| steps.tensor().values::<f32>().ok());
    let searches = row_len <= SEARCHED_ROW || rows.len() <= SEARCHED_TENSOR;
    let (mut integers, mut scales) = (vec![0i8; rows.len()], vec![0f32; rows.len() / row_len]);
    let piece_len = rows.piece_of_rows(row_len);
    let pieces = integers.par_chunks_mut(piece_len).zip(scales.par_chunks_mut(piece_len / row_len)).enumerate();
    pieces.for_each_init(Vec::new, |scratch, (at, (integers, scales))| {
        let (values, _) = rows.piece(at * piece_len..at * piece_len + integers.len(), scratch).as_chunks();
        let lines = values.chunks_exact(row_len).zip(integers.chunks_exact_mut(row_len)).zip(scales);
        for (row, ((values, integers), scale)) in (at * piece_len / row_len..).zip(lines) {
            let steps = steps.as_ref().map(|steps| &steps[row * row_len..][..row_len]);
            let trained = steps.filter(|steps| steps.iter().all(|step| step.abs() == steps[0].abs()));
            let least = least.get(row).copied().unwrap_or(0.0);
            *scale = vectorized(
                #[inline(always)]
                || round_row(values, integers, trained.map(|steps| steps[0].abs()), least, searches, drift_cost),
            );
        }
    });
    // A row of zeros has no range to take a scale from.
    let largest = scales.iter().copied().reduce(f32::max).filter(|&largest| largest > 0.0).unwrap_or(1.0 / MOST);
    scales.iter_mut().filter(|scale| **scale == 0.0).for_each(|scale| *scale = largest);
    if steps.is_some() && scales.iter().all(|&scale| scale == largest) {
        scales.truncate(1);
    }
    let integers = Constant::from(Tensor::new(rows.shape(), integers)).transposed(&inverse_permutation(&order));
    scales.iter().all(|scale| scale.is_finite()).then_some(Rounded { integers, scales, axis: order[0] })
}

/// Gives the scale, which is zero for a row that is as good as zero.
#[inline(always)]
fn round_row(
    values: &[[u8; 4]],
    integers: &mut [i8],
    trained: Option<f32>,
    least: f32,
    searches: bool,
    drift_cost: f32,
) -> f32 {
    // Magnitudes order as their bits do, with NaN the greatest.
    let peak = f32::from_bits(values.iter().fold(0, |peak, &value| peak.max(u32::from_le_bytes(value) << 1)) >> 1);
    let mut scale = match trained {
        _ if !peak.is_finite() => return f32::INFINITY,
        Some(step) if peak < (MOST + 0.5) * step => step,
        _ if peak < 1e-30 => return least,
        _ if !searches => peak / MOST,
        _ => {
            let scales: [f32; SCALES_TRIED] = from_fn(|at| peak / (MOST + 0.5 - at as f32 / 4.0));
            let mut best = (f32::INFINITY, peak / MOST);
            for (scale, error) in scales.into_iter().zip(squared_errors(values, scales, drift_cost)) {
                let error = error * (scale / peak) * (scale / peak);
                best = if error < best.0 { (error, scale) } else { best };
            }
            best.1
        }
    };
    scale = scale.max(least);
    let inverse = 1.0 / scale;
    for (integer, &value) in integers.iter_mut().zip(values) {
        *integer = whole(f32::from_le_bytes(value) * inverse, -MOST, MOST) as i8;
    }
    scale
}

/// In steps, for all the scales side by side. Each sum is gathered in eight interleaved parts.
#[inline(always)]
fn squared_errors(values: &[[u8; 4]], scales: [f32; SCALES_TRIED], drift_cost: f32) -> [f32; SCALES_TRIED] {
    const PARTS: usize = 8;
    let [mut inverses, mut drifts, mut errors] = [[0f32; SCALES_TRIED]; 3];
    for at in 0..SCALES_TRIED {
        inverses[at] = 1.0 / scales[at];
    }
    for part in 0..PARTS {
        let [mut sums, mut squares] = [[0f32; SCALES_TRIED]; 2];
        for &value in values.iter().skip(part).step_by(PARTS) {
            for at in 0..SCALES_TRIED {
                let steps = f32::from_le_bytes(value) * inverses[at];
                let miss = steps - whole(steps, -MOST, MOST) as f32;
                (sums[at], squares[at]) = (sums[at] + miss, squares[at] + miss * miss);
            }
        }
        for at in 0..SCALES_TRIED {
            (drifts[at], errors[at]) = (drifts[at] + sums[at], errors[at] + squares[at]);
        }
    }
    from_fn(|at| errors[at] + drift_cost * drifts[at] * drifts[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_channel_is_rounded_by_its_own_size() {
        let reals = Tensor::new([1, 1, 3, 3], vec![1e-6f32, 0.0, 50.0, -3e-6, 0.0, 7.0, 2.2e-6, 0.0, -31.0]);
        let facts = round(&reals.clone().into(), Some(3), &[], 0.0).unwrap().facts();
        let restored = facts.real(facts.tensor().unwrap()).unwrap().to_floats().unwrap();
        for (got, want) in restored.iter().zip(reals.to_floats().unwrap()) {
            assert!((got - want).abs() <= 0.03 * want.abs(), "{got} for {want}");
        }
        assert!(facts.ty.quantization.unwrap().scales.iter().all(|scale| scale.is_normal()));
    }

    #[test]
    fn trained_steps_are_kept_through_a_transposition() {
        let steps = Tensor::new([2, 2], vec![0.25f32, 0.5, 0.25, 0.5]);
        let weights = Constant::in_steps(Tensor::new([2, 2], vec![1f32, -4.0, 0.5, 2.0]), steps).transposed(&[1, 0]);
        let rounded = round(&weights, Some(0), &[], 0.0).unwrap();
        assert_eq!(
            (rounded.integers.tensor(), &rounded.scales[..]),
            (&Tensor::new([2, 2], vec![4i8, 2, -8, 4]), &[0.25, 0.5][..])
        );
    }

    #[test]
    fn weights_that_are_not_finite_are_left_alone() {
        assert!(round(&Tensor::new([1, 2], vec![1.0, f32::NAN]).into(), Some(0), &[], 0.0).is_none());
    }
}
