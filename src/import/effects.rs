//! Which nodes are variables, and which write them.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Edge;
use super::flatten::Step;
use super::model::Model;
use super::proto::NodeDef;

pub fn is_variable(node: &NodeDef) -> bool {
    matches!(&*node.op, "VarHandleOp" | "VariableV2" | "Variable" | "AutoReloadVariable")
}

/// Whether the op replaces the variable that is its first input with its second.
pub fn is_assignment(node: &NodeDef) -> bool {
    matches!(&*node.op, "Assign" | "AssignVariableOp")
}

/// Whether the op changes the variable that is its first input.
pub fn is_writer(node: &NodeDef) -> bool {
    const FAMILIES: &[&str] = &[
        "Assign",
        "Apply",
        "SparseApply",
        "Scatter",
        "StridedSliceAssign",
        "CountUpTo",
        "Rng",
        "StatefulUniform",
        "StatefulStandardNormal",
        "StatefulTruncatedNormal",
        "StatefulRandom",
        "DestroyResource",
    ];
    let op = node.op.strip_prefix("Resource").unwrap_or(&node.op);
    FAMILIES.iter().any(|family| op.starts_with(family)) && !matches!(op, "ScatterNd" | "ScatterNdNonAliasingAdd")
}

/// Whether the op's outputs are its inputs, or some of them.
fn passes_handles(node: &NodeDef) -> bool {
    let op = node.op.strip_prefix("Ref").unwrap_or(&node.op);
    matches!(op, "Identity" | "IdentityN" | "Switch" | "Enter" | "TPUReplicatedInput")
}

fn only_reads(node: &NodeDef) -> bool {
    let op = &*node.op;
    matches!(op, "ReadVariableOp" | "_ReadVariablesOp" | "VariableShape" | "VarIsInitializedOp" | "DisableCopyOnRead")
        || op.starts_with("ResourceGather")
}

/// A step that may change variables.
pub struct Write {
    pub step: usize,
    /// The steps of those variables, as far as they are known.
    pub variables: Vec<usize>,
}

/// An op that takes a variable's handle, and is not known to only read it, counts as writing it.
pub fn writes(model: &Model, steps: &[Step]) -> Result<Vec<Write>> {
    let (mut found, mut harmless) = (Vec::new(), FxHashSet::default());
    // For each step, the variable that its first output stands for.
    let mut stands_for: Vec<Option<usize>> = Vec::with_capacity(steps.len());
    for (at, Step { node, inputs, .. }) in steps.iter().enumerate() {
        let variable = |edge: &Edge| match &steps[edge.node] {
            step if step.node.op == "IdentityN" => stands_for[step.inputs.get(edge.output)?.node],
            _ => stands_for[edge.node],
        };
        let handles = || inputs.iter().filter_map(variable).filter(|&step| steps[step].node.op == "VarHandleOp");
        let first = inputs.first().and_then(variable);
        if is_writer(node) {
            found.push(Write { step: at, variables: first.into_iter().chain(handles()).collect() });
        } else if !passes_handles(node) && !only_reads(node) && !inputs.is_empty() {
            let writes = match model.functions_of(node)?[..] {
                [] => handles().next().is_some(),
                _ => calls_writer(model, node, &mut harmless)?,
            };
            found.extend(writes.then(|| Write { step: at, variables: handles().collect() }));
        }
        stands_for.push(if is_variable(node) { Some(at) } else { first.filter(|_| passes_handles(node)) });
    }
    Ok(found)
}

/// Searches all the functions that `node` leads to, other than those already known to be `harmless`.
fn calls_writer<'m>(model: &'m Model, node: &NodeDef, harmless: &mut FxHashSet<&'m str>) -> Result<bool> {
    let mut pending = model.functions_of(node)?;
    while let Some(function) = pending.pop() {
        if !harmless.insert(&function.name) {
            continue;
        }
        for inner in function.nodes.values() {
            if is_writer(inner) {
                harmless.clear();
                return Ok(true);
            }
            pending.extend(model.functions_of(inner)?);
        }
    }
    Ok(false)
}
