//! Counting and sorting along an axis.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, inverse_permutation};
use crate::legalize::TfOp;
use crate::tensor::{DType, Tensor, axis_index};

/// The permutation that moves `axis` to the end.
fn with_last(axis: i64, rank: usize) -> Result<Vec<usize>> {
    let axis = axis_index(axis, rank)?;
    Ok((0..rank).filter(|&other| other != axis).chain([axis]).collect())
}

fn eval_sort(&axis: &i64, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let order = with_last(axis, inputs.first().context("there is nothing to sort")?.rank())?;
    ensure!(inputs.iter().all(|x| x.shape() == inputs[0].shape()), "the operands of a sort differ in shape");
    let (lines, last) = (kernels::transpose(&inputs[0], &order)?, order.len() - 1);
    let sorted = |keys: &[i64]| {
        let mut places: Vec<i64> = (0..keys.len() as i64).collect();
        places.sort_by_key(|&at| keys[at as usize]);
        places
    };
    let places = kernels::sort_keys(&lines)?.chunks(lines.shape()[last].max(1)).flat_map(sorted).collect();
    let places = Tensor::new(lines.shape(), places);
    let arrange = |x: &Tensor| {
        let picked = kernels::gather(&kernels::transpose(x, &order)?, &places, last as i64, last)?;
        kernels::transpose(&picked, &inverse_permutation(&order))
    };
    inputs.iter().map(arrange).collect()
}

/// TOPK_V2 keeps equal elements in order, so it sorts upward once the order of the keys is turned round.
fn lower_sort(&axis: &i64, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
    let keys = *inputs.first().context("there is nothing to sort")?;
    let (order, dtype) = (with_last(axis, b[keys].rank())?, b[keys].dtype);
    ensure!(dtype != DType::U64, "keys of uint64 cannot be sorted");
    let (lines, last) = (b.transpose(keys, &order)?, order.len() - 1);
    let turned = b.formula([lines], |[x]| match dtype {
        _ if dtype.is_float() => (x * -1.0).unless(x.differs_from(x), f64::NEG_INFINITY),
        DType::I64 | DType::U32 => -1.0 - x.cast(DType::I64),
        _ => -1.0 - x.cast(DType::I32),
    })?;
    let count = b.length(lines, last)?;
    let places = b.emit_all(tfl::TopKV2::default(), [turned, count])?[1];
    let arrange = |&x: &Value| {
        let lines = b.transpose(x, &order)?;
        let picked = b.emit(tfl::Gather { axis: last as i32, batch_dims: last as i32 }, [lines, places])?;
        b.transpose(picked, &inverse_permutation(&order))
    };
    inputs.iter().map(arrange).collect()
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::variadic("stablehlo.sort", |attrs| attrs.get("dimension"), eval_sort, lower_sort),
        // One line of the result, with axes of size 1 after it. The importer broadcasts it.
        TfOp::with(
            "stablehlo.iota",
            |attrs| Ok((attrs.get::<i64>("iota_dimension")?, attrs.get::<DType>("dtype")?)),
            |&(axis, dtype), [shape]| {
                let shape = shape.to_shape()?;
                let axis = axis_index(axis, shape.len())?;
                let line = [vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat();
                kernels::from_ints(dtype, &line, (0..shape[axis] as i64).collect())
            },
            |&(axis, dtype), b, [shape]| {
                let rank = b[shape].elements()?.len();
                let axis = axis_index(axis, rank)?;
                let size = b.narrow(shape, 0, axis as i64, 1)?;
                let line = b.count_up_to(size).and_then(|line| b.cast(line, dtype))?;
                b.append_axes(line, rank - axis - 1)
            },
        ),
    ]
}
