//! Operators that move elements, as the slices, joins and transposes that the GPU takes.

use anyhow::Result;

use super::views::{along, lifted, padded, seen_along, shape, stretched, view};
use crate::export::fit::ranks;
use crate::ir::{Builder, Mirror, Op, Value, tfl};
use crate::kernels::{self, SliceStep};
use crate::runtimes::GPU_MAX_RANK;
use crate::tensor::{DType, axis_index};

/// The positions that a slice picks along one axis.
#[derive(Clone, Copy, PartialEq)]
pub struct Run {
    pub start: usize,
    pub count: usize,
    pub stride: usize,
}

impl Run {
    pub fn of(start: usize, count: usize) -> Self {
        Self { start, count, stride: 1 }
    }
}

/// `None` if no rewrite helps. `result` is the shape of the output.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value], result: &[usize]) -> Result<Option<Value>> {
    let (x, sizes) = (inputs[0], shape(b, inputs[0])?);
    let settings = inputs.iter().enumerate().filter(|&(at, _)| !op.spec().is_data(at));
    let settings: Option<Vec<Vec<i64>>> = settings.map(|(_, &value)| b[value].ints()).collect();
    let unsigned = |values: &[i64]| values.iter().map(|&value| value as usize).collect::<Vec<_>>();
    Ok(Some(match (op, settings.as_deref()) {
        (Op::BroadcastTo(_), _) => stretched(b, x, result)?,
        (Op::Fill(_), _) => stretched(b, inputs[1], result)?,
        (Op::Tile(_), Some([repeats])) if sizes.len() <= GPU_MAX_RANK => {
            b.with_ints(op.clone(), x, unsigned(repeats))?
        }
        (Op::Tile(_), Some([repeats])) => (0..sizes.len()).filter(|&at| repeats[at] != 1).try_fold(x, |x, at| {
            along(b, x, at..at + 1, |b, x, axis| {
                b.with_ints(op.clone(), x, (0..b[x].rank()).map(|own| if own == axis { repeats[at] } else { 1 }))
            })
        })?,
        (Op::Transpose(_), _) if sizes.len() < 2 => x,
        (Op::Transpose(_), Some(_)) => return ranks::rewrite(b, op, inputs, GPU_MAX_RANK),
        (Op::Pack(pack), _) => {
            let axis = axis_index(pack.axis.into(), result.len())?;
            let part = [&sizes[..axis], &[1], &sizes[axis..]].concat();
            let parts: Vec<Value> = inputs.iter().map(|&x| view(b, x, &part)).collect::<Result<_>>()?;
            b.concat(&parts, axis)?
        }
        (Op::Concatenation(join), _) => return joined(b, inputs, axis_index(join.axis.into(), result.len())?),
        (Op::Slice(_), Some([begin, _])) => {
            let runs: Vec<Run> =
                begin.iter().zip(result).map(|(&start, &count)| Run::of(start as usize, count)).collect();
            sliced(b, x, &runs)?
        }
        (Op::StridedSlice(slice), Some([begin, end, strides])) => strided(b, slice, x, [begin, end, strides])?,
        (Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_), Some([edges])) => return pad(b, op, inputs, &unsigned(edges)),
        (Op::ReverseV2(_), Some([axes])) => {
            axes.iter().try_fold(x, |x, &axis| reversed(b, x, axis_index(axis, sizes.len())?))?
        }
        (Op::Gather(gather), _) if gather.batch_dims == 0 => {
            return gathered(b, x, inputs[1], axis_index(gather.axis.into(), sizes.len())?);
        }
        (Op::SpaceToDepth(_) | Op::DepthToSpace(_), _) => {
            let one_above_another = view(b, x, &[1, sizes[0] * sizes[1], sizes[2], sizes[3]])?;
            b.emit(op.clone(), [one_above_another])?
        }
        (Op::SpaceToBatchNd(_), Some([blocks, edges])) => space_to_batch(b, x, &unsigned(blocks), &unsigned(edges))?,
        (Op::BatchToSpaceNd(_), Some([blocks, crops])) => {
            batch_to_space(b, x, &unsigned(blocks), &unsigned(crops), result)?
        }
        _ => return Ok(None),
    }))
}

