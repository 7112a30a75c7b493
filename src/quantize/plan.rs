//! Decides, from the outputs backward, which operators can run on integers and which grid suits each tensor.

use rayon::prelude::*;

use super::grid::Grid;
use super::statistics::Seen;
use super::{Options, Reason, obstacles};
use crate::ir::{Class, Graph, Node, Op, Scales, Value};
use crate::runtimes::{Fault, Target};
use crate::tensor::DType;

pub struct Plan<'a> {
    pub target: &'a Target,
    pub dtype: DType,
    /// Empty without calibration.
    seen: Vec<Seen>,
    /// For each node, why it cannot run on integers.
    pub obstacles: Vec<Option<Reason>>,
    /// For each value, the grid that it should have unless its producer dictates one.
    grids: Vec<Option<Grid>>,
    /// For each value, whether something will want it as integers.
    wanted: Vec<bool>,
    /// For each value, whether it reaches an output through operators that can all run on integers.
    leads_out: Vec<bool>,
}

/// The float operands that an integer kernel takes as integers, but for weights.
pub fn activations<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = (usize, Value)> + Clone + 'a {
    let (spec, layer) = (node.op.spec(), node.op.weighted());
    node.inputs.iter().copied().enumerate().filter(move |&(at, input)| {
        layer.map_or(spec.is_data(at), |layer| at == layer.input) && graph[input].dtype == DType::F32
    })
}

impl<'a> Plan<'a> {
    pub fn new(graph: &Graph, seen: Vec<Seen>, dtype: DType, options: &Options, target: &'a Target) -> Self {
        let obstacles = obstacles::find(graph, &seen, dtype, options, target);
        let count = graph.value_count();
        let (wanted, leads_out) = (vec![false; count], vec![false; count]);
        let mut plan = Self { target, dtype, seen, obstacles, grids: vec![None; count], wanted, leads_out };
        let readers = sole_readers(graph);
        plan.fit_grids(graph, &readers);
        for output in &graph.outputs {
            (plan.wanted[output.index()], plan.leads_out[output.index()]) = (options.output_type.is_some(), true);
        }
        for (node, _) in graph.nodes().iter().zip(&plan.obstacles).rev().filter(|(_, obstacle)| obstacle.is_none()) {
            // Cutting values off before they are picked is the same as cutting them off afterwards.
            let passed_back = match (&node.op, node.op.spec().scales, &node.outputs[..]) {
                (Op::FakeQuant(op), _, [output]) => {
                    (plan.grids[output.index()], plan.wanted[output.index()]) =
                        (Some(Grid::of_steps(op.step, op.most.into(), dtype)), true);
                    plan.grids[output.index()]
                }
                (_, Scales::Picks, [output]) => plan.grids[output.index()],
                _ => None,
            };
            let wants = !follows_its_neighbours(node) || node.outputs.iter().any(|output| plan.wanted[output.index()]);
            let leads_out = node.outputs.iter().any(|output| plan.leads_out[output.index()]);
            for (at, input) in activations(graph, node) {
                let passed_back = match target.has_fault(&node.op, Fault::IgnoresZeroPoint(at)) {
                    true => plan.grids[input.index()].map(Grid::symmetric),
                    false => passed_back,
                };
                plan.leads_out[input.index()] |= leads_out;
                plan.wanted[input.index()] |= wants;
                let grid = &mut plan.grids[input.index()];
                *grid = passed_back.filter(|_| readers[input.index()].is_some() || grid.is_none()).or(*grid);
            }
        }
        for (input, &range) in graph.inputs.iter().zip(&options.input_ranges) {
            plan.grids[input.index()] = Some(Grid::spanning(range, dtype));
        }
        plan
    }

    fn fit_grids(&mut self, graph: &Graph, readers: &[Option<&Node>]) {
        let mut is_ordered = vec![false; graph.value_count()];
        for node in graph.nodes().iter().rev() {
            let passes_on =
                node.op.spec().class == Class::Moves && node.outputs.iter().any(|at| is_ordered[at.index()]);
            if passes_on || node.op.spec().scales == Scales::Orders && !matches!(node.op, Op::Shape(_)) {
                activations(graph, node).for_each(|(_, input)| is_ordered[input.index()] = true);
            }
        }
        let is_a_curve = |op: &&Op| {
            op.spec().class == Class::Elementwise
                && op.spec().arity == (1..=1)
                && self.target.takes_quantized(op, DType::I8)
        };
        self.grids.par_iter_mut().zip(&self.seen).enumerate().for_each(|(at, (grid, seen))| {
            *grid = match is_ordered[at] {
                // Cutting off the greatest values would make them tie.
                true => seen.range().map(|range| Grid::holding(range, self.dtype)),
                false => Grid::fitting(seen, readers[at].map(|node| &node.op).filter(is_a_curve), self.dtype),
            };
        });
    }

    pub fn grid(&self, value: Value) -> Option<Grid> {
        self.grids[value.index()]
    }

    pub fn seen(&self, value: Value) -> Option<&Seen> {
        self.seen.get(value.index()).filter(|seen| seen.range().is_some())
    }

    /// Whether an operator whose operands are floats should round them, and run on integers.
    pub fn starts_integers(&self, graph: &Graph, node: &Node) -> bool {
        let is_first = activations(graph, node).all(|(_, input)| graph.producer(input).is_none());
        let leads_out = |output: &Value| graph[*output].dtype == DType::F32 && self.leads_out[output.index()];
        !follows_its_neighbours(node)
            || node.outputs.iter().any(|output| self.wanted[output.index()] || is_first && leads_out(output))
    }
}

/// Whether the operator gains nothing from integers unless those before or after it use them.
fn follows_its_neighbours(node: &Node) -> bool {
    matches!(node.op.spec().scales, Scales::Picks | Scales::Averages | Scales::Orders)
}

/// For each value, the node that reads its elements, if nothing else does.
fn sole_readers(graph: &Graph) -> Vec<Option<&Node>> {
    let (mut uses, mut readers) = (graph.use_counts(), vec![None; graph.value_count()]);
    for node in graph.nodes() {
        match node.op {
            Op::Shape(_) => uses[node.inputs[0].index()] -= 1,
            _ => node.inputs.iter().for_each(|input| readers[input.index()] = Some(node)),
        }
    }
    readers.into_iter().zip(uses).map(|(reader, uses)| reader.filter(|_| uses == 1)).collect()
}
