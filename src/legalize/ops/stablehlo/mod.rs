//! The ops of StableHLO that TensorFlow has no counterpart for. The importer turns all the others into TensorFlow's.

mod dot;
mod indexing;
mod pad;
mod sequences;
mod windows;

use anyhow::Result;

use crate::import::Attr;
use crate::ir::{Builder, Name, Value};
use crate::legalize::registry::require;
use crate::legalize::{Op, TfOp};
use crate::tensor::Tensor;

pub fn ops() -> Vec<TfOp> {
    [dot::ops, indexing::ops, pad::ops, sequences::ops, windows::ops].into_iter().flat_map(|ops| ops()).collect()
}

/// Another row of the table, which does part of an op's work.
struct Borrowed(Box<dyn Op>);

impl Borrowed {
    fn new(name: &str, attrs: &[(&str, Attr)]) -> Result<Self> {
        let attrs: Vec<(Name, Attr)> = attrs.iter().map(|(name, attr)| ((*name).into(), attr.clone())).collect();
        Ok(Self(require(name)?.bind(&attrs)?.0))
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Tensor> {
        Ok(self.0.eval(inputs)?.remove(0))
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        Ok(self.0.lower(b, inputs)?[0])
    }
}

fn text(text: impl Into<String>) -> Attr {
    Attr::Text(text.into().into())
}
