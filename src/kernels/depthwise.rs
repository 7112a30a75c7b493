//! Convolutions that filter each channel of an NHWC image on its own.

use anyhow::{Result, ensure};

use super::{Epilogue, Slide, cast, expand_dims, fill_rows, through_f32, tile, vectorized};
use crate::tensor::{DType, Tensor, element_count};

/// `filter` is `[height, width, channels * multiplier]`.
pub fn depthwise_conv2d(x: &Tensor, filter: &Tensor, slides: [Slide; 2], epilogue: &Epilogue) -> Result<Tensor> {
    let ([batch, height, width, channels], [filter_height, filter_width, filters]) = (x.dims()?, filter.dims()?);
    let fits = x.dtype() == filter.dtype() && channels > 0 && filters % channels == 0;
    ensure!(fits, "the filter {filter} does not fit the image {x}");
    epilogue.check(filters)?;
    let (rows, columns) = (slides[0].fit(height, filter_height)?, slides[1].fit(width, filter_width)?);
    if x.dtype() == DType::F64 {
        return super::float64::conv2d(x, &expand_dims(filter, 2)?, [rows, columns], epilogue);
    }
    let shape = [batch, rows.output, columns.output, filters];
    through_f32(x, |x| {
        // Repeating each channel turns a multiplier into the plain case.
        let x = tile(&expand_dims(x, -1)?, &[1, 1, 1, 1, filters / channels])?;
        let filter = cast(filter, DType::F32)?;
        let (image, weights) = (x.values::<f32>()?, filter.values::<f32>()?);
        let mut out = vec![0f32; element_count(&shape)?];
        fill_rows(&mut out, columns.output * filters, &|first, lines| {
            let (mut starts, mut taps) = (Vec::new(), Vec::new());
            for (at, line) in (first..).zip(lines.chunks_exact_mut(columns.output * filters)) {
                starts.clear();
                let image_row = |row: usize| at / rows.output * height + row;
                starts.extend(
                    rows.taps_at(at % rows.output).map(|(tap, row)| (image_row(row) * width, tap * filter_width)),
                );
                for (x, sums) in line.chunks_exact_mut(filters).enumerate() {
                    let across = columns.taps_at(x);
                    taps.clear();
                    for (pixel, weight) in &starts {
                        taps.extend(
                            across.clone().map(|(tap, column)| ((pixel + column) * filters, (weight + tap) * filters)),
                        );
                    }
                    Pixel { image: &image, weights: &weights, taps: &taps }.sum(sums);
                }
                epilogue.apply(line);
            }
        });
        Ok(Tensor::new(shape, out))
    })
}

/// The terms of one output pixel.
struct Pixel<'a> {
    image: &'a [f32],
    weights: &'a [f32],
    /// Where the channels start in the image and in the weights, for each tap that lies on the image.
    taps: &'a [(usize, usize)],
}

impl Pixel<'_> {
    fn sum(&self, out: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                let done = self.sum_groups::<64>(0, out);
                let done = self.sum_groups::<16>(done, out);
                self.sum_groups::<1>(done, out);
            },
        );
    }

    /// Does the channels from `first` on in groups whose sums stay in registers, and says how far that goes.
    #[inline(always)]
    fn sum_groups<const N: usize>(&self, mut first: usize, out: &mut [f32]) -> usize {
        for group in out[first..].as_chunks_mut::<N>().0 {
            let mut sums = [0f32; N];
            for &(pixel, weight) in self.taps {
                let (values, weights) = (&self.image[pixel + first..][..N], &self.weights[weight + first..][..N]);
                for at in 0..N {
                    sums[at] += values[at] * weights[at];
                }
            }
            (*group, first) = (sums, first + N);
        }
        first
    }
}
