//! Reductions over labelled slices, and counts.

use anyhow::{Context, Result, bail, ensure};

use super::{count_above, scalar};
use crate::ir::{Builder, Dim, Op, Value, tfl};
use crate::kernels::{self, Binary, Combine, Comparison, Unary};
use crate::legalize::TfOp;
use crate::tensor::{DType, Tensor};

/// What follows the reduction, and needs the size of each segment.
#[derive(Clone, Copy, PartialEq)]
enum Finish {
    Nothing,
    ZeroIfEmpty,
    DivideBySize,
    DivideByRootOfSize,
}

/// An op that takes the data, then the rows to pick from it if `sparse`, then the ids, then perhaps their count.
#[derive(Clone, Copy)]
struct Segments {
    how: Combine,
    finish: Finish,
    sparse: bool,
}

pub fn operator(how: Combine) -> Op {
    match how {
        Combine::Mul => tfl::UnsortedSegmentProd {}.into(),
        Combine::Max => tfl::UnsortedSegmentMax {}.into(),
        Combine::Min => tfl::UnsortedSegmentMin {}.into(),
        _ => tfl::UnsortedSegmentSum {}.into(),
    }
}

impl Segments {
    /// The data, the rows, the ids and the count.
    fn split<'a, T>(&self, inputs: &'a [T]) -> Result<(&'a T, Option<&'a T>, &'a T, Option<&'a T>)> {
        match (self.sparse, inputs) {
            (true, [data, rows, ids, count @ ..]) => Ok((data, Some(rows), ids, count.first())),
            (false, [data, ids, count @ ..]) => Ok((data, None, ids, count.first())),
            _ => bail!("the node has too few inputs"),
        }
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (data, rows, ids, count) = self.split(inputs)?;
        let data = rows.map_or_else(|| Ok(data.clone()), |rows| kernels::gather(data, rows, 0, 0))?;
        let count = count.map_or_else(|| kernels::sorted_segment_count(ids), Tensor::to_int)?;
        let reduced = kernels::segments(&data, ids, count, self.how)?;
        let sizes = kernels::segments(&Tensor::new(ids.shape(), vec![1f64; ids.len()]), ids, count, Combine::Add)?;
        let sizes = (1..reduced.rank()).try_fold(sizes, |sizes, _| kernels::expand_dims(&sizes, -1))?;
        let divided = |by: Tensor| kernels::binary(Binary::Div, &reduced, &kernels::cast(&by, data.dtype())?);
        let at_least_one = kernels::unary(Unary::Clamp(1.0, f32::INFINITY), &sizes)?;
        match self.finish {
            Finish::Nothing => Ok(reduced),
            Finish::ZeroIfEmpty => {
                kernels::select(&kernels::cast(&sizes, DType::Bool)?, &reduced, &Tensor::zeros(data.dtype(), &[])?)
            }
            Finish::DivideBySize => divided(at_least_one),
            Finish::DivideByRootOfSize => divided(kernels::unary(Unary::Sqrt, &at_least_one)?),
        }
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let (&data, rows, &ids, count) = self.split(inputs)?;
        let data = rows.map_or(Ok(data), |&rows| b.gather(data, rows, 0))?;
        let count = match count {
            Some(&count) => scalar(b, count)?,
            None => count_above(b, ids)?,
        };
        let reduced = b.emit(operator(self.how), [data, ids, count])?;
        let sizes = occurrences(b, ids, count, DType::I32)?;
        let sizes = b.append_axes(sizes, b[reduced].rank() - 1)?;
        let none_is_empty = b[sizes].ints().is_some_and(|sizes| !sizes.contains(&0));
        b.formula([reduced, sizes], |[reduced, sizes]| match self.finish {
            Finish::ZeroIfEmpty if !none_is_empty => reduced.unless(sizes.equals(0.0), 0.0),
            Finish::Nothing | Finish::ZeroIfEmpty => reduced,
            Finish::DivideBySize => reduced / sizes.max(1.0).cast_like(reduced),
            Finish::DivideByRootOfSize => reduced / sizes.max(1.0).cast_like(reduced).sqrt(),
        })
    }
}

/// How often each number below `count` is among the ids.
pub fn occurrences(b: &mut Builder, ids: Value, count: Value, dtype: DType) -> Result<Value> {
    let ones = b.full_like(ids, 1.0)?;
    let ones = b.cast(ones, DType::I32)?;
    let sums = b.emit(tfl::UnsortedSegmentSum {}, [ones, ids, count])?;
    b.cast(sums, dtype)
}

