//! Which nodes are variables and tables, and which write them.

use super::Edge;
use super::graph::{Dataflow, passes_on};
use super::node_def::NodeDef;
use super::steps::Step;

pub fn is_variable(node: &NodeDef) -> bool {
    matches!(&*node.op, "VarHandleOp" | "VariableV2" | "Variable" | "AutoReloadVariable")
}

pub fn is_table(node: &NodeDef) -> bool {
    matches!(&*node.op, "HashTable" | "HashTableV2")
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
        "LookupTableInsert",
        "LookupTableRemove",
    ];
    let op = node.op.strip_prefix("Resource").unwrap_or(&node.op);
    FAMILIES.iter().any(|family| op.starts_with(family)) && !matches!(op, "ScatterNd" | "ScatterNdNonAliasingAdd")
}

fn passes_handles(op: &str) -> bool {
    passes_on(op) || Dataflow::of(op).is_some() || op == "TPUReplicatedInput"
}

fn only_reads(op: &str) -> bool {
    matches!(op, "ReadVariableOp" | "_ReadVariablesOp" | "VariableShape" | "VarIsInitializedOp" | "DisableCopyOnRead")
        || op.starts_with("ResourceGather")
        || op == "NoOp"
}

/// Marks the steps that may change state. An op that takes a variable's handle counts, unless it is known to only
/// read it. `handles` tells which of the first steps, the arguments, are such handles.
pub fn mark_writes(steps: &mut [Step], handles: &[bool]) {
    // For each step, which of its outputs are handles. The last entry repeats.
    let mut gives: Vec<Vec<bool>> = Vec::with_capacity(steps.len());
    gives.extend(handles.iter().map(|&is_handle| vec![is_handle]));
    for step in &mut steps[handles.len()..] {
        let is_handle =
            |edge: &Edge| gives.get(edge.node).and_then(|all| all.get(edge.output).or(all.last())) == Some(&true);
        let taken: Vec<bool> = step.inputs.iter().map(is_handle).collect();
        for body in &mut step.bodies {
            mark_writes(&mut body.steps, &taken[taken.len() - body.arguments..]);
        }
        step.writes = match &step.bodies[..] {
            _ if !step.runs_node() => false,
            [] => is_writer(step.node) || taken.contains(&true) && !passes_handles(step.op) && !only_reads(step.op),
            bodies => bodies.iter().flat_map(|body| &body.steps).any(|inner| inner.writes),
        };
        gives.push(match step.op {
            "VarHandleOp" => vec![true],
            "IdentityN" => taken,
            op if passes_handles(op) && taken.first() == Some(&true) => vec![true],
            _ => Vec::new(),
        });
    }
}
