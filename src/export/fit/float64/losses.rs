//! Refuses a model whose float64 arithmetic could lose more in float32 than the rounding of its result.

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::digits::{Digits, LAST_WHOLE, most_elements};
use crate::diagnostic::{Diagnostic, Diagnostics, counted, quoted_list};
use crate::export::fit::floats::{is_double, moves_doubles, only_moves};
use crate::import::{self, Source};
use crate::ir::{Effect, Graph, Model, Name, Node, Op, Value, tfl};
use crate::legalize;
use crate::runtimes::Target;
use crate::tensor::DType;

pub fn refuse(source: &Source, model: &Model, target: &Target) -> Result<()> {
    let touches_doubles = |graph: &Graph| graph.nodes().iter().any(|node| has_doubles(graph, node));
    if !model.graphs().into_iter().any(touches_doubles) {
        return Ok(());
    }
    let mut search = Search { target, functions: functions(source), losses: IndexSet::new() };
    let mut found = Diagnostics::default();
    for signature in &model.signatures {
        let graph = &signature.graph;
        let inputs: Vec<Digits> = graph.inputs.iter().map(|&input| Digits::of_dtype(graph[input].dtype)).collect();
        for (&output, digits) in graph.outputs.iter().zip(search.graph(graph, &inputs)) {
            if is_double(graph[output].dtype) && !digits.is_faithful() && !digits.is_in_range() {
                search.losses.extend(graph.producer(output).map(|node| node.origin.clone()));
            }
        }
        // Signatures name their nodes alike.
        let place = (model.signatures.len() > 1).then(|| format!("in the signature `{}`", signature.key));
        found.0.extend(refusal(&std::mem::take(&mut search.losses), place));
    }
    found.into_result()
}

fn refusal(losses: &IndexSet<Name>, place: Option<String>) -> Option<Diagnostic> {
    let nodes = counted(losses.len(), "node");
    let message = format!("TFLite has no float64 arithmetic, and float32 could change the result ({nodes})");
    let mut error = Diagnostic::new("lost-precision", message).at_node(losses.first()?);
    error.notes.extend(place);
    if losses.len() > 1 {
        error = error.note(format!("also at {}", quoted_list(losses.iter().skip(1))));
    }
    let limits = "float32 keeps 7 digits, from 1e-38 to 3e38: too few for timestamps, large counts or tiny tolerances";
    let remedy = "add --narrow-float64 if that is enough here, or compute in integers, as in `n * 3 // 10`";
    Some(error.note(limits).help(remedy))
}

fn has_doubles(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().chain(&node.outputs).any(|&value| is_double(graph[value].dtype))
}

/// The names of the nodes that compute something, and so have no business rounding float64 to float32 and back.
fn functions(source: &Source) -> FxHashSet<&Name> {
    let mut pending: Vec<&import::Graph> = source.signatures.iter().map(|signature| &signature.graph).collect();
    let mut names = FxHashSet::default();
    let mut others = FxHashSet::default();
    while let Some(graph) = pending.pop() {
        for node in &graph.nodes {
            let is_random = legalize::find(&node.op).is_some_and(|row| row.effect == Effect::Varies);
            if matches!(&*node.op, "Cast" | "stablehlo.convert") || is_random { &mut others } else { &mut names }
                .insert(&node.name);
            pending.extend(node.bodies.iter().map(|body| &**body));
        }
    }
    &names - &others
}

struct Search<'a> {
    target: &'a Target,
    functions: FxHashSet<&'a Name>,
    /// The nodes at fault, in program order.
    losses: IndexSet<Name>,
}

