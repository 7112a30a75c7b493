//! The order of signatures, inputs and outputs, for apps that go by position.

mod declared;
mod keras;
mod like;
mod natural;

use std::path::Path;

use anyhow::Result;
use declared::Declared;
pub use like::{Layout, SignatureLayout, positions_of_tensors};
use rustc_hash::FxHashMap;

use super::model::Model;
use super::request::Request;
use super::storage::Storage;
use super::{Edge, Selection, Signature};
use crate::ir::Port;

#[derive(Clone, Debug, Default)]
pub enum Order {
    /// As the model's author gave it.
    #[default]
    Declared,
    /// As in the files of TensorFlow's converter, by its version.
    Converter1,
    Converter2,
    Like(Layout),
}

/// For the inputs and for the outputs, where each new position finds its port among the old ones.
pub type Positions = [Vec<usize>; 2];

pub struct Arranger<'m> {
    selection: &'m Selection,
    declared: Declared<'m>,
    /// Whether the order is that of TensorFlow's importer of signatures, which shuffles them on purpose.
    is_shuffled: bool,
}

impl<'m> Arranger<'m> {
    pub fn new(model: &'m Model, selection: &'m Selection, storage: &'m Storage, folder: &'m Path) -> Self {
        let is_shuffled = match selection.order {
            Order::Converter2 => true,
            Order::Converter1 => model.marks_any_function(),
            _ => false,
        };
        Self { selection, declared: Declared::new(model, storage, folder), is_shuffled }
    }

    /// The order that `request` has if no other file gives one.
    pub fn positions(&self, request: &Request, sides: [&[Port]; 2]) -> Result<Positions> {
        let mut positions = sides.map(|ports| Vec::from_iter(0..ports.len()));
        let Some(signature) = request.signature() else { return Ok(positions) };
        let flags = [&self.selection.inputs, &self.selection.outputs];
        for side in (0..2).filter(|&side| flags[side].is_empty() && sides[side].len() > 1) {
            let ports = sides[side];
            let order = &mut positions[side];
            match self.selection.order {
                _ if self.is_shuffled => order.sort_by_key(|&at| farmhash::fingerprint64(ports[at].name.as_bytes())),
                Order::Converter1 => order.sort_by_key(|&at| &ports[at].tensor_name),
                _ => {
                    let names =
                        if side == 0 { self.declared.inputs(signature) } else { self.declared.outputs(signature)? };
                    let ranks: FxHashMap<&str, usize> = names.into_iter().zip(0..).collect();
                    order.sort_by_key(|&at| ranks.get(&*ports[at].name).copied().unwrap_or(usize::MAX));
                }
            }
        }
        Ok(positions)
    }

    /// Puts the signatures, each with the request that it comes from, and their ports in order.
    pub fn arrange(&self, signatures: Vec<(&Request, Signature)>) -> Result<Vec<Signature>> {
        let mut arranged = Vec::new();
        for (request, mut signature) in signatures {
            let positions = self.positions(request, [&signature.inputs, &signature.outputs])?;
            reorder(&mut signature, &positions);
            arranged.push(signature);
        }
        match &self.selection.order {
            Order::Declared => {}
            Order::Converter1 | Order::Converter2 => arranged.sort_by(|a, b| a.key.cmp(&b.key)),
            Order::Like(layout) => layout.impose(&mut arranged, self.selection)?,
        }
        Ok(arranged)
    }
}

/// Says so if TensorFlow's order is wanted, and `request` has none.
pub fn doubt(selection: &Selection, request: &Request, signature: &Signature) -> Option<String> {
    let is_guessed = |flag: &[String], ports: &[Port]| flag.is_empty() && ports.len() > 1;
    let is_wanted = matches!(selection.order, Order::Converter1 | Order::Converter2);
    let any_is_guessed =
        is_guessed(&selection.inputs, &signature.inputs) || is_guessed(&selection.outputs, &signature.outputs);
    (is_wanted && any_is_guessed && request.signature().is_none()).then(|| {
        "TensorFlow's order of inputs and outputs cannot be derived for a graph without signatures, so they are in the \
         graph's own; to choose it, give --input_arrays and --output_arrays, or --like=OLD.tflite"
            .into()
    })
}

pub fn permuted<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| items[at].clone()).collect()
}

/// The nodes after the inputs stay where they are, so the order of the operators never depends on that of the ports.
fn reorder(signature: &mut Signature, [inputs, outputs]: &Positions) {
    let graph = &mut signature.graph;
    signature.outputs = permuted(&signature.outputs, outputs);
    graph.outputs = permuted(&graph.outputs, outputs);
    if inputs.is_sorted() {
        return;
    }
    signature.inputs = permuted(&signature.inputs, inputs);
    graph.inputs = permuted(&graph.inputs, inputs);
    let placeholders = permuted(&graph.nodes, inputs);
    graph.nodes[..inputs.len()].clone_from_slice(&placeholders);
    let mut places = vec![0; inputs.len()];
    inputs.iter().enumerate().for_each(|(new, &old)| places[old] = new);
    let read = graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.controls));
    for Edge { node, .. } in read.chain(&mut graph.outputs) {
        *node = places.get(*node).copied().unwrap_or(*node);
    }
}
