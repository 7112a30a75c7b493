//! Activations: recognized in their spelt-out forms, and fused into the operators before them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::matching::{Product, is_about};
use super::rewriter::{Rewriter, Site};
use crate::ir::{Activation, Op, Value, tfl};

const INFINITY: f64 = f64::INFINITY;

/// The operand of an operator that clamps floats to a constant range, and the range.
fn clamp_of(r: &Rewriter, op: &Op, inputs: &[Value], output: Value) -> Option<(Value, (f64, f64))> {
    let range = match op {
        Op::Maximum(_) => (r[inputs[1]].uniform()?, INFINITY),
        Op::Minimum(_) => (-INFINITY, r[inputs[1]].uniform()?),
        Op::Relu(_) => (0.0, INFINITY),
        Op::Relu6(_) => (0.0, 6.0),
        Op::ReluN1To1(_) => (-1.0, 1.0),
        Op::Relu0To1(_) => (0.0, 1.0),
        _ => return None,
    };
    (r[output].dtype.is_float() && r.same_shape(inputs[0], output) && !range.0.is_nan() && !range.1.is_nan())
        .then_some((inputs[0], range))
}

/// Maxima and minima with constants => one of the ReLU builtins.
pub fn recognize_clamp(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let builtin = |range: (f64, f64)| match range {
        (0.0, INFINITY) => Some(Op::from(tfl::Relu {})),
        (0.0, 6.0) => Some(tfl::Relu6 {}.into()),
        (-1.0, 1.0) => Some(tfl::ReluN1To1 {}.into()),
        (0.0, 1.0) => Some(tfl::Relu0To1 {}.into()),
        _ => None,
    };
    let (x, outer) = clamp_of(r, site.op, site.inputs, site.output)?;
    let inner = r.producer(x).and_then(|node| clamp_of(r, &node.op, &node.inputs, x));
    let both = inner.and_then(|(x, inner)| Some((x, builtin((inner.0.max(outer.0), inner.1.min(outer.1)))?)));
    let (x, op) = both.or_else(|| Some((x, builtin(outer).filter(|op| op != site.op)?)))?;
    r.emit(op, [x])
}

/// relu(op(x)) => op(x), with the activation fused in.
pub fn fuse(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (x, outer) = clamp_of(r, site.op, site.inputs, site.output)?;
    let mut node = r.sole_producer(x)?.clone();
    let slot = node.op.activation_mut()?;
    let inner = slot.bounds().unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
    let both = (outer.0.max(inner.0.into()), outer.1.min(inner.1.into()));
    let is_both =
        |activation: &Activation| activation.bounds().is_some_and(|(low, high)| (low.into(), high.into()) == both);
    *slot = [Activation::Relu, Activation::Relu6, Activation::ReluN1To1].into_iter().find(is_both)?;
    r.emit(node.op, node.inputs)
}

/// The site as `coefficient * x * gate`, for both ways round, where `x` has the site's float type.
fn gated(r: &Rewriter, site: &Site) -> impl Iterator<Item = (f64, Value, Value)> {
    let pairs = r.product_at(site).and_then(|product| match product.factors[..] {
        [a, b] => Some([(product.coefficient, a, b), (product.coefficient, b, a)]),
        _ => None,
    });
    pairs.into_iter().flatten().filter(|&(_, x, _)| r[x].dtype.is_float() && r.same_shape(x, site.output))
}

/// x * relu6(x + 3) / 6 => HARD_SWISH.
pub fn recognize_hard_swish(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let is_gate = |x: Value, gate: Value| {
        r.producer(gate).is_some_and(|node| match (&node.op, &node.inputs[..]) {
            (Op::Add(tfl::Add { activation: Activation::Relu6 }), &[first, three]) => {
                first == x && r[three].uniform() == Some(3.0)
            }
            (Op::Relu6(_), &[sum]) => r.polynomial(sum, x) == Some([3.0, 1.0, 0.0, 0.0]),
            _ => false,
        })
    };
    let (_, x, _) =
        gated(r, site).find(|&(coefficient, x, gate)| is_about(coefficient, 1.0 / 6.0) && is_gate(x, gate))?;
    r.emit(tfl::HardSwish {}, [x])
}

/// x / 2 * (1 + erf(x / √2)), or its forms with erfc or tanh => GELU.
pub fn recognize_gelu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let is_close = |found: Option<[f64; 4]>, wanted: [f64; 4]| {
        found.is_some_and(|found| found.into_iter().zip(wanted).all(|(a, b)| is_about(a, b)))
    };
    let form = |(coefficient, x, gate): (f64, Value, Value)| {
        let mut chain = std::iter::successors(r.producer(gate), |node| r.producer(*node.inputs.first()?)).take(4);
        let step = chain.find(|node| matches!(node.op, Op::Erf(_) | Op::Erfc(_) | Op::Tanh(_)))?;
        let (offset, argument) = match step.op {
            Op::Erf(_) => (0.5, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
            Op::Erfc(_) => (0.0, [0.0, -FRAC_1_SQRT_2, 0.0, 0.0]),
            _ => (0.5, [0.0, 1.0, 0.0, 0.044715].map(|term| term * FRAC_2_PI.sqrt())),
        };
        let outer = r.polynomial(gate, step.outputs[0]).map(|terms| terms.map(|term| term * coefficient));
        let fits = is_close(outer, [offset, 0.5, 0.0, 0.0]) && is_close(r.polynomial(step.inputs[0], x), argument);
        fits.then_some((x, matches!(step.op, Op::Tanh(_))))
    };
    let (x, approximate) = gated(r, site).find_map(form)?;
    r.emit(tfl::Gelu { approximate }, [x])
}

