//! Operators on complex numbers and bits, and random ones.

use anyhow::{Context, ensure};

use super::{float_type, semantics, single_size};
use crate::ir::{Dim, Type};
use crate::kernels::{self, map_complexes, part_dtype};
use crate::tensor::DType;

semantics! {
    Real(_, [x]) { infer: x.with_dtype(part_dtype(x.dtype)?), run: map_complexes(x, |z| z.re)? }
    Imag(_, [x]) { infer: x.with_dtype(part_dtype(x.dtype)?), run: map_complexes(x, |z| z.im)? }
    ComplexAbs(_, [x]) { infer: x.with_dtype(part_dtype(x.dtype)?), run: map_complexes(x, |z| libm::hypot(z.re, z.im))? }
    Rfft2D(_, [x, lengths]) {
        infer: {
            let lengths = x.with_shape(lengths.as_shape()?);
            let [rows, columns] = lengths.dims()?;
            let ty = float_type(x)?;
            let (batch, _) = ty.shape.split_last_chunk::<2>().context("expected matrices")?;
            let matrix = [rows.clone(), &columns.floor_div(&Dim::Known(2)) + 1];
            Type::new(if x.dtype == DType::F64 { DType::C128 } else { DType::C64 }, [batch, &matrix].concat())
        },
        run: kernels::real_fourier(x, &lengths.to_shape()?)?,
    }
    Bitcast(op, [x]) {
        infer: {
            let (mut ty, from, to) = (x.with_dtype(op.to), x.dtype.width(), op.to.width());
            ty.shape.extend((to < from).then_some(Dim::from(from / to)));
            let fits = to <= from || ty.shape.pop().is_some_and(|last| last.unify(&(to / from).into()).is_ok());
            ensure!(fits && x.dtype.is_number() && op.to.is_number(), "cannot read the bits of {} as {}", x.ty, op.to);
            ty
        },
        run: kernels::bitcast(x, op.to)?,
    }
    RandomUniform(_, [shape]) {
        infer: Type::new(DType::F32, shape.as_shape()?),
        run: kernels::random_uniform(DType::F32, &shape.to_shape()?)?,
    }
    RandomStandardNormal(_, [shape]) {
        infer: Type::new(DType::F32, shape.as_shape()?),
        run: kernels::random_normal(DType::F32, &shape.to_shape()?, f64::INFINITY)?,
    }
    Multinomial(op, [logits, count]) {
        infer: Type::new(op.dtype, [float_type(logits)?.dims::<2>()?[0].clone(), single_size(count)?]),
        run: kernels::cast(&kernels::random_classes(logits, count.to_int()?)?, op.dtype)?,
    }
}
