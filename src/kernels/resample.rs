//! Resizing by weighted sums of pixels. Positions are float32, whose rounding decides which pixels count.

use std::f32::consts::PI;

use anyhow::Result;

use super::{Sampling, fill_rows, split_at_axis};
use crate::tensor::{Tensor, element_count};

/// The input positions that make one output pixel, each with its weight. A position may repeat.
pub type Taps = Vec<(usize, f32)>;

fn cubic(sharpness: f32, distance: f32) -> f32 {
    let (a, x) = (sharpness, distance);
    match x {
        ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a,
        _ => 0.0,
    }
}

fn normalized(taps: Taps) -> Taps {
    let total: f32 = taps.iter().map(|tap| tap.1).sum();
    let usable = total.abs() >= 1000.0 * f32::MIN_POSITIVE;
    taps.into_iter().filter(|_| usable).map(|(source, weight)| (source, weight / total)).collect()
}

/// With half-pixel centres, pixels outside the image are left out. Without, the border repeats.
pub fn bicubic_taps(sampling: Sampling, input: usize, output: usize) -> Vec<Taps> {
    /// TensorFlow looks its weights up in a table with this many steps to a pixel.
    const STEPS: f32 = 1024.0;
    let (scale, last) = (sampling.scale(input, output), input as i64 - 1);
    let (offset, sharpness) = if sampling.half_pixel_centers { (0.5, -0.5) } else { (0.0, -0.75) };
    let taps = |at: usize| {
        let position = (at as f32 + offset) * scale - offset;
        let fraction = ((position - position.floor()) * STEPS).round_ties_even() / STEPS;
        let all =
            (-1..3).map(|step| (position.floor() as i64 + step, cubic(sharpness, (step as f32 - fraction).abs())));
        let kept = all.filter(|(source, _)| !sampling.half_pixel_centers || (0..=last).contains(source));
        normalized(kept.map(|(source, weight)| (source.clamp(0, last) as usize, weight)).collect())
    };
    (0..output).map(taps).collect()
}

/// Each pixel counts by how much of it lies under the output pixel. The weights add up to the scale.
pub fn area_taps(sampling: Sampling, input: usize, output: usize) -> Vec<Taps> {
    let scale = sampling.scale(input, output);
    let taps = |at: usize| {
        let (from, to) = (at as f32 * scale, (at + 1) as f32 * scale);
        let share = |source: usize| to.min(source as f32 + 1.0) - from.max(source as f32);
        (from as usize..to.ceil() as usize).map(|source| (source.min(input - 1), share(source))).collect()
    };
    (0..output).map(taps).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Filter {
    /// With its radius.
    Lanczos(f32),
    Gaussian,
    Box,
    Triangle,
    KeysCubic,
    MitchellCubic,
}

impl Filter {
    fn radius(self) -> f32 {
        match self {
            Self::Lanczos(radius) => radius,
            Self::Gaussian => 1.5,
            Self::Box | Self::Triangle => 1.0,
            Self::KeysCubic | Self::MitchellCubic => 2.0,
        }
    }

    fn weight(self, x: f32) -> f32 {
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Lanczos(_) if x <= 1e-3 => 1.0,
            Self::Lanczos(radius) => radius * libm::sinf(PI * x) * libm::sinf(PI * x / radius) / (PI * PI * x * x),
            Self::Gaussian => libm::expf(-2.0 * x * x),
            Self::Box if x == 0.5 => 0.5,
            Self::Box => f32::from(x < 0.5),
            Self::Triangle => 1.0 - x,
            Self::KeysCubic => cubic(-0.5, x),
            Self::MitchellCubic if x >= 1.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
            Self::MitchellCubic => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        }
    }

    /// For an image that is scaled, then shifted. Antialiasing widens the filter where the image shrinks.
    pub fn taps(self, antialias: bool, [scale, shift]: [f32; 2], input: usize, output: usize) -> Vec<Taps> {
        let step = 1.0 / scale;
        let width = if antialias { step.max(1.0) } else { 1.0 };
        let taps = |at: usize| {
            let (centre, reach) = ((at as f32 + 0.5) * step - step * shift, self.radius() * width);
            if !(0.0..=input as f32).contains(&centre) {
                return Taps::new();
            }
            let [first, last] = [(centre - reach - 0.5).ceil(), (centre + reach - 0.5).floor()]
                .map(|end| (end as usize).min(input - 1));
            let weight = |source: usize| self.weight(((source as f32 + 0.5 - centre) * (1.0 / width)).abs());
            normalized((first..=last).map(|source| (source, weight(source))).collect())
        };
        (0..output).map(taps).collect()
    }
}

/// Replaces one axis of a float32 tensor by weighted sums of its positions.
pub fn resample(x: &Tensor, axis: usize, taps: &[Taps]) -> Result<Tensor> {
    let ((_, size, inner), mut shape, values) =
        (split_at_axis(x.shape(), axis), x.shape().to_vec(), x.values::<f32>()?);
    shape[axis] = taps.len();
    let mut out = vec![0f32; element_count(&shape)?];
    fill_rows(&mut out, inner, &|first, lines| {
        for (at, line) in (first..).zip(lines.chunks_exact_mut(inner)) {
            for &(source, weight) in &taps[at % taps.len()] {
                let sources = &values[(at / taps.len() * size + source) * inner..];
                line.iter_mut().zip(sources).for_each(|(sum, value)| *sum += value * weight);
            }
        }
    });
    Ok(Tensor::new(shape, out))
}
