//! Ops that reorder, join, cut and pad tensors.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Dim, Mirror, Value, Values, tfl};
use crate::kernels::{self, edge_pairs};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{Tensor, axis_index};

fn lower_transpose(b: &mut Builder, [x, order]: [Value; 2]) -> Result<Value> {
    let order = b.as_int32(order)?;
    match b[order].ints() {
        Some(order) => b.transpose(x, &kernels::permutation(&order, b[x].rank())?),
        None => b.emit(tfl::Transpose {}, [x, order]),
    }
}

fn eval_invert_permutation([order]: &[Tensor; 1]) -> Result<Tensor> {
    let ([count], mut inverse) = (order.dims()?, vec![-1; order.len()]);
    for (at, place) in (0..).zip(order.to_ints()?) {
        inverse.get_mut(place as usize).into_iter().for_each(|slot| *slot = at);
    }
    ensure!(!inverse.contains(&-1), "{order:?} is not a permutation");
    kernels::from_ints(order.dtype(), &[count], inverse)
}

fn lower_invert_permutation(b: &mut Builder, [order]: [Value; 1]) -> Result<Value> {
    b[order].dims::<1>()?;
    let places = b.as_int32(order)?;
    let operands = [b.expand_dims(places, 1)?, b.positions_along(order, 0)?, b.shape_of(order)?];
    let inverse = b.emit(tfl::ScatterNd {}, operands)?;
    b.cast(inverse, b[order].dtype)
}

/// The axis and the parts, from inputs that have the axis first or last.
fn axis_and_parts<T>(axis_first: bool, inputs: &[T]) -> Result<(&T, &[T])> {
    let split = if axis_first { inputs.split_first() } else { inputs.split_last() };
    split.filter(|(_, parts)| !parts.is_empty()).context("there is nothing to concatenate")
}

fn concatenation(name: &'static str, axis_first: bool) -> TfOp {
    TfOp::variadic(
        name,
        move |_| Ok(axis_first),
        |&axis_first, inputs| {
            axis_and_parts(axis_first, inputs).and_then(|(axis, parts)| kernels::concat(parts, axis.to_int()?))
        },
        |&axis_first, b, inputs| {
            let (&axis, parts) = axis_and_parts(axis_first, inputs)?;
            let axis = b.required_axis(axis, parts[0])?;
            let filled: Values =
                parts.iter().copied().filter(|&part| b[part].shape.get(axis) != Some(&Dim::Known(0))).collect();
            b.concat(if filled.is_empty() { &parts[..1] } else { &filled }, axis)
        },
    )
}

fn lower_pack(&axis: &i64, b: &mut Builder, parts: &[Value]) -> Result<Value> {
    let &first = parts.first().context("there is nothing to stack")?;
    let axis = axis_index(axis, b[first].rank() + 1)?;
    match parts {
        [_] => b.expand_dims(first, axis as i64),
        _ => b.emit(tfl::Pack { count: parts.len().try_into()?, axis: axis as i32 }, parts),
    }
}

fn lower_unpack(&(count, axis): &(i32, i64), b: &mut Builder, [x]: [Value; 1]) -> Result<Values> {
    let axis = axis_index(axis, b[x].rank())?;
    match count {
        1 => Ok(Values::from_slice(&[b.squeeze(x, &[axis])?])),
        _ => b.emit_all(tfl::Unpack { count, axis: axis as i32 }, [x]),
    }
}

fn lower_split(&count: &i32, b: &mut Builder, [axis, x]: [Value; 2]) -> Result<Values> {
    let axis = b.as_axis(axis, x)?;
    if count == 1 { Ok(Values::from_slice(&[x])) } else { b.emit_all(tfl::Split { count }, [axis, x]) }
}

fn lower_split_v(&count: &i32, b: &mut Builder, [x, sizes, axis]: [Value; 3]) -> Result<Values> {
    let operands = [x, b.as_int32(sizes)?, b.as_axis(axis, x)?];
    let parts = b.emit_all(tfl::SplitV { count }, operands)?;
    let even = parts.iter().all(|&part| b[part].ty == b[parts[0]].ty);
    if even { lower_split(&count, b, [axis, x]) } else { Ok(parts) }
}

fn part_count(attrs: &mut Attrs) -> Result<i32> {
    attrs.get("num_split")
}

fn lower_pad(b: &mut Builder, [x, edges]: [Value; 2]) -> Result<Value> {
    let edges = b.as_int32(edges)?;
    match b[edges].tensor() {
        Some(edges) => b.pad(x, &edge_pairs(edges, b[x].rank())?),
        None => b.emit(tfl::Pad {}, [x, edges]),
    }
}

