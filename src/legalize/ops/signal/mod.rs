//! Fourier transforms, complex numbers, bits and random numbers.

mod bits;
mod complex;
mod fourier;
mod random;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    [fourier::ops, complex::ops, bits::ops, random::ops].iter().flat_map(|ops| ops()).collect()
}
