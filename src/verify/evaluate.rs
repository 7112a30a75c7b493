//! The verifier's TensorFlow side: each op's `eval`, with no lowering involved.

use anyhow::{Context, Result, ensure};

use crate::diagnostic::Diagnostic;
use crate::import::{Edge, Graph, Node, Source};
use crate::ir::Effect;
use crate::tensor::{DType, Tensor};
use crate::{kernels, legalize};

/// A tensor, and what its history says about how closely another engine can match it.
#[derive(Clone, Debug)]
pub struct Answer {
    pub tensor: Tensor,
    /// The precision of the narrowest float type on the way here.
    pub epsilon: f64,
    /// Whether a random op lies on the way here.
    pub random: bool,
}

/// Is shown each tensor that a node computes, with its output number.
pub type Watcher<'a> = &'a mut (dyn FnMut(&Node, usize, &Tensor) + Send);

/// Runs the graphs of one model.
pub struct Evaluator<'a> {
    source: &'a Source,
    noise: Option<fastrand::Rng>,
}

impl<'a> Evaluator<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, noise: None }
    }

    /// Disturbs every float by a few roundings, which shows the results that hang on rounding.
    pub fn noisy(source: &'a Source, seed: u64) -> Self {
        Self { source, noise: Some(fastrand::Rng::with_seed(seed)) }
    }

    pub fn call(&mut self, graph: &Graph, inputs: &[Tensor], mut watcher: Option<Watcher>) -> Result<Vec<Answer>> {
        ensure!(
            inputs.len() == graph.inputs.len(),
            "the graph takes {} inputs, not {}",
            graph.inputs.len(),
            inputs.len()
        );
        let mut last_reader: Vec<usize> = (0..graph.nodes.len()).collect();
        for (at, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|edge| last_reader[edge.node] = at);
        }
        graph.outputs.iter().for_each(|edge| last_reader[edge.node] = usize::MAX);

        let mut held: Vec<Vec<Answer>> = Vec::with_capacity(graph.nodes.len());
        let read = |held: &[Vec<Answer>], edges: &[Edge]| -> Result<Vec<Answer>> {
            let missing = |edge: &Edge| format!("`{}` has no output {}", graph.nodes[edge.node].name, edge.output);
            edges.iter().map(|edge| held[edge.node].get(edge.output).cloned().with_context(|| missing(edge))).collect()
        };
        for (at, node) in graph.nodes.iter().enumerate() {
            let answers = match inputs.get(at) {
                Some(input) => self.answer(input.clone(), &[], false).map(|answer| vec![answer]),
                None => read(&held, &node.inputs).and_then(|operands| self.evaluate(node, &operands)),
            };
            let answers = answers.map_err(|error| Diagnostic::from_error("op-failed", error).at_node(&node.name))?;
            for (output, answer) in answers.iter().enumerate() {
                watcher.iter_mut().for_each(|watch| watch(node, output, &answer.tensor));
            }
            held.push(answers);
            node.inputs.iter().filter(|edge| last_reader[edge.node] == at).for_each(|edge| held[edge.node].clear());
        }
        read(&held, &graph.outputs)
    }

    fn evaluate(&mut self, node: &Node, operands: &[Answer]) -> Result<Vec<Answer>> {
        let row = legalize::find(&node.op).with_context(|| format!("the op `{}` cannot be evaluated", node.op))?;
        let tensors: Vec<Tensor> = operands.iter().map(|operand| operand.tensor.clone()).collect();
        let results = row.read_node(node, self.source)?.eval(&tensors).with_context(|| format!("{} fails", node.op))?;
        results.into_iter().map(|tensor| self.answer(tensor, operands, row.effect == Effect::Varies)).collect()
    }

    fn answer(&mut self, mut tensor: Tensor, operands: &[Answer], random: bool) -> Result<Answer> {
        let is_passed_on = operands.iter().any(|operand| operand.tensor.bytes().as_ptr() == tensor.bytes().as_ptr());
        if let Some(rng) = self.noise.as_mut().filter(|_| tensor.dtype().is_float() && !is_passed_on) {
            tensor = disturbed(&tensor, rng)?;
        }
        let epsilon =
            operands.iter().map(|operand| operand.epsilon).chain(tensor.dtype().epsilon()).fold(0.0, f64::max);
        Ok(Answer { tensor, epsilon, random: random || operands.iter().any(|operand| operand.random) })
    }
}

fn disturbed(tensor: &Tensor, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let mut values = tensor.to_floats()?;
    // Whole numbers, such as a floor's results, are exact on both sides.
    if values.iter().all(|value| value.fract() == 0.0) {
        return Ok(tensor.clone());
    }
    // float64 may have become float32 in the file.
    let reach = [tensor.dtype(), DType::F32].iter().filter_map(|dtype| dtype.epsilon()).fold(0.0, f64::max) * 2.0;
    values.iter_mut().for_each(|value| *value *= 1.0 + reach * (2.0 * rng.f64() - 1.0));
    kernels::from_floats(tensor.dtype(), tensor.shape(), values)
}
