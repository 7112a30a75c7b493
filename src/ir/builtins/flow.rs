//! Operators that run subgraphs or keep state. They have no kernels: the interpreter runs them.

use anyhow::{Context, Result, bail, ensure};

use super::{Semantics, tfl};
use crate::diagnostic::Diagnostic;
use crate::ir::{Dim, Facts, Graph, Type};
use crate::tensor::{DType, Tensor};

fn check_arguments(graph: &Graph, operands: &[&Facts]) -> Result<()> {
    ensure!(graph.inputs.len() == operands.len(), "a subgraph is given the wrong number of operands");
    graph.inputs.iter().zip(operands).try_for_each(|(&input, operand)| graph[input].unify(operand).map(drop))
}

/// A size inside `graph` as its caller knows it.
fn seen_from_outside(graph: &Graph, dim: &Dim, operands: &[&Facts]) -> Dim {
    let mut pairs = graph.inputs.iter().zip(operands).flat_map(|(&at, given)| graph[at].shape.iter().zip(&given.shape));
    match dim {
        Dim::Known(_) => dim.clone(),
        Dim::Open(_) => pairs.find(|(inner, _)| *inner == dim).map_or_else(Dim::fresh, |(_, outer)| outer.clone()),
    }
}

fn branched(op: &tfl::If, condition: &Facts, operands: &[&Facts]) -> Result<Vec<Type>> {
    ensure!(condition.dtype == DType::Bool, "a condition must be a bool, not {}", condition.ty);
    check_arguments(&op.then, operands).and(check_arguments(&op.otherwise, operands))?;
    ensure!(op.then.outputs.len() == op.otherwise.outputs.len(), "the branches give unequal numbers of results");
    let result = |(&yes, &no)| {
        let (yes, no): (&Facts, &Facts) = (&op.then[yes], &op.otherwise[no]);
        if yes.dtype != no.dtype || yes.rank() != no.rank() {
            let message = format!("one branch gives {} where the other gives {}", yes.ty, no.ty);
            bail!(Diagnostic::new("unsupported-flow", message).help("make both give one dtype and rank"));
        }
        Ok(yes.with_shape(yes.shape.iter().zip(&no.shape).map(|(yes, no)| {
            let dim = seen_from_outside(&op.then, yes, operands);
            if dim == seen_from_outside(&op.otherwise, no, operands) { dim } else { Dim::fresh() }
        })))
    };
    op.then.outputs.iter().zip(&op.otherwise.outputs).map(result).collect()
}

fn looped(op: &tfl::While, operands: &[&Facts]) -> Result<Vec<Type>> {
    check_arguments(&op.condition, operands).and(check_arguments(&op.body, operands))?;
    ensure!(op.body.outputs.len() == operands.len(), "a loop's body must give as many results as it takes");
    let result = |((&input, &output), start): ((_, _), &&Facts)| {
        let (input, output): (&Facts, &Facts) = (&op.body[input], &op.body[output]);
        input.unify(output)?;
        let dims = input.shape.iter().zip(&output.shape).zip(&start.shape);
        Ok(input.with_shape(dims.map(|((before, after), start)| match before {
            Dim::Known(_) => before.clone(),
            _ if before == after => start.clone(),
            _ => Dim::fresh(),
        })))
    };
    op.body.inputs.iter().zip(&op.body.outputs).zip(operands).map(result).collect()
}

macro_rules! interpreted {
    ($($name:ident($op:pat, $inputs:pat) => $types:expr;)*) => {$(
        impl Semantics for tfl::$name {
            fn infer(&self, $inputs: &[&Facts]) -> Result<Vec<Type>> {
                let $op = self;
                Ok($types)
            }

            fn run(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
                bail!("only the interpreter runs this operator")
            }
        }
    )*};
}

interpreted! {
    If(op, inputs) => inputs.split_first().context("no condition").and_then(|(first, rest)| branched(op, first, rest))?;
    While(op, inputs) => looped(op, inputs)?;
    CallOnce(_, _) => Vec::new();
    VarHandle(_, _) => vec![Type::fixed(DType::Resource, &[])];
    ReadVariable(op, _) => vec![Type::new(op.dtype, op.shape.iter().map(|&size| Dim::Known(size.into())))];
    AssignVariable(_, _) => Vec::new();
    Hashtable(_, _) => vec![Type::fixed(DType::Resource, &[1])];
    HashtableFind(_, inputs) => vec![inputs[1].with_dtype(inputs[2].dtype)];
    HashtableImport(_, _) => Vec::new();
    HashtableSize(_, _) => vec![Type::fixed(DType::I64, &[1])];
}
