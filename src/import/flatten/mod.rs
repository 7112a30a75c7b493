//! Puts the nodes that some tensors need into one list, in program order, with calls inlined.

mod calls;
mod expansion;

use anyhow::{Context, Result, bail};
use expansion::Expansion;
use rustc_hash::FxHashMap;

use super::graph::Dataflow;
use super::misspelling::suggesting;
use super::model::{Function, Model, Nodes, Reference, has_switches};
use super::node_def::{Inputs, NodeDef};
use super::steps::Step;
use super::{Catalog, Edge};
use crate::diagnostic::Diagnostic;
use crate::ir::Name;

/// The top-level graph, or one call of a function.
struct Scope<'m> {
    nodes: &'m Nodes,
    function: Option<&'m Function>,
    arguments: Vec<Edge>,
    /// What goes before the names of its nodes.
    prefix: String,
    states: States,
    /// Tensors whose values are given, by node and output.
    fed: FxHashMap<(usize, usize), Edge>,
    /// Whether Switch nodes here or in a caller may keep a call from running.
    has_switches: bool,
    /// The step that runs if and when this call does, where there are such nodes.
    gate: Option<Edge>,
}

/// The state of each node. Each of many signatures meets few of the graph's nodes, so the others take little room.
struct States {
    /// Zero for a node that is new.
    places: Vec<u32>,
    met: Vec<State>,
}

impl States {
    fn new(count: usize) -> Self {
        Self { places: vec![0; count], met: vec![State::New] }
    }

    fn open(&mut self, at: usize) {
        self.places[at] = self.met.len() as u32;
        self.met.push(State::Open);
    }

    fn close(&mut self, at: usize, state: State) {
        self.met[self.places[at] as usize] = state;
    }
}

impl std::ops::Index<usize> for States {
    type Output = State;

    fn index(&self, at: usize) -> &State {
        &self.met[self.places[at] as usize]
    }
}

enum State {
    New,
    /// Waiting for its inputs.
    Open,
    Step(usize),
    /// Its outputs may come from other steps. A branch or loop also has a step of its own.
    Forwards(Vec<Edge>, Option<usize>),
}

/// A node that waits for another. There may be as many as the graph is deep.
struct Waiting<'m> {
    at: usize,
    pending: Inputs<'m>,
    /// Where its own start in the stacks of inputs and of controls that have been found.
    starts: [usize; 2],
    /// The position of the node that it waits for, which spares looking up that name again.
    awaited: Option<usize>,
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
    expansion: Expansion<'m>,
    /// The output name first used for each step whose op declares none.
    assumed_groups: FxHashMap<usize, &'m str>,
}

impl<'m> Scope<'m> {
    fn new(nodes: &'m Nodes, has_switches: bool) -> Self {
        Self {
            nodes,
            function: None,
            arguments: Vec::new(),
            prefix: String::new(),
            states: States::new(nodes.len()),
            fed: FxHashMap::default(),
            has_switches,
            gate: None,
        }
    }

    fn of_call(function: &'m Function, arguments: Vec<Edge>, prefix: String) -> Self {
        Self {
            function: Some(function),
            arguments,
            prefix,
            ..Self::new(&function.nodes, has_switches(&function.nodes))
        }
    }

    /// Always a new copy, so that names lie in memory in the order in which every later pass meets them.
    fn name(&self, at: usize) -> Name {
        let name = &self.nodes.keys()[at];
        if self.prefix.is_empty() { Name::from(&**name) } else { [&self.prefix, &**name].concat().into() }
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
        let steps = Vec::with_capacity(model.nodes.len() / model.meta.signature_def.len().max(1));
        let inliner =
            Inliner { model, catalog, steps, expansion: Expansion::default(), assumed_groups: FxHashMap::default() };
        Self { inliner, top: Scope::new(&model.nodes, model.has_switches) }
    }

    /// Takes a top-level tensor as given, so that nothing before it is looked at.
    pub fn feed(&mut self, tensor: &str) -> Result<Edge> {
        let reference = Reference::parse(tensor);
        let at = self.top.position(reference.node)?;
        let step = Step::placeholder(self.top.name(at), &self.top.nodes[at]);
        let edge = || Edge { node: self.inliner.push(step), output: reference.index };
        Ok(*self.top.fed.entry((at, reference.index)).or_insert_with(edge))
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
        self.inliner.run(&mut self.top, vec![at])
    }

