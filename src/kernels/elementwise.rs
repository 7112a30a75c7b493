//! Arithmetic and comparisons, element by element, with broadcasting.
//!
//! The common cases have their own loops. Otherwise floats are computed in float64 and integers in int64, then cast back.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use num_complex::Complex64;

use super::{
    cast, fast_math, fill_rows, from_complexes, from_floats, from_ints, through_f32, to_complexes, vectorized, zip,
};
use crate::tensor::{DType, Element, StringId, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Square,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    Erfc,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Elu,
    LeakyRelu(f32),
    /// Limits values to a range, passing NaN on.
    Clamp(f32, f32),
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are truncated toward zero.
    Div,
    FloorDiv,
    FloorMod,
    /// On bools, "or". Passes NaN on.
    Max,
    /// On bools, "and". Passes NaN on.
    Min,
    Pow,
    SquaredDifference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// Applies `f` to each element of a float32 tensor, vectorized and in parallel.
pub fn map_f32(x: &Tensor, f: impl Fn(f32) -> f32 + Sync) -> Result<Tensor> {
    let (values, mut out) = (x.values::<f32>()?, vec![0f32; x.len()]);
    fill_rows(&mut out, 1, &|first, piece| {
        vectorized(
            #[inline(always)]
            || {
                // An iterator's own loop is not always inlined here, and would then miss the wide vectors.
                for (slot, &value) in piece.iter_mut().zip(&values[first..]) {
                    *slot = f(value);
                }
            },
        )
    });
    Ok(Tensor::new(x.shape(), out))
}

/// [`map_f32`] for a function so long that the compiler would otherwise call it for each element.
macro_rules! map_inlined {
    ($x:expr, $f:expr) => {
        map_f32(
            $x,
            #[inline(always)]
            |value| $f(value),
        )
    };
}

/// Applies `f` in float64 to a tensor of any float type.
pub fn map_floats(x: &Tensor, f: &(dyn Fn(f64) -> f64 + Sync)) -> Result<Tensor> {
    ensure!(x.dtype().is_float(), "expected floats, found {x}");
    if x.dtype() == DType::F32 {
        return map_f32(x, |value| f(value.into()) as f32);
    }
    from_floats(x.dtype(), x.shape(), x.to_floats()?.into_iter().map(f).collect())
}

/// Applies `f` in int64 to a tensor of any integer or bool type.
pub fn map_ints(x: &Tensor, f: &dyn Fn(i64) -> i64) -> Result<Tensor> {
    from_ints(x.dtype(), x.shape(), x.to_ints()?.into_iter().map(f).collect())
}

/// `value` within the bounds. Unlike `f32::clamp` it cannot panic.
#[inline(always)]
pub fn clamp<T: PartialOrd>(value: T, low: T, high: T) -> T {
    let value = if value < low { low } else { value };
    if value > high { high } else { value }
}

/// `x` times the normal distribution function of `x`, or times its approximation by tanh.
pub fn gelu(x: &Tensor, approximate: bool) -> Result<Tensor> {
    let scale = FRAC_2_PI.sqrt() as f32;
    through_f32(x, |x| match approximate {
        true => map_f32(
            x,
            #[inline(always)]
            |x| 0.5 * x * (1.0 + fast_math::tanh(scale * (x + 0.044715 * x * x * x))),
        ),
        false => map_f32(
            x,
            #[inline(always)]
            |x| 0.5 * x * (1.0 + fast_math::erf(x * FRAC_1_SQRT_2 as f32)),
        ),
    })
}

pub fn unary(op: Unary, x: &Tensor) -> Result<Tensor> {
    match (op, x.dtype()) {
        (Unary::Not, _) => Ok(Tensor::new(x.shape(), x.values::<bool>()?.iter().map(|value| !value).collect())),
        (Unary::Neg, DType::F32) => map_f32(x, |v| -v),
        (Unary::Square, DType::F32) => map_f32(x, |v| v * v),
        (Unary::Abs, DType::F32) => map_f32(x, f32::abs),
        (Unary::Sqrt, DType::F32) => map_f32(x, f32::sqrt),
        (Unary::Rsqrt, DType::F32) => map_f32(x, |v| (1.0 / f64::from(v).sqrt()) as f32),
        (Unary::Erf, DType::F32) => map_inlined!(x, fast_math::erf),
        (Unary::Erfc, DType::F32) => map_inlined!(x, fast_math::erfc),
        (Unary::Exp, DType::F32) => map_inlined!(x, fast_math::exp),
        (Unary::Tanh, DType::F32) => map_inlined!(x, fast_math::tanh),
        (Unary::Sigmoid, DType::F32) => map_inlined!(x, fast_math::sigmoid),
        (Unary::LeakyRelu(slope), DType::F32) => map_f32(x, move |v| if v > 0.0 { v } else { v * slope }),
        (Unary::Clamp(low, high), DType::F32) => map_f32(x, move |v| clamp(v, low, high)),
        (Unary::Clamp(..), DType::F16 | DType::BF16) => through_f32(x, |x| unary(op, x)),
        (_, dtype) if dtype.is_float() => map_floats(x, &|value| unary_float(op, value)),
        (Unary::Neg | Unary::Exp, dtype) if dtype.is_complex() => {
            let exp = |z: Complex64| Complex64::new(libm::cos(z.im), libm::sin(z.im)) * libm::exp(z.re);
            let results = to_complexes(x)?.into_iter().map(|z| if op == Unary::Neg { -z } else { exp(z) });
            from_complexes(dtype, x.shape(), results.collect())
        }
        (Unary::Abs | Unary::Clamp(0.0, f32::INFINITY), DType::U64) => Ok(x.clone()),
        (Unary::Sign, DType::U64) => map_ints(x, &|value| (value != 0).into()),
        (Unary::Abs, _) => map_ints(x, &i64::wrapping_abs),
        (Unary::Neg, _) => map_ints(x, &i64::wrapping_neg),
        (Unary::Sign, _) => map_ints(x, &i64::signum),
        (Unary::Square, _) => binary(Binary::Mul, x, x),
        (Unary::Round, _) => map_ints(x, &|value| value),
        (Unary::Clamp(low, high), dtype) if dtype != DType::U64 => map_ints(x, &|v| clamp(v, low as i64, high as i64)),
        _ => bail!("cannot compute {op:?} of {x}"),
    }
}

fn unary_float(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Exp => libm::exp(x),
        Unary::Log => libm::log(x),
        Unary::Sin => libm::sin(x),
        Unary::Cos => libm::cos(x),
        Unary::Tanh => libm::tanh(x),
        Unary::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Unary::Erf => libm::erf(x),
        Unary::Erfc => libm::erfc(x),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Elu | Unary::LeakyRelu(_) if x > 0.0 => x,
        Unary::Elu => libm::expm1(x),
        Unary::LeakyRelu(slope) => x * f64::from(slope),
        Unary::Clamp(low, high) => clamp(x, low.into(), high.into()),
        Unary::Not => f64::from(x == 0.0),
    }
}

