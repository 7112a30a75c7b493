//! Puts the nodes that some tensors need into one list, in program order, with calls inlined.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::graph::{Dataflow, passes_on};
use super::model::{Function, Model, Nodes, Reference};
use super::open::suggesting;
use super::proto::NodeDef;
use super::{Catalog, Edge};
use crate::diagnostic::Diagnostic;
use crate::ir::Name;

/// A few functions that each call the next one twice would fill any memory.
const MAX_INLINED_NODES: usize = 2_000_000;
/// A node counts once more for every so many bytes of its name and inputs.
const BYTES_PER_NODE: usize = 256;
const MAX_CALL_DEPTH: usize = 100;

/// One run of one node.
#[derive(Clone)]
pub struct Step<'m> {
    pub name: Name,
    pub node: &'m NodeDef,
    /// The node's op, unless a placeholder or a `NoOp` stands in for the node.
    pub op: &'m str,
    pub inputs: Vec<Edge>,
    pub controls: Vec<Edge>,
    pub bodies: Vec<Body<'m>>,
    pub writes: bool,
    /// Whether its users name several outputs whose order nothing tells.
    pub has_unknown_outputs: bool,
}

/// A graph of steps. The first ones stand for its arguments.
#[derive(Clone)]
pub struct Body<'m> {
    pub arguments: usize,
    pub steps: Vec<Step<'m>>,
    pub outputs: Vec<Edge>,
}

impl<'m> Step<'m> {
    pub fn new(name: Name, node: &'m NodeDef, inputs: Vec<Edge>) -> Self {
        let (controls, bodies) = Default::default();
        Self { name, node, op: &node.op, inputs, controls, bodies, writes: false, has_unknown_outputs: false }
    }
}

impl<'m> Body<'m> {
    /// Its steps after the arguments, and those of every body within.
    pub fn all_steps(&self) -> Vec<&Step<'m>> {
        let own = &self.steps[self.arguments..];
        own.iter().chain(own.iter().flat_map(|step| &step.bodies).flat_map(Body::all_steps)).collect()
    }

    /// The position of the argument that a result merely passes on.
    fn passed_argument(&self, result: usize) -> Option<usize> {
        Some(origin(&self.steps, *self.outputs.get(result)?).node).filter(|&step| step < self.arguments)
    }
}

/// The top-level graph, or one call of a function.
struct Scope<'m> {
    nodes: &'m Nodes,
    function: Option<&'m Function>,
    arguments: Vec<Edge>,
    /// What goes before the names of its nodes.
    prefix: String,
    states: Vec<State>,
    /// Tensors whose values are given, by node and output.
    fed: FxHashMap<(usize, usize), Edge>,
    /// Whether Switch nodes here or in a caller may keep a call from running.
    has_switches: bool,
    /// The step that runs if and when this call does, where there are such nodes.
    gate: Option<Edge>,
}

#[derive(Clone)]
enum State {
    New,
    /// Waiting for its inputs.
    Open,
    Step(usize),
    /// Its outputs may come from other steps. A branch or loop also has a step of its own.
    Forwards(Vec<Edge>, Option<usize>),
}

enum Lookup {
    Found(Edge),
    /// The node has run once these have, and only that was asked.
    Ran(Vec<Edge>),
    Needs(usize),
}

pub struct Flattener<'m> {
    inliner: Inliner<'m>,
    top: Scope<'m>,
}

struct Inliner<'m> {
    model: &'m Model,
    catalog: &'m dyn Catalog,
    steps: Vec<Step<'m>>,
    /// The calls in progress.
    callers: Vec<&'m Function>,
    inlined: usize,
    /// The output name first used for each step whose op declares none.
    assumed_groups: FxHashMap<usize, &'m str>,
}

impl<'m> Scope<'m> {
    fn new(nodes: &'m Nodes, function: Option<&'m Function>, arguments: Vec<Edge>, prefix: String) -> Self {
        let has_switches = nodes.values().any(|node| Dataflow::of(&node.op) == Some(Dataflow::Switch));
        let (states, fed) = (vec![State::New; nodes.len()], FxHashMap::default());
        Self { nodes, function, arguments, prefix, states, fed, has_switches, gate: None }
    }

