//! Which open sizes may be zero.
//!
//! A size that follows from data may: a mask can keep no row. So may an open axis of an input, such as a cache or a list
//! of boxes, and what a slice leaves of one, unless a network runs over it. That is the batch, image or sequence of an
//! ordinary model, and it is taken to be filled unless the graph tests it for zero.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::{Inputs, networks};
use crate::ir::{Dim, Effect, Facts, Graph, Node, Op, Value};

/// Something that can make a size zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Root {
    Data,
    /// An open axis of an input, or what a slice leaves of an open axis.
    Axis(usize),
    /// A computed count, such as that of the frames of a signal. A convolution over it does not rule out zero.
    Count(usize),
}

/// Sorted. The longest kept is [`MOST_ROOTS`], so that the analysis stays linear.
type Roots = SmallVec<[Root; 2]>;
const MOST_ROOTS: usize = 16;

fn union(sets: impl IntoIterator<Item = Roots>) -> Roots {
    let mut all: Roots = sets.into_iter().flatten().collect();
    all.sort_unstable();
    all.dedup();
    all.truncate(MOST_ROOTS);
    all
}

pub struct Emptiness {
    roots: FxHashMap<Dim, Roots>,
    inputs: Inputs,
    filled: FxHashSet<Root>,
    /// Those for which the graph allows zero, whatever runs over them.
    allowed: FxHashSet<Root>,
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
    fn new(roots: FxHashMap<Dim, Roots>, inputs: Inputs, graph: &Graph) -> Self {
        Self { roots, inputs, filled: FxHashSet::default(), allowed: FxHashSet::default() }.followed_through(graph)
    }

    pub fn of_signature(graph: &Graph, inputs: Inputs) -> Self {
        let open = graph.inputs.iter().flat_map(|&input| &graph[input].shape).filter(|dim| dim.known().is_none());
        let mut roots = FxHashMap::default();
        for dim in open {
            let own = smallvec![Root::Axis(roots.len())];
            roots.entry(dim.clone()).or_insert(own);
        }
        Self::new(roots, inputs, graph)
    }

    /// For a branch, loop condition or loop body of `node`, which is in `graph`.
    pub fn inside(&self, graph: &Graph, node: &Node, inner: &Graph) -> Self {
        self.given(graph, node, inner, |dim| self.may_be_zero(dim))
    }

    fn given(&self, graph: &Graph, node: &Node, inner: &Graph, may_be_zero: impl Fn(&Dim) -> bool) -> Self {
        let arguments = if matches!(node.op, Op::While(_)) { &node.outputs[..] } else { &node.inputs[1..] };
        let mut roots = FxHashMap::default();
        for (&own, &given) in inner.inputs.iter().zip(arguments) {
            let held = held_sizes(&inner[own]).unwrap_or_default().into_iter().map(|dim| (dim, dim));
            for (own, given) in inner[own].shape.iter().zip(&graph[given].shape).chain(held) {
                roots.insert(own.clone(), Roots::from_iter(may_be_zero(given).then_some(Root::Data)));
            }
        }
        Self::new(roots, self.inputs, inner)
    }

    pub fn may_be_zero(&self, dim: &Dim) -> bool {
        let empties = |root: &Root| {
            *root == Root::Data
                || self.inputs == Inputs::Any && (!self.filled.contains(root) || self.allowed.contains(root))
        };
        match dim {
            Dim::Known(size) => *size == 0,
            Dim::Open(_) => self.roots.get(dim).is_some_and(|roots| roots.iter().any(empties)),
        }
    }

    pub fn may_be_empty(&self, facts: &Facts) -> bool {
        facts.shape.iter().any(|dim| self.may_be_zero(dim))
    }