/// An operator with several outputs, as a slice for each.
pub fn split(b: &mut Builder, op: &Op, inputs: &[Value], shapes: &[Vec<usize>]) -> Result<Option<Vec<Value>>> {
    let (x, axis) = match op {
        Op::Unpack(unpack) => (inputs[0], Some(unpack.axis.into())),
        Op::Split(_) => (inputs[1], b[inputs[0]].int()),
        _ => (inputs[0], b[inputs[2]].int()),
    };
    let Some(axis) = axis.map(|axis| axis_index(axis, b[x].rank())).transpose()? else { return Ok(None) };
    let mut end = 0;
    let part = |shape: &Vec<usize>| {
        let run = Run::of(end, if matches!(op, Op::Unpack(_)) { 1 } else { shape[axis] });
        end += run.count;
        picked(b, x, axis, run)
    };
    shapes.iter().map(part).collect::<Result<_>>().map(Some)
}

/// Slices one axis.
pub fn picked(b: &mut Builder, x: Value, axis: usize, run: Run) -> Result<Value> {
    if run.count == b.required_size(x, axis)? {
        return Ok(x);
    }
    along(b, x, axis..axis + 1, |b, x, axis| {
        let mut runs: Vec<Run> = shape(b, x)?.into_iter().map(|size| Run::of(0, size)).collect();
        runs[axis] = run;
        sliced(b, x, &runs)
    })
}

pub fn sliced(b: &mut Builder, x: Value, runs: &[Run]) -> Result<Value> {
    if !(3..=GPU_MAX_RANK).contains(&runs.len()) {
        return runs.iter().enumerate().try_fold(x, |x, (axis, &run)| picked(b, x, axis, run));
    }
    let begin = b.ints(runs.iter().map(|run| run.start))?;
    if runs.iter().all(|run| run.stride == 1 || run.count == 1) {
        let counts = b.ints(runs.iter().map(|run| run.count))?;
        return b.emit(tfl::Slice {}, [x, begin, counts]);
    }
    let end = b.ints(runs.iter().map(|run| run.start + (run.count - 1) * run.stride + 1))?;
    let strides = b.ints(runs.iter().map(|run| if run.count == 1 { 1 } else { run.stride }))?;
    b.emit(tfl::StridedSlice::default(), [x, begin, end, strides])
}

fn strided(b: &mut Builder, op: &tfl::StridedSlice, x: Value, [begin, end, strides]: [&Vec<i64>; 3]) -> Result<Value> {
    let (sizes, mut runs, mut backward) = (shape(b, x)?, Vec::new(), Vec::new());
    let steps = op.masks().steps(begin.len(), sizes.len())?;
    for (step, size) in steps.into_iter().filter(|step| *step != SliceStep::NewAxis).zip(sizes) {
        runs.push(match step {
            SliceStep::Index(entry) => Run::of(begin[entry].rem_euclid(size as i64) as usize, 1),
            SliceStep::Range { entry, from_edge, to_edge } => {
                let (from, to, stride) = (Some(begin[entry]), Some(end[entry]), strides[entry]);
                let (first, count) =
                    kernels::slice_range(size as i64, from.filter(|_| !from_edge), to.filter(|_| !to_edge), stride)?;
                backward.extend((stride < 0 && count > 1).then_some(runs.len()));
                let start = first.min(first + (count - 1) * stride) as usize;
                Run { start, count: count as usize, stride: stride.unsigned_abs() as usize }
            }
            _ => Run::of(0, size),
        });
    }
    let is_whole = runs.iter().map(|run| run.count).eq(shape(b, x)?);
    let forward = if is_whole { x } else { sliced(b, x, &runs)? };
    backward.into_iter().try_fold(forward, |x, axis| reversed(b, x, axis))
}

pub fn reversed(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    along(b, x, axis..axis + 1, |b, x, axis| match b[x].rank() - axis {
        1 => b.with_ints(tfl::Gather { axis: axis as i32, batch_dims: 0 }, x, (0..b.required_size(x, axis)?).rev()),
        _ => b.with_ints(tfl::ReverseV2 {}, x, [axis]),
    })
}

