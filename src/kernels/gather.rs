//! Routines that pick elements by the values of another tensor.

use anyhow::{Result, ensure};

use super::{broadcast_shapes, broadcast_to, fill_rows, split_at_axis};
use crate::tensor::{Tensor, axis_index, element_count};

/// A tensor of `shape` made of runs of `run` elements; `source_run` says which run of `x` each one is.
pub fn pick_runs(
    x: &Tensor,
    shape: &[usize],
    run: usize,
    source_run: &(dyn Fn(usize) -> usize + Sync),
) -> Result<Tensor> {
    let run_bytes = run * x.dtype().width();
    let mut out = vec![0u8; element_count(shape)? * x.dtype().width()];
    fill_rows(&mut out, run_bytes, &|first, runs| {
        for (at, slot) in (first..).zip(runs.chunks_exact_mut(run_bytes)) {
            slot.copy_from_slice(&x.bytes()[source_run(at) * run_bytes..][..run_bytes]);
        }
    });
    Tensor::from_bytes(x.dtype(), shape, out)
}

fn checked_index(index: i64, size: usize) -> Result<usize> {
    ensure!((0..size as i64).contains(&index), "index {index} is not in [0, {size})");
    Ok(index as usize)
}

pub fn gather(params: &Tensor, indices: &Tensor, axis: i64, batch_dims: usize) -> Result<Tensor> {
    let axis = axis_index(axis, params.rank())?;
    ensure!(
        batch_dims <= axis && indices.shape().starts_with(&params.shape()[..batch_dims]),
        "{params} and {indices} do not share {batch_dims} batch axes before axis {axis}"
    );
    let (_, size, inner) = split_at_axis(params.shape(), axis);
    let picks: Vec<usize> = indices.to_ints()?.into_iter().map(|at| checked_index(at, size)).collect::<Result<_>>()?;
    let shape = [&params.shape()[..axis], &indices.shape()[batch_dims..], &params.shape()[axis + 1..]].concat();
    let picks_per_batch: usize = indices.shape()[batch_dims..].iter().product();
    let rows_per_batch: usize = params.shape()[batch_dims..axis].iter().product();
    pick_runs(params, &shape, inner, &|at| {
        let row = at / picks_per_batch;
        row * size + picks[row / rows_per_batch * picks_per_batch + at % picks_per_batch]
    })
}

/// For each coordinate tuple along the last axis of `indices`, its row-major position among the first axes of `shape`.
pub fn flat_positions(indices: &Tensor, shape: &[usize]) -> Result<Vec<usize>> {
    let depth = indices.shape().last().copied().unwrap_or(usize::MAX);
    ensure!(depth <= shape.len(), "{indices} does not hold coordinates for a tensor of shape {shape:?}");
    let (coordinates, count) = (indices.to_ints()?, indices.shape()[..indices.rank() - 1].iter().product());
    let position = |at: usize| {
        let mut point = coordinates[at * depth..][..depth].iter().zip(shape);
        point.try_fold(0, |position, (&index, &size)| Ok(position * size + checked_index(index, size)?))
    };
    (0..count).map(position).collect()
}

pub fn gather_nd(params: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let positions = flat_positions(indices, params.shape())?;
    let (outer, depth) = indices.shape().split_at(indices.rank() - 1);
    let inner = &params.shape()[depth[0]..];
    pick_runs(params, &[outer, inner].concat(), inner.iter().product(), &|at| positions[at])
}

/// `yes` where the condition holds and `no` elsewhere, all three broadcast together.
pub fn select(condition: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
    ensure!(yes.dtype() == no.dtype(), "cannot select between {yes} and {no}");
    let shape = broadcast_shapes(&broadcast_shapes(yes.shape(), no.shape())?, condition.shape())?;
    let (condition, yes, width) = (broadcast_to(condition, &shape)?, broadcast_to(yes, &shape)?, yes.dtype().width());
    let mut out = broadcast_to(no, &shape)?.bytes().to_vec();
    fn choose<const W: usize>(out: &mut [u8], yes: &[u8], condition: &[u8]) {
        for ((slot, value), &holds) in out.as_chunks_mut::<W>().0.iter_mut().zip(yes.as_chunks().0).zip(condition) {
            *slot = if holds != 0 { *value } else { *slot };
        }
    }
    let of_width = [choose::<1>, choose::<2>, choose::<4>, choose::<8>, choose::<16>];
    of_width[width.ilog2() as usize](&mut out, yes.bytes(), bytemuck::cast_slice(&condition.values::<bool>()?));
    Tensor::from_bytes(yes.dtype(), &shape, out)
}
