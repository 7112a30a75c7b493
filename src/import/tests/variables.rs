use super::*;
use crate::import::checkpoint::tests::Writer;
use crate::tensor::{StringId, Tensor};

const READ_BOTH: &str = "a = VariableV2; b = VarHandleOp; read = ReadVariableOp b; y = Add a read;";
/// Restores each variable from the key that is the other's name.
const SAVER: &str = "file = Placeholder; restore = RestoreV2 file keys slices; all = NoOp ^to_a ^to_b;
    keys = Const | attr { key: 'value' value { tensor { dtype: 7 tensor_shape { dim { size: 2 } } string_val: ['b', 'a'] } } };
    slices = Const | attr { key: 'value' value { tensor { dtype: 7 tensor_shape { dim { size: 2 } } } } };
    to_a = Assign a restore; copy = Identity restore:1; to_b = AssignVariableOp b copy;
    nine = Const | attr { key: 'value' value { tensor { dtype: 1 tensor_shape { dim { size: 2 } } float_val: 9 } } };
    set = Assign a nine; random = RandomUniform nine; shuffle = AssignVariableOp b random;";
const RESTORE_OP: &str = "saver_def { restore_op_name: 'all' }";

/// Loads `y` with a checkpoint that has `a` full of ones and `b` full of twos.
fn with_checkpoint(text: &str) -> Result<Source, String> {
    let folder = tempfile::tempdir().unwrap();
    let objects = b"\n\0\n\x15\x12\x13\n\x0eVARIABLE_VALUE\x1a\x01b";
    Writer::default()
        .add("a", &Tensor::vector(vec![1f32; 2]))
        .add("b", &Tensor::vector(vec![2f32; 2]))
        .add("wide", &Tensor::vector(vec![3f32; 3]))
        .add("_CHECKPOINTABLE_OBJECT_GRAPH", &Tensor::scalar(StringId::new(objects)))
        .write(&folder.path().join("run"));
    load_contents(text, &Selection { checkpoint: Some(folder.path().join("run.index")), ..between("", "y") })
}

/// The first element of each constant.
fn frozen(text: &str) -> Vec<f64> {
    let value = |node: &Node| match &node.attrs[..] {
        [(_, Attr::Tensor(value))] if &*node.op == "Const" => Some(value.to_floats().unwrap()[0]),
        _ => None,
    };
    with_checkpoint(text).unwrap().signatures[0].graph.nodes.iter().filter_map(value).collect()
}

#[test]
fn values_follow_the_restore_op_before_names() {
    let with_saver = graph(&[READ_BOTH, SAVER].concat(), &[]);
    assert_eq!(frozen(&saved_model(&with_saver, &[RESTORE_OP.into()])), [2.0, 1.0]);
    assert_eq!(frozen(&with_saver), [2.0, 1.0]);
    assert_eq!(frozen(&graph(READ_BOTH, &[])), [1.0, 2.0]);
}

#[test]
fn the_object_graph_finds_what_the_restore_op_misses() {
    let lines = "x = Placeholder; a = VarHandleOp; y = StatefulPartitionedCall x a f=f; all = NoOp";
    let text = graph(lines, &[function("f", "x v", "read = ReadVariableOp v", "read:value:0")]);
    let objects = "object_graph_def { concrete_functions { key: 'f' value { bound_inputs: 1 } } }";
    assert_eq!(frozen(&saved_model(&text, &[RESTORE_OP.into(), objects.into()])), [2.0]);
    assert_refused(with_checkpoint(&saved_model(&text, &[RESTORE_OP.into()])), "does not restore it");
}

#[test]
fn the_init_op_overrides_the_checkpoint() {
    let model = |init: &str| {
        let init = format!("collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: '{init}' }} }} }}");
        saved_model(&graph(&[READ_BOTH, SAVER].concat(), &[]), &[RESTORE_OP.into(), init])
    };
    assert_eq!(frozen(&model("set")), [9.0, 1.0]);
    assert_refused(with_checkpoint(&model("shuffle")), "computed by `shuffle`");
}

#[test]
fn a_variable_needs_a_value_of_its_type() {
    assert_refused(load_contents(graph(READ_BOTH, &[]), &between("", "y")), "--checkpoint");
    assert_refused(with_checkpoint(&graph("wide = VariableV2; y = Neg wide", &[])), "its value is float32[3]");
}

#[test]
fn a_write_is_never_dropped() {
    let functions = [
        function("bump", "v", "write = AssignAddVariableOp v v", "v"),
        function("calls_bump", "v", "inner = bump v", "v"),
    ];
    for lines in [
        "effect = AssignAdd a a",
        "effect = bump b",
        "handle = Identity b; effect = SomeCustomOp handle",
        "effect = If a b then_branch=calls_bump else_branch=calls_bump",
        "merge = Merge a next; effect = Exit merge; write = ScatterAdd a merge; next = NextIteration write",
    ] {
        let text = graph(&format!("a = VariableV2; b = VarHandleOp; y = Neg a ^effect; {lines}"), &functions);
        let source = with_checkpoint(&text).unwrap();
        let nodes = &source.signatures[0].graph.nodes;
        assert!(nodes.iter().any(|node| node.writes) && nodes.iter().any(|node| &*node.op == "VariableV2"), "{lines}");
    }
}
