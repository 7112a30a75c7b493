//! Ops that put elements at given places. Where several replace the same element, the last one stays.

use anyhow::{Context, Result, ensure};

use super::segment::{occurrences, operator};
use super::{as_rows, count_above, scalar};
use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, Combine, Comparison};
use crate::legalize::ops::refuses_bad_indices;
use crate::legalize::{Attrs, TfOp, no_attrs};
use crate::tensor::{DType, Tensor};

/// For each of `count` rows, the last of `places` that names it, or a negative number.
fn last_writers(b: &mut Builder, places: Value, count: Value) -> Result<Value> {
    let writers = b.positions_along(places, 0)?;
    b.emit(tfl::UnsortedSegmentMax {}, [writers, places, count])
}

fn lower_update(b: &mut Builder, how: Combine, [x, indices, updates]: [Value; 3]) -> Result<Value> {
    let shape = b.shape_of(x)?;
    if matches!(how, Combine::Add | Combine::Sub) {
        let spread = b.emit(tfl::ScatterNd {}, [indices, updates, shape])?;
        return if how == Combine::Add { b.add(x, spread) } else { b.sub(x, spread) };
    }
    let places = b.flat_positions(indices, shape)?;
    let (outer, depth) = (b[indices].rank() - 1, b.required_size(indices, b[indices].rank() - 1)?);
    let (rows, updates) = (as_rows(b, x, depth)?, as_rows(b, updates, outer)?);
    let count = b.length(rows, 0)?;
    let updated = if how == Combine::Replace {
        let operands = [last_writers(b, places, count)?, count, b.positions_along(rows, 0)?];
        let sources = b.formula(operands, |[writer, count, own]| (writer + count).max(own))?;
        let both = b.concat(&[rows, updates], 0)?;
        b.gather(both, sources, 0)?
    } else {
        // An empty segment gives a finite extreme, which must not take the place of an infinity.
        let touched = occurrences(b, places, count, DType::Bool)?;
        let operands =
            [rows, b.emit(operator(how), [updates, places, count])?, b.append_axes(touched, b[rows].rank() - 1)?];
        b.formula(operands, |[old, new, touched]| {
            old.unless(touched, if how == Combine::Max { old.max(new) } else { old.min(new) })
        })?
    };
    if depth == 1 { Ok(updated) } else { b.reshape_to(updated, &[shape]) }
}

fn update(name: &'static str, how: Combine) -> TfOp {
    TfOp::with(
        name,
        move |attrs| refuses_bad_indices(attrs).map(|()| how),
        |&how, [x, indices, updates]| kernels::scatter_nd(x, indices, updates, how),
        |&how, b, inputs| lower_update(b, how, inputs),
    )
}

/// An update of whole rows, which are given by their numbers.
fn update_rows(name: &'static str, how: Combine) -> TfOp {
    TfOp::with(
        name,
        move |_| Ok(how),
        |&how, [x, rows, updates]| kernels::scatter_nd(x, &kernels::expand_dims(rows, -1)?, updates, how),
        |&how, b, [x, rows, updates]| b.expand_dims(rows, -1).and_then(|rows| lower_update(b, how, [x, rows, updates])),
    )
}

/// The indices and the data.
fn halves<T>(inputs: &[T]) -> Result<(&[T], &[T])> {
    ensure!(!inputs.is_empty() && inputs.len().is_multiple_of(2), "the op takes as many data inputs as index inputs");
    Ok(inputs.split_at(inputs.len() / 2))
}

fn eval_stitch(_: &(), inputs: &[Tensor]) -> Result<Tensor> {
    let (indices, data) = halves(inputs)?;
    let numbers = indices.iter().map(Tensor::to_ints).collect::<Result<Vec<_>>>()?.concat();
    let count = numbers.into_iter().fold(0, |count, number| count.max(number.saturating_add(1))) as usize;
    let inner = data[0].shape().get(indices[0].rank()..).context("the indices have more axes than the data")?;
    indices
        .iter()
        .zip(data)
        .try_fold(Tensor::zeros(data[0].dtype(), &[&[count], inner].concat())?, |all, (rows, part)| {
            kernels::scatter_nd(&all, &kernels::expand_dims(rows, -1)?, part, Combine::Replace)
        })
}

