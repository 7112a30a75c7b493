//! While becomes WHILE. The body is lowered again until the types of what it carries settle.

use anyhow::{Result, bail};

use super::branches::{check_alike, truth};
use super::{Item, Scope};
use crate::import::{Edge, Graph, Node};
use crate::ir::{Builder, Dim, Type, Value, tfl};
use crate::legalize::faults::{Cause, Fault};
use crate::legalize::lower::Lowering;

/// One variable of the loop.
struct Slot {
    start: Item,
    /// Its type on every trip, if the body changes it. A size that differs from that of `start` varies.
    ty: Option<Type>,
}

impl Slot {
    fn carrying(b: &Builder, start: Item) -> Self {
        Self { ty: start.value().map(|value| b[value].ty.clone()), start }
    }
}

/// A graph whose inputs are what the loop carries, and then what it captures.
fn enter(outer: &Builder, slots: &[Slot]) -> (Scope, Vec<Item>) {
    let mut scope = Scope::default();
    let carried: Vec<Option<Value>> =
        slots.iter().map(|slot| slot.ty.clone().map(|ty| scope.builder.input(ty))).collect();
    let item = |(slot, input): (&Slot, Option<Value>)| match input {
        Some(input) => slot.start.with_value(input),
        None => scope.capture(outer, &slot.start),
    };
    let items = slots.iter().zip(carried).map(item).collect();
    (scope, items)
}

/// The bool that the condition gives, or why it does not convert.
fn test(cx: &mut Lowering, scope: &mut Scope, condition: &Graph, given: &[Item]) -> Result<Result<Value, Cause>> {
    match &cx.graph(scope, condition, given)?[..] {
        [Item::Poison(cause)] => Ok(Err(*cause)),
        [verdict] => cx.resources.value(scope, verdict).and_then(|value| truth(&mut scope.builder, value)).map(Ok),
        _ => bail!("a loop's condition must give one result"),
    }
}

pub fn lower(cx: &mut Lowering, scope: &mut Scope, node: &Node, given: &[Item]) -> Result<Vec<Item>> {
    let [condition, body] = &node.bodies[..] else { bail!("the node needs a condition and a body") };
    let (mut first, first_given) = Scope::inside(&scope.builder, given);
    let never_runs =
        test(cx, &mut first, condition, &first_given)?.is_ok_and(|holds| first.builder[holds].int() == Some(0));
    if never_runs && !condition.nodes.iter().any(|inner| inner.writes) {
        return Ok(given.to_vec());
    }
    let mut slots = Vec::new();
    for (at, (start, &result)) in given.iter().zip(&body.outputs).enumerate() {
        slots.push(if body.origin(result) == (Edge { node: at, output: 0 }) {
            Slot { start: start.clone(), ty: None }
        } else {
            let start = cx.resources.carried(scope, start)?;
            Slot::carrying(&scope.builder, start)
        });
    }
    let (inner, mut outputs) = loop {
        let (mut inner, inner_given) = enter(&scope.builder, &slots);
        let results = cx.graph(&mut inner, body, &inner_given)?;
        scope.builder.set_origin(node.name.clone());
        if let Some(outputs) = settle(cx, scope, node, &mut slots, &mut inner, &results)? {
            break (inner, outputs);
        }
    };
    let (mut testing, testing_given) = enter(&scope.builder, &slots);
    let holds = match test(cx, &mut testing, condition, &testing_given)? {
        Ok(holds) => holds,
        Err(cause) => {
            scope.failed_writes.extend(node.writes.then_some(cause));
            return Ok(vec![Item::Poison(cause); slots.len()]);
        }
    };
    let carried = slots.iter().filter(|slot| slot.ty.is_some()).filter_map(|slot| slot.start.value());
    let operands: Vec<Value> = carried.chain(inner.captures.keys().copied()).collect();
    outputs.extend(inner.captures.values());
    scope.failed_writes.extend(inner.failed_writes.into_iter().chain(testing.failed_writes));
    let op = tfl::While {
        condition: testing.builder.finish(vec![holds]).into(),
        body: inner.builder.finish(outputs).into(),
    };
    let values = scope.builder.emit_all(op, operands)?;
    for (slot, value) in slots.iter_mut().filter(|slot| slot.ty.is_some()).zip(values) {
        slot.start = slot.start.with_value(value);
    }
    Ok(slots.into_iter().map(|slot| slot.start).collect())
}

/// Gives the body's outputs if they suit the slots, and otherwise loosens the slots.
fn settle(
    cx: &mut Lowering,
    outer: &mut Scope,
    node: &Node,
    slots: &mut [Slot],
    inner: &mut Scope,
    results: &[Item],
) -> Result<Option<Vec<Value>>> {
    let known: Vec<Value> = slots.iter().filter_map(|slot| slot.start.value()).collect();
    let (mut outputs, mut loosened, mut spoiled) = (Vec::new(), false, Vec::new());
    for (at, (slot, result)) in slots.iter_mut().zip(results).enumerate().filter(|(_, (slot, _))| slot.ty.is_some()) {
        if let Some(cause) = result.poison() {
            spoiled.push((at, cause));
            continue;
        }
        let fitted = cx
            .resources
            .carried(inner, result)
            .and_then(|result| fit(&mut outer.builder, &known, slot, &mut inner.builder, result));
        match fitted {
            Ok(Some(output)) => outputs.push(output),
            Ok(None) => loosened = true,
            Err(error) => spoiled.push((at, cx.faults.add(Some(Fault::new(node, Some(error))), Vec::new()))),
        }
    }
    // A fault may come only from types that were too narrow.
    for &(at, cause) in spoiled.iter().filter(|_| !loosened) {
        slots[at] = Slot { start: Item::Poison(cause), ty: None };
    }
    Ok((!loosened && spoiled.is_empty()).then_some(outputs))
}

/// `None` if the slot had to change. `known` are the outer values that open sizes can be read from.
fn fit(
    outer: &mut Builder,
    known: &[Value],
    slot: &mut Slot,
    inner: &mut Builder,
    mut result: Item,
) -> Result<Option<Value>> {
    if let (Item::List(start), Item::List(end)) = (&slot.start, &result) {
        let filled = start.like(outer, end, end.element_shape(inner).as_deref(), known)?;
        if filled != *start {
            *slot = Slot::carrying(outer, Item::List(filled));
            return Ok(None);
        }
        // Only a list without a shape looks for sizes.
        let inputs = if end.element_shape(inner).is_none() { inner.inputs.clone() } else { Vec::new() };
        result = Item::List(end.like(inner, start, start.element_shape(outer).as_deref(), &inputs)?);
    }
    check_alike(&slot.start, outer, &result, inner)?;
    let (Some(ty), Some(start), Some(output)) = (&mut slot.ty, slot.start.value(), result.value()) else {
        return Ok(None);
    };
    let mut fits = true;
    for ((dim, first), next) in ty.shape.iter_mut().zip(&outer[start].shape).zip(&inner[output].shape) {
        if dim == first && dim != next {
            (*dim, fits) = (Dim::fresh(), false);
        }
    }
    Ok(fits.then_some(output))
}
