//! Lowers a TensorFlow graph, node by node. A node that fails poisons its users, so one run finds every fault.

use anyhow::{Context, Result};

use super::faults::{self, Fault};
use super::{Op, TfOp, find};
use crate::diagnostic::{Diagnostic, Diagnostics, join};
use crate::import::{Catalog, Edge, Graph, Node, Source};
use crate::ir::{self, Builder, Effect, Type, Value, Values};
use crate::kernels;
use crate::tensor::Tensor;

pub fn lower_model(source: &Source) -> Result<ir::Model> {
    let (mut model, mut found) = (ir::Model::default(), Diagnostics::default());
    for signature in &source.signatures {
        match Lowering::run(&signature.graph, source, false).finish() {
            Ok(graph) => model.signatures.push(ir::Signature {
                key: signature.key.clone(),
                inputs: signature.inputs.clone(),
                outputs: signature.outputs.clone(),
                graph,
            }),
            Err(more) => found.absorb(more),
        }
    }
    found.into_result().map(|()| model)
}

/// Answers the importer's questions from the op table.
pub struct OpCatalog;

impl Catalog for OpCatalog {
    fn output_names(&self, op: &str) -> &[&'static str] {
        find(op).map_or(&[], |row| row.outputs)
    }

    fn output_type(&self, graph: &Graph) -> Option<Type> {
        let lowered = Lowering::run(graph, &Source::default(), true).finish().ok()?;
        Some(lowered[*lowered.outputs.first()?].ty.clone())
    }
}

enum Outcome {
    Lowered(Values),
    Failed(Box<Fault>),
    /// An input is missing because of a fault further up.
    Poisoned,
}

struct Lowering<'a> {
    graph: &'a Graph,
    source: &'a Source,
    /// Whether a value of the right type may stand in for an op that has no lowering.
    types_only: bool,
    builder: Builder,
    outcomes: Vec<Outcome>,
}

impl<'a> Lowering<'a> {
    fn run(graph: &'a Graph, source: &'a Source, types_only: bool) -> Self {
        let mut lowering = Self { graph, source, types_only, builder: Builder::default(), outcomes: Vec::new() };
        for (at, node) in graph.nodes.iter().enumerate() {
            let outcome = match graph.inputs.get(at) {
                Some(ty) => Outcome::Lowered(Values::from_slice(&[lowering.builder.input(ty.clone())])),
                None => lowering.lower_node(node),
            };
            if let Outcome::Lowered(outputs) = &outcome {
                for (output, &value) in outputs.iter().enumerate() {
                    lowering.builder.offer_name(value, || node.tensor_name(output));
                }
            }
            lowering.outcomes.push(outcome);
        }
        lowering
    }

    /// `None` if the node did not convert.
    fn value(&self, edge: Edge) -> Result<Option<Value>> {
        let Outcome::Lowered(outputs) = &self.outcomes[edge.node] else { return Ok(None) };
        let Node { name, op, .. } = &self.graph.nodes[edge.node];
        let missing = || format!("`{name}` ({op}) has no output {} that can be converted", edge.output);
        outputs.get(edge.output).copied().map(Some).with_context(missing)
    }

    fn lower_node(&mut self, node: &Node) -> Outcome {
        let Some(row) = find(&node.op) else { return self.fault(node, None) };
        let inputs: Result<Option<Values>> = node.inputs.iter().map(|&edge| self.value(edge)).collect();
        let attempt = row.read_node(node, self.source).and_then(|op| match inputs? {
            Some(inputs) => self.lower_or_fold(node, row, &*op, &inputs).map(Some),
            None => Ok(None),
        });
        match attempt {
            Ok(Some(outputs)) => Outcome::Lowered(outputs),
            Ok(None) if row.lowers => Outcome::Poisoned,
            Err(error) if row.lowers => self.fault(node, Some(error)),
            _ => self.fault(node, None),
        }
    }

    fn lower_or_fold(&mut self, node: &Node, row: &TfOp, op: &dyn Op, inputs: &[Value]) -> Result<Values> {
        self.builder.set_origin(node.name.clone());
        op.lower(&mut self.builder, inputs).or_else(|error| {
            let constants: Option<Vec<Tensor>> =
                inputs.iter().map(|&input| self.builder[input].tensor().cloned()).collect();
            let folded = constants
                .filter(|_| row.effect == Effect::Pure)
                .and_then(|all| kernels::portably(|| op.eval(&all)).ok());
            match folded {
                Some(outputs) => Ok(outputs.into_iter().map(|output| self.builder.constant(output)).collect()),
                None if self.types_only && row.keeps_type && !inputs.is_empty() => {
                    Ok(Values::from_slice(&[self.builder.input(self.builder[inputs[0]].ty.clone())]))
                }
                None => Err(error),
            }
        })
    }

    /// With no `error`, the op itself is what we lack.
    fn fault(&self, node: &Node, error: Option<anyhow::Error>) -> Outcome {
        let input_name = |edge: &Edge| self.graph.nodes[edge.node].tensor_name(edge.output);
        let operand = |edge: &Edge| match self.value(*edge) {
            Ok(Some(value)) => format!("{}: {}", input_name(edge), self.builder[value].ty),
            _ => input_name(edge).to_string(),
        };
        let computed = |edge: &&Edge| {
            self.value(**edge).is_ok_and(|value| value.is_some_and(|v| self.builder[v].constant.is_none()))
        };
        Outcome::Failed(Box::new(Fault {
            node: node.name.clone(),
            op: node.op.clone(),
            excerpt: format!("{} = {}({})", node.name, node.op, join(node.inputs.iter().take(8).map(operand), ", ")),
            cut_points: node.inputs.iter().filter(computed).map(input_name).collect(),
            error: error.map(|error| Diagnostic::from_error("bad-operands", error)),
        }))
    }

    fn finish(self) -> Result<ir::Graph, Diagnostics> {
        let outputs: Result<Option<Vec<Value>>> = self.graph.outputs.iter().map(|&edge| self.value(edge)).collect();
        match outputs {
            Ok(Some(outputs)) => Ok(self.builder.finish(outputs)),
            Ok(None) => Err(faults::report(self.faults_behind_outputs())),
            Err(error) => Err(Diagnostics::from_error("unknown-output", error)),
        }
    }

    fn faults_behind_outputs(self) -> Vec<Fault> {
        let mut needed = vec![false; self.outcomes.len()];
        self.graph.outputs.iter().for_each(|edge| needed[edge.node] = true);
        for (at, node) in self.graph.nodes.iter().enumerate().rev() {
            if needed[at] && !matches!(self.outcomes[at], Outcome::Lowered(_)) {
                node.inputs.iter().for_each(|edge| needed[edge.node] = true);
            }
        }
        let fault = |(outcome, needed)| match outcome {
            Outcome::Failed(fault) if needed => Some(*fault),
            _ => None,
        };
        self.outcomes.into_iter().zip(needed).filter_map(fault).collect()
    }
}
