//! What the runtime's WHILE and LSTM need around them.

use anyhow::Result;

use crate::ir::{Builder, Dim, Graph, Name, Op, Part, Subgraph, Value, Values, tfl};
use crate::runtimes::{Fault, Target};
use crate::tensor::{DType, Tensor};

/// One more position along an axis of a tensor that a loop carries.
#[derive(Clone, Copy, PartialEq)]
enum Spare {
    /// WHILE fails on a tensor that grows from or shrinks to nothing. The body takes this one off and puts it back.
    First(usize),
    /// A write to a list with no rows fails even if the loop never runs. The body does not notice this row.
    LastRow,
    /// The same as `First(0)`, for a body that only adds rows, and so need not take it off.
    FirstRow,
}

impl Spare {
    fn axis(self) -> usize {
        if let Self::First(axis) = self { axis } else { 0 }
    }

    fn add(self, b: &mut Builder, x: Value) -> Result<Value> {
        let (axis, rank) = (self.axis(), b[x].rank());
        let size = |at: usize| if at == axis { b.ints([1]) } else { b.size_of(x, &[at]) };
        let sizes: Vec<Value> = (0..rank).map(size).collect::<Result<_>>()?;
        let (shape, zero) = (b.concat(&sizes, 0)?, b.constant(Tensor::zeros(b[x].dtype, &[])?));
        let spare = b.emit(tfl::Fill {}, [shape, zero])?;
        match self {
            _ if b[x].shape[axis] == Dim::Known(0) => Ok(spare),
            Self::First(_) | Self::FirstRow => b.concat(&[spare, x], axis),
            Self::LastRow => b.concat(&[x, spare], axis),
        }
    }

    /// GATHER does not have [`Fault::UnreadableWhenEmpty`].
    fn remove(self, b: &mut Builder, x: Value) -> Result<Value> {
        let (one, size) = (b.int(1)?, b.length(x, self.axis())?);
        let bounds = if self == Self::LastRow { [b.int(0)?, b.sub(size, one)?, one] } else { [one, size, one] };
        let places = b.emit(tfl::Range {}, bounds)?;
        b.gather(x, places, self.axis())
    }
}

/// For each tensor that a loop carries.
fn spares(op: &Op) -> Option<(&tfl::While, Vec<Vec<Spare>>)> {
    let Op::While(op @ tfl::While { condition, body }) = op else { return None };
    let (tested, read) = (condition.use_counts(), body.use_counts());
    let of_slot = |slot: usize| {
        let (input, output) = (body.inputs[slot], body.outputs[slot]);
        let open = (0..body[input].rank()).filter(|&axis| body[input].shape[axis].known().is_none());
        let is_read_once =
            [read[input.index()], read[output.index()], tested[condition.inputs[slot].index()]] == [1, 1, 0];
        let change = body.producer(output).filter(|node| is_read_once && node.inputs.first() == Some(&input));
        let spare =
            |axis: usize| match (change.map(|node| &node.op), body[input].shape[axis] == body[output].shape[axis]) {
                (Some(Op::DynamicUpdateSlice(_)), true) if axis == 0 => Some(Spare::LastRow),
                (_, true) => None,
                (Some(Op::Concatenation(op)), false) if axis == 0 && op.axis == 0 => Some(Spare::FirstRow),
                (_, false) => Some(Spare::First(axis)),
            };
        // No spelling joins strings.
        open.filter_map(spare).filter(|_| body[input].dtype != DType::Str).collect()
    };
    let spares: Vec<Vec<Spare>> = (0..body.inputs.len()).map(of_slot).collect();
    spares.iter().any(|spares| !spares.is_empty()).then_some((op, spares))
}

fn change_each(
    b: &mut Builder,
    values: &[Value],
    spares: &[Vec<Spare>],
    change: fn(Spare, &mut Builder, Value) -> Result<Value>,
) -> Result<Values> {
    values.iter().zip(spares).map(|(&x, spares)| spares.iter().try_fold(x, |x, &spare| change(spare, b, x))).collect()
}

/// A loop's condition or body, for tensors that have their spares.
fn taking_spares(graph: &Graph, part: Part, spares: &[Vec<Spare>], origin: &Name) -> Result<Subgraph> {
    let mut b = Builder::default();
    let input = |(&input, spares): (&Value, &Vec<Spare>)| {
        let mut ty = graph[input].ty.clone();
        spares.iter().for_each(|spare| ty.shape[spare.axis()] = &ty.shape[spare.axis()] + 1);
        if spares.is_empty() { b.input_like(&graph[input]) } else { b.input(ty) }
    };
    let inputs: Vec<Value> = graph.inputs.iter().zip(spares).map(input).collect();
    b.set_origin(origin.clone());
    let arguments = change_each(&mut b, &inputs, spares, |spare, b, x| match spare {
        Spare::First(axis) => b.narrow(x, axis, 1, -1),
        Spare::LastRow | Spare::FirstRow => Ok(x),
    })?;
    let mut outputs = b.replay(graph, &arguments, &mut |b, node, inputs| b.emit_all(node.op.clone(), inputs))?;
    if part == Part::LoopBody {
        let put_back =
            |spare: Spare, b: &mut Builder, x| if let Spare::First(_) = spare { spare.add(b, x) } else { Ok(x) };
        outputs = change_each(&mut b, &outputs, spares, put_back)?.to_vec();
    }
    Ok(b.finish(outputs).into())
}

/// Keeps the tensors that loops carry from being empty.
pub fn add_spares(graph: Graph, target: &Target) -> Result<Graph> {
    if !graph
        .nodes()
        .iter()
        .any(|node| spares(&node.op).is_some() && target.has_fault(&node.op, Fault::FailsToCarryEmpty))
    {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| {
        let Some((op, spares)) = spares(&node.op) else { return b.emit_all(node.op.clone(), inputs) };
        let condition = taking_spares(&op.condition, Part::LoopCondition, &spares, &node.origin)?;
        let body = taking_spares(&op.body, Part::LoopBody, &spares, &node.origin)?;
        let starts = change_each(b, inputs, &spares, Spare::add)?;
        let results = b.emit_all(tfl::While { condition, body }, starts)?;
        change_each(b, &results, &spares, Spare::remove)
    })
}

/// An LSTM leaves its last state in two tensors. Each gets a FILL of its own, which clears it on every call.
pub fn clear_lstm_states(graph: Graph, target: &Target) -> Result<Graph> {
    if !graph
        .nodes()
        .iter()
        .any(|node| matches!(node.op, Op::SequenceLstm(_)) && target.has_fault(&node.op, Fault::KeepsState))
    {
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
