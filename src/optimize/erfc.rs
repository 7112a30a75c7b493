//! StableHLO has no `erfc`, so JAX spells it in sixty ops. An exact GELU fuses only once they are one.

use super::activations::in_place_of;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{Expr, pattern};
use crate::ir::{Value, tfl};

// XLA's approximation for float32, each from the highest power down.
const BELOW_ONE: &[f64] =
    &[7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911];
const BELOW_TWO: &[f64] = &[
    0.0232682,
    -0.138703942,
    0.368742466,
    -0.582473278,
    0.621000468,
    -0.494451523,
    0.340488,
    -0.274112701,
    0.563825965,
];
const BEYOND: &[f64] =
    &[-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494];
/// `exp` of anything less is too small for float32.
const LEAST_EXPONENT: f64 = -88.7228394;

fn by_horners_rule(x: Expr, coefficients: &[f64]) -> Expr {
    let leading = x * coefficients[0] + coefficients[1];
    coefficients[2..].iter().fold(leading, |sum, &coefficient| sum * x + coefficient)
}

/// XLA's approximation => erfc.
pub fn recognize(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let erfc = pattern!(|x| {
        let size = x.abs();
        let square = x * x;
        let inverse = 1.0 / square;
        let series = size.less(2.0).select(by_horners_rule(inverse, BELOW_TWO), by_horners_rule(inverse, BEYOND));
        let tail = (-square).less(LEAST_EXPONENT).select(0.0, (-square).exp() * (1.0 / size) * series);
        size.less(1.0).select(1.0 - x * by_horners_rule(square, BELOW_ONE), x.less(0.0).select(2.0 - tail, tail))
    });
    let [x] = erfc.find(r, site)?;
    in_place_of(r, site, tfl::Erfc {}, x)
}
