//! Products and their kin in float64. They are plain loops, since only constants and the verifier's source need them.

use anyhow::Result;

use super::{Binary, Epilogue, Reduction, Unary, View, Window, binary, fill_rows, map_floats, reduce, unary};
use crate::tensor::{Tensor, element_count};

/// `a` and `b` are batches of matrices that are not transposed, and `shape` is that of the result.
pub(super) fn matmul(a: &Tensor, b: &Tensor, shape: &[usize], epilogue: &Epilogue) -> Result<Tensor> {
    let batch = &shape[..shape.len() - 2];
    let rows = shape[batch.len()];
    let columns = shape[batch.len() + 1];
    let depth = a.shape()[a.rank() - 1];
    let [a_view, b_view] = [a, b].map(|x| View::broadcast(&x.shape()[..x.rank() - 2], batch));
    let [a, b] = [a.values::<f64>()?, b.values::<f64>()?];
    let mut out = vec![0f64; element_count(shape)?];
    fill_rows(&mut out, columns, &|first, lines| {
        for (at, line) in (first..).zip(lines.chunks_exact_mut(columns)) {
            let left = &a[(a_view.source_index(at / rows) * rows + at % rows) * depth..][..depth];
            add_product(left, &b[b_view.source_index(at / rows) * depth * columns..], columns, line);
        }
    });
    epilogue.apply_in_float64(&mut out);
    Ok(Tensor::new(shape, out))
}

/// Adds a vector times a matrix whose rows are `stride` apart.
fn add_product(vector: &[f64], matrix: &[f64], stride: usize, sums: &mut [f64]) {
    for (factor, row) in vector.iter().zip(matrix.chunks(stride)) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
    }
}

/// Each tap of each position of a window on each image: the position, the tap and the pixel under it.
fn taps(batch: usize, [rows, columns]: &[Window; 2]) -> impl Iterator<Item = [usize; 3]> {
    (0..batch * rows.output * columns.output).flat_map(move |position| {
        let line = position / columns.output;
        rows.taps_at(line % rows.output).flat_map(move |(row_tap, row)| {
            let first_pixel = (line / rows.output * rows.input + row) * columns.input;
            let across = columns.taps_at(position % columns.output);
            across.map(move |(tap, column)| [position, row_tap * columns.taps + tap, first_pixel + column])
        })
    })
}

/// `filter` is `[height, width, channels of a group, outputs]`.
pub(super) fn conv2d(x: &Tensor, filter: &Tensor, windows: [Window; 2], epilogue: &Epilogue) -> Result<Tensor> {
    let [batch, _, _, channels] = x.dims()?;
    let [_, _, depth, filters] = filter.dims()?;
    let shape = [batch, windows[0].output, windows[1].output, filters];
    let [image, weights] = [x.values::<f64>()?, filter.values::<f64>()?];
    let group_filters = filters / (channels / depth);
    let mut out = vec![0f64; element_count(&shape)?];
    for [position, tap, pixel] in taps(batch, &windows).take_while(|_| filters > 0) {
        for (group, sums) in out[position * filters..][..filters].chunks_exact_mut(group_filters).enumerate() {
            let seen = &image[pixel * channels + group * depth..][..depth];
            add_product(seen, &weights[tap * depth * filters + group * group_filters..], filters, sums);
        }
    }
    epilogue.apply_in_float64(&mut out);
    Ok(Tensor::new(shape, out))
}

/// Adds up what each position gives to each pixel under its window. `patches` is `[positions, taps, channels]`.
pub(super) fn spread(patches: &Tensor, shape: [usize; 4], windows: [Window; 2], epilogue: &Epilogue) -> Result<Tensor> {
    let [batch, _, _, channels] = shape;
    let patches = patches.values::<f64>()?;
    let mut out = vec![0f64; element_count(&shape)?];
    for [position, tap, pixel] in taps(batch, &windows) {
        let terms = &patches[(position * windows[0].taps * windows[1].taps + tap) * channels..][..channels];
        out[pixel * channels..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    epilogue.apply_in_float64(&mut out);
    Ok(Tensor::new(shape, out))
}

pub(super) fn softmax(x: &Tensor, beta: f64, logarithm: bool) -> Result<Tensor> {
    let shifted = binary(Binary::Sub, x, &reduce(Reduction::Max, x, &[-1], true)?)?;
    let shifted = map_floats(&shifted, &|value| value * beta)?;
    let powers = unary(Unary::Exp, &shifted)?;
    let totals = reduce(Reduction::Sum, &powers, &[-1], true)?;
    match logarithm {
        true => binary(Binary::Sub, &shifted, &unary(Unary::Log, &totals)?),
        false => binary(Binary::Div, &powers, &totals),
    }
}
