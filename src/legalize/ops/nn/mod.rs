//! Matrix products, convolutions, pooling, normalizations, activations and image ops.

mod activation;
mod conv;
mod einsum;
mod matmul;
mod norm;
mod pool;
mod window;

pub use window::Format;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    [matmul::ops, einsum::ops, conv::ops, pool::ops, norm::ops, activation::ops].iter().flat_map(|ops| ops()).collect()
}
