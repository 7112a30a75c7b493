//! Operators that do nothing, and the one spelling that other rules look for.
//!
//! Arithmetic is not reassociated here: formulas such as `(1 + x) - 1` rely on their rounding.

use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{is_plain, op, pattern};
use crate::ir::{Class, Dim, Op, Value, tfl};
use crate::tensor::DType;

/// op(x) => x, for operators that can only keep the type by keeping everything.
pub fn drop_no_op(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let x = *site.inputs.get(site.op.spec().first_data())?;
    let keeps_all = match site.op {
        Op::Tile(_) | Op::BroadcastTo(_) | Op::Slice(_) | Op::Split(_) | Op::SplitV(_) | Op::Cast(_) => true,
        Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_) | Op::ResizeBilinear(_) => true,
        Op::StridedSlice(op) => op.new_axis_mask == 0 && r[site.inputs[3]].uniform() == Some(1.0),
        Op::Concatenation(_) => site.inputs.len() == 1,
        op => op.is_reshape() || op.spec().class == Class::Reduces,
    };
    (keeps_all && r[x].ty == r[site.output].ty).then_some(x)
}

/// x * 1, x + 0 and their kin => x. Empty parts leave a concatenation, and a constant condition picks its side.
pub fn drop_neutral_operand(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let x = match (site.op, site.inputs) {
        (Op::Add(_) | Op::Sub(_) | Op::LogicalOr(_), &[x, other]) if r[other].uniform() == Some(0.0) => x,
        (Op::Mul(_) | Op::Div(_) | Op::Pow(_) | Op::LogicalAnd(_), &[x, other]) if r[other].uniform() == Some(1.0) => x,
        (Op::Maximum(_), &[x, other]) if r[other].uniform() == Some(f64::NEG_INFINITY) => x,
        (Op::SelectV2(_), &[condition, yes, no]) => {
            if r[condition].uniform()? != 0.0 {
                yes
            } else {
                no
            }
        }
        (Op::Concatenation(op), parts) => {
            let axis = op.axis.rem_euclid(r[site.output].rank() as i32) as usize;
            let filled: Vec<Value> =
                parts.iter().copied().filter(|&part| r[part].shape[axis] != Dim::Known(0)).collect();
            return (filled.len() < parts.len()).then(|| r.emit(op.clone(), filled))?;
        }
        _ => return None,
    };
    (is_plain(site.op) && r.same_shape(x, site.output)).then_some(x)
}

fn holds_exactly(wide: DType, narrow: DType) -> bool {
    match (wide.integer_range(), narrow.integer_range(), wide.epsilon()) {
        (Some(wide), Some(narrow), _) => wide.0 <= narrow.0 && narrow.1 <= wide.1,
        (None, Some(narrow), Some(epsilon)) => narrow.1 as f64 <= 1.0 / epsilon,
        _ => wide.is_float() && narrow.is_float() && wide.width() > narrow.width(),
    }
}

/// cast(cast(x, wider)) => cast(x), where the second cast goes back or at least changes no value.
pub fn drop_round_trip_cast(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [x, between] = pattern!(|x, between| op!(Cast(op!(Cast(x)).named(between)))).find(r, site)?;
    let from = r[x].dtype;
    let to = r[site.output].dtype;
    let exact = holds_exactly(r[between].dtype, from) && (to == from || holds_exactly(to, from));
    exact.then(|| r.emit(tfl::Cast { from, to }, [x]))?
}

/// c + x => x + c, and x - c => x + -c.
pub fn put_constant_last(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let &[a, b] = site.inputs else { return None };
    match site.op {
        Op::Add(_) | Op::Mul(_) | Op::Maximum(_) | Op::Minimum(_) | Op::LogicalAnd(_) | Op::LogicalOr(_)
            if r[a].constant.is_some() && r[b].constant.is_none() =>
        {
            r.emit(site.op.clone(), [b, a])
        }
        Op::Sub(op) if r[b].constant.is_some() && r[b].dtype.is_float() => {
            let negated = r.emit(tfl::Neg {}, [b])?;
            r.emit(tfl::Add { activation: op.activation }, [a, negated])
        }
        _ => None,
    }
}

/// Swaps an operator for a simpler one that gives the same bits.
pub fn use_simpler_operator(r: &mut Rewriter, site: &Site) -> Option<Value> {
    match (site.op, site.inputs) {
        (Op::Pow(_), &[x, power])
            if r[x].dtype.is_float() && r[power].uniform() == Some(2.0) && r.same_shape(x, site.output) =>
        {
            r.emit(tfl::Square {}, [x])
        }
        (Op::PadV2(_), &[x, edges, value]) if r[value].uniform() == Some(0.0) => r.emit(tfl::Pad {}, [x, edges]),
        (Op::Pack(_) | Op::Unpack(_), &[x]) => r.reshaped(x, &r[site.output].ty.clone()),
        _ => None,
    }
}
