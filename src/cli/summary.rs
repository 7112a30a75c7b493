//! What a conversion and its checks found, in words.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use indicatif::DecimalBytes;

use super::{Status, quantize, say};
use crate::Conversion;
use crate::diagnostic::{Diagnostic, Diagnostics, Printable, counted, join};
use crate::ir::{Graph, Model, Port, Value};
use crate::tensor::DType;
use crate::verify::{Check, Verdict};

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("{}\n", Printable(&line))).collect()
}

/// Reports each difference. A check that could not be made is an error if it was `required`.
pub fn judge(checks: &[Check], file: &Path, required: bool) -> Result<Status> {
    let (mut differences, mut missing) = (Vec::new(), Vec::new());
    for check in checks {
        let place =
            (!check.device.is_empty()).then(|| format!("in the signature `{}`, on {}", check.signature, check.device));
        match &check.verdict {
            Verdict::Differs { message, first } => {
                let mut error = Diagnostic::new("mismatch", message).in_file(file);
                error.notes.extend(place.into_iter().chain(check.notes.iter().cloned()));
                if let Some(layer) = first {
                    let found = format!(
                        "this is the first tensor that differs ({} in the model, {} in the file)",
                        layer.op, layer.operator
                    );
                    error = error.at_node(&layer.tensor).note(format!("{found}: {}", layer.values));
                }
                let help = "do not use this conversion; if tf2lite made it from this model, please report that";
                differences.push(quantize::explain_collapse(error, check).help(help));
            }
            Verdict::NotVerified { reason, remedy } if required => {
                let error =
                    Diagnostic::new("not-verified", format!("not verified: {reason}")).in_file(file).help(remedy);
                missing.push(Diagnostic { notes: place.into_iter().collect(), ..error });
            }
            _ => {}
        }
    }
    if differences.is_empty() {
        return Diagnostics(missing).into_result().map(|()| Status::Success);
    }
    say(Diagnostics(differences));
    Ok(Status::Differs)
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

pub fn conversion(conversion: &Conversion, output: &Path, narrows_float64: bool) -> String {
    const KINDS_SHOWN: usize = 5;
    let counts = operator_counts(&conversion.model);
    let commonest = counts.iter().take(KINDS_SHOWN).map(|(name, count)| format!("{count} {name}"));
    let kinds = join(commonest.chain((counts.len() > KINDS_SHOWN).then(|| "...".into())), ", ");
    let total = counted(counts.iter().map(|(_, count)| count).sum(), "operator");
    let mut text = vec![format!("wrote {}: {}, {total} ({kinds})", output.display(), DecimalBytes(conversion.size))];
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
    text.extend(widening(&conversion.widened, narrows_float64));
    text.extend(conversion.quantized.iter().flat_map(quantize::summary));
    if conversion.checks.is_empty() {
        text.push("not verified: --verify none".into());
    }
    lines(text) + &checks(&conversion.checks)
}
