//! Operators that rearrange, join, cut and pad tensors.

use anyhow::{Context, Result, ensure};

use super::{Mirror, Semantics, check_integers, check_same_dtype, positive, semantics, tfl};
use crate::ir::{Dim, Facts, Type};
use crate::kernels::{self, edge_pairs};
use crate::tensor::{Tensor, axis_index};

/// The most parts that a tensor may be cut into.
const MAX_PARTS: usize = 1 << 20;

fn all_open(x: &Facts) -> Type {
    x.with_shape(x.shape.iter().map(|_| Dim::fresh()))
}

fn with_dim(ty: &Type, axis: usize, dim: Dim) -> Type {
    let mut ty = ty.clone();
    ty.shape[axis] = dim;
    ty
}

fn concatenated(parts: &[&Facts], axis: i32) -> Result<Type> {
    let axis = axis_index(axis.into(), parts[0].rank())?;
    parts[1..].iter().try_fold(parts[0].ty.clone(), |whole, part| {
        let mismatch = || format!("cannot concatenate {} and {} along axis {axis}", parts[0].ty, part.ty);
        let size = &whole.shape[axis] + part.shape.get(axis).with_context(mismatch)?;
        with_dim(&whole, axis, size.clone()).unify(&with_dim(part, axis, size)).ok().with_context(mismatch)
    })
}

/// The total that `edges`, of shape `[count, 2]`, adds to each axis.
fn edge_totals(edges: &Facts, count: usize) -> Result<Vec<Dim>> {
    check_integers(edges)?;
    Type::fixed(edges.dtype, &[count, 2]).unify(edges).context("the paddings have the wrong shape")?;
    Ok(edges.as_shape()?.chunks_exact(2).map(|pair| &pair[0] + &pair[1]).collect())
}

fn padded(x: &Facts, edges: &Facts) -> Result<Type> {
    Ok(x.with_shape(x.shape.iter().zip(edge_totals(edges, x.rank())?).map(|(dim, total)| dim + &total)))
}

/// `whole / parts`, which must leave nothing over.
fn share(whole: &Dim, parts: &Dim) -> Result<Dim> {
    let share = whole.floor_div(parts);
    let even = *parts != Dim::Known(0) && (&share * parts).unify(whole).is_ok();
    ensure!(even, "a size of {whole} cannot be divided by {parts}");
    Ok(share)
}

/// The block sizes of the axes from 1 on, each with its padding or cropping.
fn blocks_and_edges(x: &Facts, blocks: &Facts, edges: &Facts) -> Result<(Vec<Dim>, Vec<Dim>)> {
    let blocks = blocks.as_shape()?;
    ensure!(blocks.len() < x.rank(), "{} has too few axes for {} block sizes", x.ty, blocks.len());
    let totals = edge_totals(edges, blocks.len())?;
    Ok((blocks, totals))
}