/// Constant parts are added to the others, which are padded to leave room for them.
fn joined(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Option<Value>> {
    if b[parts[0]].rank() > GPU_MAX_RANK {
        let seen: Vec<_> = parts.iter().map(|&x| seen_along(b, x, axis..axis + 1)).collect::<Result<_>>()?;
        return b.concat(&seen.iter().map(|part| part.0).collect::<Vec<_>>(), seen[0].1).map(Some);
    }
    let (mut computed, mut stored, mut waiting) = (Vec::new(), Vec::new(), 0);
    let last = parts.iter().rposition(|&x| b[x].constant.is_none()).unwrap_or(0);
    let trailing = parts[last + 1..].iter().map(|&x| b.required_size(x, axis)).sum::<Result<usize>>()?;
    for (at, &x) in parts.iter().enumerate() {
        if b[x].constant.is_some() {
            waiting += b.required_size(x, axis)?;
            stored.push(x);
            continue;
        }
        let mut edges = vec![[0, 0]; b[x].rank()];
        edges[axis] = [std::mem::take(&mut waiting), if at == last { trailing } else { 0 }];
        computed.push(b.pad(x, &edges)?);
        stored.push(b.full_like(x, 0.0)?);
    }
    let spaced = b.concat(&computed, axis)?;
    if parts.iter().all(|&x| b[x].constant.is_none() || b[x].uniform() == Some(0.0)) {
        return Ok(Some(spaced));
    }
    let constants = b.concat(&stored, axis)?;
    b.add(spaced, constants).map(Some)
}

fn pad(b: &mut Builder, op: &Op, inputs: &[Value], edges: &[usize]) -> Result<Option<Value>> {
    let (x, edges) = (inputs[0], edges.as_chunks::<2>().0);
    let emit = |b: &mut Builder, x: Value, edges: &[[usize; 2]]| {
        let edges = b.int_array(&[edges.len(), 2], edges.as_flattened().iter().copied())?;
        b.emit(op.clone(), [&[x, edges], &inputs[2..]].concat())
    };
    let is_symmetric = matches!(op, Op::MirrorPad(pad) if pad.mode != Mirror::Reflect);
    if inputs[2..].iter().any(|&value| b[value].constant.is_none()) {
        return Ok(None);
    } else if edges.len() < GPU_MAX_RANK && !is_symmetric {
        let x = lifted(b, x, GPU_MAX_RANK)?;
        return emit(b, x, &padded(edges, [0, 0], GPU_MAX_RANK)).map(Some);
    }
    let step = |x: Value, (at, &[before, after]): (usize, &[usize; 2])| {
        along(b, x, at..at + 1, |b, x, axis| {
            if is_symmetric {
                let size = b.required_size(x, axis)?;
                let places = (0..before).rev().chain(0..size).chain((size - after..size).rev());
                return b.with_ints(tfl::Gather { axis: axis as i32, batch_dims: 0 }, x, places);
            }
            let mut edges = vec![[0, 0]; b[x].rank()];
            edges[axis] = [before, after];
            emit(b, x, &edges)
        })
    };
    edges.iter().enumerate().filter(|(_, pair)| **pair != [0, 0]).try_fold(x, step).map(Some)
}

fn gathered(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Option<Value>> {
    let size = b.required_size(x, axis)? as i64;
    if let Some(index) = b[indices].int().filter(|index| (0..size).contains(index)) {
        return picked(b, x, axis, Run::of(index as usize, 1)).map(Some);
    } else if b[indices].constant.is_none() && b[indices].dtype != DType::I32 {
        return Ok(None);
    }
    let list = view(b, indices, &[shape(b, indices)?.iter().product()])?;
    let list = b.as_int32(list)?;
    along(b, x, axis..axis + 1, |b, x, axis| b.gather(x, list, axis)).map(Some)
}

fn space_to_batch(b: &mut Builder, x: Value, blocks: &[usize], edges: &[usize]) -> Result<Value> {
    let mut all_edges = [&[[0, 0]], edges.as_chunks::<2>().0].concat();
    all_edges.resize(b[x].rank(), [0, 0]);
    let x = b.pad(x, &all_edges)?;
    let (sizes, count) = (shape(b, x)?, blocks.len());
    let tiles = sizes[1..].iter().zip(blocks).flat_map(|(size, &block)| [size / block, block]);
    let split: Vec<usize> = [sizes[0]].into_iter().chain(tiles).chain([sizes[count + 1..].iter().product()]).collect();
    let order = (1..=count).map(|at| 2 * at).chain([0]).chain((0..=count).map(|at| 2 * at + 1));
    let x = view(b, x, &split)?;
    b.transpose(x, &order.collect::<Vec<_>>())
}

fn batch_to_space(b: &mut Builder, x: Value, blocks: &[usize], crops: &[usize], result: &[usize]) -> Result<Value> {
    let (mut sizes, count) = (shape(b, x)?, blocks.len());
    sizes[0] = result[0];
    let x = view(b, x, &[blocks, &sizes[..=count], &[sizes[count + 1..].iter().product()]].concat())?;
    let order = [count].into_iter().chain((0..count).flat_map(|at| [count + 1 + at, at])).chain([2 * count + 1]);
    let x = b.transpose(x, &order.collect::<Vec<_>>())?;
    sizes[1..].iter_mut().zip(blocks).for_each(|(size, block)| *size *= block);
    let x = view(b, x, &sizes)?;
    (1..=count).try_fold(x, |x, axis| picked(b, x, axis, Run::of(crops[2 * axis - 2], result[axis])))
}
