//! Arithmetic, comparisons, special functions and reductions.

mod arithmetic;
mod logic;
mod reduce;
mod special;

pub use special::log1p_near_zero;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    [arithmetic::ops, special::ops, logic::ops, reduce::ops].iter().flat_map(|ops| ops()).collect()
}