/// 1 / (exp(-x) + 1) => LOGISTIC.
pub fn recognize_logistic(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Div(tfl::Div { activation: Activation::None }), &[one, sum]) = (site.op, site.inputs) else { return None };
    let &[power, other] = &r.plain_producer(sum, |op| matches!(op, Op::Add(_)))?.inputs[..] else { return None };
    let negated = r.producer(power).filter(|node| matches!(node.op, Op::Exp(_)))?.inputs[0];
    let x = r.producer(negated).filter(|node| matches!(node.op, Op::Neg(_)))?.inputs[0];
    let fits = [one, other].iter().all(|&number| r[number].uniform() == Some(1.0));
    (fits && r[x].dtype.is_float() && r.same_shape(x, site.output)).then(|| r.emit(tfl::Logistic {}, [x]))?
}

/// max(x, slope * x) => LEAKY_RELU, for a slope up to 1.
pub fn recognize_leaky_relu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Maximum(_), &[a, b]) = (site.op, site.inputs) else { return None };
    let slope = |(x, scaled): (Value, Value)| match r.product_of(scaled) {
        Product { coefficient, factors } if factors[..] == [x] && coefficient <= 1.0 => Some((x, coefficient as f32)),
        _ => None,
    };
    let (x, alpha) = [(a, b), (b, a)].into_iter().find_map(slope)?;
    (r[x].dtype.is_float() && r.same_shape(x, site.output)).then(|| r.emit(tfl::LeakyRelu { alpha }, [x]))?
}

/// select(x >= 0, x, slope * x) => LEAKY_RELU.
pub fn recognize_selected_leaky_relu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::SelectV2(_), &[condition, x, scaled]) = (site.op, site.inputs) else { return None };
    let test = r.plain_producer(condition, |op| matches!(op, Op::Greater(_) | Op::GreaterEqual(_)))?;
    let Product { coefficient, factors } = r.product_of(scaled);
    let fits = test.inputs[0] == x && r[test.inputs[1]].uniform() == Some(0.0) && factors[..] == [x];
    (fits && coefficient.is_finite() && r[x].dtype.is_float() && r.same_shape(x, site.output))
        .then(|| r.emit(tfl::LeakyRelu { alpha: coefficient as f32 }, [x]))?
}

/// relu(x) - slopes * relu(-x) => PRELU, or LEAKY_RELU for a single slope.
pub fn recognize_prelu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let terms = r.terms_at(site).filter(|terms| terms.len() == 2 && r[site.output].dtype.is_float())?;
    let relu_input = |value: Value| Some(r.plain_producer(value, |op| matches!(op, Op::Relu(_)))?.inputs[0]);
    let parts = |(positive, negative): (&Product, &Product)| {
        let x = relu_input(
            *positive.factors.first().filter(|_| positive.factors.len() == 1 && positive.coefficient == 1.0)?,
        )?;
        let (&rectified, slopes) = negative.factors.split_first()?;
        let fits =
            r.polynomial(relu_input(rectified)?, x) == Some([0.0, -1.0, 0.0, 0.0]) && r.same_shape(x, site.output);
        let constant = slopes.len() <= 1 && slopes.iter().all(|&slopes| r[slopes].constant.is_some());
        (fits && constant).then_some((x, -negative.coefficient, slopes.first().copied()))
    };
    match [(&terms[0], &terms[1]), (&terms[1], &terms[0])].into_iter().find_map(parts)? {
        (x, alpha, None) => r.emit(tfl::LeakyRelu { alpha: alpha as f32 }, [x]),
        (x, sign, Some(slopes)) if r[x].rank() <= Op::from(tfl::Prelu {}).spec().max_rank => {
            let slopes = r.builder.with_number(tfl::Mul::default(), slopes, sign).ok()?;
            r.emit(tfl::Prelu {}, [x, slopes])
        }
        _ => None,
    }
}

/// x * rsqrt(max(sum(x²), 1e-12)) along the last axis => L2_NORMALIZATION, which has that bound built in.
pub fn recognize_l2_normalization(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let is_inverse_norm = |x: Value, gate: Value| {
        let root = r.plain_producer(gate, |op| matches!(op, Op::Rsqrt(_)))?;
        let bounded = r.plain_producer(root.inputs[0], |op| matches!(op, Op::Maximum(_)))?;
        let sum = r.plain_producer(bounded.inputs[0], |op| matches!(op, Op::Sum(tfl::Sum { keep_dims: true })))?;
        let along_last =
            [-1, r[x].rank() as i64 - 1].contains(&r[sum.inputs[1]].int()?) && r.same_shape(sum.inputs[0], x);
        let squares = r.polynomial(sum.inputs[0], x) == Some([0.0, 0.0, 1.0, 0.0]);
        Some(along_last && squares && is_about(r[bounded.inputs[1]].uniform()?, 1e-12))
    };
    let (_, x, _) =
        gated(r, site).find(|&(coefficient, x, gate)| coefficient == 1.0 && is_inverse_norm(x, gate) == Some(true))?;
    let op = Op::from(tfl::L2Normalization {});
    (r[x].rank() <= op.spec().max_rank).then(|| r.emit(op, [x]))?
}
