//! A graph that is being read from StableHLO.

use crate::import::{Edge, Graph, Node};
use crate::ir::Name;

/// The first `count` outputs of the node that `first` comes from.
pub fn outputs(first: Edge, count: usize) -> Vec<Edge> {
    (0..count).map(|output| Edge { output, ..first }).collect()
}

pub struct Draft {
    pub nodes: Vec<Node>,
    arguments: usize,
}

impl Draft {
    /// Also gives the arguments.
    pub fn new(name: &Name, arguments: usize) -> (Self, Vec<Edge>) {
        let argument = |at| Node::new(format!("{name}/argument_{at}").into(), "Placeholder", Vec::new());
        let draft = Self { nodes: (0..arguments).map(argument).collect(), arguments };
        (draft, (0..arguments).map(|node| Edge { node, output: 0 }).collect())
    }

    pub fn push(&mut self, node: Node) -> Edge {
        self.nodes.push(node);
        Edge { node: self.nodes.len() - 1, output: 0 }
    }

    /// Leaves out the nodes that the outputs do not need.
    pub fn finish(self, outputs: &[Edge]) -> Graph {
        let mut needed: Vec<bool> = (0..self.nodes.len()).map(|at| at < self.arguments).collect();
        outputs.iter().for_each(|edge| needed[edge.node] = true);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if needed[at] {
                node.inputs.iter().for_each(|edge| needed[edge.node] = true);
            }
        }
        let places: Vec<usize> =
            needed.iter().scan(0, |next, &kept| Some(std::mem::replace(next, *next + usize::from(kept)))).collect();
        let moved = |edges: &[Edge]| edges.iter().map(|edge| Edge { node: places[edge.node], ..*edge }).collect();
        let kept = self.nodes.into_iter().zip(needed).filter_map(|(node, kept)| kept.then_some(node));
        let nodes = kept.map(|node| Node { inputs: moved(&node.inputs), ..node }).collect();
        Graph { inputs: Vec::new(), nodes, outputs: moved(outputs) }
    }
}