fn lower_stitch(_: &(), b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    let (indices, data) = halves(inputs)?;
    let mut joined = |parts: &[Value]| {
        let rows = parts.iter().zip(indices).map(|(&part, &labels)| as_rows(b, part, b[labels].rank()));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        b.concat(&rows, 0)
    };
    let (places, rows) = (joined(indices)?, joined(data)?);
    let count = count_above(b, places)?;
    let writers = last_writers(b, places, count)?;
    if b[writers].ints().is_some_and(|writers| writers.iter().all(|&writer| writer >= 0)) {
        return b.gather(rows, writers, 0);
    }
    // A row that nothing names reads a row of zeros in front of the others.
    let edges: Vec<[usize; 2]> = (0..b[rows].rank()).map(|axis| [usize::from(axis == 0), 0]).collect();
    let (rows, sources) = (b.pad(rows, &edges)?, b.formula([writers], |[writers]| writers.max(-1.0) + 1.0)?);
    b.gather(rows, sources, 0)
}

fn partition_count(attrs: &mut Attrs) -> Result<i32> {
    const MOST_PARTS: i32 = 1 << 16;
    let count = attrs.get("num_partitions")?;
    ensure!((1..=MOST_PARTS).contains(&count), "`num_partitions` is {count}, and not from 1 to {MOST_PARTS}");
    Ok(count)
}

fn eval_partition(&count: &i32, [data, labels]: &[Tensor; 2]) -> Result<Vec<Tensor>> {
    let in_range = labels.to_ints()?.iter().all(|label| (0..count.into()).contains(label));
    ensure!(in_range && data.shape().starts_with(labels.shape()), "{labels} does not cut {data} into {count} parts");
    let members = |part| kernels::nonzero(&kernels::compare(Comparison::Equal, labels, &Tensor::scalar(part))?);
    (0..count).map(|part| kernels::gather_nd(data, &members(part)?)).collect()
}

fn lower_partition(&count: &i32, b: &mut Builder, [data, labels]: [Value; 2]) -> Result<Vec<Value>> {
    let (rows, labels) = (as_rows(b, data, b[labels].rank())?, as_rows(b, labels, b[labels].rank())?);
    let mut part = |part: i32| {
        let members =
            b.formula([labels], |[labels]| labels.equals(f64::from(part)).apply(tfl::Where {}).reshape(&[-1]))?;
        b.gather(rows, members, 0)
    };
    (0..count).map(&mut part).collect()
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "ScatterNd",
            refuses_bad_indices,
            |_, [indices, updates, shape]| {
                let zeros = Tensor::zeros(updates.dtype(), &shape.to_shape()?)?;
                kernels::scatter_nd(&zeros, indices, updates, Combine::Add)
            },
            |_, b, inputs| b.emit(tfl::ScatterNd {}, inputs),
        ),
        update("TensorScatterUpdate", Combine::Replace),
        update("TensorScatterAdd", Combine::Add),
        update("TensorScatterSub", Combine::Sub),
        update("TensorScatterMax", Combine::Max),
        update("TensorScatterMin", Combine::Min),
        update("ScatterNdNonAliasingAdd", Combine::Add),
        update_rows("InplaceUpdate", Combine::Replace),
        update_rows("InplaceAdd", Combine::Add),
        update_rows("InplaceSub", Combine::Sub),
        TfOp::plain(
            "SparseToDense",
            |[indices, shape, values, default]| kernels::sparse_to_dense(indices, &shape.to_shape()?, values, default),
            |b, operands| b.emit(tfl::SparseToDense::default(), operands),
        )
        .ignoring(&["validate_indices"]),
        TfOp::with(
            "OneHot",
            |attrs| attrs.or("axis", -1i32),
            |&axis, [indices, depth, on, off]| kernels::one_hot(indices, depth.to_int()?, on, off, axis.into()),
            |&axis, b, [indices, depth, on, off]| {
                let depth = scalar(b, depth)?;
                b.emit(tfl::OneHot { axis }, [indices, depth, on, off])
            },
        ),
        TfOp::variadic("DynamicStitch", no_attrs, eval_stitch, lower_stitch),
        TfOp::variadic("ParallelDynamicStitch", no_attrs, eval_stitch, lower_stitch),
        TfOp::with("DynamicPartition", partition_count, eval_partition, lower_partition),
    ]
}
