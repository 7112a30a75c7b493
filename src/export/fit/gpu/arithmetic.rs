//! Elementwise operators, reductions and normalizations, in the forms that the GPU takes.

use anyhow::Result;

use super::moves::{Run, picked, reversed};
use super::views::{along, copy, lifted, padded, shape, stretched, view};
use crate::export::fit::ranks;
use crate::ir::{Builder, Class, Op, Padding, Value, tfl};
use crate::kernels;
use crate::runtimes::GPU_MAX_RANK;
use crate::tensor::{DType, Tensor, axis_index};

/// The least length that the runtime's L2_NORMALIZATION divides by.
const LEAST_NORM: f64 = 1e-6;

/// `None` if no rewrite helps. `result` is the shape of the output.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value], result: &[usize]) -> Result<Option<Value>> {
    let (x, rank) = (inputs[0], b[inputs[0]].rank());
    let (sum, last) = (tfl::Sum { keep_dims: true }, [rank as i64 - 1]);
    Ok(Some(match (op, inputs) {
        (Op::AddN(_), _) => inputs[1..].iter().try_fold(x, |sum, &term| b.add(sum, term))?,
        (Op::ZerosLike(_), _) => b.full_like(x, 0.0)?,
        (Op::Relu0To1(_), _) => b.formula([x], |[x]| x.clamp(0.0, 1.0))?,
        (Op::LeakyRelu(leak), _) => b.formula([x], |[x]| x.relu() + x.min(0.0) * f64::from(leak.alpha))?,
        (Op::Prelu(_), &[_, slope]) => b.formula([x, slope], |[x, slope]| x.relu() + x.min(0.0) * slope)?,
        (Op::Select(_), _) => return ranks::rewrite(b, op, inputs, GPU_MAX_RANK),
        (Op::LogSoftmax(_), _) => b.formula([x], |[x]| {
            let shifted = x - x.with_ints(tfl::ReduceMax { keep_dims: true }, &last);
            shifted - shifted.exp().with_ints(sum, &last).log()
        })?,
        (Op::L2Normalization(_), _) => {
            b.formula([x], |[x]| x / x.square().with_ints(sum, &last).sqrt().max(LEAST_NORM))?
        }
        (Op::LocalResponseNormalization(norm), _) => local_response(b, norm, x)?,
        (Op::Softmax(softmax), _) if softmax.beta != 1.0 => {
            b.formula([x], |[x]| (x * f64::from(softmax.beta)).apply(tfl::Softmax { beta: 1.0 }))?
        }
        (Op::Softmax(_), _) if rank > 0 => along(b, x, rank - 1..rank, |b, x, _| b.emit(op.clone(), [x]))?,
        (Op::Cumsum(sums), &[_, axis]) => match b[axis].int() {
            Some(axis) => running_sum(b, sums, x, axis_index(axis, rank)?)?,
            None => return Ok(None),
        },
        (_, &[_, axes]) if op.spec().class == Class::Reduces => return reduction(b, op, x, axes),
        _ if op.spec().class == Class::Elementwise || matches!(op, Op::Atan2(_)) => {
            return elementwise(b, op, inputs, result);
        }
        _ => return Ok(None),
    }))
}

fn elementwise(b: &mut Builder, op: &Op, inputs: &[Value], result: &[usize]) -> Result<Option<Value>> {
    if result.len() > GPU_MAX_RANK {
        return ranks::rewrite(b, op, inputs, GPU_MAX_RANK);
    }
    let is_choice = matches!(op, Op::SelectV2(_));
    let mut operands = inputs.to_vec();
    match (op, inputs) {
        (_, [_]) | (Op::FakeQuant(_), _) => return Ok(None),
        (Op::Maximum(_) | Op::Minimum(_), &[x, y]) if x == y => return copy(b, x).map(Some),
        (Op::Add(_) | Op::Mul(_), _) => {}
        (_, &[x, y])
            if b[x].dtype == DType::I32
                && b[x].constant.is_some()
                && let Some(mirrored) = mirrored(op) =>
        {
            return b.emit(mirrored, [y, x]).map(Some);
        }
        (_, &[x, y]) if x == y => operands[1] = copy(b, x)?,
        _ => {}
    }
    let has_stored_batch =
        inputs.iter().any(|&x| b[x].constant.is_some() && b[x].rank() >= result.len().max(2) && b[x].sizes()[0] > 1);
    let whole = padded(result, 1, if is_choice || has_stored_batch { GPU_MAX_RANK } else { 2 });
    for (at, operand) in operands.iter_mut().enumerate() {
        let is_number = b[*operand].constant.is_some() && b[*operand].rank() == 0;
        *operand = match is_choice {
            _ if is_number && (at > 0 || !is_choice) => *operand,
            true if at == 0 => stretched_condition(b, *operand, &whole)?,
            true => stretched(b, *operand, &whole)?,
            false => lifted(b, *operand, whole.len())?,
        };
    }
    let computed: Vec<usize> = (0..operands.len()).filter(|&at| b[operands[at]].constant.is_none()).collect();
    if !computed.iter().any(|&at| b[operands[at]].fixed_shape().as_ref() == Some(&whole)) {
        operands[computed[0]] = stretched(b, operands[computed[0]], &whole)?;
    }
    b.emit(op.clone(), operands).map(Some)
}

