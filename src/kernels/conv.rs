//! Two-dimensional convolutions on NHWC images.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::gemm::{Gemm, Matrix};
use super::{Epilogue, Slide, Window, cast, fill_rows, matmul, through_f32, transpose};
use crate::tensor::{DType, Tensor, element_count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterLayout {
    /// Height, width, input channels, output channels: TensorFlow's.
    Hwio,
    /// Output channels first: TFLite's.
    Ohwi,
}

/// An image with a window fitted to each of its two axes.
struct Patches<'a> {
    image: &'a [f32],
    channels: usize,
    rows: Window,
    columns: Window,
}

impl Patches<'_> {
    /// Lays out what the window sees of `depth` channels from `first_channel` on, one row for each output pixel.
    fn gather(&self, first_pixel: usize, first_channel: usize, depth: usize, out: &mut [f32]) {
        let Self { image, channels, rows, columns } = self;
        let line_len = columns.taps * depth;
        let adjacent = depth == *channels && columns.dilation == 1;
        for (pixel, patch) in (first_pixel..).zip(out.chunks_exact_mut(rows.taps * line_len)) {
            let (image_row, x) = (pixel / columns.output, pixel % columns.output);
            let (batch, y) = (image_row / rows.output, image_row % rows.output);
            let inside = columns.source(x, 0).filter(|_| adjacent && columns.source(x, columns.taps - 1).is_some());
            for (row_tap, line) in patch.chunks_exact_mut(line_len).enumerate() {
                let Some(row) = rows.source(y, row_tap) else {
                    line.fill(0.0);
                    continue;
                };
                let source = &image[(batch * rows.input + row) * columns.input * channels..];
                if let Some(left) = inside {
                    line.copy_from_slice(&source[left * channels..][..line_len]);
                    continue;
                }
                for (tap, slot) in line.chunks_exact_mut(depth).enumerate() {
                    match columns.source(x, tap) {
                        Some(column) => slot.copy_from_slice(&source[column * channels + first_channel..][..depth]),
                        None => slot.fill(0.0),
                    }
                }
            }
        }
    }
}

/// A filter with fewer input channels than the image makes a grouped convolution.
pub fn conv2d(
    x: &Tensor,
    filter: &Tensor,
    layout: FilterLayout,
    slides: [Slide; 2],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    const FEW_PIXELS: usize = 128;
    let [batch, height, width, channels] = x.dims()?;
    let [filter_height, filter_width, depth, filters] = match (layout, filter.dims()?) {
        (FilterLayout::Hwio, dims) => dims,
        (FilterLayout::Ohwi, [filters, height, width, depth]) => [height, width, depth, filters],
    };
    let groups = channels.checked_div(depth).unwrap_or(0);
    let fits = x.dtype() == filter.dtype() && groups > 0 && groups * depth == channels && filters % groups == 0;
    ensure!(fits, "the filter {filter} does not fit the image {x}");
    epilogue.check(filters)?;
    let (rows, columns) = (slides[0].fit(height, filter_height)?, slides[1].fit(width, filter_width)?);
    if x.dtype() == DType::F64 {
        let filter = transpose(filter, if layout == FilterLayout::Hwio { &[0, 1, 2, 3] } else { &[1, 2, 3, 0] })?;
        return super::float64::conv2d(x, &filter, [rows, columns], epilogue);
    }
    let shape = [batch, rows.output, columns.output, filters];
    let (patch_len, group_filters) = (filter_height * filter_width * depth, filters / groups);
    through_f32(x, |x| {
        let all_pixels = element_count(&shape[..3])?;
        // Where the weights outweigh the image, threads share out the filters, so that each weight is read once.
        let by_filters = groups == 1 && all_pixels < filters.min(FEW_PIXELS);
        let pixels = if by_filters { all_pixels } else { band_pixels(all_pixels, patch_len + filters) };
        let (mut filter, mut layout) = (cast(filter, DType::F32)?, layout);
        // Each band would otherwise transpose the same weights.
        if layout == FilterLayout::Ohwi && pixels > group_filters {
            (filter, layout) = (transpose(&filter, &[1, 2, 3, 0])?, FilterLayout::Hwio);
        }
        let (image, weights, gemm) = (x.values::<f32>()?, filter.values::<f32>()?, Gemm::current());
        let weights = match layout {
            FilterLayout::Hwio => Matrix::row_major(&weights, patch_len, filters),
            FilterLayout::Ohwi => Matrix::row_major(&weights, filters, patch_len).transposed_if(true),
        };
        let patches = Patches { image: &image, channels, rows, columns };
        let is_unit = |window: Window| window.taps == 1 && window.stride == 1 && window.output == window.input;
        let pointwise = groups == 1 && is_unit(rows) && is_unit(columns);
        let band = |scratch: &mut Vec<f32>, first: usize, out: &mut [f32]| {
            let pixels = out.len() / filters;
            for group in 0..groups {
                let seen = if pointwise {
                    &image[first * channels..]
                } else {
                    scratch.resize(pixels * patch_len, 0.0);
                    patches.gather(first, group * depth, depth, scratch);
                    &scratch[..]
                };
                let (seen, left) = (Matrix::row_major(seen, pixels, patch_len), group * group_filters);
                match by_filters {
                    true => gemm.multiply_in_parallel(seen, weights, out),
                    false => gemm.multiply(seen, weights.column_range(left, group_filters), &mut out[left..], filters),
                }
            }
            epilogue.apply(out);
        };
        let mut out = vec![0f32; element_count(&shape)?];
        if !out.is_empty() {
            let bands = out.par_chunks_mut(pixels * filters).enumerate();
            bands.for_each_init(Vec::new, |scratch, (at, out)| band(scratch, at * pixels, out));
        }
        Ok(Tensor::new(shape, out))
    })
}

