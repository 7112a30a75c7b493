//! Tells apart the parts of a joined output, such as a detector's boxes and scores. A large one hides the others' errors.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::deviation::Deviation;
use crate::ir::{Class, Graph, Node, Op, Value};
use crate::kernels;
use crate::tensor::Tensor;

/// The errors in each part of one output.
pub struct Parts {
    /// For each element, the number of its part. An open dimension has size 1 here.
    numbers: Option<Tensor>,
    deviations: FxHashMap<i32, Deviation>,
}

fn passes_on(node: &Node) -> bool {
    node.op.spec().class == Class::Moves || matches!(node.op, Op::Quantize(_) | Op::Dequantize(_))
}

/// Gives each part's elements a number, and moves those as the graph moves the elements.
fn part_numbers(graph: &Graph) -> FxHashMap<Value, Tensor> {
    let mut leads_out = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|output| leads_out[output.index()] = true);
    let mut moves = Vec::new();
    for node in graph.nodes().iter().rev().filter(|node| passes_on(node)) {
        if node.outputs.iter().any(|output| leads_out[output.index()]) {
            node.inputs.iter().for_each(|input| leads_out[input.index()] = true);
            moves.push(node);
        }
    }
    let mut numbers: FxHashMap<Value, Tensor> = FxHashMap::default();
    for node in moves.into_iter().rev() {
        let joins = matches!(node.op, Op::Concatenation(_) | Op::Pack(_));
        let operand = |(at, input): (usize, &Value)| match numbers.get(input) {
            Some(known) => Some(known.clone()),
            None if joins => {
                let shape: Vec<usize> = graph[*input].sizes().iter().map(|size| size.unsigned_abs() as usize).collect();
                kernels::broadcast_to(&Tensor::scalar(input.index() as i32), &shape).ok()
            }
            None => graph[*input].tensor().filter(|_| !node.op.spec().is_data(at)).cloned(),
        };
        let operands: Option<Vec<Tensor>> = node.inputs.iter().enumerate().map(operand).collect();
        let mut op = node.op.clone();
        op.activation_mut().into_iter().for_each(|activation| *activation = Default::default());
        let results = match op.spec().class {
            Class::Moves => operands.and_then(|operands| op.semantics().run(&operands).ok()),
            _ => operands,
        };
        numbers.extend(node.outputs.iter().copied().zip(results.into_iter().flatten()));
    }
    numbers
}

impl Parts {
    pub fn of_outputs(graph: &Graph) -> Vec<Self> {
        let numbers = part_numbers(graph);
        let parts = |output| Self { numbers: numbers.get(output).cloned(), deviations: FxHashMap::default() };
        graph.outputs.iter().map(parts).collect()
    }

    pub fn add(&mut self, want: &Tensor, got: &Tensor) -> Result<()> {
        let numbers = self.numbers.as_ref().and_then(|numbers| kernels::broadcast_to(numbers, want.shape()).ok());
        let Some(numbers) = numbers.filter(|_| want.shape() == got.shape()) else { return Ok(()) };
        let (Ok(want), Ok(got)) = (want.values::<f32>(), got.values::<f32>()) else { return Ok(()) };
        let mut parts: FxHashMap<i32, [Vec<f32>; 2]> = FxHashMap::default();
        for (at, &number) in numbers.values::<i32>()?.iter().enumerate() {
            let [wanted, found] = parts.entry(number).or_default();
            wanted.push(want[at]);
            found.push(got[at]);
        }
        for (number, [want, got]) in parts {
            self.deviations.entry(number).or_default().add(&Tensor::vector(want), &Tensor::vector(got))?;
        }
        Ok(())
    }

    /// The part with the greatest error, if that is more than the error of the `whole`.
    pub fn worst(&self, whole: &Deviation) -> Option<&Deviation> {
        // A few values may lie near zero by chance, so a part counts if it has many, or is plainly on another scale.
        const ENOUGH: usize = 32;
        const OTHER_SCALE: f64 = 16.0;
        let counts = |part: &&Deviation| {
            part.size() > 0.0
                && (part.count() >= ENOUGH || part.count() > 1 && part.size() * OTHER_SCALE < whole.size())
        };
        let parts = self.deviations.values().filter(counts).filter(|part| part.error() > whole.error());
        parts.max_by(|a, b| a.error().total_cmp(&b.error()))
    }
}
