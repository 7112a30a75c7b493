//! Finds the operators that must stay float, each with its reason.

use super::plan::activations;
use super::statistics::Seen;
use super::{Options, Reason, fitness};
use crate::ir::{Activation, Class, Graph, Node, Op, Value};
use crate::kernels::MaskGap;
use crate::runtimes::Target;
use crate::tensor::{DType, Tensor};

/// For each node, why it cannot run on integers. `seen` is empty without calibration.
pub fn find(graph: &Graph, seen: &[Seen], dtype: DType, options: &Options, target: &Target) -> Vec<Option<Reason>> {
    let own = |node: &Node| {
        if !target.takes_quantized(&node.op, dtype) || activations(graph, node).next().is_none() {
            return Some(Reason::NoKernel);
        }
        match node.op {
            Op::FakeQuant(_) => None,
            _ if options.spares(graph, node) => Some(Reason::Spared),
            // Integer ends leave no choice, but for a resize that could be respelled. Verifying shows the loss.
            Op::ResizeBilinear(_) if options.has_integer_ends() => None,
            _ => fitness::is_unfit(graph, node, seen, dtype, target).then_some(Reason::Unfit),
        }
    };
    let mut search = Search { graph, seen, dtype, reasons: graph.nodes().iter().map(own).collect() };
    search.spare_operands_of_poles();
    search.spare_masks();
    if options.input_type.is_none() {
        search.spare_scaling_of_inputs();
    }
    if options.output_type.is_none() {
        search.spare_unlike_outputs();
    }
    search.reasons
}

struct Search<'a> {
    graph: &'a Graph,
    seen: &'a [Seen],
    dtype: DType,
    reasons: Vec<Option<Reason>>,
}

impl<'a> Search<'a> {
    fn marks(&self) -> Vec<bool> {
        vec![false; self.graph.value_count()]
    }

