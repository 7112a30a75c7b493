//! Resizing NHWC images.

use anyhow::{Result, ensure};

use super::{cast, fill_rows, gather};
use crate::tensor::{DType, Tensor, element_count};

/// Where output pixels lie on the input.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

impl Sampling {
    /// Input pixels for each output pixel. Positions are float32, whose rounding decides ties.
    pub fn scale(self, input: usize, output: usize) -> f32 {
        let corner = usize::from(self.align_corners && output > 1);
        (input - corner) as f32 / (output - corner) as f32
    }

    fn nearest(self, input: usize, output: usize) -> Vec<i64> {
        let (scale, offset) = (self.scale(input, output), if self.half_pixel_centers { 0.5 } else { 0.0 });
        let snap = if self.align_corners { f32::round } else { f32::floor };
        (0..output).map(|at| (snap((at as f32 + offset) * scale) as i64).min(input as i64 - 1)).collect()
    }

    /// The two neighbours of each output pixel, and the weight of the second.
    pub fn neighbours(self, input: usize, output: usize) -> Vec<([usize; 2], f32)> {
        let (scale, offset) = (self.scale(input, output), if self.half_pixel_centers { 0.5 } else { 0.0 });
        let inside = |position: f32| (position as usize).min(input - 1);
        let positions = (0..output).map(|at| (at as f32 + offset) * scale - offset);
        positions
            .map(|position| ([position.floor(), position.ceil()].map(inside), position - position.floor()))
            .collect()
    }
}

pub fn resized_shape(x: &Tensor, size: &Tensor) -> Result<[usize; 4]> {
    let ([batch, height, width, channels], size) = (x.dims()?, size.to_shape()?);
    ensure!(size.len() == 2 && !size.contains(&0) && height > 0 && width > 0, "cannot resize {x} to {size:?}");
    Ok([batch, size[0], size[1], channels])
}

pub fn resize_nearest(x: &Tensor, size: &Tensor, sampling: Sampling) -> Result<Tensor> {
    let shape = resized_shape(x, size)?;
    let picks = |axis: usize| Tensor::vector(sampling.nearest(x.shape()[axis], shape[axis]));
    gather(&gather(x, &picks(2), 2, 0)?, &picks(1), 1, 0)
}

/// The result is float32, whatever the input.
pub fn resize_bilinear(x: &Tensor, size: &Tensor, sampling: Sampling) -> Result<Tensor> {
    let (shape, [_, height, width, channels], x) = (resized_shape(x, size)?, x.dims()?, cast(x, DType::F32)?);
    let (image, mut out) = (x.values::<f32>()?, vec![0f32; element_count(&shape)?]);
    let (rows, columns) = (sampling.neighbours(height, shape[1]), sampling.neighbours(width, shape[2]));
    let blend = |from: f32, to: f32, weight: f32| from + (to - from) * weight;
    fill_rows(&mut out, shape[2] * channels, &|first, lines| {
        for (at, line) in (first..).zip(lines.chunks_exact_mut(shape[2] * channels)) {
            let ([top, bottom], down) = rows[at % shape[1]];
            for (pixel, &([left, right], across)) in line.chunks_exact_mut(channels).zip(&columns) {
                let corner =
                    |row, column| &image[((at / shape[1] * height + row) * width + column) * channels..][..channels];
                let [a, b, c, d] = [corner(top, left), corner(top, right), corner(bottom, left), corner(bottom, right)];
                for (at, slot) in pixel.iter_mut().enumerate() {
                    *slot = blend(blend(a[at], b[at], across), blend(c[at], d[at], across), down);
                }
            }
        }
    });
    Ok(Tensor::new(shape, out))
}
