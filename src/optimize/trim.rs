//! Drops the results of branches and the variables of loops that nothing needs, and the operands that only those read.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::ir::{Builder, Effect, Graph, Node, Op, Value, Values, tfl};

/// A node with fewer operands and results: for each old one, whether it stays.
struct Trimmed {
    op: Op,
    inputs: Vec<bool>,
    outputs: Vec<bool>,
}

fn kept(values: &[Value], stays: &[bool]) -> Vec<Value> {
    values.iter().zip(stays).filter(|(_, stays)| **stays).map(|(value, _)| *value).collect()
}

/// Two graphs on the same inputs, each with only some of its outputs, and which inputs either then reads.
fn restricted(graphs: [(&Graph, &[bool]); 2]) -> ([Graph; 2], Vec<bool>) {
    let graphs = graphs.map(|(graph, outputs)| Builder::resume(graph.clone()).finish(kept(&graph.outputs, outputs)));
    let counts = graphs.each_ref().map(Graph::use_counts);
    let inputs = graphs[0].inputs.iter().zip(&graphs[1].inputs);
    let is_read = inputs.map(|(first, second)| counts[0][first.index()] + counts[1][second.index()] > 0).collect();
    (graphs, is_read)
}

/// The variables that are `wanted`, that the condition or an effect reads, or that any of those follows from.
fn carried(op: &tfl::While, wanted: &[bool]) -> Vec<bool> {
    let body = &op.body;
    let (_, is_read) = restricted([(&op.condition, &[true]), (body, wanted)]);
    let mut pending = [kept(&body.inputs, wanted), kept(&body.inputs, &is_read)].concat();
    let nexts: FxHashMap<&Value, &Value> = body.inputs.iter().zip(&body.outputs).collect();
    let mut needed = vec![false; body.value_count()];
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut needed[value.index()], true) {
            pending.extend(nexts.get(&value).copied());
            if let Some(node) = body.producer(value) {
                node.outputs.iter().for_each(|output| needed[output.index()] = true);
                pending.extend(&node.inputs);
            }
        }
    }
    body.inputs.iter().map(|input| needed[input.index()]).collect()
}

fn trimmed(node: &Node, outputs: Vec<bool>) -> Option<Trimmed> {
    let taking = |graphs: [Graph; 2], inputs: &[bool]| {
        graphs.map(|mut graph| {
            graph.inputs = kept(&graph.inputs, inputs);
            graph.into()
        })
    };
    match &node.op {
        Op::If(op) => {
            let (graphs, inputs) = restricted([(&op.then, &outputs), (&op.otherwise, &outputs)]);
            let [then, otherwise] = taking(graphs, &inputs);
            Some(Trimmed { op: tfl::If { then, otherwise }.into(), inputs: [vec![true], inputs].concat(), outputs })
        }
        Op::While(op) => {
            let carried = carried(op, &outputs);
            let [condition, body] = taking(restricted([(&op.condition, &[true]), (&op.body, &carried)]).0, &carried);
            Some(Trimmed { op: tfl::While { condition, body }.into(), inputs: carried.clone(), outputs: carried })
        }
        _ => None,
    }
}

pub fn trim(graph: &Graph) -> Result<Graph> {
    let mut needed = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|output| needed[output.index()] = true);
    // From the last node to the first, and `None` for one that goes.
    let mut plans = Vec::with_capacity(graph.nodes().len());
    for node in graph.nodes().iter().rev() {
        let outputs: Vec<bool> = node.outputs.iter().map(|output| needed[output.index()]).collect();
        let whole = || Trimmed {
            op: node.op.clone(),
            inputs: vec![true; node.inputs.len()],
            outputs: vec![true; node.outputs.len()],
        };
        let is_needed = outputs.contains(&true) || node.op.effect() == Effect::Writes;
        let plan = is_needed.then(|| trimmed(node, outputs).unwrap_or_else(whole));
        plan.iter().flat_map(|plan| kept(&node.inputs, &plan.inputs)).for_each(|input| needed[input.index()] = true);
        plans.push(plan);
    }
    graph.rebuilt(&mut |b, _, inputs| {
        let Some(plan) = plans.pop().flatten() else { return Ok(Values::new()) };
        let mut results = b.emit_all(plan.op, kept(inputs, &plan.inputs))?.into_iter();
        Ok(plan.outputs.iter().map(|&stays| stays.then(|| results.next()).flatten().unwrap_or(Value::ABSENT)).collect())
    })
}