impl Search<'_> {
    /// Values of other dtypes have digits too: those that a cast to float64 would give.
    fn graph(&mut self, graph: &Graph, arguments: &[Digits]) -> Vec<Digits> {
        let mut known = vec![None; graph.value_count()];
        graph.inputs.iter().zip(arguments).for_each(|(input, &digits)| known[input.index()] = Some(digits));
        let read = |known: &mut [Option<Digits>], values: &[Value]| -> Vec<Digits> {
            values.iter().map(|&value| *known[value.index()].get_or_insert_with(|| unexplained(graph, value))).collect()
        };
        for node in graph.nodes() {
            let operands = read(&mut known, &node.inputs);
            let results = self.node(graph, node, &operands).unwrap_or_else(|| {
                self.losses.insert(node.origin.clone());
                Vec::new()
            });
            node.outputs.iter().zip(results).for_each(|(output, digits)| known[output.index()] = Some(digits));
        }
        read(&mut known, &graph.outputs)
    }

    /// `None` if the node may lose digits. An output that is left off the end may be any value of its dtype.
    fn node(&mut self, graph: &Graph, node: &Node, operands: &[Digits]) -> Option<Vec<Digits>> {
        match &node.op {
            Op::If(op) => {
                let [then, otherwise] = [&op.then, &op.otherwise].map(|branch| self.graph(branch, &operands[1..]));
                let either = |(yes, no): (Digits, Digits)| Digits {
                    follows_sizes: operands[0].follows_sizes && yes.or(no).follows_sizes,
                    ..yes.or(no)
                };
                Some(then.into_iter().zip(otherwise).map(either).collect())
            }
            Op::While(op) => self.carried(op, operands),
            Op::Shape(_) | Op::Rank(_) => Some(vec![Digits::SIZE]),
            Op::ZerosLike(_) => Some(vec![Digits::NOTHING]),
            // What is stored, or given to a kernel that is not ours, may meet any arithmetic.
            op if op.effect() != Effect::Pure => are_faithful(graph, &node.inputs, operands).then(Vec::new),
            _ if !has_doubles(graph, node) => Some(of_other_dtypes(graph, node, operands)),
            Op::Cast(cast) if cast.from == DType::F32 && self.functions.contains(&node.origin) => None,
            Op::Cast(cast) => Some(vec![after_cast(cast, operands[0])?]),
            _ => of_doubles(graph, node, operands, self.target),
        }
    }

    /// Roundings would add up from trip to trip, so what a loop changes must have none.
    fn carried(&mut self, op: &tfl::While, starts: &[Digits]) -> Option<Vec<Digits>> {
        let body = &op.body;
        let changes = |slot: usize| body.inputs[slot] != body.outputs[slot];
        let on_any_trip = |(slot, &start): (usize, &Digits)| match changes(slot) {
            true => Digits::of_dtype(body[body.inputs[slot]].dtype),
            false => start,
        };
        let carried: Vec<Digits> = starts.iter().enumerate().map(on_any_trip).collect();
        self.graph(&op.condition, &carried);
        let ends = self.graph(body, &carried);
        let is_whole = |slot: usize| are_faithful(body, &[body.inputs[slot]], &[starts[slot].or(ends[slot])]);
        (0..starts.len()).all(|slot| !changes(slot) || is_whole(slot)).then_some(carried)
    }
}

/// The digits of a value of which no operator says anything.
fn unexplained(graph: &Graph, value: Value) -> Digits {
    const FEW: usize = 64;
    let facts = &graph[value];
    match &facts.constant {
        Some(constant) if is_double(facts.dtype) || constant.len() <= FEW => Digits::of_constant(constant.tensor()),
        _ => Digits::of_dtype(facts.dtype),
    }
}

fn are_faithful(graph: &Graph, values: &[Value], digits: &[Digits]) -> bool {
    values.iter().zip(digits).all(|(&value, digits)| !is_double(graph[value].dtype) || digits.is_faithful())
}

fn data(node: &Node, operands: &[Digits]) -> Vec<Digits> {
    let spec = node.op.spec();
    operands.iter().enumerate().filter(|(at, _)| spec.is_data(*at)).map(|(_, digits)| *digits).collect()
}

/// Any value of `dtype` that may follow from sizes.
fn any(dtype: DType, follows_sizes: bool) -> Digits {
    match dtype.is_integer() && follows_sizes {
        true => Digits::SIZE,
        false => Digits { follows_sizes, ..Digits::of_dtype(dtype) },
    }
}

