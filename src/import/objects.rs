//! TensorFlow 2's graph of the Python objects that were saved. It is large, so each is decoded only when asked for.

use super::model::Model;
use super::proto::{SavedConcreteFunction, SavedObject, SavedObjectGraph, decode};

/// Empty if the model has none, or a damaged one: nothing is computed from it.
pub struct Objects(SavedObjectGraph);

impl Objects {
    pub fn of(model: &Model) -> Self {
        Self(decode(&model.meta.object_graph_def).unwrap_or_default())
    }

    /// The object that some attributes lead to from the root.
    pub fn at(&self, path: &[&str]) -> Option<SavedObject> {
        let numbered = |number: i32| decode::<SavedObject>(self.0.nodes.get(usize::try_from(number).ok()?)?).ok();
        path.iter().try_fold(numbered(0)?, |parent, name| {
            numbered(parent.children.iter().find(|child| child.local_name == *name)?.node_id)
        })
    }

    pub fn function(&self, name: &str) -> Option<&SavedConcreteFunction> {
        self.0.concrete_functions.iter().find(|entry| entry.key == name)?.value.as_ref()
    }
}

/// The top-level node that calls a signature. One that has no outputs names it nowhere else.
pub fn call_of_signature(model: &Model, key: &str) -> Option<String> {
    let function = Objects::of(model).at(&["signatures", key])?.bare_concrete_function?.concrete_function_name;
    let call = model.nodes.values().find(|node| node.callee().is_some_and(|callee| callee == function))?;
    Some(call.name.to_string())
}
