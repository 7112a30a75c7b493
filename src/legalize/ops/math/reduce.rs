//! Reductions, positions of extremes, and scans.

use anyhow::{Result, ensure};

use crate::ir::{self, Builder, Dim, Term, Value, Values, tfl};
use crate::kernels::{self, Reduction, Unary};
use crate::legalize::{Attrs, Op, TfOp, operands};
use crate::tensor::{DType, Tensor, axis_index};

struct Reduce {
    meaning: Reduction,
    operator: ir::Op,
    keep_dims: bool,
}

/// Constant axes are counted from the front and sorted, so that equal reductions look alike.
fn emit_reduction(b: &mut Builder, operator: impl Into<ir::Op>, x: Value, axes: Value) -> Result<Value> {
    let axes = b.as_int32(axes)?;
    let Some(named) = b[axes].ints() else { return b.emit(operator, [x, axes]) };
    let mask = kernels::axis_mask(&named, b[x].rank())?;
    if named.is_empty() { Ok(x) } else { b.with_ints(operator, x, (0..mask.len()).filter(|&axis| mask[axis])) }
}

/// TensorFlow rejects an axis that is named twice.
fn reduce_distinct(meaning: Reduction, x: &Tensor, axes: &[i64], keep_dims: bool) -> Result<Tensor> {
    let named = kernels::axis_mask(axes, x.rank())?.into_iter().filter(|&named| named).count();
    ensure!(named == axes.len(), "the axes {axes:?} name one of them twice");
    kernels::reduce(meaning, x, axes, keep_dims)
}

impl Op for Reduce {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [x, axes] = operands(inputs)?;
        Ok(vec![reduce_distinct(self.meaning, x, &axes.to_ints()?, self.keep_dims)?])
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        let &[x, axes] = operands(inputs)?;
        let logical = matches!(self.operator, ir::Op::ReduceAny(_) | ir::Op::ReduceAll(_));
        let suits = if logical { b[x].dtype == DType::Bool } else { b[x].dtype.is_float() || b[x].dtype.is_integer() };
        let sums_parts = b[x].dtype.is_complex() && matches!(self.meaning, Reduction::Sum | Reduction::Mean);
        ensure!(suits || sums_parts, "{} cannot reduce {}", self.operator.name(), b[x].ty);
        let mut result = emit_reduction(b, self.operator.clone(), x, axes)?;
        if b[x].element_count() == Dim::Known(0) {
            let neutral = b.constant(kernels::reduce(self.meaning, &Tensor::zeros(b[x].dtype, &[0])?, &[0], false)?);
            result = b.broadcast_like(neutral, result)?;
        }
        Ok(Values::from_slice(&[result]))
    }
}

macro_rules! reduction {
    ($name:literal, $meaning:ident, $operator:ident) => {
        TfOp::of($name, |attrs| {
            let keep_dims = attrs.or("keep_dims", false)?;
            Ok(Reduce { meaning: Reduction::$meaning, operator: tfl::$operator { keep_dims }.into(), keep_dims })
        })
    };
}

fn arg_extreme(name: &'static str, greatest: bool) -> TfOp {
    TfOp::with(
        name,
        move |attrs| Ok((greatest, attrs.or("output_type", DType::I64)?)),
        |&(greatest, output_type), [x, axis]| kernels::arg_extreme(x, axis.to_int()?, greatest, output_type),
        |&(greatest, wanted), b, [x, axis]| {
            let (axis, output_type) = (b.as_axis(axis, x)?, if wanted == DType::I64 { wanted } else { DType::I32 });
            let operator: ir::Op =
                if greatest { tfl::ArgMax { output_type }.into() } else { tfl::ArgMin { output_type }.into() };
            let positions = b.emit(operator, [x, axis])?;
            b.cast(positions, wanted)
        },
    )
}

#[derive(Clone, Copy)]
struct Scan {
    exclusive: bool,
    reverse: bool,
}

