//! Routines that move elements without looking at them.

use anyhow::{Context, Result, bail, ensure};

use super::{View, broadcast_shapes, fill_rows, gather, slice, split_at_axis};
use crate::tensor::{Tensor, axis_index, element_count, shape_from};

/// Checks that `order` names each axis once.
pub fn permutation(order: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<usize> = order.iter().map(|&axis| axis_index(axis, rank)).collect::<Result<_>>()?;
    ensure!(
        axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
        "{order:?} is not a permutation of {rank} axes"
    );
    Ok(axes)
}

/// The permutation that undoes `order`.
pub fn inverse_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, &axis)| inverse[axis] = at);
    inverse
}

pub fn transpose(x: &Tensor, order: &[usize]) -> Result<Tensor> {
    ensure!(order.len() == x.rank(), "expected a tensor of rank {}, found {x}", order.len());
    let view = View::of(x.shape()).permuted(order);
    view.collect(x, &view.shape())
}

/// One of the sizes may be -1, which stands for whatever is left.
pub fn reshape(x: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    let mut sizes = sizes.to_vec();
    if let Some(open) = sizes.iter().position(|&size| size == -1) {
        // Beside a size of 0, the other sizes still determine the open one.
        let beside_zero = sizes.contains(&0);
        let counted = |size: &i64| *size != -1 && !(beside_zero && *size == 0);
        let rest = sizes.iter().copied().filter(counted).fold(1, i64::saturating_mul);
        sizes[open] = x.shape().iter().map(|&size| size as i64).filter(counted).product::<i64>() / rest;
    }
    x.reshaped(&shape_from(&sizes)?)
}

pub fn expand_dims(x: &Tensor, axis: i64) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    shape.insert(axis_index(axis, x.rank() + 1)?, 1);
    x.reshaped(&shape)
}

/// With no axes, drops every axis of size 1.
pub fn squeeze(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    let named = axis_mask(axes, x.rank())?;
    let kept = x.shape().iter().zip(named).filter(|&(&size, named)| if axes.is_empty() { size != 1 } else { !named });
    x.reshaped(&kept.map(|(&size, _)| size).collect::<Vec<_>>())
}

/// For each axis, whether `axes` names it.
pub fn axis_mask(axes: &[i64], rank: usize) -> Result<Vec<bool>> {
    let mut mask = vec![false; rank];
    for &axis in axes {
        mask[axis_index(axis, rank)?] = true;
    }
    Ok(mask)
}

pub fn broadcast_to(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    ensure!(broadcast_shapes(x.shape(), shape)? == shape, "cannot broadcast {x} to {shape:?}");
    View::broadcast(x.shape(), shape).collect(x, shape)
}

pub fn tile(x: &Tensor, multiples: &[usize]) -> Result<Tensor> {
    ensure!(multiples.len() == x.rank(), "{x} needs one multiple for each axis, not {multiples:?}");
    let axes = View::of(x.shape()).axes.into_iter().zip(multiples).flat_map(|(axis, &times)| [(times, 0), axis]);
    let shape: Vec<usize> = x.shape().iter().zip(multiples).map(|(size, times)| size * times).collect();
    View { offset: 0, axes: axes.collect() }.collect(x, &shape)
}

pub fn reverse(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    let mut view = View::of(x.shape());
    for (axis, _) in axis_mask(axes, x.rank())?.into_iter().enumerate().filter(|(_, named)| *named) {
        view.narrow(axis, x.shape()[axis] as isize - 1, x.shape()[axis], -1);
    }
    view.collect(x, x.shape())
}

/// The shape of a concatenation, and its axis counted from the front.
fn joined_shape(parts: &[Tensor], axis: i64) -> Result<(Vec<usize>, usize)> {
    let first = parts.first().context("there is nothing to concatenate")?;
    let axis = axis_index(axis, first.rank())?;
    let mut shape = first.shape().to_vec();
    for part in &parts[1..] {
        let agrees = |at: usize| at == axis || part.shape()[at] == shape[at];
        ensure!(
            part.dtype() == first.dtype() && part.rank() == first.rank() && (0..part.rank()).all(agrees),
            "cannot concatenate {first} and {part} along axis {axis}"
        );
        shape[axis] += part.shape()[axis];
    }
    element_count(&shape).map(|_| (shape, axis))
}

/// Concatenates along the first axis, in place if nothing else holds the elements of the first part. A loop that pushes
/// onto a list so takes linear time.
pub fn append(mut parts: Vec<Tensor>) -> Result<Tensor> {
    let (shape, _) = joined_shape(&parts, 0)?;
    let dtype = parts[0].dtype();
    let start = parts.remove(0).bytes().clone();
    let mut bytes = Vec::from(start);
    parts.iter().for_each(|part| bytes.extend_from_slice(part.bytes()));
    Tensor::from_bytes(dtype, &shape, bytes)
}

