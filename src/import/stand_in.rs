//! Functions that stand for one op. The attribute `_implements` names it, and the body may be a mere dummy.

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;

use super::graph::{STAND_IN_PREFIX, passes_on};
use super::model::{Function, Reference};
use super::node_def::NodeDef;
use super::proto::{ArgDef, AttrEntry, AttrValue, ListValue, NameAttrList, TensorShapeProto, WholeNodeDef, decode};
use super::text;
use crate::kernels::Detection;

/// The option by which an author asks for a custom operator in place of the body.
const FUSABLE: &str = "tfl_fusable_op";

/// The node that replaces each call of `function`, unless its body is what it means.
pub fn node_for(function: &Function, attributes: &[AttrEntry], results: &[ArgDef]) -> Result<Option<NodeDef>> {
    let Some(marker) = attributes.iter().rfind(|entry| entry.key == "_implements") else { return Ok(None) };
    let NameAttrList { name, mut attr } = named_op(decode(&marker.value)?);
    let fusable: Option<AttrEntry> = attr.extract_if(.., |entry| entry.key == FUSABLE).last();
    let is_fusable = fusable.map(|entry| decode::<AttrValue>(&entry.value)).transpose()?.and_then(|value| value.b);
    let op = match name.as_str() {
        Detection::NAME => name.clone(),
        _ if is_fusable == Some(true) || is_dummy(function) => format!("{STAND_IN_PREFIX}{name}"),
        _ => return Ok(None),
    };
    let types = results.iter().map(|result| result.r#type).collect();
    attr.push(list_entry("_output_types", ListValue { r#type: types, ..ListValue::default() }));
    let shapes: Option<_> = function.results.values().map(|tensor| noted_shape(function, tensor)).collect();
    attr.extend(shapes.map(|shape| list_entry("_output_shapes", ListValue { shape, ..ListValue::default() })));
    let node = WholeNodeDef { name, op, input: Vec::new(), attr };
    NodeDef::new(&mut FxHashSet::default(), node.encode_to_vec().into()).map(Some)
}

/// The marker is a name with options, that in the text format, or a bare name.
fn named_op(marker: AttrValue) -> NameAttrList {
    let text = marker.s.unwrap_or_default();
    let bare = || NameAttrList { name: String::from_utf8_lossy(&text).into(), attr: Vec::new() };
    let spelt_out = || text::parse(&text, "".as_ref()).ok().filter(|op: &NameAttrList| !op.name.is_empty());
    marker.func.or_else(spelt_out).unwrap_or_else(bare)
}

fn list_entry(key: &'static str, list: ListValue) -> AttrEntry {
    let value = AttrValue { list: Some(Box::new(list)), ..AttrValue::default() };
    AttrEntry { key: Bytes::from(key), value: value.encode_to_vec().into() }
}

fn noted_shape(function: &Function, tensor: &str) -> Option<TensorShapeProto> {
    let tensor = Reference::parse(tensor);
    function.nodes.get(tensor.node)?.attribute("_output_shapes").ok()?.list?.shape.get(tensor.index).cloned()
}

/// Whether no result is computed from the values of the arguments. A mere copy of one is not.
fn is_dummy(function: &Function) -> bool {
    let mut pending: Vec<(&str, bool)> = function.results.values().map(|tensor| (&**tensor, false)).collect();
    let mut seen = FxHashSet::default();
    while let Some((tensor, is_computed)) = pending.pop() {
        let reference = Reference::parse(tensor);
        if reference.is_control || !seen.insert((reference.node, is_computed)) {
            continue;
        }
        if is_computed && function.argument(reference).is_some() {
            return false;
        }
        let reads_values =
            |node: &&NodeDef| !matches!(&*node.op, "ZerosLike" | "OnesLike" | "Shape" | "ShapeN" | "Size" | "Rank");
        if let Some(node) = function.nodes.get(reference.node).filter(reads_values) {
            pending.extend(node.inputs().map(|input| (input, is_computed || !passes_on(&node.op))));
        }
    }
    !function.results.is_empty()
}
