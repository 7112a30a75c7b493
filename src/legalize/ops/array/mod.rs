//! Shapes, new tensors, and ops that move elements.

mod blocks;
mod gather;
mod layout;
mod shape;
mod slice;

use crate::legalize::TfOp;

pub fn ops() -> Vec<TfOp> {
    [shape::ops, layout::ops, blocks::ops, slice::ops, gather::ops].iter().flat_map(|ops| ops()).collect()
}
