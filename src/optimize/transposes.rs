//! Transposes sink toward the outputs until they meet and cancel.

use rustc_hash::FxHashMap;

use super::matching::replacing;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{op, pattern};
use crate::ir::{Class, Dim, Op, Value, matrix_swap, tfl};
use crate::kernels::{axis_mask, inverse_permutation, permutation};

impl Rewriter<'_> {
    /// What `value` is a transpose of, and the order.
    fn transpose_behind(&self, value: Value) -> Option<(Value, Vec<usize>)> {
        let [x, order] = pattern!(|x, order| op!(Transpose(x, order))).find(self, value)?;
        Some((x, permutation(&self[order].ints()?, self[value].rank()).ok()?))
    }

    pub fn transposed(&mut self, x: Value, order: &[usize]) -> Option<Value> {
        let order = self.builder.ints(order.iter().copied()).ok()?;
        self.emit(tfl::Transpose {}, [x, order])
    }
}

/// Two transposes => one. One that moves only axes of size 1 => a reshape, or nothing.
pub fn merge(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (x, order) = matches!(site.op, Op::Transpose(_)).then(|| r.transpose_behind(site.output))??;
    if let Some((x, first)) = r.transpose_behind(x) {
        return r.transposed(x, &order.iter().map(|&axis| first[axis]).collect::<Vec<_>>());
    }
    let keeps_order = order.iter().filter(|&&axis| r[x].shape[axis] != Dim::ONE).is_sorted();
    keeps_order.then(|| r.reshaped(x, &r[site.output].ty.clone()))?
}

/// matmul(a, swap(b)) => matmul(a, b) with the flag flipped. That for `a` is set only if the delegate takes it.
pub fn absorb_into_product(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let Op::BatchMatMul(op) = site.op else { return None };
    (0..2).find_map(|at| {
        let (x, _) = r.transpose_behind(site.inputs[at]).filter(|(_, order)| *order == matrix_swap(order.len()))?;
        let flipped = tfl::BatchMatMul { adj_x: op.adj_x != (at == 0), adj_y: op.adj_y != (at == 1) };
        let operands = replacing(site.inputs, at, x);
        if at == 0 && flipped.adj_x {
            let product = r.builder.emit(flipped.clone(), &operands).ok()?;
            r.target.delegate(r, r.producer(product)?)?;
        }
        r.emit(flipped, operands)
    })
}

/// op(transpose(x)) => transpose(op(x)), where that adds no transpose.
pub fn sink(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let spec = site.op.spec();
    let mut own_uses = FxHashMap::<Value, u32>::default();
    for &input in site.inputs.iter().filter(|&&input| r.transpose_behind(input).is_some()) {
        *own_uses.entry(input).or_default() += 1;
    }
    let is_last_use = |input: &&Value| own_uses.get(input).is_some_and(|&own| r.uses(**input) <= own);
    let (x, order) = r.transpose_behind(*site.inputs.iter().find(is_last_use)?)?;
    let is_first = r.transpose_behind(site.inputs[0]).is_some_and(|first| first.0 == x);
    let inner = match site.op {
        Op::Prelu(_) => return None,
        op if spec.class == Class::Elementwise && r[site.output].rank() == order.len() => {
            let inputs = untransposed(r, site.inputs, &order)?;
            r.emit(op.clone(), inputs)?
        }
        Op::Concatenation(op) => {
            let (axis, inputs) =
                (order[op.axis.rem_euclid(order.len() as i32) as usize], untransposed(r, site.inputs, &order)?);
            r.emit(tfl::Concatenation { axis: axis as i32, ..op.clone() }, inputs)?
        }
        Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_) if is_first => {
            let edges = r[site.inputs[1]].ints()?;
            let moved = inverse_permutation(&order).into_iter().flat_map(|axis| [edges[2 * axis], edges[2 * axis + 1]]);
            let edges = r.builder.int_array(&[order.len(), 2], moved).ok()?;
            r.emit(site.op.clone(), replacing(&replacing(site.inputs, 0, x), 1, edges))?
        }
        op if spec.class == Class::Reduces && is_first => {
            let reduced = axis_mask(&r[site.inputs[1]].ints()?, order.len()).ok()?;
            let axes_where =
                |wanted: bool| order.iter().zip(&reduced).filter(move |axis| *axis.1 == wanted).map(|axis| *axis.0);
            let axes = r.builder.ints(axes_where(true)).ok()?;
            let inner = r.emit(op.clone(), [x, axes])?;
            if r[inner].rank() < order.len() {
                let rest: Vec<usize> =
                    axes_where(false).map(|axis| axes_where(false).filter(|&other| other < axis).count()).collect();
                return r.transposed(inner, &rest);
            }
            inner
        }
        _ => return None,
    };
    r.transposed(inner, &order)
}

/// Each operand as it is before a transpose by `order`, if that costs nothing.
fn untransposed(r: &mut Rewriter, inputs: &[Value], order: &[usize]) -> Option<Vec<Value>> {
    let undo = |&input: &Value| match r.transpose_behind(input) {
        Some((x, own)) if own == order => Some(x),
        _ if r[input].rank() == 0 => Some(input),
        _ if r[input].constant.is_some() => {
            let full = r.builder.expand_to_rank(input, order.len()).ok()?;
            r.transposed(full, &inverse_permutation(order))
        }
        _ => None,
    };
    inputs.iter().map(undo).collect()
}