fn segments(name: &'static str, how: Combine, finish: Finish) -> TfOp {
    let op = Segments { how, finish, sparse: name.starts_with("Sparse") };
    TfOp::variadic(name, move |_| Ok(op), Segments::eval, Segments::lower).ignoring(&["sparse_gradient"])
}

#[derive(Clone, Copy)]
struct Bincount {
    /// Whether each row of a matrix is counted by itself.
    by_row: bool,
    binary: bool,
}

impl Bincount {
    fn eval(&self, [values, size, weights]: &[Tensor; 3]) -> Result<Tensor> {
        let (size, numbers, dtype) = (size.to_int()?, values.to_ints()?, weights.dtype());
        ensure!(numbers.iter().all(|&number| number >= 0), "only numbers that are not negative can be counted");
        let shape = match values.shape() {
            &[rows, _] if self.by_row => crate::tensor::shape_from(&[rows as i64, size])?,
            _ => crate::tensor::shape_from(&[size])?,
        };
        let row_len = if shape.len() == 2 { values.shape()[1] } else { values.len() };
        let id = |(at, &number): (usize, &i64)| if number < size { (at / row_len) as i64 * size + number } else { -1 };
        let ids = Tensor::vector(numbers.iter().enumerate().map(id).collect());
        let weights = match self.binary || weights.is_empty() {
            true => kernels::broadcast_to(&kernels::number(dtype, 1.0)?, ids.shape())?,
            false => weights.reshaped(ids.shape())?,
        };
        let sums = kernels::segments(&weights, &ids, shape.iter().product::<usize>() as i64, Combine::Add)?;
        let seen =
            || kernels::cast(&kernels::compare(Comparison::Greater, &sums, &kernels::number(dtype, 0.0)?)?, dtype);
        if self.binary { seen()? } else { sums }.reshaped(&shape)
    }

    fn lower(&self, b: &mut Builder, [values, size, weights]: [Value; 3]) -> Result<Value> {
        let (size, by_row) = (scalar(b, size)?, self.by_row && b[values].rank() == 2);
        let (mut count, mut places) = (size, b.cast(values, DType::I32)?);
        if by_row {
            let operands = [places, size, b.positions_along(values, 0)?, b.length(values, 0)?];
            [count, places] =
                b.formulas(operands, |[places, size, row, rows]| [rows * size, places + (row * size).expand_dims(1)])?;
        }
        let ids = b.formula([places, values, size], |[places, values, size]| {
            places.unless(values.at_least(size.cast_like(values)), -1.0)
        })?;
        let mut sums = match self.binary || b[weights].element_count() == Dim::Known(0) {
            true => occurrences(b, ids, count, b[weights].dtype)?,
            false => b.emit(tfl::UnsortedSegmentSum {}, [weights, ids, count])?,
        };
        if self.binary {
            sums = b.with_number(tfl::Minimum {}, sums, 1.0)?;
        }
        if !by_row {
            return Ok(sums);
        }
        let sizes = [b.size_of(values, &[0])?, b.reshape(size, &[1])?];
        b.reshape_to(sums, &sizes)
    }
}

fn eval_histogram(&dtype: &DType, [values, range, bins]: &[Tensor; 3]) -> Result<Tensor> {
    let ([low, high], bins) = (range.to_floats()?.try_into().ok().context("a range has two ends")?, bins.to_int()?);
    ensure!(low < high && bins > 0, "the range and the number of bins must not be empty");
    let bin = |value: f64| (((value - low) / ((high - low) / bins as f64)) as i64).clamp(0, bins - 1);
    let ids = Tensor::vector(values.to_floats()?.into_iter().map(bin).collect());
    kernels::segments(&kernels::broadcast_to(&kernels::number(dtype, 1.0)?, ids.shape())?, &ids, bins, Combine::Add)
}

