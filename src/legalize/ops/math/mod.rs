//! Arithmetic, comparisons, special functions and reductions.

mod arithmetic;
mod logic;
mod reduce;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    [arithmetic::ops, logic::ops, reduce::ops].iter().flat_map(|ops| ops()).collect()
}
