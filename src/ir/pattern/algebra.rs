//! Products and polynomials, however they are spelt.

use smallvec::SmallVec;

use super::{Place, Subject};
use crate::ir::{Activation, Graph, Op, Value};

/// How far back either is followed.
const MOST_DEPTH: usize = 8;

/// Whether a constant in a model is `wanted`, written with five digits or more.
pub fn is_about(found: f64, wanted: f64) -> bool {
    (found - wanted).abs() <= 2.5e-5 * wanted.abs()
}

/// Whether the operator applies no fused activation.
pub fn is_plain(op: &Op) -> bool {
    op.activation().is_none_or(|activation| activation == Activation::None)
}

/// A number times some tensors.
pub struct Product {
    pub coefficient: f64,
    pub factors: SmallVec<[Value; 4]>,
}

impl Product {
    /// An operator that is to be replaced must itself multiply.
    pub fn at(subject: &dyn Subject, place: Place) -> Option<Self> {
        let mut product = Self { coefficient: place.sign, factors: SmallVec::new() };
        match place.operator {
            Some((op, inputs)) => product.multiply(subject, op, inputs, MOST_DEPTH)?,
            None => product.multiply_by(subject, place.value, MOST_DEPTH),
        }
        Some(product)
    }

    fn multiply_by(&mut self, subject: &dyn Subject, value: Value, depth: usize) {
        if let Some(number) = subject.graph()[value].uniform() {
            self.coefficient *= number;
            return;
        }
        let producer = subject.graph().producer(value).filter(|_| depth > 0 && subject.is_sole(value));
        if producer.and_then(|node| self.multiply(subject, &node.op, &node.inputs, depth - 1)).is_none() {
            self.factors.push(value);
        }
    }

    fn multiply(&mut self, subject: &dyn Subject, op: &Op, inputs: &[Value], depth: usize) -> Option<()> {
        self.coefficient *= match op {
            Op::Mul(_) if is_plain(op) => 1.0,
            Op::Div(_) if is_plain(op) => 1.0 / subject.graph()[inputs[1]].uniform()?,
            Op::Neg(_) => -1.0,
            _ => return None,
        };
        let count = if matches!(op, Op::Mul(_)) { 2 } else { 1 };
        inputs[..count].iter().for_each(|&input| self.multiply_by(subject, input, depth));
        Some(())
    }
}

/// The coefficients of `value` as a polynomial in `x` of degree 3 at most, the constant one first.
pub fn coefficients(graph: &Graph, value: Value, x: Value) -> Option<[f64; 4]> {
    coefficients_within(graph, value, x, MOST_DEPTH)
}

fn coefficients_within(graph: &Graph, value: Value, x: Value, depth: usize) -> Option<[f64; 4]> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = graph[value].uniform() {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let node = graph.producer(value).filter(|node| depth > 0 && is_plain(&node.op))?;
    let operand = |at: usize| coefficients_within(graph, node.inputs[at], x, depth - 1);
    let times = |a: [f64; 4], b: [f64; 4]| {
        let coefficient =
            |degree: usize| (0..4).filter_map(|at| Some(a[at] * b.get(degree.checked_sub(at)?)?)).sum::<f64>();
        (4..7).all(|degree| coefficient(degree) == 0.0).then(|| std::array::from_fn(coefficient))
    };
    match node.op {
        Op::Add(_) => operand(0).zip(operand(1)).map(|(a, b)| std::array::from_fn(|at| a[at] + b[at])),
        Op::Sub(_) => operand(0).zip(operand(1)).map(|(a, b)| std::array::from_fn(|at| a[at] - b[at])),
        Op::Mul(_) => times(operand(0)?, operand(1)?),
        Op::Div(_) => times(operand(0)?, [1.0 / graph[node.inputs[1]].uniform()?, 0.0, 0.0, 0.0]),
        Op::Neg(_) => Some(operand(0)?.map(|coefficient| -coefficient)),
        Op::Square(_) => operand(0).and_then(|base| times(base, base)),
        Op::Pow(_) if graph[node.inputs[1]].uniform() == Some(3.0) => {
            operand(0).and_then(|base| times(times(base, base)?, base))
        }
        _ => None,
    }
}
