//! Reductions along whole axes, of one tensor or of several in step.

use anyhow::{Context, Result, bail, ensure};

use super::broadcasts::{given_shape, repeated};
use super::region::{Combiner, Region};
use super::{Borrowed, lower_as};
use crate::import::Attr;
use crate::ir::pattern::{ANY, Expr, op, pattern, reshape};
use crate::ir::{self, Builder, Dim, Op, Value, tfl};
use crate::kernels::{self, Reduction, View, axis_mask};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, MAX_RANK, Tensor, axis_index};

const NAME: &str = "stablehlo.reduce";

struct Reduce {
    axes: Vec<i64>,
    region: Region,
}

/// `count` columns of a matrix, `step` apart.
fn columns(x: &Tensor, first: usize, count: usize, step: isize) -> Result<Tensor> {
    let mut view = View::of(x.shape());
    view.narrow(1, first as isize, count, step);
    view.collect(x, &view.shape())
}

impl Reduce {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self { axes: attrs.get("dimensions")?, region: Region::read(attrs, NAME)? })
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [own, captured] = self.region.split(inputs)?;
        let (tensors, starts) = own.split_at(own.len() / 2);
        self.region.check_dtypes(tensors.iter().map(Tensor::dtype))?;
        let first = tensors.first().context("there is nothing to reduce")?;
        ensure!(tensors.iter().all(|x| x.shape() == first.shape()), "the operands differ in shape");
        // The common reductions have loops of their own.
        let totals = match self.region.only_op().filter(|_| first.dtype().is_float()) {
            Some("stablehlo.add") => vec![kernels::reduce(Reduction::Sum, first, &self.axes, false)?],
            Some("stablehlo.maximum") => vec![kernels::reduce(Reduction::Max, first, &self.axes, false)?],
            _ => return self.eval_in_pairs(tensors, starts, captured),
        };
        self.region.eval(&[starts, &totals].concat(), captured)
    }

    /// Combines neighbours until one element is left, which keeps them in order.
    fn eval_in_pairs(&self, tensors: &[Tensor], starts: &[Tensor], captured: &[Tensor]) -> Result<Vec<Tensor>> {
        let each = |tensors: &[Tensor], change: &dyn Fn(&Tensor) -> Result<Tensor>| {
            tensors.iter().map(change).collect::<Result<Vec<_>>>()
        };
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| tensors[0].shape()[axis]).collect::<Vec<_>>();
        let is_reduced = axis_mask(&self.axes, tensors[0].rank())?;
        let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..is_reduced.len()).partition(|&axis| is_reduced[axis]);
        let shape = sizes(&kept);
        let mut length = sizes(&reduced).iter().product::<usize>();
        if length == 0 {
            return each(starts, &|start| kernels::broadcast_to(start, &shape));
        }
        let order = [kept, reduced].concat();
        let mut rows = each(tensors, &|x| kernels::transpose(x, &order)?.reshaped(&[x.len() / length, length]))?;
        while length > 1 {
            let [even, odd] = [0, 1].map(|first| each(&rows, &|x| columns(x, first, length / 2, 2)));
            let pairs = self.region.eval(&[even?, odd?].concat(), captured)?;
            ensure!(pairs.len() == rows.len(), "the region does not give what it takes");
            for (x, pairs) in rows.iter_mut().zip(pairs) {
                *x = if length % 2 == 0 { pairs } else { kernels::concat(&[pairs, columns(x, length - 1, 1, 1)?], 1)? };
            }
            length = length.div_ceil(2);
        }
        self.region.eval(&[starts, &each(&rows, &|x| x.reshaped(&shape))?].concat(), captured)
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let [own, captured] = self.region.split(inputs)?;
        let dtypes: Vec<DType> = own[..own.len() / 2].iter().map(|&x| b[x].dtype).collect();
        self.region.check_dtypes(dtypes.iter().copied())?;
        let region = self.region.lowered(b, &dtypes.repeat(2), captured)?;
        match (own, &self.axes[..]) {
            (&[x, start], _) if let Some(combiner) = Combiner::of(&region) => {
                let axes = b.ints(self.axes.iter().copied())?;
                let total = lower_as(combiner.reduction(), b, &[x, axes])?;
                Ok(vec![if combiner.is_neutral(b, start) {
                    total
                } else {
                    lower_as(combiner.binary(), b, &[total, start])?
                }])
            }
            (&[x, positions, start, first], &[axis])
                if let Some(extreme) = kept_extreme(&region)
                    && extreme.is_neutral(b, start)
                    && b[first].number() == Some(0.0)
                    && counts_along(b, positions, axis)? =>
            {
                let x = if dtypes[0] == DType::Bool { b.cast(x, DType::I32)? } else { x };
                let operands = [x, b.int(axis)?];
                let (name, reduction): (_, Op) = match extreme {
                    Combiner::Maximum => ("ArgMax", tfl::ReduceMax::default().into()),
                    _ => ("ArgMin", tfl::ReduceMin::default().into()),
                };
                // The value is seldom read. If it were merged, it would pull a later reduction forward.
                let value = b.emit_as_is(reduction, &operands)?[0];
                let int32 = Attr::Type(Some(DType::I32), DType::I32.tensorflow_code());
                let position = Borrowed::new(name, &[("output_type", int32)])?.lower(b, &operands)?;
                Ok(vec![b.cast(value, dtypes[0])?, b.cast(position, dtypes[1])?])
            }
            _ => bail!(self.region.refusal()),
        }
    }
}

