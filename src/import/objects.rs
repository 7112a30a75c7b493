//! TensorFlow 2's graph of the Python objects that were saved. It is large, so each is decoded only when asked for.

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::model::Model;
use super::proto::{SavedConcreteFunction, SavedObject, SavedObjectGraph, decode};

/// Empty if the model has none, or a damaged one: nothing is computed from it.
pub struct Objects {
    nodes: Vec<Bytes>,
    functions: FxHashMap<String, SavedConcreteFunction>,
}

impl Objects {
    pub fn of(model: &Model) -> Self {
        let graph: SavedObjectGraph = decode(&model.meta.object_graph_def).unwrap_or_default();
        let functions = graph.concrete_functions.into_iter().filter_map(|entry| Some((entry.key, entry.value?)));
        Self { nodes: graph.nodes, functions: functions.collect() }
    }

    /// The object that some attributes lead to from the root.
    pub fn at(&self, path: &[&str]) -> Option<SavedObject> {
        let numbered = |number: i32| decode::<SavedObject>(self.nodes.get(usize::try_from(number).ok()?)?).ok();
        path.iter().try_fold(numbered(0)?, |parent, name| {
            numbered(parent.children.iter().find(|child| child.local_name == *name)?.node_id)
        })
    }

    pub fn function(&self, name: &str) -> Option<&SavedConcreteFunction> {
        self.functions.get(name)
    }
}

/// The top-level node that calls a signature. One that has no outputs names it nowhere else.
pub fn call_of_signature(model: &Model, key: &str) -> Option<String> {
    let function = Objects::of(model).at(&["signatures", key])?.bare_concrete_function?.concrete_function_name;
    let call = model.nodes.values().find(|node| node.callee().is_some_and(|callee| callee == function))?;
    Some(call.name.to_string())
}
