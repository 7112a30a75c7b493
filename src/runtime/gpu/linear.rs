//! Matrix products, convolutions, pooling and resizing.

use anyhow::{Result, ensure};

use super::call::Call;
use super::context::{Array, Context, Kernel, MOST_TURNS, stretches};
use super::map::Formula;
use super::movement;
use crate::ir::{Activation, Op};
use crate::kernels::{Edges, Sampling, Slide, View, Window};
use crate::tensor::{DType, Tensor};

const STILL: Slide = Slide { stride: 1, dilation: 1, edges: Edges::VALID };

/// What follows a sum of products.
struct Finish {
    bias: Option<Array>,
    activation: Activation,
}

fn bounds(activation: Activation) -> [i32; 2] {
    let (low, high) = activation.bounds().unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
    [low, high].map(|bound| bound.to_bits() as i32)
}

/// Fits a window of `taps` to the axes of `x` from 1 on.
fn fit(x: &Array, taps: &[usize], slides: &[Slide]) -> Result<Vec<Window>> {
    slides.iter().zip(taps).zip(&x.shape[1..]).map(|((slide, &taps), &size)| slide.fit(size, taps)).collect()
}

impl Context {
    /// `x` with zeros after its last axis up to a multiple of four.
    fn in_fours(&mut self, x: &Array) -> Result<Array> {
        let depth = x.shape[x.shape.len() - 1];
        if depth.is_multiple_of(4) {
            return Ok(x.clone());
        }
        let out = self.zeros(x.dtype, &[x.len() / depth, depth.next_multiple_of(4)])?;
        self.place(&x.reshaped(&[x.len() / depth, depth]), &out, [(0, 1); 2])?;
        Ok(out)
    }

    /// See product.wgsl. `windows` has up to three axes, and none for a matrix product.
    fn product(
        &mut self,
        x: &Array,
        weights: &Array,
        sets: usize,
        windows: &[Window],
        finish: &Finish,
        shape: &[usize],
    ) -> Result<Array> {
        let (out, outputs) = (self.zeros(DType::F32, shape)?, shape[shape.len() - 1]);
        let (positions, depth) = (out.len() / outputs / sets, x.shape[x.shape.len() - 1].div_ceil(4));
        let taps: usize = windows.iter().map(|window| window.taps).product();
        let bias = finish.bias.clone().map_or_else(|| self.zeros(DType::F32, &[outputs]), Ok)?;
        let (x, weights, [low, high]) = (self.in_fours(x)?, self.in_fours(weights)?, bounds(finish.activation));
        let along = |field: fn(&Window) -> usize, absent: i32| {
            std::array::from_fn(|axis| {
                (axis + windows.len())
                    .checked_sub(3)
                    .and_then(|at| windows.get(at))
                    .map_or(absent, |window| field(window) as i32)
            })
        };
        let kernel = Kernel {
            file: include_str!("product.wgsl"),
            functions: String::new(),
            types: ["vec4f", "vec4f", "f32", "f32"],
        };
        for some_taps in stretches(taps, (MOST_TURNS / (depth + 1)).max(1)) {
            for some_depth in stretches(depth, MOST_TURNS) {
                let (goes_on, finishes) =
                    (some_taps.start + some_depth.start > 0, (some_taps.end, some_depth.end) == (taps, depth));
                let params = [
                    [positions, outputs, depth, taps].map(|size| size as i32),
                    [some_taps.start, some_taps.end, some_depth.start, some_depth.end].map(|at| at as i32),
                    [goes_on.into(), finishes.into(), low, high],
                    along(|window| window.input, 1),
                    along(|window| window.output, 1),
                    along(|window| window.taps, 1),
                    along(|window| window.stride, 1),
                    along(|window| window.dilation, 1),
                    along(|window| window.before, 0),
                ];
                self.dispatch(
                    &kernel,
                    &params,
                    &[&x, &weights, &bias],
                    &out,
                    sets * positions.div_ceil(8) * outputs.div_ceil(8),
                );
            }
        }
        Ok(out)
    }

    /// `filter` is `[outputs, taps.., inputs]`. Groups of channels are convolved one by one.
    fn convolve(
        &mut self,
        x: &Array,
        filter: &Array,
        slides: &[Slide],
        finish: &Finish,
        shape: &[usize],
    ) -> Result<Array> {
        let (last, windows) = (shape.len() - 1, fit(x, &filter.shape[1..], slides)?);
        let (inputs, groups) = (filter.shape[last], x.shape[last] / filter.shape[last]);
        let (outputs, mut parts) = (shape[last] / groups, Vec::new());
        for group in 0..groups {
            let (x, filter) =
                (self.narrow(x, last, group * inputs, inputs)?, self.narrow(filter, 0, group * outputs, outputs)?);
            let bias = finish.bias.as_ref().map(|bias| self.narrow(bias, 0, group * outputs, outputs)).transpose()?;
            parts.push(self.product(
                &x,
                &filter,
                1,
                &windows,
                &Finish { bias, ..*finish },
                &[&shape[..last], &[outputs]].concat(),
            )?);
        }
        if groups == 1 { Ok(parts.remove(0)) } else { self.concat(&parts, last) }
    }

