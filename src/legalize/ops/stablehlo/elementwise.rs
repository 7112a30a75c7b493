//! The ops that work element by element, on operands of one shape.

use anyhow::{Context, Result, ensure};
use smallvec::smallvec;

use super::broadcasts::{given_shape, repeated};
use super::{lower_as, result_dtype};
use crate::ir::{Builder, Term, Value, Values, tfl};
use crate::kernels::{self, Binary, Comparison, Unary, binary, map_complexes, map_floats, unary, zip_ints};
use crate::legalize::{Attrs, Op, TfOp};
use crate::tensor::{DType, Tensor};

/// The builtins broadcast by themselves, so they read what a broadcast repeats. A bias thus stays a vector.
struct Elementwise(Box<dyn Op>);

impl Op for Elementwise {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.eval(inputs)
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        let operands: Values = inputs.iter().map(|&input| repeated(b, input).unwrap_or(input)).collect();
        let results = self.0.lower(b, &operands)?;
        let mut pairs = inputs.iter().zip(&operands);
        let has_whole_operand = pairs.clone().any(|(input, operand)| input == operand && b[*input].rank() > 0);
        match pairs.find(|(input, operand)| input != operand).filter(|_| !has_whole_operand) {
            Some((&broadcast, _)) => {
                let shape = given_shape(b, broadcast)?;
                Ok(smallvec![b.emit(tfl::BroadcastTo {}, [results[0], shape])?])
            }
            None => Ok(results),
        }
    }
}

fn elementwise(row: TfOp) -> TfOp {
    let read = row.read;
    TfOp { read: Box::new(move |attrs| Ok(Box::new(Elementwise(read(attrs)?)))), broadcasts: true, ..row }
}

type Meaning<const N: usize> = fn(&[Tensor; N]) -> Result<Tensor>;

/// An op that is lowered as TensorFlow's op `usual` is, or on bools as `logical` is.
fn with_logic<const N: usize>(name: &'static str, meaning: Meaning<N>, [usual, logical]: [&'static str; 2]) -> TfOp {
    TfOp::with(
        name,
        move |_| Ok((meaning, usual, logical)),
        |(meaning, ..), inputs| meaning(inputs),
        |(_, usual, logical), b, inputs: [Value; N]| {
            lower_as(if b[inputs[0]].dtype == DType::Bool { logical } else { usual }, b, &inputs)
        },
    )
}

fn like<const N: usize>(name: &'static str, meaning: Meaning<N>, lowering: &'static str) -> TfOp {
    with_logic(name, meaning, [lowering; 2])
}

/// On bools, a sum is "or" and a product is "and".
fn arithmetic(usual: Binary, logical: Binary, [x, y]: &[Tensor; 2]) -> Result<Tensor> {
    binary(if x.dtype() == DType::Bool { logical } else { usual }, x, y)
}

fn eval_remainder([x, y]: &[Tensor; 2]) -> Result<Tensor> {
    if x.dtype().is_float() { kernels::zip_floats(x, y, &libm::fmod) } else { zip_ints(x, y, &i128::checked_rem) }
}

fn eval_complex([real, imaginary]: &[Tensor; 2]) -> Result<Tensor> {
    let numbers = kernels::zip(
        &kernels::cast(real, DType::F64)?,
        &kernels::cast(imaginary, DType::F64)?,
        num_complex::Complex64::new,
    )?;
    kernels::cast(&numbers, if real.dtype() == DType::F64 { DType::C128 } else { DType::C64 })
}

fn width_in_bits(dtype: DType) -> i128 {
    8 * dtype.width() as i128
}

fn eval_population_count([x]: &[Tensor; 1]) -> Result<Tensor> {
    let above = 64 - width_in_bits(x.dtype()).min(64);
    kernels::map_ints(x, &|bits| (bits << above).count_ones().into())
}

/// A function of the magnitude of `x`, with the sign of `x`.
fn of_magnitude(b: &mut Builder, x: Value, function: fn(Term) -> Term) -> Result<Value> {
    b.formula([x], |[x]| {
        let [size, sign] = [x.abs(), x.sign()];
        function(size) * sign
    })
}

/// Adding a half first would round the float just below it up.
fn rounded_up_from_half(size: Term) -> Term {
    size.floor().unless((size - size.floor()).at_least(0.5), size.ceil())
}

#[derive(Clone, Copy)]
struct Comparing {
    direction: Comparison,
    /// IEEE 754's, which also tells the zeros and the NaNs apart.
    in_total_order: bool,
}

