//! Conversions between dtypes.

use anyhow::{Result, bail};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use num_traits::AsPrimitive;
use rayon::prelude::*;

use super::{TASK_SIZE, fill_rows};
use crate::tensor::{DType, Element, Tensor, with_real_type};

/// As in C: integers wrap, floats are truncated toward zero, and a complex number gives its real part.
pub fn cast(x: &Tensor, to: DType) -> Result<Tensor> {
    match x.dtype() {
        from if from == to => Ok(x.clone()),
        DType::F16 if to == DType::F32 => convert::<f16, f32>(x, &|from, to| from.convert_to_f32_slice(to)),
        DType::BF16 if to == DType::F32 => convert::<bf16, f32>(x, &|from, to| from.convert_to_f32_slice(to)),
        DType::F32 if to == DType::F16 => convert::<f32, f16>(x, &|from, to| to.convert_from_f32_slice(from)),
        _ if x.len() > TASK_SIZE => cast_in_pieces(x, to),
        from if from.is_complex() || to.is_complex() => from_complexes(to, x.shape(), to_complexes(x)?),
        from if from.is_float() => from_floats(to, x.shape(), x.to_floats()?),
        DType::U64 if to.is_float() => from_floats(to, x.shape(), x.to_floats()?),
        _ => from_ints(to, x.shape(), x.to_ints()?),
    }
}

/// The wide copies on the way then stay in cache.
fn cast_in_pieces(x: &Tensor, to: DType) -> Result<Tensor> {
    const PIECE: usize = TASK_SIZE / 4;
    let mut out = vec![0u8; x.len() * to.width()];
    let pairs = out.par_chunks_mut(PIECE * to.width()).zip(x.pieces(PIECE));
    pairs.try_for_each(|(out, piece)| cast(&piece, to).map(|result| out.copy_from_slice(result.bytes())))?;
    Tensor::from_bytes(to, x.shape(), out)
}

fn convert<T: Element, U: Element>(x: &Tensor, slices: &(dyn Fn(&[T], &mut [U]) + Sync)) -> Result<Tensor> {
    let (values, mut out) = (x.values::<T>()?, vec![U::default(); x.len()]);
    fill_rows(&mut out, 1, &|first, piece| slices(&values[first..][..piece.len()], piece));
    Ok(Tensor::new(x.shape(), out))
}

/// A tensor of `dtype` holding `values`, cast.
pub fn from_ints(dtype: DType, shape: &[usize], values: Vec<i64>) -> Result<Tensor> {
    with_real_type!(dtype, T => Ok(Tensor::new::<T>(shape, values.into_iter().map(AsPrimitive::<T>::as_).collect())),
        _ => from_floats(dtype, shape, values.into_iter().map(|value| value as f64).collect()))
}

/// A tensor of `dtype` holding `values`, cast.
pub fn from_floats(dtype: DType, shape: &[usize], values: Vec<f64>) -> Result<Tensor> {
    let values = values.into_iter();
    if dtype.is_integer() && dtype.width() < 4 {
        return from_ints(dtype, shape, values.map(|value| value as i64).collect());
    }
    with_real_type!(dtype, T => Ok(Tensor::new::<T>(shape, values.map(AsPrimitive::<T>::as_).collect())), _ => match dtype {
        DType::Bool => Ok(Tensor::new(shape, values.map(|value| value != 0.0).collect())),
        DType::C64 | DType::C128 => from_complexes(dtype, shape, values.map(Complex64::from).collect()),
        _ => bail!("cannot make {dtype} from numbers"),
    })
}

/// A tensor of `dtype` holding `values`, cast.
pub fn from_complexes(dtype: DType, shape: &[usize], values: Vec<Complex64>) -> Result<Tensor> {
    match dtype {
        DType::C128 => Ok(Tensor::new(shape, values)),
        DType::C64 => Ok(Tensor::new(shape, values.iter().map(|z| Complex32::new(z.re as f32, z.im as f32)).collect())),
        _ => from_floats(dtype, shape, values.iter().map(|z| z.re).collect()),
    }
}

/// The elements of any tensor of numbers.
pub fn to_complexes(x: &Tensor) -> Result<Vec<Complex64>> {
    Ok(match x.dtype() {
        DType::C128 => x.values()?.into_owned(),
        DType::C64 => x.values::<Complex32>()?.iter().map(|z| Complex64::new(z.re.into(), z.im.into())).collect(),
        _ => x.to_floats()?.into_iter().map(Complex64::from).collect(),
    })
}

/// A scalar of `dtype`.
pub fn number(dtype: DType, value: f64) -> Result<Tensor> {
    from_floats(dtype, &[], vec![value])
}

/// Runs a float32 routine on a tensor of any float type, and rounds its result back to that type.
pub fn through_f32(x: &Tensor, routine: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    anyhow::ensure!(x.dtype().is_float(), "expected floats, found {x}");
    cast(&routine(&cast(x, DType::F32)?)?, x.dtype())
}
