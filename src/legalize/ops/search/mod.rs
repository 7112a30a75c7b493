//! Sorting, searching, segments, scatters and diagonals.

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    Vec::new()
}
