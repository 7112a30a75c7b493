//! Slices, and updates of slices.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Dim, Elements, Value, tfl};
use crate::kernels::{self, SliceMasks, SliceStep};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

fn masks(attrs: &mut Attrs) -> Result<SliceMasks> {
    Ok(SliceMasks {
        begin: attrs.or("begin_mask", 0)?,
        end: attrs.or("end_mask", 0)?,
        ellipsis: attrs.or("ellipsis_mask", 0)?,
        new_axis: attrs.or("new_axis_mask", 0)?,
        shrink: attrs.or("shrink_axis_mask", 0)?,
    })
}

/// A bound may lie any distance past the edge, so a wide one is clamped before it is narrowed.
fn narrowed_bound(b: &mut Builder, bound: Value) -> Result<Value> {
    const FAR: f64 = (i32::MAX - 1) as f64;
    let fits = |element: &Option<Dim>| {
        element.as_ref().is_some_and(|dim| dim.known().is_none_or(|n| n.unsigned_abs() <= FAR as u64))
    };
    if b[bound].dtype != DType::I64 || b[bound].elements()?.iter().all(fits) {
        return b.as_int32(bound);
    }
    b.formula([bound], |[bound]| bound.clamp(-FAR, FAR).cast(DType::I32))
}

/// The begin and size that SLICE takes for one step, if they are the same in every run.
fn contiguous(step: SliceStep, size: &Dim, [begin, end, strides]: &[Elements; 3]) -> Option<(i64, i64)> {
    let known = |element: &Option<Dim>| element.as_ref()?.known();
    match step {
        SliceStep::Index(entry) => match known(&begin[entry])? {
            index @ 0.. => Some((index, 1)),
            index => Some((index + size.known()?, 1)),
        },
        SliceStep::Range { entry, from_edge, to_edge } => {
            let from = if from_edge { None } else { Some(known(&begin[entry])?) };
            let to = if to_edge { None } else { Some(known(&end[entry])?) };
            match (known(&strides[entry])?, size.known(), from, to) {
                (1, Some(size), ..) => kernels::slice_range(size, from, to, 1)
                    .ok()
                    .map(|(start, count)| (if count == 0 { 0 } else { start }, count)),
                (1, None, None | Some(0), None) => Some((0, -1)),
                _ => None,
            }
        }
        SliceStep::Whole | SliceStep::NewAxis => Some((0, size.known().unwrap_or(-1))),
    }
}

/// A STRIDED_SLICE with one entry for each axis, and no ellipsis or new axes.
fn emit_strided(b: &mut Builder, x: Value, steps: &[SliceStep], [begin, end, strides]: [Value; 3]) -> Result<Value> {
    let (mut op, entries) = (tfl::StridedSlice::default(), b[begin].elements()?.len());
    let (mut bound_picks, mut stride_picks) = (Vec::new(), Vec::new());
    for (axis, &step) in steps.iter().enumerate() {
        // The entry past the last is a stride of 1.
        let (bound, stride, from_edge, to_edge) = match step {
            SliceStep::Range { entry, from_edge, to_edge } => (entry, entry, from_edge, to_edge),
            SliceStep::Index(entry) => (entry, entries, false, false),
            SliceStep::Whole | SliceStep::NewAxis => (0, entries, true, true),
        };
        op.begin_mask |= i32::from(from_edge) << axis;
        op.end_mask |= i32::from(to_edge) << axis;
        op.shrink_mask |= i32::from(matches!(step, SliceStep::Index(_))) << axis;
        bound_picks.push(bound);
        stride_picks.push(stride);
    }
    let one = b.ints([1])?;
    let strides = b.concat(&[strides, one], 0)?;
    let strides = b.with_ints(tfl::Gather::default(), strides, stride_picks)?;
    let mut picked = |bound: Value| match bound_picks.iter().copied().eq(0..entries) {
        true => Ok(bound),
        false => b.with_ints(tfl::Gather::default(), bound, bound_picks.iter().copied()),
    };
    let operands = [x, picked(begin)?, picked(end)?, strides];
    b.emit(op, operands)
}

