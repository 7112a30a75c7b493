//! Routines that put elements at places given by another tensor.

use anyhow::{Context, Result, ensure};

use super::{
    View, broadcast_to, flat_positions, from_complexes, from_floats, from_ints, pick_runs, select, split_at_axis,
    to_complexes,
};
use crate::tensor::{DType, Tensor, axis_index, element_count};

/// What becomes of an element that an update lands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Replace,
    Add,
    Sub,
    Mul,
    Max,
    Min,
}

impl Combine {
    /// The scalar that an empty segment gives: the extremes are the finite ones.
    pub fn start(self, dtype: DType) -> Result<Tensor> {
        let most = match dtype {
            DType::F16 => half::f16::MAX.to_f64(),
            DType::BF16 => half::bf16::MAX.to_f64(),
            DType::F32 => f32::MAX.into(),
            _ => f64::MAX,
        };
        match (self, dtype.integer_range()) {
            (Self::Max, Some((least, _))) => from_ints(dtype, &[], vec![least as i64]),
            (Self::Min, Some((_, most))) => from_ints(dtype, &[], vec![most as i64]),
            (Self::Max, None) => super::number(dtype, -most),
            (Self::Min, None) => super::number(dtype, most),
            (Self::Mul, _) => super::number(dtype, 1.0),
            _ => Tensor::zeros(dtype, &[]),
        }
    }
}

/// Combines each run of `run` elements of `updates`, in order, with the run of `x` that `places` names, if any.
fn scatter_runs(x: &Tensor, places: &[Option<usize>], run: usize, updates: &Tensor, how: Combine) -> Result<Tensor> {
    fn merged<T: Copy>(mut all: Vec<T>, new: &[T], places: &[Option<usize>], f: &dyn Fn(T, T) -> T) -> Vec<T> {
        let run = (new.len() / places.len().max(1)).max(1);
        for (values, place) in new.chunks_exact(run).zip(places) {
            let Some(place) = place else { continue };
            all[place * run..].iter_mut().zip(values).for_each(|(slot, &value)| *slot = f(*slot, value));
        }
        all
    }
    ensure!(x.dtype() == updates.dtype() && updates.len() == places.len() * run, "{updates} does not suit {x}");
    let (dtype, shape) = (x.dtype(), x.shape());
    if how == Combine::Replace {
        return Tensor::from_bytes(dtype, shape, merged(x.bytes().to_vec(), updates.bytes(), places, &|_, new| new));
    }
    if dtype.integer_range().is_some() {
        let order = |value: &i64| if dtype == DType::U64 { *value ^ i64::MIN } else { *value };
        let combine = |old: i64, new: i64| match how {
            Combine::Sub => old.wrapping_sub(new),
            Combine::Mul => old.wrapping_mul(new),
            Combine::Max => std::cmp::max_by_key(old, new, order),
            Combine::Min => std::cmp::min_by_key(old, new, order),
            _ => old.wrapping_add(new),
        };
        return from_ints(dtype, shape, merged(x.to_ints()?, &updates.to_ints()?, places, &combine));
    }
    if dtype.is_complex() {
        let combine = |old, new| match how {
            Combine::Sub => old - new,
            Combine::Mul => old * new,
            _ => old + new,
        };
        return from_complexes(dtype, shape, merged(to_complexes(x)?, &to_complexes(updates)?, places, &combine));
    }
    let combine = |old: f64, new: f64| match how {
        Combine::Sub => old - new,
        Combine::Mul => old * new,
        Combine::Max => old.max(new),
        Combine::Min => old.min(new),
        _ => old + new,
    };
    from_floats(dtype, shape, merged(x.to_floats()?, &updates.to_floats()?, places, &combine))
}

/// Combines `updates` with the slices of `x` at the coordinates along the last axis of `indices`.
pub fn scatter_nd(x: &Tensor, indices: &Tensor, updates: &Tensor, how: Combine) -> Result<Tensor> {
    let places: Vec<_> = flat_positions(indices, x.shape())?.into_iter().map(Some).collect();
    let run = x.shape()[indices.shape()[indices.rank() - 1]..].iter().product();
    scatter_runs(x, &places, run, updates, how)
}

/// Combines the slices of `data` that have the same id into `count` segments. A negative id drops its slice.
pub fn segments(data: &Tensor, ids: &Tensor, count: i64, how: Combine) -> Result<Tensor> {
    let inner = data.shape().strip_prefix(ids.shape()).with_context(|| format!("{ids} does not label {data}"))?;
    let ids = ids.to_ints()?;
    ensure!(count >= 0 && ids.iter().all(|&id| id < count), "a segment id is not below the count of {count}");
    let empty = broadcast_to(&how.start(data.dtype())?, &[&[count as usize], inner].concat())?;
    let places: Vec<_> = ids.into_iter().map(|id| id.try_into().ok()).collect();
    scatter_runs(&empty, &places, inner.iter().product(), data, how)
}

/// The number of segments that sorted ids make.
pub fn sorted_segment_count(ids: &Tensor) -> Result<i64> {
    let ids = ids.to_ints()?;
    ensure!(ids.is_sorted() && ids.first().is_none_or(|&id| id >= 0), "segment ids must be sorted and not negative");
    Ok(ids.last().map_or(0, |id| id.saturating_add(1)))
}