semantics! {
    Transpose(_, [x, order]) {
        infer: match order.ints() {
            Some(order) => x.with_shape(kernels::permutation(&order, x.rank())?.iter().map(|&at| x.shape[at].clone())),
            None => all_open(x),
        },
        run: kernels::transpose(x, &kernels::permutation(&order.to_ints()?, x.rank())?)?,
    }
    Concatenation(op, parts) { infer: concatenated(parts, op.axis)?, run: kernels::concat(parts, op.axis.into())? }
    Pack(op, parts) {
        infer: {
            let mut ty = parts[1..].iter().try_fold(parts[0].ty.clone(), |ty, part| ty.unify(part))?;
            ty.shape.insert(axis_index(op.axis.into(), ty.rank() + 1)?, parts.len().into());
            ty
        },
        run: kernels::stack(parts, op.axis.into())?,
    }
    Pad(_, [x, edges]) { infer: padded(x, edges)?, run: kernels::pad(x, &edge_pairs(edges, x.rank())?, None)? }
    PadV2(_, [x, edges, value]) {
        infer: check_same_dtype(x, value).and(padded(x, edges))?,
        run: kernels::pad(x, &edge_pairs(edges, x.rank())?, Some(value))?,
    }
    MirrorPad(op, [x, edges]) {
        infer: padded(x, edges)?,
        run: kernels::mirror_pad(x, &edge_pairs(edges, x.rank())?, op.mode == Mirror::Symmetric)?,
    }
    ReverseV2(_, [x, axes]) {
        infer: kernels::axis_mask(&axes.ints().unwrap_or_default(), x.rank()).map(|_| x.ty.clone())?,
        run: kernels::reverse(x, &axes.to_ints()?)?,
    }
    SpaceToDepth(op, [x]) {
        infer: {
            let ([batch, height, width, depth], block) = (x.dims()?, Dim::from(positive(op.block_size)?));
            x.with_shape([batch.clone(), share(height, &block)?, share(width, &block)?, depth * &(&block * &block)])
        },
        run: kernels::space_to_depth(x, positive(op.block_size)?)?,
    }
    DepthToSpace(op, [x]) {
        infer: {
            let ([batch, height, width, depth], block) = (x.dims()?, Dim::from(positive(op.block_size)?));
            x.with_shape([batch.clone(), height * &block, width * &block, share(depth, &(&block * &block))?])
        },
        run: kernels::depth_to_space(x, positive(op.block_size)?)?,
    }
    SpaceToBatchNd(_, [x, blocks, edges]) {
        infer: {
            let (blocks, totals) = blocks_and_edges(x, blocks, edges)?;
            let mut ty = with_dim(x, 0, &x.shape[0] * &Dim::product(&blocks));
            for (dim, (block, total)) in ty.shape[1..].iter_mut().zip(blocks.iter().zip(&totals)) {
                *dim = share(&(&*dim + total), block)?;
            }
            ty
        },
        run: kernels::space_to_batch(x, &blocks.to_shape()?, &edge_pairs(edges, blocks.len())?)?,
    }
    BatchToSpaceNd(_, [x, blocks, crops]) {
        infer: {
            let (blocks, totals) = blocks_and_edges(x, blocks, crops)?;
            let mut ty = with_dim(x, 0, share(&x.shape[0], &Dim::product(&blocks))?);
            for (dim, (block, total)) in ty.shape[1..].iter_mut().zip(blocks.iter().zip(&totals)) {
                *dim = &(&*dim * block) - total;
            }
            ty
        },
        run: kernels::batch_to_space(x, &blocks.to_shape()?, &edge_pairs(crops, blocks.len())?)?,
    }
}

fn part_count(count: i32) -> Result<usize> {
    ensure!(positive(count)? <= MAX_PARTS, "a tensor is cut into {count} parts; the limit is {MAX_PARTS}");
    Ok(count as usize)
}

impl Semantics for tfl::Unpack {
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
        let (mut ty, count) = (inputs[0].ty.clone(), part_count(self.count)?);
        ty.shape.remove(axis_index(self.axis.into(), ty.rank())?).unify(&count.into())?;
        Ok(vec![ty; count])
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        kernels::unstack(&inputs[0], self.axis.into())
    }
}

impl Semantics for tfl::Split {
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
        let (x, count) = (inputs[1], part_count(self.count)?);
        let Some(axis) = inputs[0].int() else { return Ok(vec![all_open(x); count]) };
        let axis = axis_index(axis, x.rank())?;
        Ok(vec![with_dim(x, axis, share(&x.shape[axis], &count.into())?); count])
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        kernels::split_evenly(&inputs[1], inputs[0].to_int()?, part_count(self.count)?)
    }
}

impl Semantics for tfl::SplitV {
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
        let (x, count) = (inputs[0], part_count(self.count)?);
        inputs[1].element_count().unify(&count.into()).context("there must be one size for each part")?;
        let Some(axis) = inputs[2].int() else { return Ok((0..count).map(|_| all_open(x)).collect()) };
        let axis = axis_index(axis, x.rank())?;
        let Some(sizes) = inputs[1].ints() else {
            return Ok((0..count).map(|_| with_dim(x, axis, Dim::fresh())).collect());
        };
        let rest = sizes.iter().filter(|&&size| size != -1).fold(x.shape[axis].clone(), |rest, &size| &rest - size);
        if !sizes.contains(&-1) {
            rest.unify(&Dim::Known(0))
                .ok()
                .with_context(|| format!("cannot split axis {axis} of {} into {sizes:?}", x.ty))?;
        }
        Ok(sizes
            .iter()
            .map(|&size| with_dim(x, axis, if size == -1 { rest.clone() } else { Dim::Known(size) }))
            .collect())
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        kernels::split(&inputs[0], inputs[2].to_int()?, &inputs[1].to_ints()?)
    }
}
