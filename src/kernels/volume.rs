//! Three-dimensional convolutions on NDHWC volumes.

use anyhow::{Result, ensure};

use super::{
    Binary, Combine, Epilogue, FilterLayout, Slide, Window, binary, cast, concat, conv2d, gather, matmul, pad,
    segments, through_f32, transpose, unstack,
};
use crate::tensor::{DType, Tensor, element_count};

/// For each output position, the input position under `tap`, or -1 in the padding.
fn sources(batch: usize, windows: &[Window; 3], tap: usize) -> Vec<i64> {
    let taps =
        [tap / windows[2].taps / windows[1].taps, tap / windows[2].taps % windows[1].taps, tap % windows[2].taps];
    windows.iter().zip(taps).fold((0..batch as i64).collect(), |outer: Vec<i64>, (window, tap)| {
        let place = |outer: i64, at: usize| match window.source(at, tap) {
            Some(source) if outer >= 0 => outer * window.input as i64 + source as i64,
            _ => -1,
        };
        outer.into_iter().flat_map(|outer| (0..window.output).map(move |at| place(outer, at))).collect()
    })
}

fn fitted(slides: [Slide; 3], sizes: &[usize], taps: &[usize]) -> Result<[Window; 3]> {
    let window = |at: usize| slides[at].fit(sizes[at], taps[at]);
    Ok([window(0)?, window(1)?, window(2)?])
}

/// `filter` is `[depth, height, width, input channels, output channels]`.
pub fn conv3d(x: &Tensor, filter: &Tensor, slides: [Slide; 3], epilogue: &Epilogue) -> Result<Tensor> {
    let ([batch, sizes @ .., channels], [taps @ .., inputs, outputs]) = (x.dims::<5>()?, filter.dims::<5>()?);
    ensure!(x.dtype() == filter.dtype() && channels == inputs, "the filter {filter} does not fit the volume {x}");
    let windows = fitted(slides, &sizes, &taps)?;
    let shape = [batch, windows[0].output, windows[1].output, windows[2].output, outputs];
    // The frames that a window sees become the channels of one image.
    let (depth, none) = (windows[0], [0, 0]);
    let padded = pad(x, &[none, [depth.before, depth.after], none, none, none], None)?;
    let frames = |tap: usize| {
        let picks = (0..depth.output).map(|at| (at * depth.stride + tap * depth.dilation) as i64);
        gather(&padded, &Tensor::vector(picks.collect()), 1, 0)
    };
    let images = concat(&(0..depth.taps).map(frames).collect::<Result<Vec<_>>>()?, -1)?;
    let images = images.reshaped(&[batch * depth.output, sizes[1], sizes[2], depth.taps * channels])?;
    let filter = transpose(filter, &[1, 2, 0, 3, 4])?.reshaped(&[taps[1], taps[2], depth.taps * channels, outputs])?;
    conv2d(&images, &filter, FilterLayout::Hwio, [slides[1], slides[2]], epilogue)?.reshaped(&shape)
}

/// The gradient of [`conv3d`] with respect to its volume, which has the depth, height and width `size`.
pub fn transposed_conv3d(
    x: &Tensor,
    filter: &Tensor,
    size: [usize; 3],
    slides: [Slide; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([batch, sizes @ .., channels], [taps @ .., outputs, inputs]) = (x.dims::<5>()?, filter.dims::<5>()?);
    let windows = fitted(slides, &size, &taps)?;
    ensure!(windows.map(|window| window.output) == sizes, "an output of {size:?} does not fit the volume {x}");
    epilogue.check(outputs)?;
    let shape = [batch, size[0], size[1], size[2], outputs];
    let count = element_count(&shape[..4])?;
    let sums = |x: &Tensor| {
        let rows = x.reshaped(&[x.shape()[..4].iter().product(), channels])?;
        let matrices = cast(filter, x.dtype())?.reshaped(&[taps.iter().product(), outputs, inputs])?;
        let mut sums = Tensor::zeros(x.dtype(), &[count, outputs])?;
        for (tap, weights) in unstack(&matrices, 0)?.iter().enumerate() {
            let spread = matmul(&rows, weights, [false, true], &Epilogue::default())?;
            let term = segments(&spread, &Tensor::vector(sources(batch, &windows, tap)), count as i64, Combine::Add)?;
            sums = binary(Binary::Add, &sums, &term)?;
        }
        anyhow::Ok(sums)
    };
    if x.dtype() == DType::F64 {
        let mut out = sums(x)?.to_floats()?;
        epilogue.apply_in_float64(&mut out);
        return Ok(Tensor::new(shape, out));
    }
    through_f32(x, |x| {
        let mut out = sums(x)?.values::<f32>()?.into_owned();
        epilogue.apply(&mut out);
        Ok(Tensor::new(shape, out))
    })
}
