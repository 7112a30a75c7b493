//! Reductions, scans and normalizations.

use anyhow::{Result, ensure};

use super::{check_integers, float_type, semantics};
use crate::ir::{Dim, Facts, Type};
use crate::kernels::{self, Reduction};
use crate::tensor::{Tensor, axis_index};

fn reduced(x: &Facts, axes: &Facts, keep_dims: bool) -> Result<Type> {
    check_integers(axes)?;
    let Some(axes) = axes.ints() else {
        // Axes that come at run time are taken to differ from each other, as TensorFlow requires.
        let dropped = if keep_dims { 0 } else { axes.elements()?.len() };
        ensure!(dropped <= x.rank(), "{} has fewer than {dropped} axes", x.ty);
        return Ok(x.with_shape((dropped..x.rank()).map(|_| Dim::fresh())));
    };
    let dims = x.shape.iter().zip(kernels::axis_mask(&axes, x.rank())?);
    Ok(x.with_shape(
        dims.filter_map(|(dim, named)| if named { keep_dims.then_some(Dim::ONE) } else { Some(dim.clone()) }),
    ))
}

macro_rules! reductions {
    ($($name:ident $kernel:ident),*) => {
        semantics!($($name(op, [x, axes]) {
            infer: reduced(x, axes, op.keep_dims)?,
            run: kernels::reduce(Reduction::$kernel, x, &axes.to_ints()?, op.keep_dims)?,
        })*);
    };
}

reductions!(Sum Sum, Mean Mean, ReduceProd Product, ReduceMax Max, ReduceMin Min, ReduceAny Max, ReduceAll Min);

fn lines_type(x: &Facts) -> Result<Type> {
    axis_index(-1, x.rank()).and(float_type(x))
}

fn l2_normalize(x: &Tensor) -> Result<Tensor> {
    const LEAST_NORM: f32 = 1e-6;
    kernels::map_lines(x, &|line, out| {
        let norm = line.iter().map(|value| value * value).sum::<f32>().sqrt().max(LEAST_NORM);
        out.iter_mut().zip(line).for_each(|(slot, value)| *slot = value / norm);
    })
}

semantics! {
    ArgMax(op, [x, axis]) {
        infer: reduced(x, axis, false)?.with_dtype(op.output_type),
        run: kernels::arg_extreme(x, axis.to_int()?, true, op.output_type)?,
    }
    ArgMin(op, [x, axis]) {
        infer: reduced(x, axis, false)?.with_dtype(op.output_type),
        run: kernels::arg_extreme(x, axis.to_int()?, false, op.output_type)?,
    }
    Cumsum(op, [x, axis]) {
        infer: reduced(x, axis, true).map(|_| x.ty.clone())?,
        run: kernels::cumulative_sum(x, axis.to_int()?, op.exclusive, op.reverse)?,
    }
    Softmax(op, [x]) { infer: lines_type(x)?, run: kernels::softmax(x, op.beta, false)? }
    LogSoftmax(_, [x]) { infer: lines_type(x)?, run: kernels::softmax(x, 1.0, true)? }
    L2Normalization(_, [x]) { infer: lines_type(x)?, run: l2_normalize(x)? }
    LocalResponseNormalization(op, [x]) {
        infer: x.dims::<4>().and(float_type(x))?,
        run: kernels::local_response_norm(x, op.radius.try_into()?, op.bias, op.alpha, op.beta)?,
    }
}
