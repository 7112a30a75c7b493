//! A node of a graph file. Its inputs and attributes are read where they lie, and only when asked for.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;

use super::proto::{AttrValue, Fields, damaged};
use crate::ir::Name;

const NAME: u32 = 1;
const OP: u32 = 2;
const INPUT: u32 = 3;
const ATTRIBUTE: u32 = 5;
/// The fields of an entry in a map.
const KEY: u32 = 1;
const VALUE: u32 = 2;

pub struct NodeDef {
    pub name: Name,
    pub op: Name,
    encoded: Bytes,
    input_count: usize,
}

/// The inputs of a node that are still to come.
#[derive(Clone)]
pub struct Inputs<'a> {
    fields: Fields<'a>,
    left: usize,
}

impl NodeDef {
    /// Nodes share the names of their ops through `ops`, which keeps those in cache.
    pub fn new(ops: &mut FxHashSet<Name>, encoded: Bytes) -> Result<Self> {
        let (mut name, mut op, mut input_count) = ("", "", 0);
        for field in Fields(&encoded) {
            let (number, contents) = field?;
            let text = || str::from_utf8(contents.ok_or_else(damaged)?).context("a name in the file is not UTF-8");
            match number {
                NAME => name = text()?,
                OP => op = text()?,
                INPUT => input_count += text().map(|_| 1)?,
                _ => {}
            }
        }
        let op = ops.get(op).cloned().unwrap_or_else(|| {
            let new = Name::from(op);
            ops.insert(new.clone());
            new
        });
        Ok(Self { name: name.into(), op, encoded, input_count })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { fields: Fields(&self.encoded), left: self.input_count }
    }

    /// Each key with its encoded value, in the file's order.
    pub fn attributes(&self) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
        Fields(&self.encoded).numbered(ATTRIBUTE).map(|entry| {
            let (mut key, mut value) = (&[][..], &[][..]);
            for field in Fields(entry?) {
                match field? {
                    (KEY, contents) => key = contents.ok_or_else(damaged)?,
                    (VALUE, contents) => value = contents.ok_or_else(damaged)?,
                    _ => {}
                }
            }
            Ok((key, value))
        })
    }

    /// The attributes other than hints, whose names start with an underscore.
    pub fn declared_attributes(&self) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
        self.attributes().filter(|entry| !matches!(entry, Ok(([b'_', ..], _))))
    }

    /// Decodes one of the values that [`Self::attributes`] gives.
    pub fn decode(&self, value: &[u8]) -> Result<AttrValue> {
        AttrValue::decode(self.encoded.slice_ref(value)).map_err(|_| damaged())
    }

    /// The attribute `key`, or an empty value if the node has none.
    pub fn attribute(&self, key: &str) -> Result<AttrValue> {
        let mut found = &[][..];
        for entry in self.attributes() {
            let (own, value) = entry?;
            found = if own == key.as_bytes() { value } else { found };
        }
        self.decode(found)
    }

    /// The function that it names, if it is a plain call.
    pub fn callee(&self) -> Option<String> {
        self.op.ends_with("PartitionedCall").then(|| Some(self.attribute("f").ok()?.func?.name))?
    }
}

impl<'a> Iterator for Inputs<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.left = self.left.checked_sub(1)?;
        // `NodeDef::new` has checked them.
        self.fields.find_map(|field| str::from_utf8(field.ok().filter(|field| field.0 == INPUT)?.1?).ok())
    }
}
