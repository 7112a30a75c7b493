//! Guards for empty tensors.
//!
//! A kernel that cannot take one is given a stand-in: the tensor itself, or one row of zeros along each axis that has
//! none. Its result is then cut back. A chain of such kernels passes its stand-ins on, and so pays once.

use anyhow::Result;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::with_guarded_subgraphs;
use crate::export::fit::{copy, one};
use crate::export::outputs;
use crate::ir::analysis::Emptiness;
use crate::ir::{Builder, Class, Dim, Graph, Node, Op, Padding, Value, Values, tfl};
use crate::kernels::{self, Reduction};
use crate::runtimes::{Fault, Target};
use crate::tensor::{DType, Tensor, axis_index};

/// An axis of an operand that a kernel needs filled, and the axis of the result that is empty if that one is.
#[derive(Clone, Copy)]
struct Link {
    operand: usize,
    axis: usize,
    result: Option<usize>,
}

enum Guard {
    /// Gives a branch or loop its guarded graphs.
    Replace(Op),
    /// The second field is the operand that holds the result's shape, if one does.
    Fill(Vec<Link>, Option<usize>),
    /// Gives this number wherever the operand is empty.
    Overwrite(Tensor),
    Split(tfl::Unpack),
    /// Stretches a scalar with FILL.
    Repeat,
}

/// Every axis that a kernel with [`Fault::FailsWhenEmpty`] needs filled.
fn links(graph: &Graph, node: &Node) -> Vec<Link> {
    let rank = |operand: usize| graph[node.inputs[operand]].rank();
    let link = |operand, axis, result| Link { operand, axis, result };
    let kept = |operand, axes: std::ops::Range<usize>| axes.map(move |axis| link(operand, axis, Some(axis)));
    let summed = |operand, axes: std::ops::Range<usize>| axes.map(move |axis| link(operand, axis, None));
    match &node.op {
        Op::BatchMatMul(op) => {
            let last = graph[node.outputs[0]].rank() - 1;
            let axis = |operand: usize, is_last: bool| rank(operand) - 2 + usize::from(is_last);
            vec![
                link(0, axis(0, op.adj_x), Some(last - 1)),
                link(0, axis(0, !op.adj_x), None),
                link(1, axis(1, op.adj_y), None),
                link(1, axis(1, !op.adj_y), Some(last)),
            ]
        }
        Op::FullyConnected(_) => vec![link(0, rank(0) - 1, None), link(1, 1, None)],
        Op::Softmax(_) | Op::LogSoftmax(_) => kept(0, rank(0) - 1..rank(0)).collect(),
        Op::ReverseV2(_) => kept(0, 0..rank(0)).collect(),
        Op::ReverseSequence(op) => kept(0, 0..rank(0)).chain([link(1, 0, Some(op.batch_dim as usize))]).collect(),
        Op::TransposeConv(tfl::TransposeConv { padding: Padding::Same, .. }) => summed(2, 0..3).collect(),
        Op::TransposeConv(_) | Op::Conv3DTranspose(_) => summed(2, 0..1).collect(),
        Op::BroadcastTo(_) => summed(0, 0..rank(0)).collect(),
        Op::ScatterNd(_) => summed(0, 0..rank(0) - 1).chain(summed(1, 0..rank(1))).collect(),
        _ => kept(0, 0..rank(0) - 1).collect(),
    }
}

fn shape_operand(op: &Op) -> Option<usize> {
    match op {
        Op::TransposeConv(_) | Op::Conv3DTranspose(_) => Some(0),
        Op::BroadcastTo(_) => Some(1),
        Op::ScatterNd(_) => Some(2),
        _ => None,
    }
}

/// What each element of the result is if the operand has none.
fn of_nothing(graph: &Graph, node: &Node) -> Result<Option<Tensor>> {
    let dtype = graph[node.inputs[0]].dtype;
    let reduction = match node.op {
        Op::Sum(_) => Reduction::Sum,
        Op::Mean(_) => Reduction::Mean,
        Op::ReduceMax(_) => Reduction::Max,
        Op::ReduceMin(_) => Reduction::Min,
        Op::PadV2(_) => return Ok(graph[node.inputs[2]].tensor().cloned()),
        _ => return Tensor::zeros(dtype, &[]).map(Some),
    };
    kernels::reduce(reduction, &Tensor::zeros(dtype, &[0])?, &[0], false).map(Some)
}

