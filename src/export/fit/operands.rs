//! Spellings for the rules that single kernels have about their operands.

use anyhow::Result;

use super::search::Misfit;
use super::{carriers, one, ranks};
use crate::ir::{Builder, Op, Padding, Value, Values, tfl};
use crate::runtimes::Objection;
use crate::tensor::DType::*;

pub fn with_index_dtypes(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Objection::Indices(_) = misfit.objection else { return Ok(None) };
    let mut operands = Values::from_slice(misfit.inputs);
    for (at, operand) in operands.iter_mut().enumerate() {
        *operand = match misfit.target.index_dtype(misfit.op, at, &b[*operand]) {
            Some(I32) => narrowed(b, misfit.op, *operand)?,
            Some(dtype) => b.cast(*operand, dtype)?,
            None => *operand,
        };
    }
    b.emit_all(misfit.op.clone(), operands).map(Some)
}

/// int64 has the same low bits as uint64.
pub fn cast_through_int64(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let (Op::Cast(cast), &[x]) = (misfit.op, misfit.inputs) else { return Ok(None) };
    Ok(match (b[x].dtype, cast.to) {
        (from, U64) if from.integer_range().is_some() => {
            let signed = b.cast(x, I64)?;
            Some(one(b.bitcast(signed, U64)?))
        }
        (U64, to) if to.integer_range().is_some() => {
            let signed = b.bitcast(x, I64)?;
            Some(one(b.cast(signed, to)?))
        }
        _ => None,
    })
}

pub fn reversal_in_steps(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let (Op::ReverseV2(_), Objection::Unless(_) | Objection::Rank(_)) = (misfit.op, misfit.objection) else {
        return Ok(None);
    };
    let max_rank = misfit.target.max_rank(misfit.op);
    reverse_in_steps(b, misfit.op, misfit.inputs[0], misfit.inputs[1], max_rank).map(|reversed| Some(one(reversed)))
}

pub fn a_value_for_each_index(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let (Op::SparseToDense(_), Objection::Unless(_)) = (misfit.op, misfit.objection) else { return Ok(None) };
    let mut operands = Values::from_slice(misfit.inputs);
    let count = b.size_of(operands[0], &[0])?;
    operands[2] = b.emit(tfl::BroadcastTo {}, [operands[2], count])?;
    b.emit_all(misfit.op.clone(), operands).map(Some)
}

pub fn strings_by_position(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let (Op::Gather(_), Objection::Unless(_)) = (misfit.op, misfit.objection) else { return Ok(None) };
    carriers::by_positions(b, misfit.op, misfit.inputs)
}

/// A convolution without padding, after a PAD.
pub fn padded_beforehand(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let (Objection::WrongUnless(_), &[x, filter, bias]) = (misfit.objection, misfit.inputs) else { return Ok(None) };
    let unpadded: Op = match misfit.op.clone() {
        Op::Conv2D(op) => tfl::Conv2D { padding: Padding::Valid, ..op }.into(),
        Op::DepthwiseConv2D(op) => tfl::DepthwiseConv2D { padding: Padding::Valid, ..op }.into(),
        _ => return Ok(None),
    };
    let Some(windows) = misfit.op.windows(&b[filter]) else { return Ok(None) };
    let padded = b.pad_for_windows(x, &windows, 0.0)?;
    b.emit_all(unpadded, [padded, filter, bias]).map(Some)
}

/// Valid sizes, axes and indices all fit an int32. Where a kernel gives meaning to far values, they are first clamped.
fn narrowed(b: &mut Builder, op: &Op, operand: Value) -> Result<Value> {
    const FAR: f64 = (i32::MAX - 1) as f64;
    let takes_far_values = matches!(
        op,
        Op::StridedSlice(_)
            | Op::UnsortedSegmentSum(_)
            | Op::UnsortedSegmentProd(_)
            | Op::UnsortedSegmentMax(_)
            | Op::UnsortedSegmentMin(_)
    );
    match takes_far_values && b[operand].dtype == I64 {
        true => b.formula([operand], |[operand]| operand.clamp(-FAR, FAR).cast(I32)),
        false => b.as_int32(operand),
    }
}

fn reverse_in_steps(b: &mut Builder, op: &Op, x: Value, axes: Value, max_rank: usize) -> Result<Value> {
    let Some(runs) = b[axes].runs_of_axes(b[x].rank()) else {
        let axes = b.reshape(axes, &[-1])?;
        return (0..b.required_size(axes, 0)?).try_fold(x, |x, at| {
            let axis = b.narrow(axes, 0, at as i64, 1)?;
            b.emit(op.clone(), [x, axis])
        });
    };
    runs.into_iter().try_fold(x, |x, run| {
        let rank = b[x].rank();
        if rank <= max_rank {
            return b.with_ints(op.clone(), x, run);
        }
        let groups = [(0..run[0]).collect(), run.clone(), (run[0] + run.len()..rank).collect()];
        let (view, shape) = (ranks::regrouped(b, x, x, &groups)?, b.shape_of(x)?);
        let reversed = b.with_ints(op.clone(), view, [1])?;
        ranks::reshaped(b, reversed, &[shape])
    })
}