    fn name(&self, at: usize) -> Name {
        let name = &self.nodes.keys()[at];
        if self.prefix.is_empty() { name.clone() } else { [&self.prefix, &**name].concat().into() }
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.nodes.get_index_of(name).ok_or_else(|| {
            let error = Diagnostic::new("missing-node", format!("the graph has no node `{name}`"));
            suggesting(error, name, self.nodes.keys().map(|name| &**name)).into()
        })
    }
}

impl<'m> Flattener<'m> {
    pub fn new(model: &'m Model, catalog: &'m dyn Catalog) -> Self {
        let (steps, callers, assumed_groups) = Default::default();
        let inliner = Inliner { model, catalog, steps, callers, inlined: 0, assumed_groups };
        Self { inliner, top: Scope::new(&model.nodes, None, Vec::new(), String::new()) }
    }

    /// Takes a top-level tensor as given, so that nothing before it is looked at.
    pub fn feed(&mut self, tensor: &str) -> Result<Edge> {
        let reference = Reference::parse(tensor);
        let at = self.top.position(reference.node)?;
        let step = || Edge {
            node: self
                .inliner
                .push(Step { op: "Placeholder", ..Step::new(self.top.name(at), &self.top.nodes[at], Vec::new()) }),
            output: reference.index,
        };
        let edge = self.top.fed.get(&(at, reference.index)).copied().unwrap_or_else(step);
        self.top.fed.insert((at, reference.index), edge);
        Ok(edge)
    }

    /// Adds the steps that compute a top-level tensor.
    pub fn fetch(&mut self, tensor: &str) -> Result<Edge> {
        let Reference { node, index, is_control, .. } = Reference::parse(tensor);
        let node = &self.top.nodes[self.top.position(node)?].name;
        self.inliner.fetch(&mut self.top, Reference { node, group: None, index, is_control })
    }

    /// Adds the steps that run a top-level node.
    pub fn run(&mut self, node: &str) -> Result<()> {
        let at = self.top.position(Reference::parse(node).node)?;
        self.inliner.run(&mut self.top, at)
    }

    pub fn finish(self) -> Vec<Step<'m>> {
        self.inliner.steps
    }
}

impl<'m> Inliner<'m> {
    fn push(&mut self, step: Step<'m>) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn fetch(&mut self, scope: &mut Scope<'m>, tensor: Reference<'m>) -> Result<Edge> {
        loop {
            match self.look_up(scope, tensor)? {
                Lookup::Found(edge) => return Ok(edge),
                Lookup::Needs(at) => self.run(scope, at)?,
                Lookup::Ran(_) => bail!("`^{}` is not a tensor", tensor.node),
            }
        }
    }

    /// Runs a node after all that it depends on. Only calls recurse, and their depth is limited.
    fn run(&mut self, scope: &mut Scope<'m>, root: usize) -> Result<()> {
        let (nodes, mut roots) = (scope.nodes, vec![root]);
        // Each waiting node, with the inputs still to look up and its step so far.
        let mut waiting: Vec<(usize, &[String], Step)> = Vec::new();
        let (mut next, mut back_edges) = (None, Vec::new());
        loop {
            if let Some(at) = next.take().or_else(|| waiting.is_empty().then(|| roots.pop())?) {
                if let State::New = scope.states[at] {
                    scope.states[at] = State::Open;
                    let step = Step::new(scope.name(at), &nodes[at], Vec::with_capacity(nodes[at].input.len()));
                    waiting.push((at, &nodes[at].input, Step { controls: scope.gate.into_iter().collect(), ..step }));
                }
                continue;
            }
            let Some((at, mut pending, mut step)) = waiting.pop() else { break };
            let at_node = |error, scope: &Scope| Diagnostic::from_error("bad-graph", error).at_node(&scope.name(at));
            while let (Some((input, rest)), None) = (pending.split_first(), next) {
                let reference = Reference::parse(input);
                // The edge that closes a loop is added once the loop's body has run.
                if Dataflow::of(step.op) == Some(Dataflow::Merge)
                    && let Some((from, _, source)) = nodes.get_full(reference.node)
                    && Dataflow::of(&source.op) == Some(Dataflow::NextIteration)
                {
                    roots.push(from);
                    back_edges.push((from, at));
                    pending = rest;
                    continue;
                }
                match self.look_up(scope, reference).map_err(|error| at_node(error, scope))? {
                    Lookup::Needs(earlier) => next = Some(earlier),
                    Lookup::Ran(edges) => step.controls.extend(edges),
                    Lookup::Found(edge) => step.inputs.push(edge),
                }
                pending = if next.is_some() { pending } else { rest };
            }
            match next {
                Some(_) => waiting.push((at, pending, step)),
                None => scope.states[at] = self.add(step, scope.has_switches).map_err(|error| at_node(error, scope))?,
            }
        }
        for (from, to) in back_edges {
            if let (&State::Step(node), &State::Step(merge)) = (&scope.states[from], &scope.states[to]) {
                self.steps[merge].inputs.push(Edge { node, output: 0 });
            }
        }
        Ok(())
    }