fn same_dtype(a: &Tensor, b: &Tensor) -> Result<DType> {
    ensure!(a.dtype() == b.dtype(), "the operands {a} and {b} differ in dtype");
    Ok(a.dtype())
}

/// Applies `f` in float64 to two tensors of one float type.
pub fn zip_floats(a: &Tensor, b: &Tensor, f: &(dyn Fn(f64, f64) -> f64 + Sync)) -> Result<Tensor> {
    ensure!(same_dtype(a, b)?.is_float(), "expected floats, found {a}");
    if a.dtype() == DType::F32 {
        return zip(a, b, |a: f32, b| f(a.into(), b.into()) as f32);
    }
    cast(&zip(&cast(a, DType::F64)?, &cast(b, DType::F64)?, f)?, a.dtype())
}

/// Applies `f` to two tensors of one integer or bool type, and wraps the results. `None` means undefined.
pub fn zip_ints(a: &Tensor, b: &Tensor, f: &(dyn Fn(i128, i128) -> Option<i128> + Sync)) -> Result<Tensor> {
    ensure!(same_dtype(a, b)?.integer_range().is_some(), "expected integers, found {a}");
    let (undefined, unsigned) = (AtomicBool::new(false), a.dtype() == DType::U64);
    let exact = |bits: i64| if unsigned { (bits as u64).into() } else { i128::from(bits) };
    let wrapped = |a, b| f(a, b).map(|value| value as i64).unwrap_or_else(|| undefined.swap(true, Relaxed).into());
    let result = match a.dtype() {
        DType::I32 => zip(a, b, |a: i32, b| wrapped(a.into(), b.into()) as i32)?,
        _ => zip(&cast(a, DType::I64)?, &cast(b, DType::I64)?, |a: i64, b| wrapped(exact(a), exact(b)))?,
    };
    ensure!(!undefined.into_inner(), "an integer is divided by zero or raised to a negative power");
    cast(&result, a.dtype())
}

