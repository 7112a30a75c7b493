//! StableHLO's ops. Each `eval` follows StableHLO's specification, and many lowerings are those of TensorFlow's ops.
//!
//! Besides its own attributes, each node has `dtypes` for its results, and `shape` for the first of them.

mod broadcasts;
mod convolution;
mod dot;
mod elementwise;
mod functions;
mod indexing;
mod layout;
mod pad;
mod reduce;
mod region;
mod slices;
mod sort;
#[cfg(test)]
mod tests;
mod window_reduction;
mod windows;

use anyhow::{Context, Result};

use crate::import::Attr;
use crate::ir::{Builder, Name, Value};
use crate::legalize::registry::require;
use crate::legalize::{Attrs, DeclaredShape, Op, Structure, TfOp};
use crate::tensor::{DType, Tensor};

pub fn ops() -> Vec<TfOp> {
    let families = [
        broadcasts::ops,
        convolution::ops,
        dot::ops,
        elementwise::ops,
        flow,
        functions::ops,
        indexing::ops,
        layout::ops,
        pad::ops,
        reduce::ops,
        slices::ops,
        sort::ops,
        window_reduction::ops,
    ];
    families.into_iter().flat_map(|ops| ops()).collect()
}

fn flow() -> Vec<TfOp> {
    vec![
        TfOp::of("stablehlo.if", |_| Ok(Structure::If)),
        TfOp::of("stablehlo.case", |_| Ok(Structure::Case)),
        TfOp::of("stablehlo.while", |_| Ok(Structure::While)),
    ]
}

fn result_dtype(attrs: &mut Attrs) -> Result<DType> {
    attrs.get::<Vec<DType>>("dtypes")?.first().copied().context("the op has no results")
}

/// An open size is -1.
fn result_sizes(attrs: &mut Attrs) -> Result<Vec<i64>> {
    attrs.get::<DeclaredShape>("shape")?.0.context("the result has no shape")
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

/// Emits what TensorFlow's op `name` becomes, with its attributes at their defaults.
fn lower_as(name: &str, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    Borrowed::new(name, &[])?.lower(b, inputs)
}

fn text(text: impl Into<String>) -> Attr {
    Attr::Text(text.into().into())
}
