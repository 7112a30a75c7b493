//! What a conversion and its checks found, in words.

use std::collections::BTreeMap;

use indicatif::DecimalBytes;

use super::pipeline::Conversion;
use super::quantizing::name;
use crate::diagnostic::{Printable, counted, join, quoted_list};
use crate::ir::{Graph, Model, Port, Value};
use crate::quantize::Outcome;
use crate::tensor::DType;
use crate::verify::{Check, Verdict};

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("{}\n", Printable(&line))).collect()
}

fn verdict(check: &Check) -> Option<String> {
    let place = check.place();
    match &check.verdict {
        Verdict::Verified { largest_error } => Some(format!("verified {place}: largest error {largest_error:.1e}")),
        Verdict::NotVerified { reason, remedy } => Some(format!("not verified: {place}: {reason}; {remedy}")),
        Verdict::Differs { .. } => None,
    }
}

/// A line for each check that could not be made.
pub fn unverified(checks: &[Check]) -> impl Iterator<Item = String> {
    let missing = checks.iter().filter(|check| matches!(check.verdict, Verdict::NotVerified { .. }));
    missing.filter_map(verdict).map(|line| Printable(&line).to_string())
}

pub fn checks(checks: &[Check]) -> String {
    lines(
        checks
            .iter()
            .flat_map(|check| verdict(check).into_iter().chain(check.notes.iter().map(|note| format!("  {note}")))),
    )
}

/// How often each operator occurs, the commonest first.
fn operator_counts(model: &Model) -> Vec<(&'static str, usize)> {
    let mut counts = BTreeMap::new();
    for node in model.graphs().into_iter().flat_map(Graph::nodes) {
        *counts.entry(node.op.name()).or_default() += 1;
    }
    let mut counts: Vec<(&str, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

/// Says which arithmetic is done in float32, and why that may be.
fn widening(widened: &[DType], narrows_float64: bool) -> impl Iterator<Item = String> {
    let is_double = |dtype: &&DType| matches!(dtype, DType::F64 | DType::C128);
    let (doubles, halves): (Vec<&DType>, Vec<&DType>) = widened.iter().partition(is_double);
    let excuse = if narrows_float64 { "as --narrow-float64 allows" } else { "which here loses only its rounding" };
    [(halves, "since the runtime lacks it"), (doubles, excuse)]
        .into_iter()
        .filter(|(dtypes, _)| !dtypes.is_empty())
        .map(|(dtypes, why)| format!("{} arithmetic is done in float32, {why}", join(dtypes, " and ")))
}

fn quantization(outcome: &Outcome) -> Vec<String> {
    const NAMES_SHOWN: usize = 3;
    let ranges = match outcome.sample_count {
        0 => String::new(),
        count => format!(", with ranges from {}", counted(count, "sample")),
    };
    let floats = outcome.floats.iter().map(|((reason, operator), nodes)| {
        let (names, more) =
            (quoted_list(nodes.iter().take(NAMES_SHOWN)), if nodes.len() > NAMES_SHOWN { ", ..." } else { "" });
        format!("  stays float: {} {operator} ({names}{more}): {}", nodes.len(), reason.text())
    });
    [format!("quantized to {}{ranges}", name(outcome.mode))].into_iter().chain(floats).collect()
}

pub fn conversion(conversion: &Conversion) -> String {
    const KINDS_SHOWN: usize = 5;
    let counts = operator_counts(&conversion.model);
    let commonest = counts.iter().take(KINDS_SHOWN).map(|(name, count)| format!("{count} {name}"));
    let kinds = join(commonest.chain((counts.len() > KINDS_SHOWN).then(|| "...".into())), ", ");
    let total = counted(counts.iter().map(|(_, count)| count).sum(), "operator");
    let mut text = vec![format!("{}, {total} ({kinds})", DecimalBytes(conversion.size))];
    for signature in &conversion.model.signatures {
        let graph = &signature.graph;
        let describe = |side: &str, (at, (port, &value)): (usize, (&Port, &Value))| {
            let scale = graph[value].quantization.as_ref().map(|own| format!(", {own}")).unwrap_or_default();
            format!("  {side} {at} {}: {}{scale}", port.name, graph[value].ty)
        };
        text.push(format!("signature {}", signature.key));
        text.extend(signature.inputs.iter().zip(&graph.inputs).enumerate().map(|end| describe("input ", end)));
        text.extend(signature.outputs.iter().zip(&graph.outputs).enumerate().map(|end| describe("output", end)));
    }
    text.extend(widening(&conversion.widened, conversion.narrows_float64));
    text.extend(conversion.quantized.iter().flat_map(quantization));
    if conversion.checks.is_empty() {
        text.push("not verified: --verify none".into());
    }
    lines(text) + &checks(&conversion.checks)
}
