//! What it takes to hand a node to another runtime: its definition, and the types of its outputs.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use prost::Message;

use super::Attr;
use super::attr::{AttrReader, data_dtype};
use super::node_def::NodeDef;
use super::outside::has_no_outputs;
use super::proto::{AttrEntry, OpDef, WholeNodeDef, decode};
use super::steps::Step;
use crate::ir::Name;
use crate::tensor::DType;

#[derive(Debug)]
pub struct Foreign {
    /// A serialized NodeDef with every attribute, and with blank inputs.
    pub definition: Vec<u8>,
    /// Every attribute by name, hints and defaults included.
    pub attrs: Vec<(Name, Attr)>,
    /// Where the model tells them.
    pub dtypes: Option<Vec<DType>>,
    pub shapes: Option<Vec<Vec<i64>>>,
}

/// Hints that only guide TensorFlow itself.
const DROPPED: &[&str] = &["_output_shapes", "_class", "_has_manual_control_dependencies"];

pub fn describe(step: &Step, op: Option<&OpDef>) -> Result<Foreign> {
    let defaults = op
        .into_iter()
        .flat_map(|op| &op.attr)
        .filter_map(|attr| Some(AttrEntry { key: attr.name.clone().into(), value: attr.default_value.clone()? }));
    let entry = |(key, value)| AttrEntry { key: Bytes::copy_from_slice(key), value: Bytes::copy_from_slice(value) };
    let own: Vec<AttrEntry> = step.node.attributes().map(|found| found.map(entry)).collect::<Result<_>>()?;
    let mut attr: Vec<AttrEntry> = own.into_iter().rev().chain(defaults).collect();
    attr.sort_by(|a, b| a.key.cmp(&b.key));
    attr.dedup_by(|a, b| a.key == b.key);
    let mut node =
        WholeNodeDef { name: step.op.into(), op: step.op.into(), input: vec![String::new(); step.inputs.len()], attr };
    let whole = NodeDef::new(&mut Default::default(), node.encode_to_vec().into())?;
    let noted = whole.attribute("_output_shapes")?.list.unwrap_or_default();
    let shapes = noted.shape.iter().map(|shape| shape.sizes()).collect();
    let dtypes =
        output_codes(&whole, op).ok().and_then(|codes| codes.into_iter().map(data_dtype).collect::<Result<_>>().ok());

    node.attr.retain(|entry| !DROPPED.iter().any(|hint| entry.key == hint));
    let read = |entry: &AttrEntry| {
        Ok((String::from_utf8_lossy(&entry.key).into(), AttrReader::default().read(decode(&entry.value)?)?))
    };
    Ok(Foreign {
        attrs: node.attr.iter().map(read).collect::<Result<_>>()?,
        definition: node.encode_to_vec(),
        dtypes,
        shapes,
    })
}

fn output_codes(node: &NodeDef, op: Option<&OpDef>) -> Result<Vec<i32>> {
    let listed = |key: &str| Ok::<_, anyhow::Error>(node.attribute(key)?.list.context("no list")?.r#type);
    if has_no_outputs(&node.op) {
        return Ok(Vec::new());
    }
    let Some(op) = op else { return listed("_output_types").or_else(|_| listed("Tout")) };
    let mut codes = Vec::new();
    for output in &op.output_arg {
        if !output.type_list_attr.is_empty() {
            codes.extend(listed(&output.type_list_attr)?);
            continue;
        }
        let count = if output.number_attr.is_empty() { Some(1) } else { node.attribute(&output.number_attr)?.i };
        let Some(count @ 0..=65_536) = count else { bail!("no count") };
        codes.extend(
            (0..count)
                .map(|_| node.attribute(&output.type_attr).ok().and_then(|attr| attr.r#type).unwrap_or(output.r#type)),
        );
    }
    Ok(codes)
}
