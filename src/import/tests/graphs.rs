use super::*;

#[test]
fn keeps_only_what_the_outputs_need() {
    let text = graph("y = Relu x ^check; check = Assert z; z = Placeholder; x = Placeholder; dead = Svd nowhere", &[]);
    assert_eq!(listing(load_contents(text, &between("", "y"))), "x = Placeholder; y = Relu x -> y");
}

#[test]
fn finds_inputs_and_outputs_in_file_order() {
    let text =
        graph("b = Placeholder; a = Placeholder; z = Add a b; k = TopKV2 a; c = Const; n = Neg c; i = NoOp", &[]);
    let found = &load_contents(text, &Selection::default()).unwrap().signatures[0];
    let names = |ports: &[Port]| join(ports.iter().map(|port| &port.name), " ");
    assert_eq!((&*found.key, &*names(&found.inputs), &*names(&found.outputs)), ("serving_default", "b a", "z k k:1"));
}

#[test]
fn cuts_take_their_type_from_the_nodes_before() {
    let text = graph("x = Placeholder; s = Split x; y = Add s:1 s:1; z = Add s s:1", &[]);
    let cut = load_contents(&text, &between("s:1", "y:0"));
    let found = &cut.as_ref().unwrap().signatures[0];
    assert_eq!((&*found.graph.inputs[0].to_string(), &*found.outputs[0].name), ("float32[2]", "y:0"));
    assert_eq!(listing(cut), "s:1 = Placeholder; y = Add s:1 s:1 -> y");
    assert_refused(load_contents(&text, &between("s:1", "z")), "`--inputs s:1,x`");
}

#[test]
fn an_empty_shape_is_a_scalar_only_in_newer_graphs() {
    let text = graph("x = Placeholder | attr { key: 'shape' value { shape {} } }; y = Neg x", &[]);
    let sizes = |text: &str, selection| load_contents(text, &selection).unwrap().signatures[0].graph.inputs[0].sizes();
    let shaped = |name: &str| Selection { shapes: vec![(name.into(), vec![-1, 3])], ..Selection::default() };
    assert_refused(load_contents(&text, &Selection::default()), "error[unknown-shape]: input `x` has no shape");
    assert_eq!(sizes(&format!("{text} versions {{ producer: 22 }}"), Selection::default()), [0i64; 0]);
    assert_eq!(sizes(&text, shaped("x:0")), [-1, 3]);
    assert_refused(load_contents(&text, &shaped("w")), "the inputs are `x`");
}

#[test]
fn inlines_calls_under_the_users_names() {
    let functions = [
        function("outer", "a", "inner = best a; unused = Exp a", "a inner:r1:0"),
        function("best", "a", "top = TopKV2 a", "top:values:0 top:indices:0"),
    ];
    let text = graph("x = Placeholder; net/PartitionedCall_3 = PartitionedCall x f=outer", &functions);
    let loaded = load_contents(text, &between("", "net/PartitionedCall_3:1 net/PartitionedCall_3"));
    assert_eq!(listing(loaded), "x = Placeholder; net/inner/top = TopKV2 x -> net/inner/top:1 x");
}

#[test]
fn output_names_come_from_the_model_or_are_refused() {
    let body = "p = Parse a | attr { key: 'N' value { i: 3 } }";
    let text = graph("x = Placeholder; y = f x", &[function("f", "a", body, "p:dense:1 p:sparse:0")]);
    assert_refused(load_contents(&text, &between("", "y")), "`Parse` has several outputs whose order is not known");
    let described = "meta_info_def { stripped_op_list { op { name: 'Parse' attr { name: 'N' default_value { i: 1 } }
        output_arg { name: 'sparse' number_attr: 'N' } output_arg { name: 'dense' type_list_attr: 'T' } } } }";
    let loaded = load_contents(saved_model(&text, &[described.into()]), &between("", "y"));
    assert_eq!(loaded.as_ref().unwrap().declared["Parse"], [("N".into(), Some(Attr::Int(1)))]);
    assert!(listing(loaded).ends_with("-> y/p:4"));
}

