//! Offers nodes to rules. A rule only builds a replacement; what nothing reads afterwards is dropped.

use std::ops::Deref;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::Weights;
use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Class, Effect, Graph, Node, Op, Value, Values};
use crate::rewrite::{self, Pass, Step};
use crate::runtimes::Target;

/// A node with one output that is offered to the rules.
pub struct Site<'a> {
    pub op: &'a Op,
    pub inputs: &'a [Value],
    pub output: Value,
}

/// Gives a value equal to the site's output, or declines.
pub type Rule = fn(&mut Rewriter, &Site) -> Option<Value>;

/// How deep one rewrite may set off others. The next pass goes on from there.
const MOST_DEPTH: usize = 12;

/// Reads like the new graph, in which all that precedes the site is already rewritten.
pub struct Rewriter<'a> {
    pub builder: &'a mut Builder,
    pub target: &'a Target,
    pub weights: Weights,
    rules: &'a [Rule],
    state: &'a mut Round,
}

struct State<'a> {
    rules: &'a [Rule],
    target: &'a Target,
    weights: Weights,
    round: Round,
}

#[derive(Default)]
struct Round {
    /// For each old value, how many readers it has, and how many of those are dense layers.
    old_uses: Vec<u32>,
    layer_uses: Vec<u32>,
    /// How many readers each new value will have, going by the old graph. It guides rules, but no result rests on it.
    uses: Vec<u32>,
    /// The new values whose readers in the old graph all take them as the input of a dense layer.
    feeding_layers: FxHashSet<Value>,
    depth: usize,
    changed: bool,
    /// What a rule did wrong, in a build with debug assertions. A release takes that for declining.
    fault: Option<String>,
}

impl Deref for Rewriter<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.builder
    }
}

/// Offers each node to the rules, until none fires.
pub fn simplify(graph: Graph, rules: &[Rule], target: &Target, weights: Weights) -> Result<Graph> {
    rewrite::settle(graph, &mut State { rules, target, weights, round: Round::default() })
}

impl Pass for State<'_> {
    fn begin(&mut self, graph: &Graph) -> bool {
        let mut layer_uses = vec![0; graph.value_count()];
        let layers = graph.nodes().iter().filter(|node| matches!(node.op, Op::FullyConnected(_) | Op::Conv2D(_)));
        layers.for_each(|node| layer_uses[node.inputs[0].index()] += 1);
        self.round = Round { old_uses: graph.use_counts(), layer_uses, ..Round::default() };
        true
    }

    fn step(&mut self, builder: &mut Builder, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Step> {
        let mut r =
            Rewriter { builder, target: self.target, weights: self.weights, rules: self.rules, state: &mut self.round };
        for (old, &new) in node.inputs.iter().zip(inputs).filter(|(old, _)| graph.producer(**old).is_none()) {
            r.expect_uses(new, r.state.old_uses[old.index()]);
        }
        let outputs = r.emit_all(&node.op, inputs)?;
        for (old, &new) in node.outputs.iter().zip(&outputs) {
            let old_uses = r.state.old_uses[old.index()];
            let earlier = r.uses(new) - u32::from(r.uses(new) > 0 && inputs.contains(&new));
            r.expect_uses(new, earlier + old_uses);
            if earlier == 0 && r.state.layer_uses[old.index()] == old_uses {
                r.state.feeding_layers.insert(new);
            }
        }
        if let Some(fault) = r.state.fault.take().or_else(|| r.builder.take_failure()) {
            bail!(Diagnostic::internal(format!("a rewrite of {} is faulty: {fault}", node.op.name())));
        }
        Ok(if std::mem::take(&mut r.state.changed) { Step::Replaced(outputs) } else { Step::Kept(outputs) })
    }
}

impl Rewriter<'_> {
    fn emit_all(&mut self, op: &Op, inputs: &[Value]) -> Result<Values> {
        let mut outputs = self.builder.emit_all(op.clone(), inputs)?;
        let [output] = outputs[..] else { return Ok(outputs) };
        if self[output].constant.is_some() || op.effect() != Effect::Pure || self.state.depth == MOST_DEPTH {
            return Ok(outputs);
        }
        // Only what moves elements means the same whatever their scales.
        if op.is_quantized(&self.facts(inputs)) && op.spec().class != Class::Moves {
            return Ok(outputs);
        }
        self.state.depth += 1;
        let site = Site { op, inputs, output };
        let replacement = self.rules.iter().find_map(|rule| {
            let new = rule(self, &site).filter(|&new| new != output)?;
            let unified = self[new].unify(&self[output]);
            if let (Err(error), true) = (&unified, cfg!(debug_assertions)) {
                self.state.fault = Some(error.to_string());
            }
            unified.ok().map(|_| new)
        });
        self.state.depth -= 1;
        self.state.changed |= replacement.is_some() && self.state.depth == 0;
        outputs[0] = replacement.unwrap_or(output);
        Ok(outputs)
    }

    /// Emits an operator and offers it to the rules in turn.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: impl AsRef<[Value]>) -> Option<Value> {
        self.emit_all(&op.into(), inputs.as_ref()).ok()?.first().copied()
    }

    pub fn uses(&self, value: Value) -> u32 {
        self.state.uses.get(value.index()).copied().unwrap_or(0)
    }

    /// Notes that `value` will have at least `count` readers.
    pub fn expect_uses(&mut self, value: Value, count: u32) {
        let uses = &mut self.state.uses;
        uses.resize(uses.len().max(value.index() + 1), 0);
        uses[value.index()] = uses[value.index()].max(count);
    }

    /// Whether the site, a dense layer, shares its input `value` with dense layers at most.
    pub fn only_dense_layers_read(&self, value: Value) -> bool {
        self.uses(value) <= 1 || self.state.feeding_layers.contains(&value)
    }

    /// The producer of `value`, if nothing else reads that. A graph output counts as a reader.
    pub fn sole_producer(&self, value: Value) -> Option<&Node> {
        self.producer(value).filter(|node| node.outputs.len() == 1 && self.uses(value) <= 1)
    }
}
