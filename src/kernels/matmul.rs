//! Matrix products of tensors.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::gemm::{Gemm, Matrix};
use super::{
    Binary, Reduction, View, binary, broadcast_shapes, cast, clamp, expand_dims, reduce, through_f32, transpose,
    vectorized,
};
use crate::tensor::{DType, Tensor, element_count};

/// What follows a product while its result is still in cache: a bias for each channel, then a clamp.
#[derive(Clone, Default)]
pub struct Epilogue {
    bias: Vec<f32>,
    bounds: Option<(f32, f32)>,
}

impl Epilogue {
    /// An empty `bias` adds nothing.
    pub fn new(bias: &Tensor, bounds: Option<(f32, f32)>) -> Result<Self> {
        Ok(Self { bias: cast(bias, DType::F32)?.values()?.into_owned(), bounds })
    }

    pub(super) fn check(&self, channels: usize) -> Result<()> {
        let len = self.bias.len();
        ensure!(len == 0 || len == channels, "a bias of {len} values does not fit {channels} channels");
        Ok(())
    }

    /// `rows` holds whole rows of channels.
    pub(super) fn apply(&self, rows: &mut [f32]) {
        let (low, high) = self.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        vectorized(
            #[inline(always)]
            || {
                if !self.bias.is_empty() {
                    for row in rows.chunks_exact_mut(self.bias.len()) {
                        row.iter_mut()
                            .zip(&self.bias)
                            .for_each(|(value, bias)| *value = clamp(*value + bias, low, high));
                    }
                } else if self.bounds.is_some() {
                    rows.iter_mut().for_each(|value| *value = clamp(*value, low, high));
                }
            },
        );
    }

    pub(super) fn apply_in_float64(&self, rows: &mut [f64]) {
        rows.iter_mut().zip(self.bias.iter().cycle()).for_each(|(value, &bias)| *value += f64::from(bias));
        if let Some((low, high)) = self.bounds {
            rows.iter_mut().for_each(|value| *value = clamp(*value, low.into(), high.into()));
        }
    }
}

/// Multiplies the matrices on the last two axes, broadcasting the axes before them.
pub fn matmul(a: &Tensor, b: &Tensor, transposed: [bool; 2], epilogue: &Epilogue) -> Result<Tensor> {
    ensure!(a.dtype() == b.dtype() && a.rank() >= 2 && b.rank() >= 2, "cannot multiply {a} and {b} as matrices");
    let sides = |x: &Tensor, flip: bool| {
        let (rows, columns) = (x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]);
        if flip { (columns, rows) } else { (rows, columns) }
    };
    let ((rows, depth), (b_depth, columns)) = (sides(a, transposed[0]), sides(b, transposed[1]));
    ensure!(depth == b_depth, "the inner sizes of {a} and {b} differ");
    epilogue.check(columns)?;
    if !a.dtype().is_float() {
        return exact_matmul(a, b, transposed);
    }
    let (a_batch, b_batch) = (&a.shape()[..a.rank() - 2], &b.shape()[..b.rank() - 2]);
    let batch = broadcast_shapes(a_batch, b_batch)?;
    let shape = [&batch[..], &[rows, columns]].concat();
    if a.dtype() == DType::F64 {
        return super::float64::matmul(&oriented(a, transposed[0])?, &oriented(b, transposed[1])?, &shape, epilogue);
    }
    through_f32(a, |a| {
        let b = cast(b, DType::F32)?;
        let (a_values, b_values, gemm) = (a.values::<f32>()?, b.values::<f32>()?, Gemm::current());
        let mut out = vec![0f32; element_count(&shape)?];
        // One right-hand matrix for the whole batch makes one tall product.
        let tall = !transposed[0] && b_batch.iter().all(|&size| size == 1);
        let rows = if tall { out.len() / columns.max(1) } else { rows };
        let (a_view, b_view) = (View::broadcast(a_batch, &batch), View::broadcast(b_batch, &batch));
        fn matrix(values: &[f32], index: usize, (rows, columns): (usize, usize), flip: bool) -> Matrix<'_> {
            let stored = if flip { (columns, rows) } else { (rows, columns) };
            Matrix::row_major(&values[index * rows * columns..], stored.0, stored.1).transposed_if(flip)
        }
        let product = |(at, out): (usize, &mut [f32])| {
            let left = matrix(&a_values, a_view.source_index(at), (rows, depth), transposed[0]);
            let right = matrix(&b_values, b_view.source_index(at), (depth, columns), transposed[1]);
            gemm.multiply_in_parallel(left, right, out);
            epilogue.apply(out);
        };
        if out.len() > rows * columns {
            out.par_chunks_mut(rows * columns).enumerate().for_each(product);
        } else if !out.is_empty() {
            product((0, &mut out));
        }
        Ok(Tensor::new(shape, out))
    })
}

fn oriented(x: &Tensor, flip: bool) -> Result<Tensor> {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.swap(x.rank() - 1, x.rank() - 1 - usize::from(flip));
    transpose(x, &order)
}

/// For integers, which float32 would round.
fn exact_matmul(a: &Tensor, b: &Tensor, transposed: [bool; 2]) -> Result<Tensor> {
    let (a, b) = (expand_dims(&oriented(a, transposed[0])?, -1)?, expand_dims(&oriented(b, transposed[1])?, -3)?);
    reduce(Reduction::Sum, &binary(Binary::Mul, &a, &b)?, &[-2], false)
}