    fn operands(&self, node: &'a Node) -> impl Iterator<Item = Value> + use<'a> {
        activations(self.graph, node).map(|(_, operand)| operand)
    }

    fn shows(&self, value: Value, test: impl Fn(&Seen) -> bool) -> bool {
        self.seen.get(value.index()).is_some_and(test)
    }

    /// A trained rounding is part of the model, so it always stays.
    fn spare(&mut self, at: usize, reason: Reason) {
        if !matches!(self.graph.nodes()[at].op, Op::FakeQuant(_)) {
            self.reasons[at].get_or_insert(reason);
        }
    }

    /// Rounding turns a small variance or power into zero, whose logarithm or inverse root is infinite.
    fn spare_operands_of_poles(&mut self) {
        let mut is_needed = self.marks();
        let mut is_direct = self.marks();
        for (at, node) in self.graph.nodes().iter().enumerate().rev() {
            let is_pole = self.reasons[at] == Some(Reason::Unfit) && has_pole_at_zero(&node.op);
            let is_direct_source = node.outputs.iter().any(|output| is_direct[output.index()]);
            let is_plain =
                node.op.weighted().is_none() && node.op.activation().is_none_or(|own| own == Activation::None);
            let is_magnitude =
                |output: Value| self.shows(output, |seen| seen.range().is_some_and(|[low, _]| low == 0.0));
            let is_source = is_plain && node.outputs.iter().any(|&x| is_needed[x.index()] && is_magnitude(x));
            if is_direct_source || is_source {
                self.spare(at, Reason::NearZero);
            }
            for operand in self.operands(node) {
                is_direct[operand.index()] |= is_pole || is_direct_source && node.op.spec().class == Class::Moves;
                is_needed[operand.index()] |= is_plain && (is_direct_source || is_source);
            }
        }
    }

    fn spare_masks(&mut self) {
        let graph = self.graph;
        // Masks that the samples never set must work too.
        let mut holds_unseen_masks = self.marks();
        for (at, node) in graph.nodes().iter().enumerate() {
            let carries = matches!(node.op, Op::Add(_) | Op::Sub(_)) || node.op.spec().class == Class::Moves;
            let meets_unseen = self.operands(node).any(|operand| holds_unseen_masks[operand.index()]);
            let makes_unseen = matches!(node.op, Op::Mul(_))
                && self.operands(node).any(|x| graph[x].uniform().is_some_and(|x| MaskGap::above(-x.abs()).is_some()))
                && self.shows(node.outputs[0], |seen| seen.range() == Some([0.0; 2]));
            for output in &node.outputs {
                holds_unseen_masks[output.index()] = makes_unseen || meets_unseen && carries;
            }
            let mut tensors = self.operands(node).chain(node.outputs.iter().copied());
            if makes_unseen || meets_unseen || tensors.any(|value| self.shows(value, Seen::has_masks)) {
                self.spare(at, Reason::Masked);
            }
        }
        // A flag that is one step off zero would become a mask.
        let mut is_flag = self.marks();
        for (at, node) in graph.nodes().iter().enumerate().rev() {
            if node.outputs.iter().any(|output| is_flag[output.index()]) {
                self.spare(at, Reason::Masked);
            }
            if self.reasons[at] == Some(Reason::Masked) {
                self.operands(node).for_each(|x| is_flag[x.index()] = self.shows(x, Seen::has_two_values_at_most));
            }
        }
    }

    /// Whether values of size `small` would have too few steps in a range that holds those of size `large`.
    fn drowns(&self, small: f32, large: f32) -> bool {
        small > 0.0 && large / small > if self.dtype == DType::I16 { 64.0 } else { 16.0 }
    }

    fn are_unlike(&self, sizes: impl Iterator<Item = f32>) -> bool {
        let sizes: Vec<f32> = sizes.collect();
        let largest = sizes.iter().copied().fold(0.0, f32::max);
        sizes.into_iter().any(|size| self.drowns(size, largest))
    }

    fn has_unlike_factors(&self, node: &Node) -> bool {
        let factors =
            |x: &Value| self.graph[*x].tensor().filter(|factors| factors.shape().last() == Some(&factors.len()));
        let are_unlike = |factors: &Tensor| {
            factors.values::<f32>().is_ok_and(|factors| self.are_unlike(factors.iter().map(|factor| factor.abs())))
        };
        matches!(node.op, Op::Mul(_)) && node.inputs.iter().filter_map(factors).any(are_unlike)
    }

    /// Features of unlike sizes, such as an age and an income, are rounded only once the model has evened them out.
    fn spare_scaling_of_inputs(&mut self) {
        let graph = self.graph;
        let mut is_raw = self.marks();
        graph.inputs.iter().for_each(|input| is_raw[input.index()] = true);
        for node in graph.nodes() {
            let prepares = matches!(node.op.spec().class, Class::Elementwise | Class::Moves)
                && !matches!(node.op, Op::FakeQuant(_))
                && self.operands(node).all(|x| is_raw[x.index()] || graph[x].constant.is_some());
            node.outputs.iter().for_each(|output| is_raw[output.index()] = prepares);
        }
        let mut is_needed = self.marks();
        for (at, node) in graph.nodes().iter().enumerate().rev() {
            let is_uneven = |x| self.shows(x, |seen| self.are_unlike(seen.channel_peaks().iter().copied()));
            let evens_out = || self.has_unlike_factors(node) && self.operands(node).any(is_uneven);
            if node.outputs.iter().any(|x| is_raw[x.index()] && (is_needed[x.index()] || evens_out())) {
                self.spare(at, Reason::Unlike);
                self.operands(node).for_each(|operand| is_needed[operand.index()] = true);
            }
        }
    }

    /// A detector's head joins pixels and probabilities, which one scale cannot serve.
    fn spare_unlike_outputs(&mut self) {
        let graph = self.graph;
        let moves = |node: &Node| node.op.spec().class == Class::Moves;
        let mut leads_out = self.marks();
        graph.outputs.iter().for_each(|output| leads_out[output.index()] = true);
        for node in graph.nodes().iter().rev().filter(|node| moves(node)) {
            if node.outputs.iter().any(|output| leads_out[output.index()]) {
                self.operands(node).for_each(|operand| leads_out[operand.index()] = true);
            }
        }
        let mut is_mixed = self.marks();
        for (at, node) in graph.nodes().iter().enumerate() {
            let size = |x: Value| self.seen.get(x.index())?.range().map(|[low, high]| high.max(-low));
            let mixes = || match moves(node) {
                true => {
                    self.operands(node).any(|x| is_mixed[x.index()])
                        || self.are_unlike(self.operands(node).filter_map(size))
                }
                false => !self.seen.is_empty() && self.has_unlike_factors(node),
            };
            if node.outputs.iter().any(|output| leads_out[output.index()]) && mixes() {
                node.outputs.iter().for_each(|output| is_mixed[output.index()] = true);
                self.spare(at, Reason::Unlike);
            }
        }
    }
}

fn has_pole_at_zero(op: &Op) -> bool {
    matches!(op, Op::Log(_) | Op::Rsqrt(_))
}
