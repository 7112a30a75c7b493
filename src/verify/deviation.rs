//! Measures the average error of a quantized file.

use anyhow::Result;
use rayon::prelude::*;

use super::compare::{distance, errors, largest_magnitude, numbers, same_type};
use crate::kernels::MaskGap;
use crate::tensor::Tensor;

/// The root mean square of the differences over several calls, as a share of that of the expected values.
/// For integers, bools and strings it is the share of the elements that differ.
#[derive(Clone, Default)]
pub struct Deviation {
    values: Sums,
    /// Kept apart, since they would hide any error in the values.
    masks: Sums,
    is_discrete: bool,
    count: usize,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    missed: f64,
    expected: f64,
}

impl Sums {
    fn add(&mut self, more: Sums) {
        (self.missed, self.expected) = (self.missed + more.missed, self.expected + more.expected);
    }

    fn share(self) -> f64 {
        self.missed / self.expected.max(f32::MIN_POSITIVE.into())
    }
}

/// `None` unless some elements are masks, and all others are far from them.
fn mask_gap(want: &Tensor) -> Option<MaskGap> {
    let gap = MaskGap::above(-largest_magnitude(want, f64::MAX))?;
    numbers(want).all(|piece| piece.iter().all(|&value| gap.is_clear_of(value))).then_some(gap)
}

impl Deviation {
    pub fn add(&mut self, want: &Tensor, got: &Tensor) -> Result<()> {
        self.is_discrete = want.dtype().epsilon().is_none();
        self.count += want.len();
        if !same_type(want, got) {
            self.values.missed = f64::INFINITY;
        } else if self.is_discrete {
            let missed = errors(want, got)?.iter().filter(|&&error| error > 0.0).count() as f64;
            self.values.add(Sums { missed, expected: want.len() as f64 });
        } else {
            let (gap, dtype) = (mask_gap(want), want.dtype());
            // Beside masks, values count as at least 1, as they do in a float file.
            let least = if gap.is_some() { 1.0 } else { 0.0 };
            let of_piece = |(want, got): (Vec<f64>, Vec<f64>)| {
                let (mut values, mut masks) = (Sums::default(), Sums::default());
                for (want, got) in want.into_iter().zip(got) {
                    let expected = if want.is_finite() { (want * want).max(least) } else { 0.0 };
                    let sums = Sums { missed: distance(want, got, dtype).powi(2), expected };
                    if gap.is_some_and(|gap| gap.is_mask(want)) { masks.add(sums) } else { values.add(sums) }
                }
                (values, masks)
            };
            for (values, masks) in numbers(want).zip(numbers(got)).map(of_piece).collect::<Vec<_>>() {
                self.values.add(values);
                self.masks.add(masks);
            }
        }
        Ok(())
    }

    pub fn error(&self) -> f64 {
        if self.is_discrete { self.values.share() } else { self.values.share().max(self.masks.share()).sqrt() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The root mean square of the expected values, masks aside.
    pub fn size(&self) -> f64 {
        (self.values.expected / self.count.max(1) as f64).sqrt()
    }

    /// How many elements were compared, if they are equal or not, and never near.
    pub fn discrete_count(&self) -> Option<f64> {
        self.is_discrete.then_some(self.values.expected)
    }

    pub fn describe(&self) -> String {
        match self.error() {
            0.0 if self.values.expected == 0.0 => "no error was measured".into(),
            f64::INFINITY => "its type, or which elements are finite, differs from the float model's".into(),
            error if self.is_discrete => format!("{} of the elements differ from the float model's", percent(error)),
            error => format!("{} root mean square error against the float model", percent(error)),
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share < 0.01 { 3 } else { 1 }, 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(want: [f32; 4], got: [f32; 4]) -> f64 {
        let mut deviation = Deviation::default();
        deviation.add(&Tensor::vector(want.to_vec()), &Tensor::vector(got.to_vec())).unwrap();
        deviation.error()
    }

    #[test]
    fn a_mask_hides_no_error_in_the_other_values() {
        assert_eq!(error([3.0, -4.0, -1e9, -1e9], [0.0, 0.0, -1e9, -1e9]), 1.0);
        assert_eq!(error([3.0, -4.0, -1e9, -1e9], [3.0, -4.0, 0.0, 0.0]), 1.0);
        assert!(error([3.0, -4.0, -1e9, -1e9], [3.0, -4.0, -1.01e9, -1e9]) < 0.01);
    }

    #[test]
    fn large_values_of_any_size_are_no_masks() {
        assert!(error([3.0, -4e3, -9e4, 2e4], [0.0, -4e3, -9e4, 2e4]) < 1e-4);
    }
}