    fn look_up(&mut self, scope: &Scope<'m>, reference: Reference<'m>) -> Result<Lookup> {
        let given = match scope.function.and_then(|function| function.argument(reference)) {
            Some(argument) => *scope.arguments.get(argument).context("a function has two arguments of one name")?,
            None => {
                let at = scope.position(reference.node)?;
                match scope.fed.get(&(at, reference.index)) {
                    Some(&fed) => fed,
                    None => return self.look_up_output(scope, at, reference),
                }
            }
        };
        Ok(if reference.is_control { Lookup::Ran(Vec::new()) } else { Lookup::Found(given) })
    }

    fn look_up_output(&mut self, scope: &Scope<'m>, at: usize, reference: Reference<'m>) -> Result<Lookup> {
        let node = &scope.nodes[at];
        let start = || reference.group.map_or(Ok(Some(0)), |group| self.group_start(node, group));
        Ok(Lookup::Found(match &scope.states[at] {
            State::New => return Ok(Lookup::Needs(at)),
            State::Open => {
                let message = format!("the graph has a cycle: `{}` depends on itself", scope.name(at));
                bail!(Diagnostic::new("cycle", message))
            }
            State::Forwards(edges, None) if reference.is_control => return Ok(Lookup::Ran(edges.clone())),
            &State::Step(step) | &State::Forwards(_, Some(step)) if reference.is_control => {
                // A Switch runs whichever way it goes.
                let is_switch = Dataflow::of(&node.op) == Some(Dataflow::Switch);
                return Ok(Lookup::Ran(if is_switch {
                    self.steps[step].inputs.clone()
                } else {
                    vec![Edge { node: step, output: 0 }]
                }));
            }
            State::Forwards(edges, _) => {
                let output = start()?.unwrap_or(0) + reference.index;
                *edges.get(output).with_context(|| format!("`{}` has no output {output}", scope.name(at)))?
            }
            &State::Step(step) => {
                let start = start()?;
                if let (None, Some(group)) = (start, reference.group) {
                    self.steps[step].has_unknown_outputs |= *self.assumed_groups.entry(step).or_insert(group) != group;
                }
                Edge { node: step, output: start.unwrap_or(0) + reference.index }
            }
        }))
    }

    /// The number of the first output in a named group, unless the op declares no names.
    fn group_start(&self, node: &NodeDef, group: &str) -> Result<Option<usize>> {
        let names = self.catalog.output_names(&node.op);
        let start = if self.model.has_function(&node.op) {
            self.model.function(&node.op)?.results.get_index_of(group)
        } else if !names.is_empty() {
            names.iter().position(|name| *name == group)
        } else if let Some(op) = self.model.ops.get(&node.op) {
            let mut start = 0;
            for earlier in op.output_arg.iter().take_while(|output| output.name != group) {
                start += match (&*earlier.number_attr, &*earlier.type_list_attr) {
                    ("", "") => 1,
                    ("", types) => node.attribute(types)?.list.unwrap_or_default().r#type.len(),
                    (count, _) => u32::try_from(node.attribute(count)?.i.unwrap_or(1))? as usize,
                };
            }
            op.output_arg.iter().any(|output| output.name == group).then_some(start)
        } else {
            return Ok(None);
        };
        start.map(Some).with_context(|| format!("`{}` ({}) has no output named `{group}`", node.name, node.op))
    }

