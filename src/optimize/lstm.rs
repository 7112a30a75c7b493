//! Turns a loop into UNIDIRECTIONAL_SEQUENCE_LSTM if that is what it computes, whichever library wrote it.
//!
//! The operator starts from zeros and does not give its last cell, so loops that need more stay loops.

use anyhow::Result;

use crate::ir::pattern::{ANY, Expr, is_plain, op, pattern, reshape};
use crate::ir::tfl::SequenceLstm;
use crate::ir::{Activation, Builder, Dim, Effect, Graph, Node, Op, Value, Values, tfl};
use crate::kernels::{self, Binary};
use crate::tensor::{DType, Tensor, axis_index};

/// How far back the sum that feeds a gate is followed.
const MOST_DEPTH: usize = 8;

pub fn fuse(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    graph.rebuilt(&mut |b, node, inputs| {
        let is_used: Vec<bool> = node.outputs.iter().map(|output| uses[output.index()] > 0).collect();
        let found = match &node.op {
            Op::While(op) if op.body.effect() == Effect::Pure => {
                Loop { op, outer: b, starts: inputs }.as_lstm(&is_used)
            }
            _ => None,
        };
        match found {
            Some(lstm) => lstm.emit(b),
            None => b.emit_all(node.op.clone(), inputs),
        }
    })
}

/// What a result of the loop is.
#[derive(Clone, Copy, PartialEq)]
enum Gives {
    Nothing,
    Sequence,
    LastOutput,
    /// The last output, as the only row of a list.
    LastRow,
    Steps,
}

struct Lstm {
    /// Time is its first axis.
    input: Value,
    gates: Vec<Gate>,
    results: Vec<Gives>,
}

/// `input * from_input' + output * from_state' + bias`.
struct Gate {
    from_input: Option<Tensor>,
    from_state: Option<Tensor>,
    bias: Tensor,
}

struct Loop<'a> {
    op: &'a tfl::While,
    outer: &'a Graph,
    starts: &'a [Value],
}

/// What the gates of one cell have been seen to read.
struct Reads {
    units: usize,
    /// The slot that holds the whole input.
    input: Option<usize>,
    state: Value,
}

fn reshaped(x: Expr) -> Expr {
    x.behind(reshape(ANY), MOST_DEPTH)
}

fn are_zeros(graph: &Graph, value: Value) -> bool {
    let filled = pattern!(|filler| op!(Fill(ANY, filler)).or(op!(BroadcastTo | Tile(filler))).or(filler));
    filled.ways(graph, value).any(|[filler]| graph[filler].uniform() == Some(0.0))
}