impl Comparing {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        use Comparison::*;
        const TOTAL_ORDER: i64 = 2;
        let directions = [Equal, NotEqual, GreaterEqual, Greater, LessEqual, Less];
        let direction = directions.get(attrs.get::<usize>("comparison_direction")?);
        Ok(Self {
            direction: *direction.context("the direction of the comparison is not known")?,
            in_total_order: attrs.get::<i64>("compare_type")? == TOTAL_ORDER,
        })
    }

    fn eval(&self, [x, y]: &[Tensor; 2]) -> Result<Tensor> {
        if !self.in_total_order {
            return kernels::compare(self.direction, x, y);
        }
        let [x, y] = [kernels::cast(x, DType::F64)?, kernels::cast(y, DType::F64)?];
        let orders = kernels::zip(&x, &y, |x: f64, y| x.total_cmp(&y) as i32)?;
        kernels::compare(self.direction, &orders, &Tensor::scalar(0))
    }

    fn lower(&self, b: &mut Builder, operands: [Value; 2]) -> Result<Value> {
        let name = match self.direction {
            Comparison::Equal => "Equal",
            Comparison::NotEqual => "NotEqual",
            Comparison::Less => "Less",
            Comparison::LessEqual => "LessEqual",
            Comparison::Greater => "Greater",
            Comparison::GreaterEqual => "GreaterEqual",
        };
        let is_equality = matches!(self.direction, Comparison::Equal | Comparison::NotEqual);
        let [x, y] = operands.map(|x| match b[x].dtype {
            _ if self.in_total_order => total_order(b, x),
            DType::Bool if !is_equality => b.cast(x, DType::I32),
            _ => Ok(x),
        });
        lower_as(name, b, &[x?, y?])
    }
}

/// The signed and the unsigned integers as wide as `dtype`.
fn integers_like(dtype: DType) -> Result<[DType; 2]> {
    let pairs = [[DType::I8, DType::U8], [DType::I16, DType::U16], [DType::I32, DType::U32], [DType::I64, DType::U64]];
    pairs.into_iter().find(|pair| pair[0].width() == dtype.width()).with_context(|| format!("{dtype} is too wide"))
}

