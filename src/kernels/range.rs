//! Evenly spaced values.

use anyhow::{Result, ensure};

use super::{from_floats, from_ints};
use crate::tensor::{DType, Tensor, element_count};

/// How many values [`range`] gives. A float32 count is worked out in float32, whose rounding decides it.
pub fn range_length(start: &Tensor, limit: &Tensor, delta: &Tensor) -> Result<usize> {
    let (from, to, step) = (start.to_float()?, limit.to_float()?, delta.to_float()?);
    ensure!(step != 0.0 && (to - from) * step >= 0.0, "a range cannot go from {from} to {to} in steps of {step}");
    let count = match start.dtype() {
        DType::F32 => ((to as f32 - from as f32) / step as f32).abs().ceil() as usize,
        dtype if dtype.is_float() => ((to - from) / step).abs().ceil() as usize,
        _ => limit.to_int()?.abs_diff(start.to_int()?).div_ceil(delta.to_int()?.unsigned_abs()) as usize,
    };
    element_count(&[count])
}

/// The values from `start` up to but not including `limit`.
pub fn range(start: &Tensor, limit: &Tensor, delta: &Tensor) -> Result<Tensor> {
    let count = range_length(start, limit, delta)?;
    if start.dtype().is_float() {
        let (from, step) = (start.to_float()?, delta.to_float()?);
        return from_floats(start.dtype(), &[count], (0..count).map(|at| from + at as f64 * step).collect());
    }
    let (from, step) = (start.to_int()?, delta.to_int()?);
    from_ints(start.dtype(), &[count], (0..count as i64).map(|at| from.wrapping_add(at.wrapping_mul(step))).collect())
}
