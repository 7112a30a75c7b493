//! Ops that pick elements by position.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Value, tfl};
use crate::kernels;
use crate::legalize::ops::refuses_bad_indices;
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, axis_index};

fn batch_dims(attrs: &mut Attrs) -> Result<i64> {
    attrs.or("batch_dims", 0)
}

/// A negative count is taken off the rank of the indices.
fn batch_axes(batch_dims: i64, indices_rank: usize) -> Result<usize> {
    if batch_dims == indices_rank as i64 { Ok(indices_rank) } else { axis_index(batch_dims, indices_rank) }
}

fn gatherable(b: &mut Builder, indices: Value) -> Result<Value> {
    if b[indices].dtype == DType::I64 && b[indices].constant.is_none() { Ok(indices) } else { b.as_int32(indices) }
}

fn emit_gather(b: &mut Builder, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
    let indices = gatherable(b, indices)?;
    b.emit(tfl::Gather { axis: axis as i32, batch_dims: batch as i32 }, [x, indices])
}

/// The shifts, each with its axis.
fn rolls(shifts: usize, axes: &Tensor, rank: usize) -> Result<Vec<usize>> {
    ensure!(axes.len() == shifts, "there are {shifts} shifts for {} axes", axes.len());
    axes.to_ints()?.into_iter().map(|axis| axis_index(axis, rank)).collect()
}

fn eval_roll([x, shifts, axes]: &[Tensor; 3]) -> Result<Tensor> {
    rolls(shifts.len(), axes, x.rank())?.into_iter().zip(shifts.to_ints()?).try_fold(x.clone(), |x, (axis, shift)| {
        let size = x.shape()[axis] as i64;
        let sources = (0..size).map(|at| (at - shift % size).rem_euclid(size));
        kernels::gather(&x, &Tensor::vector(sources.collect()), axis as i64, 0)
    })
}

fn lower_roll(b: &mut Builder, [mut x, shifts, axes]: [Value; 3]) -> Result<Value> {
    let axes = rolls(b[shifts].elements()?.len(), &b.required_constant(axes, "axis")?, b[x].rank())?;
    let shifts = b.reshape(shifts, &[axes.len() as i64])?;
    for (at, axis) in (0..).zip(axes) {
        let shift = b.narrow(shifts, 0, at, 1)?;
        x = match (b[shift].int(), b[x].shape[axis].known()) {
            (Some(shift), Some(size @ 1..)) if shift % size == 0 => x,
            (Some(shift), Some(size @ 1..)) => {
                let cut = size - shift.rem_euclid(size);
                let parts = [b.narrow(x, axis, cut, size - cut)?, b.narrow(x, axis, 0, cut)?];
                b.concat(&parts, axis)?
            }
            _ => {
                let positions = b.positions_along(x, axis)?;
                let sources = b.formula([x, positions, shift], |[x, positions, shift]| {
                    let size = x.size_of(&[axis]).max(1.0);
                    (positions - shift.floor_mod(size.cast_like(shift)).cast(DType::I32)).floor_mod(size)
                })?;
                emit_gather(b, x, sources, axis, 0)?
            }
        };
    }
    Ok(x)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::plain(
            "Gather",
            |[x, indices]| kernels::gather(x, indices, 0, 0),
            |b, [x, indices]| emit_gather(b, x, indices, 0, 0),
        )
        .ignoring(&["validate_indices"]),
        TfOp::with(
            "GatherV2",
            batch_dims,
            |&batch, [x, indices, axis]| {
                kernels::gather(x, indices, axis.to_int()?, batch_axes(batch, indices.rank())?)
            },
            |&batch, b, [x, indices, axis]| {
                emit_gather(b, x, indices, b.required_axis(axis, x)?, batch_axes(batch, b[indices].rank())?)
            },
        ),
        // A frozen variable's handle is its value.
        TfOp::with(
            "ResourceGather",
            batch_dims,
            |&batch, [x, indices]| {
                batch_axes(batch, indices.rank()).and_then(|batch| kernels::gather(x, indices, batch as i64, batch))
            },
            |&batch, b, [x, indices]| {
                batch_axes(batch, b[indices].rank()).and_then(|batch| emit_gather(b, x, indices, batch, batch))
            },
        )
        .ignoring(&["validate_indices"]),
        gather_nd("GatherNd"),
        gather_nd("ResourceGatherNd"),
        TfOp::plain("Roll", eval_roll, lower_roll),
    ]
}

fn gather_nd(name: &'static str) -> TfOp {
    TfOp::with(
        name,
        refuses_bad_indices,
        |_, [x, indices]| kernels::gather_nd(x, indices),
        |_, b, [x, indices]| gatherable(b, indices).and_then(|indices| b.emit(tfl::GatherNd {}, [x, indices])),
    )
}
