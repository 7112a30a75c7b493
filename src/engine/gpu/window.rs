//! Operators that look at each channel's neighbours: depthwise convolutions, pools and resizing.

use anyhow::{Result, ensure};

use super::call::Call;
use super::context::{Array, Context, Kernel, MOST_TURNS};
use super::map::Formula;
use super::movement;
use crate::ir::{Activation, Op};
use crate::kernels::{Edges, Sampling, Slide, Window, split_at_axis};
use crate::tensor::{DType, Tensor};

pub const STILL: Slide = Slide { stride: 1, dilation: 1, edges: Edges::VALID };

pub fn bounds(activation: Activation) -> [i32; 2] {
    let (low, high) = activation.bounds().unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
    [low, high].map(|bound| bound.to_bits() as i32)
}

/// Fits a window of `taps` to the axes of `x` from 1 on.
pub fn fit(x: &Array, taps: &[usize], slides: &[Slide]) -> Result<Vec<Window>> {
    slides.iter().zip(taps).zip(&x.shape[1..]).map(|((slide, &taps), &size)| slide.fit(size, taps)).collect()
}

impl Context {
    /// See window.wgsl. `steps` are the bodies of `take` and `finish`.
    fn slide(
        &mut self,
        steps: [&str; 2],
        operands: &[&Array],
        windows: &[Window],
        activation: Activation,
        shape: &[usize],
    ) -> Result<Array> {
        let ([take, finish], [low, high], channels) = (steps, bounds(activation), operands[0].shape[3]);
        let (down, across) = (windows[0], windows[1]);
        ensure!(down.taps * (across.taps + 1) <= 3 * MOST_TURNS, "the window is too large for one invocation");
        let functions = format!(
            "fn take(total: f32, value: f32, count: i32, tap: i32) -> f32 {{ return {take}; }}
             fn finish(total: f32, count: i32, output: i32) -> f32 {{ return {finish}; }}"
        );
        let params = [
            [down.input, across.input, channels, shape[3] / channels].map(|size| size as i32),
            [down.output, across.output, down.taps, across.taps].map(|size| size as i32),
            [down.stride, across.stride, down.dilation, across.dilation].map(|step| step as i32),
            [down.before as i32, across.before as i32, low, high],
        ];
        let out = self.zeros(DType::F32, shape)?;
        self.dispatch(
            &Kernel { file: include_str!("window.wgsl"), functions, types: ["f32"; 4] },
            &params,
            operands,
            &out,
            out.len(),
        );
        Ok(out)
    }

    /// Interpolates linearly along `axis`, between neighbours that the host picks.
    fn stretch(&mut self, x: &Array, axis: usize, size: usize, sampling: Sampling) -> Result<Array> {
        let (outer, input, inner) = split_at_axis(&x.shape, axis);
        let neighbours = sampling.neighbours(input, size);
        let mut picked = |side: usize| -> Result<Array> {
            let line = |line: usize| neighbours.iter().map(move |(pair, _)| (line * input + pair[side]) as i32);
            let picks = self.upload(&Tensor::vector((0..outer).flat_map(line).collect()))?;
            let out = self.zeros(x.dtype, &[outer, size, inner])?;
            movement::pick(self, x, 0, inner, &picks, &out);
            Ok(out)
        };
        let (before, after) = (picked(0)?, picked(1)?);
        let shares = self.upload(&Tensor::new([size, 1], neighbours.iter().map(|&(_, share)| share).collect()))?;
        let shape = [&x.shape[..axis], &[size], &x.shape[axis + 1..]].concat();
        Ok(self.map("a + (b - a) * c", &[&before, &after, &shares])?.reshaped(&shape))
    }
}

/// `None` if the operator is not one of this file's.
pub fn run(call: &mut Call) -> Result<Option<Array>> {
    let (op, shape) = (call.op, &call.shape().to_vec()[..]);
    if call.operands.first().is_none_or(|x| x.dtype() != DType::F32) {
        return Ok(None);
    }
    let (x, activation) = (&call.array(0)?, op.activation().unwrap_or_default());
    Ok(Some(match op {
        Op::DepthwiseConv2D(op) => {
            let filter = call.array(1)?;
            let bias = call.optional_array(2)?.map_or_else(|| call.gpu.zeros(x.dtype, &shape[3..]), Ok)?;
            let steps = ["total + value * in_b[tap]", "total + in_c[output]"];
            call.gpu.slide(
                steps,
                &[x, &filter, &bias],
                &fit(x, &filter.shape[1..], &op.slides()?)?,
                activation,
                shape,
            )?
        }
        Op::AveragePool2D(op) => {
            let windows = fit(x, &[op.filter_h as usize, op.filter_w as usize], &op.slides()?)?;
            call.gpu.slide(["total + value", "total / f32(count)"], &[x], &windows, activation, shape)?
        }
        Op::MaxPool2D(op) => {
            let windows = fit(x, &[op.filter_h as usize, op.filter_w as usize], &op.slides()?)?;
            call.gpu.slide(
                ["select(greater_of(total, value), value, count == 0)", "total"],
                &[x],
                &windows,
                activation,
                shape,
            )?
        }
        Op::LocalResponseNormalization(op) => {
            let (lines, radius) = (x.reshaped(&[x.len() / shape[3], 1, shape[3], 1]), usize::try_from(op.radius)?);
            let windows = fit(&lines, &[1, 2 * radius + 1], &[STILL, Slide { edges: Edges::Same, ..STILL }])?;
            let sums =
                call.gpu.slide(["total + value * value", "total"], &[&lines], &windows, activation, &lines.shape)?;
            let bases = call.gpu.map(Formula::with("k.x + k.y * a", [op.bias, op.alpha]), &[&sums.reshaped(shape)])?;
            call.gpu.map(Formula::with("a * power(b, k.x)", [-op.beta, 0.0]), &[x, &bases])?
        }
        Op::ResizeBilinear(op) => {
            let sampling = Sampling { align_corners: op.align_corners, half_pixel_centers: op.half_pixel_centers };
            let wide = call.gpu.stretch(x, 2, shape[2], sampling)?;
            call.gpu.stretch(&wide, 1, shape[1], sampling)?
        }
        _ => return Ok(None),
    }))
}