pub fn concat(parts: &[Tensor], axis: i64) -> Result<Tensor> {
    let (shape, axis) = joined_shape(parts, axis)?;
    let first = &parts[0];
    let mut out = vec![0u8; element_count(&shape)? * first.dtype().width()];
    let (_, size, inner) = split_at_axis(&shape, axis);
    let step = inner * first.dtype().width();
    fill_rows(&mut out, size * step, &|first_row, rows| {
        for (row, mut line) in (first_row..).zip(rows.chunks_exact_mut(size * step)) {
            for part in parts {
                let len = part.shape()[axis] * step;
                let (head, rest) = line.split_at_mut(len);
                head.copy_from_slice(&part.bytes()[row * len..][..len]);
                line = rest;
            }
        }
    });
    Tensor::from_bytes(first.dtype(), &shape, out)
}

pub fn stack(parts: &[Tensor], axis: i64) -> Result<Tensor> {
    concat(&parts.iter().map(|part| expand_dims(part, axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// One of the sizes may be -1, which stands for whatever is left.
pub fn split(x: &Tensor, axis: i64, sizes: &[i64]) -> Result<Vec<Tensor>> {
    let axis = axis_index(axis, x.rank())?;
    let left = sizes.iter().fold(x.shape()[axis] as i64, |left, &size| left.saturating_sub(size.max(0)));
    let sizes: Vec<i64> = sizes.iter().map(|&size| if size == -1 { left } else { size }).collect();
    let fits = left >= 0 && sizes.iter().all(|&size| size >= 0) && sizes.iter().sum::<i64>() == x.shape()[axis] as i64;
    ensure!(fits, "cannot split axis {axis} of {x} into {sizes:?}");
    let mut start = 0;
    let part = |&size: &i64| {
        let mut view = View::of(x.shape());
        view.narrow(axis, start, size as usize, 1);
        start += size as isize;
        view.collect(x, &view.shape())
    };
    sizes.iter().map(part).collect()
}

pub fn split_evenly(x: &Tensor, axis: i64, count: usize) -> Result<Vec<Tensor>> {
    let size = x.shape()[axis_index(axis, x.rank())?].checked_div(count).context("cannot split into no parts")?;
    split(x, axis, &vec![size as i64; count])
}

pub fn unstack(x: &Tensor, axis: i64) -> Result<Vec<Tensor>> {
    let count = x.shape()[axis_index(axis, x.rank())?];
    split(x, axis, &vec![1; count])?.iter().map(|part| squeeze(part, &[axis])).collect()
}

/// The amounts before and after each of `rank` axes, from a `[rank, 2]` tensor.
pub fn edge_pairs(edges: &Tensor, rank: usize) -> Result<Vec<[usize; 2]>> {
    ensure!(edges.shape() == [rank, 2], "expected paddings of shape [{rank}, 2], found {edges}");
    let amounts: Option<Vec<u32>> = edges.to_ints()?.into_iter().map(|amount| amount.try_into().ok()).collect();
    let amounts = amounts.with_context(|| format!("the paddings {edges:?} are out of range"))?;
    Ok(amounts.chunks_exact(2).map(|pair| [pair[0] as usize, pair[1] as usize]).collect())
}

/// Pads with `value`, or with zeros.
pub fn pad(x: &Tensor, edges: &[[usize; 2]], value: Option<&Tensor>) -> Result<Tensor> {
    let shape: Vec<usize> = x.shape().iter().zip(edges).map(|(size, [before, after])| before + size + after).collect();
    let (count, width) = (element_count(&shape)?, x.dtype().width());
    let mut out = match value {
        None => vec![0; count * width],
        Some(value) if value.len() == 1 && value.dtype() == x.dtype() => value.bytes().repeat(count),
        Some(value) => bail!("cannot pad {x} with {value}"),
    };
    let mut inside = View::of(&shape);
    (0..x.rank()).for_each(|axis| inside.narrow(axis, edges[axis][0] as isize, x.shape()[axis], 1));
    inside.overwrite(&mut out, x);
    Tensor::from_bytes(x.dtype(), &shape, out)
}

/// Pads with the tensor's mirror image, which includes the border itself if `symmetric`.
pub fn mirror_pad(x: &Tensor, edges: &[[usize; 2]], symmetric: bool) -> Result<Tensor> {
    let mut result = x.clone();
    for (axis, &[before, after]) in edges.iter().enumerate().filter(|(_, pair)| **pair != [0, 0]) {
        let (size, skip) = (x.shape()[axis] as i64, i64::from(!symmetric));
        ensure!(before.max(after) as i64 <= size - skip, "axis {axis} of {x} is too short to mirror {edges:?}");
        let front = (0..before as i64).rev().map(|at| at + skip);
        let back = (0..after as i64).map(|at| size - 1 - skip - at);
        result = gather(&result, &Tensor::vector(front.chain(0..size).chain(back).collect()), axis as i64, 0)?;
    }
    Ok(result)
}

/// Moves `block` by `block` squares of an NHWC image into its channels.
pub fn space_to_depth(x: &Tensor, block: usize) -> Result<Tensor> {
    let [batch, height, width, channels] = x.dims()?;
    ensure!(block > 0, "the block size must be positive");
    let squares = x.reshaped(&[batch, height / block, block, width / block, block, channels])?;
    transpose(&squares, &[0, 1, 3, 2, 4, 5])?.reshaped(&[
        batch,
        height / block,
        width / block,
        block * block * channels,
    ])
}

pub fn depth_to_space(x: &Tensor, block: usize) -> Result<Tensor> {
    let [batch, height, width, depth] = x.dims()?;
    let channels = depth.checked_div(block.saturating_mul(block)).context("the block size must be positive")?;
    let squares = x.reshaped(&[batch, height, width, block, block, channels])?;
    transpose(&squares, &[0, 1, 3, 2, 4, 5])?.reshaped(&[batch, height * block, width * block, channels])
}

/// Where the axes of `[batch, size0, block0, size1, block1, .., rest]` go to put the blocks first.
fn blocks_first(spatial: usize) -> Vec<usize> {
    let (blocks, sizes) = ((0..spatial).map(|at| 2 + 2 * at), (0..spatial).map(|at| 1 + 2 * at));
    blocks.chain([0]).chain(sizes).chain([1 + 2 * spatial]).collect()
}

fn check_blocks(x: &Tensor, blocks: &[usize]) -> Result<()> {
    ensure!(blocks.len() < x.rank() && !blocks.contains(&0), "cannot cut {x} into blocks of {blocks:?}");
    Ok(())
}

pub fn space_to_batch(x: &Tensor, blocks: &[usize], edges: &[[usize; 2]]) -> Result<Tensor> {
    check_blocks(x, blocks)?;
    let mut all_edges = vec![[0, 0]; x.rank()];
    all_edges[1..=blocks.len()].copy_from_slice(edges);
    let padded = pad(x, &all_edges, None)?;
    let (mut shape, mut cut) = (padded.shape().to_vec(), vec![x.shape()[0]]);
    for (at, &block) in blocks.iter().enumerate() {
        (shape[0], shape[at + 1]) = (shape[0] * block, shape[at + 1] / block);
        cut.extend([shape[at + 1], block]);
    }
    cut.push(shape[blocks.len() + 1..].iter().product());
    transpose(&padded.reshaped(&cut)?, &blocks_first(blocks.len()))?.reshaped(&shape)
}

pub fn batch_to_space(x: &Tensor, blocks: &[usize], crops: &[[usize; 2]]) -> Result<Tensor> {
    check_blocks(x, blocks)?;
    let mut shape = x.shape().to_vec();
    shape[0] /= blocks.iter().product::<usize>();
    let cut = [blocks, &shape[..=blocks.len()], &[shape[blocks.len() + 1..].iter().product()]].concat();
    let (mut begin, mut sizes) = (vec![0; x.rank()], vec![-1; x.rank()]);
    for (axis, (block, [before, after])) in (1..).zip(blocks.iter().zip(crops)) {
        shape[axis] *= block;
        let kept = shape[axis].checked_sub(before + after).context("the crops are larger than the tensor")?;
        (begin[axis], sizes[axis]) = (*before as i64, kept as i64);
    }
    let whole = transpose(&x.reshaped(&cut)?, &inverse_permutation(&blocks_first(blocks.len())))?;
    slice(&whole.reshaped(&shape)?, &begin, &sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_leaves_a_shared_tensor_as_it_is() {
        let start = Tensor::new([1, 2], vec![1, 2]);
        let row = Tensor::new([1, 2], vec![3, 4]);
        let longer = append(vec![start.clone(), row.clone()]).unwrap();
        assert_eq!(append(vec![longer, row]).unwrap(), Tensor::new([3, 2], vec![1, 2, 3, 4, 3, 4]));
        assert_eq!(start, Tensor::new([1, 2], vec![1, 2]));
        assert!(append(vec![start, Tensor::new([1, 1], vec![5])]).is_err());
    }
}
