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
    /// What runs only where a Switch takes this output.
    Side(Choice, usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Choice {
    pub predicate: Edge,
    /// See [`Node::ways`].
    pub ways: Option<usize>,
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
            if let Some(choice) = regions.choice(at) {
                for side in 0..choice.ways.unwrap_or(2) {
                    regions.nested(home, Kind::Side(choice, side), &graph.nodes[at])?;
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
        let Some(choice) = self.choice(edge.node) else { return parent };
        let kind = Kind::Side(choice, edge.output);
        self.known.get_index_of(&Nesting { kind, parent, depth: self.depth(parent) + 1 })
    }

    /// The region directly in the graph that holds `region`.
    pub fn outermost(&self, region: Region) -> Region {
        self.path(region).last()
    }

    /// What a node switches on, unless it is no Switch or that of a loop.
    pub fn choice(&self, node: usize) -> Option<Choice> {
        let node = Some(&self.graph.nodes[node]).filter(|node| node.dataflow() == Some(Dataflow::Switch))?;
        let predicate = self.graph.origin(*node.inputs.get(1)?);
        (self.graph.nodes[predicate.node].dataflow() != Some(Dataflow::LoopCond))
            .then_some(Choice { predicate, ways: node.ways() })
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

    /// The region that holds `sides`, if they are all the sides of one choice.
    fn joined(&self, sides: &[Region]) -> Option<Region> {
        let Nesting { kind: Kind::Side(choice, _), parent, depth } = self.known[(*sides.first()?)?] else {
            return None;
        };
        let side = |side| self.known.get_index_of(&Nesting { kind: Kind::Side(choice, side), parent, depth });
        let has_all = (0..sides.len()).all(|at| sides.contains(&side(at)));
        (sides.len() == choice.ways.unwrap_or(2) && has_all).then_some(parent)
    }

    fn place(&mut self, at: usize) -> Result<Region> {
        let node = &self.graph.nodes[at];
        let earlier = node.inputs.iter().chain(&node.controls).filter(|edge| edge.node < at);
        let around: Vec<Region> = earlier.map(|&edge| self.of_edge(edge)).collect();
        let nesting = |region: &Region| region.map(|region| &self.known[region]);
        match (node.dataflow(), node.inputs.len()) {
            (None, _) | (Some(Dataflow::Switch), 2) => {}
            (Some(Dataflow::Merge), 2) if node.inputs[0].node < at && node.inputs[1].node > at => {}
            (Some(Dataflow::Merge), count)
                if let Some(parent) = around.get(..count).and_then(|all| self.joined(all)) =>
            {
                return Ok(parent);
            }
            (Some(Dataflow::Merge), 2..) => {
                bail!(refusal(node, "its inputs do not come from the sides of one predicate"))
            }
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
