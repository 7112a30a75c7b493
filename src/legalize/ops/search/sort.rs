//! Ops that rank elements or look for them.

use anyhow::{Result, ensure};

use super::scalar;
use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, Combine};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, axis_index};

fn index_type(attrs: &mut Attrs, name: &'static str) -> Result<DType> {
    let dtype = attrs.or(name, DType::I32)?;
    ensure!(dtype.is_integer(), "`{name}` is {dtype}, and not an integer type");
    Ok(dtype)
}

fn eval_top_k(x: &Tensor, k: i64, index_type: DType) -> Result<[Tensor; 2]> {
    let [values, positions] = kernels::top_k(x, k)?;
    Ok([values, kernels::cast(&positions, index_type)?])
}

fn lower_top_k(b: &mut Builder, x: Value, k: Value, index_type: DType) -> Result<[Value; 2]> {
    let k = scalar(b, k)?;
    let found = b.emit_all(tfl::TopKV2 {}, [x, k])?;
    Ok([found[0], b.cast(found[1], index_type)?])
}

fn eval_nth_element(&reverse: &bool, [x, n]: &[Tensor; 2]) -> Result<Tensor> {
    let (size, n) = (x.shape()[axis_index(-1, x.rank())?] as i64, n.to_int()?);
    let [descending, _] = kernels::top_k(x, size)?;
    kernels::gather(&descending, &Tensor::scalar(if reverse { n } else { (size - 1).saturating_sub(n) }), -1, 0)
}

fn lower_nth_element(&reverse: &bool, b: &mut Builder, [x, n]: [Value; 2]) -> Result<Value> {
    let last = axis_index(-1, b[x].rank())?;
    let operands = [scalar(b, n)?, b.length(x, last)?];
    let place = b.formula(operands, |[n, size]| if reverse { n } else { size - 1.0 - n })?;
    let k = b.with_number(tfl::Add::default(), place, 1.0)?;
    let greatest = b.emit(tfl::TopKV2 {}, [x, k])?;
    b.gather(greatest, place, last)
}

/// A target that is out of range, or in a row that is not all finite, is not among the best.
fn eval_in_top_k(predictions: &Tensor, targets: &Tensor, k: i64) -> Result<Tensor> {
    let ([rows, classes], scores) = (predictions.dims()?, predictions.to_floats()?);
    ensure!(targets.shape() == [rows], "{targets} does not hold one target for each row of {predictions}");
    let is_among_best = |(row, target): (usize, i64)| {
        let row = &scores[row * classes..][..classes];
        let own = row.get(target as usize).filter(|_| row.iter().all(|score| score.is_finite()));
        own.is_some_and(|own| (row.iter().filter(|&score| score > own).count() as i64) < k)
    };
    Ok(Tensor::vector(targets.to_ints()?.into_iter().enumerate().map(is_among_best).collect()))
}

fn lower_in_top_k(b: &mut Builder, predictions: Value, targets: Value, k: Value) -> Result<Value> {
    b[predictions].dims::<2>()?;
    let operands = [predictions, targets, b.positions_along(predictions, 1)?, k];
    b.formula(operands, |[scores, targets, classes, k]| {
        let is_target = targets.expand_dims(-1).equals(classes.cast_like(targets));
        let own = scores.unless(!is_target, 0.0).with_ints(tfl::Sum { keep_dims: true }, &[1]);
        let better = scores.greater(own).cast_like(k).with_ints(tfl::Sum::default(), &[1]);
        let is_finite = scores.abs().less(f64::INFINITY).with_ints(tfl::ReduceAll::default(), &[1]);
        better.less(k) & is_finite & is_target.with_ints(tfl::ReduceAny::default(), &[1])
    })
}

