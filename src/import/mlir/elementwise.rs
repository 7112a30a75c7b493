//! StableHLO's elementwise ops, as TensorFlow's.

use anyhow::{Context, Result, bail, ensure};

use super::draft::{Draft, Site, type_attr};
use super::idioms;
use crate::import::Edge;
use crate::tensor::DType;

/// In the order of StableHLO's enum.
pub const DIRECTIONS: [&str; 6] = ["Equal", "NotEqual", "GreaterEqual", "Greater", "LessEqual", "Less"];
pub const TOTAL_ORDER: i64 = 2;

/// The op of TensorFlow that means the same on operands of `dtype`.
pub fn counterpart(kind: &str, dtype: DType) -> Option<&'static str> {
    let is_bool = dtype == DType::Bool;
    Some(match kind {
        "add" | "maximum" | "or" if is_bool => "LogicalOr",
        "multiply" | "minimum" | "and" if is_bool => "LogicalAnd",
        "xor" if is_bool => "NotEqual",
        "not" if is_bool => "LogicalNot",
        "abs" if dtype.is_complex() => "ComplexAbs",
        "abs" => "Abs",
        "add" => "AddV2",
        "and" => "BitwiseAnd",
        "atan2" => "Atan2",
        "ceil" => "Ceil",
        "complex" => "Complex",
        "cosine" => "Cos",
        "divide" => "Div",
        "exponential" => "Exp",
        "exponential_minus_one" => "Expm1",
        "floor" => "Floor",
        "imag" => "Imag",
        "is_finite" => "IsFinite",
        "log" => "Log",
        "log_plus_one" => "Log1p",
        "logistic" => "Sigmoid",
        "maximum" => "Maximum",
        "minimum" => "Minimum",
        "multiply" => "Mul",
        "negate" => "Neg",
        "not" => "Invert",
        "or" => "BitwiseOr",
        "power" => "Pow",
        "real" => "Real",
        "remainder" => "TruncateMod",
        "round_nearest_even" => "Round",
        "rsqrt" => "Rsqrt",
        "select" => "SelectV2",
        "sign" => "Sign",
        "sine" => "Sin",
        "sqrt" => "Sqrt",
        "subtract" => "Sub",
        "tan" => "Tan",
        "tanh" => "Tanh",
        "xor" => "BitwiseXor",
        _ => return None,
    })
}

pub fn is_known(kind: &str) -> bool {
    counterpart(kind, DType::F32).is_some()
        || matches!(kind, "cbrt" | "clamp" | "compare" | "convert" | "popcnt" | "round_nearest_afz")
        || matches!(kind, "shift_left" | "shift_right_arithmetic" | "shift_right_logical")
}

/// TensorFlow's ops broadcast by themselves, so they read what a broadcast repeats. A bias thus stays a vector.
pub fn add(draft: &mut Draft, site: &Site) -> Result<Edge> {
    let repeated: Vec<_> = site.inputs.iter().map(|&input| draft.repeated(input)).collect();
    let inputs: Vec<Edge> =
        repeated.iter().zip(&site.inputs).map(|(of, &input)| of.map_or(input, |[x, _]| x)).collect();
    let result = compute(draft, site, &inputs)?;
    let result = idioms::recognize(draft, result).map_or(result, |(op, x)| draft.op(op, &[x]));
    let has_full_operand = repeated.iter().zip(&site.types).any(|(of, ty)| of.is_none() && !ty.sizes.is_empty());
    Ok(match repeated.iter().flatten().next() {
        Some(&[_, shape]) if !has_full_operand => draft.op("BroadcastTo", &[result, shape]),
        _ => result,
    })
}

