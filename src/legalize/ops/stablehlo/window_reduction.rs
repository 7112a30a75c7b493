//! Reductions over windows: pooling and running totals.

use anyhow::{Context, Result, bail, ensure};

use super::pad::{self, Margins};
use super::region::{Combiner, Region};
use super::windows::{Axis, STILL, geometry, list, margins};
use super::{Borrowed, lower_as};
use crate::import::Attr;
use crate::ir::{Builder, Dim, Value, tfl};
use crate::kernels::View;
use crate::legalize::{Attrs, TfOp, operands};
use crate::tensor::Tensor;

const NAME: &str = "stablehlo.reduce_window";
/// The most taps along an axis that are combined one by one, where no pooling builtin serves.
const MAX_LISTED_TAPS: usize = 256;

/// A box separates, so its axes can be reduced one after another.
struct Reduction {
    axes: Vec<Axis>,
    taps: Vec<usize>,
    region: Region,
}

impl Reduction {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let axes = Axis::read_all(attrs, "base_dilations", "window_dilations")?;
        let taps: Vec<usize> = attrs.get("window_dimensions")?;
        ensure!(axes.len() == taps.len() && !taps.contains(&0), "`window_dimensions` does not suit the strides");
        Ok(Self { axes, taps, region: Region::read(attrs, NAME)? })
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let [own, captured] = self.region.split(inputs)?;
        let [x, start] = operands(own)?;
        self.region.check_dtypes([x.dtype()].into_iter())?;
        let padded = pad::eval(x, start, &margins(&self.axes))?;
        let totals = (0..x.rank()).try_fold(padded, |x, axis| self.eval_along(x, axis, captured))?;
        self.region.eval_pair(start.clone(), totals, captured)
    }

    /// A window is put together from runs of 1, 2, 4 and more taps, so that a long one takes few steps.
    fn eval_along(&self, mut runs: Tensor, axis: usize, captured: &[Tensor]) -> Result<Tensor> {
        let slide = self.axes[axis].slide;
        let taps = self.taps[axis];
        let count = slide.fit(runs.shape()[axis], taps)?.output;
        let part = |x: &Tensor, first_tap: usize, count: usize, step: usize| {
            let mut view = View::of(x.shape());
            view.narrow(axis, (first_tap * slide.dilation) as isize, count, step as isize);
            view.collect(x, &view.shape())
        };
        if count == 0 {
            return part(&runs, 0, 0, 1);
        }
        let mut total = None;
        for length in (0..=taps.ilog2()).map(|bit| 1usize << bit) {
            if length > 1 {
                let rest = runs.shape()[axis] - length / 2 * slide.dilation;
                runs = self.region.eval_pair(part(&runs, 0, rest, 1)?, part(&runs, length / 2, rest, 1)?, captured)?;
            }
            if taps & length != 0 {
                let run = part(&runs, taps % length, count, slide.stride)?;
                total = Some(match total {
                    Some(total) => self.region.eval_pair(total, run, captured)?,
                    None => run,
                });
            }
        }
        total.context("the window is empty")
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let [own, captured] = self.region.split(inputs)?;
        let &[x, start] = own else { bail!(self.region.refusal()) };
        self.region.check_dtypes([b[x].dtype].into_iter())?;
        let region = self.region.lowered(b, &[b[x].dtype; 2], captured)?;
        let combiner = Combiner::of(&region).ok_or_else(|| self.region.refusal())?;
        ensure!(b[x].rank() == self.axes.len(), "the window does not suit {}", b[x].ty);
        if matches!(combiner, Combiner::Add | Combiner::Multiply) {
            // With any other start, the result depends on how often an implementation uses it.
            ensure!(
                combiner.is_neutral(b, start),
                "a sum over windows must start from a constant 0, and a product from 1"
            );
            if let Some((axis, reverse)) = self.running_axis(&b[x].shape) {
                let name = if combiner == Combiner::Add { "Cumsum" } else { "Cumprod" };
                let axis = b.int(axis as i64)?;
                return Borrowed::new(name, &[("reverse", Attr::Bool(reverse))])?.lower(b, &[x, axis]);
            }
        }
        self.lower_windows(b, x, start, combiner)
    }

    /// A running total is a window as long as its axis, padded on one side only. Also gives whether it runs backward.
    fn running_axis(&self, shape: &[Dim]) -> Option<(usize, bool)> {
        let axis = self.taps.iter().position(|&taps| taps > 1)?;
        let others_rest = (0..shape.len()).all(|at| at == axis || self.taps[at] == 1 && self.axes[at] == STILL);
        let reach = self.taps[axis] as i64 - 1;
        let is_padded_by = |low, high| self.axes[axis] == Axis { margins: Margins { low, high, interior: 0 }, ..STILL };
        let is_one_sided = is_padded_by(reach, 0) || is_padded_by(0, reach);
        (others_rest && is_one_sided && shape[axis] == self.taps[axis].into()).then(|| (axis, is_padded_by(0, reach)))
    }

    fn lower_windows(&self, b: &mut Builder, x: Value, start: Value, combiner: Combiner) -> Result<Value> {
        let rank = self.axes.len();
        let is_sum = combiner == Combiner::Add;
        let is_max = combiner == Combiner::Maximum;
        let pools = (is_sum || is_max) && b[x].dtype.is_float() && self.axes.iter().all(|it| it.slide.dilation == 1);
        let moves = |axis: usize| !self.axes[axis].slide.is_identity(self.taps[axis]);
        let is_image = pools && rank == 4 && !moves(0);
        let is_same = is_image && is_max && (0..4).all(|at| self.axes[at].is_same(&b[x].shape[at], self.taps[at]));
        let pool = |b: &mut Builder, x: Value, axes: &[Axis], taps: &[usize]| {
            let mut attrs = geometry(axes, if is_same { "SAME" } else { "VALID" });
            attrs.push(("ksize", list(taps.iter().copied())));
            Borrowed::new(if is_sum { "AvgPool" } else { "MaxPool" }, &attrs)?.lower(b, &[x])
        };
        let mut x = if is_same { x } else { pad::lower(b, x, start, &margins(&self.axes))? };
        if is_image {
            x = pool(b, x, &self.axes, &self.taps)?;
        }
        for at in (0..rank).filter(|&axis| !is_image && moves(axis)) {
            let groups: [Vec<usize>; 4] = [0..at, at..at + 1, 0..0, at + 1..rank].map(Iterator::collect);
            if pools {
                let image = b.regroup(x, x, &groups)?;
                let pooled = pool(b, image, &[STILL, self.axes[at], STILL, STILL], &[1, self.taps[at], 1, 1])?;
                let size = |axis| if axis == at { b.size_of(pooled, &[1]) } else { b.size_of(x, &[axis]) };
                x = (0..rank).map(size).collect::<Result<Vec<_>>>().and_then(|sizes| b.reshape_to(pooled, &sizes))?;
            } else {
                x = self.combine_taps(b, x, at, combiner)?;
            }
        }
        match b[start].number() {
            _ if pools && is_sum => {
                b.with_number(tfl::Mul::default(), x, self.taps.iter().map(|&it| it as f64).product())
            }
            Some(f64::NEG_INFINITY) if is_max => Ok(x),
            _ => lower_as(combiner.binary(), b, &[x, start]),
        }
    }

    fn combine_taps(&self, b: &mut Builder, x: Value, axis: usize, combiner: Combiner) -> Result<Value> {
        let slide = self.axes[axis].slide;
        let taps = self.taps[axis];
        ensure!(taps <= MAX_LISTED_TAPS, "this reduction has windows of {taps}; the limit is {MAX_LISTED_TAPS}");
        let count = slide.fit(b.required_size(x, axis)?, taps)?.output;
        let places = b.ints([count]).and_then(|count| b.count_up_to(count))?;
        let mut total = None;
        for tap in 0..taps {
            let places = b.formula([places], |[at]| at * slide.stride as f64 + (tap * slide.dilation) as f64)?;
            let part = b.gather(x, places, axis)?;
            total = Some(total.map_or(Ok(part), |total| lower_as(combiner.binary(), b, &[total, part]))?);
        }
        total.context("the window is empty")
    }
}

pub fn ops() -> Vec<TfOp> {
    vec![TfOp::variadic(NAME, Reduction::read, Reduction::eval, Reduction::lower)]
}