    /// Whether the node that gives a top-level tensor is among the steps.
    pub fn has_run(&self, tensor: &str) -> bool {
        let at = self.top.nodes.get_index_of(Reference::parse(tensor).node);
        at.is_some_and(|at| !matches!(self.top.states[at], State::New))
    }

    /// How many nodes calls have added.
    pub fn inlined(&self) -> usize {
        self.inliner.expansion.nodes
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
            match self.look_up(scope, tensor, None)? {
                Lookup::Found(edge) => return Ok(edge),
                Lookup::Needs(at) => self.run(scope, vec![at])?,
                Lookup::Ran(_) => bail!("`^{}` is not a tensor", tensor.node),
            }
        }
    }

    /// Runs the `roots` from the last to the first, each after all that it depends on. Only calls recurse, and their
    /// depth is limited.
    fn run(&mut self, scope: &mut Scope<'m>, mut roots: Vec<usize>) -> Result<()> {
        let (nodes, mut waiting) = (scope.nodes, Vec::new());
        let (mut inputs, mut controls, mut back_edges) = (Vec::new(), Vec::new(), Vec::new());
        let mut next = None;
        'nodes: loop {
            if let Some(at) = next.take().or_else(|| waiting.is_empty().then(|| roots.pop())?) {
                if let State::New = scope.states[at] {
                    scope.states.open(at);
                    let starts = [inputs.len(), controls.len()];
                    waiting.push(Waiting { at, pending: nodes[at].inputs(), starts, awaited: None });
                    controls.extend(scope.gate);
                }
                continue;
            }
            let Some(&mut Waiting { at, ref mut pending, starts, ref mut awaited }) = waiting.last_mut() else { break };
            let at_node = |error, scope: &Scope| Diagnostic::from_error("bad-graph", error).at_node(&scope.name(at));
            let (is_merge, mut rest) = (Dataflow::of(&nodes[at].op) == Some(Dataflow::Merge), pending.clone());
            while let Some(reference) = rest.next().map(Reference::parse) {
                // The edge that closes a loop is added once the loop's body has run.
                if is_merge
                    && let Some((from, _, source)) = nodes.get_full(reference.node)
                    && Dataflow::of(&source.op) == Some(Dataflow::NextIteration)
                {
                    roots.push(from);
                    back_edges.push((from, at));
                } else {
                    match self.look_up(scope, reference, awaited.take()).map_err(|error| at_node(error, scope))? {
                        Lookup::Found(edge) => inputs.push(edge),
                        Lookup::Ran(edges) => controls.extend(edges),
                        Lookup::Needs(earlier) => {
                            (next, *awaited) = (Some(earlier), Some(earlier));
                            continue 'nodes;
                        }
                    }
                }
                *pending = rest.clone();
            }
            waiting.pop();
            let step = Step::new(scope.name(at), &nodes[at], inputs.drain(starts[0]..).as_slice().to_vec());
            let step = Step { controls: controls.drain(starts[1]..).as_slice().to_vec(), ..step };
            let state = self.add(step, scope).map_err(|error| at_node(error, scope))?;
            scope.states.close(at, state);
        }
        for (from, to) in back_edges {
            if let (&State::Step(node), &State::Step(merge)) = (&scope.states[from], &scope.states[to]) {
                self.steps[merge].inputs.push(Edge { node, output: 0 });
            }
        }
        Ok(())
    }

    /// `source` is the position of the node that `reference` names, if that is known.
    fn look_up(&mut self, scope: &Scope<'m>, reference: Reference<'m>, source: Option<usize>) -> Result<Lookup> {
        let given = match scope.function.and_then(|function| function.argument(reference)) {
            Some(argument) => *scope.arguments.get(argument).context("a function has two arguments of one name")?,
            None => {
                let at = source.map_or_else(|| scope.position(reference.node), Ok)?;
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
            State::Forwards(edges, None) if reference.is_control => {
                self.expansion.add_bytes(size_of_val(&edges[..]))?;
                return Ok(Lookup::Ran(edges.clone()));
            }
            &State::Step(step) | &State::Forwards(_, Some(step)) if reference.is_control => {
                self.steps[step].is_awaited = true;
                // A Switch runs whichever way it goes.
                let is_switch = Dataflow::of(&node.op) == Some(Dataflow::Switch);
                let inputs = self.steps[step].inputs.iter().take(2).copied();
                return Ok(Lookup::Ran(if is_switch {
                    inputs.collect()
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
        } else if names.contains(&group) || !names.is_empty() && !self.model.ops.contains_key(&*node.op) {
            names.iter().position(|name| *name == group)
        } else if let Some(op) = self.model.ops.get(&*node.op) {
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
}
