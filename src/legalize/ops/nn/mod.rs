//! Matrix products, convolutions, pooling, normalization and images.

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    Vec::new()
}
