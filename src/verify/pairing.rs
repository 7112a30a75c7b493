//! Pairs the signatures, inputs and outputs of a source model with those of a file.

use rustc_hash::FxHashMap;

use super::lossy::with_float_ends;
use crate::diagnostic::quoted_list;
use crate::import::{self, Source};
use crate::ir::{self, Graph, Model, Port, Type, Value};

/// One signature on both sides. The file's graph has its inputs and outputs in the source's order.
pub struct Pair<'a> {
    pub source: &'a import::Signature,
    pub graph: Graph,
}

fn names(ports: &[Port]) -> String {
    quoted_list(ports.iter().map(|port| &port.name))
}

/// Fails with the reason why the file cannot stand for the source.
pub fn pair(source: &Source, model: Model) -> Result<Vec<Pair<'_>>, String> {
    let keys = quoted_list(model.signatures.iter().map(|signature| &signature.key));
    // Of several with one key, the first counts.
    let mut files: FxHashMap<String, ir::Signature> =
        model.signatures.into_iter().rev().map(|file| (file.key.clone(), file)).collect();
    let is_unnamed = files.contains_key("");
    let mut pairs = Vec::new();
    // A file without signatures stands for the default one, or else for the first.
    let default = source.signatures.iter().position(|signature| signature.key == "serving_default").unwrap_or(0);
    for (_, signature) in source.signatures.iter().enumerate().filter(|(at, _)| !is_unnamed || *at == default) {
        let file = files.remove(if is_unnamed { "" } else { &signature.key });
        let file = file.ok_or_else(|| format!("the file has no signature `{}`; it has {keys}", signature.key))?;
        pairs.push(Pair { source: signature, graph: reordered(signature, file)? });
    }
    Ok(pairs)
}

fn reordered(source: &import::Signature, file: ir::Signature) -> Result<Graph, String> {
    let order = |side: &str, wanted: &[Port], ports: &[Port], values: &[Value]| {
        let named: FxHashMap<&String, &Value> = ports.iter().map(|port| &port.name).zip(values).rev().collect();
        let by_name = wanted.iter().map(|wanted| named.get(&wanted.name).map(|&&value| value));
        let found = if file.key.is_empty() { Some(by_tensor_name(wanted, ports, values)) } else { by_name.collect() };
        let found = found.filter(|_| wanted.len() == ports.len());
        found.ok_or_else(|| format!("the file's {side} are {}, but the model's are {}", names(ports), names(wanted)))
    };
    let mut graph = file.graph;
    graph.inputs = order("inputs", &source.inputs, &file.inputs, &graph.inputs)?;
    graph.outputs = order("outputs", &source.outputs, &file.outputs, &graph.outputs)?;
    Ok(with_float_ends(graph, &source.graph.inputs))
}

/// Where the tensors' names do not tell which is which, their positions do.
fn by_tensor_name(wanted: &[Port], tensors: &[Port], values: &[Value]) -> Vec<Value> {
    let mut found = values.to_vec();
    for (at, &value) in import::positions_of_tensors(tensors, wanted).into_iter().flatten().zip(values) {
        found[at] = value;
    }
    found
}

impl Pair<'_> {
    /// A note for each input that has a fixed size in the file where the model leaves it open.
    pub fn narrowed_inputs(&self) -> impl Iterator<Item = String> {
        let sides = self.source.inputs.iter().zip(&self.source.graph.inputs).zip(&self.graph.inputs);
        sides.filter_map(|((port, ty), &value)| {
            let own = &self.graph[value].ty;
            let is_narrowed = ty.sizes().into_iter().zip(own.sizes()).any(|(model, file)| model < 0 && file >= 0);
            is_narrowed.then(|| format!("the file takes `{}` only as {own}, where the model takes {ty}", port.name))
        })
    }

    /// The input types that both sides accept.
    pub fn input_types(&self) -> Result<Vec<Type>, String> {
        let sides = self.source.inputs.iter().zip(&self.source.graph.inputs).zip(&self.graph.inputs);
        let common = |((port, ty), &value): ((&Port, &Type), &Value)| {
            let declared = &self.graph[value].ty;
            ty.unify(declared)
                .map_err(|_| format!("the input `{}` is {ty} in the model, but {declared} in the file", port.name))
        };
        sides.map(common).collect()
    }
}
