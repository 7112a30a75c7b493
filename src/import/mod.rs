//! Files to graphs: open the file, cut out each entry point with its calls inlined, and load its variables and tables.

mod attr;
mod checkpoint;
mod cut;
mod effects;
mod flatten;
mod foreign;
mod graph;
mod inputs;
mod mlir;
mod model;
mod nodes;
mod open;
mod outline;
mod proto;
mod prune;
mod replicas;
mod request;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod text;
pub mod tflite;
mod variables;

use std::path::Path;

use anyhow::Result;
use attr::AttrReader;
use cut::Cut;
use flatten::Step;
pub use foreign::Foreign;
pub use graph::{Attr, Catalog, Dataflow, Edge, Fallbacks, Graph, Node, Selection, Signature, Source, passes_on};
use model::Model;
pub use open::refuse_lfs_pointer;
pub use outline::{Outline, OutlinedPort, OutlinedSignature, outline};
use request::{DEFAULT_SIGNATURE, End, Request, is_placeholder};
use storage::Storage;
use variables::{VariableId, Variables};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ir::{Name, Port, Type};

/// Reads the selected part of the model at `path`. It fails with [`Diagnostics`].
pub fn load(path: &Path, selection: &Selection, catalog: &dyn Catalog) -> Result<Source> {
    read(path, selection, catalog).map_err(|error| Diagnostics::from_error("bad-model", error).in_file(path).into())
}

fn read(path: &Path, selection: &Selection, catalog: &dyn Catalog) -> Result<Source> {
    let mut storage = Storage::default();
    storage.skips_checksums = selection.skips_checksums;
    let opened = open::open(path, selection.tags.as_deref(), &mut storage)?;
    let model = Model::new(opened.graph, opened.meta)?;
    let requests = request::requests(&model, selection, catalog)?;
    let cuts = gather(requests.iter().map(|request| Ok((request, Cut::new(&model, catalog, request)?))))?;
    let inputs: Vec<&Port> = cuts.iter().flat_map(|(_, cut)| &cut.inputs).map(|(end, _)| &end.port).collect();
    inputs::check_shape_names(selection, &inputs)?;

    let prefix = selection.checkpoint.as_deref().map(checkpoint::prefix_of).or(opened.checkpoint);
    let variables = Variables::new(&model, catalog, &storage, opened.folder, prefix);
    let is_frozen = !cuts.iter().flat_map(|(_, cut)| &cut.body.steps).any(|step| step.writes);
    let mut importer = Importer { model: &model, selection, catalog, variables, is_frozen };
    let wanted = cuts.iter().filter(|entry| !selection.signatures.is_empty() || !repeats_default(entry, &cuts[0]));
    let signatures = gather(wanted.map(|(request, cut)| {
        Ok(Signature {
            key: request.key.clone(),
            inputs: cut.inputs.iter().map(|(end, _)| end.port.clone()).collect(),
            outputs: request.outputs.iter().map(|end| end.port.clone()).collect(),
            graph: importer.graph(request, cut)?,
        })
    }))?;
    Ok(Source { signatures, files: storage.files_read(), declared: model.declared(), fallbacks: selection.fallbacks })
}

/// All the results, or all their errors.
fn gather<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut found = Diagnostics::default();
    let mut note = |error| found.absorb(Diagnostics::from_error("bad-model", error));
    let values = results.filter_map(|result| result.map_err(&mut note).ok()).collect();
    found.into_result().map(|()| values)
}

fn repeats_default((request, cut): &(&Request, Cut), (first, first_cut): &(&Request, Cut)) -> bool {
    first.key == DEFAULT_SIGNATURE
        && request.key != DEFAULT_SIGNATURE
        && request.outputs.iter().map(|end| &end.port.name).eq(first.outputs.iter().map(|end| &end.port.name))
        && cut.repeats(first_cut)
}

struct Importer<'m> {
    model: &'m Model,
    selection: &'m Selection,
    catalog: &'m dyn Catalog,
    variables: Variables<'m>,
    /// Whether no signature writes anything, so that every variable is a constant.
    is_frozen: bool,
}

impl<'m> Importer<'m> {
    fn graph(&mut self, request: &Request, cut: &Cut<'m>) -> Result<Graph> {
        let inputs = gather(cut.inputs.iter().zip(&cut.body.steps).map(|(input, step)| {
            let (model, selection) = (self.model, self.selection);
            let infer = || (!is_placeholder(step.node)).then(|| self.infer(request, &input.0))?;
            let ty = inputs::input_type(model, selection, input, step.node, infer);
            Ok(ty.map_err(|error| Diagnostic::from_error("bad-input", error).at_node(&step.name))?)
        }))?;
        let mut variables = cut.body.all_steps();
        variables.retain(|step| effects::is_variable(step.node) && step.op == step.node.op);
        // Together they load in parallel.
        self.variables.values(&variables)?;
        let ops = (self.selection.fallbacks != Fallbacks::default()).then_some(&self.model.ops);
        let graph = nodes::graph_of(&cut.body, &mut AttrReader::default(), ops, &mut |step| self.resource(step))?;
        Ok(Graph { inputs, ..graph })
    }

    /// A variable or table, with its identity and what it holds once the model is loaded.
    fn resource(&mut self, step: &Step<'m>) -> Result<(&'m str, Vec<(Name, Attr)>)> {
        let mut attrs = vec![("shared_name".into(), Attr::Text(VariableId::of(step.node)?.text()))];
        if effects::is_table(step.node) {
            let [keys, values] = self.variables.table(step.node)?.map(Attr::Tensor);
            attrs.extend([("keys".into(), keys), ("values".into(), values)]);
            return Ok((step.op, attrs));
        }
        let value = ("value".into(), Attr::Tensor(self.variables.values(&[step])?.remove(0)));
        if self.is_frozen {
            return Ok(("Const", vec![value]));
        }
        attrs.extend([
            value,
            ("shape".into(), Attr::Shape(step.node.attribute("shape")?.shape.and_then(|shape| shape.sizes()))),
        ]);
        Ok((step.op, attrs))
    }

    /// The type of an input that is cut from the middle of the graph, from the nodes before it.
    fn infer(&mut self, request: &Request, input: &End) -> Option<Type> {
        let (outputs, whole) = (vec![input.clone()], request.whole.clone());
        let before = Request { outputs, whole, finds_inputs: true, ..Request::default() };
        let graph = self.graph(&before, &Cut::new(self.model, self.catalog, &before).ok()?).ok()?;
        self.catalog.output_type(&graph)
    }
}