/// Integers that are ordered as the total order has the floats.
fn total_order(b: &mut Builder, x: Value) -> Result<Value> {
    b.require_floats(x, "operand of a comparison in total order")?;
    let [signed, _] = integers_like(b[x].dtype)?;
    let bits = b.bitcast(x, signed)?;
    let all_but_sign = b.constant(kernels::from_ints(signed, &[], vec![i64::MAX >> (64 - width_in_bits(signed))])?);
    b.formula([bits, all_but_sign], |[bits, mask]| bits.unless(bits.less(0.0), bits.combine(tfl::BitwiseXor {}, mask)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shift {
    Left,
    RightLogical,
    RightArithmetic,
}

/// A count that is negative or too large shifts every bit out, where TensorFlow clamps it.
impl Shift {
    fn eval(&self, [x, counts]: &[Tensor; 2]) -> Result<Tensor> {
        let width = width_in_bits(x.dtype());
        zip_ints(x, counts, &|x, count| {
            let count = if (0..width).contains(&count) { count } else { width };
            let at_top = x << (128 - width);
            Some(match self {
                Self::Left => x << count,
                Self::RightLogical => (at_top as u128 >> (128 - width) >> count) as i128,
                Self::RightArithmetic => at_top >> (128 - width) >> count,
            })
        })
    }

    fn lower(&self, b: &mut Builder, [x, counts]: [Value; 2]) -> Result<Value> {
        let dtype = b[x].dtype;
        ensure!(dtype.is_integer(), "only integers can be shifted");
        let [signed, unsigned] = integers_like(dtype)?;
        let most = b.number(x, (width_in_bits(dtype) - 1) as f64)?;
        let is_in_range = b.formula([counts, most], |[counts, most]| counts.at_least(0.0) & counts.at_most(most))?;
        let counts = b.select(is_in_range, counts, most)?;
        let through = match self {
            Self::Left => dtype,
            Self::RightLogical => unsigned,
            Self::RightArithmetic => signed,
        };
        let operands = [b.bitcast(x, through)?, b.bitcast(counts, through)?];
        let shifted = lower_as(if *self == Self::Left { "LeftShift" } else { "RightShift" }, b, &operands)?;
        let shifted = b.bitcast(shifted, dtype)?;
        let zero = b.number(x, 0.0)?;
        if *self == Self::RightArithmetic { Ok(shifted) } else { b.select(is_in_range, shifted, zero) }
    }

    fn row(self, name: &'static str) -> TfOp {
        TfOp::with(name, move |_| Ok(self), Self::eval, Self::lower)
    }
}

pub fn ops() -> Vec<TfOp> {
    let rows = [
        like("stablehlo.ceil", |[x]| unary(Unary::Ceil, x), "Ceil"),
        like("stablehlo.cosine", |[x]| unary(Unary::Cos, x), "Cos"),
        like("stablehlo.exponential", |[x]| unary(Unary::Exp, x), "Exp"),
        like("stablehlo.exponential_minus_one", |[x]| map_floats(x, &libm::expm1), "Expm1"),
        like("stablehlo.floor", |[x]| unary(Unary::Floor, x), "Floor"),
        like("stablehlo.log", |[x]| unary(Unary::Log, x), "Log"),
        like("stablehlo.log_plus_one", |[x]| map_floats(x, &libm::log1p), "Log1p"),
        like("stablehlo.logistic", |[x]| unary(Unary::Sigmoid, x), "Sigmoid"),
        like("stablehlo.negate", |[x]| unary(Unary::Neg, x), "Neg"),
        like("stablehlo.round_nearest_even", |[x]| unary(Unary::Round, x), "Round"),
        like("stablehlo.rsqrt", |[x]| unary(Unary::Rsqrt, x), "Rsqrt"),
        like("stablehlo.sign", |[x]| unary(Unary::Sign, x), "Sign"),
        like("stablehlo.sine", |[x]| unary(Unary::Sin, x), "Sin"),
        like("stablehlo.sqrt", |[x]| unary(Unary::Sqrt, x), "Sqrt"),
        like("stablehlo.tan", |[x]| map_floats(x, &libm::tan), "Tan"),
        like("stablehlo.tanh", |[x]| unary(Unary::Tanh, x), "Tanh"),
        like("stablehlo.custom_call @mhlo.erf", |[x]| unary(Unary::Erf, x), "Erf"),
        like("stablehlo.custom_call @mhlo.tan", |[x]| map_floats(x, &libm::tan), "Tan"),
        like("stablehlo.real", |[z]| map_complexes(z, |z| z.re), "Real"),
        like("stablehlo.imag", |[z]| map_complexes(z, |z| z.im), "Imag"),
        like("stablehlo.complex", eval_complex, "Complex"),
        like(
            "stablehlo.is_finite",
            |[x]| Ok(Tensor::new(x.shape(), x.to_floats()?.into_iter().map(f64::is_finite).collect())),
            "IsFinite",
        ),
        like("stablehlo.atan2", |[y, x]| kernels::zip_floats(y, x, &libm::atan2), "Atan2"),
        like("stablehlo.divide", |[x, y]| binary(Binary::Div, x, y), "Div"),
        like("stablehlo.power", |[x, y]| binary(Binary::Pow, x, y), "Pow"),
        like("stablehlo.remainder", eval_remainder, "TruncateMod"),
        like("stablehlo.subtract", |[x, y]| binary(Binary::Sub, x, y), "Sub"),
        like("stablehlo.select", |[condition, yes, no]| kernels::select(condition, yes, no), "SelectV2"),
        with_logic("stablehlo.add", |pair| arithmetic(Binary::Add, Binary::Max, pair), ["AddV2", "LogicalOr"]),
        with_logic("stablehlo.multiply", |pair| arithmetic(Binary::Mul, Binary::Min, pair), ["Mul", "LogicalAnd"]),
        with_logic("stablehlo.maximum", |[x, y]| binary(Binary::Max, x, y), ["Maximum", "LogicalOr"]),
        with_logic("stablehlo.minimum", |[x, y]| binary(Binary::Min, x, y), ["Minimum", "LogicalAnd"]),
        with_logic("stablehlo.and", |[x, y]| zip_ints(x, y, &|x, y| Some(x & y)), ["BitwiseAnd", "LogicalAnd"]),
        with_logic("stablehlo.or", |[x, y]| zip_ints(x, y, &|x, y| Some(x | y)), ["BitwiseOr", "LogicalOr"]),
        with_logic("stablehlo.xor", |[x, y]| zip_ints(x, y, &|x, y| Some(x ^ y)), ["BitwiseXor", "NotEqual"]),
        with_logic(
            "stablehlo.not",
            |[x]| if x.dtype() == DType::Bool { unary(Unary::Not, x) } else { kernels::map_ints(x, &|bits| !bits) },
            ["Invert", "LogicalNot"],
        ),
        TfOp::plain(
            "stablehlo.abs",
            |[x]| {
                if x.dtype().is_complex() {
                    map_complexes(x, |z| libm::hypot(z.re, z.im))
                } else {
                    unary(Unary::Abs, x)
                }
            },
            |b, [x]| lower_as(if b[x].dtype.is_complex() { "ComplexAbs" } else { "Abs" }, b, &[x]),
        ),
        TfOp::plain(
            "stablehlo.cbrt",
            |[x]| map_floats(x, &libm::cbrt),
            |b, [x]| of_magnitude(b, x, |size| size.pow(1.0 / 3.0)),
        ),
        TfOp::plain(
            "stablehlo.round_nearest_afz",
            |[x]| map_floats(x, &f64::round),
            |b, [x]| of_magnitude(b, x, rounded_up_from_half),
        ),
        TfOp::plain(
            "stablehlo.clamp",
            |[low, x, high]| binary(Binary::Min, &binary(Binary::Max, x, low)?, high),
            |b, operands| b.formula(operands, |[low, x, high]| x.max(low).min(high)),
        ),
        TfOp::plain("stablehlo.popcnt", eval_population_count, |b, [x]| {
            lower_as("PopulationCount", b, &[x]).and_then(|count| b.cast(count, b[x].dtype))
        }),
        TfOp::with("stablehlo.convert", result_dtype, |&to, [x]| kernels::cast(x, to), |&to, b, [x]| b.cast(x, to)),
        TfOp::with("stablehlo.compare", Comparing::read, Comparing::eval, Comparing::lower),
        Shift::Left.row("stablehlo.shift_left"),
        Shift::RightLogical.row("stablehlo.shift_right_logical"),
        Shift::RightArithmetic.row("stablehlo.shift_right_arithmetic"),
    ];
    rows.map(elementwise).into()
}
