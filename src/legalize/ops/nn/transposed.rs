//! Transposed convolutions: the gradients of convolutions with respect to their images.

use anyhow::{Result, ensure};

use super::conv::{steps, zero_bias};
use super::window::{Geometry, builtin_padding, explicit_edges, listed_span};
use crate::ir::{Builder, Dim, Padding, Value, tfl};
use crate::kernels::{self, Epilogue, Slide};
use crate::legalize::TfOp;
use crate::tensor::{Tensor, element_count};

/// The result's sizes along the `N` spatial axes and its channels, if it states them. `sizes` may hold only the former.
fn eval_sizes<const N: usize>(geometry: &Geometry, sizes: &Tensor, x: &Tensor) -> Result<([usize; N], Option<usize>)> {
    let (sizes, order) = (sizes.to_shape()?, geometry.format.order(N + 2)?);
    if let Ok(spatial) = sizes[..].try_into() {
        return Ok((spatial, None));
    }
    ensure!(sizes.len() == N + 2, "the result's shape {sizes:?} does not have rank {}", N + 2);
    ensure!(sizes.first() == x.shape().first(), "the result's shape {sizes:?} does not have the batch of {x}");
    Ok((std::array::from_fn(|axis| sizes[order[axis + 1]]), Some(sizes[order[N + 1]])))
}

/// The result's shape with the channels last.
fn lower_sizes(geometry: &Geometry, b: &mut Builder, [sizes, filter, x]: [Value; 3]) -> Result<Value> {
    let (sizes, rank) = (b.as_int32(sizes)?, geometry.slides.len());
    let order = geometry.format.order(rank)?;
    if b[sizes].sizes() == [rank as i64 - 2] {
        let parts = [b.size_of(x, &[0])?, sizes, b.size_of(filter, &[rank - 2])?];
        return b.concat(&parts, 0);
    }
    ensure!(b[sizes].sizes() == [rank as i64], "the result's shape must have {rank} sizes, but it is {}", b[sizes].ty);
    if order.is_sorted() { Ok(sizes) } else { b.with_ints(tfl::Gather::default(), sizes, order) }
}

/// A result with more channels than the filter has inputs is made in groups.
fn eval_2d(geometry: &Geometry, [sizes, filter, x]: &[Tensor; 3]) -> Result<Tensor> {
    let ((size, channels), slides, depth) =
        (eval_sizes(geometry, sizes, x)?, geometry.spatial()?, filter.dims::<4>()?[2]);
    let groups = channels.map_or(1, |channels| channels / depth.max(1));
    geometry.format.eval(x, |x| {
        let pairs = kernels::split_evenly(x, 3, groups)?.into_iter().zip(kernels::split_evenly(filter, 3, groups)?);
        let parts =
            pairs.map(|(x, filter)| kernels::transposed_conv2d(&x, &filter, size, slides, &Epilogue::default()));
        kernels::concat(&parts.collect::<Result<Vec<_>>>()?, 3)
    })
}

/// Puts zeros between the taps along `axis`, which makes a dilation needless.
fn spread_taps(b: &mut Builder, filter: Value, axis: usize, slide: Slide) -> Result<Value> {
    if slide.dilation == 1 {
        return Ok(filter);
    }
    let taps = b.required_size(filter, axis)?;
    let span = listed_span(slide, taps)?;
    let mut edges = vec![[0, 0]; b[filter].rank()];
    edges[axis][1] = 1;
    let padded = b.pad(filter, &edges)?;
    let sources = (0..span).map(|at| if at % slide.dilation == 0 { at / slide.dilation } else { taps });
    b.with_ints(tfl::Gather { axis: axis as i32, batch_dims: 0 }, padded, sources)
}

/// One filter for all `groups`, with zeros between channels of different ones.
fn join_groups(b: &mut Builder, filter: Value, groups: usize) -> Result<Value> {
    let (depth, outputs) = (b.required_size(filter, 2)?, b.required_size(filter, 3)?);
    ensure!(groups > 0 && outputs >= groups && outputs % groups == 0, "{} does not make {groups} groups", b[filter].ty);
    let shape = [groups * depth, outputs];
    let same_group = (0..element_count(&shape)?).map(|at| at / outputs / depth == at % outputs / (outputs / groups));
    let mask = b.constant(Tensor::new(shape, same_group.collect()));
    let repeated = match depth {
        1 => filter,
        _ => b.with_ints(tfl::Tile {}, filter, [1, 1, groups, 1])?,
    };
    b.formula([repeated, mask], |[repeated, mask]| repeated * mask.cast_like(repeated))
}

