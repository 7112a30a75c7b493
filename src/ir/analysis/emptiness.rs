//! Which open sizes may be zero.
//!
//! A size that follows from data may: a mask can keep no row. So may an open axis of an input, such as a cache or a list
//! of boxes, unless a network runs over it: a convolution, a pool, a recurrent layer or the queries of an attention. That is the
//! batch, image or sequence of an ordinary model, and it is taken to be filled unless the graph tests it for zero.

use rustc_hash::FxHashMap;

use super::Inputs;
use crate::ir::{Dim, Effect, Facts, Graph, Node, Op, Value};

/// A set of what a size follows from: a bit for each open axis of an input, and one for data.
type Roots = u64;
const DATA: Roots = 1 << 63;

pub struct Emptiness {
    roots: FxHashMap<Dim, Roots>,
    /// The roots that may make a size zero.
    emptying: Roots,
}

/// The axes of its operands that `node` runs over as a network does.
fn network_axes<'a>(graph: &'a Graph, node: &Node) -> &'a [Dim] {
    let shape = |at: usize| &graph[node.inputs[at]].shape[..];
    match node.op {
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::Conv3D(_) | Op::AveragePool2D(_) | Op::MaxPool2D(_) => shape(0),
        Op::SequenceLstm(_) => shape(0),
        Op::TransposeConv(_) | Op::Conv3DTranspose(_) => shape(2),
        Op::Softmax(_) if shape(0).len() > 2 => &shape(0)[..shape(0).len() - 1],
        _ => &[],
    }
}

/// The sizes that a small integer tensor holds, if all follow from shapes.
fn held_sizes(facts: &Facts) -> Option<Vec<&Dim>> {
    facts.tracked.as_ref()?.iter().map(Option::as_ref).collect()
}

/// Whether what a loop carries in `slot` never shrinks along `axis`.
fn never_shrinks(body: &Graph, slot: usize, axis: usize) -> bool {
    body[body.outputs[slot]].shape[axis].is_at_least(&body[body.inputs[slot]].shape[axis])
}

impl Emptiness {
    pub fn of_signature(graph: &Graph, inputs: Inputs) -> Self {
        let open = graph.inputs.iter().flat_map(|&input| &graph[input].shape).filter(|dim| dim.known().is_none());
        let roots = open.enumerate().map(|(nth, dim)| (dim.clone(), 1 << nth.min(62))).collect();
        Self { roots, emptying: if inputs == Inputs::Any { Roots::MAX } else { DATA } }.followed_through(graph)
    }

    /// For a branch, loop condition or loop body of `node`, which is in `graph`.
    pub fn inside(&self, graph: &Graph, node: &Node, inner: &Graph) -> Self {
        let arguments = if matches!(node.op, Op::While(_)) { &node.outputs[..] } else { &node.inputs[1..] };
        let mut roots = FxHashMap::default();
        for (&own, &given) in inner.inputs.iter().zip(arguments) {
            let held = held_sizes(&inner[own]).unwrap_or_default().into_iter().map(|dim| (dim, dim));
            for (own, given) in inner[own].shape.iter().zip(&graph[given].shape).chain(held) {
                roots.insert(own.clone(), if self.may_be_zero(given) { DATA } else { 0 });
            }
        }
        Self { roots, emptying: DATA }.followed_through(inner)
    }

    pub fn may_be_zero(&self, dim: &Dim) -> bool {
        self.roots_of(dim).unwrap_or(0) & self.emptying != 0
    }

    pub fn may_be_empty(&self, facts: &Facts) -> bool {
        facts.shape.iter().any(|dim| self.may_be_zero(dim))
    }

    fn roots_of(&self, dim: &Dim) -> Option<Roots> {
        match dim {
            Dim::Known(size) => Some(if *size == 0 { DATA } else { 0 }),
            Dim::Open(_) => self.roots.get(dim).copied(),
        }
    }

