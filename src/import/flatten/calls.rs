//! Inlines plain calls, and makes bodies of branches and loops.

use anyhow::{Context, Result, ensure};

use super::expansion::{Call, Kind};
use super::{Inliner, Scope, State};
use crate::import::Edge;
use crate::import::model::{Function, Reference};
use crate::import::steps::{Body, Step};

impl<'m> Inliner<'m> {
    /// Adds a step whose inputs are found, or the steps that it calls.
    pub(super) fn add(&mut self, mut step: Step<'m>, caller: &Scope) -> Result<State> {
        let call = Call::of(self.model, step.node)?;
        match (&call, caller.function) {
            (_, Some(_)) => self.expansion.add_bytes(step.name.len() + size_of_val(&step.inputs[..]))?,
            (Some(call), None) => self.expansion.add_call(self.model, call)?,
            (None, None) => {}
        }
        let function = match call {
            None => return Ok(State::Step(self.push(step))),
            Some(Call { kind: Kind::Plain, functions }) => functions[0],
            Some(call) => return self.add_with_bodies(step, &call),
        };
        // The last input of a TPU call picks the device.
        step.inputs.pop_if(|_| step.op == "TPUPartitionedCall");
        let mut scope = Scope::of_call(function, step.inputs.clone(), scope_prefix(&step.name));
        if caller.has_switches {
            scope.has_switches = true;
            scope.gate = Some(Edge { node: self.push(Step { op: "NoOp", ..step }), output: 0 });
        }
        Ok(State::Forwards(self.inline(function, scope)?, None))
    }

    /// Every node of a function runs: what the results do not need may still have effects.
    fn inline(&mut self, function: &'m Function, mut scope: Scope<'m>) -> Result<Vec<Edge>> {
        let (name, wanted, given) = (&function.name, function.arguments.len(), scope.arguments.len());
        ensure!(wanted == given, "the function `{name}` takes {wanted} arguments, but is given {given}");
        if let Some(node) = &function.stand_in {
            let step = Step::new([&scope.prefix, &*node.name].concat().into(), node, scope.arguments);
            let node = self.push(Step { controls: Vec::from_iter(scope.gate), ..step });
            return Ok((0..function.results.len()).map(|output| Edge { node, output }).collect());
        }
        self.steps.reserve(function.nodes.len());
        self.run(&mut scope, (0..function.nodes.len()).rev().collect())?;
        // Where the file describes its ops, that already tells which have effects.
        if self.model.ops.is_empty() {
            for at in function.awaited() {
                if let State::Step(step) = scope.states[at] {
                    self.steps[step].is_awaited = true;
                }
            }
        }
        function.results.values().map(|tensor| self.fetch(&mut scope, Reference::parse(tensor))).collect()
    }

    fn body(&mut self, function: &'m Function, caller: &Step<'m>, arguments: usize) -> Result<Body<'m>> {
        self.expansion.add_bytes(arguments * caller.name.len())?;
        let argument = |at| Step::placeholder(format!("{}/argument_{at}", caller.name).into(), caller.node);
        let outer = std::mem::replace(&mut self.steps, (0..arguments).map(argument).collect());
        let outer_groups = std::mem::take(&mut self.assumed_groups);
        let edges = (0..arguments).map(|node| Edge { node, output: 0 }).collect();
        // The nodes of a branch or loop repeat the scopes that their own function gave them.
        let prefix = caller.name.strip_suffix(&*caller.node.name).unwrap_or_default().to_owned();
        let outputs = self.inline(function, Scope::of_call(function, edges, prefix))?;
        self.assumed_groups = outer_groups;
        Ok(Body { arguments, steps: std::mem::replace(&mut self.steps, outer), outputs })
    }

    /// A result that is the same input whichever branch runs, and however often a loop does, is that input.
    fn add_with_bodies(&mut self, mut step: Step<'m>, call: &Call<'m>) -> Result<State> {
        let is_loop = call.kind == Kind::While;
        let arguments = step.inputs.get(usize::from(!is_loop)..).context("the node has no condition")?.to_vec();
        for function in &call.functions {
            step.bodies.push(self.body(function, &step, arguments.len())?);
        }
        let count = step.bodies.last().map(|body| body.outputs.len());
        let is_sound = match (call.kind, &step.bodies[..]) {
            (Kind::While, [condition, _]) => condition.outputs.len() == 1 && count == Some(arguments.len()),
            (Kind::If, bodies @ [_, _]) | (Kind::Case, bodies) => {
                bodies.iter().all(|body| Some(body.outputs.len()) == count)
            }
            _ => false,
        };
        let count =
            count.filter(|_| is_sound).context("its functions are missing, or give the wrong number of results")?;
        let giving = &step.bodies[usize::from(is_loop)..];
        let result = |output| {
            let passed = |body: &Body| {
                body.passed_argument(output).filter(|&at| !is_loop || at == output).map(|at| arguments[at])
            };
            let common = passed(&giving[0]).filter(|&edge| giving.iter().all(|body| passed(body) == Some(edge)));
            common.unwrap_or(Edge { node: self.steps.len(), output })
        };
        let results = (0..count).map(result).collect();
        Ok(State::Forwards(results, Some(self.push(step))))
    }
}

/// The scopes that the user wrote in a call's name. TensorFlow's own hold counters that change from one export to the next.
fn scope_prefix(call: &str) -> String {
    let is_users = |part: &&str| !part.contains("PartitionedCall") && !part.starts_with("__");
    call.split('/').filter(is_users).flat_map(|part| [part, "/"]).collect()
}
