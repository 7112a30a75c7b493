//! Elementwise arithmetic and casts.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Binary, Unary, binary};
use crate::legalize::{Attrs, TfOp, no_attrs};
use crate::tensor::{DType, Tensor};

fn reciprocal(name: &'static str) -> TfOp {
    TfOp::plain(
        name,
        |[x]| binary(Binary::Div, &kernels::number(x.dtype(), 1.0)?, x),
        |b, [x]| b.formula([x], |[x]| 1.0 / x),
    )
}

fn round(name: &'static str) -> TfOp {
    TfOp::plain(
        name,
        |[x]| kernels::unary(Unary::Round, x),
        |b, [x]| if b[x].dtype.is_integer() { Ok(x) } else { b.emit(tfl::Round {}, [x]) },
    )
}

/// FLOOR_DIV of floats rounds the quotient differently from TensorFlow, and fails on a divisor of zero.
fn floor_div(b: &mut Builder, [x, y]: [Value; 2]) -> Result<Value> {
    if b[x].dtype.is_float() { b.formula([x, y], |[x, y]| (x / y).floor()) } else { b.emit(tfl::FloorDiv {}, [x, y]) }
}

/// Powers of integers wrap in TensorFlow, but not in POW. So the base is squared over and over, and each bit of the
/// exponent picks its square or 1.
fn power(b: &mut Builder, [x, exponent]: [Value; 2]) -> Result<Value> {
    let dtype = b[x].dtype;
    let is_wrapping = dtype.is_integer() && dtype != DType::U64 && b[exponent].dtype == dtype;
    if !is_wrapping || b[x].constant.is_some() && b[exponent].constant.is_some() {
        let plain = b.emit(tfl::Pow {}, [x, exponent])?;
        if !is_wrapping || b[plain].constant.is_some() {
            return Ok(plain);
        }
    }
    let known = b[exponent].ints();
    ensure!(known.iter().flatten().all(|&own| own >= 0), "an integer is raised to a negative power");
    let most =
        known.map_or(dtype.integer_range().map_or(0, |range| range.1 as i64), |all| all.into_iter().fold(1, i64::max));
    let word = if matches!(dtype, DType::I64 | DType::U32) { DType::I64 } else { DType::I32 };
    let mut squares = vec![b.cast(x, word)?];
    for bit in 0..most.ilog2() as usize {
        squares.push(b.mul(squares[bit], squares[bit])?);
    }
    let product = match b[exponent].int().filter(|&only| only > 0 && b[exponent].rank() <= b[x].rank()) {
        Some(only) => {
            let last = squares.len() - 1;
            let mut picked = (0..last).filter(|bit| only >> bit & 1 == 1);
            picked.try_fold(squares[last], |product, bit| b.mul(product, squares[bit]))?
        }
        None => product_by_bits(b, &squares, exponent)?,
    };
    b.cast(product, dtype)
}

/// The product of the factors whose bit is set in `bits`.
fn product_by_bits(b: &mut Builder, factors: &[Value], bits: Value) -> Result<Value> {
    let count = factors.len();
    let packed = b.emit(tfl::Pack { count: count as i32, axis: b[factors[0]].rank() as i32 }, factors)?;
    // Negative, since int64 holds -2^63 but not 2^63.
    let [places, periods] =
        [-1i64, -2].map(|first| b.constant(Tensor::vector((0..count).map(|bit| first << bit).collect())));
    b.formula([packed, bits, places, periods], |[factors, bits, places, periods]| {
        let [bits, places, periods] = [bits, places, periods].map(|term| term.cast_like(factors));
        let is_clear = (-bits).expand_dims(-1).floor_mod(periods).greater(places);
        factors.unless(is_clear, 1.0).with_ints(tfl::ReduceProd::default(), &[-1])
    })
}

fn truncated(x: Term) -> Term {
    x.floor().unless(x.less(0.0), x.ceil())
}