fn lower_pad_v2(b: &mut Builder, [x, edges, value]: [Value; 3]) -> Result<Value> {
    ensure!(b[value].rank() == 0, "the value to pad with must be a scalar, but it is {}", b[value].ty);
    if b[value].number() == Some(0.0) && b[value].dtype == b[x].dtype {
        return lower_pad(b, [x, edges]);
    }
    let edges = b.as_int32(edges)?;
    b.emit(tfl::PadV2 {}, [x, edges, value])
}

fn lower_reverse(b: &mut Builder, x: Value, axes: &[i64]) -> Result<Value> {
    let named = kernels::axis_mask(axes, b[x].rank())?;
    if axes.is_empty() {
        Ok(x)
    } else {
        b.with_ints(tfl::ReverseV2 {}, x, (0..named.len()).filter(|&axis| named[axis]))
    }
}

/// The axes that a vector of one bool for each axis picks.
fn flagged_axes(flags: &Tensor, rank: usize) -> Result<Vec<i64>> {
    ensure!(flags.shape() == [rank], "expected a bool for each of {rank} axes, found {flags}");
    Ok((0..).zip(flags.values::<bool>()?.iter()).filter_map(|(axis, flag)| flag.then_some(axis)).collect())
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::plain(
            "Transpose",
            |[x, order]| kernels::transpose(x, &kernels::permutation(&order.to_ints()?, x.rank())?),
            lower_transpose,
        ),
        TfOp::plain("InvertPermutation", eval_invert_permutation, lower_invert_permutation),
        concatenation("Concat", true),
        concatenation("ConcatV2", false),
        TfOp::variadic("Pack", |attrs| attrs.or("axis", 0), |&axis, parts| kernels::stack(parts, axis), lower_pack),
        TfOp::with(
            "Unpack",
            |attrs| Ok((attrs.get("num")?, attrs.or("axis", 0)?)),
            |&(count, axis), [x]| {
                ensure!(x.shape()[axis_index(axis, x.rank())?] == count as usize, "{x} does not have {count} parts");
                kernels::unstack(x, axis)
            },
            lower_unpack,
        ),
        TfOp::with(
            "Split",
            part_count,
            |&count, [axis, x]| kernels::split_evenly(x, axis.to_int()?, count.try_into()?),
            lower_split,
        ),
        TfOp::with(
            "SplitV",
            part_count,
            |&count, [x, sizes, axis]| {
                ensure!(sizes.len() == count as usize, "{sizes} does not hold {count} sizes");
                kernels::split(x, axis.to_int()?, &sizes.to_ints()?)
            },
            lower_split_v,
        ),
        TfOp::plain("Pad", |[x, edges]| kernels::pad(x, &edge_pairs(edges, x.rank())?, None), lower_pad),
        TfOp::plain(
            "PadV2",
            |[x, edges, value]| kernels::pad(x, &edge_pairs(edges, x.rank())?, Some(value)),
            lower_pad_v2,
        ),
        TfOp::with(
            "MirrorPad",
            |attrs| attrs.choice("mode", &[("REFLECT", Mirror::Reflect), ("SYMMETRIC", Mirror::Symmetric)]),
            |&mode, [x, edges]| kernels::mirror_pad(x, &edge_pairs(edges, x.rank())?, mode == Mirror::Symmetric),
            |&mode, b, [x, edges]| b.as_int32(edges).and_then(|edges| b.emit(tfl::MirrorPad { mode }, [x, edges])),
        ),
        TfOp::plain(
            "ReverseV2",
            |[x, axes]| {
                let named = kernels::axis_mask(&axes.to_ints()?, x.rank())?.into_iter().filter(|&named| named);
                ensure!(named.count() == axes.len(), "{axes:?} names an axis twice");
                kernels::reverse(x, &axes.to_ints()?)
            },
            |b, [x, axes]| match b[axes].ints() {
                Some(axes) => lower_reverse(b, x, &axes),
                None => b.as_int32(axes).and_then(|axes| b.emit(tfl::ReverseV2 {}, [x, axes])),
            },
        ),
        TfOp::with(
            "ReverseSequence",
            |attrs| Ok([attrs.get("seq_dim")?, attrs.or("batch_dim", 0)?]),
            |&[axis, batch_axis], [x, lengths]| kernels::reverse_sequences(x, lengths, axis, batch_axis),
            |axes, b, [x, lengths]| {
                let [seq_dim, batch_dim] = axes.map(|axis| axis_index(axis, b[x].rank()).map(|axis| axis as i32));
                b.emit(tfl::ReverseSequence { seq_dim: seq_dim?, batch_dim: batch_dim? }, [x, lengths])
            },
        ),
        TfOp::plain(
            "Reverse",
            |[x, flags]| kernels::reverse(x, &flagged_axes(flags, x.rank())?),
            |b, [x, flags]| {
                let axes = flagged_axes(&b.required_constant(flags, "list of axes")?, b[x].rank())?;
                lower_reverse(b, x, &axes)
            },
        ),
    ]
}
