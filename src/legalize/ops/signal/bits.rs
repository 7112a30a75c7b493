//! Ops on the bits of integers. The builtins have only "exclusive or" and the right shift.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, zip_ints};
use crate::legalize::TfOp;
use crate::tensor::{DType, Tensor};

fn xor<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    x.combine(tfl::BitwiseXor {}, y)
}

/// `x + y` is `xor(x, y) + 2 * and(x, y)`. Without their lowest bits, the two cannot overflow.
fn and<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let [x_half, y_half] = [x, y].map(|whole| whole.combine(tfl::RightShift {}, 1.0));
    x_half + y_half - xor(x_half, y_half) + x.floor_mod(2.0) * y.floor_mod(2.0)
}

/// A function that treats each bit by itself, given for int32.
fn bitwise(b: &mut Builder, [x, y]: [Value; 2], formula: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Value> {
    let dtype = integer_dtype(b, x, y)?;
    let convert = if dtype.width() < 4 { Builder::cast } else { Builder::bitcast };
    let words = [convert(b, x, DType::I32)?, convert(b, y, DType::I32)?];
    let result = b.formula(words, |[x, y]| formula(x, y))?;
    convert(b, result, dtype)
}

fn integer_dtype(b: &Builder, x: Value, y: Value) -> Result<DType> {
    let dtype = b[x].dtype;
    ensure!(
        dtype.is_integer() && b[y].dtype == dtype,
        "expected integers of one dtype, found {} and {}",
        b[x].ty,
        b[y].ty
    );
    Ok(dtype)
}

/// TensorFlow limits a count to the width of the type.
fn limited(b: &mut Builder, counts: Value, dtype: DType) -> Result<Value> {
    b.formula([counts], |[counts]| counts.clamp(0.0, (8 * dtype.width() - 1) as f64))
}

fn power_of_two(b: &mut Builder, exponents: Value) -> Result<Value> {
    let powers = b.constant(Tensor::vector((0..64).map(|exponent| 1i64 << exponent).collect()));
    b.emit(tfl::Gather::default(), [powers, exponents])
}

/// The product is taken in int64, and the cast back drops the high bits.
fn lower_left_shift(b: &mut Builder, [x, counts]: [Value; 2]) -> Result<Value> {
    let dtype = integer_dtype(b, x, counts)?;
    let counts = limited(b, counts, dtype)?;
    let factors = power_of_two(b, counts)?;
    b.formula([x, factors], |[x, factors]| (x.cast(DType::I64) * factors).cast(dtype))
}

fn lower_right_shift(b: &mut Builder, [x, counts]: [Value; 2]) -> Result<Value> {
    let dtype = integer_dtype(b, x, counts)?;
    let counts = limited(b, counts, dtype)?;
    if dtype != DType::I64 {
        return b.emit(tfl::RightShift {}, [x, counts]);
    }
    // Two divisions, since 2 to the power of 63 is not an int64.
    let steps = b.formulas([counts], |[counts]| [counts.min(62.0), counts - counts.min(62.0)])?;
    steps.into_iter().try_fold(x, |x, step| match b[step].uniform() {
        Some(0.0) if b[step].rank() == 0 => Ok(x),
        _ => power_of_two(b, step).and_then(|divisor| b.emit(tfl::FloorDiv {}, [x, divisor])),
    })
}

fn lower_invert(b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let ones = b.constant(kernels::from_ints(b[x].dtype, &[], vec![-1])?);
    b.emit(tfl::BitwiseXor {}, [x, ones])
}

fn eval_population_count([x]: &[Tensor; 1]) -> Result<Tensor> {
    let count = |element: &[u8]| element.iter().map(|byte| byte.count_ones() as u8).sum::<u8>();
    Ok(Tensor::new::<u8>(x.shape(), x.bytes().chunks_exact(x.dtype().width()).map(count).collect()))
}

fn lower_population_count(b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let by_byte = b.ints((0..=u8::MAX).map(u8::count_ones))?;
    let bytes = b.bitcast(x, DType::U8)?;
    let mut counts = b.emit(tfl::Gather::default(), [by_byte, bytes])?;
    if b[x].dtype.width() > 1 {
        counts = b.with_ints(tfl::Sum::default(), counts, [-1])?;
    }
    b.cast(counts, DType::U8)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::plain(
            "BitwiseXor",
            |[x, y]| zip_ints(x, y, &|x, y| Some(x ^ y)),
            |b, pair| b.emit(tfl::BitwiseXor {}, pair),
        ),
        TfOp::plain("BitwiseAnd", |[x, y]| zip_ints(x, y, &|x, y| Some(x & y)), |b, pair| bitwise(b, pair, and)),
        TfOp::plain(
            "BitwiseOr",
            |[x, y]| zip_ints(x, y, &|x, y| Some(x | y)),
            |b, pair| bitwise(b, pair, |x, y| xor(xor(x, y), and(x, y))),
        ),
        TfOp::plain("Invert", |[x]| kernels::map_ints(x, &|x| !x), lower_invert),
        TfOp::plain("LeftShift", |[x, counts]| kernels::shift(x, counts, true), lower_left_shift),
        TfOp::plain("RightShift", |[x, counts]| kernels::shift(x, counts, false), lower_right_shift),
        TfOp::plain("PopulationCount", eval_population_count, lower_population_count),
        TfOp::with(
            "Bitcast",
            |attrs| attrs.get::<DType>("type"),
            |&to, [x]| kernels::bitcast(x, to),
            |&to, b, [x]| b.bitcast(x, to),
        ),
    ]
}