/// The remainder that has the sign of the dividend.
fn truncated_remainder(name: &'static str) -> TfOp {
    TfOp::plain(
        name,
        |[x, y]| match x.dtype().is_float() {
            true => kernels::zip_floats(x, y, &|x, y| x % y),
            false => kernels::zip_ints(x, y, &i128::checked_rem),
        },
        |b, [x, y]| match b[x].dtype.is_float() {
            true => b.formula([x, y], |[x, y]| x.abs().floor_mod(y.abs()) * x.sign()),
            // The least integer has no absolute value.
            false => b.formula([x, y], |[x, y]| {
                let floored = x.floor_mod(y);
                floored.unless(floored.differs_from(0.0) & x.less(0.0).differs_from(y.less(0.0)), floored - y)
            }),
        },
    )
}

fn sum_of_all() -> TfOp {
    const MISSING: &str = "there is nothing to add";
    TfOp::variadic(
        "AddN",
        no_attrs,
        |_, inputs| {
            let (first, rest) = inputs.split_first().context(MISSING)?;
            rest.iter().try_fold(first.clone(), |sum, next| binary(Binary::Add, &sum, next))
        },
        |_, b, inputs| {
            let (&first, rest) = inputs.split_first().context(MISSING)?;
            rest.iter().try_fold(first, |sum, &next| b[sum].unify(&b[next]).and_then(|_| b.add(sum, next)))
        },
    )
}

fn cast_target(attrs: &mut Attrs) -> Result<DType> {
    let to: DType = attrs.get("DstT")?;
    let drops_bits = attrs.or("Truncate", false)? && matches!(to, DType::F16 | DType::BF16);
    ensure!(!drops_bits, "TFLite's CAST rounds to {to}, but this node truncates");
    Ok(to)
}

/// The components of 3-vectors, each moved on by one place and by two.
const ROTATIONS: [[i64; 3]; 2] = [[1, 2, 0], [2, 0, 1]];

fn eval_cross([a, b]: &[Tensor; 2]) -> Result<Tensor> {
    ensure!(a.shape() == b.shape() && a.shape().last() == Some(&3), "{a} and {b} must both hold 3-vectors");
    let (a, b) = (kernels::unstack(a, -1)?, kernels::unstack(b, -1)?);
    let minor = |i: usize, j: usize| {
        binary(Binary::Sub, &binary(Binary::Mul, &a[i], &b[j])?, &binary(Binary::Mul, &a[j], &b[i])?)
    };
    kernels::stack(&[minor(1, 2)?, minor(2, 0)?, minor(0, 1)?], -1)
}

