//! Files to graphs: open the file, cut out each entry point with its calls inlined, and load its variables and tables.

mod attr;
mod checkpoint;
mod cut;
mod effects;
mod flatten;
mod foreign;
mod graph;
mod inputs;
mod misspelling;
mod mlir;
mod model;
mod node_def;
mod nodes;
mod objects;
mod open;
mod order;
mod other_formats;
mod outline;
mod outside;
mod proto;
mod prune;
mod reading;
mod replicas;
mod request;
mod stand_in;
mod steps;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod variables;

use std::path::Path;

use anyhow::Result;
use attr::AttrReader;
use cut::{Cut, repeats_default};
pub use foreign::Foreign;
pub use graph::{
    Attr, Catalog, Dataflow, Edge, Fallbacks, Graph, Node, STAND_IN_PREFIX, Selection, Signature, Source, passes_on,
};
#[cfg(any(test, fuzzing))]
pub use mlir::standalone::source_of_module;
use model::Model;
use order::Arranger;
pub use order::{Layout, Order, SignatureLayout, positions_of_tensors};
pub use outline::{Outline, OutlinedPort, OutlinedSignature, outline};
pub use reading::Reading;
use reading::UntypedInput;
use request::{End, Request, is_placeholder};
use rustc_hash::FxHashSet;
use steps::Step;
use storage::Storage;
pub use storage::expect_sparse_reads;
use variables::{VariableId, Variables};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ir::{Name, Port, Type};
use crate::tensor::DType;

/// Reads the selected part of the model at `path`. It fails with [`Diagnostics`].
pub fn read(path: &Path, selection: &Selection, catalog: &dyn Catalog) -> Result<Reading> {
    read_model(path, selection, catalog).map_err(|error| in_model(error, path))
}

fn in_model(error: anyhow::Error, path: &Path) -> anyhow::Error {
    Diagnostics::from_error("bad-model", error).in_file(path).into()
}

fn at_input(error: anyhow::Error, node: &Name) -> anyhow::Error {
    Diagnostic::from_error("bad-input", error).at_node(node).into()
}

fn read_model(path: &Path, selection: &Selection, catalog: &dyn Catalog) -> Result<Reading> {
    let mut storage = Storage::default();
    storage.skips_checksums = selection.skips_checksums;
    let opened = open::open(path, selection.tags.as_deref(), &mut storage)?;
    let model = Model::new(opened.graph, opened.meta)?;
    let requests = request::requests(&model, selection, catalog)?;
    let prefix = selection.checkpoint.as_deref().map(checkpoint::prefix_of).or(opened.checkpoint);
    let mut variables = Variables::new(&model, catalog, &storage, opened.folder.clone(), prefix);
    let cuts = rayon::in_place_scope(|scope| {
        if variables.are_restored() {
            // A fault is found again if a variable is needed.
            scope.spawn(|_| drop(variables.trace()));
        }
        gather(cut::cuts(&model, catalog, &requests))
    })?;
    let in_like: FxHashSet<&str> =
        if let Order::Like(layout) = &selection.order { layout.keys().collect() } else { FxHashSet::default() };
    let is_wanted = |cut: &Cut| !selection.signatures.is_empty() || !repeats_default(cut, &cuts[0]);
    let wanted: Vec<bool> = cuts.iter().map(|cut| in_like.contains(&*cut.request.key) || is_wanted(cut)).collect();
    let cuts: Vec<Cut> = cuts.into_iter().zip(wanted).filter_map(|(cut, is_wanted)| is_wanted.then_some(cut)).collect();
    let inputs: Vec<&Port> = cuts.iter().flat_map(|cut| &cut.inputs).map(|(end, _)| &end.port).collect();
    inputs::check_shapes(selection, &inputs)?;

    let is_frozen = !cuts.iter().flat_map(|cut| &cut.body.steps).any(|step| step.writes);
    let mut importer = Importer { model: &model, selection, catalog, variables, is_frozen, untyped: Vec::new() };
    let signatures = gather(cuts.into_iter().map(|cut| {
        let request = cut.request;
        let signature = Signature {
            key: cut.request.key.clone(),
            inputs: cut.inputs.iter().map(|(end, _)| end.port.clone()).collect(),
            outputs: cut.request.outputs.iter().map(|end| end.port.clone()).collect(),
            graph: importer.graph(cut)?,
        };
        Ok((request, signature))
    }))?;
    if selection.checkpoint.is_some() {
        importer.variables.check_checkpoint_is_used()?;
    }
    let source = Source {
        notes: signatures
            .iter()
            .filter_map(|(request, signature)| order::doubt(selection, request, signature))
            .collect(),
        signatures: Arranger::new(&model, selection, &storage, &opened.folder).arrange(signatures)?,
        files: storage.files_read(),
        declared: model.declared(),
        fallbacks: selection.fallbacks,
        narrows_float64: selection.narrows_float64,
    };
    Ok(Reading { path: path.into(), source, untyped: importer.untyped })
}

