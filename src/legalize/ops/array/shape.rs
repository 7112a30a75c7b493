//! Ops that read or change shapes, and ones that make new tensors.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Dim, Value, tfl};
use crate::kernels;
use crate::legalize::{Attrs, TfOp, no_attrs};
use crate::tensor::{DType, Tensor, axis_index};

fn out_type(attrs: &mut Attrs) -> Result<DType> {
    let dtype = attrs.or("out_type", DType::I32)?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "`out_type` is {dtype}, and not int32 or int64");
    Ok(dtype)
}

fn int_vector(dtype: DType, values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let values: Vec<i64> = values.into_iter().map(|value| value as i64).collect();
    kernels::from_ints(dtype, &[values.len()], values)
}

fn shapes(name: &'static str) -> TfOp {
    TfOp::variadic(
        name,
        out_type,
        |&dtype, inputs| inputs.iter().map(|x| int_vector(dtype, x.shape().to_vec())).collect::<Result<Vec<_>>>(),
        |&out_type, b, inputs| inputs.iter().map(|&x| b.emit(tfl::Shape { out_type }, [x])).collect::<Result<Vec<_>>>(),
    )
}

/// Sizes as an int32 vector. Old graphs give a single size as a scalar.
fn size_vector(b: &mut Builder, sizes: Value) -> Result<Value> {
    ensure!(b[sizes].rank() <= 1, "expected a vector of sizes, found {}", b[sizes].ty);
    let sizes = b.as_int32(sizes)?;
    b.expand_to_rank(sizes, 1)
}

fn lower_fill(b: &mut Builder, [shape, value]: [Value; 2]) -> Result<Value> {
    let shape = size_vector(b, shape)?;
    let value = if b[value].rank() == 0 { value } else { b.reshape(value, &[])? };
    b.emit(tfl::Fill {}, [shape, value])
}

fn eval_lin_space([start, stop, count]: &[Tensor; 3]) -> Result<Tensor> {
    let (from, to, shape) = (start.to_float()?, stop.to_float()?, count.reshaped(&[1])?.to_shape()?);
    let step = (to - from) / (shape[0].max(2) - 1) as f64;
    kernels::from_floats(start.dtype(), &shape, (0..shape[0]).map(|at| from + step * at as f64).collect())
}

fn lower_lin_space(b: &mut Builder, [start, stop, count]: [Value; 3]) -> Result<Value> {
    b.require_floats(start, "start")?;
    let positions = b.count_up_to(count)?;
    b.formula([start, stop, count, positions], |[start, stop, count, positions]| {
        let fraction = positions.cast_like(start) / (count - 1.0).max(1.0).cast_like(start);
        start * (1.0 - fraction) + stop * fraction
    })
}

fn lower_broadcast_args(b: &mut Builder, shapes: [Value; 2]) -> Result<Value> {
    let lengths = [b.required_size(shapes[0], 0)?, b.required_size(shapes[1], 0)?];
    let [first, second] =
        [0, 1].map(|at| b.pad_with(shapes[at], &[[lengths[1 - at].saturating_sub(lengths[at]), 0]], 1.0));
    let (first, second) = (first?, second?);
    // Where the sizes show which side wins, picking it keeps them known.
    let pick = |(at, pair): (usize, (Option<Dim>, Option<Dim>))| match pair {
        (_, Some(Dim::Known(1))) => Some(at),
        (Some(Dim::Known(1)), _) => Some(at + lengths[0].max(lengths[1])),
        (Some(a), Some(b)) if a == b => Some(at),
        _ => None,
    };
    let picks: Option<Vec<usize>> =
        b[first].elements()?.into_iter().zip(b[second].elements()?).enumerate().map(pick).collect();
    match picks {
        Some(picks) => b.concat(&[first, second], 0).and_then(|both| b.with_ints(tfl::Gather::default(), both, picks)),
        None => b.emit(tfl::BroadcastArgs {}, shapes),
    }
}

