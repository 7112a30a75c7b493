//! What can happen when a graph runs: the range of each value, what the graph tests for, and which sizes may be zero.
//!
//! Each analysis is one sweep, and is worked out again for a graph that has changed.

mod emptiness;
mod networks;
mod ranges;
mod watch;

pub use emptiness::Emptiness;
pub use ranges::{Cause, Range, Ranges};
pub use watch::{Watch, Watches};

use super::Op;

/// What is taken for granted about a model's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    Any,
    /// They are like the samples that a quantized model was calibrated on: finite, not empty, and away from poles.
    Calibrated,
}

impl Op {
    /// Whether each result is a long weighted sum, which means nothing once a term is infinite.
    pub fn is_layer(&self) -> bool {
        self.weighted().is_some()
            || matches!(self, Op::BatchMatMul(_) | Op::Conv3D(_) | Op::Conv3DTranspose(_) | Op::SequenceLstm(_))
    }

    pub fn is_comparison(&self) -> bool {
        matches!(
            self,
            Op::Equal(_) | Op::NotEqual(_) | Op::Less(_) | Op::LessEqual(_) | Op::Greater(_) | Op::GreaterEqual(_)
        )
    }
}
