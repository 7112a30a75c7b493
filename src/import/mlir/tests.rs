//! Damaged and unknown bytecode. The modules that convert are held against TensorFlow's answers elsewhere.

use std::path::Path;

use super::*;

/// It takes a matrix and a flag, and its `main` calls `sums` within an `if`.
fn stored(version: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/models/stablehlo_versions");
    std::fs::read(folder.join(format!("{version}.mlirbc"))).unwrap()
}

fn spelled_out(module: &[u8], call_version: i64) -> Result<Graph, String> {
    let mut nodes = vec![Node::new("x".into(), "Placeholder", Vec::new()); 2];
    let attrs =
        vec![("version".into(), Attr::Int(call_version)), ("module".into(), Attr::Text(module.to_vec().into()))];
    let [x, flag, result] = [0, 1, 2].map(|node| Edge { node, output: 0 });
    nodes.push(Node { attrs, ..Node::new("call".into(), CALL, vec![x, flag]) });
    spell_out(Graph { inputs: Vec::new(), nodes, outputs: vec![result] }).map_err(|error| error.to_string())
}

fn replaced(mut module: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = module.windows(old.len()).position(|window| window == old).unwrap();
    module[at..at + old.len()].copy_from_slice(new);
    module
}

#[track_caller]
fn assert_refused(module: &[u8], call_version: i64, expected: &str) {
    let error = spelled_out(module, call_version).unwrap_err();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn unknown_versions_are_refused_by_number() {
    let module = || stored("1.13.0");
    assert_refused(&module(), 11, "version 11 of `XlaCallModule`");
    assert_refused(&replaced(module(), b"\xefR\x0d", b"\xefR\x0f"), 9, "bytecode version 7");
    assert_refused(&replaced(module(), b"tanh_v2", b"tanh_v3"), 9, "version 3 of `stablehlo.tanh`");
    assert_refused(&replaced(module(), b"reduce_v1", b"reduce_v2"), 9, "version 2 of `stablehlo.reduce`");
    assert_refused(b"module {}", 9, "not MLIR bytecode");
}

#[test]
fn unknown_attributes_are_refused() {
    assert_refused(&replaced(stored("0.9.0"), b"epsilon", b"upsilon"), 9, "the attribute `upsilon`");
    assert_refused(&replaced(stored("1.13.0"), b"tanh_v2", b"tanh_v1"), 9, "attributes that are not supported");
}

#[test]
fn an_unknown_op_is_left_for_the_report_of_unsupported_ones() {
    let graph = spelled_out(&replaced(stored("1.13.0"), b"tanh_v2", b"sinh_v1"), 9).unwrap();
    let mut inner = graph.nodes.iter().flat_map(|node| &node.bodies).flat_map(|body| &body.nodes);
    assert!(inner.any(|node| &*node.op == "stablehlo.sinh"));
}

#[test]
fn recursion_is_refused() {
    assert_refused(&stored("recursive"), 9, "recursive");
}

fn is_in_order(graph: &Graph) -> bool {
    let is_sound = |(at, node): (usize, &Node)| {
        node.inputs.iter().all(|edge| edge.node < at) && node.bodies.iter().all(|body| is_in_order(body))
    };
    graph.nodes.iter().enumerate().all(is_sound) && graph.outputs.iter().all(|edge| edge.node < graph.nodes.len())
}

#[test]
fn damaged_bytecode_gives_an_error_or_a_sound_graph() {
    let mut random = fastrand::Rng::with_seed(1);
    for module in ["0.9.0", "0.14.0", "1.13.0"].map(stored) {
        assert!(is_in_order(&standalone::source_of_module(&module.clone().into()).unwrap().signatures[0].graph));
        for at in 0..module.len() {
            assert!(spelled_out(&module[..at], 9).is_err(), "cut at {at}");
            for byte in [0, module[at].wrapping_add(2), module[at].wrapping_sub(2), random.u8(..)] {
                let mut damaged = module.clone();
                damaged[at] = byte;
                assert!(spelled_out(&damaged, 9).ok().is_none_or(|graph| is_in_order(&graph)), "{byte} at {at}");
            }
        }
    }
}
