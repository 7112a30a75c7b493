//! Turns steps into the nodes that the rest of the program sees.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::attr::AttrReader;
use super::effects::{is_table, is_variable};
use super::proto::OpDef;
use super::steps::{Body, Step};
use super::{Attr, Graph, Node, foreign, mlir, replicas};
use crate::diagnostic::Diagnostic;
use crate::ir::Name;
use crate::kernels::Detection;

/// Gives the op and attributes for a variable or a table.
pub type Resolver<'a, 'm> = &'a mut dyn FnMut(&Step<'m>) -> Result<(&'m str, Vec<(Name, Attr)>)>;

/// With the model's `ops`, nodes also get what custom and Flex operators need.
pub fn graph_of<'m>(
    body: Body<'m>,
    reader: &mut AttrReader,
    ops: Option<&FxHashMap<String, OpDef>>,
    resolve: Resolver<'_, 'm>,
) -> Result<Graph> {
    let mut nodes = Vec::with_capacity(body.steps.len());
    for step in body.steps {
        let described = match step.op {
            op if !step.runs_node() || op == "Placeholder" => Ok((op, Vec::new())),
            _ if is_variable(step.node) || is_table(step.node) => resolve(&step),
            op => reader.of_node(step.node).map(|attrs| (op, attrs)),
        };
        let (op, attrs) =
            described.map_err(|error| Diagnostic::from_error("bad-attribute", error).at_node(&step.name))?;
        let may_be_foreign = ops.is_some() && op != "Const" || op == Detection::NAME;
        let foreign = may_be_foreign.then(|| foreign::describe(&step, ops.and_then(|ops| ops.get(op))).ok()).flatten();
        let bodies = step.bodies.into_iter().map(|body| graph_of(body, reader, ops, resolve).map(Arc::new));
        nodes.push(Node {
            attrs,
            foreign: foreign.map(Arc::new),
            bodies: bodies.collect::<Result<_>>()?,
            controls: step.controls,
            writes: step.writes || step.acts_outside,
            only_acts_outside: step.acts_outside && !step.writes,
            ..Node::new(step.name, op, step.inputs)
        });
    }
    replicas::spell_out(mlir::spell_out(Graph { inputs: Vec::new(), nodes, outputs: body.outputs })?)
}
