//! Routines that sort elements or look for them.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::{View, pick_runs};
use crate::tensor::{DType, Tensor, axis_index};

/// Integers in the order of the elements. The two zeros of a float type are equal, and NaN is the greatest.
pub fn sort_keys(x: &Tensor) -> Result<Vec<i64>> {
    let float_key = |value: f64| match value.abs().to_bits() as i64 {
        _ if value.is_nan() => i64::MAX,
        magnitude if value < 0.0 => -magnitude,
        magnitude => magnitude,
    };
    Ok(match x.dtype() {
        dtype if dtype.is_float() => x.to_floats()?.into_iter().map(float_key).collect(),
        DType::U64 => x.to_ints()?.into_iter().map(|bits| bits ^ i64::MIN).collect(),
        _ => x.to_ints()?,
    })
}

/// Integers that are equal where the elements are, which may be strings.
pub(super) fn identities(x: &Tensor) -> Result<Vec<i64>> {
    match x.dtype() {
        DType::Str => Tensor::from_bytes(DType::U32, x.shape(), x.bytes().clone())?.to_ints(),
        _ => sort_keys(x),
    }
}

/// The `k` greatest elements along the last axis and their int32 positions. Of equal ones the earlier comes first.
pub fn top_k(x: &Tensor, k: i64) -> Result<[Tensor; 2]> {
    let (last, mut shape) = (axis_index(-1, x.rank())?, x.shape().to_vec());
    let size = shape[last];
    ensure!((0..=size as i64).contains(&k), "cannot pick {k} elements along the last axis of {x}");
    let (k, mut positions) = (k as usize, Vec::<i32>::new());
    for line in sort_keys(x)?.chunks_exact(size.max(1)) {
        let mut order: Vec<(Reverse<i64>, i32)> = line.iter().copied().map(Reverse).zip(0..).collect();
        let best = if k < size { order.select_nth_unstable(k).0 } else { &mut order };
        best.sort_unstable();
        positions.extend(best.iter().map(|(_, at)| at));
    }
    shape[last] = k;
    Ok([pick_runs(x, &shape, 1, &|at| at / k * size + positions[at] as usize)?, Tensor::new(shape, positions)])
}

/// The int64 coordinates of the elements that are not zero, one a row.
pub fn nonzero(x: &Tensor) -> Result<Tensor> {
    let (values, axes) = (super::to_complexes(x)?, View::of(x.shape()).axes);
    let found: Vec<usize> = (0..x.len()).filter(|&at| values[at] != 0.0.into()).collect();
    let coordinates = |&at: &usize| axes.iter().map(move |&(size, stride)| (at / stride as usize % size) as i64);
    Ok(Tensor::new([found.len(), x.rank()], found.iter().flat_map(coordinates).collect()))
}

/// The distinct slices along the first axis in order of appearance, and which of them each slice is.
pub fn distinct_rows(x: &Tensor) -> Result<(Tensor, Vec<i64>)> {
    let (count, mut shape) = (x.shape()[axis_index(0, x.rank())?], x.shape().to_vec());
    let run = shape[1..].iter().product::<usize>();
    let keys = identities(x)?;
    let (mut seen, mut firsts, mut numbers) = (IndexSet::new(), Vec::new(), Vec::new());
    for at in 0..count {
        let (number, is_new) = seen.insert_full(&keys[at * run..][..run]);
        firsts.extend(is_new.then_some(at));
        numbers.push(number as i64);
    }
    shape[0] = firsts.len();
    Ok((pick_runs(x, &shape, run, &|at| firsts[at])?, numbers))
}

/// For each element, how many of the sorted `boundaries` are not above it.
pub fn bucketize(x: &Tensor, boundaries: &[f32]) -> Result<Tensor> {
    ensure!(boundaries.is_sorted(), "the boundaries must be sorted");
    // As in C, an integer is compared with a float32 as a float32.
    let x = if x.dtype().is_float() { x.clone() } else { super::cast(x, DType::F32)? };
    let bucket = |value: f64| boundaries.partition_point(|&edge| value.is_nan() || value >= edge.into()) as i32;
    Ok(Tensor::new(x.shape(), x.to_floats()?.into_iter().map(bucket).collect()))
}
