//! Fourier transforms, complex numbers, bits and random numbers.

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    Vec::new()
}
