//! `--report`: the checks with their errors layer by layer, as JSON or as one HTML page.

mod html;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use crate::tensor::files::PendingFile;
use crate::verify::{Check, Layer, Verdict};

const FORMAT_VERSION: u32 = 1;

pub fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_known = is_named(text.as_ref(), "json") || is_named(text.as_ref(), "html");
    is_known.then(|| text.into()).ok_or("the name must end in .json or .html")
}

fn is_named(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// `title` names the file that was checked.
pub fn write(path: &Path, title: &Path, checks: &[Check]) -> Result<()> {
    let title = title.file_name().unwrap_or_default().to_string_lossy();
    let text = match is_named(path, "html") {
        true => html::page(&title, checks),
        false => format!(
            "{:#}\n",
            json!({ "version": FORMAT_VERSION, "file": title, "checks": Value::from_iter(checks.iter().map(check)) })
        ),
    };
    let file = PendingFile::create(path)?;
    file.write_text(&text)?;
    file.keep()
}

/// An infinite error, which JSON cannot hold, is `null`.
fn layer(layer: &Layer) -> Value {
    json!({ "tensor": *layer.tensor, "op": *layer.op, "operator": layer.operator, "error": layer.error, "values": layer.values })
}

fn loss((layer, loss): (&Layer, f64)) -> Value {
    json!({ "tensor": *layer.tensor, "operator": layer.operator, "loss": loss })
}

fn check(check: &Check) -> Value {
    let (verdict, largest_error, message, first) = match &check.verdict {
        Verdict::Verified { largest_error } => ("verified", Some(largest_error), None, None),
        Verdict::NotVerified { reason, .. } => ("not verified", None, Some(reason), None),
        Verdict::Differs { message, first } => ("differs", None, Some(message), first.as_ref()),
    };
    json!({
        "signature": check.signature,
        "device": check.device,
        "verdict": verdict,
        "largest_error": largest_error,
        "tolerance": check.tolerance,
        "message": message,
        "first_difference": first.map(layer),
        "notes": check.notes,
        "largest_losses": Value::from_iter(check.largest_losses().into_iter().map(loss)),
        "layers": Value::from_iter(check.layers.iter().map(layer)),
    })
}