/// `x` as a comparison reads it: bools are ordered as integers.
pub fn ordered(x: Expr) -> Expr {
    x.or(op!(Cast(x.such_that(|facts| facts.dtype == DType::Bool))))
}

/// Which value a region on values and their positions keeps, if of equal ones it keeps the first.
fn kept_extreme(region: &ir::Graph) -> Option<Combiner> {
    let (&[value, position], &[x, at, y, other_at]) = (&region.outputs[..], &region.inputs[..]) else { return None };
    let picks_position = pattern!(|wins, test, x, at, y, other_at| {
        let beats = op!(Greater | Less(ordered(x), ordered(y))).named(test);
        (beats.or(beats | x.differs_from(x)).named(wins) | (x.equals(y) & at.less(other_at))).select(at, other_at)
    });
    let [wins, test, ..] = picks_position.ways(region, position).find(|found| found[2..] == [x, at, y, other_at])?;
    pattern!(|wins, x, y| wins.select(x, y)).find(region, value).filter(|&found| found == [wins, x, y])?;
    Some(if matches!(region.producer(test)?.op, Op::Greater(_)) { Combiner::Maximum } else { Combiner::Minimum })
}

/// Whether each element of `positions` is its own index along `axis`.
fn counts_along(b: &mut Builder, positions: Value, axis: i64) -> Result<bool> {
    let axis = axis_index(axis, b[positions].rank())?;
    if let Some(numbers) = b[positions].tensor() {
        let (_, size, inner) = kernels::split_at_axis(numbers.shape(), axis);
        return Ok(numbers.to_floats()?.into_iter().eq((0..numbers.len()).map(|at| (at / inner % size) as f64)));
    }
    let line = repeated(b, positions).unwrap_or(positions);
    let mut sizes = [vec![Dim::ONE; b[positions].rank() - b[line].rank()], b[line].shape.clone()].concat();
    let is_as_long = sizes.remove(axis) == b[positions].shape[axis];
    let counts = match b[line].tensor() {
        Some(numbers) => is_as_long && numbers.to_floats()?.into_iter().eq((0..numbers.len()).map(|at| at as f64)),
        None => {
            let counting = pattern!(|source| {
                let limit = source.behind(reshape(ANY).or(op!(Slice())), 2);
                op!(Range(0.0, limit, 1.0)).behind(reshape(ANY).or(op!(Cast())), MAX_RANK)
            });
            let shape = given_shape(b, positions)?;
            // An open size that is not tracked is still the same if it is read from the same shape.
            counting.ways(&**b, line).any(|[source]| is_as_long || source == shape)
        }
    };
    Ok(counts && sizes.iter().all(|size| *size == Dim::ONE))
}

pub fn ops() -> Vec<TfOp> {
    vec![TfOp::variadic(NAME, Reduce::read, Reduce::eval, Reduce::lower)]
}
