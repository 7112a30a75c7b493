//! The steps that lie between an entry point's inputs and outputs.

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::{is_variable, mark_writes};
use super::flatten::Flattener;
use super::misspelling::suggesting;
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::prune::{self, Need};
use super::request::{DEFAULT_SIGNATURE, End, Request, is_placeholder};
use super::steps::{Body, Step};
use super::{Catalog, Edge, outside};
use crate::diagnostic::{Diagnostic, join, quoted_list};

/// For all the signatures together. Each may be small in the file and call the same large function.
const MAX_INLINED_NODES: usize = 4_000_000;

pub struct Cut<'m> {
    pub request: &'m Request,
    /// How many nodes calls added before pruning.
    inlined: usize,
    /// Each input, with the output of its node that it replaces. Their steps come first.
    pub inputs: Vec<(End, usize)>,
    pub body: Body<'m>,
}

/// One for each request.
pub fn cuts<'m>(
    model: &'m Model,
    catalog: &'m dyn Catalog,
    requests: &'m [Request],
) -> impl Iterator<Item = Result<Cut<'m>>> {
    let mut inlined = 0;
    requests.iter().map(move |request| {
        if inlined > MAX_INLINED_NODES {
            let message = format!("the model's signatures expand past the limit of {MAX_INLINED_NODES} nodes");
            bail!(Diagnostic::new("too-large", message).help("choose some of them with --signature"));
        }
        Cut::new(model, catalog, request).inspect(|cut| inlined += cut.inlined)
    })
}

/// Whether `cut` is `serving_default` under another key, as Keras 3's `serve` is. That one comes `first`.
pub fn repeats_default(cut: &Cut, first: &Cut) -> bool {
    let declared =
        |(end, _): &(End, usize)| (end.port.name.clone(), end.declared.dtype, end.declared.tensor_shape.clone());
    let [outputs, first_outputs] = [cut, first].map(|cut| cut.request.outputs.iter().map(|end| &end.port.name));
    first.request.key == DEFAULT_SIGNATURE
        && cut.request.key != DEFAULT_SIGNATURE
        && outputs.eq(first_outputs)
        && cut.inputs.iter().map(declared).eq(first.inputs.iter().map(declared))
        && same_body(&cut.body, &first.body)
}

impl<'m> Cut<'m> {
    pub fn new(model: &'m Model, catalog: &'m dyn Catalog, request: &'m Request) -> Result<Self> {
        let mut located = locate(model, catalog, request)?;
        mark_writes(&mut located.steps, &[]);
        if !request.wants_only_types && outside::Marker::new(model, catalog).mark(&mut located.steps) {
            located.drop_effects_beyond_the_cut();
        }
        let Located { steps, mut inputs, outputs, inlined, .. } = located;
        let mut fed = FxHashSet::default();
        if let Some((end, _)) = inputs.iter().find(|(_, edge)| !fed.insert(*edge)) {
            bail!(Diagnostic::new("bad-selection", format!("`{}` is given as an input twice", end.port.tensor_name)));
        }
        let edges = |inputs: &[(End, Edge)]| inputs.iter().map(|(_, edge)| *edge).collect::<Vec<_>>();
        let mut needs = prune::needs(&steps, &edges(&inputs), &outputs);
        let mut unfed: Vec<usize> =
            (0..steps.len()).filter(|&at| needs[at] == Need::Value && is_placeholder(steps[at].node)).collect();
        unfed.sort_by_key(|&at| model.nodes.get_index_of(&steps[at].name));
        if !request.finds_inputs && !unfed.is_empty() {
            bail!(refuse_unfed(&unfed.iter().map(|&at| &*steps[at].name).collect::<Vec<_>>(), request));
        }
        for at in unfed {
            let mut declared = request.whole.iter().flat_map(|whole| &whole.inputs);
            let end = declared.find(|end| Reference::parse(&end.port.tensor_name).node == &*steps[at].name);
            inputs.push((end.cloned().unwrap_or_else(|| End::named(&steps[at].name)), Edge { node: at, output: 0 }));
            needs[at] = Need::Nothing;
        }
        let body = prune::keep(steps, &needs, &edges(&inputs), &outputs)?;
        Ok(Self { request, inlined, inputs: inputs.into_iter().map(|(end, edge)| (end, edge.output)).collect(), body })
    }
}

fn same_body(a: &Body, b: &Body) -> bool {
    let same = |(a, b): (&Step, &Step)| {
        (a.op, &a.inputs, &a.controls) == (b.op, &b.inputs, &b.controls) && same_node(a.node, b.node)
    };
    a.outputs == b.outputs && a.steps.len() == b.steps.len() && a.steps.iter().zip(&b.steps).skip(a.arguments).all(same)
}

fn same_node(a: &NodeDef, b: &NodeDef) -> bool {
    fn settings(node: &NodeDef) -> Option<FxHashMap<&[u8], &[u8]>> {
        let settings: FxHashMap<_, _> = node.declared_attributes().collect::<Result<_>>().ok()?;
        // Variables and tables that are described alike still differ.
        Some(settings).filter(|settings| !is_variable(node) && !settings.contains_key(&b"shared_name"[..]))
    }
    std::ptr::eq(a, b) || (a.op == b.op && settings(a).is_some_and(|own| Some(own) == settings(b)))
}

/// The steps that a request may need, and where its inputs and outputs are among them.
struct Located<'m> {
    steps: Vec<Step<'m>>,
    inputs: Vec<(End, Edge)>,
    outputs: Vec<Edge>,
    /// The signature's other outputs, which the same calls give.
    unwanted: Vec<Edge>,
    /// Whether every output lies inside a call, whose other nodes are among the steps all the same.
    ends_inside_call: bool,
    inlined: usize,
}

