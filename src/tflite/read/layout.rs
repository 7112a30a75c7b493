//! The order of a file's signatures, inputs and outputs. No operator is read, so any file serves.

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::envelope::placement;
use super::table::{File, Table};
use super::{Reader, is_tflite, item};
use crate::import::SignatureLayout;
use crate::ir::Port;
use crate::tflite::schema::{self, model, port, signature, subgraph, tensor};

/// In the order of the subgraphs.
pub fn layouts(file: &Bytes) -> Result<Vec<SignatureLayout>> {
    ensure!(is_tflite(file), "this is not a .tflite file: it lacks the identifier {}", schema::FILE_IDENTIFIER);
    let tables = File::new(file);
    let reader = Reader::new(file, &tables)?;
    let mut found = match &tables.root()?.tables(model::SIGNATURES)?[..] {
        [] => vec![layout(&reader, None)?],
        described => described.iter().map(|table| layout(&reader, Some(table))).collect::<Result<_>>()?,
    };
    found.sort_by_key(|(subgraph, _)| *subgraph);
    Ok(found.into_iter().map(|(_, layout)| layout).collect())
}

fn layout(reader: &Reader, described: Option<&Table>) -> Result<(u32, SignatureLayout)> {
    let placement = placement(reader, described)?;
    let graph = item(&reader.subgraphs, placement.subgraph, "subgraph")?;
    let tensors = graph.tables(subgraph::TENSORS)?;
    let tensor_name = |number: u32| item(&tensors, number, "tensor")?.text(tensor::NAME);
    let ports = |named: u16, ends: u16, order: &[usize]| -> Result<Vec<Port>> {
        let Some(described) = described else {
            let port = |number| tensor_name(number).map(|name| Port { tensor_name: name.clone(), name });
            return graph.scalars(ends)?.into_iter().map(port).collect();
        };
        let entries = described.tables(named)?;
        let port = |entry: &Table| {
            Ok(Port { name: entry.text(port::NAME)?, tensor_name: tensor_name(entry.scalar(port::TENSOR, 0)?)? })
        };
        order.iter().map(|&at| port(&entries[at])).collect()
    };
    let layout = SignatureLayout {
        key: described.map_or(Ok(String::new()), |table| table.text(signature::KEY))?,
        inputs: ports(signature::INPUTS, subgraph::INPUTS, &placement.inputs)?,
        outputs: ports(signature::OUTPUTS, subgraph::OUTPUTS, &placement.outputs)?,
    };
    Ok((placement.subgraph, layout))
}
