//! Stores weights as float16 or int8 in a graph whose activations stay float.

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::weights::{Rounded, Weights};
use super::{Mode, Options, Outcome, Reason};
use crate::ir::{Constant, Facts, Graph, Name, Node, Op, Type, Value, Weighted, tfl};
use crate::kernels::{Quantization, vectorized};
use crate::runtimes::Target;
use crate::tensor::{DType, Tensor, aligned};

/// Smaller constants take less room as they are than with the operator or the scales that they would need.
const FEWEST_HALVED: usize = 256;
const FEWEST_ROUNDED: usize = 1024;
/// A table's rows get scales of their own from this length on.
const SHORTEST_SCALED_ROW: usize = 16;

pub fn shrink_weights(
    graph: &Graph,
    options: &Options,
    target: &Target,
    weights: &mut Weights,
    outcome: &mut Outcome,
) -> Result<Graph> {
    let mut shrinker = Shrinker { graph: graph.without_nodes(), target, weights, restored: FxHashMap::default() };
    for node in graph.nodes() {
        let mut node = node.clone();
        match options.mode {
            _ if options.spares(graph, &node) => outcome.stays_float(&node, Reason::Spared),
            Mode::Fp16 => shrinker.halve(&mut node),
            _ if shrinker.round(&mut node).is_none() && has_weights(graph, &node) => {
                outcome.stays_float(&node, Reason::NoKernel);
            }
            _ => {}
        }
        shrinker.graph.add_node(node);
    }
    let mut graph = shrinker.graph;
    graph.change_subgraphs(|inner, _| shrink_weights(inner, options, target, weights, outcome))?;
    Ok(graph)
}

fn large(facts: &Facts, fewest: usize) -> Option<Constant> {
    facts.constant.clone().filter(|constant| constant.dtype() == DType::F32 && constant.len() >= fewest)
}

fn has_weights(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::BatchMatMul(_) | Op::Conv3D(_) | Op::Conv3DTranspose(_) | Op::GatherNd(_))
        && node.inputs.iter().any(|&input| large(&graph[input], FEWEST_ROUNDED).is_some())
}

/// `None` if float16 is too narrow for the largest of them, or too coarse.
fn halved(constant: &Constant) -> Option<Facts> {
    const LEAST_PEAK: f16 = f16::from_f32_const(1.0 / 1024.0);
    let (mut halves, piece_len) = (vec![f16::ZERO; constant.len()], constant.piece_of_rows(1));
    let peak = halves.par_chunks_mut(piece_len).enumerate().map_init(Vec::new, |scratch, (at, halves)| {
        let bytes = constant.piece(at * piece_len..at * piece_len + halves.len(), scratch);
        halves.convert_from_f32_slice(&aligned(bytes));
        vectorized(
            #[inline(always)]
            || halves.iter().fold(0, |peak, half| peak.max(half.to_bits() << 1)) >> 1,
        )
    });
    let suits = (LEAST_PEAK.to_bits()..=f16::MAX.to_bits()).contains(&peak.max()?);
    suits.then(|| Constant::from(Tensor::new(constant.shape(), halves)).into())
}

struct Shrinker<'a> {
    graph: Graph,
    target: &'a Target,
    weights: &'a mut Weights,
    /// The float that stands for each float16 constant.
    restored: FxHashMap<Value, Value>,
}

