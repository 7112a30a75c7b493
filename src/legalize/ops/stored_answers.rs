//! Every row of the op table must be in a stored model. Both sides of the verifier share a row's attributes and often
//! its logic, so only TensorFlow's own answer can show a fault there.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::FAMILIES;
use crate::import::{Graph, Selection, Source};
use crate::legalize::{self, TfOp, find};

/// The rows that TensorFlow 2.21 cannot run, and why.
const UNANSWERED: &[(&str, &str)] = &[
    ("AutoReloadVariable", "old graphs hold it, but TensorFlow does not define it"),
    ("TFLite_Detection_PostProcess", "only LiteRT has a kernel, which tests/python/test_detection.py asks"),
    ("TopK", "its kernel is registered for an attribute `index_type` that the op lacks, so no node matches"),
    ("stablehlo.custom_call @annotate_device_placement", "XLA has no kernel for it on the CPU"),
];

/// The signatures that the case has answers for.
fn load(folder: &Path) -> Result<Source> {
    let case: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.join("case.json"))?)?;
    let words = |key: &str| case[key].as_array().into_iter().flatten().filter_map(|word| word.as_str());
    let flag = |name: &str| words("flags").skip_while(|&word| word != name).nth(1);
    let names = |name: &str| flag(name).into_iter().flat_map(|list| list.split(',')).map(String::from).collect();
    let selection = Selection {
        inputs: names("--inputs"),
        outputs: names("--outputs"),
        checkpoint: flag("--checkpoint").map(|prefix| folder.join(prefix)),
        ..Selection::default()
    };
    let mut source = legalize::load(&folder.join(case["model"].as_str().unwrap()), &selection)?;
    source.signatures.retain(|signature| words("calls").any(|key| key == signature.key));
    Ok(source)
}

/// An imported graph holds only what its outputs and writes need. But a branch may never be taken, so only control
/// flow and lists count in one.
fn note_ops(graph: &Graph, source: &Source, is_body: bool, found: &mut BTreeSet<&'static str>) {
    let surely_runs = !is_body && !graph.has_dataflow();
    for node in &graph.nodes {
        let is_flow =
            |row: &TfOp| row.name == "NoOp" || row.read_node(node, source).is_ok_and(|op| op.structure().is_some());
        found.extend(find(&node.op).filter(|row| surely_runs || is_flow(row)).map(|row| row.name));
        node.bodies.iter().for_each(|body| note_ops(body, source, true, found));
    }
}

fn answered_ops() -> Result<BTreeSet<&'static str>> {
    let mut answered = BTreeSet::new();
    for folder in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/models"))? {
        let source = load(&folder?.path())?;
        let mut found = BTreeSet::new();
        source.signatures.iter().for_each(|signature| note_ops(&signature.graph, &source, false, &mut found));
        // A TensorFlow op that we make out of StableHLO has our attributes, and was not run by TensorFlow.
        let is_stablehlo = source.declared.contains_key("XlaCallModule");
        answered.extend(found.into_iter().filter(|name| !is_stablehlo || name.starts_with("stablehlo.")));
    }
    Ok(answered)
}

#[test]
fn every_op_has_an_answer_from_tensorflow() -> Result<()> {
    let answered = answered_ops()?;
    let rows = FAMILIES.iter().flat_map(|family| family.1());
    let mut lacking: BTreeSet<&str> = rows.map(|row| row.name).filter(|name| !answered.contains(name)).collect();
    let needless: Vec<&str> = UNANSWERED.iter().map(|entry| entry.0).filter(|name| !lacking.remove(name)).collect();
    assert!(lacking.is_empty(), "add a case to testdata/cases for {lacking:?}");
    assert!(needless.is_empty(), "take {needless:?} out of UNANSWERED");
    Ok(())
}
