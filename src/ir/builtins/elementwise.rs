//! Operators that work element by element.

use anyhow::{Result, ensure};

use super::{check_integers, check_same_dtype, float_type, semantics};
use crate::ir::{Facts, Type, broadcast_shapes};
use crate::kernels::{self, Binary, Comparison, Unary, binary, clamp, compare, unary};
use crate::tensor::DType;

fn number_type(x: &Facts) -> Result<Type> {
    ensure!(x.dtype.is_float() || x.dtype.is_integer() || x.dtype.is_complex(), "expected numbers, found {}", x.ty);
    Ok(x.ty.clone())
}

fn inexact_type(x: &Facts) -> Result<Type> {
    if x.dtype.is_complex() { Ok(x.ty.clone()) } else { float_type(x) }
}

fn bool_type(x: &Facts) -> Result<Type> {
    ensure!(x.dtype == DType::Bool, "expected bools, found {}", x.ty);
    Ok(x.ty.clone())
}

/// The type of two operands of one dtype, broadcast together.
fn broadcast(a: &Facts, b: &Facts) -> Result<Type> {
    check_same_dtype(a, b)?;
    Ok(a.with_shape(broadcast_shapes(&a.shape, &b.shape)?))
}

macro_rules! unary_operators {
    ($($check:ident: $($name:ident $kernel:expr),*;)*) => {
        semantics!($($($name(_, [x]) { infer: $check(x)?, run: unary($kernel, x)? })*)*);
    };
}

unary_operators! {
    number_type: Abs Unary::Abs, Neg Unary::Neg, Sign Unary::Sign, Square Unary::Square, Round Unary::Round,
        Relu Unary::Clamp(0.0, f32::INFINITY), Relu6 Unary::Clamp(0.0, 6.0), ReluN1To1 Unary::Clamp(-1.0, 1.0),
        Relu0To1 Unary::Clamp(0.0, 1.0);
    float_type: Sqrt Unary::Sqrt, Rsqrt Unary::Rsqrt, Log Unary::Log, Sin Unary::Sin, Cos Unary::Cos,
        Tanh Unary::Tanh, Logistic Unary::Sigmoid, Floor Unary::Floor, Ceil Unary::Ceil, Elu Unary::Elu, Erf Unary::Erf,
        Erfc Unary::Erfc;
    inexact_type: Exp Unary::Exp;
    bool_type: LogicalNot Unary::Not;
}

macro_rules! binary_operators {
    (fused: $($fused:ident),*; $($check:ident: $($name:ident $kernel:ident),*;)* => $($comparison:ident),*) => {
        semantics! {
            $($fused(op, [a, b]) {
                infer: number_type(a).and(broadcast(a, b))?,
                run: op.activation.apply(binary(Binary::$fused, a, b)?)?,
            })*
            $($($name(_, [a, b]) { infer: $check(a).and(broadcast(a, b))?, run: binary(Binary::$kernel, a, b)? })*)*
            $($comparison(_, [a, b]) {
                infer: broadcast(a, b)?.with_dtype(DType::Bool),
                run: compare(Comparison::$comparison, a, b)?,
            })*
        }
    };
}

binary_operators! {
    fused: Add, Sub, Mul, Div;
    number_type: FloorDiv FloorDiv, FloorMod FloorMod, Maximum Max, Minimum Min, Pow Pow, SquaredDifference SquaredDifference;
    bool_type: LogicalAnd Min, LogicalOr Max;
    => Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual
}

semantics! {
    LeakyRelu(op, [x]) { infer: float_type(x)?, run: unary(Unary::LeakyRelu(op.alpha), x)? }
    Gelu(op, [x]) { infer: float_type(x)?, run: kernels::gelu(x, op.approximate)? }
    HardSwish(_, [x]) {
        infer: float_type(x)?,
        run: kernels::through_f32(x, |x| kernels::map_f32(x, |x| x * clamp(x + 3.0, 0.0, 6.0) / 6.0))?,
    }
    Prelu(_, [x, slope]) {
        infer: float_type(x).and(broadcast(x, slope))?,
        run: kernels::zip_floats(x, slope, &|x, slope| if x >= 0.0 { x } else { x * slope })?,
    }
    Cast(op, [x]) {
        infer: {
            ensure!(x.dtype.is_number() && op.to.is_number(), "cannot cast {} to {}", x.ty, op.to);
            x.with_dtype(op.to)
        },
        run: kernels::cast(x, op.to)?,
    }
    Atan2(_, [y, x]) { infer: float_type(y)?.unify(x)?, run: kernels::zip_floats(y, x, &libm::atan2)? }
    BitwiseXor(_, [a, b]) {
        infer: check_integers(a).and(broadcast(a, b))?,
        run: kernels::zip_ints(a, b, &|a, b| Some(a ^ b))?,
    }
    RightShift(_, [x, counts]) { infer: check_integers(x).and(broadcast(x, counts))?, run: kernels::shift(x, counts, false)? }
    AddN(_, [first, rest @ ..]) {
        infer: rest.iter().try_fold(number_type(first)?, |ty, next| ty.unify(next))?,
        run: rest.iter().try_fold(first.clone(), |sum, next| binary(Binary::Add, &sum, next))?,
    }
    Select(_, [condition, yes, no]) {
        infer: {
            let ty = yes.unify(no)?;
            let leading = ty.shape.iter().take(if condition.rank() < 2 { condition.rank() } else { ty.rank() });
            Type::new(DType::Bool, leading.cloned()).unify(condition)?;
            ty
        },
        run: {
            let shape: Vec<usize> = (0..yes.rank()).map(|axis| condition.shape().get(axis).copied().unwrap_or(1)).collect();
            kernels::select(&condition.reshaped(&shape)?, yes, no)?
        },
    }
    SelectV2(_, [condition, yes, no]) {
        infer: yes.with_shape(broadcast_shapes(&bool_type(condition)?.shape, &broadcast(yes, no)?.shape)?),
        run: kernels::select(condition, yes, no)?,
    }
}
