//! The steps that lie between an entry point's inputs and outputs.

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::effects::{is_variable, mark_writes};
use super::flatten::{Body, Flattener, Step};
use super::model::{Model, Reference};
use super::open::suggesting;
use super::proto::NodeDef;
use super::prune::{self, Need};
use super::request::{End, Request, is_placeholder};
use super::{Catalog, Edge};
use crate::diagnostic::{Diagnostic, join, quoted_list};

pub struct Cut<'m> {
    /// Each input, with the output of its node that it replaces. Their steps come first.
    pub inputs: Vec<(End, usize)>,
    pub body: Body<'m>,
}

impl<'m> Cut<'m> {
    pub fn new(model: &'m Model, catalog: &'m dyn Catalog, request: &Request) -> Result<Self> {
        let (mut steps, mut inputs, outputs) = locate(model, catalog, request)?;
        mark_writes(&mut steps, &[]);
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
        Ok(Self { inputs: inputs.into_iter().map(|(end, edge)| (end, edge.output)).collect(), body })
    }

    /// Whether the two take inputs of the same names and declared types, and run the same ops on them.
    pub fn repeats(&self, other: &Cut) -> bool {
        let declaration =
            |(end, _): &(End, usize)| (end.port.name.clone(), end.declared.dtype, end.declared.tensor_shape.clone());
        self.inputs.iter().map(declaration).eq(other.inputs.iter().map(declaration))
            && same_body(&self.body, &other.body)
    }
}

fn same_body(a: &Body, b: &Body) -> bool {
    let same = |(a, b): (&Step, &Step)| {
        (a.op, &a.inputs, &a.controls) == (b.op, &b.inputs, &b.controls) && same_node(a.node, b.node)
    };
    a.outputs == b.outputs && a.steps.len() == b.steps.len() && a.steps.iter().zip(&b.steps).skip(a.arguments).all(same)
}

fn same_node(a: &NodeDef, b: &NodeDef) -> bool {
    let covers = |a: &NodeDef, b: &NodeDef| a.declared_attributes().all(|entry| b.attr.contains(entry));
    // Variables and tables that are described alike still differ.
    let has_identity = || is_variable(a) || a.attr.iter().any(|entry| entry.key == "shared_name");
    std::ptr::eq(a, b) || (a.op == b.op && !has_identity() && covers(a, b) && covers(b, a))
}

/// The steps that a request may need, and where its inputs and outputs are among them.
type Located<'m> = (Vec<Step<'m>>, Vec<(End, Edge)>, Vec<Edge>);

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
    if edges.contains(&None) {
        for end in request.whole.iter().flat_map(|whole| &whole.outputs) {
            flattener.fetch(&end.port.tensor_name)?;
        }
    }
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
    Ok((steps, request.inputs.iter().cloned().zip(edges).collect(), outputs))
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
