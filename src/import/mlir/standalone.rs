//! A bare module as a whole model, so that a fuzzer can change its bytes directly.

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{CALL, NEWEST_CALL_VERSION, bytecode, flow, spell_out};
use crate::import::{Attr, Edge, Graph, Node, Signature, Source};
use crate::ir::{Port, Type};

/// One call of the module, on inputs of the types that its `main` declares.
pub fn source_of_module(module: &Bytes) -> Result<Source> {
    let (tables, operations) = bytecode::read(module)?;
    let main = *flow::functions(&tables, &operations)?.get("main").context("the module has no `main`")?;
    let types = main.arguments.iter().map(|&value| tables.type_of(value).map(|ty| Type::declared(ty.dtype, &ty.sizes)));
    let inputs: Vec<Type> = types.collect::<Result<_>>()?;
    let (count, results) = (inputs.len(), main.operations.last().map_or(0, |last| last.operands.len()));

    let mut nodes = vec![Node::new("x".into(), "Placeholder", Vec::new()); count];
    let attrs = vec![("module".into(), Attr::Text(module.clone())), ("version".into(), Attr::Int(NEWEST_CALL_VERSION))];
    let arguments = (0..count).map(|node| Edge { node, output: 0 }).collect();
    nodes.push(Node { attrs, ..Node::new("call".into(), CALL, arguments) });
    let graph =
        spell_out(Graph { inputs, nodes, outputs: (0..results).map(|output| Edge { node: count, output }).collect() })?;

    let ports = |count| (0..count).map(|at| Port { name: format!("p{at}"), tensor_name: format!("p{at}") }).collect();
    let signature = Signature { key: "main".into(), inputs: ports(count), outputs: ports(results), graph };
    Ok(Source { signatures: vec![signature], ..Source::default() })
}
