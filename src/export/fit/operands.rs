//! Rules of single kernels about their operands, beyond the dtype of the data and the rank.

use anyhow::{Result, ensure};

use super::{carriers, one, ranks, windows};
use crate::ir::{Builder, Facts, Op, Usage, Value, Values, tfl};
use crate::tensor::DType::{self, *};
use crate::tensor::axis_index;

/// The dtype that an operand of sizes, axes or indices must be given, if it has another.
fn index_dtype(op: &Op, at: usize, operand: &Facts) -> Option<DType> {
    let takes_int64 = match op {
        Op::OneHot(_) => at == 0,
        Op::Gather(_) | Op::GatherNd(_) | Op::ReverseSequence(_) | Op::DynamicUpdateSlice(_) => true,
        Op::Tile(_) | Op::Fill(_) | Op::BroadcastTo(_) | Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_) => true,
        _ => false,
    };
    let wanted = if takes_int64 && matches!(operand.dtype, I64 | U32 | U64) { I64 } else { I32 };
    (!op.spec().is_data(at) && operand.dtype.is_integer() && operand.dtype != wanted).then_some(wanted)
}

/// The axes of a reversal in sorted runs of neighbours, if they are constant.
fn runs_of_axes(x: &Facts, axes: &Facts) -> Option<Vec<Vec<usize>>> {
    let mut axes: Vec<usize> =
        axes.ints()?.iter().map(|&axis| axis_index(axis, x.rank()).ok()).collect::<Option<_>>()?;
    axes.sort_unstable();
    Some(axes.chunk_by(|a, b| a + 1 == *b).map(<[usize]>::to_vec).collect())
}

fn reverses_one_run(x: &Facts, axes: &Facts) -> bool {
    axes.rank() == 1 && runs_of_axes(x, axes).map_or(axes.sizes() == [1], |runs| runs.len() == 1)
}

/// The older runtime takes one value for all of the indices of a SPARSE_TO_DENSE only where there is one index.
fn shares_one_value(indices: &Facts, values: &Facts) -> bool {
    indices.rank() > 0 && values.rank() == 0
}

pub fn check(op: &Op, usage: &Usage) -> Result<()> {
    let inputs = usage.inputs;
    for (at, input) in inputs.iter().enumerate() {
        ensure!(index_dtype(op, at, input).is_none(), "TFLite's {} takes no {} indices", op.name(), input.dtype);
    }
    match op {
        Op::Cast(cast) => ensure!(op.spec().dtypes.contains(&cast.to), "TFLite's CAST cannot make {}", cast.to),
        Op::ReverseV2(_) => ensure!(reverses_one_run(inputs[0], inputs[1]), "TFLite reverses only neighbouring axes"),
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) => {
            ensure!(windows::stopping_short(op, inputs).is_none(), "XNNPACK takes no SAME windows that stop short")
        }
        Op::SparseToDense(_) => ensure!(!shares_one_value(inputs[0], inputs[2]), "TFLite needs a value for each index"),
        Op::Gather(_) => {
            ensure!(inputs[0].dtype != Str || inputs[0].rank() == 1, "TFLite gathers only from a list of strings")
        }
        _ => {}
    }
    Ok(())
}

/// `None` if the operands keep the rules, or cannot be made to.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Values>> {
    let mut operands = Values::from_slice(inputs);
    for (at, operand) in operands.iter_mut().enumerate() {
        *operand = match index_dtype(op, at, &b[*operand]) {
            Some(I32) => narrowed(b, op, *operand)?,
            Some(dtype) => b.cast(*operand, dtype)?,
            None => *operand,
        };
    }
    match (op, inputs) {
        _ if operands[..] != *inputs => b.emit_all(op.clone(), operands).map(Some),
        (Op::Cast(cast), &[x]) => carriers::cast_through_int64(b, x, cast.to),
        (Op::ReverseV2(_), &[x, axes]) if !reverses_one_run(&b[x], &b[axes]) || b[x].rank() > op.spec().max_rank => {
            reverse_in_steps(b, op, x, axes).map(|reversed| Some(one(reversed)))
        }
        (Op::SparseToDense(_), &[indices, shape, value, default]) if shares_one_value(&b[indices], &b[value]) => {
            let count = b.size_of(indices, &[0])?;
            let values = b.emit(tfl::BroadcastTo {}, [value, count])?;
            b.emit_all(op.clone(), [indices, shape, values, default]).map(Some)
        }
        (Op::Gather(_), &[x, _]) if b[x].dtype == Str && b[x].rank() > 1 => carriers::by_positions(b, op, inputs),
        _ => Ok(windows::rewrite(b, op, inputs)?.map(one)),
    }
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

fn reverse_in_steps(b: &mut Builder, op: &Op, x: Value, axes: Value) -> Result<Value> {
    let Some(runs) = runs_of_axes(&b[x], &b[axes]) else {
        let axes = b.reshape(axes, &[-1])?;
        return (0..b.required_size(axes, 0)?).try_fold(x, |x, at| {
            let axis = b.narrow(axes, 0, at as i64, 1)?;
            b.emit(op.clone(), [x, axis])
        });
    };
    runs.into_iter().try_fold(x, |x, run| {
        let rank = b[x].rank();
        if rank <= op.spec().max_rank {
            return b.with_ints(op.clone(), x, run);
        }
        let groups = [(0..run[0]).collect(), run.clone(), (run[0] + run.len()..rank).collect()];
        let (view, shape) = (ranks::regrouped(b, x, x, &groups)?, b.shape_of(x)?);
        let reversed = b.with_ints(op.clone(), view, [1])?;
        ranks::reshaped(b, reversed, &[shape])
    })
}