fn plan(graph: &Graph, node: &Node, target: &Target, emptiness: &Emptiness) -> Result<Option<Guard>> {
    if let Some(op) = with_guarded_subgraphs(node, |inner| guard(inner, target, &emptiness.inside(graph, node, inner)))?
    {
        return Ok(Some(Guard::Replace(op)));
    }
    let mut tensors = node.inputs.iter().chain(&node.outputs).filter(|&&x| x != Value::ABSENT);
    if !tensors.any(|&x| emptiness.may_be_empty(&graph[x])) {
        return Ok(None);
    }
    if target.has_fault(&node.op, Fault::WrongOfNothing) {
        let result = &graph[node.outputs[0]].shape;
        let operand = &graph[node.inputs[0]];
        let is_used_up = |dim: &Dim| emptiness.may_be_zero(dim) && !result.contains(dim);
        let is_open_to_it = operand.dtype == DType::F32 && operand.shape.iter().any(is_used_up);
        return Ok(if is_open_to_it { of_nothing(graph, node)?.map(Guard::Overwrite) } else { None });
    }
    Ok(match &node.op {
        op if !target.has_fault(op, Fault::FailsWhenEmpty) => None,
        Op::Unpack(op) => Some(Guard::Split(op.clone())),
        Op::BroadcastTo(_) if graph[node.inputs[0]].rank() == 0 => Some(Guard::Repeat),
        op => {
            let mut links = links(graph, node);
            links.retain(|link| emptiness.may_be_zero(&graph[node.inputs[link.operand]].shape[link.axis]));
            (!links.is_empty() || shape_operand(op).is_some()).then(|| Guard::Fill(links, shape_operand(op)))
        }
    })
}

/// `None` if no guard is needed.
fn guard(graph: &Graph, target: &Target, emptiness: &Emptiness) -> Result<Option<Graph>> {
    let plans: Vec<Option<Guard>> =
        graph.nodes().iter().map(|node| plan(graph, node, target, emptiness)).collect::<Result<_>>()?;
    if plans.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut plans = plans.into_iter();
    let mut stand_ins = StandIns::default();
    let guarded = graph.rebuilt(&mut |b, node, inputs| match plans.next().flatten() {
        Some(Guard::Replace(op)) => b.emit_all(op, inputs),
        Some(Guard::Fill(links, shape)) => stand_ins.filled(b, &node.op, inputs, &links, shape).map(one),
        Some(Guard::Overwrite(number)) => {
            let x = inputs[0];
            let operands =
                [b.emit(node.op.clone(), inputs)?, b.size_of(x, &Vec::from_iter(0..b[x].rank()))?, b.constant(number)];
            b.formula(operands, |[result, count, number]| result.unless(count.reshape(&[]).equals(0.0), number))
                .map(one)
        }
        Some(Guard::Repeat) => b.emit_all(tfl::Fill {}, [inputs[1], inputs[0]]),
        Some(Guard::Split(op)) => {
            let axis = axis_index(op.axis.into(), b[inputs[0]].rank())?;
            let operands = [b.int(axis as i64)?, inputs[0]];
            let parts = b.emit_all(tfl::Split { count: op.count }, operands)?;
            parts.into_iter().map(|part| b.squeeze(part, &[axis])).collect()
        }
        None => stand_ins.passed_on(b, node, inputs),
    });
    guarded.map(Some)
}

/// Also copies each output that Python could not read.
pub fn guard_signature(graph: &Graph, target: &Target, emptiness: &Emptiness) -> Result<Option<Graph>> {
    let guarded = guard(graph, target, emptiness)?;
    let latest = guarded.as_ref().unwrap_or(graph);
    let is_unreadable = |(&old, &new): (&Value, &Value)| {
        emptiness.may_be_empty(&graph[old]) && latest.producer(new).is_some_and(|node| sizes_late(latest, node, target))
    };
    let unreadable: Vec<bool> = graph.outputs.iter().zip(&latest.outputs).map(is_unreadable).collect();
    if !unreadable.contains(&true) {
        return Ok(guarded);
    }
    let copied = outputs::with_copies(guarded.unwrap_or_else(|| graph.clone()), &unreadable, target)?;
    outputs::compute_late(copied, |at| unreadable[at]).map(Some)
}

/// Whether the runtime allocates the results only while running.
fn sizes_late(graph: &Graph, node: &Node, target: &Target) -> bool {
    // A caller who gives the sizes outright knows when there is nothing to read.
    let is_computed = |(at, &x): (usize, &Value)| !node.op.spec().is_data(at) && graph.producer(x).is_some();
    target.has_fault(&node.op, Fault::UnreadableWhenEmpty)
        || target.has_fault(&node.op, Fault::UnreadableIfSizedLate) && node.inputs.iter().enumerate().any(is_computed)
}

/// A result before it was cut back, and the sizes that it was cut to.
#[derive(Clone, Copy, PartialEq)]
struct StandIn {
    whole: Value,
    sizes: Value,
}

#[derive(Default)]
struct StandIns {
    /// By the value that each stands for, with the axes along which it is filled.
    known: FxHashMap<Value, (StandIn, Vec<usize>)>,
}

