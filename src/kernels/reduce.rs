//! Routines that combine the elements along axes, always in the same order.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{
    Binary, TASK_SIZE, axis_mask, binary, cast, fast_math, fill_rows, from_floats, from_ints, number, split_at_axis,
    through_f32, transpose, vectorized,
};
use crate::tensor::{DType, Element, Tensor, axis_index};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    /// On bools, "any".
    Max,
    /// On bools, "all".
    Min,
}

pub fn reduce(op: Reduction, x: &Tensor, axes: &[i64], keep_dims: bool) -> Result<Tensor> {
    let reduced = axis_mask(axes, x.rank())?;
    if x.dtype().is_complex() && matches!(op, Reduction::Sum | Reduction::Mean) {
        let axes: Vec<i64> = (0..x.rank() as i64).filter(|&axis| reduced[axis as usize]).collect();
        let pairs = super::bitcast(x, super::part_dtype(x.dtype())?)?;
        return super::bitcast(&reduce(op, &pairs, &axes, keep_dims)?, x.dtype());
    }
    let sizes = x.shape().iter().zip(&reduced).filter(|(_, reduced)| keep_dims || !**reduced);
    let shape: Vec<usize> = sizes.map(|(&size, &reduced)| if reduced { 1 } else { size }).collect();
    // Bring the reduced axes together where the first of them stands. If they are adjacent, nothing moves.
    let first = reduced.iter().position(|&reduced| reduced).unwrap_or(0);
    let (along, after): (Vec<usize>, Vec<usize>) = (first..x.rank()).partition(|&axis| reduced[axis]);
    let count = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).product::<usize>();
    let layout = (x.shape()[..first].iter().product(), count(&along), count(&after));
    let x = transpose(x, &(0..first).chain(along).chain(after).collect::<Vec<_>>())?;
    match x.dtype() {
        DType::F32 if matches!((op, layout), (Reduction::Sum | Reduction::Mean, (_, 1.., 1))) => {
            let divisor = if op == Reduction::Mean { layout.1 as f64 } else { 1.0 };
            let (values, mut out) = (x.values::<f32>()?, vec![0f32; layout.0]);
            let lines = out.par_iter_mut().zip(values.par_chunks_exact(layout.1)).with_min_len(TASK_SIZE / layout.1);
            lines.for_each(|(slot, line)| *slot = (sum_f32(line) / divisor) as f32);
            Ok(Tensor::new(shape, out))
        }
        DType::F32 => from_floats(x.dtype(), &shape, reduce_floats::<f32>(op, &x, layout)?),
        dtype if dtype.is_float() => {
            from_floats(dtype, &shape, reduce_floats::<f64>(op, &cast(&x, DType::F64)?, layout)?)
        }
        dtype => {
            let result = from_ints(dtype, &shape, reduce_ints(op, &x, layout)?)?;
            match op {
                Reduction::Mean if layout.1 > 0 && dtype.width() >= 4 => {
                    binary(Binary::Div, &result, &number(dtype, layout.1 as f64)?)
                }
                _ => Ok(result),
            }
        }
    }
}

/// Element counts before, along and after the reduced axes.
type Layout = (usize, usize, usize);

fn fold<T: Element, S: Element>(values: &[T], layout: Layout, start: S, step: impl Fn(S, T) -> S + Sync) -> Vec<S> {
    let (outer, size, inner) = layout;
    let mut out = vec![start; outer * inner];
    fill_rows(&mut out, inner, &|first, rows| {
        for (row, sums) in (first..).zip(rows.chunks_exact_mut(inner)) {
            let block = &values[row * size * inner..][..size * inner];
            if let [sum] = sums {
                *sum = block.iter().fold(*sum, |sum, &value| step(sum, value));
                continue;
            }
            for line in block.chunks_exact(inner) {
                sums.iter_mut().zip(line).for_each(|(sum, &value)| *sum = step(*sum, value));
            }
        }
    });
    out
}

