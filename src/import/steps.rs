//! Steps: the runs of nodes that flattening a model gives.

use super::Edge;
use super::graph::passes_on;
use super::node_def::NodeDef;
use crate::ir::Name;

/// One run of one node.
#[derive(Clone)]
pub struct Step<'m> {
    pub name: Name,
    pub node: &'m NodeDef,
    /// The node's op, unless a placeholder or a `NoOp` stands in for the node.
    pub op: &'m str,
    pub inputs: Vec<Edge>,
    pub controls: Vec<Edge>,
    pub bodies: Vec<Body<'m>>,
    /// Whether it may change a variable or a table.
    pub writes: bool,
    pub acts_outside: bool,
    /// Whether something waits for it to have run.
    pub is_awaited: bool,
    /// Whether its users name several outputs whose order nothing tells.
    pub has_unknown_outputs: bool,
}

/// A graph of steps. The first ones stand for its arguments.
#[derive(Clone)]
pub struct Body<'m> {
    pub arguments: usize,
    pub steps: Vec<Step<'m>>,
    pub outputs: Vec<Edge>,
}

impl<'m> Step<'m> {
    pub fn new(name: Name, node: &'m NodeDef, inputs: Vec<Edge>) -> Self {
        Self {
            name,
            node,
            op: &node.op,
            inputs,
            controls: Vec::new(),
            bodies: Vec::new(),
            writes: false,
            acts_outside: false,
            is_awaited: false,
            has_unknown_outputs: false,
        }
    }

    /// Stands for a tensor that is given.
    pub fn placeholder(name: Name, node: &'m NodeDef) -> Self {
        Self { op: "Placeholder", ..Self::new(name, node, Vec::new()) }
    }

    /// Whether it runs its node, and is no placeholder or `NoOp` in its place.
    pub fn runs_node(&self) -> bool {
        *self.op == *self.node.op
    }
}

impl<'m> Body<'m> {
    /// Its steps after the arguments, and those of every body within.
    pub fn all_steps(&self) -> Vec<&Step<'m>> {
        let own = &self.steps[self.arguments..];
        own.iter().chain(own.iter().flat_map(|step| &step.bodies).flat_map(Body::all_steps)).collect()
    }

    /// The position of the argument that a result merely passes on.
    pub fn passed_argument(&self, result: usize) -> Option<usize> {
        Some(origin(&self.steps, *self.outputs.get(result)?).node).filter(|&step| step < self.arguments)
    }
}

/// The tensor that `edge` is a copy of.
pub fn origin(steps: &[Step], mut edge: Edge) -> Edge {
    loop {
        let step = &steps[edge.node];
        match step.inputs.get(edge.output) {
            Some(&input) if passes_on(step.op) => edge = input,
            _ => return edge,
        }
    }
}
