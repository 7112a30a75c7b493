//! Which special values matter in each tensor, because the graph goes on to test for them.

use std::ops::{BitOr, Index};

use rustc_hash::FxHashSet;

use super::{Cause, Ranges};
use crate::ir::{Graph, Node, Op, Value};

/// A set of reasons to care.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watch(u8);

impl Watch {
    pub const NAN: Self = Self(1);
    pub const INFINITY: Self = Self(2);
    /// An angle is taken, which is pi on one side of zero and -pi on the other.
    pub const SIGN_OF_ZERO: Self = Self(4);
    /// An infinity would reach the caller.
    pub const OUTPUT: Self = Self(8);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Watch {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub struct Watches(Vec<Watch>);

impl Index<Value> for Watches {
    type Output = Watch;

    fn index(&self, value: Value) -> &Watch {
        &self.0[value.index()]
    }
}

/// What a node tests its operands for.
fn test(graph: &Graph, node: &Node) -> Watch {
    let is_infinite = |&x: &Value| graph[x].number().is_some_and(f64::is_infinite);
    match (&node.op, &node.inputs[..]) {
        (Op::Atan2(_), _) => Watch::SIGN_OF_ZERO,
        (Op::Equal(_) | Op::NotEqual(_), [x, y]) if x == y => Watch::NAN,
        (op, operands) if !op.is_comparison() || !operands.iter().any(is_infinite) => Watch::default(),
        (Op::Equal(_) | Op::NotEqual(_), _) => Watch::INFINITY,
        _ => Watch::INFINITY | Watch::NAN,
    }
}

/// The condition of `select(is_finite(max), max, 0)`. That only steadies a log-sum-exp, whichever way it falls.
fn steadying_condition(graph: &Graph, node: &Node) -> Option<Value> {
    let (Op::SelectV2(_), &[condition, greatest, _]) = (&node.op, &node.inputs[..]) else { return None };
    let magnitude = graph.producer(*graph.producer(condition)?.inputs.first()?)?;
    let is_steadying = matches!(magnitude.op, Op::Abs(_))
        && magnitude.inputs[0] == greatest
        && matches!(graph.producer(greatest)?.op, Op::ReduceMax(_));
    is_steadying.then_some(condition)
}

/// The nodes that test for a special value, and what for.
fn tests(graph: &Graph) -> impl Iterator<Item = (&Node, Watch)> {
    let idle: FxHashSet<Value> = graph.nodes().iter().filter_map(|node| steadying_condition(graph, node)).collect();
    let found = graph.nodes().iter().map(|node| (node, test(graph, node)));
    found.filter(move |(node, watch)| *watch != Watch::default() && !idle.contains(&node.outputs[0]))
}

impl Watches {
    /// `outputs` is what matters in all of the graph's outputs.
    pub fn of(graph: &Graph, ranges: &Ranges, outputs: Watch) -> Self {
        let mut watches = Self(vec![Watch::default(); graph.value_count()]);
        watches.add(&graph.outputs, outputs);
        tests(graph).for_each(|(node, watch)| watches.add(&node.inputs, watch));
        for node in graph.nodes().iter().rev() {
            let may_be_infinite = node.outputs.iter().any(|&output| ranges[output].infinity() != Cause::None);
            let passed = match &node.op {
                Op::If(_) | Op::While(_) => watches.around(graph, node),
                Op::AssignVariable(_) => Watch::OUTPUT,
                op if op.is_layer() => watches.of_results(graph, node).only(Watch::NAN),
                _ if may_be_infinite => watches.of_results(graph, node),
                _ => watches.of_results(graph, node).only(Watch::NAN | Watch::SIGN_OF_ZERO),
            };
            watches.add(&node.inputs, passed);
        }
        watches
    }

    fn add(&mut self, values: &[Value], watch: Watch) {
        values.iter().for_each(|&value| self.0[value.index()] = self[value] | watch);
    }

    fn of_results(&self, graph: &Graph, node: &Node) -> Watch {
        let inexact = node.outputs.iter().filter(|&&x| graph[x].dtype.is_float() || graph[x].dtype.is_complex());
        inexact.fold(Watch::default(), |all, &output| all | self[output])
    }

    /// What matters in all that a branch or loop takes and gives.
    pub fn around(&self, graph: &Graph, node: &Node) -> Watch {
        let inner = node.op.subgraphs().flat_map(|inner| inner.with_subgraphs()).flat_map(tests);
        inner.fold(self.of_results(graph, node), |all, (_, watch)| all | watch)
    }
}
