//! Keeps the steps that some outputs and the effects need.

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Edge;
use super::graph::Dataflow;
use super::steps::{Body, Step};
use crate::diagnostic::Diagnostic;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// Only whether and when it runs matters. That decides what Switch and Merge nodes do.
    Order,
    Value,
}

/// Control edges decide something only among Switch nodes. Elsewhere the order of the steps already honours them.
fn follows_controls(steps: &[Step]) -> bool {
    steps.iter().any(|step| Dataflow::of(step.op) == Some(Dataflow::Switch))
}

/// What is needed of each step. The `fed` tensors are given.
pub fn needs(steps: &[Step], fed: &[Edge], outputs: &[Edge]) -> Vec<Need> {
    let (mut needs, follows_controls) = (vec![Need::Nothing; steps.len()], follows_controls(steps));
    let fed: FxHashSet<&Edge> = fed.iter().collect();
    let writes = (0..steps.len()).filter(|&at| steps[at].writes || steps[at].acts_outside);
    let outputs = outputs.iter().filter(|edge| !fed.contains(edge)).map(|edge| edge.node);
    let mut pending: Vec<(usize, Need)> = writes.chain(outputs).map(|at| (at, Need::Value)).collect();
    while let Some((at, need)) = pending.pop() {
        if needs[at] >= need {
            continue;
        }
        needs[at] = need;
        let step = &steps[at];
        let is_predicate = |input| input == 1 && Dataflow::of(step.op) == Some(Dataflow::Switch);
        let data =
            step.inputs.iter().enumerate().map(|(at, edge)| (edge, if is_predicate(at) { Need::Value } else { need }));
        let controls = step.controls.iter().filter(|_| follows_controls).map(|edge| (edge, Need::Order));
        pending
            .extend(data.chain(controls).filter(|(edge, _)| !fed.contains(edge)).map(|(edge, need)| (edge.node, need)));
    }
    needs
}

/// Renumbers the needed steps, after one for each `fed` tensor. One that only orders others becomes a `NoOp`.
pub fn keep<'m>(mut steps: Vec<Step<'m>>, needs: &[Need], fed: &[Edge], outputs: &[Edge]) -> Result<Body<'m>> {
    let input_step = |edge: &Edge| {
        let Step { name, node, .. } = &steps[edge.node];
        let name = if edge.output == 0 { name.clone() } else { format!("{name}:{}", edge.output).into() };
        Step::placeholder(name, node)
    };
    let inputs: Vec<Step> = fed.iter().map(input_step).collect();
    let follows_controls = follows_controls(&steps);
    let is_token = |at: usize| needs[at] == Need::Order && Dataflow::of(steps[at].op).is_none();
    let mut places = vec![None; steps.len()];
    for (at, place) in (0..steps.len()).filter(|&at| needs[at] != Need::Nothing).zip(fed.len()..) {
        places[at] = Some((place, is_token(at)));
    }
    let fed: FxHashMap<Edge, usize> = fed.iter().copied().zip(0..).collect();
    let moved = |edge: &Edge| match (fed.get(edge), places[edge.node]) {
        (Some(&node), _) | (None, Some((node, true))) => Ok(Edge { node, output: 0 }),
        (None, Some((node, false))) => Ok(Edge { node, output: edge.output }),
        (None, None) => Err(anyhow!("a placeholder has no output {}", edge.output)),
    };
    for (step, place) in steps.iter_mut().zip(&places) {
        match place {
            None => continue,
            Some((_, true)) => {
                let controls = [&step.inputs[..], &step.controls].concat();
                *step = Step { op: "NoOp", controls, ..Step::new(step.name.clone(), step.node, Vec::new()) };
            }
            Some(_) if step.has_unknown_outputs => {
                let message = format!("`{}` has several outputs whose order is not known", step.op);
                let error = Diagnostic::new("unsupported-op", message).at_node(&step.name);
                bail!(error.help("export a SavedModel, which describes its ops, or cut this node off with --outputs"));
            }
            Some(_) => {}
        }
        step.controls.retain(|edge| follows_controls && moved(edge).is_ok());
        for edge in step.inputs.iter_mut().chain(&mut step.controls) {
            *edge = moved(edge).with_context(|| format!("in the inputs of `{}`", step.name))?;
        }
        step.bodies = std::mem::take(&mut step.bodies).into_iter().map(Body::pruned).collect::<Result<_>>()?;
    }
    let mut needs = needs.iter();
    steps.retain(|_| needs.next() != Some(&Need::Nothing));
    steps.splice(..0, inputs);
    Ok(Body { arguments: fed.len(), steps, outputs: outputs.iter().map(moved).collect::<Result<_>>()? })
}

impl Body<'_> {
    pub fn pruned(self) -> Result<Self> {
        let arguments: Vec<Edge> = (0..self.arguments).map(|node| Edge { node, output: 0 }).collect();
        let needs = needs(&self.steps, &arguments, &self.outputs);
        keep(self.steps, &needs, &arguments, &self.outputs)
    }
}
