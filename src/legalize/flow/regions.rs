//! Finds the branch or loop that each node of a TensorFlow 1 graph lies in.

use anyhow::{Result, bail};
use bytes::Bytes;
use indexmap::IndexSet;

use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Dataflow, Edge, Graph, Node};

const MAX_DEPTH: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Loop(Bytes),
    /// What runs only where the predicate has this value.
    Side(Edge, bool),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Nesting {
    pub kind: Kind,
    pub parent: Region,
    depth: usize,
}

/// `None` is the graph itself.
pub type Region = Option<usize>;

pub struct Regions<'a> {
    pub graph: &'a Graph,
    known: IndexSet<Nesting>,
    /// Where each node's outputs lie. Those of a branch's Switch lie deeper, each on its own side.
    homes: Vec<Region>,
}

pub fn refusal(node: &Node, why: &str) -> anyhow::Error {
    let error =
        Diagnostic::new("unsupported-flow", format!("this `{}` is not part of a branch or loop: {why}", node.op));
    error.at_node(&node.name).help("build it with tf.cond or tf.while_loop, and cut the graph outside them").into()
}

impl<'a> Regions<'a> {
    pub fn find(graph: &'a Graph) -> Result<Self> {
        let mut regions = Self { graph, known: IndexSet::new(), homes: Vec::with_capacity(graph.nodes.len()) };
        for at in 0..graph.nodes.len() {
            let home = regions.place(at)?;
            regions.homes.push(home);
            if let Some(predicate) = regions.branch_predicate(at) {
                for side in [false, true] {
                    regions.nested(home, Kind::Side(predicate, side), &graph.nodes[at])?;
                }
            }
        }
        Ok(regions)
    }

    pub fn nesting(&self, region: usize) -> &Nesting {
        &self.known[region]
    }

    pub fn of_node(&self, node: usize) -> Region {
        self.homes[node]
    }

    pub fn of_edge(&self, edge: Edge) -> Region {
        let parent = self.homes[edge.node];
        let Some(predicate) = self.branch_predicate(edge.node) else { return parent };
        let kind = Kind::Side(predicate, edge.output != 0);
        self.known.get_index_of(&Nesting { kind, parent, depth: self.depth(parent) + 1 })
    }

    /// The region directly in the graph that holds `region`.
    pub fn outermost(&self, region: Region) -> Region {
        self.path(region).last()
    }

    /// What a node switches on, unless it is no Switch or that of a loop.
    pub fn branch_predicate(&self, node: usize) -> Option<Edge> {
        let node = Some(&self.graph.nodes[node]).filter(|node| node.dataflow() == Some(Dataflow::Switch))?;
        let predicate = self.graph.origin(*node.inputs.get(1)?);
        (self.graph.nodes[predicate.node].dataflow() != Some(Dataflow::LoopCond)).then_some(predicate)
    }

    fn depth(&self, region: Region) -> usize {
        region.map_or(0, |region| self.known[region].depth)
    }

    fn path(&self, region: Region) -> impl Iterator<Item = usize> {
        std::iter::successors(region, |&region| self.known[region].parent)
    }

    fn nested(&mut self, parent: Region, kind: Kind, node: &Node) -> Result<Region> {
        let depth = self.depth(parent) + 1;
        if depth > MAX_DEPTH {
            return Err(refusal(node, &format!("those are nested at most {MAX_DEPTH} deep")));
        }
        Ok(Some(self.known.insert_full(Nesting { kind, parent, depth }).0))
    }

    fn place(&mut self, at: usize) -> Result<Region> {
        let node = &self.graph.nodes[at];
        let earlier = node.inputs.iter().chain(&node.controls).filter(|edge| edge.node < at);
        let around: Vec<Region> = earlier.map(|&edge| self.of_edge(edge)).collect();
        let nesting = |region: &Region| region.map(|region| &self.known[region]);
        match (node.dataflow(), node.inputs.len()) {
            (None, _) | (Some(Dataflow::Switch), 2) => {}
            (Some(Dataflow::Merge), 2) if node.inputs[0].node < at && node.inputs[1].node > at => {}
            (Some(Dataflow::Merge), 2) => match [0, 1].map(|input| around.get(input).and_then(nesting)) {
                [Some(Nesting { kind: Kind::Side(a, one), parent, .. }), Some(other)]
                    if other.kind == Kind::Side(*a, !one) && other.parent == *parent =>
                {
                    return Ok(*parent);
                }
                _ => bail!(refusal(node, "its inputs do not come from the two sides of one predicate")),
            },
            (Some(kind), 1) if kind != Dataflow::Switch && node.inputs[0].node < at => {}
            _ => bail!(refusal(node, "it has the wrong inputs")),
        }
        let deepest = around.iter().copied().max_by_key(|&region| self.depth(region)).flatten();
        if !around.iter().flatten().all(|&region| self.path(deepest).any(|outer| outer == region)) {
            bail!(refusal(node, "its inputs come from different branches or loops"));
        }
        match (node.dataflow(), nesting(&deepest), node.attr("frame_name")) {
            (Some(Dataflow::Enter), _, Some(Attr::Text(frame))) => {
                self.nested(deepest, Kind::Loop(frame.clone()), node)
            }
            (Some(Dataflow::Exit), Some(Nesting { kind: Kind::Loop(_), parent, .. }), _) => Ok(*parent),
            (Some(Dataflow::Enter | Dataflow::Exit), ..) => Err(refusal(node, "it has no frame")),
            _ => Ok(deepest),
        }
    }
}
