//! Runs an operator whose tensors do not fit the GPU's buffers, a half at a time.

use anyhow::{Context as _, Result};

use super::call::Call;
use super::held::Held;
use crate::ir::{Class, Op};
use crate::kernels::{self, View};

/// An axis of the result along which the work is independent, and the matching axis of each operand that has one.
fn cut(call: &Call) -> Option<(usize, Vec<Option<usize>>)> {
    let (shape, count) = (call.shape(), call.operands.len());
    let first_axis_before = |end: usize| shape[..shape.len().saturating_sub(end)].iter().position(|&size| size > 1);
    let only_first = |axis: usize| (axis, (0..count).map(|at| (at == 0).then_some(axis)).collect());
    let broadcasting = |axis: usize| {
        let own = |operand: &Held| {
            (operand.shape().len() + axis).checked_sub(shape.len()).filter(|&own| operand.shape()[own] > 1)
        };
        (axis, call.operands.iter().map(own).collect())
    };
    match call.op {
        Op::FullyConnected(_) if call.operands[1].len() > call.gpu.capacity => {
            let by_output = (0..count).map(|at| (at > 0 && call.operands[at].len() > 0).then_some(0));
            Some((shape.len() - 1, by_output.collect())).filter(|_| shape[shape.len() - 1] > 1)
        }
        Op::FullyConnected(_) | Op::Softmax(_) | Op::LogSoftmax(_) if call.operands[0].shape().len() == shape.len() => {
            first_axis_before(1).map(only_first)
        }
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::AveragePool2D(_) | Op::MaxPool2D(_) | Op::ResizeBilinear(_) => {
            first_axis_before(3).map(only_first)
        }
        Op::BatchMatMul(_) => first_axis_before(2).map(broadcasting),
        op if op.spec().class == Class::Elementwise => first_axis_before(0).map(broadcasting),
        _ => None,
    }
}

/// The halves meet on the host.
pub fn in_halves(mut call: Call) -> Result<Held> {
    let (axis, operand_axes) = cut(&call).context("the tensors are too large for the GPU")?;
    let (size, mut halves) = (call.shape()[axis], Vec::new());
    for (start, count) in [(0, size / 2), (size / 2, size - size / 2)] {
        let (mut operands, mut constant) = (call.operands.to_vec(), call.constant.to_vec());
        for (at, axis) in operand_axes.iter().enumerate().filter_map(|(at, axis)| Some((at, (*axis)?))) {
            let whole = call.tensor(at)?;
            let mut view = View::of(whole.shape());
            view.narrow(axis, start as isize, count, 1);
            // A copy is at a new address each time, so keeping it would never pay.
            constant[at] &= view.as_range().is_some();
            operands[at] = view.collect(&whole, &view.shape())?.into();
        }
        let half = Call {
            gpu: call.gpu,
            weights: call.weights,
            operands: &operands,
            constant: &constant,
            results: Vec::new(),
            ..call
        };
        halves.push(half.run()?[0].tensor(call.gpu)?);
    }
    Ok(kernels::concat(&halves, axis as i64)?.into())
}
