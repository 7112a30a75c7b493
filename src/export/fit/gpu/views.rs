//! Reshapes that bring tensors of fixed shapes to the ranks that the GPU takes.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::export::fit::ranks;
use crate::ir::{Builder, Value, tfl};
use crate::runtimes::GPU_MAX_RANK;

pub fn shape(b: &Builder, x: Value) -> Result<Vec<usize>> {
    b[x].fixed_shape().context("a dimension is open")
}

/// A reshape of a reshape becomes one, so that a tensor of a high rank between two rewrites is never made.
pub fn view(b: &mut Builder, x: Value, shape: &[usize]) -> Result<Value> {
    let sizes = b.ints(shape.iter().copied())?;
    ranks::reshaped(b, x, &[sizes])
}

/// `own`, with `filler` in front until there are `rank` entries.
pub fn padded<T: Clone>(own: &[T], filler: T, rank: usize) -> Vec<T> {
    [&vec![filler; rank.saturating_sub(own.len())], own].concat()
}

/// `x` with axes of size 1 in front until it has `rank`.
pub fn lifted(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    view(b, x, &padded(&shape(b, x)?, 1, rank))
}

/// Applies `step` to `x` and an axis that stands for `axes`, at a rank that every kernel takes. The result has the
/// rank of `x`, and what `step` made of the axes is in the first of them.
pub fn along(
    b: &mut Builder,
    x: Value,
    axes: Range<usize>,
    step: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let mut sizes = shape(b, x)?;
    let (seen, axis) = seen_along(b, x, axes.clone())?;
    let result = step(b, seen, axis)?;
    sizes[axes.clone()].fill(1);
    sizes[axes.start] = b.required_size(result, axis)?;
    view(b, result, &sizes)
}

/// `x` at rank 3 or 4 with `axes` as one, and the place of that, which is never the batch axis.
pub fn seen_along(b: &mut Builder, x: Value, axes: Range<usize>) -> Result<(Value, usize)> {
    let sizes = shape(b, x)?;
    if axes.len() == 1 && axes.start > 0 && (3..=GPU_MAX_RANK).contains(&sizes.len()) {
        return Ok((x, axes.start));
    }
    let [before, own, after] =
        [0..axes.start, axes.clone(), axes.end..sizes.len()].map(|at| sizes[at].iter().product());
    // The GPU packs the last axis in fours, so one of size 1 wastes most of its memory.
    Ok(if after == 1 { (view(b, x, &[1, 1, before, own])?, 3) } else { (view(b, x, &[1, before, own, after])?, 2) })
}

/// `x` repeated to `target`, to which it broadcasts.
pub fn stretched(b: &mut Builder, x: Value, target: &[usize]) -> Result<Value> {
    let x = lifted(b, x, target.len())?;
    let repeats: Vec<usize> = target.iter().zip(shape(b, x)?).map(|(wanted, own)| wanted / own).collect();
    if repeats.iter().all(|&count| count == 1) { Ok(x) } else { b.with_ints(tfl::Tile {}, x, repeats) }
}

/// The same elements in a tensor of their own.
pub fn copy(b: &mut Builder, x: Value) -> Result<Value> {
    let sizes = shape(b, x)?;
    let seen = lifted(b, x, 1)?;
    let copied = b.with_ints(tfl::Tile {}, seen, vec![1; b[seen].rank()])?;
    view(b, copied, &sizes)
}
