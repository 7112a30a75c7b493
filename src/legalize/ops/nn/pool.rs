//! Pooling.

use anyhow::{Result, ensure};

use super::conv::steps;
use super::window::{Geometry, builtin_padding, check_volume, explicit_edges, pad_explicitly};
use crate::ir::{Builder, Type, Value, tfl};
use crate::kernels::{self, Pooling, Slide};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::Tensor;

struct Pool {
    pooling: Pooling,
    geometry: Geometry,
    /// The size and slide of the window along each axis after the batch, with the channels' last.
    windows: Vec<(usize, Slide)>,
}

impl Pool {
    fn new(pooling: Pooling, geometry: Geometry, sizes: &[usize]) -> Result<Self> {
        let sizes = geometry.format.per_axis("ksize", sizes, geometry.slides.len())?;
        ensure!(geometry.slides[0].is_identity(sizes[0]), "a window cannot move over the batch");
        ensure!(sizes.len() >= 4, "`ksize` must hold at least 4 numbers");
        let windows = sizes.into_iter().zip(geometry.slides.iter().copied()).skip(1).collect();
        Ok(Self { pooling, geometry, windows })
    }

    fn read(pooling: Pooling, attrs: &mut Attrs) -> Result<Self> {
        Self::new(pooling, Geometry::read(attrs)?, &attrs.get::<Vec<usize>>("ksize")?)
    }

    fn eval(&self, x: &Tensor) -> Result<Tensor> {
        ensure!(x.rank() == self.windows.len() + 1, "`ksize` does not suit {x}");
        self.geometry.format.eval(x, |x| {
            check_volume(&Type::fixed(x.dtype(), x.shape()), &self.windows)?;
            kernels::pool(self.pooling, x, &self.windows)
        })
    }

    fn emit_2d(&self, b: &mut Builder, x: Value, windows: [(usize, Slide); 2]) -> Result<Value> {
        let (slides, [filter_h, filter_w]) = (windows.map(|window| window.1), windows.map(|window| window.0 as i32));
        let ((x, padding), [[stride_h, stride_w], _]) =
            (pad_explicitly(b, x, &slides, f32::MIN.into())?, steps(slides));
        let activation = Default::default();
        match self.pooling {
            Pooling::Max => b.emit(tfl::MaxPool2D { padding, stride_w, stride_h, filter_w, filter_h, activation }, [x]),
            Pooling::Average => {
                b.emit(tfl::AveragePool2D { padding, stride_w, stride_h, filter_w, filter_h, activation }, [x])
            }
        }
    }

    /// Pools along `count` axes from `first` on, which is one or two, with the other axes merged around them.
    fn emit_along(&self, b: &mut Builder, x: Value, first: usize, count: usize) -> Result<Value> {
        let (own, rank) = (&self.windows[first - 1..][..count], b[x].rank());
        if own.iter().all(|(taps, slide)| slide.is_identity(*taps)) {
            return Ok(x);
        }
        let still = (1, Slide { stride: 1, dilation: 1, edges: builtin_padding(&[own[0].1]).edges() });
        let groups: [Vec<usize>; 4] =
            [0..first, first..first + 1, first + 1..first + count, first + count..rank].map(Iterator::collect);
        let image = b.merge_axes(x, &groups)?;
        let pooled = self.emit_2d(b, image, [own[0], own.get(1).copied().unwrap_or(still)])?;
        if image == x {
            return Ok(pooled);
        }
        let size = |axis: usize| match (first..first + count).contains(&axis) {
            true => b.size_of(pooled, &[axis - first + 1]),
            false => b.size_of(x, &[axis]),
        };
        let sizes: Vec<Value> = (0..rank).map(size).collect::<Result<_>>()?;
        b.reshape_to(pooled, &sizes)
    }

    /// The height and width are one builtin. A box separates, so each further axis is another.
    fn lower(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let rank = self.windows.len() + 1;
        ensure!(b[x].rank() == rank, "`ksize` does not suit {}", b[x].ty);
        let explicit = self.windows.iter().any(|window| explicit_edges(&window.1) != [0, 0]);
        ensure!(!explicit || self.pooling == Pooling::Max, "an average takes no explicit padding");
        self.geometry.format.lower(b, x, |b, x| {
            check_volume(&b[x], &self.windows)?;
            let pooled = self.emit_along(b, x, rank - 3, 2)?;
            (1..rank - 3).chain([rank - 1]).try_fold(pooled, |x, axis| self.emit_along(b, x, axis, 1))
        })
    }
}

fn pool(name: &'static str, pooling: Pooling) -> TfOp {
    TfOp::with(name, move |attrs| Pool::read(pooling, attrs), |pool, [x]| pool.eval(x), |pool, b, [x]| pool.lower(b, x))
}

/// The pool of MaxPoolV2, whose window and strides are operands.
fn with_operands(geometry: &Geometry, sizes: &Tensor, strides: &Tensor) -> Result<Pool> {
    let mut geometry = geometry.clone();
    let strides = geometry.format.per_axis("strides", &strides.to_shape()?, 4)?;
    geometry.slides.iter_mut().zip(strides).for_each(|(slide, stride)| slide.stride = stride);
    Pool::new(Pooling::Max, geometry, &sizes.to_shape()?)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        pool("MaxPool", Pooling::Max),
        pool("AvgPool", Pooling::Average),
        pool("MaxPool3D", Pooling::Max),
        pool("AvgPool3D", Pooling::Average),
        TfOp::with(
            "MaxPoolV2",
            |attrs| Geometry::with_steps(attrs, &[1; 4], &[]),
            |geometry, [x, sizes, strides]| with_operands(geometry, sizes, strides)?.eval(x),
            |geometry, b, [x, sizes, strides]| {
                let (sizes, strides) =
                    (b.required_constant(sizes, "window size")?, b.required_constant(strides, "stride")?);
                with_operands(geometry, &sizes, &strides)?.lower(b, x)
            },
        ),
    ]
}
