//! What a sliding window sees, laid out as a tensor.

use anyhow::{Result, ensure};

use super::{Slide, View, Window, number, pad};
use crate::tensor::Tensor;

/// Turns `[batch, sizes.., channels]` into `[batch, places.., taps, channels]`, with `filler` outside the image.
pub fn patches(x: &Tensor, windows: &[(usize, Slide)], filler: f64) -> Result<Tensor> {
    ensure!(x.rank() == windows.len() + 2, "expected a tensor of rank {}, found {x}", windows.len() + 2);
    let fitted = windows.iter().zip(&x.shape()[1..]).map(|(&(taps, slide), &size)| slide.fit(size, taps));
    let fitted: Vec<Window> = fitted.collect::<Result<_>>()?;
    let edges: Vec<[usize; 2]> = fitted.iter().map(|window| [window.before, window.after]).collect();
    let padded = pad(x, &[&[[0, 0]], &edges[..], &[[0, 0]]].concat(), Some(&number(x.dtype(), filler)?))?;
    let whole = View::of(padded.shape()).axes;
    let along = fitted.iter().zip(whole[1..].iter().map(|axis| axis.1));
    let places = along.clone().map(|(window, step)| (window.output, step * window.stride as isize));
    let taps = along.map(|(window, step)| (window.taps, step * window.dilation as isize));
    let view = View {
        offset: 0,
        axes: [whole[0]].into_iter().chain(places).chain(taps).chain([whole[x.rank() - 1]]).collect(),
    };
    let mut shape = view.shape();
    let count = shape.drain(x.rank() - 1..shape.len() - 1).fold(1, usize::saturating_mul);
    shape.insert(x.rank() - 1, count);
    view.collect(&padded, &shape)
}