impl StandIns {
    fn filled(
        &mut self,
        b: &mut Builder,
        op: &Op,
        inputs: &[Value],
        links: &[Link],
        shape: Option<usize>,
    ) -> Result<Value> {
        let mut operands = inputs.to_vec();
        for group in links.chunk_by(|a, b| a.operand == b.operand) {
            let x = inputs[group[0].operand];
            // The zeros that a sum needs are no longer there in an earlier result.
            let serves = |axes: &[usize]| {
                axes.len() == group.len() && group.iter().all(|link| link.result.is_some() && axes.contains(&link.axis))
            };
            operands[group[0].operand] = match self.known.get(&x) {
                Some((stand_in, axes)) if serves(axes) => stand_in.whole,
                _ => group.iter().try_fold(x, |x, link| with_rows(b, x, link.axis, least_rows(op, link.axis)))?,
            };
        }
        if let Some(at) = shape {
            let sizes = b.as_int32(inputs[at])?;
            operands[at] = b.with_number(tfl::Maximum {}, sizes, 1.0)?;
            let whole = b.emit(op.clone(), operands)?;
            let ty = op.semantics().infer(&b.facts(inputs))?.remove(0);
            let parts = (0..ty.rank()).map(|axis| match ty.shape[axis].known() {
                Some(size) => b.ints([size]),
                None => b.narrow(sizes, 0, axis as i64, 1),
            });
            let parts: Vec<Value> = parts.collect::<Result<_>>()?;
            let sizes = b.concat(&parts, 0)?;
            return cut(b, StandIn { whole, sizes });
        }
        let whole = b.emit(op.clone(), &operands)?;
        let mut axes = Vec::new();
        let mut sizes: Vec<Value> =
            (0..b[whole].rank()).map(|axis| b.size_of(whole, &[axis])).collect::<Result<_>>()?;
        for link in links {
            let Some(axis) = link.result.filter(|axis| !axes.contains(axis)) else { continue };
            let own = self.size_of(b, inputs[link.operand], link.axis)?;
            let is_window = b[whole].shape[axis] != b[operands[link.operand]].shape[link.axis];
            sizes[axis] =
                if is_window { b.formula([own, sizes[axis]], |[own, size]| own.min(1.0) * size)? } else { own };
            axes.push(axis);
        }
        if axes.is_empty() {
            return Ok(whole);
        }
        let stand_in = StandIn { whole, sizes: b.concat(&sizes, 0)? };
        let result = cut(b, stand_in)?;
        // It enlarges a spare row, so that two stand-ins might not broadcast.
        if !matches!(op, Op::DepthToSpace(_)) {
            self.known.insert(result, (stand_in, axes));
        }
        Ok(result)
    }

    /// It does not read a value that has a stand-in, which then need not be computed.
    fn size_of(&self, b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
        match self.known.get(&x) {
            Some((stand_in, _)) => b.with_ints(tfl::Gather::default(), stand_in.sizes, [axis]),
            None => b.size_of(x, &[axis]),
        }
    }

    /// Emits a node that needs no guard. Float arithmetic on stand-ins and constants gives a stand-in too.
    fn passed_on(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        let results = copy(b, node, inputs)?;
        let is_harmless =
            node.op.spec().class == Class::Elementwise && !matches!(node.op, Op::FloorDiv(_) | Op::FloorMod(_));
        let Some(first) = inputs.iter().find(|x| self.known.contains_key(x)).filter(|_| is_harmless) else {
            return Ok(results);
        };
        let (StandIn { sizes, .. }, axes) = self.known[first].clone();
        let operand = |&x: &Value| match self.known.get(&x) {
            Some((stand_in, own)) => (*own == axes && b[x].ty == b[results[0]].ty).then_some(stand_in.whole),
            None => b[x].constant.is_some().then_some(x),
        };
        let operands: Option<Values> = inputs.iter().map(operand).collect();
        let Some(operands) = operands.filter(|_| b[results[0]].dtype.is_float()) else { return Ok(results) };
        let stand_in = StandIn { whole: b.emit(node.op.clone(), operands)?, sizes };
        let result = cut(b, stand_in)?;
        self.known.insert(result, (stand_in, axes));
        Ok(smallvec![result])
    }
}

fn least_rows(op: &Op, axis: usize) -> f64 {
    match op {
        Op::SpaceToDepth(op) if axis > 0 => op.block_size.into(),
        _ => 1.0,
    }
}

/// `x`, or `count` rows of zeros along `axis` if it has none. A PAD might leave them unwritten.
fn with_rows(b: &mut Builder, x: Value, axis: usize, count: f64) -> Result<Value> {
    let mut sizes: Vec<Value> = (0..b[x].rank()).map(|at| b.size_of(x, &[at])).collect::<Result<_>>()?;
    sizes[axis] = b.formula([sizes[axis]], |[size]| count - size.min(count))?;
    let operands = [b.concat(&sizes, 0)?, b.constant(Tensor::zeros(b[x].dtype, &[])?)];
    let spare = b.emit(tfl::Fill {}, operands)?;
    if b[x].shape[axis] == Dim::Known(0) { Ok(spare) } else { b.concat(&[x, spare], axis) }
}

fn cut(b: &mut Builder, StandIn { whole, sizes }: StandIn) -> Result<Value> {
    let starts = b.ints(vec![0; b[whole].rank()])?;
    b.emit(tfl::Slice {}, [whole, starts, sizes])
}
