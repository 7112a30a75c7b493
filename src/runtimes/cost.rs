//! Estimates of the time that operators take. They choose between spellings, so that no file depends on a timing.

use crate::ir::{Dim, Graph, Node, Op, Value};

/// Reading or writing an element takes as long as this many multiplications.
const STEPS_PER_ELEMENT: f64 = 4.0;

/// Rough figures for a phone, in microseconds. Only their proportions matter.
#[derive(Clone, Copy)]
pub struct Speed {
    /// One multiplication.
    pub step: f64,
    /// Starting one operator.
    pub dispatch: f64,
    /// Passing control to the device and back.
    pub handover: f64,
    /// Moving one element to or from the device.
    pub transfer: f64,
}

impl Speed {
    pub const fn on_cpu(step: f64) -> Self {
        Self { step, dispatch: 0.1, handover: 0.0, transfer: 0.0 }
    }
}

/// An open size counts as 1.
pub fn element_count(shape: &[Dim]) -> f64 {
    shape.iter().map(|dim| dim.known().unwrap_or(1) as f64).product()
}

/// The multiplications of a node, and its memory traffic in the same unit.
pub fn steps(graph: &Graph, node: &Node) -> f64 {
    let shape = |at: usize| &graph[node.inputs[at]].shape[..];
    let part = |at: usize, axes: std::ops::Range<usize>| element_count(shape(at).get(axes).unwrap_or_default());
    let for_each_output = match &node.op {
        Op::Reshape(_) => return 0.0,
        Op::FullyConnected(_) | Op::Conv2D(_) | Op::TransposeConv(_) => part(1, 1..shape(1).len()),
        Op::DepthwiseConv2D(_) => part(1, 1..3),
        Op::Conv3D(_) => part(1, 0..4),
        Op::BatchMatMul(op) => shape(0).iter().rev().nth(op.adj_x.into()).and_then(Dim::known).unwrap_or(1) as f64,
        _ => 0.0,
    };
    let elements = |values: &[Value]| values.iter().map(|&value| element_count(&graph[value].shape)).sum::<f64>();
    let outputs = elements(&node.outputs);
    outputs * for_each_output + STEPS_PER_ELEMENT * (outputs + elements(&node.inputs).min(outputs * 64.0))
}
