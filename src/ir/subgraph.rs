//! Graphs that operators run: branches, loop conditions and bodies, and initializers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{Effect, Graph, Model, Node, Op};

/// The part that a graph plays in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Signature,
    Branch,
    LoopCondition,
    LoopBody,
}

/// Cheap to clone. Two are equal only if one is a clone of the other.
#[derive(Clone)]
pub struct Subgraph {
    graph: Arc<Graph>,
    effect: Effect,
    nesting: usize,
}

impl Subgraph {
    /// The strongest effect of its nodes.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// How many levels of subgraphs there are, with this one.
    pub fn nesting(&self) -> usize {
        self.nesting
    }
}

impl From<Graph> for Subgraph {
    fn from(graph: Graph) -> Self {
        let effect = graph.nodes().iter().map(|node| node.op.effect()).max().unwrap_or(Effect::Pure);
        let inner = graph.nodes().iter().flat_map(|node| node.op.subgraphs()).map(Subgraph::nesting).max();
        Self { graph: Arc::new(graph), effect, nesting: 1 + inner.unwrap_or(0) }
    }
}

impl Default for Subgraph {
    fn default() -> Self {
        Graph::default().into()
    }
}

impl Deref for Subgraph {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }
}

impl Eq for Subgraph {}

impl Hash for Subgraph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.graph).hash(state);
    }
}

impl fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Subgraph({} nodes)", self.nodes().len())
    }
}

impl Op {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Subgraph> {
        let pair = match self {
            Op::If(op) => [Some(&op.then), Some(&op.otherwise)],
            Op::While(op) => [Some(&op.condition), Some(&op.body)],
            Op::CallOnce(op) => [Some(&op.initializer), None],
            _ => [None, None],
        };
        pair.into_iter().flatten()
    }

    /// The subgraphs that passes may replace. The initializer is not one: every signature must name the same.
    pub fn own_subgraphs(&mut self) -> Option<[(&mut Subgraph, Part); 2]> {
        match self {
            Op::If(op) => Some([(&mut op.then, Part::Branch), (&mut op.otherwise, Part::Branch)]),
            Op::While(op) => Some([(&mut op.condition, Part::LoopCondition), (&mut op.body, Part::LoopBody)]),
            _ => None,
        }
    }
}

impl Graph {
    /// Replaces each branch, loop condition and loop body of this graph's own nodes with one that computes the same.
    pub fn change_subgraphs(&mut self, mut change: impl FnMut(&Graph, Part) -> Result<Graph>) -> Result<()> {
        for op in self.ops_mut() {
            for (subgraph, part) in op.own_subgraphs().into_iter().flatten() {
                *subgraph = change(subgraph, part)?.into();
            }
        }
        Ok(())
    }

    /// This graph, and every graph that it leads to.
    pub fn with_subgraphs(&self) -> Vec<&Graph> {
        reachable(vec![self])
    }

    /// The nodes of this graph and of every graph that it leads to.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.with_subgraphs().into_iter().flat_map(Graph::nodes)
    }
}

impl Model {
    /// Replaces the graph of each signature.
    pub fn with_graphs(mut self, mut change: impl FnMut(Graph) -> Result<Graph>) -> Result<Self> {
        for signature in &mut self.signatures {
            signature.graph = change(std::mem::take(&mut signature.graph))?;
        }
        Ok(self)
    }

    /// Every graph once, starting with those of the signatures.
    pub fn graphs(&self) -> Vec<&Graph> {
        reachable(self.signatures.iter().map(|signature| &signature.graph).collect())
    }
}

fn reachable(mut found: Vec<&Graph>) -> Vec<&Graph> {
    let (mut seen, mut searched) = (FxHashSet::default(), 0);
    while let Some(&graph) = found.get(searched) {
        let subgraphs = graph.nodes().iter().flat_map(|node| node.op.subgraphs());
        found.extend(subgraphs.map(Deref::deref).filter(|&inner| seen.insert(std::ptr::from_ref(inner))));
        searched += 1;
    }
    found
}
