//! Functions that have no builtin. Each formula stays near float32 rounding over the whole domain.

use std::f64::consts::{LN_2, PI};

use crate::ir::{Operand, Term, tfl};
use crate::legalize::TfOp;

/// Past this, adding 1 to a float32 or to its square changes nothing.
const HUGE: f64 = 1e8;

/// `log((1 + x) / (1 - x))` for `x` within 1/3 of zero, interpolated at Chebyshev's nodes.
/// LOG cannot serve here: near 1, a fast logarithm is off by 1e-7 however small the result.
fn log_ratio(x: Term) -> Term {
    x * x.square().polynomial(&[0.342036194, 0.395931857, 0.666758487, 1.99999968])
}

/// `log(1 + x)` for `x` from -1/2 to 1.
pub fn log1p_near_zero(x: Term) -> Term {
    log_ratio(x / (x + 2.0))
}

fn log1p(x: Term) -> Term {
    // ADD clamps infinity, and the maximum restores it.
    (x + 1.0).max(x).log().unless(x.abs().less(0.5), log1p_near_zero(x))
}

/// The exponential is taken in two halves, since it overflows a little before the result does.
fn cosh(x: Term) -> Term {
    let root = (x.abs() * 0.5).exp();
    let half = root * 0.5 * root;
    half + 0.25 / half
}

fn asinh(x: Term) -> Term {
    let (size, square) = (x.abs(), x.square());
    let moderate = log1p(size + square / ((square + 1.0).sqrt() + 1.0));
    moderate.unless(size.greater(HUGE), size.log() + LN_2) * x.sign()
}

fn acosh(x: Term) -> Term {
    let excess = x - 1.0;
    log1p(excess + excess.sqrt() * (x + 1.0).sqrt()).unless(x.greater(HUGE), x.log() + LN_2)
}

fn atanh(x: Term) -> Term {
    ((x + 1.0).log() - (1.0 - x).log()).unless(x.abs().less(1.0 / 3.0), log_ratio(x)) * 0.5
}

/// ATAN2 does not broadcast.
fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let both = (y + x).value();
    let [y, x] = [y, x].map(|side| side.then(|b, side| b.broadcast_like(side, both)));
    y.combine(tfl::Atan2 {}, x)
}

/// The cosine of the angle whose sine is `x`.
fn other_leg(x: Term) -> Term {
    ((1.0 - x) * (x + 1.0)).sqrt()
}

/// Taylor's coefficients of `lgamma(2 + x) / x`, from the highest power down: `(zeta(k) - 1) / k`, in turn negated.
const LGAMMA_AT_TWO: [f64; 11] = [
    -4.492_623_673_8e-5,
    9.945_751_278_2e-5,
    -2.231_547_584_5e-4,
    5.096_695_247_4e-4,
    -1.192_753_911_7e-3,
    2.890_510_330_7e-3,
    -7.385_551_028_7e-3,
    2.058_080_842_8e-2,
    -6.735_230_105_3e-2,
    3.224_670_334_2e-1,
    4.227_843_351_0e-1,
];

/// Small values step to the series at 2, which keeps the zeros exact. Large ones take Stirling's series.
fn lgamma(x: Term) -> Term {
    let (size, whole) = (x.abs(), x.abs().round());
    let fraction = size - whole;
    let above = (size - 1.0).unless(whole.less(3.0), 1.0) * (size - 2.0).unless(whole.less(4.0), 1.0);
    let below = size.unless(whole.greater(1.0), 1.0) * (size + 1.0).unless(whole.greater(0.0), 1.0);
    let small = fraction * fraction.polynomial(&LGAMMA_AT_TWO) + (above.log() - below.log());
    let inverse = 1.0 / size;
    let correction = inverse * inverse.square().polynomial(&[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0]);
    let large = (size - 0.5) * (size.log() - 1.0) + (correction + 0.5 * (libm::log(2.0 * PI) - 1.0));
    let positive = large.unless(whole.less(5.0), small);
    let reflected = libm::log(PI) - size.log() - (fraction * PI).sin().abs().log() - positive;
    let pole = fraction.equals(0.0) & x.at_most(0.0) | size.equals(f64::INFINITY);
    positive.unless(x.less(0.0), reflected).unless(pole, f64::INFINITY)
}