impl Loop<'_> {
    fn slot(&self, input: Value) -> Option<usize> {
        self.op.body.inputs.iter().position(|&own| own == input)
    }

    fn is_invariant(&self, slot: usize) -> bool {
        self.op.body.inputs[slot] == self.op.body.outputs[slot]
    }

    /// Whether a slot holds 0, 1, 2 and so on.
    fn counts(&self, slot: usize) -> bool {
        let body: &Graph = &self.op.body;
        let adds_one = |[old, step]: [Value; 2]| old == body.inputs[slot] && body[step].int() == Some(1);
        self.outer[self.starts[slot]].int() == Some(0)
            && body[body.inputs[slot]].rank() == 0
            && pattern!(|old, step| (old + step).either_way()).ways(body, body.outputs[slot]).any(adds_one)
    }

    fn is_time(&self, value: Value) -> bool {
        self.slot(value).is_some_and(|slot| self.counts(slot))
    }

    /// The bounds that a condition puts on the number of trips, if it does nothing else.
    fn limits(&self, holds: Value, depth: usize) -> Option<Vec<Dim>> {
        let test: &Graph = &self.op.condition;
        if let Some([a, b]) = pattern!(|a, b| a & b).find(test, holds) {
            return Some([self.limits(a, depth.checked_sub(1)?)?, self.limits(b, depth - 1)?].concat());
        }
        let [counter, limit] = pattern!(|counter, limit| counter.less(limit)).find(test, holds)?;
        let slot = |value: Value| test.inputs.iter().position(|&own| own == value);
        slot(counter).filter(|&slot| self.counts(slot))?;
        let limit = match slot(limit).filter(|&slot| self.is_invariant(slot)) {
            Some(slot) => &self.outer[self.starts[slot]],
            None => Some(&test[limit]).filter(|limit| limit.constant.is_some())?,
        };
        Some(vec![limit.elements().ok()?.pop()??])
    }

    fn as_lstm(&self, is_used: &[bool]) -> Option<Lstm> {
        let body: &Graph = &self.op.body;
        let (state, (gates, input)) = (0..self.starts.len()).find_map(|slot| Some((slot, self.cell(slot)?)))?;
        let (input, output) = (self.starts[input], body.outputs[state]);
        let [steps, batch, _] = self.outer[input].dims().ok()?;
        let limits = self.limits(self.op.condition.outputs[0], MOST_DEPTH)?;
        let runs_through = limits.contains(steps) && limits.iter().all(|limit| limit.is_at_least(steps));
        if !runs_through || self.outer[self.starts[state]].shape[0] != *batch || *steps == Dim::Known(0) {
            return None;
        }
        let gives = |slot: usize| match slot {
            _ if !is_used[slot] => Some(Gives::Nothing),
            _ if body.outputs[slot] == output => Some(Gives::LastOutput),
            _ if self.counts(slot) && body[body.inputs[slot]].dtype == DType::I32 => Some(Gives::Steps),
            _ => self.list_of(slot, output, steps),
        };
        Some(Lstm { input, gates, results: (0..self.starts.len()).map(gives).collect::<Option<_>>()? })
    }

    /// What a slot ends as, if each trip writes `output` to a row of it.
    fn list_of(&self, slot: usize, output: Value, steps: &Dim) -> Option<Gives> {
        let body: &Graph = &self.op.body;
        let update =
            pattern!(|rows, written, row, starts| op!(DynamicUpdateSlice(rows, reshaped(written).named(row), starts)));
        let [rows, _, row, starts] =
            update.ways(body, body.outputs[slot]).find(|&[_, written, ..]| written == output)?;
        let is_one_row = body[row].shape.split_first() == Some((&Dim::ONE, &body[output].shape[..]));
        let fills_row = is_one_row && body[rows].shape[1..] == body[output].shape[..];
        if rows != body.inputs[slot] || !fills_row {
            return None;
        }
        let length = &self.outer[self.starts[slot]].shape[0];
        if *length == Dim::ONE {
            return Some(Gives::LastRow);
        }
        // With whole rows, the other starts can only be zero.
        let mut firsts = pattern!(|first| op!(Concatenation(reshaped(first)))).ways(body, starts);
        (length == steps && firsts.any(|[first]| self.is_time(first))).then_some(Gives::Sequence)
    }

    /// The gates and the slot of the input, if `slot` holds the output of an LSTM cell that starts from zeros.
    fn cell(&self, slot: usize) -> Option<(Vec<Gate>, usize)> {
        let body: &Graph = &self.op.body;
        let step = pattern!(|input, forget, candidate, output, old, cell| {
            let gated = |gate: Expr, x: Expr| (gate.logistic() * x).either_way();
            gated(output, (gated(forget, old) + gated(input, candidate.tanh())).either_way().named(cell).tanh())
        });
        let (cell_slot, sums) = step.ways(body, body.outputs[slot]).find_map(|[sums @ .., old, cell]| {
            Some((self.slot(old).filter(|&slot| body.outputs[slot] == cell)?, sums))
        })?;
        let ty = &body[body.inputs[slot]].ty;
        let is_state = |slot: usize| are_zeros(self.outer, self.starts[slot]) && body[body.inputs[slot]].ty == *ty;
        let units = ty.dims::<2>().ok()?[1]
            .known()
            .filter(|_| ty.dtype == DType::F32 && is_state(slot) && is_state(cell_slot))?;
        let mut reads = Reads { units: units as usize, input: None, state: body.inputs[slot] };
        let gate = |sum: Value| {
            let is_whole = body[sum].shape.last() == ty.shape.last();
            self.gate(sum, 0, &mut reads, MOST_DEPTH)
                .filter(|gate| is_whole && gate.from_input.is_some() && gate.from_state.is_some())
        };
        let gates = sums.into_iter().map(gate).collect::<Option<_>>()?;
        Some((gates, reads.input?))
    }

    /// The columns of `sum` from `first` on, as weights.
    fn gate(&self, sum: Value, first: usize, reads: &mut Reads, depth: usize) -> Option<Gate> {
        let (body, depth) = (&self.op.body, depth.checked_sub(1)?);
        let part = |tensor: &Tensor| rows(&tensor.reshaped(&[tensor.len()]).ok()?, first, reads.units);
        if let Some(constant) = body[sum].tensor() {
            let bias = match constant.shape() {
                [] | [1] | [1, 1] => kernels::broadcast_to(&constant.reshaped(&[]).ok()?, &[reads.units]).ok(),
                [_] | [1, _] => part(constant),
                _ => None,
            };
            return Some(Gate { from_input: None, from_state: None, bias: bias? });
        }
        let node = body.producer(sum).filter(|node| is_plain(&node.op) && body[sum].rank() == 2)?;
        let width = |value: Value| body[value].shape.last()?.known().map(|size| size as usize);
        let along_columns = |axis: Value| axis_index(body[axis].int()?, 2).ok().filter(|&axis| axis == 1);
        match (&node.op, &node.inputs[..]) {
            (Op::Add(_), &[a, b]) if [a, b].iter().all(|&x| body[x].constant.is_some() || width(x) == width(sum)) => {
                self.gate(a, first, reads, depth)?.plus(self.gate(b, first, reads, depth)?)
            }
            (Op::Split(_), &[axis, whole]) | (Op::SplitV(_), &[whole, _, axis]) => {
                let before = node.outputs.iter().take_while(|&&output| output != sum).map(|&output| width(output));
                along_columns(axis)?;
                self.gate(whole, first + before.sum::<Option<usize>>()?, reads, depth)
            }
            (Op::FullyConnected(_), &[x, weights, ref bias @ ..]) => {
                let bias = match bias {
                    &[bias] if bias != Value::ABSENT => part(body[bias].tensor()?)?,
                    _ => Tensor::zeros(DType::F32, &[reads.units]).ok()?,
                };
                let weights = rows(body[weights].tensor()?, first, reads.units)?;
                let joins_columns =
                    |node: &&Node| matches!(&node.op, Op::Concatenation(op) if op.axis == 1 || op.axis == -1);
                let parts =
                    body.producer(x).filter(joins_columns).map_or(Values::from_slice(&[x]), |node| node.inputs.clone());
                let widths: Vec<i64> =
                    parts.iter().map(|&part| body[part].dims::<2>().ok()?[1].known()).collect::<Option<_>>()?;
                let mut terms = parts.into_iter().zip(kernels::split(&weights, 1, &widths).ok()?);
                terms.try_fold(Gate { from_input: None, from_state: None, bias }, |gate, (x, weights)| {
                    self.with_term(gate, x, weights, reads)
                })
            }
            _ => None,
        }
    }

    fn with_term(&self, mut gate: Gate, x: Value, weights: Tensor, reads: &mut Reads) -> Option<Gate> {
        let place = if x == reads.state {
            &mut gate.from_state
        } else {
            let row = pattern!(|all, at| op!(Gather { axis: 0, batch_dims: 0 }(all, at)));
            let [all, at] = row.find(&*self.op.body, x)?;
            let slot = self.slot(all).filter(|&slot| self.is_invariant(slot) && self.is_time(at))?;
            (*reads.input.get_or_insert(slot) == slot).then_some(&mut gate.from_input)?
        };
        place.replace(weights).is_none().then_some(gate)
    }
}

