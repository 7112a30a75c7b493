//! Lowers the rank that an operator sees, by merging axes around it.

use std::ops::Range;

use anyhow::Result;

use super::one;
use super::search::Misfit;
use crate::ir::{Builder, Class, Dim, Op, Value, Values, broadcast_shapes, tfl};
use crate::runtimes::Objection;

pub fn at_a_lower_rank(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Objection::Rank(_) = misfit.objection else { return Ok(None) };
    Ok(rewrite(b, misfit.op, misfit.inputs, misfit.target.max_rank(misfit.op))?.map(one))
}

/// `None` if the operator has no form of lower rank.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value], max_rank: usize) -> Result<Option<Value>> {
    let (x, rank) = (inputs[0], b[inputs[0]].rank());
    Ok(Some(match (op, inputs) {
        _ if op.spec().class == Class::Elementwise => broadcasting(b, op, inputs, 0, max_rank)?,
        (Op::BatchMatMul(_), _) => broadcasting(b, op, inputs, 2, max_rank)?,
        (Op::Select(_), &[_, yes, no]) => {
            let condition = b.append_axes(x, b[yes].rank() - rank)?;
            b.select(condition, yes, no)?
        }
        (Op::Transpose(_), &[_, order]) => {
            let order = b.required_constant(order, "permutation")?.to_ints()?;
            transpose(b, x, &crate::kernels::permutation(&order, rank)?, max_rank)?
        }
        (Op::StridedSlice(slice), _) if slice.ellipsis_mask != 0 || slice.new_axis_mask != 0 => return Ok(None),
        (Op::Slice(_) | Op::StridedSlice(_) | Op::Pad(_) | Op::PadV2(_), _) => {
            a_few_axes_at_a_time(b, op, inputs, max_rank)?
        }
        (Op::Squeeze(squeeze), _) => {
            let named = squeeze.axes.iter().map(|&axis| axis.into()).collect::<Vec<i64>>();
            let dropped = crate::kernels::axis_mask(&named, rank)?;
            let stays = |axis: &usize| if named.is_empty() { b[x].shape[*axis] != Dim::ONE } else { !dropped[*axis] };
            let groups: Vec<Vec<usize>> = (0..rank).filter(stays).map(|axis| vec![axis]).collect();
            regrouped(b, x, x, &groups)?
        }
        (Op::SparseToDense(_), &[_, shape, values, default]) => {
            let count = b.with_ints(tfl::ReduceProd { keep_dims: true }, shape, [0])?;
            let places = b.flat_positions(x, shape)?;
            let flat = b.emit(op.clone(), [places, count, values, default])?;
            reshaped(b, flat, &[shape])?
        }
        (Op::L2Normalization(_), _) => {
            let (lines, shape) = (regrouped(b, x, x, &[(0..rank - 1).collect(), vec![rank - 1]])?, b.shape_of(x)?);
            let normalized = b.emit(op.clone(), [lines])?;
            reshaped(b, normalized, &[shape])?
        }
        _ => return Ok(None),
    }))
}

/// Reshapes to the sizes in some vectors. No pass follows to tidy up, so this skips a reshape just before, and
/// leaves a lone open size to the runtime.
pub fn reshaped(b: &mut Builder, x: Value, sizes: &[Value]) -> Result<Value> {
    let x = b.producer(x).filter(|node| matches!(node.op, Op::Reshape(_))).map_or(x, |node| node.inputs[0]);
    let result = b.reshape_to(x, sizes)?;
    match b[result].reshape_sizes() {
        _ if b[result].ty == b[x].ty => Ok(x),
        Some(sizes) => b.reshape(x, &sizes),
        None => Ok(result),
    }
}

/// Reshapes `x` to one axis for each group of the axes of `like`.
pub fn regrouped(b: &mut Builder, x: Value, like: Value, groups: &[Vec<usize>]) -> Result<Value> {
    let sizes: Vec<Value> = groups.iter().map(|axes| b.size_of(like, axes)).collect::<Result<_>>()?;
    reshaped(b, x, &sizes)
}

/// An operator whose operands broadcast together, but for their last `kept` axes.
fn broadcasting(b: &mut Builder, op: &Op, inputs: &[Value], kept: usize, max_rank: usize) -> Result<Value> {
    let outer: Vec<Vec<Dim>> = inputs.iter().map(|&x| b[x].shape[..b[x].rank() - kept].to_vec()).collect();
    let whole = outer.iter().try_fold(Vec::new(), |whole, shape| broadcast_shapes(&whole, shape))?;
    let mut target = b.sizes_of(inputs[0], 0..outer[0].len())?;
    for (&x, shape) in inputs.iter().zip(&outer).skip(1).filter(|(_, shape)| !shape.is_empty()) {
        let sizes = b.sizes_of(x, 0..shape.len())?;
        target = if b[target].sizes() == [0] { sizes } else { b.emit(tfl::BroadcastArgs {}, [target, sizes])? };
    }
    // Neighbouring axes merge if each operand surely spans both, or is surely stretched along both.
    let own_axis = |shape: &[Dim], axis: usize| (axis + shape.len()).checked_sub(whole.len());
    let spans = |axis: usize| -> Option<Vec<bool>> {
        let dims = outer.iter().map(|shape| own_axis(shape, axis).map_or(&Dim::ONE, |own| &shape[own]));
        dims.map(|dim| (*dim == whole[axis] || *dim == Dim::ONE).then(|| *dim != Dim::ONE)).collect()
    };
    let axes: Vec<usize> = (0..whole.len()).filter(|&axis| whole[axis] != Dim::ONE).collect();
    let groups: Vec<&[usize]> = axes.chunk_by(|&a, &b| spans(a).is_some() && spans(a) == spans(b)).collect();
    let mut operands = Vec::new();
    for (&x, shape) in inputs.iter().zip(&outer) {
        let (x, mut own): (Value, Vec<Vec<usize>>) = if shape.iter().all(|dim| *dim == Dim::ONE) {
            (x, Vec::new())
        } else if groups.len() + kept <= max_rank {
            (x, groups.iter().map(|group| group.iter().filter_map(|&axis| own_axis(shape, axis)).collect()).collect())
        } else {
            let last = b.sizes_of(x, shape.len()..shape.len() + kept)?;
            let full = if kept == 0 { target } else { b.concat(&[target, last], 0)? };
            let stretched = if *shape == whole { x } else { b.emit(tfl::BroadcastTo {}, [x, full])? };
            (stretched, vec![(0..whole.len()).collect()])
        };
        own.extend((b[x].rank() - kept..b[x].rank()).map(|axis| vec![axis]));
        operands.push(regrouped(b, x, x, &own)?);
    }
    let result = b.emit(op.clone(), operands)?;
    let last = b.sizes_of(result, b[result].rank() - kept..b[result].rank())?;
    reshaped(b, result, &[target, last][..1 + kept.min(1)])
}