/// Keeps track of sizes, and of integers that are smaller than their dtype allows.
fn of_other_dtypes(graph: &Graph, node: &Node, operands: &[Digits]) -> Vec<Digits> {
    let follows_sizes = operands.iter().all(|operand| operand.follows_sizes);
    let of_output = |(at, &output): (usize, &Value)| {
        let dtype = graph[output].dtype;
        let is_signed = dtype.integer_range().is_some_and(|range| range.0 < 0);
        let most = match (&node.op, at) {
            _ if follows_sizes || !is_signed => f64::INFINITY,
            (Op::Cast(cast), _) if cast.from.integer_range().is_some() => operands[0].most,
            (Op::FloorMod(_), _) => operands[1].most,
            (Op::ArgMax(_) | Op::ArgMin(_) | Op::Where(_), _) | (Op::TopKV2(_) | Op::Unique(_), 1) => {
                most_elements(&graph[node.inputs[0]])
            }
            (Op::Sum(_) | Op::Cumsum(_), _) => operands[0].most * terms(graph, node),
            (op, _) if only_moves(op) => data(node, operands).iter().fold(0.0, |most, own| own.most.max(most)),
            _ => f64::INFINITY,
        };
        let any = any(dtype, follows_sizes);
        if most < any.most { Digits::whole(most) } else { any }
    };
    node.outputs.iter().enumerate().map(of_output).collect()
}

/// How many elements of the operand go into one of the result, at most.
fn terms(graph: &Graph, node: &Node) -> f64 {
    let x = &graph[node.inputs[0]];
    let axes = node.inputs.get(1).filter(|_| matches!(node.op, Op::Sum(_) | Op::Mean(_) | Op::Cumsum(_)));
    let size = |&axis: &i64| x.shape.get(crate::tensor::axis_index(axis, x.rank()).ok()?)?.known();
    let count = axes.and_then(|&axes| graph[axes].ints()?.iter().map(size).product::<Option<i64>>());
    count.map_or(LAST_WHOLE, |count| count as f64)
}

/// CAST itself takes float64.
fn after_cast(cast: &tfl::Cast, x: Digits) -> Option<Digits> {
    let is_right = match cast.to {
        to if is_double(to) => return Some(x),
        DType::Bool => x.is_faithful() || x.is_in_range(),
        to if to.is_integer() => x.is_faithful() || x.has_exact_floor() || x.follows_sizes,
        _ => true,
    };
    is_right.then(|| any(cast.to, x.follows_sizes))
}

fn of_doubles(graph: &Graph, node: &Node, operands: &[Digits], target: &Target) -> Option<Vec<Digits>> {
    let op = &node.op;
    let data = data(node, operands);
    let dtype = graph[node.inputs[op.spec().first_data()]].dtype;
    let has_kernel = target.takes(op, dtype);
    let keeps_numbers = match op {
        Op::Bitcast(bitcast) => is_double(dtype) && is_double(bitcast.to),
        _ => only_moves(op) || matches!(op, Op::Real(_) | Op::Imag(_)),
    };
    let result = if keeps_numbers {
        let moved = data.iter().copied().reduce(Digits::or)?;
        let follows_sizes = operands.iter().all(|operand| operand.follows_sizes);
        // No dtype that the runtimes move is as wide as complex128.
        let keeps_bits = has_kernel || dtype == DType::F64 && moves_doubles(op);
        Digits { follows_sizes, ..if keeps_bits { moved } else { moved.picked() } }
    } else if has_kernel {
        return are_faithful(graph, &node.inputs, operands).then(Vec::new);
    } else if dtype == DType::C128 {
        return None;
    } else if op.is_comparison() && node.inputs[0] == node.inputs[1] {
        // A test for NaN.
        return Some(Vec::new());
    } else {
        Digits::after(op, &data, terms(graph, node))?
    };
    let of_output = |&output: &Value| match graph[output].dtype {
        dtype if is_double(dtype) => result,
        dtype => any(dtype, result.follows_sizes),
    };
    Some(node.outputs.iter().map(of_output).collect())
}
