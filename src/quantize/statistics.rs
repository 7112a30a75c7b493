//! What calibration learns about one tensor. No figure depends on the order of the samples.

use crate::kernels::{MaskGap, vectorized};

/// A bin is the sign, the exponent and the first bits of the fraction, so its width is 2% to 3% of its values.
const DROPPED_BITS: u32 = 18;
/// Magnitudes from 2⁻³² to 2³² have bins of their own.
const FIRST_KEY: u32 = (127 - 32) << (23 - DROPPED_BITS);
const BINS_PER_SIGN: usize = 64 << (23 - DROPPED_BITS);
/// A larger tensor is counted in the histogram by evenly spaced rows.
const MOST_COUNTED: usize = 1 << 16;
/// Sums are kept as whole multiples of this, which add up alike in any order.
const UNIT: f64 = 1.0 / (1u64 << 40) as f64;

#[derive(Clone, Default)]
pub struct Seen {
    /// The least and the greatest value, with zero among them.
    low: f32,
    high: f32,
    has_non_finite: bool,
    counts: Vec<u32>,
    /// For each position along the last axis, unless that changes its size.
    sums: Vec<i128>,
    peaks: Vec<f32>,
    rows: u64,
}

impl Seen {
    /// `values` is whole rows of `channels`.
    pub fn add(&mut self, values: &[f32], channels: usize) {
        if values.is_empty() {
            return;
        }
        let [lows, highs, sums] = channel_figures(values, channels);
        self.peaks.resize(channels, 0.0);
        for ((peak, low), high) in self.peaks.iter_mut().zip(&lows).zip(&highs) {
            *peak = peak.max(-low).max(*high);
        }
        self.low = lows.into_iter().fold(self.low, f32::min);
        self.high = highs.into_iter().fold(self.high, f32::max);
        self.has_non_finite |= sums.iter().any(|sum| !sum.is_finite());
        if self.rows == 0 {
            (self.counts, self.sums) = (vec![0; 2 * BINS_PER_SIGN], vec![0; channels]);
        } else if self.sums.len() != channels {
            self.sums.clear();
        }
        for (total, sum) in self.sums.iter_mut().zip(sums) {
            *total = total.wrapping_add((f64::from(sum) / UNIT) as i128);
        }
        self.rows += (values.len() / channels) as u64;
        // An odd stride meets every column of an image.
        for row in values.chunks_exact(channels).step_by((values.len() / MOST_COUNTED) | 1) {
            for value in row {
                let key = (value.abs().to_bits() >> DROPPED_BITS).saturating_sub(FIRST_KEY) as usize;
                let count = &mut self.counts[2 * key.min(BINS_PER_SIGN - 1) + usize::from(value.is_sign_negative())];
                *count = count.saturating_add(1);
            }
        }
    }

    pub fn range(&self) -> Option<[f32; 2]> {
        (self.rows > 0 && !self.has_non_finite).then_some([self.low, self.high])
    }

    /// Whether masks lie beside other values, all of which a range that holds the masks would round to zero.
    pub fn has_masks(&self) -> bool {
        let Some(gap) = MaskGap::above(self.low.into()) else { return false };
        // The last bin also holds all that lies beyond it.
        let last_edge = f32::from_bits((FIRST_KEY + BINS_PER_SIGN as u32) << DROPPED_BITS);
        let bins = [self.low, self.high].into_iter().flat_map(|end| self.bins_toward(end));
        let others = bins.filter(|bin| bin.0 != -last_edge);
        let others: Vec<f64> =
            others.map(|bin| bin.0.into()).filter(|&edge| edge != 0.0 && !gap.is_mask(edge)).collect();
        !others.is_empty() && others.into_iter().all(|edge| gap.is_clear_of(edge))
    }

    /// Whether it is like a flag: zero, and one other value at most.
    pub fn has_two_values_at_most(&self) -> bool {
        self.rows > 0 && self.counts.iter().skip(2).filter(|&&count| count > 0).count() <= 1
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The greatest magnitude in each channel, if the last axis has a fixed size.
    pub fn channel_peaks(&self) -> &[f32] {
        &self.peaks
    }

    /// Empty if the last axis changes its size.
    pub fn channel_means(&self) -> Vec<f32> {
        self.sums.iter().map(|&sum| (sum as f64 * UNIT / self.rows as f64) as f32).collect()
    }

    /// The outer edge and the count of each bin that is not empty, outward from zero to `end`, which is in the range.
    pub fn bins_toward(&self, end: f32) -> Vec<(f32, u32)> {
        let edge =
            |bin: usize| f32::from_bits((FIRST_KEY + bin as u32 + 1) << DROPPED_BITS).min(end.abs()).copysign(end);
        let counts = self.counts.iter().skip(end.is_sign_negative().into()).step_by(2).enumerate().skip(1);
        let mut bins: Vec<(f32, u32)> = counts.filter(|(_, count)| **count > 0).map(|(at, &n)| (edge(at), n)).collect();
        // The rows that were counted may have missed the extreme.
        bins.extend(bins.last().is_none_or(|last| last.0 != end).then_some((end, 1)));
        bins
    }
}

/// The least value, the greatest and the sum of each channel, each starting from zero.
pub fn channel_figures(values: &[f32], channels: usize) -> [Vec<f32>; 3] {
    let [mut lows, mut highs, mut sums] = [(); 3].map(|()| vec![0f32; channels]);
    vectorized(
        #[inline(always)]
        || {
            for row in values.chunks_exact(channels) {
                for (((low, high), sum), &value) in lows.iter_mut().zip(&mut highs).zip(&mut sums).zip(row) {
                    *low = if value < *low { value } else { *low };
                    *high = if value > *high { value } else { *high };
                    *sum += value;
                }
            }
        },
    );
    [lows, highs, sums]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_masks(values: &[f32]) -> bool {
        let mut seen = Seen::default();
        seen.add(values, 1);
        seen.has_masks()
    }

    #[test]
    fn masks_of_any_size_count_only_beside_other_values() {
        for mask in [-1e4, -1e9, -3e10, -1e11, -1e30] {
            assert!(has_masks(&[1.5, -2.0, mask]), "{mask}");
            assert!(!has_masks(&[0.0, mask]), "{mask}");
        }
        assert!(!has_masks(&[1.5, -2e3, -1e4]));
    }
}
