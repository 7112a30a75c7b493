//! Three-dimensional convolutions on NDHWC volumes, as one matrix product for each tap of the filter.

use anyhow::{Result, ensure};

use super::{Combine, Epilogue, Slide, Window, cast, gather, matmul, pad, segments, through_f32};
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

/// Adds up what `term` makes of each tap and its matrix of weights.
fn sum_over_taps(
    filter: &Tensor,
    shape: [usize; 5],
    epilogue: &Epilogue,
    term: &dyn Fn(usize, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let [depth, height, width, rows, columns] = filter.dims()?;
    epilogue.check(shape[4])?;
    let matrices = cast(filter, DType::F32)?.reshaped(&[depth * height * width, rows, columns])?;
    let mut out = vec![0f32; element_count(&shape)?];
    for (tap, weights) in super::unstack(&matrices, 0)?.iter().enumerate() {
        out.iter_mut().zip(term(tap, weights)?.values::<f32>()?.iter()).for_each(|(sum, value)| *sum += value);
    }
    epilogue.apply(&mut out);
    Ok(Tensor::new(shape, out))
}

/// `filter` is `[depth, height, width, input channels, output channels]`.
pub fn conv3d(x: &Tensor, filter: &Tensor, slides: [Slide; 3], epilogue: &Epilogue) -> Result<Tensor> {
    let ([batch, sizes @ .., channels], [taps @ .., inputs, outputs]) = (x.dims::<5>()?, filter.dims::<5>()?);
    ensure!(x.dtype() == filter.dtype() && channels == inputs, "the filter {filter} does not fit the volume {x}");
    let windows = fitted(slides, &sizes, &taps)?;
    let shape = [batch, windows[0].output, windows[1].output, windows[2].output, outputs];
    through_f32(x, |x| {
        // The padding reads a row of zeros in front of the others.
        let rows = pad(&x.reshaped(&[x.shape()[..4].iter().product(), channels])?, &[[1, 0], [0, 0]], None)?;
        sum_over_taps(filter, shape, epilogue, &|tap, weights| {
            let seen = Tensor::vector(sources(batch, &windows, tap).into_iter().map(|at| at + 1).collect());
            matmul(&gather(&rows, &seen, 0, 0)?, weights, [false, false], &Epilogue::default())
        })
    })
}

/// The gradient of [`conv3d`] with respect to its volume, which has the depth, height and width `size`.
pub fn transposed_conv3d(
    x: &Tensor,
    filter: &Tensor,
    size: [usize; 3],
    slides: [Slide; 3],
    epilogue: &Epilogue,
) -> Result<Tensor> {
    let ([batch, sizes @ .., channels], [taps @ .., outputs, _]) = (x.dims::<5>()?, filter.dims::<5>()?);
    let windows = fitted(slides, &size, &taps)?;
    ensure!(windows.map(|window| window.output) == sizes, "an output of {size:?} does not fit the volume {x}");
    let shape = [batch, size[0], size[1], size[2], outputs];
    through_f32(x, |x| {
        let rows = x.reshaped(&[x.shape()[..4].iter().product(), channels])?;
        sum_over_taps(filter, shape, epilogue, &|tap, weights| {
            let spread = matmul(&rows, weights, [false, true], &Epilogue::default())?;
            let count = element_count(&shape[..4])? as i64;
            segments(&spread, &Tensor::vector(sources(batch, &windows, tap)), count, Combine::Add)
        })
    })
}
