//! Matrix products, convolutions, pooling, normalizations, activations and image ops.

mod activation;
mod cells;
mod colour;
mod conv;
mod einsum;
mod fused;
mod matmul;
mod norm;
mod patches;
mod pool;
mod quantize;
mod resize;
mod transposed;
mod warp;
mod window;

pub use window::Format;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    let layers = [matmul::ops, einsum::ops, conv::ops, transposed::ops, pool::ops, norm::ops, activation::ops];
    let images = [patches::ops, resize::ops, warp::ops, colour::ops];
    let others = [cells::ops, fused::ops, quantize::ops];
    layers.into_iter().chain(images).chain(others).flat_map(|ops| ops()).collect()
}
