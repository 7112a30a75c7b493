//! Operators that move elements. Where each one goes is planned on the host, from the small operands.

use anyhow::Result;

use super::call::Call;
use super::context::{Array, Context, Kernel, stretches};
use super::held::Held;
use crate::ir::Op;
use crate::kernels::{self, View};
use crate::tensor::{DType, Tensor, axis_index};

/// The numbers from `first` on, in `shape`.
fn positions(shape: &[usize], first: usize) -> Tensor {
    Tensor::new(shape, (first..first + shape.iter().product::<usize>()).map(|at| at as i32).collect())
}

/// Copies the runs that `picks` names and that lie in `x`, whose first run is number `first`.
pub fn pick(gpu: &mut Context, x: &Array, first: usize, run: usize, picks: &Array, out: &Array) {
    let kernel = Kernel { file: include_str!("pick.wgsl"), functions: String::new(), types: ["i32"; 4] };
    let params = [run, first, first + x.len() / run.max(1), 0].map(|value| value as i32);
    gpu.dispatch(&kernel, &[params], &[x, picks], out, out.len());
}

pub fn run(call: &mut Call) -> Result<Vec<Array>> {
    let (op, shape) = (call.op, call.shape().to_vec());
    if let Op::Gather(op) = op {
        return gather(call, op.axis).map(|out| vec![out]);
    }
    let x = call.array(op.spec().first_data())?;
    let out = match op {
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => x.reshaped(&shape),
        Op::BroadcastTo(_) | Op::Fill(_) => call.gpu.collect(&x, View::broadcast(&x.shape, &shape))?,
        Op::Transpose(_) => {
            let order = kernels::permutation(&call.tensor(1)?.to_ints()?, shape.len())?;
            call.gpu.transpose(&x, &order)?
        }
        Op::Slice(_) => {
            let mut view = View::of(&x.shape);
            call.tensor(1)?
                .to_ints()?
                .iter()
                .enumerate()
                .for_each(|(axis, &start)| view.narrow(axis, start as isize, shape[axis], 1));
            call.gpu.collect(&x, view)?
        }
        Op::StridedSlice(op) => {
            let view =
                kernels::strided_view(&x.shape, [&call.tensor(1)?, &call.tensor(2)?, &call.tensor(3)?], &op.masks())?;
            call.gpu.collect(&x, view)?
        }
        Op::Concatenation(op) => {
            let parts = call.arrays()?;
            call.gpu.concat(&parts, axis_index(op.axis.into(), shape.len())?)?
        }
        Op::Pack(op) => {
            let (axis, mut slab) = (axis_index(op.axis.into(), shape.len())?, shape);
            slab[axis] = 1;
            let parts: Vec<Array> = call.arrays()?.iter().map(|part| part.reshaped(&slab)).collect();
            call.gpu.concat(&parts, axis)?
        }
        Op::Pad(_) | Op::PadV2(_) => {
            let (edges, filler) = (kernels::edge_pairs(&call.tensor(1)?, shape.len())?, call.optional_array(2)?);
            let out = match filler {
                Some(filler) => call.gpu.map_to("a", &[&filler.reshaped(&[])], x.dtype, &shape)?,
                None => call.gpu.zeros(x.dtype, &shape)?,
            };
            call.gpu.place(&x, &out, edges.iter().map(|pair| (pair[0], 1)))?;
            out
        }
        Op::Split(_) | Op::SplitV(_) | Op::Unpack(_) => return split(call, &x),
        _ => return by_positions(call),
    };
    Ok(vec![out])
}

fn split(call: &mut Call, x: &Array) -> Result<Vec<Array>> {
    let axis = match call.op {
        Op::Unpack(op) => op.axis.into(),
        Op::Split(_) => call.tensor(0)?.to_int()?,
        _ => call.tensor(2)?.to_int()?,
    };
    let (axis, mut start, mut parts) = (axis_index(axis, x.shape.len())?, 0, Vec::new());
    for (_, shape) in &call.results {
        let size = if shape.len() < x.shape.len() { 1 } else { shape[axis] };
        parts.push(call.gpu.narrow(x, axis, start, size)?.reshaped(shape));
        start += size;
    }
    Ok(parts)
}

/// A table too large for one buffer goes to the GPU in pieces.
fn gather(call: &mut Call, axis: i32) -> Result<Array> {
    let table = &call.operands[0];
    let (outer, inner) = table.shape().split_at(axis_index(axis.into(), table.shape().len())? + 1);
    let (run, indices) = (inner.iter().product::<usize>(), call.tensor(1)?);
    let picks = call.gpu.upload(&call.op.semantics().run(&[positions(outer, 0), indices])?[0])?;
    let out = call.gpu.zeros(table.dtype(), call.shape())?;
    if table.len() <= call.gpu.capacity {
        let table = call.array(0)?;
        pick(call.gpu, &table, 0, run, &picks, &out);
        return Ok(out);
    }
    let rows = call.tensor(0)?.reshaped(&[table.len() / run, run])?;
    for stretch in stretches(table.len() / run, (call.gpu.capacity / run).max(1)) {
        let piece = Held::from(kernels::slice(&rows, &[stretch.start as i64, 0], &[stretch.len() as i64, -1])?);
        let piece = call.array_of(&piece, call.constant[0])?;
        pick(call.gpu, &piece, stretch.start, run, &picks, &out);
    }
    Ok(out)
}

/// Any other move: its CPU kernel, run on the positions of the elements, says where each one goes.
fn by_positions(call: &mut Call) -> Result<Vec<Array>> {
    // Position 0 is in no operand, so what the operator fills with zeros stays zero.
    let (mut next, mut data, mut stand_ins) = (1, Vec::new(), Vec::new());
    for at in 0..call.operands.len() {
        stand_ins.push(if call.op.spec().is_data(at) {
            let (first, array) = (next, call.array(at)?);
            next += array.len();
            data.push((first, array));
            positions(call.operands[at].shape(), first)
        } else {
            call.tensor(at)?
        });
    }
    let moved = |picks: &Tensor| {
        let (out, picks) =
            (call.gpu.zeros(data[0].1.dtype, picks.shape())?, call.gpu.upload(&kernels::cast(picks, DType::I32)?)?);
        data.iter().for_each(|(first, array)| pick(call.gpu, array, *first, 1, &picks, &out));
        Ok(out)
    };
    call.op.semantics().run(&stand_ins)?.iter().map(moved).collect()
}