fn reduce_floats<T: Element + Into<f64>>(op: Reduction, x: &Tensor, layout: Layout) -> Result<Vec<f64>> {
    let values = x.values::<T>()?;
    let keeps = |kept: f64, next: f64, better: bool| if better || next.is_nan() { next } else { kept };
    let sums = || fold(&values, layout, 0.0, |sum: f64, value| sum + value.into());
    Ok(match op {
        Reduction::Sum => sums(),
        Reduction::Mean => sums().into_iter().map(|sum| sum / layout.1 as f64).collect(),
        Reduction::Product => fold(&values, layout, 1.0, |product: f64, value| product * value.into()),
        Reduction::Max => fold(&values, layout, f64::NEG_INFINITY, |most, v| keeps(most, v.into(), v.into() > most)),
        Reduction::Min => fold(&values, layout, f64::INFINITY, |least, v| keeps(least, v.into(), v.into() < least)),
    })
}

/// The mean of 32-bit and 64-bit integers is left as a sum, which wraps in its own type before it is divided.
fn reduce_ints(op: Reduction, x: &Tensor, layout: Layout) -> Result<Vec<i64>> {
    let values = x.to_ints()?;
    let (least, most) = x.dtype().integer_range().unwrap_or_default();
    let order = |value: &i64| if x.dtype() == DType::U64 { *value ^ i64::MIN } else { *value };
    let sums = || fold(&values, layout, 0, i64::wrapping_add);
    Ok(match op {
        Reduction::Mean if x.dtype().width() < 4 => {
            sums().into_iter().map(|sum| sum / layout.1.max(1) as i64).collect()
        }
        Reduction::Sum | Reduction::Mean => sums(),
        Reduction::Product => fold(&values, layout, 1, i64::wrapping_mul),
        Reduction::Max => fold(&values, layout, least as i64, |a, b| std::cmp::max_by_key(a, b, order)),
        Reduction::Min => fold(&values, layout, most as i64, |a, b| std::cmp::min_by_key(a, b, order)),
    })
}

/// The position of the first greatest, or first least, element along `axis`.
pub fn arg_extreme(x: &Tensor, axis: i64, greatest: bool, index_type: DType) -> Result<Tensor> {
    fn positions<T: PartialOrd>(values: &[T], (outer, size, inner): Layout, greatest: bool) -> Vec<i64> {
        let position = |at: usize| {
            let value = |index: usize| &values[(at / inner * size + index) * inner + at % inner];
            let beats = |index, best| if greatest { value(index) > value(best) } else { value(index) < value(best) };
            (1..size).fold(0, |best, index| if beats(index, best) { index } else { best }) as i64
        };
        (0..outer * inner).map(position).collect()
    }
    let axis = axis_index(axis, x.rank())?;
    let (layout, mut shape) = (split_at_axis(x.shape(), axis), x.shape().to_vec());
    ensure!(shape.remove(axis) > 0, "axis {axis} of {x} is empty");
    let found = match x.dtype() {
        DType::I64 => positions(&x.values::<i64>()?, layout, greatest),
        DType::U64 => positions(&x.values::<u64>()?, layout, greatest),
        _ => positions(&x.to_floats()?, layout, greatest),
    };
    from_ints(index_type, &shape, found)
}

/// Running sums along `axis`. `exclusive` leaves each element out of its own sum.
pub fn cumulative_sum(x: &Tensor, axis: i64, exclusive: bool, reverse: bool) -> Result<Tensor> {
    let layout = split_at_axis(x.shape(), axis_index(axis, x.rank())?);
    if x.dtype().is_float() {
        from_floats(x.dtype(), x.shape(), scan(x.to_floats()?, layout, [exclusive, reverse], 0.0, |a, b| a + b))
    } else {
        from_ints(x.dtype(), x.shape(), scan(x.to_ints()?, layout, [exclusive, reverse], 0, i64::wrapping_add))
    }
}

