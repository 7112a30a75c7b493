//! Slices. A start that is computed is moved until its window fits.

use anyhow::{Result, bail, ensure};

use super::lower_as;
use crate::ir::{Builder, Value};
use crate::kernels::{self, View};
use crate::legalize::{Attrs, TfOp, no_attrs};
use crate::tensor::Tensor;

/// The starts, the limits and the strides.
type Bounds = [Vec<i64>; 3];

fn read_bounds(attrs: &mut Attrs) -> Result<Bounds> {
    Ok([attrs.get("start_indices")?, attrs.get("limit_indices")?, attrs.get("strides")?])
}

fn eval_slice(x: &Tensor, bounds: &Bounds) -> Result<Tensor> {
    ensure!(bounds.iter().all(|list| list.len() == x.rank()), "the bounds do not suit {x}");
    let mut view = View::of(x.shape());
    for (axis, &size) in x.shape().iter().enumerate() {
        let [start, limit, stride] = bounds.each_ref().map(|list| list[axis]);
        let fits = 0 <= start && start <= limit && limit <= size as i64 && stride > 0;
        ensure!(fits, "{start}:{limit}:{stride} does not fit axis {axis} of {x}");
        view.narrow(axis, start as isize, ((limit - start) as usize).div_ceil(stride as usize), stride as isize);
    }
    view.collect(x, &view.shape())
}

fn lower_slice(bounds: &Bounds, b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let [starts, limits, strides] = bounds.each_ref().map(|list| b.ints(list.iter().copied()));
    if b[x].rank() == 0 { Ok(x) } else { lower_as("StridedSlice", b, &[x, starts?, limits?, strides?]) }
}

fn eval_window(x: &Tensor, starts: &[Tensor], sizes: &[usize]) -> Result<View> {
    ensure!(starts.len() == x.rank() && sizes.len() == x.rank(), "the window does not suit {x}");
    let mut view = View::of(x.shape());
    for (axis, (start, &size)) in starts.iter().zip(sizes).enumerate() {
        ensure!(size <= x.shape()[axis], "a window of {sizes:?} does not fit {x}");
        let start = start.to_float()?.clamp(0.0, (x.shape()[axis] - size) as f64);
        view.narrow(axis, start as isize, size, 1);
    }
    Ok(view)
}

const NO_OPERAND: &str = "the op has too few operands";

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("stablehlo.slice", read_bounds, |bounds, [x]| eval_slice(x, bounds), lower_slice),
        TfOp::plain(
            "stablehlo.real_dynamic_slice",
            |[x, starts, limits, strides]| eval_slice(x, &[starts.to_ints()?, limits.to_ints()?, strides.to_ints()?]),
            |b, operands| lower_as("StridedSlice", b, &operands),
        ),
        TfOp::variadic(
            "stablehlo.dynamic_slice",
            |attrs| attrs.get::<Vec<usize>>("slice_sizes"),
            |sizes, inputs| match inputs {
                [x, starts @ ..] => eval_window(x, starts, sizes)?.collect(x, sizes),
                [] => bail!(NO_OPERAND),
            },
            |sizes, b, inputs| match *inputs {
                [x] if b[x].rank() == 0 => Ok(x),
                [x, ref starts @ ..] => {
                    let operands = [x, lower_as("Pack", b, starts)?, b.ints(sizes.iter().copied())?];
                    lower_as("XlaDynamicSlice", b, &operands)
                }
                [] => bail!(NO_OPERAND),
            },
        ),
        TfOp::variadic(
            "stablehlo.dynamic_update_slice",
            no_attrs,
            |_, inputs| match inputs {
                [x, update, starts @ ..] => kernels::overwrite(x, &eval_window(x, starts, update.shape())?, update),
                _ => bail!(NO_OPERAND),
            },
            |_, b, inputs| match *inputs {
                [x, update] if b[x].rank() == 0 => Ok(update),
                [x, update, ref starts @ ..] => {
                    let starts = lower_as("Pack", b, starts)?;
                    lower_as("XlaDynamicUpdateSlice", b, &[x, update, starts])
                }
                _ => bail!(NO_OPERAND),
            },
        ),
    ]
}
