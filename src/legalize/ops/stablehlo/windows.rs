//! Convolutions and reductions over windows, which pad and dilate alike.

use anyhow::{Context, Result, ensure};

use super::pad::{self, Margins};
use super::{Borrowed, text};
use crate::import::Attr;
use crate::ir::{Builder, Dim, Value, tfl};
use crate::kernels::{self, Edges, Slide, View};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::Tensor;

/// The most taps along an axis that are combined one by one, where no pooling builtin serves.
const MAX_LISTED_TAPS: usize = 256;

/// How a window moves along one axis, once that is padded.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Axis {
    margins: Margins,
    slide: Slide,
}

const STILL: Axis = Axis {
    margins: Margins { low: 0, high: 0, interior: 0 },
    slide: Slide { stride: 1, dilation: 1, edges: Edges::VALID },
};

impl Axis {
    /// `spread` names the attribute that dilates the input, and `dilation` the one for the window.
    fn read_all(attrs: &mut Attrs, spread: &'static str, dilation: &'static str) -> Result<Vec<Self>> {
        let (strides, padding): (Vec<usize>, Vec<i64>) = (attrs.get("window_strides")?, attrs.get("padding")?);
        let (spreads, dilations): (Vec<usize>, Vec<usize>) = (attrs.get(spread)?, attrs.get(dilation)?);
        let count = strides.len();
        ensure!(
            [padding.len(), spreads.len(), dilations.len()] == [2 * count, count, count],
            "the window's lists differ in length"
        );
        let axis = |at: usize| {
            let slide = Slide { stride: strides[at], dilation: dilations[at], ..STILL.slide };
            slide.span(1)?;
            Ok(Self { slide, margins: Margins::new(padding[2 * at], padding[2 * at + 1], spreads[at] as i64 - 1)? })
        };
        (0..count).map(axis).collect()
    }

    /// Whether the padding is what TensorFlow calls SAME. At a stride of 1 that holds for every size or for none.
    fn is_same(&self, size: &Dim, taps: usize) -> bool {
        let size = size.known().or((self.slide.stride == 1).then_some(1));
        let window = size.and_then(|size| Slide { edges: Edges::Same, ..self.slide }.fit(size as usize, taps).ok());
        window.is_some_and(|it| self.margins == Margins { low: it.before as i64, high: it.after as i64, interior: 0 })
    }
}

fn margins(axes: &[Axis]) -> Vec<Margins> {
    axes.iter().map(|axis| axis.margins).collect()
}

fn list(values: impl IntoIterator<Item = usize>) -> Attr {
    Attr::List(values.into_iter().map(|value| Attr::Int(value as i64)).collect())
}

/// TensorFlow's attributes for windows that move along `axes`.
fn geometry(axes: &[Axis], padding: &str) -> Vec<(&'static str, Attr)> {
    let strides = list(axes.iter().map(|axis| axis.slide.stride));
    vec![
        ("strides", strides),
        ("dilations", list(axes.iter().map(|axis| axis.slide.dilation))),
        ("padding", text(padding)),
    ]
}

/// It has its channels last. The filter's shape shows the groups.
struct Convolution {
    /// With the batch and the channels. A line is an image of height 1.
    axes: Vec<Axis>,
    is_line: bool,
}