/// The comparison that gives the same for its operands the other way round.
fn mirrored(op: &Op) -> Option<Op> {
    Some(match op {
        Op::Less(_) => tfl::Greater {}.into(),
        Op::Greater(_) => tfl::Less {}.into(),
        Op::LessEqual(_) => tfl::GreaterEqual {}.into(),
        Op::GreaterEqual(_) => tfl::LessEqual {}.into(),
        Op::Equal(_) | Op::NotEqual(_) => op.clone(),
        _ => return None,
    })
}

/// The GPU repeats no bools, so they pass through floats.
fn stretched_condition(b: &mut Builder, condition: Value, target: &[usize]) -> Result<Value> {
    if b[condition].constant.is_some() || padded(&shape(b, condition)?, 1, target.len()) == target {
        return stretched(b, condition, target);
    }
    b.formula([condition], |[x]| x.cast(DType::F32).then(|b, x| stretched(b, x, target)).greater(0.5))
}

/// One run of neighbouring axes at a time.
fn reduction(b: &mut Builder, op: &Op, x: Value, axes: Value) -> Result<Option<Value>> {
    let keeping: Op = match op {
        Op::Sum(_) => tfl::Sum { keep_dims: true }.into(),
        Op::Mean(_) => tfl::Mean { keep_dims: true }.into(),
        Op::ReduceProd(_) => tfl::ReduceProd { keep_dims: true }.into(),
        Op::ReduceMax(_) => tfl::ReduceMax { keep_dims: true }.into(),
        Op::ReduceMin(_) => tfl::ReduceMin { keep_dims: true }.into(),
        _ => return Ok(None),
    };
    let Some(axes) = b[axes].ints() else { return Ok(None) };
    let is_reduced = kernels::axis_mask(&axes, b[x].rank())?;
    let axes: Vec<usize> = (0..is_reduced.len()).filter(|&axis| is_reduced[axis]).collect();
    let step = |x, run: &[usize]| {
        along(b, x, run[0]..run[0] + run.len(), |b, x, axis| b.with_ints(keeping.clone(), x, [axis]))
    };
    axes.chunk_by(|a, b| a + 1 == *b).try_fold(x, step).map(Some)
}

fn running_sum(b: &mut Builder, op: &tfl::Cumsum, mut x: Value, axis: usize) -> Result<Value> {
    if op.reverse {
        x = reversed(b, x, axis)?;
    }
    if op.exclusive {
        let (size, mut edges) = (b.required_size(x, axis)?, vec![[0, 0]; b[x].rank()]);
        edges[axis] = [1, 0];
        let delayed = b.pad(x, &edges)?;
        x = picked(b, delayed, axis, Run::of(0, size))?;
    }
    let sums = along(b, x, axis..axis + 1, |b, x, axis| {
        let axis = b.int(axis as i64)?;
        b.emit(tfl::Cumsum::default(), [x, axis])
    })?;
    if op.reverse { reversed(b, sums, axis) } else { Ok(sums) }
}

/// The sum over neighbouring channels is a convolution, with the channels laid out as the width of an image.
fn local_response(b: &mut Builder, op: &tfl::LocalResponseNormalization, x: Value) -> Result<Value> {
    let (sizes, channels) = (shape(b, x)?, b.required_size(x, b[x].rank().saturating_sub(1))?);
    let taps = 2 * (op.radius.max(0) as usize).min(channels - 1) + 1;
    let filter = b.constant(Tensor::new([1, 1, taps, 1], vec![op.alpha; taps]));
    let (bias, squares) = (b.constant(Tensor::vector(vec![op.bias])), b.emit(tfl::Square {}, [x])?);
    let lines = view(b, squares, &[1, sizes.iter().product::<usize>() / channels, channels, 1])?;
    let window = tfl::Conv2D { padding: Padding::Same, stride_w: 1, stride_h: 1, ..Default::default() };
    let sums = b.emit(window, [lines, filter, bias])?;
    let sums = view(b, sums, &sizes)?;
    b.formula([x, sums], |[x, sums]| x * sums.pow(-f64::from(op.beta)))
}