#[test]
fn an_if_folds_only_where_both_branches_pass_the_same_tensor() {
    let functions = [
        function("yes", "a b", "i = Identity a", "i:output:0 a"),
        function("no", "a b", "check = Assert b; i = Identity a ^check", "i:output:0 b"),
    ];
    let text = graph("x = Placeholder; c = Neg x; if = If c x c then_branch=yes else_branch=no", &functions);
    assert_eq!(listing(load_contents(&text, &between("", "if"))), "x = Placeholder -> x");
    assert!(listing(load_contents(&text, &between("", "if:1"))).ends_with("if = If c x c -> if:1"));
}

#[test]
fn signatures_are_sorted_and_a_repeat_is_left_out() {
    let lines = "x = Placeholder; w = Placeholder; y = f x; z = f w; other = Exp x";
    let signatures = [
        signature("serve", "in=w:0", "a=w:0 b=z:0"),
        signature("exp", "in=x:0", "a=x:0 b=other:0"),
        signature("serving_default", "in=x:0", "b=y:0 a=x:0"),
    ];
    let text = saved_model(&graph(lines, &[function("f", "a", "n = Neg a; t = Tanh n:y:0", "t:y:0")]), &signatures);
    let all = load_contents(&text, &Selection::default()).unwrap().signatures;
    assert_eq!(join(all.iter().map(|signature| &signature.key), " "), "serving_default exp");
    assert_eq!(all[0].outputs[1], Port { name: "b".into(), tensor_name: "y:0".into() });
    let only = |keys| load_contents(&text, &Selection { signatures: words(keys), ..Selection::default() });
    assert_eq!(only("serve serving_default").unwrap().signatures.len(), 2);
    assert_refused(only("serv"), "did you mean `serve`?");

    let inside = load_contents(&text, &between("", "y/n"));
    assert_eq!(inside.as_ref().unwrap().signatures[0].inputs[0].name, "in");
    assert_eq!(listing(inside), "x = Placeholder; y/n = Neg x -> y/n");
    assert_eq!(listing(load_contents(&text, &between("y/n", "b"))), "y/n = Placeholder; y/t = Tanh y/n -> y/t");
}

#[test]
fn broken_graphs_are_refused() {
    let functions = [
        function("f", "a", "b = g a", "b:r0:0"),
        function("g", "a", "b = f a", "b:r0:0"),
        function("same", "a", "", "a"),
    ];
    for (lines, expected) in [
        ("y = Neg z; z = Neg y", "has a cycle"),
        ("y = Neg x ^y", "has a cycle"),
        ("logits = Neg x; y = Neg logit", "did you mean `logits`?"),
        ("y = Neg x; y = Exp x", "two nodes are named `y`"),
        ("y = f x", "the function `f` is recursive"),
        ("y = same x x", "takes 1 arguments, but is given 2"),
        ("y = PartitionedCall x f=h", "no function `h`"),
        ("z = Neg x", "error[unknown-output]: the graph has no node `y`"),
    ] {
        assert_refused(
            load_contents(graph(&format!("x = Placeholder; {lines}"), &functions), &between("x", "y")),
            expected,
        );
    }
}

#[test]
fn calls_that_multiply_or_nest_without_end_are_refused() {
    let tower = |height: usize, name: &str| {
        let level = |at| function(&format!("f{at}"), "a", &format!("{name} = f{0} a; c = f{0} a", at + 1), "a");
        let mut functions: Vec<String> = (0..height).map(level).collect();
        functions.push(function(&format!("f{height}"), "a", "", "a"));
        load_contents(graph("x = Placeholder; y = f0 x", &functions), &between("x", "y"))
    };
    assert_refused(tower(60, &"b".repeat(2000)), "expand past the limit");
    assert_refused(tower(200, "b"), "nested more than 100 deep");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let chain: String = (0..20_000).rev().map(|at| format!("n{} = Neg n{at};", at + 1)).collect();
    let loaded = load_contents(graph(&(chain + "n0 = Placeholder"), &[]), &Selection::default()).unwrap();
    assert_eq!(loaded.signatures[0].graph.nodes.len(), 20_001);
}