    fn add(&mut self, mut step: Step<'m>, among_switches: bool) -> Result<State> {
        if !self.callers.is_empty() {
            self.inlined += 1 + (step.name.len() + size_of_val(&step.inputs[..])) / BYTES_PER_NODE;
            if self.inlined > MAX_INLINED_NODES {
                let message = format!("the model's functions expand past the limit of {MAX_INLINED_NODES} nodes");
                bail!(Diagnostic::new("too-large", message));
            }
        }
        let function = match step.op {
            "If" | "StatelessIf" => return self.add_with_bodies(step, &["then_branch", "else_branch"]),
            "Case" | "StatelessCase" => return self.add_with_bodies(step, &["branches"]),
            "While" | "StatelessWhile" => return self.add_with_bodies(step, &["cond", "body"]),
            "PartitionedCall" | "StatefulPartitionedCall" | "TPUPartitionedCall" => {
                // The last input of a TPU call picks the device.
                step.inputs.pop_if(|_| step.op.starts_with("TPU"));
                self.model.function(&step.node.attribute("f")?.func.context("the call names no function")?.name)?
            }
            op if self.model.has_function(op) => self.model.function(op)?,
            _ => return Ok(State::Step(self.push(step))),
        };
        let mut scope = Scope::new(&function.nodes, Some(function), step.inputs.clone(), scope_prefix(&step.name));
        if among_switches {
            (scope.has_switches, scope.gate) =
                (true, Some(Edge { node: self.push(Step { op: "NoOp", ..step }), output: 0 }));
        }
        Ok(State::Forwards(self.inline(function, scope)?, None))
    }

    /// Every node of a function runs: what the results do not need may still have effects.
    fn inline(&mut self, function: &'m Function, mut scope: Scope<'m>) -> Result<Vec<Edge>> {
        let Function { name, nodes, .. } = function;
        if self.callers.iter().any(|caller| std::ptr::eq(*caller, function)) {
            let error = Diagnostic::new("recursion", format!("the function `{name}` is recursive: it calls itself"));
            bail!(error.help("write the recursion as a loop"));
        }
        ensure!(self.callers.len() < MAX_CALL_DEPTH, "calls are nested more than {MAX_CALL_DEPTH} deep");
        let (wanted, given) = (function.arguments.len(), scope.arguments.len());
        ensure!(wanted == given, "the function `{name}` takes {wanted} arguments, but is given {given}");
        self.callers.push(function);
        (0..nodes.len()).try_for_each(|at| self.run(&mut scope, at))?;
        let results =
            function.results.values().map(|tensor| self.fetch(&mut scope, Reference::parse(tensor))).collect();
        self.inlined += function.results.len() + wanted;
        self.callers.pop();
        results
    }

    fn body(&mut self, function: &'m Function, caller: &Step<'m>, arguments: usize) -> Result<Body<'m>> {
        let argument = |at| Step {
            op: "Placeholder",
            ..Step::new(format!("{}/argument_{at}", caller.name).into(), caller.node, Vec::new())
        };
        let outer = std::mem::replace(&mut self.steps, (0..arguments).map(argument).collect());
        let outer_groups = std::mem::take(&mut self.assumed_groups);
        let edges = (0..arguments).map(|node| Edge { node, output: 0 }).collect();
        // The nodes of a branch or loop repeat the scopes that their own function gave them.
        let prefix = caller.name.strip_suffix(&*caller.node.name).unwrap_or_default().to_owned();
        let outputs = self.inline(function, Scope::new(&function.nodes, Some(function), edges, prefix))?;
        self.assumed_groups = outer_groups;
        Ok(Body { arguments, steps: std::mem::replace(&mut self.steps, outer), outputs })
    }

    /// A result that is the same input whichever branch runs, and however often a loop does, is that input.
    fn add_with_bodies(&mut self, mut step: Step<'m>, keys: &[&str]) -> Result<State> {
        let is_loop = step.op.ends_with("While");
        let arguments = step.inputs.get(usize::from(!is_loop)..).context("the node has no condition")?.to_vec();
        for key in keys {
            let value = step.node.attribute(key)?;
            for named in value.func.into_iter().chain(value.list.unwrap_or_default().func) {
                step.bodies.push(self.body(self.model.function(&named.name)?, &step, arguments.len())?);
            }
        }
        let count = step.bodies.last().map(|body| body.outputs.len());
        let is_sound = match &step.bodies[..] {
            [condition, _] if is_loop => condition.outputs.len() == 1 && count == Some(arguments.len()),
            bodies => {
                !is_loop
                    && (keys.len() == 1 || bodies.len() == 2)
                    && bodies.iter().all(|body| Some(body.outputs.len()) == count)
            }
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

/// The tensor that `edge` is a copy of.
pub fn origin(steps: &[Step], mut edge: Edge) -> Edge {
    loop {
        let step = &steps[edge.node];
        match step.inputs.get(edge.output) {
            Some(&input) if passes_on(step.op) => edge = input,
            _ => return edge,
        }
    }
}