/// Explicit padding is cut off a result that is larger by as much.
fn lower_2d(geometry: &Geometry, b: &mut Builder, [sizes, mut filter, x]: [Value; 3]) -> Result<Value> {
    b.require_floats(x, "input")?;
    let (slides, shape) = (geometry.spatial::<2>()?, lower_sizes(geometry, b, [sizes, filter, x])?);
    if let (Some(Some(Dim::Known(channels))), &Dim::Known(depth @ 1..)) =
        (b[shape].elements()?.pop(), &b[filter].dims::<4>()?[2])
        && channels > depth
    {
        filter = join_groups(b, filter, (channels / depth) as usize)?;
    }
    let filter = (0..2).try_fold(filter, |filter, axis| spread_taps(b, filter, axis, slides[axis]))?;
    let ([[top, bottom], [left, right]], [[stride_h, stride_w], _]) =
        (slides.each_ref().map(explicit_edges), steps(slides));
    let op = tfl::TransposeConv { padding: builtin_padding(&slides), stride_w, stride_h, ..Default::default() };
    let margins = [0, top + bottom, left + right, 0];
    let whole = if margins == [0; 4] { shape } else { b.with_ints(tfl::Add::default(), shape, margins)? };
    geometry.format.lower(b, x, |b, x| {
        let operands = [whole, b.transpose(filter, &[2, 0, 1, 3])?, x, zero_bias(b, filter, 2)?];
        let operands = [b.emit(op, operands)?, b.ints([0, top, left, 0])?, shape];
        if margins == [0; 4] { Ok(operands[0]) } else { b.emit(tfl::Slice {}, operands) }
    })
}

fn eval_3d(geometry: &Geometry, [sizes, filter, x]: &[Tensor; 3]) -> Result<Tensor> {
    let ((size, _), slides) = (eval_sizes(geometry, sizes, x)?, geometry.spatial()?);
    geometry.format.eval(x, |x| kernels::transposed_conv3d(x, filter, size, slides, &Epilogue::default()))
}

/// SAME padding is cut off afterwards: TensorFlow 2.21's CONV_3D_TRANSPOSE confuses the amounts of two axes.
fn lower_3d(geometry: &Geometry, b: &mut Builder, [sizes, filter, x]: [Value; 3]) -> Result<Value> {
    b.require_floats(x, "input")?;
    let (slides, shape) = (geometry.spatial::<3>()?, lower_sizes(geometry, b, [sizes, filter, x])?);
    ensure!(slides.iter().all(|slide| explicit_edges(slide) == [0, 0]), "this op takes no explicit padding");
    let [[stride_d, stride_h, stride_w], [dilation_d, dilation_h, dilation_w]] = steps(slides);
    let (padding, activation) = (Padding::Valid, Default::default());
    let op =
        tfl::Conv3DTranspose { padding, stride_d, stride_w, stride_h, activation, dilation_d, dilation_w, dilation_h };
    let bias = zero_bias(b, filter, 3)?;
    geometry.format.lower(b, x, |b, x| {
        if builtin_padding(&slides) == Padding::Valid {
            return b.emit(op, [shape, filter, x, bias]);
        }
        let mut spans = [1; 5];
        for axis in 0..3 {
            spans[axis + 1] = slides[axis].span(b.required_size(filter, axis)?)?;
        }
        let inputs = [shape, b.ints(spans)?, b.ints([1, stride_d, stride_h, stride_w, 1])?];
        let [whole, begin] = b.formulas(inputs, |[shape, spans, strides]| {
            let margins = (spans - 1.0 - (shape - 1.0).floor_mod(strides)).max(0.0);
            [shape + margins, margins.floor_div(2.0)]
        })?;
        let result = b.emit(op, [whole, filter, x, bias])?;
        b.emit(tfl::Slice {}, [result, begin, shape])
    })
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("Conv2DBackpropInput", Geometry::read, eval_2d, lower_2d).ignoring(&["use_cudnn_on_gpu"]),
        TfOp::with("Conv3DBackpropInputV2", Geometry::read, eval_3d, lower_3d),
        // Each channel is a group.
        TfOp::with(
            "DepthwiseConv2dNativeBackpropInput",
            Geometry::read,
            |geometry, [sizes, filter, x]| {
                let [height, width, channels, multiplier] = filter.dims()?;
                eval_2d(
                    geometry,
                    &[sizes.clone(), filter.reshaped(&[height, width, 1, channels * multiplier])?, x.clone()],
                )
            },
            |geometry, b, [sizes, filter, x]| {
                let channels = b.required_size(filter, 2)?;
                let grouped = b.merge_axes(filter, &[&[0][..], &[1], &[], &[2, 3]])?;
                join_groups(b, grouped, channels).and_then(|filter| lower_2d(geometry, b, [sizes, filter, x]))
            },
        ),
    ]
}
