//! Ops that rearrange whole tensors, measure them, or pass them on.

use anyhow::{Context, Result};

use super::{lower_as, result_dtype, result_sizes};
use crate::ir::{Builder, Value};
use crate::kernels::{self, permutation};
use crate::legalize::{TfOp, no_attrs};
use crate::tensor::Tensor;

/// An op that only guides a compiler.
fn passing_on(name: &'static str) -> TfOp {
    TfOp::variadic(name, no_attrs, |_, inputs| Ok(inputs.to_vec()), |_, _, inputs| Ok(inputs.to_vec()))
}

fn lower_with_ints(name: &str, b: &mut Builder, x: Value, ints: &[i64]) -> Result<Value> {
    let ints = b.ints(ints.iter().copied())?;
    lower_as(name, b, &[x, ints])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "stablehlo.reshape",
            result_sizes,
            |sizes, [x]| kernels::reshape(x, sizes),
            |sizes, b, [x]| lower_with_ints("Reshape", b, x, sizes),
        ),
        TfOp::plain(
            "stablehlo.dynamic_reshape",
            |[x, shape]| x.reshaped(&shape.to_shape()?),
            |b, operands| lower_as("Reshape", b, &operands),
        ),
        TfOp::with(
            "stablehlo.transpose",
            |attrs| attrs.get::<Vec<i64>>("permutation"),
            |order, [x]| kernels::transpose(x, &permutation(order, x.rank())?),
            |order, b, [x]| b.transpose(x, &permutation(order, b[x].rank())?),
        ),
        TfOp::with(
            "stablehlo.reverse",
            |attrs| attrs.get::<Vec<i64>>("dimensions"),
            |axes, [x]| kernels::reverse(x, axes),
            |axes, b, [x]| lower_with_ints("ReverseV2", b, x, axes),
        ),
        TfOp::variadic(
            "stablehlo.concatenate",
            |attrs| attrs.get::<i64>("dimension"),
            |&axis, parts| kernels::concat(parts, axis),
            |&axis, b, parts| b.int(axis).and_then(|axis| lower_as("ConcatV2", b, &[parts, &[axis]].concat())),
        ),
        TfOp::with(
            "stablehlo.bitcast_convert",
            result_dtype,
            |&to, [x]| kernels::bitcast(x, to),
            |&to, b, [x]| b.bitcast(x, to),
        ),
        TfOp::with(
            "stablehlo.get_dimension_size",
            |attrs| attrs.get::<usize>("dimension"),
            |&axis, [x]| Ok(Tensor::scalar(i32::try_from(*x.shape().get(axis).context("the axis is out of range")?)?)),
            |&axis, b, [x]| {
                let operands = [b.shape_of(x)?, b.int(axis as i64)?];
                lower_as("Gather", b, &operands)
            },
        ),
        passing_on("stablehlo.optimization_barrier"),
        passing_on("stablehlo.custom_call @Sharding"),
        passing_on("stablehlo.custom_call @LayoutConstraint"),
        passing_on("stablehlo.custom_call @annotate_device_placement"),
    ]
}