/// How many output pixels one task computes: few enough to stay in cache, yet enough to repay packing the weights.
fn band_pixels(pixels: usize, floats_per_pixel: usize) -> usize {
    const CACHED_FLOATS: usize = 1 << 17;
    const FEWEST_PIXELS: usize = 192;
    let bands = pixels.div_ceil((CACHED_FLOATS / floats_per_pixel.max(1)).max(FEWEST_PIXELS)).max(1);
    pixels.div_ceil(bands.next_multiple_of(rayon::current_num_threads())).max(16)
}

/// The gradient of [`conv2d`] with respect to its image, which has the height and width `size`.
/// `filter` is `[height, width, output channels, input channels]`.
pub fn transposed_conv2d(
    x: &Tensor,
    filter: &Tensor,
    size: [usize; 2],
    slides: [Slide; 2],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([batch, height, width, _], [filter_height, filter_width, filters, depth]) = (x.dims()?, filter.dims()?);
    let (rows, columns) = (slides[0].fit(size[0], filter_height)?, slides[1].fit(size[1], filter_width)?);
    ensure!([rows.output, columns.output] == [height, width], "an output of {size:?} does not fit the image {x}");
    epilogue.check(filters)?;
    let (shape, patch_len) = ([batch, size[0], size[1], filters], filter_height * filter_width * filters);
    let patches = |x: &Tensor| {
        let filter = cast(filter, x.dtype())?.reshaped(&[patch_len, depth])?;
        matmul(x, &filter, [false, true], &Epilogue::default())
    };
    if x.dtype() == DType::F64 {
        return super::float64::spread(&patches(x)?, shape, [rows, columns], epilogue);
    }
    through_f32(x, |x| {
        let patches = patches(x)?;
        let mut out = vec![0f32; element_count(&shape)?];
        // For each row of the output, the rows of `x` that reach it, each with its tap.
        let (patches, mut sources) = (patches.values::<f32>()?, vec![Vec::new(); size[0]]);
        (0..height).for_each(|y| rows.taps_at(y).for_each(|(tap, row)| sources[row].push((y, tap))));
        fill_rows(&mut out, size[1] * filters, &|first, lines| {
            for (at, line) in (first..).zip(lines.chunks_exact_mut(size[1] * filters)) {
                for (&(y, row_tap), x) in sources[at % size[0]].iter().flat_map(|row| (0..width).map(move |x| (row, x)))
                {
                    let patch = &patches[((at / size[0] * height + y) * width + x) * patch_len..];
                    for (tap, column) in columns.taps_at(x) {
                        let values = &patch[(row_tap * filter_width + tap) * filters..][..filters];
                        line[column * filters..].iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
                    }
                }
                epilogue.apply(line);
            }
        });
        Ok(Tensor::new(shape, out))
    })
}
