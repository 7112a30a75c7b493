//! Runs a graph with Switch and Merge nodes as TensorFlow's executor does: each trip of each loop has its own copy of
//! every edge, and the side that a Switch does not take carries a dead token.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Datum, Evaluator, Held, Watcher, lent, truth};
use crate::import::{Attr, Dataflow, Edge, Graph, Node};
use crate::tensor::Tensor;

/// `None` is dead.
type Token = Option<Held>;

/// One trip of one run of a loop. The graph itself is trip 0 of run 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Trip {
    run: usize,
    number: usize,
}

struct Run {
    parent: Trip,
    trips: usize,
    /// The outputs of the Enter nodes that every trip sees.
    constants: Vec<(usize, Token)>,
    /// Whether the loop lies on a side that is not taken.
    is_dead: bool,
}

/// What has reached the inputs and controls of one node in one trip.
struct Arrivals {
    tokens: Vec<Option<Token>>,
    count: usize,
}

struct Executor<'a> {
    graph: &'a Graph,
    /// For each node, who reads it: the node, which of its inputs and controls that is, and the output.
    readers: Vec<Vec<(usize, usize, usize)>>,
    /// For each node, how many tokens it waits for in a trip.
    awaited: Vec<usize>,
    /// For each node, which of its outputs are the graph's.
    wanted: Vec<Vec<Edge>>,
    arrived: FxHashMap<(Trip, usize), Arrivals>,
    /// Inner loops and earlier trips go first, and then the order of the program.
    ready: BTreeMap<(std::cmp::Reverse<usize>, usize, usize), Vec<Option<Token>>>,
    runs: Vec<Run>,
    run_of: FxHashMap<(Trip, Bytes), usize>,
    results: FxHashMap<Edge, Token>,
}

const TOP: Trip = Trip { run: 0, number: 0 };

fn frame_name(node: &Node) -> Bytes {
    if let Some(Attr::Text(name)) = node.attr("frame_name") { name.clone() } else { Bytes::new() }
}

impl<'a> Executor<'a> {
    fn new(graph: &'a Graph) -> Self {
        let (mut readers, mut ready) = (vec![Vec::new(); graph.nodes.len()], BTreeMap::new());
        for (at, node) in graph.nodes.iter().enumerate() {
            for (input, edge) in node.inputs.iter().chain(&node.controls).enumerate() {
                readers[edge.node].push((at, input, edge.output));
            }
            if node.inputs.is_empty() && node.controls.is_empty() {
                ready.insert((std::cmp::Reverse(0), 0, at), Vec::new());
            }
        }
        let awaited = |(at, node): (usize, &Node)| {
            // The Merge at the head of a loop gets one of its inputs a trip.
            let closes_loop = node.inputs.iter().any(|edge| edge.node > at);
            node.controls.len() + if closes_loop { 1 } else { node.inputs.len() }
        };
        let mut wanted = vec![Vec::new(); graph.nodes.len()];
        graph.outputs.iter().for_each(|&edge| wanted[edge.node].push(edge));
        let runs = vec![Run { parent: TOP, trips: 1, constants: Vec::new(), is_dead: false }];
        Self {
            graph,
            readers,
            awaited: graph.nodes.iter().enumerate().map(awaited).collect(),
            wanted,
            arrived: FxHashMap::default(),
            ready,
            runs,
            run_of: FxHashMap::default(),
            results: FxHashMap::default(),
        }
    }

    /// Hands a node's outputs to its readers in `trip`. `outputs` is `None` if the node is dead.
    fn send(&mut self, from: usize, trip: Trip, outputs: Option<&[Token]>) -> Result<()> {
        let output = |number: usize| match outputs {
            Some(outputs) => outputs.get(number).cloned().with_context(|| format!("the node has no output {number}")),
            None => Ok(None),
        };
        for &(to, input, number) in &self.readers[from] {
            let node = &self.graph.nodes[to];
            let token = match outputs {
                // A control edge needs only that the node ran.
                Some([]) if input >= node.inputs.len() => Some(Held::plain(Datum::Tensor(Tensor::scalar(false)))),
                _ => output(number)?,
            };
            let count = node.inputs.len() + node.controls.len();
            let none = || Arrivals { tokens: vec![None; count], count: 0 };
            let arrived = self.arrived.entry((trip, to)).or_insert_with(none);
            arrived.count += usize::from(arrived.tokens[input].replace(token).is_none());
            if arrived.count == self.awaited[to]
                && let Some(Arrivals { tokens, .. }) = self.arrived.remove(&(trip, to))
            {
                self.ready.insert((std::cmp::Reverse(trip.run), trip.number, to), tokens);
            }
        }
        for &edge in self.wanted[from].iter().filter(|_| trip == TOP) {
            self.results.insert(edge, output(edge.output)?);
        }
        Ok(())
    }

