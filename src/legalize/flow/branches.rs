//! If and Case become IF, or the branch itself where the condition is constant.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{Item, Scope};
use crate::diagnostic::Diagnostic;
use crate::import::{Graph, Node};
use crate::ir::{Builder, Dim, Value, tfl};
use crate::legalize::faults::Fault;
use crate::legalize::lower::Lowering;
use crate::tensor::{DType, Tensor};

/// TensorFlow takes a scalar for true unless it is zero or "", and any other tensor unless it is empty.
pub fn truth(b: &mut Builder, x: Value) -> Result<Value> {
    let x = match b[x].rank() {
        0 => x,
        rank => b.size_of(x, &Vec::from_iter(0..rank)).and_then(|count| b.reshape(count, &[]))?,
    };
    if b[x].dtype == DType::Bool {
        return Ok(x);
    }
    let zero = b.constant(Tensor::zeros(b[x].dtype, &[])?);
    b.emit(tfl::NotEqual {}, [x, zero])
}

pub fn lower_if(cx: &mut Lowering, scope: &mut Scope, node: &Node, test: Value, given: &[Item]) -> Result<Vec<Item>> {
    let [then, otherwise] = &node.bodies[..] else { bail!("the node needs two branches") };
    let holds = truth(&mut scope.builder, test)?;
    choose(cx, scope, node, holds, given, &|cx, scope, side, given| {
        cx.graph(scope, if side { then } else { otherwise }, given)
    })
}

pub fn lower_case(
    cx: &mut Lowering,
    scope: &mut Scope,
    node: &Node,
    index: Value,
    given: &[Item],
) -> Result<Vec<Item>> {
    let b = &mut scope.builder;
    let index = b.reshape(index, &[])?;
    // An index that is out of range, on either side, takes the last branch.
    let (is_negative, last) = (b.with_number(tfl::Less {}, index, 0.0)?, b.number(index, node.bodies.len() as f64)?);
    let given = [&[Item::Tensor(b.select(is_negative, last, index)?)], given].concat();
    bisect(cx, scope, node, 0, &node.bodies, &given)
}

/// Picks among `branches`, whose numbers start at `first`, by the index that `given` starts with.
fn bisect(
    cx: &mut Lowering,
    scope: &mut Scope,
    node: &Node,
    first: usize,
    branches: &[Arc<Graph>],
    given: &[Item],
) -> Result<Vec<Item>> {
    let (low, high) = branches.split_at(branches.len() / 2);
    if low.is_empty() {
        return cx.graph(scope, high.first().context("the node has no branches")?, &given[1..]);
    }
    let (index, middle) = (cx.resources.value(scope, &given[0])?, first + low.len());
    let is_low = scope.builder.with_number(tfl::Less {}, index, middle as f64)?;
    choose(cx, scope, node, is_low, given, &|cx, scope, side, given| match side {
        true => bisect(cx, scope, node, first, low, given),
        false => bisect(cx, scope, node, middle, high, given),
    })
}

/// Lowers the side that it is told to.
type Arms<'a> = &'a dyn Fn(&mut Lowering, &mut Scope, bool, &[Item]) -> Result<Vec<Item>>;

fn choose(
    cx: &mut Lowering,
    scope: &mut Scope,
    node: &Node,
    holds: Value,
    given: &[Item],
    arms: Arms,
) -> Result<Vec<Item>> {
    if let Some(side) = scope.builder[holds].int() {
        return arms(cx, scope, side != 0, given);
    }
    let [(mut then, then_given), (mut otherwise, otherwise_given)] =
        [(); 2].map(|()| Scope::inside(&scope.builder, given));
    let results =
        arms(cx, &mut then, true, &then_given)?.into_iter().zip(arms(cx, &mut otherwise, false, &otherwise_given)?);
    let (mut items, mut outputs) = (Vec::new(), [Vec::new(), Vec::new()]);
    for results in results {
        let joined = reconcile(cx, [&mut then, &mut otherwise], results.into());
        let [yes, no] = joined.unwrap_or_else(|error| {
            let cause = cx.faults.add(Some(Fault::new(node, Some(error))), Vec::new());
            [Item::Poison(cause), Item::Poison(cause)]
        });
        outputs[0].extend(yes.value());
        outputs[1].extend(no.value());
        items.push(yes);
    }
    let operands: Vec<Value> = [holds].into_iter().chain(then.captures.keys().copied()).collect();
    scope.failed_writes.extend(then.failed_writes.into_iter().chain(otherwise.failed_writes));
    let [yes, no] = outputs;
    let op = tfl::If { then: then.builder.finish(yes).into(), otherwise: otherwise.builder.finish(no).into() };
    scope.builder.set_origin(node.name.clone());
    let values = scope.builder.emit_all(op, operands)?;
    items
        .iter_mut()
        .filter(|item| item.value().is_some())
        .zip(values)
        .for_each(|(item, value)| *item = item.with_value(value));
    Ok(items)
}

/// Brings the two results for one output into one form.
fn reconcile(cx: &mut Lowering, mut scopes: [&mut Scope; 2], mut results: [Item; 2]) -> Result<[Item; 2]> {
    if let Some(cause) = cx.faults.join(results.iter().filter_map(Item::poison)) {
        return Ok([Item::Poison(cause), Item::Poison(cause)]);
    }
    if results[0].is_same_resource(&results[1]) {
        return Ok(results);
    }
    for (scope, result) in scopes.iter_mut().zip(&mut results) {
        *result = cx.resources.carried(scope, result)?;
    }
    for (side, other) in [(0, 1), (1, 0)] {
        if let (Item::List(list), Item::List(model)) = (&results[side], &results[other]) {
            let shape: Option<Vec<Dim>> = model.element_shape(&scopes[other].builder);
            let b = &mut scopes[side].builder;
            let inputs = if list.element_shape(b).is_none() { b.inputs.clone() } else { Vec::new() };
            results[side] = Item::List(list.like(b, model, shape.as_deref(), &inputs)?);
        }
    }
    check_alike(&results[0], &scopes[0].builder, &results[1], &scopes[1].builder).map(|()| results)
}

/// Whether one tensor of the file can hold now one item and now the other.
pub fn check_alike(a: &Item, in_a: &Builder, b: &Item, in_b: &Builder) -> Result<()> {
    let refusal = |what: String| {
        Diagnostic::new("unsupported-flow", format!("TFLite cannot hold {what} in one result of a branch or loop"))
            .help("give the result one dtype and rank on every path")
    };
    let (Some(first), Some(second), true) =
        (a.value(), b.value(), std::mem::discriminant(a) == std::mem::discriminant(b))
    else {
        bail!(refusal("both a list and a tensor".into()));
    };
    let (first, second) = (&in_a[first].ty, &in_b[second].ty);
    ensure!(
        first.dtype == second.dtype && first.rank() == second.rank(),
        refusal(format!("both {first} and {second}"))
    );
    Ok(())
}
