//! Normalizations by a computed mean and variance, brought to the form `(x - mean) * rsqrt(..) * scale + shift`.
//! That is the shortest, and leaves the scale and shift next to the weights that follow.

use super::matching::Product;
use super::rewriter::{Rewriter, Site};
use crate::ir::{Op, Value, tfl};

fn is_inverse_deviation(r: &Rewriter, value: Value) -> bool {
    r.plain_producer(value, |op| matches!(op, Op::Rsqrt(_))).is_some()
}

/// `value` as an inverse deviation times a constant.
fn scaled_inverse_deviation(r: &Rewriter, value: Value) -> Option<(Value, Value)> {
    let &[inverse, scale] = &r.plain_producer(value, |op| matches!(op, Op::Mul(_)))?.inputs[..] else { return None };
    (is_inverse_deviation(r, inverse) && r[scale].constant.is_some()).then_some((inverse, scale))
}

/// Whether `value` is `(x - mean) * rsqrt(..)`, whose elements are of the order of 1.
pub fn is_normalized(r: &Rewriter, value: Value) -> bool {
    r.plain_producer(value, |op| matches!(op, Op::Mul(_))).is_some_and(|node| {
        let centered = r.plain_producer(node.inputs[0], |op| matches!(op, Op::Sub(_)));
        is_inverse_deviation(r, node.inputs[1]) && centered.is_some_and(|node| is_mean(r, node.inputs[1]))
    })
}

fn is_mean(r: &Rewriter, value: Value) -> bool {
    r.plain_producer(value, |op| matches!(op, Op::Mean(_))).is_some()
}

/// x * k + (shift - mean * k) => (x - mean) * k + shift.
///
/// The mean must be that of x: for another, an infinite k would give an infinity where the model gives NaN.
pub fn subtract_mean_first(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Add(tfl::Add { activation }), true) = (site.op, r[site.output].dtype.is_float()) else { return None };
    let parts = |(scaled, rest): (Value, Value)| {
        let &[x, k] = &r.sole_plain_producer(scaled, |op| matches!(op, Op::Mul(_)))?.inputs[..] else { return None };
        let (offset, sign, shift) =
            match r.sole_plain_producer(rest, |_| true).map(|node| (&node.op, &node.inputs[..]))? {
                (Op::Sub(_), &[shift, offset]) if r[shift].constant.is_some() => (offset, 1.0, Some(shift)),
                (Op::Add(_), &[offset, shift]) if r[shift].constant.is_some() => (offset, -1.0, Some(shift)),
                _ => (rest, -1.0, None),
            };
        let Product { coefficient, factors } = r.product_of(offset);
        let (&[mean, other], true) = (&factors[..], coefficient == sign) else { return None };
        let is_own_mean = r.plain_producer(mean, |op| matches!(op, Op::Mean(_)))?.inputs[0] == x;
        (other == k && is_own_mean).then_some((x, mean, k, shift))
    };
    let (x, mean, k, shift) =
        [(site.inputs[0], site.inputs[1]), (site.inputs[1], site.inputs[0])].into_iter().find_map(parts)?;
    let centered = r.emit(tfl::Sub::default(), [x, mean])?;
    let Some(shift) = shift else { return r.emit(tfl::Mul { activation: *activation }, [centered, k]) };
    let scaled = r.emit(tfl::Mul::default(), [centered, k])?;
    r.emit(site.op.clone(), [scaled, shift])
}

/// (x - mean) * (rsqrt(..) * scale) => (x - mean) * rsqrt(..) * scale.
pub fn scale_last(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Mul(_), &[centered, k]) = (site.op, site.inputs) else { return None };
    r.plain_producer(centered, |op| matches!(op, Op::Sub(_)))
        .filter(|node| is_mean(r, node.inputs[1]) && r.uses(k) <= 1)?;
    let (inverse, scale) = scaled_inverse_deviation(r, k)?;
    let normalized = r.emit(tfl::Mul::default(), [centered, inverse])?;
    r.emit(site.op.clone(), [normalized, scale])
}
