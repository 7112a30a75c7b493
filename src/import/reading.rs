//! A model that has been read, but may still lack the types of inputs that are cut from the middle of a graph.

use std::path::PathBuf;

use anyhow::Result;

use super::inputs::Stated;
use super::{Graph, Source, at_input, gather, in_model};
use crate::ir::{Name, Type};

pub struct Reading {
    pub(super) path: PathBuf,
    pub(super) source: Source,
    pub(super) untyped: Vec<UntypedInput>,
}

pub struct UntypedInput {
    pub signature: String,
    pub node: Name,
    pub stated: Stated,
    /// Its only output is the input.
    pub before: Graph,
}

impl Reading {
    /// For each input whose type is not stated, a graph that computes it.
    pub fn graphs_before_cuts(&self) -> impl Iterator<Item = &Graph> {
        self.untyped.iter().map(|input| &input.before)
    }

    /// Takes the type of each such graph's output, where that could be worked out.
    pub fn with_types(mut self, inferred: Vec<Option<Type>>) -> Result<Source> {
        assert_eq!(inferred.len(), self.untyped.len());
        let settle = |(input, inferred): (UntypedInput, Option<Type>)| {
            let name = input.stated.name.clone();
            let ty = input.stated.completed(inferred).map_err(|error| at_input(error, &input.node))?;
            for signature in self.source.signatures.iter_mut().filter(|own| own.key == input.signature) {
                let ports = signature.inputs.iter().zip(&mut signature.graph.inputs);
                ports.filter(|(port, _)| port.name == name).for_each(|(_, own)| *own = ty.clone());
            }
            Ok(())
        };
        gather(self.untyped.into_iter().zip(inferred).map(settle)).map_err(|error| in_model(error, &self.path))?;
        Ok(self.source)
    }
}