    fn roots_of<'a>(&self, dims: impl IntoIterator<Item = &'a Dim>) -> Roots {
        union(dims.into_iter().filter_map(|dim| match dim {
            Dim::Known(size) => (*size == 0).then(|| smallvec![Root::Data]),
            Dim::Open(_) => self.roots.get(dim).cloned(),
        }))
    }

    fn followed_through(mut self, graph: &Graph) -> Self {
        // What the elements of each value follow from.
        let mut contents = vec![Roots::new(); graph.value_count()];
        let mut projected = FxHashSet::default();
        for &input in &graph.inputs {
            contents[input.index()] = self.of_contents(&graph[input]).unwrap_or(smallvec![Root::Data]);
        }
        for node in graph.nodes() {
            self.place_new_sizes(graph, node, &contents);
            let read = union(node.inputs.iter().map(|input| contents[input.index()].clone()));
            for &output in &node.outputs {
                contents[output.index()] = self.of_contents(&graph[output]).unwrap_or_else(|| match node.op {
                    Op::Shape(_) => self.roots_of(&graph[node.inputs[0]].shape),
                    _ if node.op.effect() != Effect::Pure => smallvec![Root::Data],
                    _ => read.clone(),
                });
            }
            self.note_uses(graph, node, &mut projected);
            if tests_for_zero(graph, node) {
                self.allowed.extend(read);
            }
        }
        self
    }

    /// `projected` holds the axes along which dense layers have been applied so far.
    fn note_uses(&mut self, graph: &Graph, node: &Node, projected: &mut FxHashSet<Root>) {
        let swept = self.roots_of(networks::swept_axes(graph, node));
        self.filled.extend(swept.into_iter().filter(|root| !matches!(root, Root::Count(_))));
        if let Some((keys, queries)) = networks::attention_axes(graph, node).and_then(<[Dim]>::split_last) {
            // A cache holds keys as they are, where a sequence that is attended to is projected first.
            let sequences = self.roots_of([keys]).into_iter().filter(|root| projected.contains(root));
            self.filled.extend(self.roots_of(queries).into_iter().chain(sequences));
        }
        match (&node.op, &node.inputs[..]) {
            (Op::FullyConnected(_), &[x, ..]) => projected.extend(self.roots_of(&graph[x].shape)),
            // Crops at a list of places, whose count has nothing to do with the image.
            (Op::Gather(_) | Op::GatherNd(_), &[x, places])
                if graph[x].constant.is_none() && graph[x].dtype.is_float() && graph.producer(places).is_some() =>
            {
                let own = self.roots_of(&graph[x].shape);
                let listed = self.roots_of(graph[places].shape.first());
                if !listed.iter().any(|root| own.contains(root)) {
                    self.allowed.extend(listed);
                }
            }
            _ => {}
        }
    }

    fn of_contents(&self, facts: &Facts) -> Option<Roots> {
        let open = Vec::from_iter(held_sizes(facts)?.into_iter().filter(|dim| dim.known().is_none()));
        open.iter().all(|&dim| self.roots.contains_key(dim)).then(|| self.roots_of(open))
    }

    /// Gives roots to the open sizes that first appear in the results of `node`.
    fn place_new_sizes(&mut self, graph: &Graph, node: &Node, contents: &[Roots]) {
        let is_new = |known: &Self, dim: &Dim| dim.known().is_none() && !known.roots.contains_key(dim);
        if !node.outputs.iter().flat_map(|&output| &graph[output].shape).any(|dim| is_new(self, dim)) {
            return;
        }
        let operands = node.inputs.iter().filter(|&&input| input != Value::ABSENT).flat_map(|&x| &graph[x].shape);
        let of_operands = self.roots_of(operands.clone());
        let branches = node.op.subgraphs().filter(|_| matches!(node.op, Op::If(_)));
        let branches = Vec::from_iter(branches.map(|inner| (inner, self.given(graph, node, inner, |_| false))));
        for (slot, &output) in node.outputs.iter().enumerate() {
            for (axis, dim) in graph[output].shape.iter().enumerate() {
                if !is_new(self, dim) {
                    continue;
                }
                let roots = match &node.op {
                    _ if dim.is_at_least(&Dim::ONE) => Roots::new(),
                    Op::If(_)
                        if branches
                            .iter()
                            .any(|(inner, known)| known.may_be_zero(&inner[inner.outputs[slot]].shape[axis])) =>
                    {
                        smallvec![Root::Data]
                    }
                    Op::While(op) if never_shrinks(&op.body, slot, axis) => {
                        self.roots_of([&graph[node.inputs[slot]].shape[axis]])
                    }
                    Op::If(_) => of_operands.clone(),
                    Op::While(_) => smallvec![Root::Data],
                    _ => {
                        let used_up = self.roots_of(operands.clone().filter(|dim| !graph[output].shape.contains(dim)));
                        self.of_new_size(graph, node, contents, &used_up, axis)
                    }
                };
                self.roots.insert(dim.clone(), roots);
            }
        }
    }

    /// `used_up` is for the sizes of the operands that the result lacks.
    fn of_new_size(&self, graph: &Graph, node: &Node, contents: &[Roots], used_up: &Roots, axis: usize) -> Roots {
        let op = &node.op;
        let gives_sizes = |&(at, &x): &(usize, &Value)| {
            matches!(op, Op::Range(_)) || !op.spec().is_data(at) && graph[x].dtype.is_integer()
        };
        let given = node.inputs.iter().enumerate().filter(gives_sizes).map(|(_, x)| contents[x.index()].clone());
        let all = |own: Option<Root>| union(given.clone().chain([used_up.clone(), Roots::from_iter(own)]));
        match op {
            Op::Where(_) | Op::SegmentSum(_) | Op::Custom(_) | Op::ReadVariable(_) => {
                smallvec![Root::Data]
            }
            Op::ResizeBilinear(_) | Op::ResizeNearestNeighbor(_) => Roots::new(),
            // What is new follows the cache.
            Op::Concatenation(_) => {
                let parts = node.inputs.iter().map(|&part| self.roots_of([&graph[part].shape[axis]]));
                parts.reduce(|before, next| if before.is_empty() { before } else { next }).unwrap_or_default()
            }
            Op::Reshape(_) | Op::Pad(_) | Op::PadV2(_) | Op::MirrorPad(_) | Op::SpaceToBatchNd(_) => used_up.clone(),
            Op::BatchToSpaceNd(_) | Op::TransposeConv(_) | Op::Conv3DTranspose(_) | Op::Gather(_) | Op::GatherNd(_) => {
                used_up.clone()
            }
            Op::Slice(_) | Op::StridedSlice(_) => all(Some(Root::Axis(self.roots.len()))),
            Op::Range(_) => all(Some(Root::Count(self.roots.len()))),
            _ => all(None),
        }
    }
}

/// Whether a node compares a size, or a count of elements, with 0 or 1.
fn tests_for_zero(graph: &Graph, node: &Node) -> bool {
    let is_least = |&x: &Value| matches!(graph[x].int(), Some(0 | 1));
    let is_size =
        |&x: &Value| held_sizes(&graph[x]).is_some_and(|sizes| sizes.iter().all(|size| size.is_never_negative()));
    node.op.is_comparison() && node.inputs.iter().any(is_least) && node.inputs.iter().any(is_size)
}
