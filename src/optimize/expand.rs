//! Spells out the internal operators that no fusion took, in builtins.

use anyhow::Result;
use smallvec::smallvec;

use crate::ir::{Builder, Graph, Node, Op, Value, tfl};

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
        Op::Erf(_) => Ok(smallvec![erf(b, inputs[0])?]),
        Op::Erfc(_) => Ok(smallvec![erfc(b, inputs[0])?]),
        _ => b.emit_all(node.op.clone(), inputs),
    })
}

/// The coefficients start with the constant one.
fn polynomial(b: &mut Builder, x: Value, coefficients: &[f64]) -> Result<Value> {
    let highest = b.number(x, coefficients[coefficients.len() - 1])?;
    coefficients.iter().rev().skip(1).try_fold(highest, |sum, &coefficient| {
        let product = b.mul(x, sum)?;
        b.with_number(tfl::Add::default(), product, coefficient)
    })
}

/// `tanh(x * P(x²))`, a minimax fit within 1e-7 of the value. From |x| = 4 on, erf rounds to ±1.
fn erf(b: &mut Builder, x: Value) -> Result<Value> {
    const P: &[f64] =
        &[1.12837927, 0.102769056, -1.91830553e-4, -6.19784867e-4, 8.7637403e-5, -5.6684876e-6, 1.4185289e-7];
    let square = b.emit(tfl::Square {}, [x])?;
    let square = b.with_number(tfl::Minimum {}, square, 16.0)?;
    let slope = polynomial(b, square, P)?;
    let argument = b.mul(x, slope)?;
    b.emit(tfl::Tanh {}, [argument])
}

/// `t * exp(P(t) - x²)` with `t = 2 / (2 + |x|)`, a minimax fit within 5e-8 of the value, and 2 minus that below 0.
fn erfc(b: &mut Builder, x: Value) -> Result<Value> {
    const P: &[f64] = &[
        -1.26546233,
        0.99891738,
        0.384254307,
        0.0457374179,
        -0.0307335088,
        -0.0213053654,
        -0.766199442,
        1.20838926,
        -0.702443616,
        0.148845956,
    ];
    let (two, size) = (b.number(x, 2.0)?, b.emit(tfl::Abs {}, [x])?);
    let denominator = b.add(size, two)?;
    let t = b.div(two, denominator)?;
    let (correction, square) = (polynomial(b, t, P)?, b.emit(tfl::Square {}, [x])?);
    let exponent = b.sub(correction, square)?;
    let decay = b.emit(tfl::Exp {}, [exponent])?;
    let tail = b.mul(t, decay)?;
    let (is_negative, mirrored) = (b.with_number(tfl::Less {}, x, 0.0)?, b.sub(two, tail)?);
    b.select(is_negative, mirrored, tail)
}