fn rows(x: &Tensor, first: usize, count: usize) -> Option<Tensor> {
    let rest = x.shape().first()?.checked_sub(first + count)?;
    kernels::split(x, 0, &[first, count, rest].map(|size| size as i64)).ok()?.into_iter().nth(1)
}

impl Gate {
    fn plus(self, other: Gate) -> Option<Gate> {
        let only = |a: Option<Tensor>, b: Option<Tensor>| (a.is_none() || b.is_none()).then(|| a.or(b));
        Some(Gate {
            from_input: only(self.from_input, other.from_input)?,
            from_state: only(self.from_state, other.from_state)?,
            bias: kernels::binary(Binary::Add, &self.bias, &other.bias).ok()?,
        })
    }
}

impl Lstm {
    fn emit(self, b: &mut Builder) -> Result<Values> {
        const SWAPPED: [usize; 3] = [1, 0, 2];
        let swaps = |&[_, order]: &[Value; 2]| b[order].ints().is_some_and(|order| order == [1, 0, 2]);
        let transposed = pattern!(|x, order| op!(Transpose(x, order))).find(&**b, self.input);
        let batch_major = transposed.filter(swaps).map(|[x, _]| x);
        let mut inputs = [Value::ABSENT; SequenceLstm::OPERANDS];
        inputs[0] = batch_major.unwrap_or(self.input);
        for (at, gate) in self.gates.into_iter().enumerate() {
            let places = [SequenceLstm::INPUT_WEIGHTS, SequenceLstm::STATE_WEIGHTS, SequenceLstm::BIASES];
            for (place, weights) in places.into_iter().zip([gate.from_input, gate.from_state, Some(gate.bias)]) {
                inputs[place.start + at] = weights.map_or(Value::ABSENT, |weights| b.constant(weights));
            }
        }
        let op = SequenceLstm { activation: Activation::Tanh, cell_clip: 0.0, time_major: batch_major.is_none() };
        let (time, outputs) = (usize::from(!op.time_major), b.emit(op, inputs)?);
        let result = |gives: Gives| match gives {
            Gives::Nothing => Ok(Value::ABSENT),
            Gives::Sequence if time == 0 => Ok(outputs),
            Gives::Sequence => b.transpose(outputs, &SWAPPED),
            _ => {
                let steps = b.length(outputs, time)?;
                let last = b.with_number(tfl::Sub::default(), steps, 1.0)?;
                let output = b.gather(outputs, last, time)?;
                match gives {
                    Gives::Steps => Ok(steps),
                    Gives::LastRow => b.expand_dims(output, 0),
                    _ => Ok(output),
                }
            }
        };
        self.results.into_iter().map(result).collect()
    }
}
