//! Comparisons, tests and selections.

use anyhow::{Result, ensure};

use crate::ir::{self, Builder, Value, tfl};
use crate::kernels::{self, Binary, Comparison, Unary};
use crate::legalize::{TfOp, operands};
use crate::tensor::Tensor;

fn comparison(name: &'static str, meaning: Comparison, operator: impl Into<ir::Op>) -> TfOp {
    TfOp::direct(name, move |inputs| operands(inputs).and_then(|[a, b]| kernels::compare(meaning, a, b)), operator)
}

fn test_each(x: &Tensor, holds: impl Fn(f64) -> bool) -> Result<Tensor> {
    Ok(Tensor::new(x.shape(), x.to_floats()?.into_iter().map(holds).collect()))
}

/// A condition that is a vector picks whole rows.
fn eval_select([condition, yes, no]: &[Tensor; 3]) -> Result<Tensor> {
    let suits = condition.shape() == yes.shape() || condition.rank() <= 1 && yes.shape().starts_with(condition.shape());
    ensure!(suits && yes.shape() == no.shape(), "{condition} cannot select between {yes} and {no}");
    let mut shape = condition.shape().to_vec();
    shape.resize(yes.rank(), 1);
    kernels::select(&condition.reshaped(&shape)?, yes, no)
}

fn lower_select(b: &mut Builder, [condition, yes, no]: [Value; 3]) -> Result<Value> {
    let (ty, rank) = (b[yes].unify(&b[no])?, b[condition].rank());
    ensure!(rank <= ty.rank().min(1) || rank == ty.rank(), "{} cannot select from {ty}", b[condition].ty);
    let condition = b.append_axes(condition, if rank == 1 { ty.rank() - 1 } else { 0 })?;
    b.select(condition, yes, no)
}

pub fn ops() -> Vec<TfOp> {
    // Shapes that do not broadcast are an error here, even where TensorFlow would call them unequal.
    const SHAPE_ERROR: &[&str] = &["incompatible_shape_error"];
    vec![
        comparison("Equal", Comparison::Equal, tfl::Equal {}).ignoring(SHAPE_ERROR),
        comparison("NotEqual", Comparison::NotEqual, tfl::NotEqual {}).ignoring(SHAPE_ERROR),
        comparison("Less", Comparison::Less, tfl::Less {}),
        comparison("LessEqual", Comparison::LessEqual, tfl::LessEqual {}),
        comparison("Greater", Comparison::Greater, tfl::Greater {}),
        comparison("GreaterEqual", Comparison::GreaterEqual, tfl::GreaterEqual {}),
        TfOp::with(
            "ApproximateEqual",
            // TensorFlow documents "less than", but its kernel also takes a gap of just the tolerance.
            |attrs| attrs.or("tolerance", 1e-5f32).map(f64::from),
            |&tolerance, [x, y]| test_each(&kernels::binary(Binary::Sub, x, y)?, |gap| gap.abs() <= tolerance),
            |&tolerance, b, [x, y]| {
                b.require_floats(x, "operand")?;
                b.formula([x, y], |[x, y]| (x - y).abs().at_most(tolerance))
            },
        ),
        TfOp::plain("IsNan", |[x]| test_each(x, f64::is_nan), |b, [x]| b.emit(tfl::NotEqual {}, [x, x])),
        TfOp::plain(
            "IsInf",
            |[x]| test_each(x, f64::is_infinite),
            |b, [x]| b.formula([x], |[x]| x.abs().equals(f64::INFINITY)),
        ),
        TfOp::plain(
            "IsFinite",
            |[x]| test_each(x, f64::is_finite),
            |b, [x]| b.formula([x], |[x]| x.abs().less(f64::INFINITY)),
        ),
        TfOp::unary("LogicalNot", Unary::Not, tfl::LogicalNot {}),
        TfOp::binary("LogicalAnd", Binary::Min, tfl::LogicalAnd {}),
        TfOp::binary("LogicalOr", Binary::Max, tfl::LogicalOr {}),
        TfOp::plain("Select", eval_select, lower_select),
        TfOp::plain(
            "SelectV2",
            |[condition, yes, no]| kernels::select(condition, yes, no),
            |b, [condition, yes, no]| b.select(condition, yes, no),
        ),
    ]
}
