//! The fused LSTM, without peepholes, projection or layer normalization.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::{Activation, float_type, semantics, tfl};
use crate::ir::{Facts, Type};
use crate::kernels::{self, Binary, Epilogue, Unary};
use crate::tensor::Tensor;

/// Where the operands stand. Each group of four is for the input, forget, cell and output gates.
impl tfl::SequenceLstm {
    pub const OPERANDS: usize = 24;
    pub const INPUT_WEIGHTS: Range<usize> = 1..5;
    pub const STATE_WEIGHTS: Range<usize> = 5..9;
    pub const MATRICES: Range<usize> = 1..9;
    pub const BIASES: Range<usize> = 12..16;
    /// The output and the cell before the first step, or absent for zeros. The runtime overwrites these two tensors.
    pub const STATES: Range<usize> = 18..20;

    /// Runs the operator. `feed_back` is shown each step's output and cell, and gives what the next step reads.
    pub fn run_with(&self, inputs: &[Tensor], feed_back: FeedBack) -> Result<Tensor> {
        sequence(self, inputs, feed_back)
    }
}

type FeedBack<'a> = &'a mut dyn FnMut(&Tensor, &Tensor) -> Result<Tensor>;

fn sequence_type(op: &tfl::SequenceLstm, inputs: &[&Facts]) -> Result<Type> {
    let (x, [units, depth]) = (float_type(inputs[0])?, inputs[1].dims()?);
    let [first, second, features] = x.dims()?;
    features.unify(depth)?;
    let batch = if op.time_major { second } else { first };
    for state in inputs[tfl::SequenceLstm::STATES].iter().filter(|state| state.rank() != 1) {
        state.unify(&x.with_shape([batch.clone(), units.clone()]))?;
    }
    Ok(x.with_shape([first, second, units].map(Clone::clone)))
}

fn sequence(op: &tfl::SequenceLstm, inputs: &[Tensor], feed_back: FeedBack) -> Result<Tensor> {
    use tfl::SequenceLstm as Lstm;
    let extras = [9..12, 16..18, 20..inputs.len()].into_iter().flatten().any(|at| !inputs[at].is_empty());
    let is_plain = !extras && op.activation == Activation::Tanh;
    ensure!(is_plain, "only an LSTM with tanh and no peepholes, projection or normalization is supported");
    let joined = |operands: Range<usize>| kernels::concat(&inputs[operands], 0);
    let (from_input, from_state, bias) =
        (joined(Lstm::INPUT_WEIGHTS)?, joined(Lstm::STATE_WEIGHTS)?, joined(Lstm::BIASES)?);
    let product = |x: &Tensor, weights| kernels::matmul(x, weights, [false, true], &Epilogue::default());
    let (add, mul) =
        (|a: &_, b: &_| kernels::binary(Binary::Add, a, b), |a: &_, b: &_| kernels::binary(Binary::Mul, a, b));
    let (sigmoid, tanh) = (|x: &_| kernels::unary(Unary::Sigmoid, x), |x: &_| kernels::unary(Unary::Tanh, x));
    let (time, [first, second, _]) = (i64::from(!op.time_major), inputs[0].dims()?);
    let zeros = Tensor::zeros(bias.dtype(), &[if op.time_major { second } else { first }, from_state.dims::<2>()?[1]])?;
    let [mut output, mut cell] = [0, 1]
        .map(|at| Some(&inputs[Lstm::STATES.start + at]).filter(|state| state.rank() != 1).unwrap_or(&zeros).clone());
    let mut outputs = Vec::new();
    for driven in kernels::unstack(&add(&product(&inputs[0], &from_input)?, &bias)?, time)? {
        let gates = kernels::split_evenly(&add(&driven, &product(&output, &from_state)?)?, 1, 4)?;
        cell = add(&mul(&sigmoid(&gates[1])?, &cell)?, &mul(&sigmoid(&gates[0])?, &tanh(&gates[2])?)?)?;
        if op.cell_clip > 0.0 {
            cell = kernels::unary(Unary::Clamp(-op.cell_clip, op.cell_clip), &cell)?;
        }
        let result = mul(&sigmoid(&gates[3])?, &tanh(&cell)?)?;
        output = feed_back(&result, &cell)?;
        outputs.push(result);
    }
    match outputs[..] {
        [] => Tensor::zeros(output.dtype(), &[first, second, output.dims::<2>()?[1]]),
        _ => kernels::stack(&outputs, time),
    }
}

semantics! {
    SequenceLstm(op, inputs) { infer: sequence_type(op, inputs)?, run: sequence(op, inputs, &mut |output, _| Ok(output.clone()))? }
}
