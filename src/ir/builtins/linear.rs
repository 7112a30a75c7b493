//! Matrix products, convolutions, pooling and resizing.

use anyhow::{Context, Result, ensure};

use super::{Activation, Op, Padding, check_same_dtype, float_type, positive, semantics, tfl};
use crate::ir::{Dim, Facts, Type, broadcast_shapes};
use crate::kernels::{self, Edges, Epilogue, FilterLayout, Pooling, Sampling, Slide};
use crate::tensor::Tensor;

fn slides<const N: usize>(padding: Padding, strides: [i32; N], dilations: [i32; N]) -> Result<[Slide; N]> {
    strides.iter().chain(&dilations).try_for_each(|&step| positive(step).map(drop))?;
    let edges = padding.edges();
    Ok(std::array::from_fn(|at| Slide { stride: strides[at] as usize, dilation: dilations[at] as usize, edges }))
}

macro_rules! slides {
    ($($($name:ident)|+: $axes:literal |$op:ident| $strides:expr, $dilations:expr;)*) => {$($(
        impl tfl::$name {
            /// How the window moves along each spatial axis.
            pub fn slides(&self) -> Result<[Slide; $axes]> {
                let $op = self;
                slides($op.padding, $strides, $dilations)
            }
        }
    )+)*};
}

slides! {
    Conv2D | DepthwiseConv2D: 2 |op| [op.stride_h, op.stride_w], [op.dilation_h, op.dilation_w];
    TransposeConv | AveragePool2D | MaxPool2D: 2 |op| [op.stride_h, op.stride_w], [1, 1];
    Conv3D | Conv3DTranspose: 3 |op| [op.stride_d, op.stride_h, op.stride_w], [op.dilation_d, op.dilation_h, op.dilation_w];
}

impl Op {
    /// The taps and the slide along each axis of a 2-D convolution, whose `filter` has a fixed size.
    pub fn windows(&self, filter: &Facts) -> Option<[(usize, Slide); 2]> {
        let slides = match self {
            Op::Conv2D(op) => op.slides().ok()?,
            Op::DepthwiseConv2D(op) => op.slides().ok()?,
            _ => return None,
        };
        let window = |axis: usize| Some((filter.shape.get(axis + 1)?.known()? as usize, slides[axis]));
        Some([window(0)?, window(1)?])
    }
}

/// How many places a window of `taps` takes along an axis.
pub(super) fn window_count(size: &Dim, taps: &Dim, slide: Slide) -> Result<Dim> {
    if let (Some(size), Some(taps)) = (size.known(), taps.known()) {
        return Ok(slide.fit(size as usize, taps as usize)?.output.into());
    }
    let last_start = match slide.edges {
        Edges::Same => size - 1,
        Edges::Explicit(before, after) => {
            &(size + (before + after) as i64) - &(&(&(taps - 1) * slide.dilation as i64) + 1)
        }
    };
    Ok(&last_start.floor_div(&slide.stride.into()) + 1)
}

fn windowed(x: &Facts, taps: [&Dim; 2], slides: [Slide; 2], channels: &Dim) -> Result<Type> {
    let [batch, height, width, _] = x.dims()?;
    let (height, width) = (window_count(height, taps[0], slides[0])?, window_count(width, taps[1], slides[1])?);
    Ok(x.with_shape([batch.clone(), height, width, channels.clone()]))
}

/// Checks the weights' dtype, and that a bias, if there is one, has a value for each output.
fn check_weights(x: &Facts, weights: &Facts, bias: Option<&&Facts>, outputs: &Dim) -> Result<()> {
    check_same_dtype(x, weights)?;
    if let Some(bias) = bias.filter(|bias| bias.sizes() != [0]) {
        x.with_shape([outputs.clone()]).unify(bias).context("the bias does not suit the weights")?;
    }
    Ok(())
}

/// Checks that `whole` is `part` times a positive whole number.
fn check_multiple(whole: &Dim, part: &Dim, x: &Facts, filter: &Facts) -> Result<()> {
    let suits = whole.known().zip(part.known()).is_none_or(|(whole, part)| whole > 0 && part > 0 && whole % part == 0);
    ensure!(suits, "the filter {} does not suit the channels of {}", filter.ty, x.ty);
    Ok(())
}