/// All the results, or all their errors.
fn gather<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut found = Diagnostics::default();
    let mut note = |error| found.absorb(Diagnostics::from_error("bad-model", error));
    let values = results.filter_map(|result| result.map_err(&mut note).ok()).collect();
    found.into_result().map(|()| values)
}

struct Importer<'m> {
    model: &'m Model,
    selection: &'m Selection,
    catalog: &'m dyn Catalog,
    variables: Variables<'m>,
    /// Whether no signature writes anything, so that every variable is a constant.
    is_frozen: bool,
    untyped: Vec<UntypedInput>,
}

impl Importer<'_> {
    fn graph(&mut self, cut: Cut) -> Result<Graph> {
        let inputs = gather(cut.inputs.iter().zip(&cut.body.steps).map(|(input, step)| {
            self.input_type(cut.request, input, step).map_err(|error| at_input(error, &step.name))
        }))?;
        let mut variables = cut.body.all_steps();
        variables.retain(|step| effects::is_variable(step.node) && step.runs_node());
        // Together they load in parallel.
        self.variables.load(&variables)?;
        let Fallbacks { custom, flex, .. } = self.selection.fallbacks;
        let ops = (custom || flex).then_some(&self.model.ops);
        let graph = nodes::graph_of(cut.body, &mut AttrReader::default(), ops, &mut |step| self.resource(step))?;
        Ok(Graph { inputs, ..graph })
    }

    /// A variable or table, with its identity and what it holds once the model is loaded.
    fn resource<'s>(&mut self, step: &Step<'s>) -> Result<(&'s str, Vec<(Name, Attr)>)> {
        let name = || anyhow::Ok(("shared_name".into(), Attr::Text(VariableId::of(step.node)?.text())));
        if effects::is_table(step.node) {
            let [keys, values] = self.variables.table(step.node)?.map(Attr::Tensor);
            return Ok((step.op, vec![name()?, ("keys".into(), keys), ("values".into(), values)]));
        }
        let value = ("value".into(), Attr::Tensor(self.variables.value(step)?));
        if self.is_frozen {
            return Ok(("Const", vec![value]));
        }
        let sizes = step.node.attribute("shape")?.shape.and_then(|shape| shape.sizes());
        Ok((step.op, vec![name()?, value, ("shape".into(), Attr::Shape(sizes))]))
    }

    /// Gives a stand-in for a type that only the nodes before the input tell, and leaves those to the caller.
    fn input_type(&mut self, request: &Request, input: &(End, usize), step: &Step) -> Result<Type> {
        let stated = inputs::stated(self.model, self.selection, input, step.node)?;
        let is_open = !stated.is_whole() && !is_placeholder(step.node);
        let Some(before) = is_open.then(|| self.graph_before(request, &input.0)).flatten() else {
            return stated.completed(None);
        };
        self.untyped.push(UntypedInput { signature: request.key.clone(), node: step.name.clone(), stated, before });
        Ok(Type::fixed(DType::F32, &[]))
    }

    fn graph_before(&mut self, request: &Request, input: &End) -> Option<Graph> {
        let before = Request {
            outputs: vec![input.clone()],
            whole: request.whole.clone(),
            finds_inputs: true,
            wants_only_types: true,
            ..Request::default()
        };
        self.graph(Cut::new(self.model, self.catalog, &before).ok()?).ok()
    }
}
