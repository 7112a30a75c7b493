//! Ways of looking at arithmetic that do not depend on how it is spelt.

use smallvec::{SmallVec, smallvec};

use super::rewriter::{Rewriter, Site};
use crate::ir::{Activation, Dim, Node, Op, Value};

/// How far a matcher looks back.
const MOST_DEPTH: usize = 8;

/// Whether a constant in a model is `wanted`, written with five digits or more.
pub fn is_about(found: f64, wanted: f64) -> bool {
    (found - wanted).abs() <= 2.5e-5 * wanted.abs()
}

/// Whether the operator applies no fused activation.
pub fn is_plain(op: &Op) -> bool {
    op.activation().is_none_or(|activation| activation == Activation::None)
}

/// `inputs` with one of them replaced.
pub fn replacing(inputs: &[Value], at: usize, value: Value) -> Vec<Value> {
    let mut inputs = inputs.to_vec();
    inputs[at] = value;
    inputs
}

/// A number times some tensors.
pub struct Product {
    pub coefficient: f64,
    pub factors: SmallVec<[Value; 4]>,
}

impl Rewriter<'_> {
    /// Whether the two surely have one shape. Sizes that are merely compatible could still broadcast.
    pub fn same_shape(&self, a: Value, b: Value) -> bool {
        self[a].shape == self[b].shape
    }

    /// The producer of `value`, if it is of a kind and has no fused activation.
    pub fn plain_producer(&self, value: Value, is_kind: impl Fn(&Op) -> bool) -> Option<&Node> {
        self.producer(value).filter(|node| is_kind(&node.op) && is_plain(&node.op))
    }

    /// The same, if nothing else reads `value`.
    pub fn sole_plain_producer(&self, value: Value, is_kind: impl Fn(&Op) -> bool) -> Option<&Node> {
        self.sole_producer(value).and(self.plain_producer(value, is_kind))
    }

    /// The site as a product, looking through multiplications that nothing else reads.
    pub fn product_at(&self, site: &Site) -> Option<Product> {
        let mut product = Product { coefficient: 1.0, factors: smallvec![] };
        self.multiply(&mut product, site.op, site.inputs, MOST_DEPTH).then_some(product)
    }

    pub fn product_of(&self, value: Value) -> Product {
        let mut product = Product { coefficient: 1.0, factors: smallvec![] };
        self.multiply_by(&mut product, value, MOST_DEPTH);
        product
    }

    fn multiply_by(&self, product: &mut Product, value: Value, depth: usize) {
        if let Some(number) = self[value].uniform() {
            product.coefficient *= number;
        } else if !self
            .sole_producer(value)
            .is_some_and(|node| depth > 0 && self.multiply(product, &node.op, &node.inputs, depth - 1))
        {
            product.factors.push(value);
        }
    }

    fn multiply(&self, product: &mut Product, op: &Op, inputs: &[Value], depth: usize) -> bool {
        let coefficient = match op {
            Op::Mul(_) if is_plain(op) => 1.0,
            Op::Div(_)
                if is_plain(op)
                    && let Some(divisor) = self[inputs[1]].uniform() =>
            {
                1.0 / divisor
            }
            Op::Neg(_) => -1.0,
            _ => return false,
        };
        product.coefficient *= coefficient;
        let count = if matches!(op, Op::Mul(_)) { 2 } else { 1 };
        inputs[..count].iter().for_each(|&input| self.multiply_by(product, input, depth));
        true
    }

    /// The site as a sum of products, looking through additions that nothing else reads.
    pub fn terms_at(&self, site: &Site) -> Option<Vec<Product>> {
        let mut terms = Vec::new();
        self.add_terms(&mut terms, site.op, site.inputs, 1.0, 2).then_some(terms)
    }

    fn add_terms(&self, terms: &mut Vec<Product>, op: &Op, inputs: &[Value], sign: f64, depth: usize) -> bool {
        let signs = match op {
            Op::Add(_) if is_plain(op) => [sign, sign],
            Op::Sub(_) if is_plain(op) => [sign, -sign],
            _ => return false,
        };
        for (&input, sign) in inputs.iter().zip(signs) {
            if !self
                .sole_producer(input)
                .is_some_and(|node| depth > 1 && self.add_terms(terms, &node.op, &node.inputs, sign, depth - 1))
            {
                let product = self.product_of(input);
                terms.push(Product { coefficient: sign * product.coefficient, ..product });
            }
        }
        true
    }

    /// The coefficients of `value` as a polynomial in `x` of degree 3 at most, the constant one first.
    pub fn polynomial(&self, value: Value, x: Value) -> Option<[f64; 4]> {
        self.polynomial_within(value, x, MOST_DEPTH)
    }

    fn polynomial_within(&self, value: Value, x: Value, depth: usize) -> Option<[f64; 4]> {
        if value == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = self[value].uniform() {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let node = self.plain_producer(value, |_| depth > 0)?;
        let operand = |at: usize| self.polynomial_within(node.inputs[at], x, depth - 1);
        let times = |a: [f64; 4], b: [f64; 4]| {
            let coefficient =
                |degree: usize| (0..4).filter_map(|at| Some(a[at] * b.get(degree.checked_sub(at)?)?)).sum::<f64>();
            (4..7).all(|degree| coefficient(degree) == 0.0).then(|| std::array::from_fn(coefficient))
        };
        match node.op {
            Op::Add(_) => operand(0).zip(operand(1)).map(|(a, b)| std::array::from_fn(|at| a[at] + b[at])),
            Op::Sub(_) => operand(0).zip(operand(1)).map(|(a, b)| std::array::from_fn(|at| a[at] - b[at])),
            Op::Mul(_) => times(operand(0)?, operand(1)?),
            Op::Div(_) => times(operand(0)?, [1.0 / self[node.inputs[1]].uniform()?, 0.0, 0.0, 0.0]),
            Op::Neg(_) => Some(operand(0)?.map(|coefficient| -coefficient)),
            Op::Square(_) => operand(0).and_then(|base| times(base, base)),
            Op::Pow(_) if self[node.inputs[1]].uniform() == Some(3.0) => {
                operand(0).and_then(|base| times(times(base, base)?, base))
            }
            _ => None,
        }
    }

    /// The finite values that a float32 constant takes along the last `channels` elements of `x`, if it varies
    /// nowhere else and does not widen `x`. A constant of one element gives one value.
    pub fn channel_values(&self, constant: Value, x: Value, channels: usize) -> Option<Vec<f32>> {
        let (contents, shape) = (self[constant].constant.as_ref()?, &self[x].shape);
        if contents.shape().len() > shape.len() || contents.len() > channels {
            return None;
        }
        let mut trailing = Vec::new();
        while contents.len() > 1 && trailing.iter().product::<usize>() < channels {
            trailing.insert(0, shape.iter().rev().nth(trailing.len()).and_then(Dim::known)? as usize);
        }
        let own = contents.shape();
        let inner = contents.tensor().reshaped(&own[own.len().saturating_sub(trailing.len())..]).ok()?;
        let values = crate::kernels::broadcast_to(&inner, &trailing).ok()?.values::<f32>().ok()?.into_owned();
        ((contents.len() == 1 || values.len() == channels) && values.iter().all(|value| value.is_finite()))
            .then_some(values)
    }
}
