//! Recovers If and While from TensorFlow 1's Switch, Merge, Enter, Exit and NextIteration, one level at a time.

use std::sync::Arc;

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{Choice, Kind, Regions, refusal};
use crate::import::{Attr, Dataflow, Edge, Graph, Node};
use crate::tensor::Tensor;

/// The graph with a node added for each outermost branch and loop, and the order in which to run what is left.
pub fn recover(graph: &Graph) -> Result<(Graph, Vec<usize>)> {
    let regions = Regions::find(graph)?;
    if let Some(edge) = graph.outputs.iter().find(|&&edge| regions.of_edge(edge).is_some()) {
        bail!(refusal(&graph.nodes[edge.node], "it is an output, yet nothing merges it with another path"));
    }
    let mut nodes = graph.nodes.clone();
    // The node that must run where each one stood.
    let mut stand_ins: Vec<Option<usize>> = (0..nodes.len()).map(|at| is_outside(&regions, at).then_some(at)).collect();
    for (region, members) in constructs(&regions) {
        let mut cutter =
            Cutter { regions: &regions, members: &members, captures: IndexSet::new(), controls: Vec::new() };
        let (node, results) = match regions.nesting(region).kind {
            Kind::Loop(_) => cutter.recover_loop(region)?,
            Kind::Side(choice, _) => cutter.recover_branch(choice),
        };
        for (exit, outputs) in results {
            let inputs = outputs.into_iter().map(|output| Edge { node: nodes.len(), output }).collect();
            nodes[exit] = Node::new(nodes[exit].name.clone(), "IdentityN", inputs);
        }
        members.iter().for_each(|&member| _ = stand_ins[member].get_or_insert(nodes.len()));
        nodes.push(node);
    }
    let order = run_order(&nodes, stand_ins.into_iter().flatten())?;
    Ok((Graph { inputs: graph.inputs.clone(), nodes, outputs: graph.outputs.clone() }, order))
}

fn is_outside(regions: &Regions, node: usize) -> bool {
    regions.of_edge(Edge { node, output: 0 }).is_none()
}

/// The nodes of each outermost construct, with one of its regions. Its Exit or Merge nodes are among them.
/// Branches on one predicate are one construct only if they share a node, since one may feed another.
fn constructs(regions: &Regions) -> Vec<(usize, Vec<usize>)> {
    let nodes = &regions.graph.nodes;
    let region_of = |at: usize| {
        let inside = regions.of_edge(Edge { node: at, output: 0 });
        regions.outermost(inside.or_else(|| regions.of_edge(*nodes[at].inputs.first()?)))
    };
    let is_branch = |region: usize| matches!(regions.nesting(region).kind, Kind::Side(..));
    // The Switch nodes that lead in, and the markers and constants after them, may serve several branches.
    let mut is_shared = vec![false; nodes.len()];
    let (mut leaders, mut loops): (Vec<usize>, _) = ((0..nodes.len()).collect(), FxHashMap::default());
    let leader = |leaders: &mut [usize], mut at: usize| {
        while leaders[at] != at {
            leaders[at] = leaders[leaders[at]];
            at = leaders[at];
        }
        at
    };
    for (at, node) in nodes.iter().enumerate() {
        let Some(region) = region_of(at) else { continue };
        let inner = node.inputs.iter().chain(&node.controls).filter(|&&edge| regions.of_edge(edge).is_some());
        let mut linked: Vec<usize> = inner.map(|edge| edge.node).filter(|&other| !is_shared[other]).collect();
        let leads_in = node.dataflow() == Some(Dataflow::Switch) && regions.of_node(at).is_none();
        is_shared[at] =
            is_branch(region) && linked.is_empty() && (leads_in || matches!(&*node.op, "Identity" | "Const"));
        linked.extend((!is_branch(region)).then(|| *loops.entry(region).or_insert(at)));
        for other in linked {
            let (own, other) = (leader(&mut leaders, at), leader(&mut leaders, other));
            leaders[own] = other;
        }
    }
    let mut found: IndexMap<usize, (usize, Vec<usize>)> = IndexMap::new();
    for at in (0..nodes.len()).filter(|&at| !is_shared[at]) {
        if let Some(region) = region_of(at) {
            found.entry(leader(&mut leaders, at)).or_insert((region, Vec::new())).1.push(at);
        }
    }
    found.into_values().collect()
}

/// Each node after all that it needs, and otherwise in the order given.
fn run_order(nodes: &[Node], wanted: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
    let (mut order, mut is_done) = (Vec::new(), vec![None; nodes.len()]);
    let mut pending: Vec<(usize, bool)> = wanted.map(|at| (at, false)).collect();
    pending.reverse();
    while let Some((at, is_ready)) = pending.pop() {
        match is_done[at] {
            _ if is_ready => {
                is_done[at] = Some(true);
                order.push(at);
            }
            Some(true) => {}
            Some(false) => bail!(refusal(&nodes[at], "it would need its own result")),
            None => {
                is_done[at] = Some(false);
                pending.push((at, true));
                pending.extend(nodes[at].inputs.iter().chain(&nodes[at].controls).rev().map(|edge| (edge.node, false)));
            }
        }
    }
    Ok(order)
}