/// Axes that stay neighbours move as one. If too many remain, each step brings one of them to its place.
fn transpose(b: &mut Builder, x: Value, order: &[usize], max_rank: usize) -> Result<Value> {
    let mut present: Vec<usize> = (0..order.len()).filter(|&axis| b[x].shape[axis] != Dim::ONE).collect();
    let wanted: Vec<usize> = order.iter().copied().filter(|axis| present.contains(axis)).collect();
    let place = |axis: &usize| wanted.iter().position(|wanted| wanted == axis).unwrap_or(0);
    let mut result = x;
    while present != wanted {
        let mut groups: Vec<Vec<usize>> = present.chunk_by(|a, b| place(a) + 1 == place(b)).map(Vec::from).collect();
        let mut step: Vec<usize> = (0..groups.len()).collect();
        step.sort_by_key(|&at| place(&groups[at][0]));
        if groups.len() > max_rank {
            let settled = (0..).find(|&at| step[at] != at).unwrap_or(0);
            let next = step[settled];
            groups = [0..settled, settled..next, next..next + 1, next + 1..step.len()]
                .map(|run| groups[run].concat())
                .into();
            step = vec![0, 2, 1, 3];
        }
        let view = regrouped(b, result, x, &groups)?;
        result = b.transpose(view, &step)?;
        present = step.iter().flat_map(|&at| groups[at].clone()).collect();
    }
    regrouped(b, result, x, &order.iter().map(|&axis| vec![axis]).collect::<Vec<_>>())
}

/// A slice or a pad treats each axis by itself. A step sees a few, with all before and all after them merged.
fn a_few_axes_at_a_time(b: &mut Builder, op: &Op, inputs: &[Value], max_rank: usize) -> Result<Value> {
    let (mut x, count, width) = (inputs[0], b.required_size(inputs[1], 0)?, max_rank - 2);
    // What each operand holds for an axis that is left whole.
    let neutral: &[&[i64]] = match op {
        Op::Slice(_) => &[&[0], &[-1]],
        Op::StridedSlice(_) => &[&[0], &[0], &[1]],
        _ => &[&[0, 0]],
    };
    // The last axes go first, so that a dropped one does not renumber those still to come.
    for start in (0..count).step_by(width).rev() {
        let (axes, rank) = (start..count.min(start + width), b[x].rank());
        let mut groups: Vec<Vec<usize>> = axes.clone().map(|axis| vec![axis]).collect();
        groups.insert(0, (0..start).collect());
        groups.push((axes.end..rank).collect());
        let mut operands = inputs.to_vec();
        operands[0] = regrouped(b, x, x, &groups)?;
        for (operand, &entry) in operands[1..].iter_mut().zip(neutral) {
            let entry = b.int_array(&[1, entry.len()][..b[*operand].rank()], entry.iter().copied())?;
            let entry = b.cast(entry, b[*operand].dtype)?;
            let own = b.narrow(*operand, 0, start as i64, axes.len() as i64)?;
            *operand = b.concat(&[entry, own, entry], 0)?;
        }
        let step = b.emit(with_masks_of(op, &axes), &operands)?;
        if !matches!(op, Op::StridedSlice(_)) && b[step].ty == b[operands[0]].ty {
            continue;
        }
        let middle = 1..b[step].rank() - 1;
        let sizes = [b.sizes_of(x, 0..start)?, b.sizes_of(step, middle)?, b.sizes_of(x, axes.end..rank)?];
        let sizes: Vec<Value> = sizes.into_iter().filter(|&part| b[part].sizes() != [0]).collect();
        x = reshaped(b, step, &sizes)?;
    }
    Ok(x)
}

/// The operator for `axes`, with a whole axis on each side.
fn with_masks_of(op: &Op, axes: &Range<usize>) -> Op {
    let Op::StridedSlice(slice) = op else { return op.clone() };
    let part = |mask: i32| (mask >> axes.start & ((1 << axes.len()) - 1)) << 1;
    let sides = 1 | 2 << axes.len();
    let (begin_mask, end_mask) = (part(slice.begin_mask) | sides, part(slice.end_mask) | sides);
    tfl::StridedSlice { begin_mask, end_mask, shrink_mask: part(slice.shrink_mask), ..Default::default() }.into()
}