/// Where each value would go in its sorted row: before its equals, or after them if `upper`. That is a count of
/// elements, which also gives a meaning to the unsorted rows that verification makes up.
fn bound(name: &'static str, upper: bool) -> TfOp {
    TfOp::with(
        name,
        move |attrs| Ok((upper, index_type(attrs, "out_type")?)),
        |&(upper, dtype), [sorted, values]| {
            let ([rows, size], [value_rows, count]) = (sorted.dims()?, values.dims()?);
            ensure!(rows == value_rows, "{sorted} and {values} differ in their number of rows");
            let (sorted, keys) = (kernels::sort_keys(sorted)?, kernels::sort_keys(values)?);
            let place = |(at, key): (usize, &i64)| {
                let row = sorted[at / count * size..][..size].iter();
                row.filter(|&other| other < key || upper && other == key).count() as i64
            };
            kernels::from_ints(dtype, values.shape(), keys.iter().enumerate().map(place).collect())
        },
        |&(upper, dtype), b, [sorted, values]| {
            b[sorted].dims::<2>().and(b[values].dims::<2>())?;
            b.formula([sorted, values], |[sorted, values]| {
                let (sorted, values) = (sorted.expand_dims(1), values.expand_dims(2));
                let is_before = if upper { !sorted.greater(values) } else { sorted.less(values) };
                is_before.cast(DType::I32).with_ints(tfl::Sum::default(), &[2]).cast(dtype)
            })
        },
    )
}

/// The axis that the second input names, if there is one.
fn unique_axis(axis: Option<&Tensor>, rank: usize) -> Result<usize> {
    match axis.filter(|axis| !axis.is_empty()) {
        Some(axis) => axis_index(axis.to_int()?, rank),
        None if rank == 1 => Ok(0),
        None => anyhow::bail!("expected a vector, found a tensor of rank {rank}"),
    }
}

fn eval_unique(&dtype: &DType, inputs: &[Tensor]) -> Result<[Tensor; 3]> {
    let [x, axis @ ..] = inputs else { anyhow::bail!("the op needs an input") };
    let axis = unique_axis(axis.first(), x.rank())?;
    let order: Vec<usize> = [axis].into_iter().chain((0..x.rank()).filter(|&other| other != axis)).collect();
    let (rows, numbers) = kernels::distinct_rows(&kernels::transpose(x, &order)?)?;
    let ones = kernels::from_ints(dtype, &[numbers.len()], vec![1; numbers.len()])?;
    let numbers = kernels::from_ints(dtype, &[numbers.len()], numbers)?;
    let counts = kernels::segments(&ones, &numbers, rows.shape()[0] as i64, Combine::Add)?;
    Ok([kernels::transpose(&rows, &kernels::inverse_permutation(&order))?, numbers, counts])
}

fn lower_unique(&dtype: &DType, b: &mut Builder, inputs: &[Value]) -> Result<[Value; 3]> {
    let &[x, ref axis @ ..] = inputs else { anyhow::bail!("the op needs an input") };
    let axis = axis.first().map(|&axis| b.required_constant(axis, "axis")).transpose()?;
    unique_axis(axis.as_ref(), b[x].rank())?;
    let found = b.emit_all(tfl::Unique::default(), [x])?;
    let operands = [b.full_like(found[1], 1.0)?, found[1], b.length(found[0], 0)?];
    let counts = b.emit(tfl::UnsortedSegmentSum {}, operands)?;
    Ok([found[0], b.cast(found[1], dtype)?, b.cast(counts, dtype)?])
}