impl Shrinker<'_> {
    fn add_like(&mut self, old: Value, facts: Facts) -> Value {
        let (new, name) = (self.graph.add_value(facts), self.graph.name(old).cloned());
        name.into_iter().for_each(|name| self.graph.offer_name(new, || name));
        new
    }

    fn dequantized(&mut self, stored: Value, origin: &Name) -> Value {
        let real = self.graph[stored].with_dtype(DType::F32);
        self.graph.add_operator(tfl::Dequantize {}, &[stored], real.into(), origin)
    }

    fn halve(&mut self, node: &mut Node) {
        for input in node.inputs.iter_mut().filter(|_| node.op.subgraphs().next().is_none()) {
            if !self.restored.contains_key(input)
                && let Some(facts) = large(&self.graph[*input], FEWEST_HALVED).as_ref().and_then(halved)
            {
                let stored = self.add_like(*input, facts);
                let real = self.dequantized(stored, &node.origin);
                self.restored.insert(*input, real);
            }
            *input = self.restored.get(input).copied().unwrap_or(*input);
        }
    }

    /// `None` if the node is left as it was.
    fn round(&mut self, node: &mut Node) -> Option<()> {
        match (&node.op, node.op.weighted()) {
            (_, Some(layer)) => self.round_layer(node, layer),
            (Op::SequenceLstm(_), _) => self.round_lstm(node),
            (Op::Gather(tfl::Gather { axis, batch_dims }), _) => self.round_table(node, *axis == 0 && *batch_dims == 0),
            _ => None,
        }
    }

    fn round_layer(&mut self, node: &mut Node, layer: Weighted) -> Option<()> {
        let (input, old) = (node.inputs[layer.input], node.inputs[Weighted::WEIGHTS]);
        let mut rounded = self.weights.rounded(&large(&self.graph[old], FEWEST_ROUNDED)?, Some(layer.axis))?;
        // A convolution rounds a whole image by one range, where a dense layer gives each pixel its own.
        if let (Op::Conv2D(op), &[outputs, 1, 1, depth]) = (&node.op, rounded.integers.shape())
            && (op.stride_h, op.stride_w) == (1, 1)
            && self.graph[input].shape.last() == Some(&depth.into())
        {
            rounded.integers = rounded.integers.reshaped(&[outputs, depth]).ok()?;
            node.op = tfl::FullyConnected { activation: op.activation, keep_num_dims: true }.into();
        }
        let stored = self.add_like(old, rounded.facts());
        node.inputs[Weighted::WEIGHTS] = stored;
        // A delegate that does not multiply by these integers restores the floats once, on loading.
        if !self.target.multiplies_by_integers(&self.graph, node) {
            node.inputs[Weighted::WEIGHTS] = self.dequantized(stored, &node.origin);
        }
        Some(())
    }

    fn round_lstm(&mut self, node: &mut Node) -> Option<()> {
        let matrices = &mut node.inputs[tfl::SequenceLstm::MATRICES];
        let constants: Vec<Constant> = matrices.iter().map(|&old| large(&self.graph[old], 1)).collect::<Option<_>>()?;
        let round = |constant| self.weights.rounded(constant, None);
        let rounded: Vec<Rounded> = constants.iter().map(round).collect::<Option<_>>()?;
        (constants.iter().map(Constant::len).sum::<usize>() >= FEWEST_ROUNDED).then(|| {
            matrices
                .iter_mut()
                .zip(rounded)
                .for_each(|(matrix, rounded)| *matrix = self.add_like(*matrix, rounded.facts()));
        })
    }

    /// Looks up integers and restores only those. GATHER takes one scale, so those of the rows are looked up too.
    fn round_table(&mut self, node: &mut Node, picks_rows: bool) -> Option<()> {
        let (table, indices, origin) = (node.inputs[0], node.inputs[1], &node.origin);
        let (constant, output) = (large(&self.graph[table], FEWEST_ROUNDED)?, self.graph[node.outputs[0]].ty.clone());
        let (rows, most_rank) = (constant.shape()[0], self.target.max_rank(&tfl::Mul::default().into()));
        let by_row = picks_rows && constant.len() >= rows * SHORTEST_SCALED_ROW && output.rank() <= most_rank;
        let Rounded { integers, scales, .. } = self.weights.rounded(&constant, by_row.then_some(0))?;
        let common = Quantization::uniform(if scales.len() == 1 { scales[0] } else { 1.0 }, 0);
        let stored = self.add_like(table, Facts::from(integers).quantized(common.clone()));
        let found = Facts::from(output.with_dtype(DType::I8)).quantized(common);
        let found = self.graph.add_operator(node.op.clone(), &[stored, indices], found, origin);
        if scales.len() == 1 {
            (node.op, node.inputs) = (tfl::Dequantize {}.into(), [found][..].into());
            return Some(());
        }
        let ones = vec![1; constant.shape().len() - 1];
        let column = self.graph.add_value(Constant::from(Tensor::new([&[rows], &ones[..]].concat(), scales)).into());
        let shape = self.graph[indices].shape.iter().cloned().chain(ones.into_iter().map(Into::into));
        let factors = Type::new(DType::F32, shape).into();
        let factors = self.graph.add_operator(node.op.clone(), &[column, indices], factors, origin);
        (node.op, node.inputs) = (tfl::Mul::default().into(), [self.dequantized(found, origin), factors][..].into());
        Some(())
    }
}
