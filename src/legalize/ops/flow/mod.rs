//! Branches, loops, lists, variables and tables.

mod lists;
mod variables;

use std::sync::Arc;

use crate::legalize::{Lookup, Structure, TfOp, no_attrs};
use crate::tensor::Tensor;

fn bare(name: &'static str, structure: Structure) -> TfOp {
    TfOp::of(name, move |_| Ok(structure.clone()))
}

pub fn ops() -> Vec<TfOp> {
    let mut ops = Vec::new();
    let functional = [
        (["If", "StatelessIf"], Structure::If, &["then_branch", "else_branch", "output_shapes", "Tin", "Tout"][..]),
        (["Case", "StatelessCase"], Structure::Case, &["branches", "output_shapes", "Tin", "Tout"]),
        (["While", "StatelessWhile"], Structure::While, &["cond", "body", "output_shapes", "parallel_iterations", "T"]),
    ];
    for (names, structure, ignored) in functional {
        ops.extend(names.map(|name| bare(name, structure.clone()).ignoring(ignored)));
    }
    let dataflow = |name| bare(name, Structure::Dataflow);
    ops.extend(["Switch", "RefSwitch"].map(|name| dataflow(name).outputs(&["output_false", "output_true"])));
    ops.push(dataflow("_SwitchN").ignoring(&["num_outs"]));
    ops.extend(["Merge", "RefMerge"].map(|name| dataflow(name).outputs(&["output", "value_index"])));
    ops.extend(
        ["Enter", "RefEnter"]
            .map(|name| dataflow(name).ignoring(&["frame_name", "is_constant", "parallel_iterations"])),
    );
    ops.extend(["Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond"].map(dataflow));
    // The output stands for whatever a node would have given that is kept only for its place in the order.
    ops.push(TfOp::plain("NoOp", |[]| Ok(Tensor::scalar(false)), |b, []| Ok(b.constant(Tensor::scalar(false)))));
    ops.extend(["HashTable", "HashTableV2"].map(|name| {
        TfOp::of(name, |attrs| {
            let (name, keys, values) = (attrs.get::<String>("shared_name")?, attrs.get("keys")?, attrs.get("values")?);
            Ok(Structure::Table(Arc::new(Lookup { name: name.into(), keys, values })))
        })
    }));
    ops.extend(["LookupTableFind", "LookupTableFindV2"].map(|name| bare(name, Structure::Find)));
    ops.extend(["LookupTableSize", "LookupTableSizeV2"].map(|name| bare(name, Structure::TableSize)));
    ops.extend(["VarIsInitializedOp", "IsVariableInitialized"].map(|name| {
        TfOp::with(name, no_attrs, |_, [_]| Ok(Tensor::scalar(true)), |_, b, [_]| Ok(b.constant(Tensor::scalar(true))))
    }));
    ops.extend(lists::ops());
    ops.extend(variables::ops());
    ops
}
