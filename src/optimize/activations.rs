//! Activations: recognized in their spelt-out forms, and fused into the operators before them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{ANY, Expr, about, coefficients, is_about, op, pattern, polynomial, product, sum};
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

/// `op(x)`, if `x` holds floats and the constants that were matched around it did not widen it.
pub fn in_place_of(r: &mut Rewriter, site: &Site, op: impl Into<Op>, x: Value) -> Option<Value> {
    let op = op.into();
    let fits = r[x].dtype.is_float() && r.same_shape(x, site.output) && r[x].rank() <= r.target.max_rank(&op);
    fits.then(|| r.emit(op, [x]))?
}

/// x * relu6(x + 3) / 6 => HARD_SWISH.
pub fn recognize_hard_swish(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let hard_swish = pattern!(|x| {
        let fused = op!(Add { activation: Activation::Relu6 }(x, 3.0)).or_fused();
        let gate = op!(Relu6(polynomial(x, [3.0, 1.0, 0.0, 0.0]))).or(fused);
        product(about(1.0 / 6.0), &[x, gate]).either_way()
    });
    let [x] = hard_swish.find(r, site)?;
    in_place_of(r, site, tfl::HardSwish {}, x)
}

/// x / 2 * (1 + erf(x / √2)), or its forms with erfc or tanh => GELU.
pub fn recognize_gelu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let gated = pattern!(|x, gate, step, argument| {
        let smooth_step = op!(Erf | Erfc | Tanh(argument)).named(step);
        product(ANY, &[x, smooth_step.behind(ANY, 3).named(gate)]).either_way()
    });
    let (x, approximate) = gated.scaled(r, site).find_map(|(coefficient, [x, gate, step, argument])| {
        let op = &r.producer(step)?.op;
        let offset = if matches!(op, Op::Erfc(_)) { 0.0 } else { 0.5 };
        let inner = match op {
            Op::Erf(_) => [0.0, FRAC_1_SQRT_2, 0.0, 0.0],
            Op::Erfc(_) => [0.0, -FRAC_1_SQRT_2, 0.0, 0.0],
            _ => [0.0, 1.0, 0.0, 0.044715].map(|term| term * FRAC_2_PI.sqrt()),
        };
        let is_close = |found: [f64; 4], wanted: [f64; 4]| found.into_iter().zip(wanted).all(|(a, b)| is_about(a, b));
        let outer = coefficients(r, gate, step)?.map(|term| term * coefficient);
        let fits = is_close(outer, [offset, 0.5, 0.0, 0.0]) && is_close(coefficients(r, argument, x)?, inner);
        fits.then_some((x, matches!(op, Op::Tanh(_))))
    })?;
    in_place_of(r, site, tfl::Gelu { approximate }, x)
}

/// 1 / (exp(-x) + 1) => LOGISTIC.
pub fn recognize_logistic(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [x] = pattern!(|x| 1.0 / ((-x).exp() + 1.0)).find(r, site)?;
    in_place_of(r, site, tfl::Logistic {}, x)
}

fn is_positive(x: Expr) -> Expr {
    op!(Greater | GreaterEqual(x, 0.0))
}

/// select(x > 0, x, expm1(x)) => ELU. JAX keeps the positive elements out of `expm1`, for the gradient's sake.
pub fn recognize_elu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let elu = pattern!(|x| {
        let below = x.or(is_positive(x).select(0.0, x));
        is_positive(x).select(x, (below * 0.5).tanh() * (below.exp() + 1.0))
    });
    let [x] = elu.find(r, site)?;
    in_place_of(r, site, tfl::Elu {}, x)
}

/// max(x, slope * x) => LEAKY_RELU, for a slope up to 1.
pub fn recognize_leaky_relu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let leaky = pattern!(|x| x.max(product(ANY, &[x])).either_way());
    let (slope, [x]) = leaky.scaled(r, site).find(|&(slope, _)| slope <= 1.0)?;
    in_place_of(r, site, tfl::LeakyRelu { alpha: slope as f32 }, x)
}

/// select(x >= 0, x, slope * x) => LEAKY_RELU.
pub fn recognize_selected_leaky_relu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let leaky = pattern!(|x| is_positive(x).select(x, product(ANY, &[x])));
    let (slope, [x]) = leaky.scaled(r, site).find(|(slope, _)| slope.is_finite())?;
    in_place_of(r, site, tfl::LeakyRelu { alpha: slope as f32 }, x)
}

/// relu(x) - slopes * relu(-x) => PRELU, or LEAKY_RELU for a single slope.
pub fn recognize_prelu(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let prelu = pattern!(|x, slopes| {
        let below = polynomial(x, [0.0, -1.0, 0.0, 0.0]).relu();
        let scaled = product(ANY, &[below]).or(product(ANY, &[below, slopes.constant()]));
        sum([product(1.0, &[x.relu()]), scaled]).either_way()
    });
    let (coefficient, [x, slopes]) = prelu.scaled(r, site).next()?;
    if slopes == Value::ABSENT {
        return in_place_of(r, site, tfl::LeakyRelu { alpha: -coefficient as f32 }, x);
    }
    let op = Op::from(tfl::Prelu {});
    if !r[x].dtype.is_float() || !r.same_shape(x, site.output) || r[x].rank() > r.target.max_rank(&op) {
        return None;
    }
    let slopes = r.builder.with_number(tfl::Mul::default(), slopes, -coefficient).ok()?;
    r.emit(op, [x, slopes])
}

/// x * rsqrt(max(sum(x²), 1e-12)) along the last axis => L2_NORMALIZATION, which has that bound built in.
pub fn recognize_l2_normalization(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let normalized = pattern!(|x, squares, axis| {
        let total = op!(Sum { keep_dims: true }(polynomial(x, [0.0, 0.0, 1.0, 0.0]).named(squares), axis));
        product(1.0, &[x, total.max(about(1e-12)).rsqrt()]).either_way()
    });
    let [x, squares, axis] = normalized.find(r, site)?;
    (r.is_last_axis(axis, x) && r.same_shape(squares, x)).then(|| in_place_of(r, site, tfl::L2Normalization {}, x))?
}