fn lower_strided_slice(masks: &SliceMasks, b: &mut Builder, [x, begin, end, strides]: [Value; 4]) -> Result<Value> {
    let bounds = [narrowed_bound(b, begin)?, narrowed_bound(b, end)?, narrowed_bound(b, strides)?];
    b[bounds[0]].unify(&b[bounds[1]])?.unify(&b[bounds[2]])?.dims::<1>()?;
    let elements = [b[bounds[0]].elements()?, b[bounds[1]].elements()?, b[bounds[2]].elements()?];
    let all_steps = masks.steps(elements[0].len(), b[x].rank())?;
    let steps: Vec<SliceStep> = all_steps.iter().copied().filter(|step| *step != SliceStep::NewAxis).collect();
    let dropped: Vec<usize> = (0..steps.len()).filter(|&axis| matches!(steps[axis], SliceStep::Index(_))).collect();
    let boxed: Option<(Vec<i64>, Vec<i64>)> =
        steps.iter().zip(&b[x].shape).map(|(&step, size)| contiguous(step, size, &elements)).collect();
    // Layers read floats, and fuse with a SLICE and a reshape. Sizes and indices are best picked by one operator.
    let mut result = match boxed.filter(|_| dropped.is_empty() || b[x].dtype.is_float()) {
        Some((begin, sizes)) => {
            let whole = begin.iter().all(|&start| start == 0) && sizes == b[x].sizes();
            let operands = [x, b.ints(begin)?, b.ints(sizes)?];
            let sliced = if whole { x } else { b.emit(tfl::Slice {}, operands)? };
            b.squeeze(sliced, &dropped)?
        }
        None => emit_strided(b, x, &steps, bounds)?,
    };
    for (axis, step) in (0..).zip(all_steps.iter().filter(|step| !matches!(step, SliceStep::Index(_)))) {
        if *step == SliceStep::NewAxis {
            result = b.expand_dims(result, axis)?;
        }
    }
    Ok(result)
}

fn lower_slice(b: &mut Builder, [x, begin, sizes]: [Value; 3]) -> Result<Value> {
    let operands = [x, b.as_int32(begin)?, b.as_int32(sizes)?];
    ensure!(b[begin].rank() == 1 && b[sizes].rank() == 1, "a slice's begin and size must be vectors");
    if b[x].rank() == 0 { Ok(x) } else { b.emit(tfl::Slice {}, operands) }
}

fn eval_update(masks: &SliceMasks, [x, begin, end, strides, update]: &[Tensor; 5]) -> Result<Tensor> {
    let view = kernels::strided_view(x.shape(), [begin, end, strides], masks)?;
    kernels::overwrite(x, &view, &kernels::broadcast_to(update, &view.shape())?)
}

/// Slicing the elements' positions tells which of them take which new values.
fn lower_update(masks: &SliceMasks, b: &mut Builder, [x, begin, end, strides, update]: [Value; 5]) -> Result<Value> {
    let (shape, total) = (b.shape_of(x)?, b.size_of(x, &(0..b[x].rank()).collect::<Vec<_>>())?);
    let positions = b.count_up_to(total)?;
    let positions = b.reshape_to(positions, &[shape])?;
    let picked = lower_strided_slice(masks, b, [positions, begin, end, strides])?;
    let update = b.broadcast_like(update, picked)?;
    let (places, flat) = (b.reshape(picked, &[-1, 1])?, [b.reshape(x, &[-1])?, b.reshape(update, &[-1])?]);
    let (pool, numbers) = (b.concat(&flat, 0)?, b.positions_along(places, 0)?);
    b.formula([pool, positions, places, numbers, total], |[pool, positions, places, numbers, total]| {
        let jumps = (numbers + total - places.reshape(&[-1])).value();
        let jumps = places.then(|b, places| b.emit(tfl::ScatterNd {}, [places, jumps, total.value()]));
        pool.combine(tfl::Gather::default(), positions + jumps.then(|b, jumps| b.reshape_to(jumps, &[shape])))
    })
}

/// The starts are moved so that the slice lies inside.
fn eval_clamped_slice([x, starts, sizes]: &[Tensor; 3]) -> Result<Tensor> {
    let sizes = sizes.to_ints()?;
    let room = x.shape().iter().zip(&sizes).map(|(&whole, &size)| (whole as i64).saturating_sub(size));
    let starts: Vec<i64> =
        starts.to_ints()?.into_iter().zip(room).map(|(start, room)| start.min(room).max(0)).collect();
    kernels::slice(x, &starts, &sizes)
}

fn lower_clamped_slice(b: &mut Builder, [x, starts, sizes]: [Value; 3]) -> Result<Value> {
    let inputs = [narrowed_bound(b, starts)?, b.shape_of(x)?, b.as_int32(sizes)?];
    let starts = b.formula(inputs, |[starts, shape, sizes]| starts.clamp(0.0, shape - sizes))?;
    lower_slice(b, [x, starts, sizes])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("TensorStridedSliceUpdate", masks, eval_update, lower_update),
        TfOp::plain("XlaDynamicSlice", eval_clamped_slice, lower_clamped_slice),
        TfOp::plain(
            "XlaDynamicUpdateSlice",
            |[x, update, starts]| kernels::update_slice(x, update, &starts.to_ints()?),
            |b, [x, update, starts]| {
                narrowed_bound(b, starts).and_then(|starts| b.emit(tfl::DynamicUpdateSlice {}, [x, update, starts]))
            },
        ),
        TfOp::plain("Slice", |[x, begin, sizes]| kernels::slice(x, &begin.to_ints()?, &sizes.to_ints()?), lower_slice),
        TfOp::with(
            "StridedSlice",
            masks,
            |masks, [x, begin, end, strides]| kernels::strided_slice(x, [begin, end, strides], masks),
            lower_strided_slice,
        ),
    ]
}