fn unique(name: &'static str, outputs: &'static [&'static str]) -> TfOp {
    TfOp::variadic(name, |attrs| index_type(attrs, "out_idx"), eval_unique, lower_unique).outputs(outputs)
}

fn eval_difference(&dtype: &DType, [x, removed]: &[Tensor; 2]) -> Result<[Tensor; 2]> {
    let ([count], _) = (removed.dims()?, x.dims::<1>()?);
    let (_, numbers) = kernels::distinct_rows(&kernels::concat(&[removed.clone(), x.clone()], 0)?)?;
    let last_removed = numbers[..count].iter().max().copied().unwrap_or(-1);
    let kept = Tensor::vector((0..x.len() as i64).filter(|&at| numbers[count + at as usize] > last_removed).collect());
    Ok([kernels::gather(x, &kept, 0, 0)?, kernels::cast(&kept, dtype)?])
}

fn lower_difference(&dtype: &DType, b: &mut Builder, [x, removed]: [Value; 2]) -> Result<[Value; 2]> {
    b[x].dims::<1>().and(b[removed].dims::<1>())?;
    let kept = b.formula([x, removed], |[x, removed]| {
        let is_kept = x.expand_dims(1).differs_from(removed).with_ints(tfl::ReduceAll::default(), &[1]);
        is_kept.apply(tfl::Where {}).reshape(&[-1])
    })?;
    Ok([b.gather(x, kept, 0)?, b.cast(kept, dtype)?])
}

fn eval_unravel([positions, sizes]: &[Tensor; 2]) -> Result<Tensor> {
    let (sizes, flat) = (sizes.to_shape()?, positions.to_ints()?);
    let count = sizes.iter().product::<usize>() as i64;
    ensure!(flat.iter().all(|at| (0..count).contains(at)), "a position is outside the shape {sizes:?}");
    let axes = kernels::View::of(&sizes).axes.into_iter();
    let coordinates = axes.flat_map(|(size, stride)| flat.iter().map(move |at| at / stride as i64 % size as i64));
    kernels::from_ints(positions.dtype(), &[&[sizes.len()], positions.shape()].concat(), coordinates.collect())
}

fn lower_unravel(b: &mut Builder, [mut rest, sizes]: [Value; 2]) -> Result<Value> {
    let mut coordinates = Vec::new();
    for axis in (0..b[sizes].elements()?.len()).rev() {
        let axis = b.int(axis as i64)?;
        let operands = [rest, b.gather(sizes, axis, 0)?];
        coordinates.insert(0, b.emit(tfl::FloorMod {}, operands)?);
        rest = b.emit(tfl::FloorDiv {}, operands)?;
    }
    b.emit(tfl::Pack { count: coordinates.len() as i32, axis: 0 }, coordinates)
}

fn lower_where(b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let x = if b[x].dtype.is_complex() { b.with_number(tfl::NotEqual {}, x, 0.0)? } else { x };
    b.emit(tfl::Where {}, [x])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        // Sorted results serve whether or not they are asked for.
        TfOp::with(
            "TopK",
            |attrs| attrs.get::<i64>("k"),
            |&k, [x]| eval_top_k(x, k, DType::I32),
            |&k, b, [x]| b.int(k).and_then(|k| lower_top_k(b, x, k, DType::I32)),
        )
        .ignoring(&["sorted"])
        .outputs(&["values", "indices"]),
        TfOp::with(
            "TopKV2",
            |attrs| index_type(attrs, "index_type"),
            |&dtype, [x, k]| eval_top_k(x, k.to_int()?, dtype),
            |&dtype, b, [x, k]| lower_top_k(b, x, k, dtype),
        )
        .ignoring(&["sorted"])
        .outputs(&["values", "indices"]),
        TfOp::with("NthElement", |attrs| attrs.or("reverse", false), eval_nth_element, lower_nth_element),
        TfOp::with(
            "InTopK",
            |attrs| attrs.get::<i64>("k"),
            |&k, [predictions, targets]| eval_in_top_k(predictions, targets, k),
            |&k, b, [predictions, targets]| b.int(k).and_then(|k| lower_in_top_k(b, predictions, targets, k)),
        ),
        TfOp::plain(
            "InTopKV2",
            |[predictions, targets, k]| eval_in_top_k(predictions, targets, k.to_int()?),
            |b, [predictions, targets, k]| lower_in_top_k(b, predictions, targets, k),
        ),
        bound("LowerBound", false),
        bound("UpperBound", true),
        TfOp::with(
            "Bucketize",
            |attrs| attrs.get::<Vec<f32>>("boundaries"),
            |boundaries, [x]| kernels::bucketize(x, boundaries),
            |boundaries, b, [x]| b.emit(tfl::Bucketize { boundaries: boundaries.clone() }, [x]),
        ),
        TfOp::plain("Where", |[x]| kernels::nonzero(x), lower_where),
        unique("Unique", &["y", "idx"]),
        unique("UniqueV2", &["y", "idx"]),
        unique("UniqueWithCounts", &["y", "idx", "count"]),
        unique("UniqueWithCountsV2", &["y", "idx", "count"]),
        TfOp::with("ListDiff", |attrs| index_type(attrs, "out_idx"), eval_difference, lower_difference)
            .outputs(&["out", "idx"]),
        TfOp::plain("UnravelIndex", eval_unravel, lower_unravel),
    ]
}