/// For each of two shapes, the axes along which broadcasting repeats it.
fn eval_broadcast_gradient_args(_: &(), [first, second]: &[Tensor; 2]) -> Result<[Tensor; 2]> {
    let shapes = [first.to_shape()?, second.to_shape()?];
    let rank = kernels::broadcast_shapes(&shapes[0], &shapes[1])?.len();
    let repeated = |shape: &[usize]| {
        let is_unit = |axis: &usize| (axis + shape.len()).checked_sub(rank).is_none_or(|own| shape[own] == 1);
        int_vector(first.dtype(), (0..rank).filter(|axis| shapes[0] != shapes[1] && is_unit(axis)))
    };
    Ok([repeated(&shapes[0])?, repeated(&shapes[1])?])
}

fn lower_broadcast_gradient_args(_: &(), b: &mut Builder, shapes: [Value; 2]) -> Result<[Value; 2]> {
    let ranks = [b.required_size(shapes[0], 0)?, b.required_size(shapes[1], 0)?];
    let rank = ranks[0].max(ranks[1]);
    let [first, second] = [0, 1].map(|at| b.pad_with(shapes[at], &[[rank - ranks[at], 0]], 1.0));
    let padded = [first?, second?];
    let differ = match ranks[0] == ranks[1] {
        true => b.emit(tfl::NotEqual {}, padded).and_then(|axes| b.with_ints(tfl::ReduceAny::default(), axes, [0]))?,
        false => b.constant(Tensor::scalar(true)),
    };
    let [first, second] = padded.map(|shape| {
        let is_unit = b.with_number(tfl::Equal {}, shape, 1.0)?;
        let axes =
            b.emit(tfl::LogicalAnd {}, [is_unit, differ]).and_then(|repeated| b.emit(tfl::Where {}, [repeated]))?;
        b.reshape(axes, &[-1]).and_then(|axes| b.cast(axes, b[shape].dtype))
    });
    Ok([first?, second?])
}

/// Where each shape starts, in a concatenation of tensors of those shapes.
fn eval_concat_offset(_: &(), inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (axis, shapes) = inputs.split_first().context("the op needs an axis")?;
    let mut start = 0;
    let offset = |shape: &Tensor| {
        let (axis, sizes) = (axis_index(axis.to_int()?, shape.len())?, shape.to_shape()?);
        start += sizes[axis];
        int_vector(shape.dtype(), (0..sizes.len()).map(|at| if at == axis { start - sizes[axis] } else { 0 }))
    };
    shapes.iter().map(offset).collect()
}

