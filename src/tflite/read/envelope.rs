//! What a `.tflite` file tells a runtime besides its graphs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::table::{File, Table};
use super::{Reader, item};
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::ir::Model;
use crate::tflite::schema::{metadata, model, operator_code, port, signature, subgraph};

pub struct Envelope {
    /// Each operator's name, with a version of it that the runtime must have.
    pub operators: BTreeSet<(String, i32)>,
    pub metadata: BTreeMap<String, Bytes>,
    /// One for each of the model's signatures.
    pub placements: Vec<Placement>,
}

/// How a caller who goes by number and not by name finds a signature and its ports.
pub struct Placement {
    pub subgraph: u32,
    /// The numbers of the signature's inputs, in the order of the subgraph's.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Reads the signatures with the `wanted` keys, or all if there are none.
pub fn read_part(file: &Bytes, wanted: &[String]) -> Result<(Model, Envelope)> {
    let (mut model, mut envelope) = (super::read(file)?, Envelope::read(file)?);
    let keys: Vec<&str> = model.signatures.iter().map(|signature| &*signature.key).collect();
    if let Some(unknown) = wanted.iter().find(|key| !keys.contains(&key.as_str())) {
        let error = Diagnostic::new("unknown-signature", format!("the file has no signature `{unknown}`"));
        bail!(error.help(format!("its signatures are {}", quoted_list(keys))));
    }
    let all = model.signatures.into_iter().zip(envelope.placements);
    (model.signatures, envelope.placements) =
        all.filter(|(own, _)| wanted.is_empty() || wanted.contains(&own.key)).unzip();
    Ok((model, envelope))
}

impl Envelope {
    fn read(file: &Bytes) -> Result<Self> {
        let tables = File::new(file);
        let (root, reader) = (tables.root()?, Reader::new(file, &tables)?);
        let operator = |table: &Table| {
            let (code, custom) = (super::opcode(table)?, table.text(operator_code::CUSTOM_CODE)?);
            let builtin = super::builtin(code).map(|op| op.name().to_owned());
            let name = if custom.is_empty() { builtin.unwrap_or_else(|| code.to_string()) } else { custom };
            Ok((name, table.scalar(operator_code::VERSION, 1)?))
        };
        let entry = |table: &Table| Ok((table.text(metadata::NAME)?, reader.data(table.scalar(metadata::BUFFER, 0)?)?));
        Ok(Self {
            operators: reader.codes.iter().map(operator).collect::<Result<_>>()?,
            metadata: root.tables(model::METADATA)?.iter().map(entry).collect::<Result<_>>()?,
            placements: match &root.tables(model::SIGNATURES)?[..] {
                [] => vec![placement(&reader, None)?],
                described => described.iter().map(|table| placement(&reader, Some(table))).collect::<Result<_>>()?,
            },
        })
    }
}

pub(super) fn placement(reader: &Reader, described: Option<&Table>) -> Result<Placement> {
    let index = described.map_or(Ok(0), |table| table.scalar(signature::SUBGRAPH, 0u32))?;
    let order = |ports: u16, ends: u16| -> Result<Vec<usize>> {
        let ends: Vec<u32> = item(&reader.subgraphs, index, "subgraph")?.scalars(ends)?;
        let Some(described) = described else { return Ok((0..ends.len()).collect()) };
        let positions: FxHashMap<u32, usize> = ends.iter().enumerate().rev().map(|(at, &end)| (end, at)).collect();
        let place = |port: &Table| port.scalar(port::TENSOR, 0).map(|tensor| positions.get(&tensor));
        let places = described.tables(ports)?.iter().map(place).collect::<Result<Vec<_>>>()?;
        let mut order: Vec<usize> = (0..places.len()).collect();
        order.sort_by_key(|&at| places[at]);
        Ok(order)
    };
    let (inputs, outputs) =
        (order(signature::INPUTS, subgraph::INPUTS)?, order(signature::OUTPUTS, subgraph::OUTPUTS)?);
    Ok(Placement { subgraph: index, inputs, outputs })
}
