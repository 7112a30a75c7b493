//! Compares the two sides tensor by tensor, pairing them by name.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::compare::{Difference, same_type};
use super::deviation::Deviation;
use super::evaluate::Evaluator;
use super::lossy::is_lossy;
use super::pairing::Pair;
use crate::engine::Engine;
use crate::import::Edge;
use crate::ir::{Graph, Name, Value};
use crate::kernels::{self, Binary, Reduction};
use crate::tensor::{DType, Tensor};

/// A tensor that both sides compute.
#[derive(Clone, Debug)]
pub struct Layer {
    pub tensor: Name,
    /// The TensorFlow op that computes it.
    pub op: Name,
    /// The operator that computes it in the file.
    pub operator: &'static str,
    pub(super) value: Value,
    /// The largest error, or in a quantized file the root mean square.
    pub error: f64,
    /// In a quantized file, the part of the error that arises in this layer.
    pub loss: Option<f64>,
    /// Both values where they differ most.
    pub values: String,
}

/// TensorFlow's converter joins the names of fused nodes with semicolons.
fn last_fused(name: &str) -> &str {
    name.split(';').next().unwrap_or(name)
}

/// Gives the name of the source's tensor that a value of the file should equal.
pub fn source_names(pair: &Pair) -> impl Fn(Value) -> Option<Name> {
    let source = &pair.source.graph;
    let outputs: FxHashMap<&Value, &Edge> = pair.graph.outputs.iter().zip(&source.outputs).rev().collect();
    move |value| match outputs.get(&value) {
        Some(edge) => Some(source.nodes[edge.node].tensor_name(edge.output)),
        None => own_name(&pair.graph, value),
    }
}

pub fn own_name(graph: &Graph, value: Value) -> Option<Name> {
    graph.name(value).map(|name| Name::from(last_fused(name)))
}

/// `got`, with each channel scaled to the size that it has in `want`.
fn unbalanced(want: &Tensor, got: &Tensor) -> Result<Tensor> {
    let axes: Vec<i64> = (0..got.rank() as i64 - 1).collect();
    let size = |x: &Tensor| {
        let squares = kernels::reduce(Reduction::Sum, &kernels::binary(Binary::Mul, x, x)?, &axes, true)?;
        kernels::map_f32(&squares, |sum| sum.sqrt().max(1e-15))
    };
    kernels::binary(Binary::Mul, got, &kernels::binary(Binary::Div, &size(want)?, &size(got)?)?)
}

/// In the order of the file's operators, as far as both sides get.
pub fn compare(
    pair: &Pair,
    evaluator: &mut Evaluator,
    engine: &mut dyn Engine,
    inputs: &[Tensor],
) -> Result<Vec<Layer>> {
    let (graph, is_lossy) = (&pair.graph, is_lossy(&pair.graph));
    let name_of = source_names(pair);
    let wanted: FxHashSet<Name> =
        graph.nodes().iter().flat_map(|node| &node.outputs).filter_map(|&value| name_of(value)).collect();
    // Nodes from inlined functions may share a name.
    let mut expected: FxHashMap<Name, Vec<(Name, Tensor)>> = FxHashMap::default();
    evaluator.call(
        &pair.source.graph,
        inputs,
        Some(&mut |node, output, tensor| {
            if let Some(name) = wanted.get(&node.tensor_name(output)) {
                expected.entry(name.clone()).or_default().push((node.op.clone(), tensor.clone()));
            }
        }),
    )?;
    let mut layers = Vec::new();
    // A file that fails part of the way still shows its layers up to there.
    let _ = engine.call(
        graph,
        inputs,
        Some(&mut |node, value, got| {
            let Some((tensor, candidates)) = name_of(value).and_then(|name| expected.get_key_value(&name)) else {
                return;
            };
            let Ok(got) = &graph[value].real(got) else { return };
            let comparable = candidates.iter().filter(|(_, want)| same_type(want, got));
            // Between int8 layers a converter may move a factor for each channel from one set of weights to the next.
            let may_be_balanced = graph[value].dtype == DType::I8 && got.rank() > 1 && !graph.outputs.contains(&value);
            let measured = comparable.filter_map(|(op, want)| {
                let plain = Difference::between(want, got).ok()?;
                let evened = may_be_balanced.then(|| unbalanced(want, got).ok()).flatten();
                let evened = evened.and_then(|evened| Some((Difference::between(want, &evened).ok()?, evened)));
                let (difference, got) =
                    evened.filter(|(own, _)| 2.0 * own.error < plain.error).unwrap_or((plain, got.clone()));
                Some((op, want, difference, got))
            });
            if let Some((op, want, difference, ref got)) = measured.min_by(|a, b| a.2.error.total_cmp(&b.2.error)) {
                let values =
                    if difference.at.is_some() { difference.describe(want, got) } else { "both sides agree".into() };
                let mut deviation = Deviation::default();
                let is_measured = is_lossy && deviation.add(want, got).is_ok();
                layers.push(Layer {
                    tensor: tensor.clone(),
                    op: op.clone(),
                    operator: node.op.name(),
                    value,
                    error: if is_measured { deviation.error() } else { difference.error },
                    loss: None,
                    values,
                });
            }
        }),
    );
    Ok(layers)
}
