//! Resizing images.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, Binary, Filter, Sampling, Taps};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

/// The most weights that the matrix for one axis may have.
const MAX_WEIGHTS: usize = 1 << 26;

fn sampling(attrs: &mut Attrs) -> Result<Sampling> {
    let (align_corners, half_pixel_centers) =
        (attrs.or("align_corners", false)?, attrs.or("half_pixel_centers", false)?);
    ensure!(!(align_corners && half_pixel_centers), "`align_corners` and `half_pixel_centers` exclude each other");
    Ok(Sampling { align_corners, half_pixel_centers })
}

/// Gives the taps for an axis (0 for the height), an input size and an output size.
type Weights<'a> = &'a dyn Fn(usize, usize, usize) -> Vec<Taps>;

fn eval_weighted(x: &Tensor, size: &Tensor, weights: Weights) -> Result<Tensor> {
    let shape = kernels::resized_shape(x, size)?;
    let along = |x: Tensor, axis: usize| kernels::resample(&x, axis, &weights(axis - 1, x.shape()[axis], shape[axis]));
    [1, 2].into_iter().try_fold(kernels::cast(x, DType::F32)?, along)
}

/// Each axis is multiplied by a constant matrix.
fn lower_weighted(b: &mut Builder, x: Value, size: Value, weights: Weights) -> Result<Value> {
    b[x].dims::<4>()?;
    let size = b.required_constant(size, "size")?.to_shape()?;
    ensure!(size.len() == 2, "the new size must be a height and a width");
    let mut matrix = |axis: usize| {
        let (input, output) = (b.required_size(x, axis + 1)?, size[axis]);
        ensure!((1..=MAX_WEIGHTS).contains(&(input * output)), "cannot resize {input} pixels to {output}");
        let mut dense = vec![0f32; output * input];
        for (row, taps) in dense.chunks_exact_mut(input).zip(weights(axis, input, output)) {
            taps.into_iter().for_each(|(source, weight)| row[source] += weight);
        }
        Ok(b.constant(Tensor::new([output, input], dense)))
    };
    let (down, across, x) = (matrix(0)?, matrix(1)?, b.cast(x, DType::F32)?);
    let rows = b.merge_axes(x, &[&[0][..], &[1], &[2, 3]])?;
    let rows = b.emit(tfl::BatchMatMul::default(), [down, rows])?;
    let sizes = [b.size_of(x, &[0])?, b.ints([size[0]])?, b.size_of(x, &[2])?, b.size_of(x, &[3])?];
    let image = b.reshape_to(rows, &sizes)?;
    b.emit(tfl::BatchMatMul::default(), [across, image])
}

/// What makes a sum of pixels their mean. TensorFlow applies it last, so sums of whole pixels are exact, and a cast
/// of the mean to integers does not fall short of a whole number that TensorFlow reaches.
fn area_share(sampling: Sampling, input: [usize; 2], output: &[usize]) -> Tensor {
    Tensor::scalar(1.0 / (sampling.scale(input[0], output[0]) * sampling.scale(input[1], output[1])))
}

fn eval_area(&sampling: &Sampling, [x, size]: &[Tensor; 2]) -> Result<Tensor> {
    let sums = eval_weighted(x, size, &|_, input, output| kernels::area_taps(sampling, input, output))?;
    kernels::binary(Binary::Mul, &sums, &area_share(sampling, [x.shape()[1], x.shape()[2]], &sums.shape()[1..]))
}

fn lower_area(&sampling: &Sampling, b: &mut Builder, [x, size]: [Value; 2]) -> Result<Value> {
    let sums = lower_weighted(b, x, size, &|_, input, output| kernels::area_taps(sampling, input, output))?;
    let input = [b.required_size(x, 1)?, b.required_size(x, 2)?];
    let share = b.constant(area_share(sampling, input, &b.required_constant(size, "size")?.to_shape()?));
    b.mul(sums, share)
}

fn filter_and_antialias(attrs: &mut Attrs) -> Result<(Filter, bool)> {
    let filters = [
        ("lanczos3", Filter::Lanczos(3.0)),
        ("lanczos1", Filter::Lanczos(1.0)),
        ("lanczos5", Filter::Lanczos(5.0)),
        ("gaussian", Filter::Gaussian),
        ("box", Filter::Box),
        ("triangle", Filter::Triangle),
        ("keyscubic", Filter::KeysCubic),
        ("mitchellcubic", Filter::MitchellCubic),
    ];
    Ok((attrs.choice("kernel_type", &filters)?, attrs.or("antialias", true)?))
}

fn filtered(
    (filter, antialias): (Filter, bool),
    scales: &Tensor,
    shifts: &Tensor,
) -> Result<impl Fn(usize, usize, usize) -> Vec<Taps> + use<>> {
    let (scales, shifts) = (scales.values::<f32>()?.into_owned(), shifts.values::<f32>()?.into_owned());
    let valid = scales.len() == 2 && shifts.len() == 2 && scales.iter().all(|&scale| scale > 0.0);
    ensure!(valid, "there must be two positive scales and two translations");
    Ok(move |axis: usize, input, output| filter.taps(antialias, [scales[axis], shifts[axis]], input, output))
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "ResizeBilinear",
            sampling,
            |&sampling, [x, size]| kernels::resize_bilinear(x, size, sampling),
            |&Sampling { align_corners, half_pixel_centers }, b, [x, size]| {
                let operands = [b.cast(x, DType::F32)?, b.as_int32(size)?];
                b.emit(tfl::ResizeBilinear { align_corners, half_pixel_centers }, operands)
            },
        ),
        TfOp::with(
            "ResizeNearestNeighbor",
            sampling,
            |&sampling, [x, size]| kernels::resize_nearest(x, size, sampling),
            |&Sampling { align_corners, half_pixel_centers }, b, [x, size]| {
                let size = b.as_int32(size)?;
                b.emit(tfl::ResizeNearestNeighbor { align_corners, half_pixel_centers }, [x, size])
            },
        ),
        TfOp::with(
            "ResizeBicubic",
            sampling,
            |&sampling, [x, size]| eval_weighted(x, size, &|_, from, to| kernels::bicubic_taps(sampling, from, to)),
            |&sampling, b, [x, size]| {
                lower_weighted(b, x, size, &|_, from, to| kernels::bicubic_taps(sampling, from, to))
            },
        ),
        TfOp::with("ResizeArea", sampling, eval_area, lower_area),
        TfOp::with(
            "ScaleAndTranslate",
            filter_and_antialias,
            |&filter, [x, size, scales, shifts]| eval_weighted(x, size, &filtered(filter, scales, shifts)?),
            |&filter, b, [x, size, scales, shifts]| {
                let (scales, shifts) =
                    (b.required_constant(scales, "scale")?, b.required_constant(shifts, "translation")?);
                lower_weighted(b, x, size, &filtered(filter, &scales, &shifts)?)
            },
        ),
    ]
}
