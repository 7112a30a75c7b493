//! Pooling, one axis at a time: both a maximum and an average over a box separate that way.

use anyhow::{Result, ensure};

use super::{Slide, cast, fill_rows, split_at_axis, vectorized};
use crate::tensor::{DType, Element, Tensor, element_count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Max,
    /// Padding does not count toward the average.
    Average,
}

/// Pools over the axes from 1 on, each with its window size and slide.
pub fn pool(pooling: Pooling, x: &Tensor, windows: &[(usize, Slide)]) -> Result<Tensor> {
    ensure!(windows.len() < x.rank(), "{x} has too few axes to pool over {}", windows.len());
    let mut result = if x.dtype() == DType::F32 { x.clone() } else { cast(x, DType::F64)? };
    for (axis, &(taps, slide)) in (1..).zip(windows).filter(|(_, (taps, slide))| !slide.is_identity(*taps)) {
        let along = if x.dtype() == DType::F32 { pool_axis::<f32> } else { pool_axis::<f64> };
        result = along(pooling, &result, axis, taps, slide)?;
    }
    cast(&result, x.dtype())
}

fn pool_axis<T: Element + num_traits::float::FloatCore>(
    pooling: Pooling,
    x: &Tensor,
    axis: usize,
    taps: usize,
    slide: Slide,
) -> Result<Tensor> {
    let (_, size, inner) = split_at_axis(x.shape(), axis);
    let (window, mut shape, values) = (slide.fit(size, taps)?, x.shape().to_vec(), x.values::<T>()?);
    shape[axis] = window.output;
    let start = if pooling == Pooling::Max { T::neg_infinity() } else { T::zero() };
    let mut out = vec![start; element_count(&shape)?];
    fill_rows(&mut out, inner, &|first, lines| {
        vectorized(
            #[inline(always)]
            || {
                for (at, line) in (first..).zip(lines.chunks_exact_mut(inner)) {
                    let mut count = T::zero();
                    for (_, source) in window.taps_at(at % window.output) {
                        let pairs = line.iter_mut().zip(&values[(at / window.output * size + source) * inner..]);
                        match pooling {
                            Pooling::Max => {
                                pairs.for_each(|(most, &value)| *most = if value > *most { value } else { *most })
                            }
                            Pooling::Average => pairs.for_each(|(sum, &value)| *sum = *sum + value),
                        }
                        count = count + T::one();
                    }
                    if pooling == Pooling::Average {
                        line.iter_mut().for_each(|sum| *sum = *sum / count);
                    }
                }
            },
        )
    });
    Ok(Tensor::new(shape, out))
}
