//! Operators that pick elements by position.

use anyhow::{Context, Result, ensure};

use super::{check_integers, semantics, tfl};
use crate::ir::{Dim, Facts, Type};
use crate::kernels::{self, SliceMasks, SliceStep};
use crate::tensor::axis_index;

fn sliced(x: &Facts, begin: &Facts, sizes: &Facts) -> Result<Type> {
    let (begin, sizes) = (begin.elements()?, sizes.elements()?);
    ensure!(begin.len() == x.rank() && sizes.len() == x.rank(), "{} needs one begin and one size for each axis", x.ty);
    let mut shape = Vec::new();
    for (dim, (start, size)) in x.shape.iter().zip(begin.into_iter().zip(sizes)) {
        let left = start.as_ref().map(|start| dim - start);
        let size = if size == Some(Dim::Known(-1)) { left.clone() } else { size };
        let known = |dim: &Option<Dim>| dim.as_ref().and_then(Dim::known);
        let inside =
            known(&start).is_none_or(|start| start >= 0) && known(&size).zip(known(&left)).is_none_or(|(a, b)| a <= b);
        ensure!(inside, "the slice reaches outside {}", x.ty);
        // A computed size that turns out to be -1 reaches to the end too.
        let is_exact = |size: &Dim| size.known().is_some() || size.is_never_negative() || left.as_ref() == Some(size);
        shape.push(match size {
            Some(size) if is_exact(&size) => size,
            Some(size) if left.is_some() => Dim::derived(("slice size", size, &left)),
            _ => Dim::fresh(),
        });
    }
    Ok(x.with_shape(shape))
}

impl tfl::StridedSlice {
    pub fn masks(&self) -> SliceMasks {
        let [begin, end, ellipsis, new_axis, shrink] =
            [self.begin_mask, self.end_mask, self.ellipsis_mask, self.new_axis_mask, self.shrink_mask].map(i64::from);
        SliceMasks { begin, end, ellipsis, new_axis, shrink }
    }
}

/// How many of `size` positions `[begin:end:stride]` picks. A bound of `None` is left out.
fn range_size(size: &Dim, begin: Option<Dim>, end: Option<Dim>, stride: i64) -> Result<Dim> {
    let known = |bound: &Option<Dim>| bound.as_ref().map_or(Some(None), |bound| bound.known().map(Some));
    if let (Some(size), Some(begin), Some(end)) = (size.known(), known(&begin), known(&end)) {
        return Ok(Dim::Known(kernels::slice_range(size, begin, end, stride)?.1));
    }
    ensure!(stride != 0, "a slice's stride must not be 0");
    let span = match (&begin, &end) {
        (None, None) => Some(size),
        (Some(Dim::Known(0)), None) if stride > 0 => Some(size),
        (None | Some(Dim::Known(0)), Some(end)) if stride > 0 && end.is_at_least(size) => Some(size),
        (None | Some(Dim::Known(0)), Some(end)) if stride > 0 && end.is_never_negative() && size.is_at_least(end) => {
            Some(end)
        }
        _ => None,
    };
    let step = stride.saturating_abs();
    let count = span.map(|span| (span + (step - 1)).floor_div(&Dim::Known(step)));
    Ok(count.unwrap_or_else(|| Dim::derived(("slice", size, &begin, &end, stride))))
}

fn strided(op: &tfl::StridedSlice, x: &Facts, bounds: [&Facts; 3]) -> Result<Type> {
    let (begin, end, strides) = (bounds[0].elements()?, bounds[1].elements()?, bounds[2].elements()?);
    ensure!(begin.len() == end.len() && end.len() == strides.len(), "begin, end and strides differ in length");
    let (mut shape, mut axis) = (x.shape.clone(), 0);
    for step in op.masks().steps(begin.len(), x.rank())? {
        match step {
            SliceStep::NewAxis => shape.insert(axis, Dim::ONE),
            SliceStep::Whole => {}
            SliceStep::Index(entry) => {
                if let (Dim::Known(size), Some(Dim::Known(index))) = (shape.remove(axis), &begin[entry]) {
                    ensure!((-size..size).contains(index), "index {index} is out of range for a size of {size}");
                }
                continue;
            }
            SliceStep::Range { entry, from_edge, to_edge } => {
                let bound =
                    |at_edge: bool, bound: &Option<Dim>| if at_edge { Some(None) } else { bound.clone().map(Some) };
                shape[axis] = match (bound(from_edge, &begin[entry]), bound(to_edge, &end[entry]), &strides[entry]) {
                    (Some(begin), Some(end), &Some(Dim::Known(stride))) => {
                        range_size(&shape[axis], begin, end, stride)?
                    }
                    _ => Dim::fresh(),
                };
            }
        }
        axis += 1;
    }
    Ok(x.with_shape(shape))
}

impl tfl::Gather {
    /// The number of batch axes, which may count from the end of the indices' shape.
    fn batch_axes(&self, indices_rank: usize) -> Result<usize> {
        let count = if self.batch_dims < 0 { self.batch_dims + indices_rank as i32 } else { self.batch_dims };
        ensure!(
            (0..=indices_rank as i32).contains(&count),
            "the indices have too few axes for {} batch axes",
            self.batch_dims
        );
        Ok(count as usize)
    }
}

semantics! {
    Slice(_, [x, begin, sizes]) { infer: sliced(x, begin, sizes)?, run: kernels::slice(x, &begin.to_ints()?, &sizes.to_ints()?)? }
    StridedSlice(op, [x, begin, end, strides]) {
        infer: strided(op, x, [begin, end, strides])?,
        run: kernels::strided_slice(x, [begin, end, strides], &op.masks())?,
    }
    Gather(op, [x, indices]) {
        infer: {
            check_integers(indices)?;
            let (axis, batch) = (axis_index(op.axis.into(), x.rank())?, op.batch_axes(indices.rank())?);
            ensure!(batch <= axis, "axis {axis} is one of the {batch} batch axes");
            let mut shape = [&x.shape[..axis], &indices.shape[batch..], &x.shape[axis + 1..]].concat();
            for (dim, other) in shape.iter_mut().zip(&indices.shape[..batch]) {
                *dim = dim.unify(other)?;
            }
            x.with_shape(shape)
        },
        run: kernels::gather(x, indices, op.axis.into(), op.batch_axes(indices.rank())?)?,
    }
    GatherNd(_, [x, indices]) {
        infer: {
            check_integers(indices)?;
            let inner = indices.shape.last().and_then(|depth| x.shape.get(depth.known()? as usize..));
            let inner = inner.with_context(|| format!("{} does not hold coordinates of a fixed length for {}", indices.ty, x.ty))?;
            x.with_shape([&indices.shape[..indices.rank() - 1], inner].concat())
        },
        run: kernels::gather_nd(x, indices)?,
    }
}
