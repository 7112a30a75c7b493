//! The recurrent cells that TensorFlow 1 computes in one op.

use anyhow::Result;

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Binary, Epilogue, Unary, binary, unary};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::Tensor;

/// `[x, state] * weights + bias`, cut into `N` gates.
fn eval_gates<const N: usize>([x, state, weights, bias]: [&Tensor; 4]) -> Result<[Tensor; N]> {
    let both = kernels::concat(&[x.clone(), state.clone()], 1)?;
    let sums = kernels::matmul(&both, weights, [false; 2], &Epilogue::new(bias, None)?)?;
    let gates = kernels::split_evenly(&sums, 1, N)?;
    Ok(std::array::from_fn(|at| gates[at].clone()))
}

fn lower_gates<const N: usize>(b: &mut Builder, [x, state, weights, bias]: [Value; 4]) -> Result<[Value; N]> {
    b[x].dims::<2>()?;
    let both = b.concat(&[x, state], 1)?;
    let sums = b.formula([both, weights, bias], |[both, weights, bias]| {
        both.combine(tfl::BatchMatMul::default(), weights) + bias
    })?;
    let axis = b.int(1)?;
    let gates = if N == 1 { [sums][..].into() } else { b.emit_all(tfl::Split { count: N as i32 }, [axis, sums])? };
    Ok(std::array::from_fn(|at| gates[at]))
}

fn sigmoid(x: Term) -> Term {
    x.apply(tfl::Logistic {})
}

fn eval_gru([x, state, gate_weights, weights, gate_bias, bias]: &[Tensor; 6]) -> Result<[Tensor; 4]> {
    let [reset, update] = eval_gates([x, state, gate_weights, gate_bias])?;
    let (reset, update) = (unary(Unary::Sigmoid, &reset)?, unary(Unary::Sigmoid, &update)?);
    let [candidate] = eval_gates([x, &binary(Binary::Mul, state, &reset)?, weights, bias])?;
    let candidate = unary(Unary::Tanh, &candidate)?;
    let kept = binary(Binary::Mul, &update, &binary(Binary::Sub, state, &candidate)?)?;
    let state = binary(Binary::Add, &kept, &candidate)?;
    Ok([reset, update, candidate, state])
}

fn lower_gru(b: &mut Builder, [x, state, gate_weights, weights, gate_bias, bias]: [Value; 6]) -> Result<[Value; 4]> {
    let [reset, update] = lower_gates(b, [x, state, gate_weights, gate_bias])?;
    b.formulas([state, reset, update], |[state, reset, update]| {
        let (reset, update) = (sigmoid(reset), sigmoid(update));
        let candidate =
            (state * reset).then(|b, seen| lower_gates(b, [x, seen, weights, bias]).map(|[sum]| sum)).tanh();
        [reset, update, candidate, update * (state - candidate) + candidate]
    })
}

struct Lstm {
    forget_bias: f64,
    /// The limit on the cell, if it is positive.
    clip: f32,
    peepholes: bool,
    /// Where the input, candidate, forget and output gates stand in the weights.
    order: [usize; 4],
}

/// Where the cell and the hidden state stand among the outputs.
const CELL: usize = 1;
const HIDDEN: usize = 6;

impl Lstm {
    fn read(attrs: &mut Attrs, second_version: bool) -> Result<Self> {
        let (forget_bias, clip, order) =
            if second_version { (0f32, 0.0, [0, 2, 1, 3]) } else { (1.0, 3.0, [0, 1, 2, 3]) };
        Ok(Self {
            forget_bias: attrs.or("forget_bias", forget_bias)?.into(),
            clip: attrs.or("cell_clip", clip)?,
            peepholes: attrs.or("use_peephole", false)?,
            order,
        })
    }

    fn eval_step(&self, [x, cell, hidden, weights, peepholes @ .., bias]: &[Tensor; 8]) -> Result<[Tensor; 7]> {
        let sums = eval_gates::<4>([x, hidden, weights, bias])?;
        let [input, candidate, forget, output] = self.order.map(|at| &sums[at]);
        let gate = |sum: &Tensor, cell: &Tensor, peephole: &Tensor| match self.peepholes {
            true => unary(Unary::Sigmoid, &binary(Binary::Add, sum, &binary(Binary::Mul, cell, peephole)?)?),
            false => unary(Unary::Sigmoid, sum),
        };
        let forget = gate(&kernels::map_floats(forget, &|sum| sum + self.forget_bias)?, cell, &peepholes[1])?;
        let (input, candidate) = (gate(input, cell, &peepholes[0])?, unary(Unary::Tanh, candidate)?);
        let cell =
            binary(Binary::Add, &binary(Binary::Mul, &candidate, &input)?, &binary(Binary::Mul, cell, &forget)?)?;
        let cell = if self.clip > 0.0 { unary(Unary::Clamp(-self.clip, self.clip), &cell)? } else { cell };
        let (output, squashed) = (gate(output, &cell, &peepholes[2])?, unary(Unary::Tanh, &cell)?);
        let hidden = binary(Binary::Mul, &squashed, &output)?;
        Ok([input, cell, forget, output, candidate, squashed, hidden])
    }