fn compute(draft: &mut Draft, site: &Site, inputs: &[Edge]) -> Result<Edge> {
    let (dtype, result) = (site.operand()?.dtype, site.result()?.dtype);
    if let Some(op) = counterpart(site.kind, dtype) {
        let has_other_type = matches!(op, "Complex" | "ComplexAbs" | "Real" | "Imag");
        return Ok(draft.with(op, inputs, has_other_type.then(|| ("Tout", type_attr(result)))));
    }
    Ok(match (site.kind, inputs) {
        ("convert", &[x]) if dtype == result => x,
        ("convert", &[x]) => draft.cast(x, result),
        ("clamp", &[low, x, high]) => {
            let raised = draft.op("Maximum", &[x, low]);
            draft.op("Minimum", &[raised, high])
        }
        ("compare", &[x, y]) => {
            let direction = DIRECTIONS.get(site.attrs.int("comparison_direction")? as usize);
            let direction = direction.context("the direction of the comparison is not known")?;
            let operands = match dtype {
                _ if site.attrs.int("compare_type")? == TOTAL_ORDER => {
                    ensure!(dtype == DType::F32, "a comparison in total order is supported only for float32");
                    [total_order(draft, x)?, total_order(draft, y)?]
                }
                DType::Bool if !DIRECTIONS[..2].contains(direction) => [x, y].map(|it| draft.cast(it, DType::I32)),
                _ => [x, y],
            };
            draft.op(direction, &operands)
        }
        ("popcnt", &[x]) => {
            let count = draft.op("PopulationCount", &[x]);
            draft.cast(count, result)
        }
        ("cbrt", &[x]) => of_magnitude(draft, x, |draft, size| {
            draft.number(dtype, 1.0 / 3.0).map(|third| draft.op("Pow", &[size, third]))
        })?,
        ("round_nearest_afz", &[x]) => of_magnitude(draft, x, |draft, size| {
            // Adding a half first would round the float just below it up.
            let (whole, half) = (draft.op("Floor", &[size]), draft.number(dtype, 0.5)?);
            let fraction = draft.op("Sub", &[size, whole]);
            let (goes_up, above) = (draft.op("GreaterEqual", &[fraction, half]), draft.op("Ceil", &[size]));
            Ok(draft.op("SelectV2", &[goes_up, above, whole]))
        })?,
        (kind, &[x, count]) if kind.starts_with("shift") => shift(draft, kind, dtype, x, count)?,
        (kind, _) => bail!("`stablehlo.{kind}` has the wrong number of operands"),
    })
}

/// A function of the magnitude of `x`, with the sign of `x`.
fn of_magnitude(draft: &mut Draft, x: Edge, function: impl FnOnce(&mut Draft, Edge) -> Result<Edge>) -> Result<Edge> {
    let (size, sign) = (draft.op("Abs", &[x]), draft.op("Sign", &[x]));
    function(draft, size).map(|result| draft.op("Mul", &[result, sign]))
}

/// Integers that are ordered as IEEE 754's total order has the floats.
fn total_order(draft: &mut Draft, x: Edge) -> Result<Edge> {
    let bits = draft.with("Bitcast", &[x], [("type", type_attr(DType::I32))]);
    let (is_negative, flipped) =
        (draft.with_int("Less", bits, 0)?, draft.with_int("BitwiseXor", bits, i32::MAX.into())?);
    Ok(draft.op("SelectV2", &[is_negative, flipped, bits]))
}

/// A count that is negative or too large shifts every bit out, where TensorFlow clamps it.
fn shift(draft: &mut Draft, kind: &str, dtype: DType, x: Edge, count: Edge) -> Result<Edge> {
    let pairs = [[DType::I8, DType::U8], [DType::I16, DType::U16], [DType::I32, DType::U32], [DType::I64, DType::U64]];
    let [signed, unsigned] =
        *pairs.iter().find(|pair| pair.contains(&dtype)).context("only integers can be shifted")?;
    let (zero, most) = (draft.number(dtype, 0.0)?, draft.number(dtype, (8 * dtype.width() - 1) as f64)?);
    let bounds = [draft.op("GreaterEqual", &[count, zero]), draft.op("LessEqual", &[count, most])];
    let is_in_range = draft.op("LogicalAnd", &bounds);
    let count = draft.op("SelectV2", &[is_in_range, count, most]);
    let (op, through) = match kind {
        "shift_left" => ("LeftShift", dtype),
        "shift_right_logical" => ("RightShift", unsigned),
        _ => ("RightShift", signed),
    };
    let operands = [x, count].map(|operand| draft.with("Bitcast", &[operand], [("type", type_attr(through))]));
    let shifted = draft.op(op, &operands);
    let shifted = draft.with("Bitcast", &[shifted], [("type", type_attr(dtype))]);
    Ok(if kind == "shift_right_arithmetic" { shifted } else { draft.op("SelectV2", &[is_in_range, shifted, zero]) })
}