    fn enter(&mut self, at: usize, parent: Trip, token: Token) -> Result<()> {
        let node = &self.graph.nodes[at];
        let run = *self.run_of.entry((parent, frame_name(node))).or_insert(self.runs.len());
        if run == self.runs.len() {
            self.runs.push(Run { parent, trips: 1, constants: Vec::new(), is_dead: false });
        }
        let is_constant = node.attr("is_constant") == Some(&Attr::Bool(true));
        self.runs[run].is_dead |= token.is_none() && !is_constant;
        self.runs[run].constants.extend(is_constant.then(|| (at, token.clone())));
        let trips = if is_constant { self.runs[run].trips } else { 1 };
        (0..trips).try_for_each(|number| self.send(at, Trip { run, number }, Some(std::slice::from_ref(&token))))
    }

    /// Whether this starts a new trip.
    fn advance(&mut self, at: usize, trip: Trip, held: Held) -> Result<bool> {
        let next = Trip { number: trip.number + 1, ..trip };
        let is_new = next.number == self.runs[trip.run].trips;
        if is_new {
            self.runs[trip.run].trips += 1;
            for (enter, token) in self.runs[trip.run].constants.clone() {
                self.send(enter, next, Some(&[token]))?;
            }
        }
        self.send(at, next, Some(&[Some(held)])).map(|()| is_new)
    }
}

impl Evaluator<'_> {
    pub(super) fn run_dataflow(
        &mut self,
        graph: &Graph,
        arguments: &[Held],
        mut watcher: Option<Watcher>,
    ) -> Result<Vec<Held>> {
        let mut executor = Executor::new(graph);
        while let Some(((run, number, at), tokens)) = executor.ready.pop_first() {
            let (trip, node) = (Trip { run: run.0, number }, &graph.nodes[at]);
            let is_shown = trip == TOP || self.shows_bodies;
            let fired = match arguments.get(at) {
                Some(argument) => executor.send(at, trip, Some(&[Some(argument.clone())])),
                None => self.fire(&mut executor, at, trip, tokens, lent(&mut watcher).filter(|_| is_shown)),
            };
            fired.map_err(|error| super::at_node(error, node))?;
        }
        let result = |edge: &Edge| {
            let found = executor.results.get(edge).cloned().flatten();
            found.with_context(|| format!("`{}` lies on a path that is not taken", graph.nodes[edge.node].name))
        };
        graph.outputs.iter().map(result).collect()
    }

    fn fire(
        &mut self,
        executor: &mut Executor,
        at: usize,
        trip: Trip,
        tokens: Vec<Option<Token>>,
        watcher: Option<Watcher>,
    ) -> Result<()> {
        let node = &executor.graph.nodes[at];
        let mut tokens: Vec<Token> = tokens.into_iter().map(Option::flatten).collect();
        let controls_live = tokens.split_off(node.inputs.len()).iter().all(Option::is_some);
        if node.dataflow() == Some(Dataflow::Merge) {
            let live = tokens.into_iter().enumerate().find_map(|(input, token)| Some((input, token?)));
            let outputs = live.map(|(input, held)| {
                [Some(held.clone()), Some(Held { datum: Datum::Tensor(Tensor::scalar(input as i32)), ..held })]
            });
            return executor.send(at, trip, outputs.as_ref().map(|outputs| &outputs[..]));
        }
        let inputs: Option<Vec<Held>> = tokens.into_iter().collect::<Option<_>>().filter(|_| controls_live);
        match (node.dataflow(), inputs.as_deref()) {
            (Some(Dataflow::Enter), _) => executor.enter(at, trip, inputs.and_then(|mut inputs| inputs.pop())),
            (Some(Dataflow::Exit), Some([held])) => {
                executor.send(at, executor.runs[trip.run].parent, Some(&[Some(held.clone())]))
            }
            // Every trip but the last sends a dead token here. It counts only if the whole loop is dead.
            (Some(Dataflow::Exit), None) if executor.runs[trip.run].is_dead => {
                executor.send(at, executor.runs[trip.run].parent, None)
            }
            (Some(Dataflow::Exit | Dataflow::NextIteration), None) => Ok(()),
            (Some(Dataflow::NextIteration), Some([held])) => {
                if executor.advance(at, trip, held.clone())? {
                    self.trips.count_one()
                } else {
                    Ok(())
                }
            }
            (_, None) => executor.send(at, trip, None),
            (Some(Dataflow::Switch), Some([held, predicate])) => {
                let predicate = self.read(predicate)?;
                let taken = match node.ways() {
                    Some(ways) => usize::try_from(predicate.tensor.to_int()?).map_or(ways - 1, |at| at.min(ways - 1)),
                    None => truth(&predicate.tensor)?.into(),
                };
                let mut outputs = vec![None; node.ways().unwrap_or(2)];
                outputs[taken] = Some(held.clone().after(predicate.history));
                executor.send(at, trip, Some(&outputs))
            }
            (Some(Dataflow::LoopCond), Some([held])) => {
                self.doubt_loop(node, &self.read(held)?);
                executor.send(at, trip, Some(&[Some(held.clone())]))
            }
            (Some(_), _) => bail!("the node has the wrong number of inputs"),
            (None, Some(inputs)) => {
                let outputs: Vec<Token> = self.run_node(node, inputs, watcher)?.into_iter().map(Some).collect();
                executor.send(at, trip, Some(&outputs))
            }
        }
    }
}
