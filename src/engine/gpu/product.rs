//! Matrix products, and the convolutions that are made of them.

use anyhow::{Result, ensure};

use super::call::Call;
use super::context::{Array, Context, Kernel, MOST_TURNS, stretches};
use super::window::{STILL, bounds, fit};
use crate::ir::{Activation, Op};
use crate::kernels::{Slide, View, Window};
use crate::tensor::DType;

/// What follows a sum of products.
struct Finish {
    bias: Option<Array>,
    activation: Activation,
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

    /// One operand of a batched product as `[batch.., rows, depth]`, where `batch` is the result's.
    fn matrices(&mut self, x: &Array, batch: &[usize], swapped: bool) -> Result<Array> {
        let mut view = View::broadcast(&x.shape, &[batch, &x.shape[x.shape.len() - 2..]].concat());
        if swapped {
            view.axes.swap(batch.len(), batch.len() + 1);
        }
        self.collect(x, view)
    }
}

/// `None` if the operator is not one of this file's.
pub fn run(call: &mut Call) -> Result<Option<Array>> {
    let (op, shape) = (call.op, &call.shape().to_vec()[..]);
    let (data_at, bias_at) = match op {
        Op::FullyConnected(_) | Op::BatchMatMul(_) | Op::Conv2D(_) | Op::Conv3D(_) => (0, 2),
        Op::TransposeConv(_) | Op::Conv3DTranspose(_) => (2, 3),
        _ => return Ok(None),
    };
    ensure!(call.operands[data_at].dtype() == DType::F32, "the GPU multiplies only floats");
    let (x, weights, bias) = (&call.array(data_at)?, &call.array(1)?, call.optional_array(bias_at)?);
    let (gpu, finish) = (&mut *call.gpu, &Finish { bias, activation: op.activation().unwrap_or_default() });
    Ok(Some(match op {
        Op::FullyConnected(_) => {
            let rows = x.reshaped(&[x.len() / weights.shape[1], weights.shape[1]]);
            gpu.product(&rows, weights, 1, &[], finish, shape)?
        }
        Op::BatchMatMul(op) => {
            let batch = &shape[..shape.len() - 2];
            let (x, y) = (gpu.matrices(x, batch, op.adj_x)?, gpu.matrices(weights, batch, !op.adj_y)?);
            gpu.product(&x, &y, batch.iter().product(), &[], finish, shape)?
        }
        Op::Conv2D(op) => gpu.convolve(x, weights, &op.slides()?, finish, shape)?,
        Op::TransposeConv(op) => gpu.convolve_transposed(x, weights, &op.slides()?, finish, shape)?,
        Op::Conv3D(op) => {
            let filter = gpu.transpose(weights, &[4, 0, 1, 2, 3])?;
            gpu.convolve(x, &filter, &op.slides()?, finish, shape)?
        }
        Op::Conv3DTranspose(op) => {
            let filter = gpu.transpose(weights, &[3, 0, 1, 2, 4])?;
            gpu.convolve_transposed(x, &filter, &op.slides()?, finish, shape)?
        }
        _ => return Ok(None),
    }))
}
