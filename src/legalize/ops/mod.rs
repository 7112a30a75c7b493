//! The TensorFlow ops, by family.

mod array;
mod flow;
mod identity;
mod math;
mod nn;
pub(super) mod search;
mod signal;
mod stablehlo;
#[cfg(test)]
mod stored_answers;
#[cfg(test)]
mod tests;

use anyhow::Result;

use super::{Attrs, TfOp};

/// A title for the docs, and the rows under it.
pub type Family = (&'static str, fn() -> Vec<TfOp>);

pub const FAMILIES: &[Family] = &[
    ("Constants and identities", identity::ops),
    ("Maths", math::ops),
    ("Arrays", array::ops),
    ("Neural networks and images", nn::ops),
    ("Searches and scatters", search::ops),
    ("Signals, bits and random numbers", signal::ops),
    ("Control flow, lists and state", flow::ops),
    ("StableHLO and XLA", stablehlo::ops),
];

/// The builtins fail on an index that is out of range, so a node that asks to skip such a one is refused.
fn refuses_bad_indices(attrs: &mut Attrs) -> Result<()> {
    attrs.choice("bad_indices_policy", &[("", ()), ("DEFAULT", ()), ("ERROR", ())])
}
