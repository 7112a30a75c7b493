//! Where a command's results go.

use std::path::Path;

use anyhow::{Result, bail};

use crate::diagnostic::Diagnostic;
use crate::tensor::files::{self, PendingFile};

/// An output that is not text.
pub fn binary(path: &Path) -> Result<PendingFile> {
    let file = PendingFile::create(path)?;
    if file.is_for_terminal() {
        let error = Diagnostic::new("unwritable-file", "the output is binary, and would go to a terminal");
        bail!(error.in_file(path).help("redirect it, or give -o the name of a file"));
    }
    Ok(file)
}

/// Keeps the outputs in order, unless an input changed while they were made.
pub fn keep(outputs: impl IntoIterator<Item = PendingFile>) -> Result<()> {
    files::check_inputs()?;
    outputs.into_iter().try_for_each(PendingFile::keep)
}