    fn roots_of_all<'a>(&self, dims: impl IntoIterator<Item = &'a Dim>) -> Roots {
        dims.into_iter().fold(0, |all, dim| all | self.roots_of(dim).unwrap_or(0))
    }

    fn followed_through(mut self, graph: &Graph) -> Self {
        // What the elements of each value follow from.
        let mut contents: Vec<Roots> = vec![0; graph.value_count()];
        let mut filled = 0;
        let mut tested = DATA;
        for &input in &graph.inputs {
            contents[input.index()] = self.of_contents(&graph[input]).unwrap_or(DATA);
        }
        for node in graph.nodes() {
            let read = node.inputs.iter().fold(0, |all, input| all | contents[input.index()]);
            for (slot, &output) in node.outputs.iter().enumerate() {
                for (axis, dim) in graph[output].shape.iter().enumerate() {
                    if self.roots_of(dim).is_none() {
                        let is_positive = dim.is_at_least(&Dim::ONE);
                        let roots = if is_positive { 0 } else { self.of_new_size(graph, node, &contents, slot, axis) };
                        self.roots.insert(dim.clone(), roots);
                    }
                }
                contents[output.index()] = self.of_contents(&graph[output]).unwrap_or_else(|| match node.op {
                    Op::Shape(_) => self.roots_of_all(&graph[node.inputs[0]].shape),
                    _ if node.op.effect() != Effect::Pure => DATA,
                    _ => read,
                });
            }
            filled |= self.roots_of_all(network_axes(graph, node));
            if node.op.subgraphs().flat_map(|inner| inner.all_nodes()).any(|node| node.op.is_layer()) {
                filled |= self.roots_of_all(node.inputs.iter().flat_map(|&input| &graph[input].shape));
            }
            let is_least = |&x: &Value| matches!(graph[x].int(), Some(0 | 1));
            if node.op.is_comparison() && read & DATA == 0 && node.inputs.iter().any(is_least) {
                tested |= read;
            }
        }
        self.emptying &= tested | !filled;
        self
    }

    fn of_contents(&self, facts: &Facts) -> Option<Roots> {
        let roots = |dim: &Dim| if dim.known().is_some() { Some(0) } else { self.roots_of(dim) };
        held_sizes(facts)?.into_iter().try_fold(0, |all, dim| Some(all | roots(dim)?))
    }

    /// For a size that first appears along `axis` of output number `slot`.
    fn of_new_size(&self, graph: &Graph, node: &Node, contents: &[Roots], slot: usize, axis: usize) -> Roots {
        let result = &graph[node.outputs[slot]].shape;
        let operands = node.inputs.iter().filter(|&&input| input != Value::ABSENT);
        let used_up = self.roots_of_all(operands.flat_map(|&x| &graph[x].shape).filter(|dim| !result.contains(dim)));
        let along = |x: Value| self.roots_of_all([&graph[x].shape[axis]]);
        match &node.op {
            Op::Where(_) | Op::SegmentSum(_) | Op::Custom(_) | Op::ReadVariable(_) => DATA,
            Op::ResizeBilinear(_) | Op::ResizeNearestNeighbor(_) => 0,
            // What is new follows the cache.
            Op::Concatenation(_) => {
                node.inputs.iter().map(|&part| along(part)).reduce(|a, b| if a == 0 { 0 } else { b }).unwrap_or(0)
            }
            Op::While(op) if never_shrinks(&op.body, slot, axis) => along(node.inputs[slot]),
            Op::While(_) => DATA,
            Op::If(_) => {
                let selects = |node: &Node| matches!(node.op, Op::Where(_) | Op::Range(_) | Op::While(_));
                let gives_none = |branch: &Graph| branch[branch.outputs[slot]].shape[axis] == Dim::Known(0);
                let may = node.op.subgraphs().any(|branch| gives_none(branch) || branch.all_nodes().any(selects));
                if may { DATA } else { used_up }
            }
            Op::Reshape(_) | Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_) | Op::SpaceToBatchNd(_) => used_up,
            Op::BatchToSpaceNd(_) | Op::TransposeConv(_) | Op::Conv3DTranspose(_) | Op::Gather(_) | Op::GatherNd(_) => {
                used_up
            }
            op => {
                let gives_sizes = |&(at, &x): &(usize, &Value)| {
                    matches!(op, Op::Range(_)) || !op.spec().is_data(at) && graph[x].dtype.is_integer()
                };
                node.inputs
                    .iter()
                    .enumerate()
                    .filter(gives_sizes)
                    .fold(used_up, |all, (_, x)| all | contents[x.index()])
            }
        }
    }
}
