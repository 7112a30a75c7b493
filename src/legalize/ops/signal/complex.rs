//! Complex numbers and their parts.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Op, Value, tfl};
use crate::kernels::{self, map_complexes};
use crate::legalize::TfOp;
use crate::tensor::{DType, Tensor};

/// The real and imaginary parts. Numbers that were just put together from parts give those.
pub fn parts(b: &mut Builder, z: Value) -> Result<[Value; 2]> {
    let source = |value: Value| b.producer(value).map(|node| (&node.op, &node.inputs[..]));
    let part_dtype = kernels::part_dtype(b[z].dtype)?;
    if let Some((Op::Bitcast(_), &[pairs])) = source(z)
        && let Some((Op::Pack(pack), &[real, imaginary])) = source(pairs)
        && (pack.axis == b[z].rank() as i32 && b[real].dtype == part_dtype)
    {
        return Ok([real, imaginary]);
    }
    Ok([b.emit(tfl::Real {}, [z])?, b.emit(tfl::Imag {}, [z])?])
}

fn eval_complex([real, imaginary]: &[Tensor; 2]) -> Result<Tensor> {
    ensure!(real.dtype().is_float(), "expected floats, found {real}");
    let [re, im] = [kernels::cast(real, DType::F64)?, kernels::cast(imaginary, DType::F64)?];
    let dtype = if real.dtype() == DType::F64 { DType::C128 } else { DType::C64 };
    kernels::cast(&kernels::zip(&re, &im, num_complex::Complex64::new)?, dtype)
}

fn lower_complex(b: &mut Builder, mut parts: [Value; 2]) -> Result<Value> {
    b.require_floats(parts[0], "real part")?;
    if b[parts[0]].shape != b[parts[1]].shape {
        let shapes = [b.shape_of(parts[0])?, b.shape_of(parts[1])?];
        let shape = b.emit(tfl::BroadcastArgs {}, shapes)?;
        parts = [b.emit(tfl::BroadcastTo {}, [parts[0], shape])?, b.emit(tfl::BroadcastTo {}, [parts[1], shape])?];
    }
    b.complex(parts[0], parts[1])
}

fn eval_conjugate(z: &Tensor) -> Result<Tensor> {
    if !z.dtype().is_complex() {
        return Ok(z.clone());
    }
    kernels::from_complexes(z.dtype(), z.shape(), kernels::to_complexes(z)?.iter().map(|z| z.conj()).collect())
}

fn lower_conjugate(b: &mut Builder, z: Value) -> Result<Value> {
    if !b[z].dtype.is_complex() {
        return Ok(z);
    }
    let [real, imaginary] = parts(b, z)?;
    let negated = b.emit(tfl::Neg {}, [imaginary])?;
    b.complex(real, negated)
}

fn lower_angle(b: &mut Builder, [z]: [Value; 1]) -> Result<Value> {
    let [real, imaginary] = parts(b, z)?;
    b.emit(tfl::Atan2 {}, [imaginary, real])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::plain("Complex", eval_complex, lower_complex),
        TfOp::plain("Real", |[z]| map_complexes(z, |z| z.re), |b, [z]| Ok(parts(b, z)?[0])),
        TfOp::plain("Imag", |[z]| map_complexes(z, |z| z.im), |b, [z]| Ok(parts(b, z)?[1])),
        TfOp::plain(
            "ComplexAbs",
            |[z]| map_complexes(z, |z| libm::hypot(z.re, z.im)),
            |b, z| b.emit(tfl::ComplexAbs {}, z),
        ),
        TfOp::plain("Angle", |[z]| map_complexes(z, |z| libm::atan2(z.im, z.re)), lower_angle),
        TfOp::plain("Conj", |[z]| eval_conjugate(z), |b, [z]| lower_conjugate(b, z)),
        TfOp::plain(
            "ConjugateTranspose",
            |[z, order]| kernels::transpose(&eval_conjugate(z)?, &kernels::permutation(&order.to_ints()?, z.rank())?),
            |b, [z, order]| lower_conjugate(b, z).and_then(|z| b.emit(tfl::Transpose {}, [z, order])),
        ),
    ]
}