fn lower_concat_offset(_: &(), b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
    let [axis, shapes @ ..] = inputs else { anyhow::bail!("the op needs an axis") };
    let &first = shapes.first().context("the op needs a shape")?;
    let rank = b[first].elements()?.len();
    let axis = axis_index(b.required_constant(*axis, "axis")?.to_int()?, rank)?;
    let on_axis = b.constant(int_vector(b[first].dtype, (0..rank).map(|at| usize::from(at == axis)))?);
    let mut offsets = vec![b.full_like(first, 0.0)?];
    for (at, &shape) in shapes[..shapes.len() - 1].iter().enumerate() {
        offsets.push(b.formula([offsets[at], shape, on_axis], |[start, shape, on_axis]| start + shape * on_axis)?);
    }
    Ok(offsets)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        shapes("Shape"),
        shapes("ShapeN"),
        // A frozen variable's handle is its value.
        shapes("VariableShape"),
        TfOp::with(
            "Size",
            out_type,
            |&dtype, [x]| int_vector(dtype, [x.len()])?.reshaped(&[]),
            |&dtype, b, [x]| {
                let axes: Vec<usize> = (0..b[x].rank()).collect();
                b.formula([x], |[x]| x.size_of(&axes).reshape(&[]).cast(dtype))
            },
        ),
        TfOp::plain("Rank", |[x]| Ok(Tensor::scalar(x.rank() as i32)), |b, [x]| b.int(b[x].rank() as i64)),
        TfOp::plain(
            "Reshape",
            |[x, shape]| kernels::reshape(x, &shape.to_ints()?),
            |b, [x, shape]| size_vector(b, shape).and_then(|shape| b.reshape_to(x, &[shape])),
        ),
        TfOp::plain(
            "ExpandDims",
            |[x, axis]| kernels::expand_dims(x, axis.to_int()?),
            |b, [x, axis]| match b[axis].int() {
                Some(axis) => b.expand_dims(x, axis_index(axis, b[x].rank() + 1)? as i64),
                None => b.as_int32(axis).and_then(|axis| b.emit(tfl::ExpandDims {}, [x, axis])),
            },
        ),
        TfOp::with(
            "Squeeze",
            |attrs| attrs.or("squeeze_dims", Vec::<i64>::new()),
            |axes, [x]| kernels::squeeze(x, axes),
            |axes, b, [x]| {
                let named = kernels::axis_mask(axes, b[x].rank())?;
                let axes = (0..).zip(named).filter_map(|(axis, named)| named.then_some(axis)).collect();
                b.emit(tfl::Squeeze { axes }, [x])
            },
        ),
        TfOp::plain(
            "BroadcastTo",
            |[x, shape]| kernels::broadcast_to(x, &shape.to_shape()?),
            |b, [x, shape]| size_vector(b, shape).and_then(|shape| b.emit(tfl::BroadcastTo {}, [x, shape])),
        ),
        TfOp::plain(
            "BroadcastArgs",
            |[a, b]| int_vector(a.dtype(), kernels::broadcast_shapes(&a.to_shape()?, &b.to_shape()?)?),
            lower_broadcast_args,
        ),
        TfOp::with("BroadcastGradientArgs", no_attrs, eval_broadcast_gradient_args, lower_broadcast_gradient_args)
            .outputs(&["r0", "r1"]),
        TfOp::variadic("ConcatOffset", no_attrs, eval_concat_offset, lower_concat_offset),
        TfOp::plain(
            "Tile",
            |[x, multiples]| kernels::tile(x, &multiples.to_shape()?),
            |b, [x, multiples]| size_vector(b, multiples).and_then(|multiples| b.emit(tfl::Tile {}, [x, multiples])),
        ),
        TfOp::plain(
            "Fill",
            |[shape, value]| kernels::broadcast_to(&value.reshaped(&[])?, &shape.to_shape()?),
            lower_fill,
        ),
        TfOp::plain(
            "ZerosLike",
            |[x]| Tensor::zeros(x.dtype(), x.shape()),
            |b, [x]| {
                let operands = [b.shape_of(x)?, b.constant(Tensor::zeros(b[x].dtype, &[])?)];
                lower_fill(b, operands)
            },
        ),
        TfOp::plain(
            "OnesLike",
            |[x]| kernels::broadcast_to(&kernels::number(x.dtype(), 1.0)?, x.shape()),
            |b, [x]| b.full_like(x, 1.0),
        ),
        // Zeros serve as well where the contents are left undefined.
        TfOp::with(
            "Empty",
            |attrs| attrs.get::<DType>("dtype"),
            |&dtype, [shape]| Tensor::zeros(dtype, &shape.to_shape()?),
            |&dtype, b, [shape]| {
                let zero = b.constant(kernels::number(dtype, 0.0)?);
                lower_fill(b, [shape, zero])
            },
        )
        .ignoring(&["init"]),
        TfOp::plain(
            "Range",
            |[start, limit, delta]| kernels::range(start, limit, delta),
            |b, bounds| b.emit(tfl::Range {}, bounds),
        ),
        TfOp::plain("LinSpace", eval_lin_space, lower_lin_space),
    ]
}
