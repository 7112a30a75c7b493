//! Slices, plain and strided.

use anyhow::{Result, ensure};

use super::View;
use crate::tensor::{MAX_RANK, Tensor};

/// A size of -1 reaches to the end of its axis.
pub fn slice(x: &Tensor, begin: &[i64], sizes: &[i64]) -> Result<Tensor> {
    ensure!(begin.len() == x.rank() && sizes.len() == x.rank(), "{x} needs one begin and one size for each axis");
    let mut view = View::of(x.shape());
    for (axis, (&start, &size)) in begin.iter().zip(sizes).enumerate() {
        let left = (x.shape()[axis] as i64).saturating_sub(start);
        let size = if size == -1 { left } else { size };
        ensure!(start >= 0 && (0..=left).contains(&size), "the slice at {begin:?} of size {sizes:?} is outside {x}");
        view.narrow(axis, start as isize, size as usize, 1);
    }
    view.collect(x, &view.shape())
}

/// The masks of a strided slice. Bit `i` speaks of entry `i` of its begin, end and strides.
#[derive(Clone, Copy, Debug, Default)]
pub struct SliceMasks {
    pub begin: i64,
    pub end: i64,
    pub ellipsis: i64,
    pub new_axis: i64,
    pub shrink: i64,
}

/// What a strided slice does at one place of its index expression. Numbers are entries of begin, end and strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceStep {
    NewAxis,
    Whole,
    Index(usize),
    Range { entry: usize, from_edge: bool, to_edge: bool },
}

impl SliceMasks {
    /// Spells out the ellipsis: every step but `NewAxis` takes one axis of the input.
    pub fn steps(&self, entries: usize, rank: usize) -> Result<Vec<SliceStep>> {
        ensure!(entries <= MAX_RANK, "a slice has {entries} indices; the limit is {MAX_RANK}");
        let has = |mask: i64, entry: usize| mask >> entry & 1 == 1;
        let (mut steps, mut ellipsis) = (Vec::new(), None);
        for entry in 0..entries {
            if has(self.ellipsis, entry) {
                ensure!(ellipsis.replace(steps.len()).is_none(), "a slice may hold only one ellipsis");
            } else if has(self.new_axis, entry) {
                steps.push(SliceStep::NewAxis);
            } else if has(self.shrink, entry) {
                steps.push(SliceStep::Index(entry));
            } else {
                steps.push(SliceStep::Range {
                    entry,
                    from_edge: has(self.begin, entry),
                    to_edge: has(self.end, entry),
                });
            }
        }
        let taken = steps.iter().filter(|step| **step != SliceStep::NewAxis).count();
        ensure!(taken <= rank, "a slice has {taken} indices for a tensor of rank {rank}");
        let at = ellipsis.unwrap_or(steps.len());
        steps.splice(at..at, std::iter::repeat_n(SliceStep::Whole, rank - taken));
        Ok(steps)
    }
}

/// The first position and the count that Python's `[begin:end:stride]` picks from `size` elements.
pub fn slice_range(size: i64, begin: Option<i64>, end: Option<i64>, stride: i64) -> Result<(i64, i64)> {
    ensure!(stride != 0, "a slice's stride must not be 0");
    let (low, high) = if stride > 0 { (0, size) } else { (-1, size - 1) };
    let place = |index: i64| (if index < 0 { index + size } else { index }).clamp(low, high);
    let (first, last) = if stride > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (begin.map_or(first, place), end.map_or(last, place));
    let span = ((stop - start) * stride.signum()).max(0) as u64;
    Ok((start, span.div_ceil(stride.unsigned_abs()) as i64))
}

/// The elements of a tensor of `shape` that a strided slice picks, in the shape of its result.
pub fn strided_view(shape: &[usize], bounds: [&Tensor; 3], masks: &SliceMasks) -> Result<View> {
    let (begin, end, strides) = (bounds[0].to_ints()?, bounds[1].to_ints()?, bounds[2].to_ints()?);
    ensure!(begin.len() == end.len() && end.len() == strides.len(), "begin, end and strides differ in length");
    let (mut view, mut axis) = (View::of(shape), 0);
    for step in masks.steps(begin.len(), shape.len())? {
        match step {
            SliceStep::NewAxis => view.axes.insert(axis, (1, 0)),
            SliceStep::Whole => {}
            SliceStep::Index(entry) => {
                let (size, index) = (view.axes[axis].0 as i64, begin[entry]);
                ensure!((-size..size).contains(&index), "index {index} is out of range for a size of {size}");
                view.offset += index.rem_euclid(size) as isize * view.axes.remove(axis).1;
                continue;
            }
            SliceStep::Range { entry, from_edge, to_edge } => {
                let (from, to) = ((!from_edge).then_some(begin[entry]), (!to_edge).then_some(end[entry]));
                let (start, count) = slice_range(view.axes[axis].0 as i64, from, to, strides[entry])?;
                view.narrow(axis, start as isize, count as usize, strides[entry] as isize);
            }
        }
        axis += 1;
    }
    Ok(view)
}

/// `bounds` are begin, end and strides.
pub fn strided_slice(x: &Tensor, bounds: [&Tensor; 3], masks: &SliceMasks) -> Result<Tensor> {
    let view = strided_view(x.shape(), bounds, masks)?;
    view.collect(x, &view.shape())
}
