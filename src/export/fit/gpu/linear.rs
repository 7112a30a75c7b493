//! Matrix products and convolutions, in the forms that the GPU takes.

use anyhow::Result;

use super::moves::{Run, picked, sliced};
use super::views::{lifted, padded, shape, stretched, view};
use crate::ir::{Builder, Op, Padding, Value, tfl};
use crate::runtimes::GPU_MAX_RANK;
use crate::tensor::Tensor;

/// `None` if no rewrite helps. `result` is the shape of the output.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value], result: &[usize]) -> Result<Option<Value>> {
    let has_constant_weights = inputs[1..].iter().all(|&operand| b[operand].constant.is_some());
    Ok(Some(match op {
        Op::FullyConnected(layer) if has_constant_weights => {
            let (count, depth) = (shape(b, inputs[0])?.iter().product::<usize>(), b.required_size(inputs[1], 1)?);
            let rows = view(b, inputs[0], &[1, 1, count / depth, depth])?;
            b.emit(tfl::FullyConnected { keep_num_dims: true, ..layer.clone() }, [&[rows], &inputs[1..]].concat())?
        }
        Op::BatchMatMul(product) => matrix_product(b, product, inputs[0], inputs[1])?,
        Op::Conv2D(_) if has_constant_weights => group_by_group(b, op, inputs)?,
        Op::DepthwiseConv2D(conv) if has_constant_weights => {
            let multiplier = result[3] / b.required_size(inputs[0], 3)?;
            let sources = (0..result[3]).map(|channel| channel / multiplier);
            let repeated = b.with_ints(tfl::Gather { axis: 3, batch_dims: 0 }, inputs[0], sources)?;
            b.emit(tfl::DepthwiseConv2D { depth_multiplier: 1, ..conv.clone() }, [repeated, inputs[1], inputs[2]])?
        }
        Op::TransposeConv(conv) if conv.padding == Padding::Same => return cropped(b, conv, inputs, result),
        Op::Conv3D(conv) if has_constant_weights => volume_convolution(b, conv, inputs)?,
        _ => return Ok(None),
    }))
}

fn matrix_product(b: &mut Builder, op: &tfl::BatchMatMul, x: Value, y: Value) -> Result<Value> {
    if b[x].constant.is_some() {
        let swapped = b.emit(tfl::BatchMatMul { adj_x: !op.adj_y, adj_y: !op.adj_x }, [y, x])?;
        return b.transpose_matrices(swapped);
    }
    let rank = b[x].rank().max(b[y].rank()).max(GPU_MAX_RANK);
    let (left, right) = (padded(&shape(b, x)?, 1, rank), padded(&shape(b, y)?, 1, rank));
    let batches: Vec<usize> = left.iter().zip(&right).take(rank - 2).map(|(&left, &right)| left.max(right)).collect();
    let mut operand = |x: Value, sizes: &[usize], is_flipped: bool| {
        let matrix = &sizes[rank - 2..];
        let mut x = lifted(b, x, rank)?;
        x = stretched(b, x, &[&batches, matrix].concat())?;
        x = view(b, x, &[&[batches[..rank - 3].iter().product(), batches[rank - 3]], matrix].concat())?;
        if is_flipped { b.transpose_matrices(x) } else { Ok(x) }
    };
    let operands = [operand(x, &left, op.adj_x)?, operand(y, &right, op.adj_y)?];
    b.emit(tfl::BatchMatMul::default(), operands)
}

fn group_by_group(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Value> {
    let groups = b.required_size(inputs[0], 3)? / b.required_size(inputs[1], 3)?;
    let mut results = Vec::new();
    for group in 0..groups as i64 {
        let share = |(&operand, axis): (&Value, usize)| {
            let size = (b.required_size(operand, axis)? / groups) as i64;
            b.narrow(operand, axis, group * size, size)
        };
        let operands: Vec<Value> = inputs.iter().zip([3, 0, 0]).map(share).collect::<Result<_>>()?;
        results.push(b.emit(op.clone(), operands)?);
    }
    b.concat(&results, 3)
}

/// A transposed convolution without padding, and then a slice. `None` if the windows do not reach the result's end.
fn cropped(b: &mut Builder, op: &tfl::TransposeConv, inputs: &[Value], result: &[usize]) -> Result<Option<Value>> {
    let (taps, mut whole) = (shape(b, inputs[1])?, result.to_vec());
    let mut runs: Vec<Run> = result.iter().map(|&size| Run::of(0, size)).collect();
    for (axis, slide) in (1..).zip(op.slides()?) {
        let window = slide.fit(result[axis], taps[axis])?;
        (whole[axis], runs[axis].start) = ((window.output - 1) * window.stride + window.taps, window.before);
        if whole[axis] < result[axis] {
            return Ok(None);
        }
    }
    let operands = [&[b.ints(whole)?], &inputs[1..]].concat();
    let uncropped = b.emit(tfl::TransposeConv { padding: Padding::Valid, ..op.clone() }, operands)?;
    sliced(b, uncropped, &runs).map(Some)
}

/// Each output plane is one image of a batch, whose channels are those of all the input planes under the window.
fn volume_convolution(b: &mut Builder, op: &tfl::Conv3D, inputs: &[Value]) -> Result<Value> {
    let (sizes, filter) = (shape(b, inputs[0])?, shape(b, inputs[1])?);
    let depth = op.slides()?[0].fit(sizes[1], filter[0])?;
    let planes = view(b, inputs[0], &[sizes[0], sizes[1], sizes[2] * sizes[3], sizes[4]])?;
    let planes = b.pad(planes, &[[0, 0], [depth.before, depth.after], [0, 0], [0, 0]])?;
    let under =
        |tap| picked(b, planes, 1, Run { start: tap * depth.dilation, count: depth.output, stride: depth.stride });
    let taps: Vec<Value> = (0..depth.taps).map(under).collect::<Result<_>>()?;
    let (stacked, channels) = (b.concat(&taps, 3)?, depth.taps * sizes[4]);
    let images = view(b, stacked, &[sizes[0] * depth.output, sizes[2], sizes[3], channels])?;
    let weights = b.transpose(inputs[1], &[4, 1, 2, 0, 3])?;
    let weights = view(b, weights, &[filter[4], filter[1], filter[2], channels])?;
    let bias = match inputs.get(2) {
        Some(&bias) if bias != Value::ABSENT => bias,
        _ => b.constant(Tensor::zeros(b[weights].dtype, &[filter[4]])?),
    };
    let tfl::Conv3D { padding, stride_w, stride_h, activation, dilation_w, dilation_h, .. } = *op;
    b.emit(tfl::Conv2D { padding, stride_w, stride_h, activation, dilation_w, dilation_h }, [images, weights, bias])
}