fn exact_digamma(x: f64) -> f64 {
    if x <= 0.0 {
        return if x == x.floor() { f64::NAN } else { exact_digamma(1.0 - x) - PI / libm::tan(PI * (x - x.round())) };
    }
    let (far, steps) = (x + 100.0, (0..100).map(|step| 1.0 / (x + f64::from(step))).sum::<f64>());
    libm::log(far) - 0.5 / far - (1.0 / 12.0 - 1.0 / (120.0 * far * far)) / (far * far) - steps
}

/// Steps up to where the asymptotic series holds. Negative values are reflected.
fn digamma(x: Term) -> Term {
    let (reflects, fraction) = (x.at_most(0.0), x - x.round());
    let (start, angle) = (x.unless(reflects, 1.0 - x), fraction * PI);
    let far = (start + 4.0).max(start);
    let inverse_square = (1.0 / far).square();
    let series = inverse_square * inverse_square.polynomial(&[-1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0]);
    let steps = [3.0, 2.0, 1.0].into_iter().fold(series + 0.5 / far, |sum, step| sum + 1.0 / (start + step));
    let positive = far.log() - steps - 1.0 / start;
    positive.unless(reflects, (positive - PI * angle.cos() / angle.sin()).unless(fraction.equals(0.0), f64::NAN))
}

/// Newton's method on the logarithm of `erfc`, which is concave, so the steps never overshoot twice.
fn exact_erfinv(x: f64) -> f64 {
    let step = |at: f64| {
        let tail = libm::erfc(at);
        let gap = if at < 0.5 { libm::log1p(-libm::erf(at)) } else { libm::log(tail) } - libm::log1p(-x.abs());
        at + gap * tail * libm::exp(at * at) * PI.sqrt() / 2.0
    };
    let start = (-libm::log1p(-x * x)).sqrt();
    (if x.abs() == 1.0 { start } else { (0..12).fold(start, |at, _| step(at)) }).copysign(x)
}

/// The two polynomials of Giles, "Approximating the erfinv function", 2010.
fn erfinv(x: Term) -> Term {
    const CENTRE: [f64; 9] = [
        2.81022636e-8,
        3.43273939e-7,
        -3.5233877e-6,
        -4.39150654e-6,
        2.1858087e-4,
        -1.25372503e-3,
        -4.17768164e-3,
        0.246640727,
        1.50140941,
    ];
    const TAIL: [f64; 9] = [
        -2.00214257e-4,
        1.00950558e-4,
        1.34934322e-3,
        -3.67342844e-3,
        5.73950773e-3,
        -7.6224613e-3,
        9.43887047e-3,
        1.00167406,
        2.83297682,
    ];
    let depth = -((1.0 - x) * (x + 1.0)).log();
    let ratio = (depth.sqrt() - 3.0).polynomial(&TAIL).unless(depth.less(5.0), (depth - 2.5).polynomial(&CENTRE));
    ratio.unless(x.abs().equals(1.0), f64::INFINITY) * x
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::float_function("Expm1", libm::expm1, |x| (x * 0.5).tanh() * (x.exp() + 1.0)),
        TfOp::float_function("Log1p", libm::log1p, log1p),
        TfOp::float_function("Tan", libm::tan, |x| x.sin() / x.cos()),
        TfOp::float_function("Atan", libm::atan, |x| atan2(x, 1.0.beside(x))),
        TfOp::float_function("Asin", libm::asin, |x| atan2(x, other_leg(x))),
        TfOp::float_function("Acos", libm::acos, |x| atan2(other_leg(x), x)),
        TfOp::float_function_of_two("Atan2", libm::atan2, atan2),
        TfOp::float_function("Sinh", libm::sinh, |x| x.tanh() * cosh(x)),
        TfOp::float_function("Cosh", libm::cosh, cosh),
        TfOp::float_function("Asinh", libm::asinh, asinh),
        TfOp::float_function("Acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, acosh),
        TfOp::float_function("Atanh", libm::atanh, atanh),
        TfOp::float_function("Lgamma", libm::lgamma, lgamma),
        TfOp::float_function("Digamma", exact_digamma, digamma),
        TfOp::float_function("Erfinv", exact_erfinv, erfinv),
        TfOp::float_function_of_two(
            "Xlogy",
            |x, y| if x == 0.0 { 0.0 } else { x * libm::log(y) },
            |x, y| (x * y.log()).unless(x.equals(0.0), 0.0),
        ),
        TfOp::float_function_of_two(
            "Xlog1py",
            |x, y| if x == 0.0 { 0.0 } else { x * libm::log1p(y) },
            |x, y| (x * log1p(y)).unless(x.equals(0.0), 0.0),
        ),
    ]
}