impl Convolution {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let spatial = Axis::read_all(attrs, "lhs_dilation", "rhs_dilation")?;
        ensure!((1..=3).contains(&spatial.len()), "a convolution must have one, two or three spatial axes");
        let is_line = spatial.len() == 1;
        Ok(Self { axes: [vec![STILL; 1 + usize::from(is_line)], spatial, vec![STILL]].concat(), is_line })
    }

    fn eval(&self, [x, filter]: &[Tensor; 2]) -> Result<Tensor> {
        let lift = |x: &Tensor, axis| if self.is_line { kernels::expand_dims(x, axis) } else { Ok(x.clone()) };
        let padded = pad::eval(&lift(x, 1)?, &kernels::number(x.dtype(), 0.0)?, &margins(&self.axes))?;
        let result = Borrowed::new("Conv", &geometry(&self.axes, "VALID"))?.eval(&[padded, lift(filter, 0)?])?;
        if self.is_line { kernels::squeeze(&result, &[1]) } else { Ok(result) }
    }

    fn lower(&self, b: &mut Builder, [x, filter]: [Value; 2]) -> Result<Value> {
        if !self.is_line {
            return self.lower_lifted(b, x, filter);
        }
        let (x, filter) = (b.expand_dims(x, 1)?, b.expand_dims(filter, 0)?);
        self.lower_lifted(b, x, filter).and_then(|result| b.squeeze(result, &[1]))
    }

    fn lower_lifted(&self, b: &mut Builder, x: Value, filter: Value) -> Result<Value> {
        let rank = self.axes.len();
        ensure!(b[x].rank() == rank && b[filter].rank() == rank, "the window does not suit {}", b[x].ty);
        let taps: Vec<usize> = (0..rank - 2).map(|axis| b.required_size(filter, axis)).collect::<Result<_>>()?;
        if let Some(result) = self.lower_transposed(b, x, filter, &taps)? {
            return Ok(result);
        }
        let is_same = rank == 4 && (1..3).all(|axis| self.axes[axis].is_same(&b[x].shape[axis], taps[axis - 1]));
        let zero = b.number(x, 0.0)?;
        let x = if is_same { x } else { pad::lower(b, x, zero, &margins(&self.axes))? };
        Borrowed::new("Conv", &geometry(&self.axes, if is_same { "SAME" } else { "VALID" }))?.lower(b, &[x, filter])
    }

    /// A convolution of a dilated image is the gradient of a strided one, with the filter turned round.
    fn lower_transposed(&self, b: &mut Builder, x: Value, filter: Value, taps: &[usize]) -> Result<Option<Value>> {
        if taps.len() != 2
            || self.axes.iter().all(|axis| axis.margins.interior == 0)
            || b[x].shape[3] != b[filter].shape[2]
        {
            return Ok(None);
        }
        let (mut forward, mut edges, mut is_same) = (self.axes.clone(), vec![0; 8], true);
        let mut sizes = vec![b.size_of(x, &[0])?];
        for axis in 1..3 {
            let Axis { margins: Margins { low, high, interior }, slide } = self.axes[axis];
            let (reach, stride) = (slide.span(taps[axis - 1])? as i64 - 1, interior + 1);
            if slide.stride != 1 || low > reach || high - reach >= stride {
                return Ok(None);
            }
            let growth = low + high - reach - interior;
            is_same &= growth == 0 && reach - low == (reach - interior).max(0) / 2;
            forward[axis].slide.stride = stride as usize;
            edges[2 * axis..][..2].copy_from_slice(&[(reach - low) as usize, (reach - high).max(0) as usize]);
            sizes.push(b.formula([x], |[x]| x.size_of(&[axis]) * stride as f64 + growth as f64)?);
        }
        sizes.push(b.size_of(filter, &[3])?);
        let mut attrs = geometry(&forward, if is_same { "SAME" } else { "EXPLICIT" });
        attrs.push(("explicit_paddings", list(edges)));
        let turned = b.with_ints(tfl::ReverseV2 {}, filter, [0, 1])?;
        let operands = [b.concat(&sizes, 0)?, b.transpose(turned, &[0, 1, 3, 2])?, x];
        Borrowed::new("Conv2DBackpropInput", &attrs)?.lower(b, &operands).map(Some)
    }
}

/// A box separates, so its axes can be reduced one after another.
struct Reduction {
    axes: Vec<Axis>,
    taps: Vec<usize>,
    /// The name of TensorFlow's op that combines two elements.
    combiner: String,
}

impl Reduction {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let (axes, taps): (_, Vec<usize>) =
            (Axis::read_all(attrs, "base_dilations", "window_dilations")?, attrs.get("window_dimensions")?);
        ensure!(axes.len() == taps.len() && !taps.contains(&0), "`window_dimensions` does not suit the strides");
        Ok(Self { axes, taps, combiner: attrs.get("combiner")? })
    }

    fn eval(&self, [x, start]: &[Tensor; 2]) -> Result<Tensor> {
        let (combine, mut x) = (Borrowed::new(&self.combiner, &[])?, pad::eval(x, start, &margins(&self.axes))?);
        for (at, (Axis { slide, .. }, &taps)) in self.axes.iter().zip(&self.taps).enumerate() {
            let count = slide.fit(x.shape()[at], taps)?.output;
            x = (0..taps).try_fold(start.clone(), |total, tap| {
                let mut view = View::of(x.shape());
                view.narrow(at, (tap * slide.dilation) as isize, count, slide.stride as isize);
                combine.eval(&[total, view.collect(&x, &view.shape())?])
            })?;
        }
        Ok(x)
    }

    fn lower(&self, b: &mut Builder, [x, start]: [Value; 2]) -> Result<Value> {
        let (rank, combine) = (self.axes.len(), Borrowed::new(&self.combiner, &[])?);
        ensure!(b[x].rank() == rank, "the window does not suit {}", b[x].ty);
        let (is_sum, is_max) = (self.combiner == "AddV2", self.combiner == "Maximum");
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
                x = self.combine_taps(b, x, at, &combine)?;
            }
        }
        match b[start].number() {
            _ if pools && is_sum => {
                b.with_number(tfl::Mul::default(), x, self.taps.iter().map(|&it| it as f64).product())
            }
            Some(f64::NEG_INFINITY) if is_max => Ok(x),
            _ => combine.lower(b, &[x, start]),
        }
    }

    fn combine_taps(&self, b: &mut Builder, x: Value, axis: usize, combine: &Borrowed) -> Result<Value> {
        let (slide, taps) = (self.axes[axis].slide, self.taps[axis]);
        ensure!(taps <= MAX_LISTED_TAPS, "this reduction has windows of {taps}; the limit is {MAX_LISTED_TAPS}");
        let count = slide.fit(b.required_size(x, axis)?, taps)?.output;
        let (mut total, places) = (None, b.ints([count]).and_then(|count| b.count_up_to(count))?);
        for tap in 0..taps {
            let places = b.formula([places], |[at]| at * slide.stride as f64 + (tap * slide.dilation) as f64)?;
            let part = b.gather(x, places, axis)?;
            total = Some(total.map_or(Ok(part), |total| combine.lower(b, &[total, part]))?);
        }
        total.context("the window is empty")
    }
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("stablehlo.convolution", Convolution::read, Convolution::eval, Convolution::lower),
        TfOp::with("stablehlo.reduce_window", Reduction::read, Reduction::eval, Reduction::lower),
    ]
}
