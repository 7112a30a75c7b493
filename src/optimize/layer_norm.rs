//! Normalizations by a computed mean and variance, brought to the form `(x - mean) * rsqrt(..) * scale + shift`.
//! That is the shortest, and leaves the scale and shift next to the weights that follow.

use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{ANY, Expr, op, pattern, product};
use crate::ir::{Value, tfl};

fn centered() -> Expr {
    ANY - op!(Mean())
}

/// `(x - mean) * rsqrt(..)`, whose elements are of the order of 1.
pub fn normalized() -> Expr {
    centered() * ANY.rsqrt()
}

/// x * k + (shift - mean * k) => (x - mean) * k + shift.
///
/// The mean must be that of x: for another, an infinite k would give an infinity where the model gives NaN.
pub fn subtract_mean_first(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let expanded = pattern!(|x, mean, k, shift| {
        let offset = |sign: f64| product(sign, &[op!(Mean(x)).named(mean), k]);
        let rest = (shift.constant() - offset(1.0)).or(offset(-1.0) + shift.constant()).or(offset(-1.0));
        ((x * k).sole() + rest.sole()).or_fused().either_way()
    });
    let [x, mean, k, shift] = expanded.find(r, site).filter(|_| r[site.output].dtype.is_float())?;
    let centered = r.emit(tfl::Sub::default(), [x, mean])?;
    if shift == Value::ABSENT {
        return r.emit(tfl::Mul { activation: site.op.activation()? }, [centered, k]);
    }
    let scaled = r.emit(tfl::Mul::default(), [centered, k])?;
    r.emit(site.op.clone(), [scaled, shift])
}

/// (x - mean) * (rsqrt(..) * scale) => (x - mean) * rsqrt(..) * scale.
pub fn scale_last(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let scaled =
        pattern!(|inverse, scale| (centered() * (ANY.rsqrt().named(inverse) * scale.constant()).sole()).or_fused());
    let [inverse, scale] = scaled.find(r, site)?;
    let normalized = r.emit(tfl::Mul::default(), [site.inputs[0], inverse])?;
    r.emit(site.op.clone(), [normalized, scale])
}
