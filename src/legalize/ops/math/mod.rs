//! Arithmetic, comparisons, special functions and reductions.

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    Vec::new()
}
