//! Reads a model, and works out the input types that its file leaves unsaid.

use std::path::Path;

use anyhow::Result;

use super::lower::output_type;
use super::{find, foreign};
use crate::import::{self, Catalog, Edge, Graph, Selection, Source};
use crate::ir::Effect;
use crate::kernels;
use crate::tensor::Tensor;

/// Reads the selected part of the model at `path`. It fails with [`crate::diagnostic::Diagnostics`].
pub fn load(path: &Path, selection: &Selection) -> Result<Source> {
    let reading = import::read(path, selection, &OpCatalog)?;
    let types = reading.graphs_before_cuts().map(output_type).collect();
    reading.with_types(types)
}

/// Answers the importer's questions from the op table.
pub struct OpCatalog;

impl Catalog for OpCatalog {
    fn output_names(&self, op: &str) -> &[&'static str] {
        find(op).map_or(&[], |row| row.outputs)
    }

    fn is_stock_op(&self, op: &str) -> bool {
        find(op).is_some() || foreign::is_in_flex(op)
    }

    fn output_value(&self, graph: &Graph) -> Option<Tensor> {
        let source = Source::default();
        let mut held: Vec<Vec<Tensor>> = Vec::new();
        let read = |held: &[Vec<Tensor>], edge: &Edge| held.get(edge.node)?.get(edge.output).cloned();
        for node in &graph.nodes {
            let op = find(&node.op).filter(|row| row.effect == Effect::Pure)?.read_node(node, &source).ok()?;
            let inputs: Vec<Tensor> = node.inputs.iter().map(|edge| read(&held, edge)).collect::<Option<_>>()?;
            held.push(kernels::portably(|| op.eval(&inputs)).ok()?);
        }
        read(&held, graph.outputs.first()?)
    }
}