pub fn binary(op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match (op, same_dtype(a, b)?) {
        (Binary::Add, DType::F32) => zip(a, b, |a: f32, b| a + b),
        (Binary::Sub, DType::F32) => zip(a, b, |a: f32, b| a - b),
        (Binary::Mul, DType::F32) => zip(a, b, |a: f32, b| a * b),
        (Binary::Div, DType::F32) => zip(a, b, |a: f32, b| a / b),
        (Binary::FloorDiv, DType::F32) => zip(a, b, |a: f32, b| (a / b).floor()),
        (Binary::Max, DType::F32) => zip(a, b, |a: f32, b| if a > b || a.is_nan() { a } else { b }),
        (Binary::Min, DType::F32) => zip(a, b, |a: f32, b| if a < b || a.is_nan() { a } else { b }),
        // The usual powers, as in GELU, get loops without a call.
        (Binary::Pow, DType::F32)
            if b.rank() == 0
                && let power @ (2.0 | 3.0) = b.to_float()? =>
        {
            map_f32(a, move |a| small_power(a.into(), power) as f32)
        }
        (Binary::SquaredDifference, DType::F32) => zip(a, b, |a: f32, b| (a - b) * (a - b)),
        // float32 has so many more digits that rounding twice changes nothing.
        (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, DType::F16 | DType::BF16) => {
            through_f32(a, |a| binary(op, a, &cast(b, DType::F32)?))
        }
        (Binary::Add, DType::I32) => zip(a, b, i32::wrapping_add),
        (Binary::Sub, DType::I32) => zip(a, b, i32::wrapping_sub),
        (Binary::Mul, DType::I32) => zip(a, b, i32::wrapping_mul),
        (Binary::Max, DType::Bool) => zip(a, b, |a: bool, b| a | b),
        (Binary::Min, DType::Bool) => zip(a, b, |a: bool, b| a & b),
        (_, dtype) if dtype.is_float() => zip_floats(a, b, &|a, b| binary_float(op, a, b)),
        (_, dtype) if dtype.is_complex() => binary_complex(op, a, b),
        _ => zip_ints(a, b, &|a, b| binary_int(op, a, b)),
    }
}

/// The square or the cube.
#[inline(always)]
fn small_power(x: f64, power: f64) -> f64 {
    x * x * if power == 3.0 { x } else { 1.0 }
}

fn binary_float(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::FloorDiv => (a / b).floor(),
        Binary::FloorMod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
        Binary::FloorMod => a % b,
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Pow if b == 2.0 || b == 3.0 => small_power(a, b),
        Binary::Pow => libm::pow(a, b),
        Binary::SquaredDifference => (a - b) * (a - b),
    }
}

fn binary_int(op: Binary, a: i128, b: i128) -> Option<i128> {
    let floor_div = || Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    match op {
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a - b),
        Binary::Mul => Some(a.wrapping_mul(b)),
        Binary::Div => a.checked_div(b),
        Binary::FloorDiv => floor_div(),
        Binary::FloorMod => Some(a - floor_div()? * b),
        Binary::Max => Some(a.max(b)),
        Binary::Min => Some(a.min(b)),
        Binary::Pow => Some(wrapping_power(a, b.try_into().ok()?)),
        Binary::SquaredDifference => Some((a - b).wrapping_mul(a - b)),
    }
}

fn wrapping_power(base: i128, exponent: u64) -> i128 {
    let high_factor = base.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow((exponent >> 32) as u32);
    base.wrapping_pow(exponent as u32).wrapping_mul(high_factor)
}

fn binary_complex(op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let f: fn(Complex64, Complex64) -> Complex64 = match op {
        Binary::Add => |a, b| a + b,
        Binary::Sub => |a, b| a - b,
        Binary::Mul => |a, b| a * b,
        Binary::Div => |a, b| a / b,
        _ => bail!("cannot compute {op:?} of {a}"),
    };
    let result = zip(&cast(a, DType::C128)?, &cast(b, DType::C128)?, f)?;
    from_complexes(a.dtype(), result.shape(), to_complexes(&result)?)
}

pub fn compare(op: Comparison, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let both = |dtype| Ok::<_, anyhow::Error>((cast(a, dtype)?, cast(b, dtype)?));
    let (is_equality, equal) = (matches!(op, Comparison::Equal | Comparison::NotEqual), op == Comparison::Equal);
    match same_dtype(a, b)? {
        DType::Str if is_equality => zip(a, b, |a: StringId, b| (a == b) == equal),
        DType::F32 => compare_ordered::<f32>(op, a, b),
        DType::I32 => compare_ordered::<i32>(op, a, b),
        DType::U64 => compare_ordered::<u64>(op, a, b),
        dtype if dtype.is_complex() => {
            ensure!(is_equality, "complex numbers have no order");
            both(DType::C128).and_then(|(a, b)| zip(&a, &b, |a: Complex64, b| (a == b) == equal))
        }
        dtype if dtype.is_float() => both(DType::F64).and_then(|(a, b)| compare_ordered::<f64>(op, &a, &b)),
        _ => both(DType::I64).and_then(|(a, b)| compare_ordered::<i64>(op, &a, &b)),
    }
}

fn compare_ordered<T: Element + PartialOrd>(op: Comparison, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    use Comparison::*;
    let if_less = matches!(op, Less | LessEqual);
    let if_equal = matches!(op, Equal | NotEqual | LessEqual | GreaterEqual);
    let (if_greater, inverts) = (matches!(op, Greater | GreaterEqual), op == NotEqual);
    zip(a, b, move |a: T, b| ((a < b) & if_less | (a == b) & if_equal | (a > b) & if_greater) != inverts)
}