impl Scan {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self { exclusive: attrs.or("exclusive", false)?, reverse: attrs.or("reverse", false)? })
    }

    fn run<T: Copy>(self, values: Vec<T>, [x, axis]: &[Tensor; 2], start: T, step: fn(T, T) -> T) -> Result<Vec<T>> {
        let layout = kernels::split_at_axis(x.shape(), axis_index(axis.to_int()?, x.rank())?);
        Ok(kernels::scan(values, layout, [self.exclusive, self.reverse], start, step))
    }

    /// Joins each element with the one 1, 2, 4 and so on places before it. `start` changes nothing that it joins.
    fn by_doubling(
        self,
        b: &mut Builder,
        [x, axis]: [Value; 2],
        start: f64,
        join: for<'a> fn([Term<'a>; 2]) -> Term<'a>,
    ) -> Result<Value> {
        let axis = b.required_axis(axis, x)?;
        let size = b.required_size(x, axis)?;
        let shifted = |b: &mut Builder, x: Value, distance: usize| {
            let mut edges = vec![[0, 0]; b[x].rank()];
            edges[axis][usize::from(self.reverse)] = distance;
            let padded = b.pad_with(x, &edges, start)?;
            b.narrow(padded, axis, edges[axis][1] as i64, size as i64)
        };
        let mut running = if self.exclusive { shifted(b, x, 1)? } else { x };
        for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < size) {
            let earlier = shifted(b, running, distance)?;
            running = b.formula([earlier, running], join)?;
        }
        Ok(running)
    }
}

fn eval_cumprod(scan: &Scan, inputs @ [x, _]: &[Tensor; 2]) -> Result<Tensor> {
    if x.dtype().is_float() {
        kernels::from_floats(x.dtype(), x.shape(), scan.run(x.to_floats()?, inputs, 1.0, |a, b| a * b)?)
    } else {
        kernels::from_ints(x.dtype(), x.shape(), scan.run(x.to_ints()?, inputs, 1, i64::wrapping_mul)?)
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    if a == b { a + std::f64::consts::LN_2 } else { a.max(b) + libm::log1p(libm::exp(-(a - b).abs())) }
}

fn log_add_exp_formula<'a>([a, b]: [Term<'a>; 2]) -> Term<'a> {
    let (most, least) = (a.max(b), a.min(b));
    (most + ((least - most).exp() + 1.0).log())
        .unless(least.equals(f64::NEG_INFINITY) | most.equals(f64::INFINITY), most)
}

fn sum_of_squares(x: &Tensor, axes: &[i64], keep_dims: bool) -> Result<Tensor> {
    reduce_distinct(Reduction::Sum, &kernels::unary(Unary::Square, x)?, axes, keep_dims)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        reduction!("Sum", Sum, Sum),
        reduction!("Mean", Mean, Mean),
        reduction!("Prod", Product, ReduceProd),
        reduction!("Max", Max, ReduceMax),
        reduction!("Min", Min, ReduceMin),
        reduction!("Any", Max, ReduceAny),
        reduction!("All", Min, ReduceAll),
        TfOp::with(
            "EuclideanNorm",
            |attrs| attrs.or("keep_dims", false),
            |&keep_dims, [x, axes]| kernels::unary(Unary::Sqrt, &sum_of_squares(x, &axes.to_ints()?, keep_dims)?),
            |&keep_dims, b, [x, axes]| {
                b.formula([x], |[x]| x.square().then(|b, x| emit_reduction(b, tfl::Sum { keep_dims }, x, axes)).sqrt())
            },
        ),
        TfOp::plain(
            "L2Loss",
            |[x]| kernels::map_floats(&sum_of_squares(&x.reshaped(&[x.len()])?, &[0], false)?, &|sum| sum / 2.0),
            |b, [x]| {
                b.require_floats(x, "operand")?;
                let axes = b.ints(0..b[x].rank())?;
                b.formula([x], |[x]| x.square().then(|b, x| emit_reduction(b, tfl::Sum::default(), x, axes)) * 0.5)
            },
        ),
        arg_extreme("ArgMax", true),
        arg_extreme("ArgMin", false),
        TfOp::with(
            "Cumsum",
            Scan::read,
            |scan, [x, axis]| kernels::cumulative_sum(x, axis.to_int()?, scan.exclusive, scan.reverse),
            |&Scan { exclusive, reverse }, b, [x, axis]| {
                let axis = b.as_axis(axis, x)?;
                b.emit(tfl::Cumsum { exclusive, reverse }, [x, axis])
            },
        ),
        TfOp::with("Cumprod", Scan::read, eval_cumprod, |scan, b, inputs| {
            scan.by_doubling(b, inputs, 1.0, |[a, b]| a * b)
        }),
        TfOp::with(
            "CumulativeLogsumexp",
            Scan::read,
            |scan, inputs @ [x, _]| {
                kernels::from_floats(
                    x.dtype(),
                    x.shape(),
                    scan.run(x.to_floats()?, inputs, f64::NEG_INFINITY, log_add_exp)?,
                )
            },
            |scan, b, inputs| scan.by_doubling(b, inputs, f64::NEG_INFINITY, log_add_exp_formula),
        ),
    ]
}
