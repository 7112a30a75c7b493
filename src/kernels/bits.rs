//! Routines that treat elements as bit patterns.

use anyhow::{Result, ensure};

use super::zip_ints;
use crate::tensor::{DType, Tensor};

/// The same bytes as another dtype. A narrower one adds a last axis, and a wider one uses it up.
pub fn bitcast(x: &Tensor, to: DType) -> Result<Tensor> {
    ensure!(x.dtype().is_number() && to.is_number(), "cannot read the bits of {x} as {to}");
    let (mut shape, width) = (x.shape().to_vec(), x.dtype().width());
    if to.width() < width {
        shape.push(width / to.width());
    } else if to.width() > width {
        ensure!(shape.pop() == Some(to.width() / width), "the last axis of {x} does not make one {to}");
    }
    Tensor::from_bytes(to, &shape, x.bytes().clone())
}

/// Shifts by `counts`, which are first limited to the width of the type. A right shift keeps the sign.
pub fn shift(x: &Tensor, counts: &Tensor, left: bool) -> Result<Tensor> {
    let most = 8 * x.dtype().width() as i128 - 1;
    zip_ints(x, counts, &|x, count| Some(if left { x << count.clamp(0, most) } else { x >> count.clamp(0, most) }))
}
