//! Spells out the internal operators that no fusion took, in builtins.

use anyhow::Result;
use smallvec::smallvec;

use crate::ir::{Graph, Node, Op, Term};

/// Fake quantization that still has its float arithmetic becomes that. This comes before fusion, which can shorten it.
pub fn fake_quantization(graph: Graph) -> Result<Graph> {
    let is_spelled = |node: &Node| matches!(node.op, Op::FakeQuant(_)) && node.inputs.len() == 2;
    if !graph.nodes().iter().any(is_spelled) {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| {
        if is_spelled(node) { Ok(smallvec![inputs[1]]) } else { b.emit_all(node.op.clone(), inputs) }
    })
}

pub fn internal_operators(graph: Graph) -> Result<Graph> {
    if graph.nodes().iter().all(|node| node.op.spec().code.is_some()) {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| match node.op {
        Op::Erf(_) => Ok(smallvec![b.formula([inputs[0]], |[x]| erf(x))?]),
        Op::Erfc(_) => Ok(smallvec![b.formula([inputs[0]], |[x]| erfc(x))?]),
        _ => b.emit_all(node.op.clone(), inputs),
    })
}

/// `tanh(x * P(x²))`, a minimax fit within 1e-7 of the value. From |x| = 4 on, erf rounds to ±1.
fn erf(x: Term) -> Term {
    const P: &[f64] =
        &[1.4185289e-7, -5.6684876e-6, 8.7637403e-5, -6.19784867e-4, -1.91830553e-4, 0.102769056, 1.12837927];
    let square = x.square().min(16.0);
    // `Term::polynomial` has the factors the other way round, which would change every golden file with an erf.
    (x * P[2..].iter().fold(square * P[0] + P[1], |sum, &coefficient| square * sum + coefficient)).tanh()
}

/// `t * exp(u * P(u) - x²)` with `t = 2 / (2 + |x|)` and `u = t - 1`, and 2 minus that below 0. It is a minimax fit
/// within 6e-8 of the value, and exact at 0.
fn erfc(x: Term) -> Term {
    const P: &[f64] = &[
        0.142025809,
        0.611415278,
        0.90646843,
        0.491891953,
        0.157380653,
        0.241359212,
        -0.155394284,
        -0.302868353,
        1.25676606,
    ];
    let t = 2.0 / (x.abs() + 2.0);
    let u = t - 1.0;
    let tail = t * (u * u.polynomial(P) - x.square()).exp();
    tail.unless(x.less(0.0), 2.0 - tail)
}
