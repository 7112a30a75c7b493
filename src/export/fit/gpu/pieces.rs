//! Splits a graph into the pieces that each device runs, and estimates what a split costs.

use rustc_hash::FxHashSet;

use crate::ir::{Effect, Graph, Name, Node, Op, Value};
use crate::runtimes::{Device, GPU, Target, element_count, steps};

/// Operators that run on one device without waiting for the other.
pub struct Piece<'a> {
    pub device: Device,
    pub nodes: Vec<&'a Node>,
}

fn device(graph: &Graph, node: &Node) -> Device {
    if GPU.objection(graph, node).is_none() { Device::Gpu } else { Device::Cpu }
}

/// The pieces as the runtime forms them, which starts with the device of the first node.
pub fn pieces(graph: &Graph) -> Vec<Piece<'_>> {
    split(graph, graph.nodes().first().map_or(Device::Cpu, |node| device(graph, node)))
}

/// The devices take turns, and each runs all that it can. Nodes with effects keep their order.
fn split(graph: &Graph, first: Device) -> Vec<Piece<'_>> {
    let turns = [first, if first == Device::Cpu { Device::Gpu } else { Device::Cpu }];
    let (mut made_in, mut last_effect, mut pieces) = (vec![0; graph.value_count()], 0, Vec::new());
    for node in graph.nodes() {
        let has_effect = node.op.effect() != Effect::Pure;
        let after = node.inputs.iter().map(|input| made_in[input.index()]).chain(has_effect.then_some(last_effect));
        let earliest: usize = after.max().unwrap_or(0);
        let turn = earliest + usize::from(turns[earliest % 2] != device(graph, node));
        node.outputs.iter().for_each(|output| made_in[output.index()] = turn);
        last_effect = if has_effect { turn } else { last_effect };
        pieces.extend((pieces.len()..=turn).map(|turn| Piece { device: turns[turn % 2], nodes: Vec::new() }));
        pieces[turn].nodes.push(node);
    }
    pieces.retain(|piece| !piece.nodes.is_empty());
    pieces
}

/// The time that each piece takes on the CPU, and on its own device with the transfers to and from it.
fn times(graph: &Graph, pieces: &[Piece]) -> Vec<(f64, f64)> {
    let uses = graph.use_counts();
    let mut own_uses = vec![0; graph.value_count()];
    let of_piece = |piece: &Piece| {
        let steps: f64 = piece.nodes.iter().map(|node| steps(graph, node)).sum();
        let on_cpu = steps * Target::CPU.best_speed().step;
        if piece.device == Device::Cpu {
            return (on_cpu, on_cpu);
        }
        let made: FxHashSet<Value> = piece.nodes.iter().flat_map(|node| node.outputs.iter().copied()).collect();
        let mut crossing = FxHashSet::default();
        for &input in piece.nodes.iter().flat_map(|node| &node.inputs) {
            if made.contains(&input) {
                own_uses[input.index()] += 1;
            } else if graph[input].constant.is_none() {
                crossing.insert(input);
            }
        }
        crossing.extend(made.into_iter().filter(|value| own_uses[value.index()] < uses[value.index()]));
        let transfer =
            crossing.into_iter().map(|value| element_count(&graph[value].shape)).sum::<f64>() * GPU.speed.transfer;
        (on_cpu, steps * GPU.speed.step + piece.nodes.len() as f64 * GPU.speed.dispatch + GPU.speed.handover + transfer)
    };
    pieces.iter().map(of_piece).collect()
}

/// The TensorFlow nodes whose rewriting gains nothing: some of the result stays on the CPU, or lies in a piece too
/// small to repay its transfers. The piece that gains most always counts, since the GPU was asked for.
pub fn better_on_cpu(graph: &Graph) -> FxHashSet<Name> {
    let pieces = pieces(graph);
    let gains: Vec<f64> = times(graph, &pieces).into_iter().map(|(on_cpu, own)| on_cpu - own).collect();
    let on_gpu = (0..pieces.len()).filter(|&at| pieces[at].device == Device::Gpu);
    let best = on_gpu.max_by(|&a, &b| gains[a].total_cmp(&gains[b]));
    let losing = pieces.iter().enumerate().filter(|&(at, _)| Some(at) != best && gains[at] <= 0.0);
    // A reshape is the same in either form. One at a rank that the GPU declines only marks where a piece ends.
    let nodes = losing.flat_map(|(_, piece)| &piece.nodes).filter(|node| !matches!(node.op, Op::Reshape(_)));
    nodes.map(|node| node.origin.clone()).collect()
}

/// The form that is estimated to run fastest, with its nodes in the order of its pieces.
pub fn cheapest(forms: [Graph; 2]) -> Graph {
    let splits = forms.iter().flat_map(|graph| [Device::Gpu, Device::Cpu].map(|first| (graph, split(graph, first))));
    let timed = splits.map(|(graph, pieces)| (times(graph, &pieces).iter().map(|time| time.1).sum(), graph, pieces));
    let Some((_, graph, pieces)) = timed.min_by(|a, b| f64::total_cmp(&a.0, &b.0)) else { return Graph::default() };
    let mut ordered = graph.without_nodes();
    pieces.into_iter().flat_map(|piece| piece.nodes).for_each(|node| ordered.add_node(node.clone()));
    ordered
}
