//! Gathers the float32 tensors that a file computes in one call, in its branches and loops too.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::layers::{own_name, source_names};
use super::pairing::Pair;
use crate::engine::Engine;
use crate::ir::{Effect, Graph, Name, Node, Op, Value};
use crate::tensor::{DType, Tensor};

/// Loops are recorded no further once this much is held.
const MOST_BYTES: usize = 1 << 28;

/// By their names in the source. Those of one name are in the order of the trips.
pub fn of_call(pair: &Pair, inputs: &[Tensor], engine: &mut dyn Engine) -> Result<FxHashMap<Name, Vec<Tensor>>> {
    let mut recorder = Recorder { engine, tensors: FxHashMap::default(), bytes: 0 };
    recorder.graph(&pair.graph, inputs, &source_names(pair))?;
    Ok(recorder.tensors)
}

struct Recorder<'a> {
    engine: &'a mut dyn Engine,
    tensors: FxHashMap<Name, Vec<Tensor>>,
    bytes: usize,
}

impl Recorder<'_> {
    fn graph(&mut self, graph: &Graph, inputs: &[Tensor], name: &dyn Fn(Value) -> Option<Name>) -> Result<Vec<Tensor>> {
        let mut held = vec![None; graph.value_count()];
        graph.inputs.iter().zip(inputs).for_each(|(input, tensor)| held[input.index()] = Some(tensor.clone()));
        let mut hold = |_: &Node, value: Value, tensor: &Tensor| held[value.index()] = Some(tensor.clone());
        let outputs = self.engine.call(graph, inputs, Some(&mut hold))?;
        let read = |&value: &Value| held[value.index()].as_ref().or_else(|| graph[value].tensor()).cloned();
        for node in graph.nodes() {
            // An engine shows only the graph that it is called on, so those within are called again.
            if node.op.subgraphs().next().is_some()
                && node.op.effect() == Effect::Pure
                && let Some(operands) = node.inputs.iter().map(read).collect()
            {
                self.subgraphs(&node.op, operands)?;
            }
            for output in node.outputs.iter().filter(|&&output| graph[output].dtype == DType::F32) {
                if let Some((name, tensor)) = name(*output).zip(read(output)) {
                    self.bytes += tensor.bytes().len();
                    self.tensors.entry(name).or_default().push(tensor);
                }
            }
        }
        Ok(outputs)
    }

    fn subgraphs(&mut self, op: &Op, mut operands: Vec<Tensor>) -> Result<()> {
        let holds = |tensors: &[Tensor]| tensors.first().is_some_and(|first| first.bytes()[..] == [1]);
        match op {
            Op::If(op) => {
                let branch = if holds(&operands) { &op.then } else { &op.otherwise };
                self.graph(branch, &operands[1..], &|value| own_name(branch, value))?;
            }
            Op::While(op) => {
                while self.bytes < MOST_BYTES && holds(&self.engine.call(&op.condition, &operands, None)?) {
                    operands = self.graph(&op.body, &operands, &|value| own_name(&op.body, value))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
