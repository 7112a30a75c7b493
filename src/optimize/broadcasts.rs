//! Explicit broadcasts, left to the operators that broadcast by themselves.

use super::matching::replacing;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{ANY, op, pattern};
use crate::ir::{Class, Dim, Op, Value, broadcast_shapes, tfl};
use crate::kernels;

/// The smaller tensor that `value` only repeats.
fn repeated(r: &mut Rewriter, value: Value) -> Option<Value> {
    if let Some(constant) = r[value].constant.as_ref().filter(|constant| constant.len() > 1) {
        constant.uniform()?;
        let first = kernels::slice(&constant.tensor().reshaped(&[constant.len()]).ok()?, &[0], &[1]).ok()?;
        return Some(r.builder.constant(first.reshaped(&[]).ok()?));
    }
    if let Some([x]) = pattern!(|x| op!(BroadcastTo(x)).or(op!(Fill(ANY, x)))).find(r, value) {
        return Some(x);
    }
    let [x] = pattern!(|x| op!(Tile(x))).find(r, value)?;
    r[x].shape.iter().zip(&r[value].shape).all(|(from, to)| from == to || *from == Dim::ONE).then_some(x)
}

/// op(broadcast(x), y) => op(x, y), where the result keeps its shape.
pub fn absorb(r: &mut Rewriter, site: &Site) -> Option<Value> {
    // A matrix product broadcasts all but the last two axes.
    let kept_axes = match site.op {
        Op::BatchMatMul(_) => 2,
        op if op.spec().class == Class::Elementwise
            && (2..=3).contains(&site.inputs.len())
            && op.spec().arity.end() <= &3 =>
        {
            0
        }
        _ => return None,
    };
    (0..site.inputs.len()).find_map(|at| {
        let inputs = replacing(site.inputs, at, repeated(r, site.inputs[at])?);
        let split = |value: Value| r[value].shape.split_at_checked(r[value].rank().checked_sub(kept_axes)?);
        let leading = inputs.iter().try_fold(Vec::new(), |all, &input| broadcast_shapes(&all, split(input)?.0).ok())?;
        let is_same = split(inputs[at])?.1 == split(site.inputs[at])?.1 && leading == split(site.output)?.0;
        is_same.then(|| r.emit(site.op.clone(), inputs))?
    })
}

/// op(broadcast(x), scalars) => broadcast(op(x, scalars)), which computes less and may then be absorbed.
pub fn postpone(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let at = site
        .inputs
        .iter()
        .position(|&input| r[input].rank() > 0)
        .filter(|_| site.op.spec().class == Class::Elementwise)?;
    let broadcast = pattern!(|x, shape| op!(BroadcastTo(x, shape)).or(op!(Fill(shape, x))).sole());
    let [x, shape] = broadcast.find(r, site.inputs[at])?;
    if site.inputs[at + 1..].iter().any(|&other| r[other].rank() > 0) {
        return None;
    }
    let small = r.emit(site.op.clone(), replacing(site.inputs, at, x))?;
    if r[small].rank() == 0 {
        r.emit(tfl::Fill {}, [shape, small])
    } else {
        r.emit(tfl::BroadcastTo {}, [small, shape])
    }
}