    fn lower_step(
        &self,
        b: &mut Builder,
        [x, cell, hidden, weights, peepholes @ .., bias]: [Value; 8],
    ) -> Result<[Value; 7]> {
        let sums = lower_gates::<4>(b, [x, hidden, weights, bias])?;
        let ([input, candidate, forget, output], clip) = (self.order.map(|at| sums[at]), f64::from(self.clip));
        b.formulas([cell, input, candidate, forget, output], |[cell, input, candidate, forget, output]| {
            let gate = |sum, cell: Term<'_>, peephole: usize| {
                let cell = cell.value();
                let peep = |b: &mut Builder, sum| b.mul(cell, peepholes[peephole]).and_then(|seen| b.add(sum, seen));
                sigmoid(if self.peepholes { Term::then(sum, peep) } else { sum })
            };
            let (input, forget, candidate) =
                (gate(input, cell, 0), gate(forget + self.forget_bias, cell, 1), candidate.tanh());
            let cell = candidate * input + cell * forget;
            let cell = if clip > 0.0 { cell.clamp(-clip, clip) } else { cell };
            let output = gate(output, cell, 2);
            [input, cell, forget, output, candidate, cell.tanh(), cell.tanh() * output]
        })
    }

    /// Steps from `length` on give zeros.
    fn eval_sequence(&self, [length, step @ ..]: &[Tensor; 9]) -> Result<Vec<Tensor>> {
        let (rows, length, mut step) = (kernels::unstack(&step[0], 0)?, length.to_int()?, step.clone());
        let mut history: [Vec<Tensor>; 7] = Default::default();
        for (time, row) in (0..).zip(rows) {
            step[0] = row;
            let outputs = self.eval_step(&step)?;
            (step[1], step[2]) = (outputs[CELL].clone(), outputs[HIDDEN].clone());
            for (all, output) in history.iter_mut().zip(outputs) {
                all.push(if time < length { output } else { Tensor::zeros(output.dtype(), output.shape())? });
            }
        }
        history.iter().map(|all| kernels::stack(all, 0)).collect()
    }

    /// A loop that carries the time, the two states and a list for each output, and then the operands that it only reads.
    fn lower_sequence(&self, b: &mut Builder, [length, step @ ..]: [Value; 9]) -> Result<Vec<Value>> {
        const LISTS: std::ops::Range<usize> = 3..10;
        let [x, cell, hidden, ..] = step;
        let (steps, length) = (b.size_of(x, &[0])?, b.as_int32(length)?);
        let limit = b.minimum(steps, length).and_then(|limit| b.reshape(limit, &[]))?;
        let shape = b.shape_of(cell).and_then(|sizes| b.concat(&[steps, sizes], 0))?;
        let list = b.number(cell, 0.0).and_then(|zero| b.emit(tfl::Fill {}, [shape, zero]))?;
        let read = [&[limit, x], &step[3..]].concat();
        let mut operands = [vec![b.int(0)?, cell, hidden], vec![list; LISTS.len()]].concat();
        operands.extend(read.iter().filter(|&&value| b[value].constant.is_none()));

        let mut body = Builder::default();
        body.set_origin(b.origin().clone());
        let mut carried: Vec<Value> =
            operands[..LISTS.end].iter().map(|&start| body.input(b[start].ty.clone())).collect();
        let mut capture = |&value: &Value| match &b[value].constant {
            Some(constant) => body.constant(constant.clone()),
            None => body.input_like(&b[value]),
        };
        let read: Vec<Value> = read.iter().map(&mut capture).collect();
        let (time, mut condition) = (carried[0], body.clone());
        let holds = condition.emit(tfl::Less {}, [time, read[0]])?;
        let row = body.emit(tfl::Gather::default(), [read[1], time])?;
        let outputs =
            self.lower_step(&mut body, [row, carried[1], carried[2], read[2], read[3], read[4], read[5], read[6]])?;
        let starts = [body.reshape(time, &[1])?, body.ints([0, 0])?];
        let starts = body.concat(&starts, 0)?;
        for (list, output) in carried[LISTS].iter_mut().zip(outputs) {
            let row = body.expand_dims(output, 0)?;
            *list = body.emit(tfl::DynamicUpdateSlice {}, [*list, row, starts])?;
        }
        carried[..3].copy_from_slice(&[
            body.with_number(tfl::Add::default(), time, 1.0)?,
            outputs[CELL],
            outputs[HIDDEN],
        ]);
        carried.extend(&body.inputs[LISTS.end..]);
        let op = tfl::While { condition: condition.finish(vec![holds]).into(), body: body.finish(carried).into() };
        Ok(b.emit_all(op, operands)?[LISTS].to_vec())
    }
}

pub fn ops() -> Vec<TfOp> {
    const LSTM_OUTPUTS: &[&str] = &["i", "cs", "f", "o", "ci", "co", "h"];
    let sequence = |name, second_version| {
        TfOp::with(name, move |attrs| Lstm::read(attrs, second_version), Lstm::eval_sequence, Lstm::lower_sequence)
    };
    vec![
        TfOp::plain("GRUBlockCell", eval_gru, lower_gru).outputs(&["r", "u", "c", "h"]),
        TfOp::with("LSTMBlockCell", |attrs| Lstm::read(attrs, false), Lstm::eval_step, Lstm::lower_step)
            .outputs(LSTM_OUTPUTS),
        sequence("BlockLSTM", false).outputs(LSTM_OUTPUTS),
        sequence("BlockLSTMV2", true).outputs(LSTM_OUTPUTS),
    ]
}
