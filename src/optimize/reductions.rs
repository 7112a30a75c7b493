//! Means and softmaxes, recognized where they are spelt out with sums and maxima.

use super::matching::is_plain;
use super::rewriter::{Rewriter, Site};
use crate::ir::{Dim, Op, Value, tfl};
use crate::kernels::axis_mask;

/// sum(x) / count => MEAN. A sum over windows is an average pool times the count, which then cancels.
pub fn recognize_mean(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Div(_), &[total, divisor]) = (site.op, site.inputs) else { return None };
    let fits = is_plain(site.op) && r[total].dtype.is_float() && r.same_shape(total, site.output);
    let (node, divisor) = (r.sole_plain_producer(total, |_| fits)?.clone(), r[divisor].uniform()?);
    match (&node.op, &node.inputs[..]) {
        (&Op::Sum(tfl::Sum { keep_dims }), &[x, axes]) => {
            let summed = axis_mask(&r[axes].ints()?, r[x].rank()).ok()?;
            let count =
                Dim::product(r[x].shape.iter().zip(summed).filter_map(|(size, is_summed)| is_summed.then_some(size)));
            (divisor > 0.0 && count.known()? as f64 == divisor).then(|| r.emit(tfl::Mean { keep_dims }, [x, axes]))?
        }
        (Op::Mul(_), &[pooled, count]) if r[count].uniform() == Some(divisor) && divisor.is_normal() => {
            r.producer(pooled).filter(|node| matches!(node.op, Op::AveragePool2D(_)))?;
            r.same_shape(pooled, total).then_some(pooled)
        }
        _ => None,
    }
}

/// The operand of a reduction along its last axis, which is kept.
fn reduced_along_last(r: &Rewriter, value: Value, op: impl Into<Op>) -> Option<Value> {
    let op = op.into();
    let &[x, axis] = &r.producer(value).filter(|node| node.op == op)?.inputs[..] else { return None };
    [-1, r[x].rank() as i64 - 1].contains(&r[axis].int()?).then_some(x)
}

/// With y = x - max(x) along the last axis: exp(y) / sum(exp(y)) => SOFTMAX, and y - log(sum(exp(y))) => LOG_SOFTMAX.
pub fn recognize_softmax(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let operand = |value: Value, op: Op| Some(r.producer(value).filter(|node| node.op == op)?.inputs[0]);
    let exponents = |sum| reduced_along_last(r, sum, tfl::Sum { keep_dims: true });
    let (op, shifted): (Op, _) = match (site.op, site.inputs) {
        (Op::Div(_), &[powers, sum]) if exponents(sum)? == powers => {
            (tfl::Softmax { beta: 1.0 }.into(), operand(powers, tfl::Exp {}.into())?)
        }
        (Op::Sub(_), &[shifted, log]) => {
            let powers = exponents(operand(log, tfl::Log {}.into())?)?;
            (tfl::LogSoftmax {}.into(), operand(powers, tfl::Exp {}.into()).filter(|&own| own == shifted)?)
        }
        _ => return None,
    };
    let &[x, most] = &r.plain_producer(shifted, |op| matches!(op, Op::Sub(_)))?.inputs[..] else { return None };
    let fits = reduced_along_last(r, most, tfl::ReduceMax { keep_dims: true })? == x && r[x].dtype.is_float();
    (fits && is_plain(site.op) && r[x].rank() > 0).then(|| r.emit(op, [x]))?
}
