//! Lets patterns search the graph that is being rewritten, and holds the checks that several rules share.

use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{Place, Subject};
use crate::ir::{Dim, Graph, Node, Value};

impl Subject for Rewriter<'_> {
    fn graph(&self) -> &Graph {
        self
    }

    fn is_sole(&self, value: Value) -> bool {
        self.sole_producer(value).is_some()
    }
}

impl<'a> From<&Site<'a>> for Place<'a> {
    fn from(site: &Site<'a>) -> Self {
        Place::operator(site.op, site.inputs, site.output)
    }
}

/// `inputs` with one of them replaced.
pub fn replacing(inputs: &[Value], at: usize, value: Value) -> Vec<Value> {
    let mut inputs = inputs.to_vec();
    inputs[at] = value;
    inputs
}

impl Rewriter<'_> {
    /// Whether the two surely have one shape. Sizes that are merely compatible could still broadcast.
    pub fn same_shape(&self, a: Value, b: Value) -> bool {
        self[a].shape == self[b].shape
    }

    pub fn is_last_axis(&self, axis: Value, x: Value) -> bool {
        self[axis].int().is_some_and(|axis| axis == -1 || axis == self[x].rank() as i64 - 1)
    }

    /// A copy of the operator that a pattern named, to be changed and emitted again.
    pub fn copy_of(&self, value: Value) -> Option<Node> {
        self.producer(value).cloned()
    }

    /// The finite values that a float32 constant takes along the last `channels` elements of `x`, if it varies
    /// nowhere else and does not widen `x`. A constant of one element gives one value.
    pub fn channel_values(&self, constant: Value, x: Value, channels: usize) -> Option<Vec<f32>> {
        let (contents, shape) = (self[constant].constant.as_ref()?, &self[x].shape);
        if contents.shape().len() > shape.len() || contents.len() > channels {
            return None;
        }
        let mut trailing = Vec::new();
        while contents.len() > 1 && trailing.iter().product::<usize>() < channels {
            trailing.insert(0, shape.iter().rev().nth(trailing.len()).and_then(Dim::known)? as usize);
        }
        let own = contents.shape();
        let inner = contents.tensor().reshaped(&own[own.len().saturating_sub(trailing.len())..]).ok()?;
        let values = crate::kernels::broadcast_to(&inner, &trailing).ok()?.values::<f32>().ok()?.into_owned();
        ((contents.len() == 1 || values.len() == channels) && values.iter().all(|value| value.is_finite()))
            .then_some(values)
    }
}
