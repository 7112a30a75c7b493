//! What a model's graph says of itself. It needs no weights, and no part of the model to convert.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::attr::plain_dtype;
use super::cut::{cuts, repeats_default};
use super::effects::is_variable;
use super::inputs::{noted_dtype, noted_shape};
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::order::{Arranger, permuted};
use super::request::{End, is_placeholder, requests};
use super::storage::Storage;
use super::{Catalog, Selection, open};
use crate::ir::{Port, Type};
use crate::tensor::DType;

#[derive(Default)]
pub struct Outline {
    /// The tags of each MetaGraph, with commas between them. A bare GraphDef has none.
    pub tag_sets: Vec<String>,
    pub signatures: Vec<OutlinedSignature>,
    /// How often each op occurs in the signatures, with calls inlined.
    pub ops: BTreeMap<String, usize>,
    /// Variables and constants by name.
    pub weights: Vec<(String, Type)>,
}

pub struct OutlinedSignature {
    pub key: String,
    pub inputs: Vec<OutlinedPort>,
    pub outputs: Vec<OutlinedPort>,
}

pub struct OutlinedPort {
    pub port: Port,
    pub dtype: Option<DType>,
    /// An open size is -1.
    pub sizes: Option<Vec<i64>>,
}

/// It fails only if the file cannot be decoded. Other faults leave gaps, and [`super::load`] reports them.
pub fn outline(path: &Path, selection: &Selection, catalog: &dyn Catalog) -> Result<Outline> {
    let mut storage = Storage::default();
    let opened = open::open(path, selection.tags.as_deref(), &mut storage)?;
    let model = Model::new(opened.graph, opened.meta)?;
    let mut outline = Outline { tag_sets: opened.tag_sets, ..Outline::default() };
    let requests = requests(&model, selection, catalog).unwrap_or_default();
    let arranger = Arranger::new(&model, selection, &storage, &opened.folder);
    let mut found = Vec::new();
    for (request, cut) in requests.iter().zip(cuts(&model, catalog, &requests)) {
        let inputs: Vec<End> = match cut {
            Ok(cut) => found.push_mut(cut).inputs.iter().map(|(end, _)| end.clone()).collect(),
            Err(_) if request.finds_inputs => {
                model.nodes.values().filter(|node| is_placeholder(node)).map(|node| End::named(&node.name)).collect()
            }
            Err(_) => request.inputs.clone(),
        };
        let mut sides = [inputs, request.outputs.clone()];
        let ports = sides.each_ref().map(|ends| Vec::from_iter(ends.iter().map(|end| end.port.clone())));
        if let Ok(positions) = arranger.positions(request, [&ports[0], &ports[1]]) {
            sides = [0, 1].map(|side| permuted(&sides[side], &positions[side]));
        }
        let [inputs, outputs] = sides.map(|ends| ends.iter().map(|end| port(&model, end)).collect());
        outline.signatures.push(OutlinedSignature { key: request.key.clone(), inputs, outputs });
    }
    let distinct = found.iter().filter(|cut| !repeats_default(cut, &found[0]));
    let mut nodes: Vec<&NodeDef> = distinct.flat_map(|cut| cut.body.all_steps()).map(|step| step.node).collect();
    if nodes.is_empty() {
        nodes.extend(model.nodes.values());
    }
    let mut seen = FxHashSet::default();
    for node in nodes {
        *outline.ops.entry(node.op.to_string()).or_default() += 1;
        let weight = weight_type(node).filter(|_| seen.insert(std::ptr::from_ref(node)));
        outline.weights.extend(weight.map(|ty| (node.name.to_string(), ty)));
    }
    Ok(outline)
}

fn port(model: &Model, End { port, declared }: &End) -> OutlinedPort {
    let reference = Reference::parse(&port.tensor_name);
    let (node, output) = (model.nodes.get(reference.node), reference.index);
    let code = Some(declared.dtype).filter(|&code| code != 0).or_else(|| noted_dtype(node?, output).ok()?);
    let sizes = declared
        .tensor_shape
        .as_ref()
        .and_then(|shape| shape.sizes())
        .or_else(|| noted_shape(model, node?, output).ok()?);
    OutlinedPort { dtype: code.and_then(plain_dtype), sizes, port: port.clone() }
}

fn weight_type(node: &NodeDef) -> Option<Type> {
    let (code, shape) = match &*node.op {
        "Const" => node.attribute("value").ok()?.tensor.map(|tensor| (tensor.dtype, tensor.tensor_shape))?,
        _ if is_variable(node) => (node.attribute("dtype").ok()?.r#type?, node.attribute("shape").ok()?.shape),
        _ => return None,
    };
    Some(Type::declared(plain_dtype(code)?, &shape.unwrap_or_default().sizes()?))
}
