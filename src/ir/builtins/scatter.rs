//! Operators that put elements at given places.

use anyhow::{Context, Result, ensure};

use super::{check_integers, check_same_dtype, semantics, single_size};
use crate::ir::{Dim, Facts, Type};
use crate::kernels::{self, Combine};
use crate::tensor::{Tensor, axis_index};

fn segmented(data: &Facts, ids: &Facts, count: Dim) -> Result<Type> {
    check_integers(ids)?;
    let mismatch = || format!("the segment ids {} do not suit {}", ids.ty, data.ty);
    let (labelled, inner) = data.shape.split_at_checked(ids.rank()).with_context(mismatch)?;
    ids.with_shape(labelled.to_vec()).unify(ids).ok().with_context(mismatch)?;
    Ok(data.with_shape([&[count], inner].concat()))
}

macro_rules! unsorted_segments {
    ($($name:ident $how:ident),*) => {
        semantics!($($name(_, [data, ids, count]) {
            infer: segmented(data, ids, single_size(count)?)?,
            run: kernels::segments(data, ids, count.to_int()?, Combine::$how)?,
        })*);
    };
}

unsorted_segments!(UnsortedSegmentSum Add, UnsortedSegmentProd Mul, UnsortedSegmentMax Max, UnsortedSegmentMin Min);

fn scattered(indices: &Facts, updates: &Facts, shape: &Facts) -> Result<Type> {
    check_integers(indices)?;
    let ty = updates.with_shape(shape.as_shape()?);
    let mismatch = || format!("cannot scatter {} at {} into {ty}", updates.ty, indices.ty);
    let (depth, outer) = indices.shape.split_last().with_context(mismatch)?;
    let inner = depth.known().and_then(|depth| ty.shape.get(depth as usize..)).with_context(mismatch)?;
    updates.with_shape([outer, inner].concat()).unify(updates).ok().with_context(mismatch)?;
    Ok(ty)
}

semantics! {
    SegmentSum(_, [data, ids]) {
        infer: {
            ids.dims::<1>()?;
            let count = ids.tensor().map(kernels::sorted_segment_count).transpose()?;
            segmented(data, ids, count.map_or_else(Dim::fresh, Dim::Known))?
        },
        run: kernels::segments(data, ids, kernels::sorted_segment_count(ids)?, Combine::Add)?,
    }
    ScatterNd(_, [indices, updates, shape]) {
        infer: scattered(indices, updates, shape)?,
        run: kernels::scatter_nd(&Tensor::zeros(updates.dtype(), &shape.to_shape()?)?, indices, updates, Combine::Add)?,
    }
    SparseToDense(_, [indices, shape, values, default]) {
        infer: {
            check_integers(indices).and(check_same_dtype(values, default))?;
            ensure!(indices.rank() < 3 && values.rank() < 2, "cannot put {} at {}", values.ty, indices.ty);
            values.with_shape(shape.as_shape()?)
        },
        run: kernels::sparse_to_dense(indices, &shape.to_shape()?, values, default)?,
    }
    OneHot(op, [indices, depth, on, off]) {
        infer: {
            check_integers(indices).and(check_same_dtype(on, off))?;
            let mut ty = indices.with_dtype(on.dtype);
            ty.shape.insert(axis_index(op.axis.into(), ty.rank() + 1)?, single_size(depth)?);
            ty
        },
        run: kernels::one_hot(indices, depth.to_int()?, on, off, op.axis.into())?,
    }
    MatrixDiag(_, [x]) {
        infer: x.with_shape(x.shape.iter().chain([&x.shape[axis_index(-1, x.rank())?]]).cloned()),
        run: {
            let shape = [x.shape(), &x.shape()[axis_index(-1, x.rank())?..]].concat();
            kernels::set_diagonal(&Tensor::zeros(x.dtype(), &shape)?, x)?
        },
    }
    MatrixSetDiag(_, [x, diagonal]) {
        infer: {
            let (batch, [rows, columns]) = x.shape.split_last_chunk().context("expected matrices")?;
            let length = rows.known().zip(columns.known()).map_or_else(Dim::fresh, |(a, b)| Dim::Known(a.min(b)));
            x.with_shape([batch, &[length]].concat()).unify(diagonal).context("the diagonal does not suit the matrices")?;
            x.ty.clone()
        },
        run: kernels::set_diagonal(x, diagonal)?,
    }
    DynamicUpdateSlice(_, [x, update, starts]) {
        infer: {
            check_integers(starts).and(check_same_dtype(x, update))?;
            let inside = x.shape.iter().zip(&update.shape).all(|(whole, part)| !part.is_at_least(&(whole + 1)));
            let fits = inside && update.rank() == x.rank() && starts.dims::<1>()?[0].unify(&x.rank().into()).is_ok();
            ensure!(fits, "cannot write {} into {} at {}", update.ty, x.ty, starts.ty);
            x.ty.clone()
        },
        run: kernels::update_slice(x, update, &starts.to_ints()?)?,
    }
    ReverseSequence(op, [x, lengths]) {
        infer: {
            check_integers(lengths).and(axis_index(op.seq_dim.into(), x.rank()))?;
            x.shape[axis_index(op.batch_dim.into(), x.rank())?].unify(&lengths.dims::<1>()?[0])?;
            x.ty.clone()
        },
        run: kernels::reverse_sequences(x, lengths, op.seq_dim.into(), op.batch_dim.into())?,
    }
}