/// Replaces each element by the running result along the middle axis of `layout`.
pub fn scan<T: Copy>(mut values: Vec<T>, layout: Layout, how: [bool; 2], start: T, step: fn(T, T) -> T) -> Vec<T> {
    let ((outer, size, inner), [exclusive, reverse]) = (layout, how);
    for line in 0..outer * inner {
        let mut running = start;
        for index in (0..size).map(|index| if reverse { size - 1 - index } else { index }) {
            let slot = &mut values[(line / inner * size + index) * inner + line % inner];
            let next = step(running, *slot);
            (*slot, running) = (if exclusive { running } else { next }, next);
        }
    }
    values
}

/// Rewrites each line along the last axis of a float tensor.
pub fn map_lines(x: &Tensor, rewrite: &(dyn Fn(&[f32], &mut [f32]) + Sync)) -> Result<Tensor> {
    let size = x.shape()[axis_index(-1, x.rank())?];
    through_f32(x, |x| {
        let (values, mut out) = (x.values::<f32>()?, vec![0f32; x.len()]);
        fill_rows(&mut out, size, &|first, lines| {
            let sources = values[first * size..].chunks_exact(size);
            sources.zip(lines.chunks_exact_mut(size)).for_each(|(line, out)| rewrite(line, out));
        });
        Ok(Tensor::new(x.shape(), out))
    })
}

/// The sum of `values`, gathered in eight interleaved parts so that it vectorizes.
#[inline(always)]
fn sum_f32(values: &[f32]) -> f64 {
    let (groups, rest) = values.as_chunks::<8>();
    let parts = groups.iter().fold([0f64; 8], |sums, group| std::array::from_fn(|at| sums[at] + f64::from(group[at])));
    parts.into_iter().chain(rest.iter().map(|&value| value.into())).sum()
}

/// The greatest `key` of `values` that is not NaN, sought in interleaved parts so that it vectorizes.
#[inline(always)]
pub(super) fn greatest(values: &[f32], key: impl Fn(f32) -> f32) -> f32 {
    let ((groups, rest), mut parts) = (values.as_chunks::<16>(), [f32::NEG_INFINITY; 16]);
    for group in groups {
        for (most, &value) in parts.iter_mut().zip(group) {
            *most = if key(value) > *most { key(value) } else { *most };
        }
    }
    parts.into_iter().chain(rest.iter().map(|&value| key(value))).fold(f32::NEG_INFINITY, f32::max)
}

/// The softmax of `beta * x` along the last axis, or its logarithm.
pub fn softmax(x: &Tensor, beta: f32, logarithm: bool) -> Result<Tensor> {
    if x.dtype() == DType::F64 {
        return super::float64::softmax(x, beta.into(), logarithm);
    }
    map_lines(x, &|line, out| {
        vectorized(
            #[inline(always)]
            || {
                let most = greatest(line, |value| value);
                for (slot, value) in out.iter_mut().zip(line) {
                    *slot = fast_math::exp((value - most) * beta);
                }
                let total = sum_f32(out);
                if logarithm {
                    let log_total = libm::log(total) as f32;
                    out.iter_mut().zip(line).for_each(|(slot, value)| *slot = (value - most) * beta - log_total);
                } else {
                    out.iter_mut().for_each(|slot| *slot /= total as f32);
                }
            },
        )
    })
}

/// Divides each element by a power of the sum of the squares within `radius` of it along the last axis.
pub fn local_response_norm(x: &Tensor, radius: usize, bias: f32, alpha: f32, beta: f32) -> Result<Tensor> {
    map_lines(x, &|line, out| {
        for (at, slot) in out.iter_mut().enumerate() {
            let near = &line[at.saturating_sub(radius)..line.len().min(at.saturating_add(radius).saturating_add(1))];
            *slot = line[at] * libm::powf(bias + alpha * near.iter().map(|value| value * value).sum::<f32>(), -beta);
        }
    })
}
