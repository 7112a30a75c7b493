//! Writes out short loops and LSTMs step by step, since the GPU runs neither.

use anyhow::Result;

use super::views::{shape, view};
use crate::ir::{Activation, Builder, Effect, Graph, Node, Op, Value, Values, tfl};
use crate::runtimes::Target;
use crate::tensor::{DType, Tensor};

const MOST_STEPS: usize = 64;
/// For one loop, with the loops inside it.
const MOST_NODES: usize = 8192;

pub fn unroll(graph: Graph, target: &Target) -> Result<Graph> {
    let is_unrollable = |node: &Node| matches!(node.op, Op::While(_) | Op::SequenceLstm(_) | Op::DynamicUpdateSlice(_));
    if !graph.nodes().iter().any(is_unrollable) {
        return Ok(graph);
    }
    let unrolled = graph.rebuilt(&mut |b, node, inputs| emit(b, node, inputs, &mut { MOST_NODES }))?;
    crate::optimize::optimize_graph(unrolled, target)
}

/// Loops are given up once `budget` nodes have been emitted.
fn emit(b: &mut Builder, node: &Node, inputs: &[Value], budget: &mut usize) -> Result<Values> {
    *budget = budget.saturating_sub(1);
    let is_fixed = node.op.effect() == Effect::Pure && inputs.iter().all(|&input| b[input].fixed_shape().is_some());
    let outputs = match &node.op {
        _ if !is_fixed => None,
        // A step that fails, as on an index out of range, is left to fail when the loop runs.
        Op::While(op) => steps_of_loop(b, op, inputs, budget).ok().flatten(),
        Op::If(op) => (b[inputs[0]].int().map(|condition| if condition == 0 { &op.otherwise } else { &op.then }))
            .map(|branch| inline(b, branch, &inputs[1..], budget))
            .transpose()?,
        Op::SequenceLstm(op) => steps_of_lstm(b, op, inputs)?.map(|output| vec![output]),
        Op::DynamicUpdateSlice(_) => written_rows(b, inputs)?.map(|output| vec![output]),
        _ => None,
    };
    b.set_origin(node.origin.clone());
    outputs.map_or_else(|| b.emit_all(node.op.clone(), inputs), |outputs| Ok(outputs.into()))
}

fn inline(b: &mut Builder, graph: &Graph, arguments: &[Value], budget: &mut usize) -> Result<Vec<Value>> {
    b.replay(graph, arguments, &mut |b, node, inputs| emit(b, node, inputs, budget))
}

/// `None` if the number of steps is large, or depends on the data. Nothing reads the steps that were tried then.
fn steps_of_loop(b: &mut Builder, op: &tfl::While, inputs: &[Value], budget: &mut usize) -> Result<Option<Vec<Value>>> {
    let mut carried = inputs.to_vec();
    if carried.iter().all(|&value| b[value].dtype != DType::F32) {
        return Ok(None);
    }
    for _ in 0..=MOST_STEPS {
        let condition = inline(b, &op.condition, &carried, budget)?;
        match condition.first().and_then(|&condition| b[condition].int()) {
            Some(0) => return Ok(Some(carried)),
            Some(_) if *budget > 0 => carried = inline(b, &op.body, &carried, budget)?,
            _ => break,
        }
    }
    Ok(None)
}

/// A write of whole rows at a constant place is a join. A list that is filled row by row becomes a single one.
fn written_rows(b: &mut Builder, inputs: &[Value]) -> Result<Option<Value>> {
    let (x, update, Some(starts)) = (inputs[0], inputs[1], b[inputs[2]].ints()) else { return Ok(None) };
    let (sizes, written) = (shape(b, x)?, shape(b, update)?);
    let partial: Vec<usize> = (0..sizes.len()).filter(|&axis| sizes[axis] != written[axis]).collect();
    let ([axis], DType::F32) = (&partial[..], b[x].dtype) else { return Ok(partial.is_empty().then_some(update)) };
    let (axis, count) = (*axis, written[*axis] as i64);
    let start = starts[axis].clamp(0, sizes[axis] as i64 - count);
    let join = b.producer(x).filter(|node| matches!(&node.op, Op::Concatenation(join) if join.axis == axis as i32));
    let join = join.filter(|node| node.inputs.len() <= MOST_STEPS);
    let (mut sides, mut offset) = ([Vec::new(), Vec::new()], 0);
    for part in join.map_or_else(|| vec![x], |node| node.inputs.to_vec()) {
        let size = b.required_size(part, axis)? as i64;
        for (side, (from, to)) in sides.iter_mut().zip([(0, start - offset), (start + count - offset, size)]) {
            match (from.max(0), to.min(size)) {
                (0, to) if to == size => side.push(part),
                (from, to) if from < to => side.push(b.narrow(part, axis, from, to - from)?),
                _ => {}
            }
        }
        offset += size;
    }
    b.concat(&sides.join(&update), axis).map(Some)
}

fn steps_of_lstm(b: &mut Builder, op: &tfl::SequenceLstm, inputs: &[Value]) -> Result<Option<Value>> {
    use tfl::SequenceLstm as Lstm;
    let (sizes, time) = (shape(b, inputs[0])?, usize::from(!op.time_major));
    let (steps, batch, units) = (sizes[time], sizes[1 - time], b.required_size(inputs[1], 0)?);
    let is_plain = op.activation == Activation::Tanh && op.cell_clip == 0.0;
    if !is_plain || !(1..=MOST_STEPS).contains(&steps) {
        return Ok(None);
    }
    let [from_input, from_state, bias] =
        [Lstm::INPUT_WEIGHTS, Lstm::STATE_WEIGHTS, Lstm::BIASES].map(|operands| b.concat(&inputs[operands], 0));
    let (layer, from_state) = (tfl::FullyConnected { keep_num_dims: true, ..Default::default() }, from_state?);
    let driven = b.emit(layer.clone(), [inputs[0], from_input?, bias?])?;
    // Each step keeps the time axis, since the GPU slices nothing of a lower rank.
    let state_shape = if op.time_major { [1, batch, units] } else { [batch, 1, units] };
    let [output, cell] = [0, 1].map(|at| match inputs[Lstm::STATES.start + at] {
        Value::ABSENT => Ok(b.constant(Tensor::zeros(DType::F32, &state_shape)?)),
        state => view(b, state, &state_shape),
    });
    let (mut output, mut cell, mut outputs) = (output?, cell?, Vec::new());
    for step in 0..steps {
        let own = b.narrow(driven, time, step as i64, 1)?;
        let fed_back = b.emit(layer.clone(), [output, from_state, Value::ABSENT])?;
        [output, cell] = b.formulas([own, fed_back, cell], |[own, fed_back, cell]| {
            let all = own + fed_back;
            let [input, forget, candidate, output] =
                [0, 1, 2, 3].map(|gate| all.then(|b, all| b.narrow(all, 2, gate * units as i64, units as i64)));
            let [input, forget, output] = [input, forget, output].map(|gate| gate.apply(tfl::Logistic {}));
            let cell = forget * cell + input * candidate.tanh();
            [output * cell.tanh(), cell]
        })?;
        outputs.push(output);
    }
    b.concat(&outputs, time).map(Some)
}