/// `x` with the elements that `view` picks replaced by those of `update`.
pub fn overwrite(x: &Tensor, view: &View, update: &Tensor) -> Result<Tensor> {
    overwrite_owned(x.clone(), view, update)
}

fn overwrite_owned(x: Tensor, view: &View, update: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype() == update.dtype() && update.len() == element_count(&view.shape())?, "{update} does not suit {x}");
    let shape = x.shape().to_vec();
    let bytes = x.bytes().clone();
    drop(x);
    // This copies only bytes that another tensor shares.
    let mut bytes = Vec::from(bytes);
    view.overwrite(&mut bytes, update);
    Tensor::from_bytes(update.dtype(), &shape, bytes)
}

/// Writes `update` into `x` from `starts` on, which are first moved so that it lies inside.
pub fn update_slice(x: &Tensor, update: &Tensor, starts: &[i64]) -> Result<Tensor> {
    update_owned_slice(x.clone(), update, starts)
}

/// The same, in place if nothing else holds the elements of `x`. A loop that fills a list so takes linear time.
pub fn update_owned_slice(x: Tensor, update: &Tensor, starts: &[i64]) -> Result<Tensor> {
    ensure!(update.rank() == x.rank() && starts.len() == x.rank(), "cannot write {update} into {x} at {starts:?}");
    let mut view = View::of(x.shape());
    for (axis, (&size, &start)) in update.shape().iter().zip(starts).enumerate() {
        let room = x.shape()[axis].checked_sub(size).with_context(|| format!("{update} is larger than {x}"))?;
        view.narrow(axis, start.clamp(0, room as i64) as isize, size, 1);
    }
    overwrite_owned(x, &view, update)
}

/// A tensor of `shape` that holds `values` at `indices` and `default` elsewhere.
pub fn sparse_to_dense(indices: &Tensor, shape: &[usize], values: &Tensor, default: &Tensor) -> Result<Tensor> {
    let indices = if indices.rank() < 2 { indices.reshaped(&[indices.len(), 1])? } else { indices.clone() };
    let values = broadcast_to(values, &indices.dims::<2>()?[..1])?;
    scatter_nd(&broadcast_to(&default.reshaped(&[])?, shape)?, &indices, &values, Combine::Replace)
}

/// Adds an axis of `depth` positions, with `on` at the one that each index names and `off` at the others.
pub fn one_hot(indices: &Tensor, depth: i64, on: &Tensor, off: &Tensor, axis: i64) -> Result<Tensor> {
    let (axis, mut shape) = (axis_index(axis, indices.rank() + 1)?, indices.shape().to_vec());
    shape.insert(axis, depth.try_into().ok().context("the depth is negative")?);
    let (count, indices) = (element_count(&shape)?, indices.to_ints()?);
    let (_, depth, inner) = split_at_axis(&shape, axis);
    let hot = (0..count).map(|at| indices[at / inner / depth * inner + at % inner] == (at / inner % depth) as i64);
    select(&Tensor::new(shape, hot.collect()), &on.reshaped(&[])?, &off.reshaped(&[])?)
}

/// Replaces the main diagonal of each matrix.
pub fn set_diagonal(x: &Tensor, diagonal: &Tensor) -> Result<Tensor> {
    let mut view = View::of(x.shape());
    let matrix = view.axes.split_off(axis_index(-2, x.rank())?);
    view.axes.push((matrix[0].0.min(matrix[1].0), matrix[0].1 + 1));
    overwrite(x, &view, diagonal)
}

/// Reverses the first `lengths[i]` positions along `axis` of slice `i` along `batch_axis`.
pub fn reverse_sequences(x: &Tensor, lengths: &Tensor, axis: i64, batch_axis: i64) -> Result<Tensor> {
    let (axis, batch_axis) = (axis_index(axis, x.rank())?, axis_index(batch_axis, x.rank())?);
    let ((_, size, step), (_, batch, batch_step)) =
        (split_at_axis(x.shape(), axis), split_at_axis(x.shape(), batch_axis));
    let lengths = lengths.to_ints()?;
    let fits = axis != batch_axis && lengths.len() == batch && lengths.iter().all(|n| (0..=size as i64).contains(n));
    ensure!(fits, "the sequence lengths do not suit {x}");
    pick_runs(x, x.shape(), 1, &|at| {
        let (index, length) = (at / step % size, lengths[at / batch_step % batch] as usize);
        if index < length { at - index * step + (length - 1 - index) * step } else { at }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_is_in_place_only_if_nothing_shares_the_tensor() {
        let write = |x: Tensor, at: i64| update_owned_slice(x, &Tensor::vector(vec![7]), &[at]).unwrap();
        let first = write(Tensor::vector(vec![0; 3]), 0);
        let second = write(first.clone(), 1);
        let place = second.bytes().as_ptr();
        let third = write(second, 2);
        assert_eq!(third.bytes().as_ptr(), place);
        assert_eq!([first, third], [vec![7, 0, 0], vec![7; 3]].map(Tensor::vector));
    }
}
