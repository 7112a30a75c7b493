//! Picks the cheapest of an operator's other spellings.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Builder, Facts, Op, Value, Values};
use crate::runtimes::{Objection, Target};

/// An operator that a runtime objects to.
pub struct Misfit<'a> {
    pub target: &'a Target,
    pub op: &'a Op,
    pub inputs: &'a [Value],
    pub results: &'a [&'a Facts],
    pub objection: Objection,
}

/// Emits other operators that give the same results. `None` if it does not answer this objection to this operator.
pub type Spelling = fn(&mut Builder, &Misfit) -> Result<Option<Values>>;

/// Those that lose are left unread. One that fails counts only if no other serves.
pub fn cheapest(b: &mut Builder, misfit: &Misfit, spellings: &[Spelling]) -> Result<Option<Values>> {
    let first = b.nodes().len();
    let mut found = Vec::new();
    let mut failure = None;
    for spelling in spellings {
        match spelling(b, misfit) {
            Ok(outputs) => found.extend(outputs),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    if found.len() < 2 {
        return found.pop().map(Ok).or(failure.map(Err)).transpose();
    }
    let priced = found.into_iter().map(|outputs| (price(b, first, &outputs, misfit.target), outputs));
    Ok(priced.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, outputs)| outputs))
}

/// Whether the nodes from `first` on that `outputs` need must be spelt again, and their estimated time.
fn price(b: &Builder, first: usize, outputs: &[Value], target: &Target) -> (bool, f64) {
    let mut needed: FxHashSet<Value> = outputs.iter().copied().collect();
    let mut is_unfinished = false;
    let mut time = 0.0;
    for node in b.nodes()[first..].iter().rev() {
        if node.outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(node.inputs.iter().copied());
            is_unfinished |= target.objection(b, node).is_some();
            time += target.cost(b, node);
        }
    }
    (is_unfinished, time)
}