fn epilogue(bias: Option<&Tensor>, activation: Activation) -> Result<Epilogue> {
    Epilogue::new(bias.unwrap_or(&Tensor::vector(Vec::<f32>::new())), activation.bounds())
}

fn matrix_product(op: &tfl::BatchMatMul, a: &Facts, b: &Facts) -> Result<Type> {
    check_same_dtype(a, b)?;
    let mismatch = || format!("cannot multiply the matrices {} and {}", a.ty, b.ty);
    let (a_batch, a_matrix) = a.shape.split_last_chunk::<2>().with_context(mismatch)?;
    let (b_batch, b_matrix) = b.shape.split_last_chunk::<2>().with_context(mismatch)?;
    let (a_flip, b_flip) = (usize::from(op.adj_x), usize::from(op.adj_y));
    a_matrix[1 - a_flip].unify(&b_matrix[b_flip]).ok().with_context(mismatch)?;
    let matrix = [a_matrix[a_flip].clone(), b_matrix[1 - b_flip].clone()];
    Ok(a.with_shape(broadcast_shapes(a_batch, b_batch)?.into_iter().chain(matrix)))
}

fn resized(x: &Facts, size: &Facts) -> Result<Type> {
    let ([batch, _, _, channels], size) = (x.dims()?, size.as_shape()?);
    ensure!(size.len() == 2 && !size.contains(&Dim::Known(0)), "the new size must be a positive height and width");
    Ok(x.with_shape([batch.clone(), size[0].clone(), size[1].clone(), channels.clone()]))
}

macro_rules! pools {
    ($($name:ident $pooling:ident),*) => {
        semantics!($($name(op, [x]) {
            infer: {
                let taps = [positive(op.filter_h)?.into(), positive(op.filter_w)?.into()];
                windowed(x, taps.each_ref(), op.slides()?, &x.dims::<4>()?[3])?
            },
            run: {
                let ([down, across], _) = (op.slides()?, x.dims::<4>()?);
                let windows = [(positive(op.filter_h)?, down), (positive(op.filter_w)?, across)];
                op.activation.apply(kernels::pool(Pooling::$pooling, x, &windows)?)?
            },
        })*);
    };
}

pools!(AveragePool2D Average, MaxPool2D Max);

