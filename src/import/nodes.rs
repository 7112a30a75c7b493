//! Turns steps into the nodes that the rest of the program sees.

use std::sync::Arc;

use anyhow::Result;

use super::attr::AttrReader;
use super::effects::{is_table, is_variable};
use super::flatten::{Body, Step};
use super::{Attr, Graph, Node, replicas};
use crate::diagnostic::Diagnostic;
use crate::ir::Name;

/// Gives the op and attributes for a variable or a table.
pub type Resolver<'a, 'm> = &'a mut dyn FnMut(&Step<'m>) -> Result<(&'m str, Vec<(Name, Attr)>)>;

pub fn graph_of<'m>(body: &Body<'m>, reader: &mut AttrReader, resolve: Resolver<'_, 'm>) -> Result<Graph> {
    let mut nodes = Vec::with_capacity(body.steps.len());
    for step in &body.steps {
        let described = match step.op {
            op if op != step.node.op || op == "Placeholder" => Ok((op, Vec::new())),
            _ if is_variable(step.node) || is_table(step.node) => resolve(step),
            op => reader.of_node(step.node).map(|attrs| (op, attrs)),
        };
        let (op, attrs) =
            described.map_err(|error| Diagnostic::from_error("bad-attribute", error).at_node(&step.name))?;
        let bodies = step.bodies.iter().map(|body| graph_of(body, reader, resolve).map(Arc::new));
        nodes.push(Node {
            attrs,
            bodies: bodies.collect::<Result<_>>()?,
            controls: step.controls.clone(),
            writes: step.writes,
            ..Node::new(step.name.clone(), op, step.inputs.clone())
        });
    }
    replicas::spell_out(Graph { inputs: Vec::new(), nodes, outputs: body.outputs.clone() })
}
