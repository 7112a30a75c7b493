//! Constants, broadcasts and counting. StableHLO spells out every broadcast, where the builtins do it by themselves.

use anyhow::{Context, Result, ensure};
use smallvec::smallvec;

use super::{result_dtype, result_sizes};
use crate::ir::pattern::{ANY, op, pattern};
use crate::ir::{Builder, Value, Values, tfl};
use crate::kernels::{self, View};
use crate::legalize::{Attrs, Op, Repeated, TfOp, operands};
use crate::tensor::{DType, Tensor, axis_index, shape_from};

/// What `value` repeats, if it is a broadcast. That of a small constant is already folded.
pub fn repeated(b: &mut Builder, value: Value) -> Option<Value> {
    let Some(constant) = &b[value].constant else {
        return pattern!(|x| op!(BroadcastTo(x))).find(&**b, value).map(|[x]| x);
    };
    let is_single = constant.len() == 1 && !constant.shape().is_empty();
    let small = if is_single { constant.tensor().reshaped(&[]).ok()? } else { constant.repeated()?.clone() };
    Some(b.constant(small))
}

/// The shape that a broadcast was given.
pub fn given_shape(b: &mut Builder, broadcast: Value) -> Result<Value> {
    match pattern!(|shape| op!(BroadcastTo(ANY, shape))).find(&**b, broadcast) {
        Some([shape]) => Ok(shape),
        None => b.shape_of(broadcast),
    }
}

/// Puts the axes of `x` at `places` among `rank` axes. Those of size 1 in front are left to broadcasting.
pub fn aligned(b: &mut Builder, x: Value, places: &[usize], rank: usize) -> Result<Value> {
    let placed = (0..rank).filter(|axis| places.contains(axis)).count();
    ensure!(placed == places.len() && placed == b[x].rank(), "the axes {places:?} do not suit {}", b[x].ty);
    let mut order: Vec<usize> = (0..places.len()).collect();
    order.sort_by_key(|&axis| places[axis]);
    let first = places.iter().copied().min().unwrap_or(rank);
    let mut added = (first..rank).filter(|axis| !places.contains(axis));
    added.try_fold(b.transpose(x, &order)?, |x, axis| b.expand_dims(x, (axis - first) as i64))
}

/// The shape of a result. The dynamic form of an op takes it as its last operand.
struct Shape {
    declared: Vec<i64>,
    is_dynamic: bool,
}

impl Shape {
    fn read(attrs: &mut Attrs, is_dynamic: bool) -> Result<Self> {
        let declared = result_sizes(attrs)?;
        ensure!(is_dynamic || !declared.contains(&-1), "the op needs a result of a fixed shape");
        Ok(Self { declared, is_dynamic })
    }

    fn eval<'a, const N: usize>(&self, inputs: &'a [Tensor]) -> Result<(&'a [Tensor; N], Vec<usize>)> {
        match inputs.split_last().filter(|_| self.is_dynamic) {
            Some((shape, others)) => Ok((operands(others)?, shape.to_shape()?)),
            None => Ok((operands(inputs)?, shape_from(&self.declared)?)),
        }
    }

    fn lower<const N: usize>(&self, b: &mut Builder, inputs: &[Value]) -> Result<([Value; N], Value)> {
        match inputs.split_last().filter(|_| self.is_dynamic) {
            Some((&shape, others)) => Ok((*operands(others)?, b.as_int32(shape)?)),
            None => Ok((*operands(inputs)?, b.ints(self.declared.iter().copied())?)),
        }
    }
}

enum Source {
    /// It may be a scalar that stands for every element.
    Constant(Tensor),
    /// The axis of the result for each axis of the operand.
    Operand(Vec<usize>),
    Counting {
        axis: i64,
        dtype: DType,
    },
}

struct Broadcast {
    source: Source,
    shape: Shape,
}

impl Op for Broadcast {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.eval_repeated(inputs)?.context("the op repeats nothing")?.whole()?])
    }

    fn eval_repeated(&self, inputs: &[Tensor]) -> Result<Option<Repeated>> {
        let (elements, shape) = match &self.source {
            Source::Constant(value) => (value.clone(), self.shape.eval::<0>(inputs)?.1),
            Source::Operand(places) => {
                let ([x], shape) = self.shape.eval(inputs)?;
                ensure!(places.len() == x.rank(), "the axes {places:?} do not suit {x}");
                let mut view = View::of(&vec![1; shape.len()]);
                for (&place, axis) in places.iter().zip(View::of(x.shape()).axes) {
                    *view.axes.get_mut(place).context("an axis is out of range")? = axis;
                }
                (if x.rank() == 0 { x.clone() } else { view.collect(x, &view.shape())? }, shape)
            }
            &Source::Counting { axis, dtype } => {
                let ([], shape) = self.shape.eval(inputs)?;
                let axis = axis_index(axis, shape.len())?;
                let mut line = vec![1; shape.len()];
                line[axis] = shape[axis];
                (kernels::from_ints(dtype, &line, (0..shape[axis] as i64).collect())?, shape)
            }
        };
        ensure!(kernels::broadcast_shapes(elements.shape(), &shape)? == shape, "{elements} cannot fill {shape:?}");
        Ok(Some(Repeated { elements, shape }))
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        let rank = self.shape.declared.len();
        let (small, shape) = match (&self.source, inputs) {
            (Source::Constant(value), []) if value.rank() == rank => return Ok(smallvec![b.constant(value.clone())]),
            (Source::Constant(value), _) => (b.constant(value.clone()), self.shape.lower::<0>(b, inputs)?.1),
            (Source::Operand(places), _) => {
                let ([x], shape) = self.shape.lower(b, inputs)?;
                let moved = aligned(b, x, places, rank)?;
                if b[moved].fixed_shape().is_some() && b[moved].sizes() == self.shape.declared {
                    return Ok(smallvec![moved]);
                }
                (repeated(b, moved).unwrap_or(moved), shape)
            }
            (&Source::Counting { axis, dtype }, _) => {
                let ([], shape) = self.shape.lower(b, inputs)?;
                let axis = axis_index(axis, rank)?;
                let size = b.narrow(shape, 0, axis as i64, 1)?;
                let line = b.count_up_to(size).and_then(|line| b.cast(line, dtype))?;
                if rank == 1 {
                    return Ok(smallvec![line]);
                }
                (b.append_axes(line, rank - axis - 1)?, shape)
            }
        };
        Ok(smallvec![b.emit(tfl::BroadcastTo {}, [small, shape])?])
    }
}

fn row(name: &'static str, source: fn(&mut Attrs) -> Result<Source>) -> TfOp {
    let is_dynamic = name.contains("dynamic");
    TfOp::of(name, move |attrs| Ok(Broadcast { source: source(attrs)?, shape: Shape::read(attrs, is_dynamic)? }))
}

pub fn ops() -> Vec<TfOp> {
    let operand = |attrs: &mut Attrs| attrs.get("broadcast_dimensions").map(Source::Operand);
    let counting =
        |attrs: &mut Attrs| Ok(Source::Counting { axis: attrs.get("iota_dimension")?, dtype: result_dtype(attrs)? });
    vec![
        row("stablehlo.constant", |attrs| attrs.get("value").map(Source::Constant)),
        row("stablehlo.broadcast_in_dim", operand),
        row("stablehlo.dynamic_broadcast_in_dim", operand),
        row("stablehlo.iota", counting),
        row("stablehlo.dynamic_iota", counting),
    ]
}
