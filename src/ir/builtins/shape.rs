//! Operators that read or change shapes, and ones that make new tensors.

use anyhow::{Context, Result, bail, ensure};

use super::{check_integers, check_same_dtype, semantics};
use crate::diagnostic::{Diagnostic, join};
use crate::ir::{Dim, Elements, Facts, Type, broadcast_shapes};
use crate::kernels;
use crate::tensor::{DType, Tensor, axis_index};

/// A computed size that turns out to be -1 stands for what the others leave, so it is known only where it cannot.
fn without_possible_wildcards(x: &Facts, mut sizes: Elements) -> Elements {
    let are_literal = sizes.iter().all(Option::is_some) && Dim::product(sizes.iter().flatten()) == x.element_count();
    if !are_literal && !sizes.contains(&Some(Dim::Known(-1))) {
        for size in &mut sizes {
            size.take_if(|size| size.known().is_none() && !size.is_never_negative() && !x.shape.contains(size));
        }
    }
    sizes
}

fn reshaped(x: &Facts, sizes: Elements) -> Result<Type> {
    let sizes = without_possible_wildcards(x, sizes);
    let is_left_out = |size: &Option<Dim>| matches!(size, None | Some(Dim::Known(-1)));
    let given = Dim::product(sizes.iter().filter(|size| !is_left_out(size)).flatten());
    let left_out = match sizes.iter().filter(|size| is_left_out(size)).count() {
        1 if given != Dim::Known(0) => Some(x.element_count().floor_div(&given)),
        _ => None,
    };
    let dim = |size: &Option<Dim>| if is_left_out(size) { left_out.clone() } else { size.clone() };
    let ty = x.with_shape(sizes.iter().map(|size| dim(size).unwrap_or_else(Dim::fresh)));
    let wildcards = sizes.iter().filter(|size| **size == Some(Dim::Known(-1))).count();
    let wanted = || join(sizes.iter().map(|size| size.clone().unwrap_or_else(Dim::fresh)), ",");
    ensure!(
        wildcards < 2 && ty.element_count().unify(&x.element_count()).is_ok(),
        "cannot reshape {} to [{}]",
        x.ty,
        wanted()
    );
    Ok(ty)
}

fn squeezed(x: &Facts, axes: &[i64]) -> Result<Type> {
    if axes.is_empty() && x.fixed_shape().is_none() {
        let error = Diagnostic::new(
            "open-dimension",
            format!("the rank of {} after a squeeze depends on its open sizes", x.ty),
        );
        bail!(error.help("name the axes to squeeze, or fix the input's shape with --shape"));
    }
    let mut shape = Vec::new();
    for (dim, named) in x.shape.iter().zip(kernels::axis_mask(axes, x.rank())?) {
        if named {
            dim.unify(&Dim::ONE).with_context(|| format!("cannot squeeze the axes {axes:?} of {}", x.ty))?;
        } else if !axes.is_empty() || *dim != Dim::ONE {
            shape.push(dim.clone());
        }
    }
    Ok(x.with_shape(shape))
}

fn widened(values: &[i32]) -> Vec<i64> {
    values.iter().map(|&value| value.into()).collect()
}

fn range_length(start: &Facts, limit: &Facts, delta: &Facts) -> Result<Dim> {
    if let (Some(start), Some(limit), Some(delta)) = (start.tensor(), limit.tensor(), delta.tensor()) {
        return Ok(kernels::range_length(start, limit, delta)?.into());
    }
    let element = |bound: &Facts| bound.elements().ok()?.pop()?;
    Ok(match (element(start), element(limit), element(delta)) {
        (Some(start), Some(limit), Some(Dim::Known(step @ 1..))) => {
            (&(&limit - &start) + (step - 1)).floor_div(&Dim::Known(step))
        }
        _ => Dim::fresh(),
    })
}

semantics! {
    Shape(op, [x]) {
        infer: Type::fixed(op.out_type, &[x.rank()]),
        run: kernels::from_ints(op.out_type, &[x.rank()], x.shape().iter().map(|&size| size as i64).collect())?,
    }
    Rank(_, [x]) { infer: Type::fixed(DType::I32, &[]), run: Tensor::scalar(x.rank() as i32) }
    ZerosLike(_, [x]) { infer: x.ty.clone(), run: Tensor::zeros(x.dtype(), x.shape())? }
    BroadcastArgs(_, [a, b]) {
        infer: {
            check_integers(a).and(check_same_dtype(a, b))?;
            let lengths = a.dims::<1>()?[0].known().zip(b.dims::<1>()?[0].known());
            a.with_shape([lengths.map_or_else(Dim::fresh, |(a, b)| Dim::Known(a.max(b)))])
        },
        run: {
            let shape = kernels::broadcast_shapes(&a.to_shape()?, &b.to_shape()?)?;
            kernels::from_ints(a.dtype(), &[shape.len()], shape.iter().map(|&size| size as i64).collect())?
        },
    }
    Reshape(op, [x, shape @ ..]) {
        infer: reshaped(x, match shape {
            [shape] => shape.elements()?,
            _ => op.new_shape.iter().map(|&size| Some(Dim::Known(size.into()))).collect(),
        })?,
        run: kernels::reshape(x, &shape.first().map_or_else(|| Ok(widened(&op.new_shape)), Tensor::to_ints)?)?,
    }
    ExpandDims(_, [x, axis]) {
        infer: match axis.int() {
            Some(axis) => {
                let mut ty = x.ty.clone();
                ty.shape.insert(axis_index(axis, x.rank() + 1)?, Dim::ONE);
                ty
            }
            None => x.with_shape((0..=x.rank()).map(|_| Dim::fresh())),
        },
        run: kernels::expand_dims(x, axis.to_int()?)?,
    }
    Squeeze(op, [x]) { infer: squeezed(x, &widened(&op.axes))?, run: kernels::squeeze(x, &widened(&op.axes))? }
    BroadcastTo(_, [x, shape]) {
        infer: {
            let target = x.with_shape(shape.as_shape()?);
            let fits = x.with_shape(broadcast_shapes(&x.shape, &target.shape)?).unify(&target).is_ok();
            ensure!(fits, "cannot broadcast {} to {target}", x.ty);
            target
        },
        run: kernels::broadcast_to(x, &shape.to_shape()?)?,
    }
    Fill(_, [shape, value]) {
        infer: value.dims::<0>().and(shape.as_shape()).map(|shape| value.with_shape(shape))?,
        run: kernels::broadcast_to(&value.reshaped(&[])?, &shape.to_shape()?)?,
    }
    Tile(_, [x, multiples]) {
        infer: {
            check_integers(multiples)?;
            let multiples = multiples.as_shape()?;
            ensure!(multiples.len() == x.rank(), "{} needs one multiple for each axis, not {}", x.ty, multiples.len());
            x.with_shape(x.shape.iter().zip(&multiples).map(|(dim, times)| dim * times))
        },
        run: kernels::tile(x, &multiples.to_shape()?)?,
    }
    Range(_, [start, limit, delta]) {
        infer: {
            check_same_dtype(start, limit).and(check_same_dtype(start, delta))?;
            start.with_shape([range_length(start, limit, delta)?])
        },
        run: kernels::range(start, limit, delta)?,
    }
}
