//! Why a conversion gives no file.

use std::fmt;
use std::path::Path;

use super::Report;
use crate::diagnostic::{Diagnostic, Diagnostics, join};
use crate::verify::{Check, Verdict};

/// Why a conversion gives no file. It displays as the command line prints it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Error {
    pub kind: ErrorKind,
    /// Every independent problem that was found.
    pub diagnostics: Vec<Diagnostic>,
    /// Given if the conversion got as far as its checks.
    pub report: Option<Box<Report>>,
}

/// What kind of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model or an option is at fault, or a file could not be read or written.
    Refused,
    /// The result's answers differ from the model's.
    Mismatch,
    /// Verification was asked for, and could not be done.
    NotVerified,
}

impl Error {
    pub(super) fn refused(error: anyhow::Error) -> Self {
        Self { kind: ErrorKind::Refused, diagnostics: Diagnostics::from_error("failed", error).0, report: None }
    }

    pub(super) fn with_report(self, report: Report) -> Self {
        Self { report: Some(Box::new(report)), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(&self.diagnostics, "\n\n"))
    }
}

impl std::error::Error for Error {}

/// Any difference is an error. A check that could not be made is one if it was `required`.
pub fn judge(checks: &[Check], file: &Path, required: bool) -> Result<(), Error> {
    let mut differences = Vec::new();
    let mut missing = Vec::new();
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
                differences.push(explain_collapse(error, check).help(help));
            }
            Verdict::NotVerified { reason, remedy } if required => {
                let error =
                    Diagnostic::new("not-verified", format!("not verified: {reason}")).in_file(file).help(remedy);
                missing.push(Diagnostic { notes: place.into_iter().collect(), ..error });
            }
            _ => {}
        }
    }
    let (kind, diagnostics) =
        if differences.is_empty() { (ErrorKind::NotVerified, missing) } else { (ErrorKind::Mismatch, differences) };
    if diagnostics.is_empty() { Ok(()) } else { Err(Error { kind, diagnostics, report: None }) }
}

/// Adds the layers that lose most to the error about a quantized file that collapses, or gives back another error.
fn explain_collapse(error: Diagnostic, check: &Check) -> Diagnostic {
    let losses = check.largest_losses();
    if losses.is_empty() {
        return error;
    }
    let listed = losses
        .iter()
        .take(3)
        .map(|(layer, loss)| format!("`{}` ({}, {:.1}%)", layer.tensor, layer.operator, 100.0 * loss));
    error
        .note(format!("the layers that lose most are {}", join(listed, ", ")))
        .help("spare those with --keep-float REGEX, quantize to a wider type, or accept the loss with --tolerance")
}