/// A new If, Case or While, and for each node that leads out of it the outputs that replace that node's.
type Recovered = (Node, Vec<(usize, Vec<usize>)>);

/// Cuts the bodies of one construct out of the graph.
struct Cutter<'a> {
    regions: &'a Regions<'a>,
    members: &'a [usize],
    /// The tensors from outside that the bodies take, after the variables of a loop.
    captures: IndexSet<Edge>,
    /// What must run before the construct.
    controls: Vec<Edge>,
}

/// The nodes of a body, before the number of its arguments is known.
struct Part {
    nodes: Vec<usize>,
    outputs: Vec<Edge>,
    arguments: FxHashMap<Edge, usize>,
}

impl Cutter<'_> {
    fn nodes(&self) -> &[Node] {
        &self.regions.graph.nodes
    }

    fn members_of(&self, kind: Dataflow, region: Option<usize>) -> Vec<usize> {
        let is_wanted = |at: &usize| self.nodes()[*at].dataflow() == Some(kind) && self.regions.of_node(*at) == region;
        self.members.iter().copied().filter(is_wanted).collect()
    }

    fn writers(&self) -> impl Iterator<Item = usize> {
        self.members.iter().copied().filter(|&at| self.nodes()[at].writes)
    }

    /// What `outputs` and `writers` need, back to the `variables` and to the tensors from outside.
    fn part(
        &mut self,
        outputs: Vec<Edge>,
        writers: &[usize],
        variables: &FxHashMap<Edge, usize>,
        first_capture: usize,
    ) -> Part {
        let (regions, mut seen, mut arguments) = (self.regions, FxHashSet::default(), variables.clone());
        let written = writers.iter().map(|&node| (Edge { node, output: 0 }, false));
        let mut pending: Vec<(Edge, bool)> = outputs.iter().map(|&edge| (edge, true)).chain(written).collect();
        while let Some((edge, is_read)) = pending.pop() {
            let node = &regions.graph.nodes[edge.node];
            let leads_in = match node.dataflow() {
                Some(Dataflow::Switch) => regions.of_node(edge.node).is_none(),
                Some(Dataflow::Enter) => regions.of_node(edge.node) == regions.outermost(regions.of_node(edge.node)),
                _ => false,
            };
            if variables.contains_key(&edge) {
                continue;
            } else if leads_in || regions.of_edge(edge).is_none() {
                let outer = if leads_in { node.inputs[0] } else { edge };
                self.controls.extend(node.controls.iter().filter(|_| leads_in).chain([&outer]));
                arguments.extend(is_read.then(|| (edge, first_capture + self.captures.insert_full(outer).0)));
            } else if seen.insert(edge.node) {
                pending.extend(
                    node.inputs.iter().map(|&edge| (edge, true)).chain(node.controls.iter().map(|&edge| (edge, false))),
                );
            }
        }
        let mut nodes: Vec<usize> = seen.into_iter().collect();
        nodes.sort_unstable();
        Part { nodes, outputs, arguments }
    }

    fn graph(&self, part: Part, name: &str, arguments: usize) -> Graph {
        let argument = |at| Node::new(format!("{name}/argument_{at}").into(), "Placeholder", Vec::new());
        let moved = |edge: &Edge| match part.arguments.get(edge) {
            Some(&node) => Some(Edge { node, output: 0 }),
            None => Some(Edge { node: arguments + part.nodes.binary_search(&edge.node).ok()?, ..*edge }),
        };
        let all_moved = |edges: &[Edge]| edges.iter().filter_map(moved).collect();
        let copy =
            |node: &Node| Node { inputs: all_moved(&node.inputs), controls: all_moved(&node.controls), ..node.clone() };
        let nodes = (0..arguments).map(argument).chain(part.nodes.iter().map(|&at| copy(&self.nodes()[at]))).collect();
        Graph { inputs: Vec::new(), nodes, outputs: all_moved(&part.outputs) }
    }

    fn node(&self, named: usize, op: &str, leading: Vec<Edge>, bodies: impl IntoIterator<Item = Graph>) -> Node {
        let inputs = leading.into_iter().chain(self.captures.iter().copied()).collect();
        let (controls, writes) = (self.controls.clone(), self.writers().next().is_some());
        Node {
            bodies: bodies.into_iter().map(Arc::new).collect(),
            controls,
            writes,
            ..Node::new(self.nodes()[named].name.clone(), op, inputs)
        }
    }

    /// The results are the merged values, and then which input of each Merge was live.
    fn recover_branch(&mut self, choice: Choice) -> Recovered {
        let (regions, merges) = (self.regions, self.members_of(Dataflow::Merge, None));
        let nodes = &regions.graph.nodes;
        let lies_on = |side: usize, edge: Edge| {
            regions
                .outermost(regions.of_edge(edge))
                .is_some_and(|region| regions.nesting(region).kind == Kind::Side(choice, side))
        };
        let live_input =
            |side: usize, merge: usize| nodes[merge].inputs.iter().position(|&edge| lies_on(side, edge)).unwrap_or(0);
        let (op, sides) = choice.ways.map_or(("If", vec![1, 0]), |ways| ("Case", (0..ways).collect()));
        let parts = sides.into_iter().map(|side| {
            let outputs = merges.iter().map(|&merge| nodes[merge].inputs[live_input(side, merge)]).collect();
            let writers: Vec<usize> = self.writers().filter(|&node| lies_on(side, Edge { node, output: 0 })).collect();
            (side, self.part(outputs, &writers, &FxHashMap::default(), 0))
        });
        let parts: Vec<(usize, Part)> = parts.collect();
        let named = merges.first().copied().unwrap_or(self.members[0]);
        let bodies = parts.into_iter().map(|(side, part)| {
            let mut graph = self.graph(part, &nodes[named].name, self.captures.len());
            for &merge in &merges {
                let attrs = vec![("value".into(), Attr::Tensor(Tensor::scalar(live_input(side, merge) as i32)))];
                graph.outputs.push(Edge { node: graph.nodes.len(), output: 0 });
                graph
                    .nodes
                    .push(Node { attrs, ..Node::new(format!("{}:1", nodes[merge].name).into(), "Const", Vec::new()) });
            }
            graph
        });
        let results = merges.iter().enumerate().map(|(at, &merge)| (merge, vec![at, merges.len() + at])).collect();
        (self.node(named, op, vec![choice.predicate], bodies), results)
    }

    fn recover_loop(&mut self, region: usize) -> Result<Recovered> {
        let nodes = &self.regions.graph.nodes;
        let [test] = self.members_of(Dataflow::LoopCond, Some(region))[..] else {
            bail!(refusal(&nodes[self.members[0]], "its frame does not have one LoopCond"));
        };
        let (mut starts, mut nexts, mut variables) = (Vec::new(), Vec::new(), FxHashMap::default());
        for merge in self.members_of(Dataflow::Merge, Some(region)) {
            // The others close branches inside the loop.
            let [first, next] = nodes[merge].inputs[..] else { continue };
            if next.node > merge {
                let enter = &nodes[self.regions.graph.origin(first).node];
                if enter.dataflow() != Some(Dataflow::Enter) || self.regions.of_edge(next) != Some(region) {
                    bail!(refusal(&nodes[merge], "it does not join an Enter and a NextIteration of one frame"));
                }
                variables.insert(Edge { node: merge, output: 0 }, starts.len());
                self.controls.extend(&enter.controls);
                starts.push(enter.inputs[0]);
                nexts.push(nodes[next.node].inputs[0]);
            }
        }
        let (mut ends, mut in_body) = (FxHashMap::default(), FxHashSet::default());
        for &at in self.members {
            let node = &nodes[at];
            let is_ours = self.regions.of_node(at) == Some(region) && self.regions.choice(at).is_none();
            if is_ours && node.dataflow() == Some(Dataflow::Switch) {
                let Some(&variable) = variables.get(&self.regions.graph.origin(node.inputs[0])) else {
                    bail!(refusal(node, "it does not switch a variable of the loop"));
                };
                variables.insert(Edge { node: at, output: 1 }, variable);
                ends.insert(Edge { node: at, output: 0 }, variable);
                in_body.insert(at);
            } else if node
                .inputs
                .iter()
                .chain(&node.controls)
                .any(|edge| edge.node < at && in_body.contains(&edge.node))
            {
                in_body.insert(at);
            }
        }
        let result = |exit: usize| match ends.get(&self.regions.graph.origin(nodes[exit].inputs[0])) {
            Some(&variable) => Ok((exit, vec![variable])),
            None => Err(refusal(&nodes[exit], "it does not follow a Switch of the loop")),
        };
        let results = self.members_of(Dataflow::Exit, None).into_iter().map(result).collect::<Result<_>>()?;
        let (body_writers, test_writers): (Vec<usize>, Vec<usize>) =
            self.writers().partition(|at| in_body.contains(at));
        let condition = self.part(vec![nodes[test].inputs[0]], &test_writers, &variables, starts.len());
        let body = self.part(nexts, &body_writers, &variables, starts.len());
        if let Some(&shared) = body.nodes.iter().find(|at| nodes[**at].writes && !in_body.contains(at)) {
            bail!(refusal(&nodes[shared], "both the condition and the body of the loop need its write"));
        }
        let count = starts.len() + self.captures.len();
        let mut bodies = [condition, body].map(|part| self.graph(part, &nodes[test].name, count));
        bodies[1].outputs.extend((starts.len()..count).map(|node| Edge { node, output: 0 }));
        Ok((self.node(test, "While", starts, bodies), results))
    }
}
