//! Shapes, new tensors, and ops that move elements.

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    Vec::new()
}