fn lower_histogram(&dtype: &DType, b: &mut Builder, [values, range, bins]: [Value; 3]) -> Result<Value> {
    /// Up to this many bins, a constant range is given by the edges, which settle the values near them exactly.
    const MOST_EDGES: i64 = 1 << 12;
    let (bins, ends) = (scalar(b, bins)?, b[range].tensor().map(Tensor::to_floats).transpose()?);
    let ids = match (ends.as_deref(), b[bins].int()) {
        (Some(&[low, high]), Some(bins @ 2..MOST_EDGES)) if low < high && b[values].dtype == DType::F32 => {
            let step = (high - low) / bins as f64;
            let edge = |bin: i64| {
                let near = (low + step * bin as f64) as f32;
                if (f64::from(near) - low) / step < bin as f64 { near.next_up() } else { near }
            };
            b.emit(tfl::Bucketize { boundaries: (1..bins).map(edge).collect() }, [values])?
        }
        _ => {
            let ends = b.emit_all(tfl::Unpack { count: 2, axis: 0 }, [range])?;
            b.formula([values, ends[0], ends[1], bins], |[values, low, high, bins]| {
                let (bins, width) = (bins.cast(DType::F32), (high - low).cast(DType::F32));
                ((values.clamp(low, high) - low).cast(DType::F32) * bins / width).min(bins - 1.0).cast(DType::I32)
            })?
        }
    };
    occurrences(b, ids, bins, dtype)
}

fn eval_sparse_product(
    &[adjoint, flipped]: &[bool; 2],
    [places, values, shape, dense]: &[Tensor; 4],
) -> Result<Tensor> {
    let sparse =
        kernels::scatter_nd(&Tensor::zeros(values.dtype(), &shape.to_shape()?)?, places, values, Combine::Add)?;
    kernels::matmul(&sparse, dense, [adjoint, flipped], &kernels::Epilogue::default())
}

fn lower_sparse_product(&[adjoint, flipped]: &[bool; 2], b: &mut Builder, inputs: [Value; 4]) -> Result<Value> {
    let [places, values, shape, dense] = inputs;
    ensure!(!b[values].dtype.is_complex(), "complex sparse matrices are not supported");
    let dense = if flipped { b.transpose(dense, &[1, 0])? } else { dense };
    let [outer, inner] = [b.int(adjoint.into())?, b.int((!adjoint).into())?];
    let (picks, values) = (b.gather(places, inner, 1)?, b.expand_dims(values, 1)?);
    let picked = b.gather(dense, picks, 0)?;
    let operands = [b.mul(picked, values)?, b.gather(places, outer, 1)?, b.gather(shape, outer, 0)?];
    b.emit(tfl::UnsortedSegmentSum {}, operands)
}

pub fn ops() -> Vec<TfOp> {
    use Combine::{Add, Max, Min, Mul};
    use Finish::*;
    vec![
        segments("SegmentSum", Add, Nothing),
        segments("SegmentProd", Mul, Nothing),
        segments("SegmentMax", Max, ZeroIfEmpty),
        segments("SegmentMin", Min, ZeroIfEmpty),
        segments("SegmentMean", Add, DivideBySize),
        segments("SegmentSumV2", Add, Nothing),
        segments("SegmentProdV2", Mul, Nothing),
        segments("SegmentMaxV2", Max, Nothing),
        segments("SegmentMinV2", Min, Nothing),
        segments("UnsortedSegmentSum", Add, Nothing),
        segments("UnsortedSegmentProd", Mul, Nothing),
        segments("UnsortedSegmentMax", Max, Nothing),
        segments("UnsortedSegmentMin", Min, Nothing),
        segments("SparseSegmentSum", Add, Nothing),
        segments("SparseSegmentMean", Add, DivideBySize),
        segments("SparseSegmentSqrtN", Add, DivideByRootOfSize),
        segments("SparseSegmentSumWithNumSegments", Add, Nothing),
        segments("SparseSegmentMeanWithNumSegments", Add, DivideBySize),
        segments("SparseSegmentSqrtNWithNumSegments", Add, DivideByRootOfSize),
        TfOp::with("Bincount", |_| Ok(Bincount { by_row: false, binary: false }), Bincount::eval, Bincount::lower),
        TfOp::with(
            "DenseBincount",
            |attrs| Ok(Bincount { by_row: true, binary: attrs.or("binary_output", false)? }),
            Bincount::eval,
            Bincount::lower,
        ),
        TfOp::with("HistogramFixedWidth", |attrs| attrs.or("dtype", DType::I32), eval_histogram, lower_histogram),
        TfOp::with(
            "SparseTensorDenseMatMul",
            |attrs| Ok([attrs.or("adjoint_a", false)?, attrs.or("adjoint_b", false)?]),
            eval_sparse_product,
            lower_sparse_product,
        ),
    ]
}
