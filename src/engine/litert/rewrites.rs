//! Files that give the tensors which LiteRT's C API would not.

use anyhow::Result;
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::library::MOST_RANK;
use crate::ir::{Graph, Model, Port, Signature, Value, tfl};
use crate::tensor::{DType, files};
use crate::tflite;

/// A file that is `model` with a cast to its own dtype after each output. The API cannot give an output that its
/// operator sizes during the call, but it can give a copy of one.
pub fn with_copied_outputs(model: &Model) -> Result<Bytes> {
    let mut model = model.clone();
    for signature in &mut model.signatures {
        let graph = &mut signature.graph;
        let mut copies = FxHashMap::default();
        for (at, output) in graph.outputs.clone().into_iter().enumerate() {
            let facts = graph[output].clone();
            let has_cast = !matches!(facts.dtype, DType::Str | DType::C128 | DType::U64);
            if has_cast && facts.constant.is_none() && !graph.inputs.contains(&output) {
                let cast = tfl::Cast { from: facts.dtype, to: facts.dtype };
                let copy = || graph.add_operator(cast, &[output], facts, &"".into());
                let copy = *copies.entry(output).or_insert_with(copy);
                graph.outputs[at] = copy;
            }
        }
    }
    written(&model)
}

pub const LAYERS_KEY: &str = "layers";

/// A file whose one signature gives what the operators of `graph` compute, with the values that those are.
pub fn with_layers_as_outputs(graph: &Graph) -> Result<(Bytes, Vec<Value>)> {
    let can_be_given = |value: &Value| {
        let facts = &graph[*value];
        let is_plain =
            matches!(facts.dtype, DType::F32 | DType::I8 | DType::I16 | DType::I32 | DType::I64 | DType::Bool);
        is_plain && facts.rank() <= MOST_RANK && facts.constant.is_none()
    };
    let layers: Vec<Value> =
        graph.nodes().iter().flat_map(|node| &node.outputs).copied().filter(can_be_given).collect();
    let ports = |side: &str, count: usize| -> Vec<Port> {
        (0..count).map(|at| format!("{side}{at}")).map(|name| Port { tensor_name: name.clone(), name }).collect()
    };
    let mut graph = graph.clone();
    graph.outputs = layers.clone();
    let inputs = ports("input", graph.inputs.len());
    let signature = Signature { key: LAYERS_KEY.into(), inputs, outputs: ports("layer", layers.len()), graph };
    Ok((written(&Model { signatures: vec![signature] })?, layers))
}

fn written(model: &Model) -> Result<Bytes> {
    let file = tempfile::tempfile()?;
    tflite::write(model, &file)?;
    Ok(files::map_open(&file)?)
}
