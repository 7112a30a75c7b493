//! Fits a graph to what the runtimes' kernels take.
//!
//! A spelling takes one step toward that, and may itself emit operators that need another. Of those that answer a
//! runtime's objection, the search keeps the cheapest. Most graphs need none.

mod carriers;
mod extremes;
pub mod float64;
mod floats;
pub mod gpu;
mod in_place;
mod operands;
mod ranks;
mod recipes;
mod search;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail};

pub use self::floats::{widen, widened_dtypes};
pub use self::in_place::protect;
use self::search::{Misfit, Spelling};
use crate::diagnostic::{Diagnostic, join};
use crate::ir::{Builder, Graph, Node, Op, Value, Values};
use crate::rewrite::{self, Pass, Step};
use crate::runtimes::{Objection, Runtime, Target};
use crate::tensor::DType;

const SPELLINGS: &[Spelling] = &[
    operands::with_index_dtypes,
    operands::cast_through_int64,
    operands::reversal_in_steps,
    operands::a_value_for_each_index,
    operands::strings_by_position,
    operands::padded_beforehand,
    carriers::on_another_dtype,
    recipes::from_other_operators,
    ranks::at_a_lower_rank,
];

/// A graph that computes the same, to which no runtime of `target` objects on the CPU.
pub fn fit(graph: Graph, target: &Target) -> Result<Graph> {
    let graph = extremes::keep_broadcasts(widen(graph, target)?, target)?;
    let mut fitting = Fitting { target, fits: false };
    let graph = rewrite::settle(graph, &mut fitting)?;
    if !fitting.fits {
        check(&graph, target)?;
    }
    Ok(protect(graph, target))
}

struct Fitting<'a> {
    target: &'a Target,
    fits: bool,
}

impl Pass for Fitting<'_> {
    fn begin(&mut self, graph: &Graph) -> bool {
        self.fits = graph.nodes().iter().all(|node| self.target.objection(graph, node).is_none());
        !self.fits
    }

    fn step(&mut self, b: &mut Builder, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Step> {
        let Some((runtime, objection)) = self.target.objection(graph, node) else {
            return copy(b, node, inputs).map(Step::Kept);
        };
        let misfit =
            Misfit { target: self.target, op: &node.op, inputs, results: &graph.facts(&node.outputs), objection };
        match search::cheapest(b, &misfit, SPELLINGS)? {
            Some(outputs) => Ok(Step::Replaced(outputs)),
            None => bail!(refusal(self.target, runtime, &node.op, objection)),
        }
    }
}

/// Fails at the first node that a runtime objects to.
pub fn check(graph: &Graph, target: &Target) -> Result<()> {
    for node in graph.nodes() {
        if let Some((runtime, objection)) = target.objection(graph, node) {
            bail!(refusal(target, runtime, &node.op, objection).at_node(&node.origin));
        }
    }
    Ok(())
}

fn refusal(target: &Target, runtime: &Runtime, op: &Op, objection: Objection) -> Diagnostic {
    let name = op.name();
    let message = match objection {
        Objection::DType(dtype) => format!("TFLite's {name} takes {}, but not {dtype}", join(target.dtypes(op), ", ")),
        Objection::Rank(_) => format!("TFLite's {name} takes tensors up to rank {}", target.max_rank(op)),
        _ => format!("{name} cannot be used here: {}", objection.of(runtime.name)),
    };
    Diagnostic::new("runtime-limit", message)
        .help("cast or reshape the operands in the model, or end the graph before this node with --outputs")
}

/// A node that an earlier pass left unfolded stays so.
pub(super) fn copy(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    match inputs.iter().all(|&input| b[input].constant.is_some()) {
        true => b.emit_as_is(node.op.clone(), inputs),
        false => b.emit_all(node.op.clone(), inputs),
    }
}

/// The dtype of unquantized data, if the operator has no kernel for it.
fn missing_dtype(graph: &Graph, node: &Node, target: &Target) -> Option<DType> {
    let data = &graph[*node.inputs.get(node.op.spec().first_data())?];
    (data.quantization.is_none() && !target.takes(&node.op, data.dtype)).then_some(data.dtype)
}

/// Emits `op` with each data operand changed. `change` is also given the operand's position.
fn emit_changed(
    b: &mut Builder,
    op: &Op,
    inputs: &[Value],
    change: &mut dyn FnMut(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<Values> {
    let mut operands = Values::from_slice(inputs);
    for (at, operand) in operands.iter_mut().enumerate() {
        if op.spec().is_data(at) && *operand != Value::ABSENT {
            *operand = change(b, at, *operand)?;
        }
    }
    b.emit_all(op.clone(), operands)
}

pub(super) fn one(output: Value) -> Values {
    Values::from_slice(&[output])
}
