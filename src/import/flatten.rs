//! Puts the nodes that some tensors need into one list, in program order, with calls inlined.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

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
pub struct Step<'m> {
    pub name: Name,
    pub node: &'m NodeDef,
    pub inputs: Vec<Edge>,
    /// Whether its users name several outputs whose order nothing tells.
    pub has_unknown_outputs: bool,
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
}

#[derive(Clone)]
enum State {
    New,
    /// Waiting for its inputs.
    Open,
    Step(usize),
    /// Its outputs come from other steps.
    Forwards(Vec<Edge>),
}

enum Lookup {
    Found(Edge),
    /// The node has run, and only that was asked.
    Ran,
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
        Self { nodes, function, arguments, prefix, states: vec![State::New; nodes.len()], fed: FxHashMap::default() }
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
            node: self.inliner.push(self.top.name(at), &self.top.nodes[at], Vec::new()),
            output: reference.index,
        };
        let edge = self.top.fed.get(&(at, reference.index)).copied().unwrap_or_else(step);
        self.top.fed.insert((at, reference.index), edge);
        Ok(edge)
    }

    /// Adds the steps that compute a top-level tensor.
    pub fn fetch(&mut self, tensor: &'m str) -> Result<Edge> {
        self.inliner.fetch(&mut self.top, tensor)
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
    fn push(&mut self, name: Name, node: &'m NodeDef, inputs: Vec<Edge>) -> usize {
        self.steps.push(Step { name, node, inputs, has_unknown_outputs: false });
        self.steps.len() - 1
    }

    fn fetch(&mut self, scope: &mut Scope<'m>, tensor: &'m str) -> Result<Edge> {
        loop {
            match self.look_up(scope, Reference::parse(tensor))? {
                Lookup::Found(edge) => return Ok(edge),
                Lookup::Needs(at) => self.run(scope, at)?,
                Lookup::Ran => bail!("`{tensor}` is not a tensor"),
            }
        }
    }

    /// Runs a node after all that it depends on. Only calls recurse, and their depth is limited.
    fn run(&mut self, scope: &mut Scope<'m>, root: usize) -> Result<()> {
        let (nodes, mut roots) = (scope.nodes, vec![root]);
        // Each waiting node, with the inputs still to look up and those found.
        let mut waiting: Vec<(usize, &[String], Vec<Edge>)> = Vec::new();
        let mut next = None;
        loop {
            if let Some(at) = next.take().or_else(|| waiting.is_empty().then(|| roots.pop())?) {
                if let State::New = scope.states[at] {
                    scope.states[at] = State::Open;
                    waiting.push((at, &nodes[at].input, Vec::with_capacity(nodes[at].input.len())));
                }
                continue;
            }
            let Some((at, pending, found)) = waiting.last_mut() else { return Ok(()) };
            let (at, node) = (*at, &nodes[*at]);
            let at_node = |error, scope: &Scope| Diagnostic::from_error("bad-graph", error).at_node(&scope.name(at));
            let Some((input, rest)) = pending.split_first() else {
                let inputs = std::mem::take(found);
                scope.states[at] = self.add(scope.name(at), node, inputs).map_err(|error| at_node(error, scope))?;
                waiting.pop();
                continue;
            };
            let reference = Reference::parse(input);
            // The edge that closes a loop is cut. The loop's body still runs, afterwards.
            if node.op.ends_with("NextIteration") {
                roots.push(scope.position(reference.node).map_err(|error| at_node(error, scope))?);
                *pending = rest;
                continue;
            }
            match self.look_up(scope, reference).map_err(|error| at_node(error, scope))? {
                Lookup::Needs(earlier) => next = Some(earlier),
                Lookup::Ran => *pending = rest,
                Lookup::Found(edge) => {
                    found.push(edge);
                    *pending = rest;
                }
            }
        }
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
        Ok(if reference.is_control { Lookup::Ran } else { Lookup::Found(given) })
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
            _ if reference.is_control => return Ok(Lookup::Ran),
            State::Forwards(edges) => {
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

    fn add(&mut self, name: Name, node: &'m NodeDef, inputs: Vec<Edge>) -> Result<State> {
        if !self.callers.is_empty() {
            self.inlined += 1 + (name.len() + size_of_val(&inputs[..])) / BYTES_PER_NODE;
            if self.inlined > MAX_INLINED_NODES {
                let message = format!("the model's functions expand past the limit of {MAX_INLINED_NODES} nodes");
                bail!(Diagnostic::new("too-large", message));
            }
        }
        match &*node.op {
            "PartitionedCall" | "StatefulPartitionedCall" => {
                let callee = node.attribute("f")?.func.context("the call names no function")?;
                self.inline(self.model.function(&callee.name)?, &name, inputs)
            }
            "If" | "StatelessIf" | "Case" | "StatelessCase" => self.branch(name, node, inputs),
            op if self.model.has_function(op) => self.inline(self.model.function(op)?, &name, inputs),
            _ => Ok(State::Step(self.push(name, node, inputs))),
        }
    }

    /// Every node of a function runs: what the results do not need may still have effects.
    fn inline(&mut self, function: &'m Function, call: &str, arguments: Vec<Edge>) -> Result<State> {
        let Function { name, nodes, .. } = function;
        if self.callers.iter().any(|caller| std::ptr::eq(*caller, function)) {
            let error = Diagnostic::new("recursion", format!("the function `{name}` is recursive: it calls itself"));
            bail!(error.help("write the recursion as a loop"));
        }
        ensure!(self.callers.len() < MAX_CALL_DEPTH, "calls are nested more than {MAX_CALL_DEPTH} deep");
        let (wanted, given) = (function.arguments.len(), arguments.len());
        ensure!(wanted == given, "the function `{name}` takes {wanted} arguments, but is given {given}");
        let mut scope = Scope::new(nodes, Some(function), arguments, scope_prefix(call));
        self.callers.push(function);
        (0..nodes.len()).try_for_each(|at| self.run(&mut scope, at))?;
        let results: Result<_> = function.results.values().map(|tensor| self.fetch(&mut scope, tensor)).collect();
        self.inlined += function.results.len();
        self.callers.pop();
        results.map(State::Forwards)
    }

    /// A result for which every branch passes on the same tensor is that tensor.
    fn branch(&mut self, name: Name, node: &'m NodeDef, inputs: Vec<Edge>) -> Result<State> {
        let branches = self.model.functions_of(node)?;
        let first = branches.first().context("the node has no branches")?;
        let passed = |branch: &Function, result| inputs.get(1 + branch.passed_argument(result)?).copied();
        let result = |output| {
            let common = passed(first, output).filter(|&edge| branches.iter().all(|b| passed(b, output) == Some(edge)));
            common.unwrap_or(Edge { node: self.steps.len(), output })
        };
        let results = (0..first.results.len()).map(result).collect();
        self.push(name, node, inputs);
        Ok(State::Forwards(results))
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
        match (&*step.node.op, step.inputs.get(edge.output)) {
            ("Identity" | "IdentityN" | "RefIdentity", Some(&input)) => edge = input,
            _ => return edge,
        }
    }
}
