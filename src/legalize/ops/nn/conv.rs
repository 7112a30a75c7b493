//! Convolutions.

use anyhow::{Result, ensure};

use super::window::{Geometry, check_volume, pad_explicitly};
use crate::ir::{Builder, Dim, Type, Value, tfl};
use crate::kernels::{self, Epilogue, FilterLayout, Slide};
use crate::legalize::TfOp;
use crate::tensor::Tensor;

/// A convolution's bias is no optional operand. This one has a zero for each position along `axis` of `filter`.
pub fn zero_bias(b: &mut Builder, filter: Value, axis: usize) -> Result<Value> {
    let (size, zero) = (b.size_of(filter, &[axis])?, b.number(filter, 0.0)?);
    match b[size].int() {
        Some(size) => Ok(b.constant(Tensor::zeros(b[filter].dtype, &[size as usize])?)),
        None => b.emit(tfl::Fill {}, [size, zero]),
    }
}

/// The strides, then the dilations.
pub fn steps<const N: usize>(slides: [Slide; N]) -> [[i32; N]; 2] {
    [slides.map(|slide| slide.stride as i32), slides.map(|slide| slide.dilation as i32)]
}

fn eval_depthwise(x: &Tensor, filter: &Tensor, slides: [Slide; 2]) -> Result<Tensor> {
    let [height, width, channels, multiplier] = filter.dims()?;
    kernels::depthwise_conv2d(
        x,
        &filter.reshaped(&[height, width, channels * multiplier])?,
        slides,
        &Epilogue::default(),
    )
}

fn eval_conv2d(x: &Tensor, filter: &Tensor, slides: [Slide; 2]) -> Result<Tensor> {
    if filter.dims::<4>()?[2] == 1 && x.dims::<4>()?[3] > 1 {
        return eval_depthwise(x, filter, slides);
    }
    kernels::conv2d(x, filter, FilterLayout::Hwio, slides, &Epilogue::default())
}

fn lower_depthwise(b: &mut Builder, x: Value, filter: Value, slides: [Slide; 2], multiplier: usize) -> Result<Value> {
    let ((x, padding), [[stride_h, stride_w], [dilation_h, dilation_w]]) =
        (pad_explicitly(b, x, &slides, 0.0)?, steps(slides));
    let filter = b.merge_axes(filter, &[&[][..], &[0], &[1], &[2, 3]])?;
    let (bias, depth_multiplier) = (zero_bias(b, filter, 3)?, multiplier as i32);
    let op = tfl::DepthwiseConv2D {
        padding,
        stride_w,
        stride_h,
        depth_multiplier,
        dilation_w,
        dilation_h,
        ..Default::default()
    };
    b.emit(op, [x, filter, bias])
}

fn lower_conv2d(b: &mut Builder, x: Value, filter: Value, slides: [Slide; 2]) -> Result<Value> {
    b.require_floats(x, "input")?;
    // One group for each channel is a depthwise convolution.
    if let ([.., Dim::Known(1), Dim::Known(outputs)], [.., Dim::Known(channels @ 2..)]) =
        (b[filter].dims::<4>()?, b[x].dims::<4>()?)
    {
        return lower_depthwise(b, x, filter, slides, (outputs / channels) as usize);
    }
    let ((x, padding), [[stride_h, stride_w], [dilation_h, dilation_w]]) =
        (pad_explicitly(b, x, &slides, 0.0)?, steps(slides));
    let operands = [x, b.transpose(filter, &[3, 0, 1, 2])?, zero_bias(b, filter, 3)?];
    b.emit(tfl::Conv2D { padding, stride_w, stride_h, dilation_w, dilation_h, ..Default::default() }, operands)
}

fn eval_conv3d(x: &Tensor, filter: &Tensor, slides: [Slide; 3]) -> Result<Tensor> {
    let windows: Vec<_> = filter.shape().iter().copied().zip(slides).collect();
    check_volume(&Type::fixed(x.dtype(), x.shape()), &windows)?;
    kernels::conv3d(x, filter, slides, &Epilogue::default())
}

fn lower_conv3d(b: &mut Builder, x: Value, filter: Value, slides: [Slide; 3]) -> Result<Value> {
    b.require_floats(x, "input")?;
    let windows = (0..3).map(|axis| Ok((b.required_size(filter, axis)?, slides[axis])));
    check_volume(&b[x], &windows.collect::<Result<Vec<_>>>()?)?;
    let [[stride_d, stride_h, stride_w], [dilation_d, dilation_h, dilation_w]] = steps(slides);
    let ((x, padding), activation) = (pad_explicitly(b, x, &slides, 0.0)?, Default::default());
    let op = tfl::Conv3D { padding, stride_d, stride_w, stride_h, activation, dilation_d, dilation_w, dilation_h };
    let bias = zero_bias(b, filter, 4)?;
    b.emit(op, [x, filter, bias])
}

/// The strides tell whether it has two spatial axes or three.
fn convolution(name: &'static str) -> TfOp {
    TfOp::with(
        name,
        |attrs| {
            ensure!(attrs.or("batch_dims", 1)? == 1, "`batch_dims` must be 1");
            Geometry::read(attrs)
        },
        |geometry, [x, filter]| {
            geometry.format.eval(x, |x| match geometry.slides.len() {
                5 => eval_conv3d(x, filter, geometry.spatial()?),
                _ => eval_conv2d(x, filter, geometry.spatial()?),
            })
        },
        |geometry, b, [x, filter]| {
            geometry.format.lower(b, x, |b, x| match geometry.slides.len() {
                5 => lower_conv3d(b, x, filter, geometry.spatial()?),
                _ => lower_conv2d(b, x, filter, geometry.spatial()?),
            })
        },
    )
}

pub fn ops() -> Vec<TfOp> {
    vec![
        convolution("Conv2D").ignoring(&["use_cudnn_on_gpu"]),
        convolution("Conv3D"),
        // The filter's shape shows the groups.
        convolution("Conv").ignoring(&["groups"]),
        TfOp::with(
            "DepthwiseConv2dNative",
            Geometry::read,
            |geometry, [x, filter]| {
                geometry.format.eval(x, |x| {
                    ensure!(
                        filter.dims::<4>()?[2] == x.dims::<4>()?[3],
                        "the filter {filter} does not fit the image {x}"
                    );
                    eval_depthwise(x, filter, geometry.spatial()?)
                })
            },
            |geometry, b, [x, filter]| {
                geometry.format.lower(b, x, |b, x| {
                    b[filter].dims::<4>()?[2].unify(&b[x].dims::<4>()?[3])?;
                    lower_depthwise(b, x, filter, geometry.spatial()?, b.required_size(filter, 3)?)
                })
            },
        ),
    ]
}