fn lower_cross(b: &mut Builder, [x, y]: [Value; 2]) -> Result<Value> {
    let ty = b[x].unify(&b[y])?;
    ensure!(ty.sizes().last().is_some_and(|size| [3, -1].contains(size)), "{ty} does not hold 3-vectors");
    b.formula([x, y], |terms| {
        let gather = tfl::Gather { axis: ty.rank() as i32 - 1, batch_dims: 0 };
        let [x, y] = terms.map(|term| ROTATIONS.map(|order| term.with_ints(gather.clone(), &order)));
        x[0] * y[1] - x[1] * y[0]
    })
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::unary("Abs", Unary::Abs, tfl::Abs {}),
        TfOp::unary("Neg", Unary::Neg, tfl::Neg {}),
        TfOp::unary("Sign", Unary::Sign, tfl::Sign {}),
        TfOp::unary("Square", Unary::Square, tfl::Square {}),
        TfOp::unary("Sqrt", Unary::Sqrt, tfl::Sqrt {}),
        TfOp::unary("Rsqrt", Unary::Rsqrt, tfl::Rsqrt {}),
        TfOp::unary("Exp", Unary::Exp, tfl::Exp {}),
        TfOp::unary("Log", Unary::Log, tfl::Log {}),
        TfOp::unary("Sin", Unary::Sin, tfl::Sin {}),
        TfOp::unary("Cos", Unary::Cos, tfl::Cos {}),
        TfOp::unary("Tanh", Unary::Tanh, tfl::Tanh {}),
        TfOp::unary("Sigmoid", Unary::Sigmoid, tfl::Logistic {}),
        TfOp::unary("Erf", Unary::Erf, tfl::Erf {}),
        TfOp::unary("Erfc", Unary::Erfc, tfl::Erfc {}),
        TfOp::unary("Floor", Unary::Floor, tfl::Floor {}),
        TfOp::unary("Ceil", Unary::Ceil, tfl::Ceil {}),
        round("Round"),
        round("Rint"),
        reciprocal("Reciprocal"),
        reciprocal("Inv"),
        TfOp::binary("Add", Binary::Add, tfl::Add::default()),
        TfOp::binary("AddV2", Binary::Add, tfl::Add::default()),
        TfOp::binary("Sub", Binary::Sub, tfl::Sub::default()),
        TfOp::binary("Mul", Binary::Mul, tfl::Mul::default()),
        TfOp::binary("Div", Binary::Div, tfl::Div::default()),
        TfOp::binary("RealDiv", Binary::Div, tfl::Div::default()),
        TfOp::binary("FloorMod", Binary::FloorMod, tfl::FloorMod {}),
        TfOp::binary("Maximum", Binary::Max, tfl::Maximum {}),
        TfOp::binary("Minimum", Binary::Min, tfl::Minimum {}),
        TfOp::plain("Pow", |[x, y]| binary(Binary::Pow, x, y), power),
        TfOp::binary("SquaredDifference", Binary::SquaredDifference, tfl::SquaredDifference {}),
        TfOp::plain("FloorDiv", |[x, y]| binary(Binary::FloorDiv, x, y), floor_div),
        TfOp::plain(
            "TruncateDiv",
            |[x, y]| {
                let quotient = binary(Binary::Div, x, y)?;
                if x.dtype().is_float() { kernels::map_floats(&quotient, &f64::trunc) } else { Ok(quotient) }
            },
            |b, [x, y]| if b[x].dtype.is_float() { b.formula([x, y], |[x, y]| truncated(x / y)) } else { b.div(x, y) },
        ),
        truncated_remainder("Mod"),
        truncated_remainder("TruncateMod"),
        TfOp::float_function_of_two(
            "DivNoNan",
            |x, y| if y == 0.0 { 0.0 } else { x / y },
            |x, y| (x / y).unless(y.equals(0.0), 0.0),
        ),
        TfOp::float_function_of_two(
            "MulNoNan",
            |x, y| if y == 0.0 { 0.0 } else { x * y },
            |x, y| (x * y).unless(y.equals(0.0), 0.0),
        ),
        TfOp::float_function_of_two(
            "Xdivy",
            |x, y| if x == 0.0 { 0.0 } else { x / y },
            |x, y| (x / y).unless(x.equals(0.0), 0.0),
        ),
        TfOp::float_function_of_two("SigmoidGrad", |y, dy| dy * y * (1.0 - y), |y, dy| dy * y * (1.0 - y)),
        TfOp::float_function_of_two("TanhGrad", |y, dy| dy * (1.0 - y * y), |y, dy| dy * (1.0 - y.square())),
        TfOp::float_function_of_two("SqrtGrad", |y, dy| 0.5 * dy / y, |y, dy| dy * 0.5 / y),
        TfOp::float_function_of_two("RsqrtGrad", |y, dy| -0.5 * dy * y * y * y, |y, dy| dy * y * y.square() * -0.5),
        TfOp::float_function_of_two("ReciprocalGrad", |y, dy| -dy * y * y, |y, dy| -dy * y.square()),
        sum_of_all(),
        TfOp::plain(
            "ClipByValue",
            |[x, low, high]| binary(Binary::Max, &binary(Binary::Min, x, high)?, low),
            |b, [x, low, high]| b.formula([x, low, high], |[x, low, high]| x.clamp(low, high)),
        ),
        TfOp::plain("Cross", eval_cross, lower_cross),
        TfOp::with("Cast", cast_target, |&to, [x]| kernels::cast(x, to), |&to, b, [x]| b.cast(x, to)),
    ]
}
