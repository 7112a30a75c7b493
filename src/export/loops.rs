//! What the runtime's WHILE and LSTM need around them.

use anyhow::Result;

use crate::ir::{Builder, Dim, Graph, Op, Value, Values, tfl};
use crate::tensor::Tensor;

/// WHILE fails on a tensor with no elements, so each size that varies from trip to trip is carried one too large.
pub fn add_spare_rows(graph: Graph) -> Result<Graph> {
    let has_some = |op: &Op| matches!(op, Op::While(op) if varying_axes(op).iter().any(|axes| !axes.is_empty()));
    if !graph.nodes().iter().any(|node| has_some(&node.op)) {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| match &node.op {
        Op::While(op) if has_some(&node.op) => {
            let axes = varying_axes(op);
            let padded = |graph: &Graph, pads_outputs: bool| -> Result<_> {
                let mut b = Builder::default();
                let input = |(&input, axes): (&Value, &Vec<usize>)| {
                    let mut ty = graph[input].ty.clone();
                    axes.iter().for_each(|&axis| ty.shape[axis] = &ty.shape[axis] + 1);
                    if axes.is_empty() { b.input_like(&graph[input]) } else { b.input(ty) }
                };
                let inputs: Vec<Value> = graph.inputs.iter().zip(&axes).map(input).collect();
                b.set_origin(node.origin.clone());
                let arguments = change_each(&mut b, &inputs, &axes, drop_spare)?;
                let outputs =
                    b.replay(graph, &arguments, &mut |b, node, inputs| b.emit_all(node.op.clone(), inputs))?;
                let outputs =
                    if pads_outputs { change_each(&mut b, &outputs, &axes, add_spare)?.to_vec() } else { outputs };
                Ok(b.finish(outputs).into())
            };
            let op = tfl::While { condition: padded(&op.condition, false)?, body: padded(&op.body, true)? };
            let results = change_each(b, inputs, &axes, add_spare).and_then(|starts| b.emit_all(op, starts))?;
            change_each(b, &results, &axes, gather_past_spare)
        }
        op => b.emit_all(op.clone(), inputs),
    })
}

/// For each tensor that the loop carries.
fn varying_axes(op: &tfl::While) -> Vec<Vec<usize>> {
    let axes = |(&input, &output): (&Value, &Value)| {
        let (before, after) = (&op.body[input].shape, &op.body[output].shape);
        (0..before.len()).filter(|&axis| before[axis].known().is_none() && before[axis] != after[axis]).collect()
    };
    op.body.inputs.iter().zip(&op.body.outputs).map(axes).collect()
}

type Change = fn(&mut Builder, Value, usize) -> Result<Value>;

fn change_each(b: &mut Builder, values: &[Value], axes: &[Vec<usize>], change: Change) -> Result<Values> {
    values.iter().zip(axes).map(|(&x, axes)| axes.iter().try_fold(x, |x, &axis| change(b, x, axis))).collect()
}

/// The spare row comes first.
fn add_spare(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let rank = b[x].rank();
    let size = |at: usize| if at == axis { b.ints([1]) } else { b.size_of(x, &[at]) };
    let sizes: Vec<Value> = (0..rank).map(size).collect::<Result<_>>()?;
    let (shape, zero) = (b.concat(&sizes, 0)?, b.constant(Tensor::zeros(b[x].dtype, &[])?));
    let spare = b.emit(tfl::Fill {}, [shape, zero])?;
    if b[x].shape[axis] == Dim::Known(0) { Ok(spare) } else { b.concat(&[spare, x], axis) }
}

fn drop_spare(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.narrow(x, axis, 1, -1)
}

/// Python's runtime cannot read an empty output of SLICE, but can read one of GATHER.
fn gather_past_spare(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let (one, end) = (b.int(1)?, b.size_of(x, &[axis]).and_then(|size| b.reshape(size, &[]))?);
    let places = b.emit(tfl::Range {}, [one, end, one])?;
    b.emit(tfl::Gather { axis: axis as i32, batch_dims: 0 }, [x, places])
}

/// An LSTM leaves its last state in two tensors. Each gets a FILL of its own, which clears it on every call.
pub fn clear_lstm_states(graph: Graph) -> Result<Graph> {
    if !graph.nodes().iter().any(|node| matches!(node.op, Op::SequenceLstm(_))) {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| {
        let mut inputs = inputs.to_vec();
        if let Op::SequenceLstm(op) = &node.op {
            let sizes = [b.size_of(inputs[0], &[usize::from(op.time_major)])?, b.size_of(inputs[1], &[0])?];
            let operands = [b.concat(&sizes, 0)?, b.constant(Tensor::scalar(0f32))];
            for state in &mut inputs[tfl::SequenceLstm::STATES] {
                *state = b.emit_as_is(tfl::Fill {}, &operands)?[0];
            }
        }
        super::fit::copy(b, node, &inputs)
    })
}
