//! Sorting, searching, segments, scatters and diagonals.

pub mod detection;
mod diagonal;
mod linear_algebra;
mod scatter;
mod segment;
mod sort;
mod suppress;

use anyhow::Result;

use crate::ir::{Builder, Value, tfl};
use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    let families =
        [sort::ops, segment::ops, scatter::ops, diagonal::ops, suppress::ops, detection::ops, linear_algebra::ops];
    families.iter().flat_map(|ops| ops()).collect()
}

/// Merges the first `count` axes into one.
fn as_rows(b: &mut Builder, x: Value, count: usize) -> Result<Value> {
    anyhow::ensure!(count <= b[x].rank(), "{} has fewer than {count} axes", b[x].ty);
    let groups = std::iter::once((0..count).collect()).chain((count..b[x].rank()).map(|axis| vec![axis]));
    b.merge_axes(x, &groups.collect::<Vec<Vec<usize>>>())
}

/// The only element of `x`, as an int32 scalar.
fn scalar(b: &mut Builder, x: Value) -> Result<Value> {
    let x = b.as_int32(x)?;
    if b[x].rank() == 0 { Ok(x) } else { b.reshape(x, &[]) }
}

/// One more than the greatest of some numbers, or 0 if there are none.
fn count_above(b: &mut Builder, numbers: Value) -> Result<Value> {
    let numbers = b.as_int32(numbers)?;
    let greatest = b.with_ints(tfl::ReduceMax::default(), numbers, 0..b[numbers].rank())?;
    b.formula([greatest], |[greatest]| greatest.max(-1.0) + 1.0)
}