semantics! {
    FullyConnected(op, [x, weights, bias @ ..]) {
        infer: {
            let [outputs, depth] = weights.dims()?;
            check_weights(x, weights, bias.first(), outputs)?;
            let mismatch = || format!("the weights {} do not suit {}", weights.ty, x.ty);
            let (last, leading) = x.shape.split_last().with_context(mismatch)?;
            if op.keep_num_dims || x.rank() == 2 {
                last.unify(depth).ok().with_context(mismatch)?;
                x.with_shape(leading.iter().chain([outputs]).cloned())
            } else {
                x.with_shape([x.element_count().floor_div(depth), outputs.clone()])
            }
        },
        run: {
            let [outputs, depth] = weights.dims()?;
            let leading = match x.shape().split_last() {
                Some((&last, leading)) if op.keep_num_dims || x.rank() == 2 && last == depth => leading.to_vec(),
                _ => vec![x.len() / depth.max(1)],
            };
            let rows = x.reshaped(&[leading.iter().product(), depth])?;
            let product = kernels::matmul(&rows, weights, [false, true], &epilogue(bias.first(), op.activation)?)?;
            product.reshaped(&[&leading[..], &[outputs]].concat())?
        },
    }
    BatchMatMul(op, [a, b]) {
        infer: matrix_product(op, a, b)?,
        run: kernels::matmul(a, b, [op.adj_x, op.adj_y], &Epilogue::default())?,
    }
    Conv2D(op, [x, filter, bias]) {
        infer: {
            let [outputs, height, width, inputs] = filter.dims()?;
            check_weights(x, filter, Some(bias), outputs)?;
            check_multiple(&x.dims::<4>()?[3], inputs, x, filter)?;
            check_multiple(outputs, &x.shape[3].floor_div(inputs), x, filter)?;
            windowed(x, [height, width], op.slides()?, outputs)?
        },
        run: kernels::conv2d(x, filter, FilterLayout::Ohwi, op.slides()?, &epilogue(Some(bias), op.activation)?)?,
    }
    DepthwiseConv2D(op, [x, filter, bias]) {
        infer: {
            let [_, height, width, outputs] = filter.dims()?;
            check_weights(x, filter, Some(bias), outputs)?;
            check_multiple(outputs, &x.dims::<4>()?[3], x, filter)?;
            windowed(x, [height, width], op.slides()?, outputs)?
        },
        run: {
            let filter = filter.reshaped(&filter.dims::<4>()?[1..])?;
            kernels::depthwise_conv2d(x, &filter, op.slides()?, &epilogue(Some(bias), op.activation)?)?
        },
    }
    TransposeConv(op, [shape, filter, x, bias @ ..]) {
        infer: {
            let ([outputs, _, _, inputs], [batch, _, _, channels]) = (filter.dims()?, x.dims()?);
            check_weights(x, filter, bias.first(), outputs)?;
            channels.unify(inputs).with_context(|| format!("the filter {} does not suit {}", filter.ty, x.ty))?;
            let output = x.with_shape(shape.as_shape()?);
            let [_, height, width, _] = output.dims()?.clone();
            x.with_shape([batch.clone(), height, width, outputs.clone()]).unify(&output)?
        },
        run: {
            let size = shape.to_shape()?.get(1..3).and_then(|size| size.try_into().ok()).context("the output's shape is too short")?;
            let filter = kernels::transpose(filter, &[1, 2, 0, 3])?;
            kernels::transposed_conv2d(x, &filter, size, op.slides()?, &epilogue(bias.first(), op.activation)?)?
        },
    }
    Conv3D(op, [x, filter, bias @ ..]) {
        infer: {
            let ([batch, sizes @ .., channels], [taps @ .., inputs, outputs]) = (x.dims::<5>()?, filter.dims::<5>()?);
            check_weights(x, filter, bias.first(), outputs)?;
            channels.unify(inputs).with_context(|| format!("the filter {} does not suit {}", filter.ty, x.ty))?;
            let count = |at: usize| window_count(&sizes[at], &taps[at], op.slides()?[at]);
            x.with_shape([batch.clone(), count(0)?, count(1)?, count(2)?, outputs.clone()])
        },
        run: kernels::conv3d(x, filter, op.slides()?, &epilogue(bias.first(), op.activation)?)?,
    }
    Conv3DTranspose(op, [shape, filter, x, bias @ ..]) {
        infer: {
            let ([.., outputs, inputs], [batch, .., channels]) = (filter.dims::<5>()?, x.dims::<5>()?);
            check_weights(x, filter, bias.first(), outputs)?;
            channels.unify(inputs).with_context(|| format!("the filter {} does not suit {}", filter.ty, x.ty))?;
            let output = x.with_shape(shape.as_shape()?);
            let [_, depth, height, width, _] = output.dims()?.clone();
            x.with_shape([batch.clone(), depth, height, width, outputs.clone()]).unify(&output)?
        },
        run: {
            let size = shape.to_shape()?.get(1..4).and_then(|size| size.try_into().ok()).context("the output's shape is too short")?;
            kernels::transposed_conv3d(x, filter, size, op.slides()?, &epilogue(bias.first(), op.activation)?)?
        },
    }
    ResizeBilinear(op, [x, size]) {
        infer: float_type(x).and(resized(x, size))?,
        run: {
            let sampling = Sampling { align_corners: op.align_corners, half_pixel_centers: op.half_pixel_centers };
            kernels::cast(&kernels::resize_bilinear(x, size, sampling)?, x.dtype())?
        },
    }
    ResizeNearestNeighbor(op, [x, size]) {
        infer: resized(x, size)?,
        run: kernels::resize_nearest(x, size, Sampling { align_corners: op.align_corners, half_pixel_centers: op.half_pixel_centers })?,
    }
}