    /// A plain convolution, with the filter reversed, of the input spread out by the strides.
    fn convolve_transposed(
        &mut self,
        x: &Array,
        filter: &Array,
        slides: &[Slide],
        finish: &Finish,
        shape: &[usize],
    ) -> Result<Array> {
        let (mut spread, mut places, mut reversed) =
            (x.shape.clone(), vec![(0, 1); shape.len()], View::of(&filter.shape));
        for (axis, slide) in (1..).zip(slides) {
            let (taps, span) = (filter.shape[axis], slide.span(filter.shape[axis])?);
            let forward = slide.fit(shape[axis], taps)?;
            ensure!(forward.output == x.shape[axis], "the output's shape does not suit the input");
            (spread[axis], places[axis]) = (shape[axis] + span - 1, (span - 1 - forward.before, slide.stride));
            reversed.narrow(axis, taps as isize - 1, taps, -1);
        }
        let (spread, filter) = (self.zeros(DType::F32, &spread)?, self.collect(filter, reversed)?);
        self.place(x, &spread, places)?;
        let slides: Vec<Slide> = slides.iter().map(|slide| Slide { dilation: slide.dilation, ..STILL }).collect();
        self.convolve(&spread, &filter, &slides, finish, shape)
    }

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

    /// One operand of a batched product as `[batch.., rows, depth]`, where `batch` is the result's.
    fn matrices(&mut self, x: &Array, batch: &[usize], swapped: bool) -> Result<Array> {
        let mut view = View::broadcast(&x.shape, &[batch, &x.shape[x.shape.len() - 2..]].concat());
        if swapped {
            view.axes.swap(batch.len(), batch.len() + 1);
        }
        self.collect(x, view)
    }

    /// Interpolates linearly along `axis`, between neighbours that the host picks.
    fn stretch(&mut self, x: &Array, axis: usize, size: usize, sampling: Sampling) -> Result<Array> {
        let (outer, input, inner) = crate::kernels::split_at_axis(&x.shape, axis);
        let (scale, shift) = (sampling.scale(input, size), if sampling.half_pixel_centers { 0.5 } else { 0.0 });
        let places: Vec<f32> = (0..size).map(|at| (at as f32 + shift) * scale - shift).collect();
        let mut neighbours = |round: fn(f32) -> f32| -> Result<Array> {
            let line = |line: usize| {
                places.iter().map(move |&place| (line * input + (round(place) as usize).min(input - 1)) as i32)
            };
            let (picks, out) = (
                self.upload(&Tensor::vector((0..outer).flat_map(line).collect()))?,
                self.zeros(x.dtype, &[outer, size, inner])?,
            );
            movement::pick(self, x, 0, inner, &picks, &out);
            Ok(out)
        };
        let (before, after) = (neighbours(f32::floor)?, neighbours(f32::ceil)?);
        let shares =
            self.upload(&Tensor::new([size, 1], places.iter().map(|place| place - place.floor()).collect()))?;
        let shape = [&x.shape[..axis], &[size], &x.shape[axis + 1..]].concat();
        Ok(self.map("a + (b - a) * c", &[&before, &after, &shares])?.reshaped(&shape))
    }
}

/// `None` if the operator is not one of this file's.
pub fn run(call: &mut Call) -> Result<Option<Array>> {
    let (op, shape) = (call.op, &call.shape().to_vec()[..]);
    let (data_at, activation) = (
        if matches!(op, Op::TransposeConv(_) | Op::Conv3DTranspose(_)) { 2 } else { 0 },
        op.activation().unwrap_or_default(),
    );
    if call.operands.get(data_at).is_none_or(|x| x.dtype() != DType::F32) {
        return Ok(None);
    }
    let x = &call.array(data_at)?;
    let weighted = |call: &mut Call| {
        anyhow::Ok((
            call.array(1)?,
            Finish { bias: call.optional_array(if data_at == 0 { 2 } else { 3 })?, activation },
        ))
    };
    Ok(Some(match op {
        Op::FullyConnected(_) => {
            let (weights, finish) = weighted(call)?;
            call.gpu.product(
                &x.reshaped(&[x.len() / weights.shape[1], weights.shape[1]]),
                &weights,
                1,
                &[],
                &finish,
                shape,
            )?
        }
        Op::BatchMatMul(op) => {
            let ((y, finish), batch) = (weighted(call)?, &shape[..shape.len() - 2]);
            let (x, y) = (call.gpu.matrices(x, batch, op.adj_x)?, call.gpu.matrices(&y, batch, !op.adj_y)?);
            call.gpu.product(&x, &y, batch.iter().product(), &[], &finish, shape)?
        }
        Op::Conv2D(op) => {
            weighted(call).and_then(|(filter, finish)| call.gpu.convolve(x, &filter, &op.slides()?, &finish, shape))?
        }
        Op::TransposeConv(op) => weighted(call)
            .and_then(|(filter, finish)| call.gpu.convolve_transposed(x, &filter, &op.slides()?, &finish, shape))?,
        Op::Conv3D(op) => {
            let (filter, finish) = weighted(call)?;
            let filter = call.gpu.transpose(&filter, &[4, 0, 1, 2, 3])?;
            call.gpu.convolve(x, &filter, &op.slides()?, &Finish { activation: op.activation, ..finish }, shape)?
        }
        Op::Conv3DTranspose(op) => {
            let (filter, finish) = weighted(call)?;
            let filter = call.gpu.transpose(&filter, &[3, 0, 1, 2, 4])?;
            call.gpu.convolve_transposed(
                x,
                &filter,
                &op.slides()?,
                &Finish { activation: op.activation, ..finish },
                shape,
            )?
        }
        Op::DepthwiseConv2D(op) => {
            let (filter, finish) = weighted(call)?;
            let (windows, bias) = (
                fit(x, &filter.shape[1..], &op.slides()?)?,
                finish.bias.map_or_else(|| call.gpu.zeros(x.dtype, &shape[3..]), Ok)?,
            );
            call.gpu.slide(
                ["total + value * in_b[tap]", "total + in_c[output]"],
                &[x, &filter, &bias],
                &windows,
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