impl Located<'_> {
    /// The user has left out what comes before the inputs, after the outputs, or on the way to other outputs.
    fn drop_effects_beyond_the_cut(&mut self) {
        let fed: Vec<Edge> = self.inputs.iter().map(|(_, edge)| *edge).collect();
        let replaced = FxHashSet::from_iter(fed.iter().filter_map(|edge| {
            let step = &self.steps[edge.node];
            (!step.runs_node()).then_some(std::ptr::from_ref(step.node))
        }));
        let before_inputs = ancestors(&self.steps, &fed, true);
        let before_outputs = ancestors(&self.steps, &self.outputs, true);
        let before_unwanted = ancestors(&self.steps, &self.unwanted, false);
        for (at, step) in self.steps.iter_mut().enumerate() {
            let is_before = before_inputs[at] || replaced.contains(&std::ptr::from_ref(step.node));
            let is_after = self.ends_inside_call && !before_outputs[at];
            step.acts_outside &= !(is_before || is_after || before_unwanted[at]);
        }
    }
}

/// For each step, whether it gives one of the `ends` or leads to one.
fn ancestors(steps: &[Step], ends: &[Edge], follows_controls: bool) -> Vec<bool> {
    let mut leads = vec![false; steps.len()];
    let mut pending = ends.to_vec();
    while let Some(Edge { node, .. }) = pending.pop() {
        if !std::mem::replace(&mut leads[node], true) {
            pending.extend(&steps[node].inputs);
            pending.extend(steps[node].controls.iter().filter(|_| follows_controls));
        }
    }
    leads
}

fn locate<'m>(model: &'m Model, catalog: &'m dyn Catalog, request: &Request) -> Result<Located<'m>> {
    let mut flattener = Flattener::new(model, catalog);
    let at_top = |end: &&End| model.nodes.contains_key(Reference::parse(&end.port.tensor_name).node);
    let mut edges = Vec::new();
    for end in &request.inputs {
        edges.push(Some(end).filter(at_top).map(|end| flattener.feed(&end.port.tensor_name)).transpose()?);
    }
    for end in &request.outputs {
        edges.push(Some(end).filter(at_top).map(|end| flattener.fetch(&end.port.tensor_name)).transpose()?);
    }
    request.call.iter().try_for_each(|call| flattener.run(call))?;
    if edges.contains(&None) {
        for end in request.whole.iter().flat_map(|whole| &whole.outputs) {
            flattener.fetch(&end.port.tensor_name)?;
        }
    }
    let ends_inside_call = !request.outputs.is_empty() && !request.outputs.iter().any(|end| at_top(&end));
    let mut unwanted = Vec::new();
    for end in request.whole.iter().flat_map(|whole| &whole.outputs) {
        let tensor = &end.port.tensor_name;
        let is_wanted = |own: &End| Reference::parse(&own.port.tensor_name) == Reference::parse(tensor);
        if flattener.has_run(tensor) && !request.outputs.iter().any(is_wanted) && !ends_inside_call {
            unwanted.push(flattener.fetch(tensor)?);
        }
    }
    let inlined = flattener.inlined();
    let steps = flattener.finish();
    let roles = request.inputs.iter().map(|end| (end, true)).chain(request.outputs.iter().map(|end| (end, false)));
    let edge = |((end, is_input), edge): ((&End, bool), Option<Edge>)| {
        edge.map_or_else(|| inside_call(model, &steps, &end.port.tensor_name, is_input), Ok)
    };
    let mut edges: Vec<Edge> = roles.zip(edges).map(edge).collect::<Result<_>>()?;
    let outputs = edges.split_off(request.inputs.len());
    let mut names = FxHashSet::default();
    if let Some(end) = request.outputs.iter().find(|end| !names.insert(&end.port.name)) {
        bail!(Diagnostic::new("bad-selection", format!("`{}` is given as an output twice", end.port.name)));
    }
    let inputs = request.inputs.iter().cloned().zip(edges).collect();
    Ok(Located { steps, inputs, outputs, unwanted, ends_inside_call, inlined })
}

/// Finds a tensor by the name that it has once calls are inlined.
fn inside_call(model: &Model, steps: &[Step], tensor: &str, is_input: bool) -> Result<Edge> {
    let Reference { node: name, index: output, .. } = Reference::parse(tensor);
    let code = if is_input { "unknown-input" } else { "unknown-output" };
    match (0..steps.len()).filter(|&at| &*steps[at].name == name).collect::<Vec<_>>()[..] {
        [node] => Ok(Edge { node, output }),
        [] => {
            let names: FxHashSet<&str> =
                model.nodes.keys().chain(steps.iter().map(|s| &s.name)).map(|n| &**n).collect();
            let error = Diagnostic::new(code, format!("the graph has no node `{name}`"));
            let flag = if is_input { "--inputs" } else { "--outputs" };
            bail!(
                suggesting(error, name, names).help(format!("check the name, or leave out {flag} to have them found"))
            )
        }
        ref several => {
            let message = format!("{} nodes in the model's functions are named `{name}`", several.len());
            bail!(Diagnostic::new(code, message).help("cut at a node whose name is unique"))
        }
    }
}

fn refuse_unfed(placeholders: &[&str], request: &Request) -> Diagnostic {
    let message = format!("the outputs need {}, which the inputs leave out", quoted_list(placeholders));
    let all = request.inputs.iter().map(|end| &*end.port.tensor_name).chain(placeholders.iter().copied());
    let error = Diagnostic::new("missing-input", message).at_node(placeholders[0]);
    error.help(format!("give every input: `--inputs {}`", join(all, ",")))
}
