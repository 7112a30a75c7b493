//! Where a command's results go.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::diagnostic::Diagnostic;
use crate::tensor::files;

/// Refuses an output that would replace one of the other files of this run.
pub fn check_not_an_input<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let target = files::resolved(output);
    if inputs.into_iter().any(|input| files::resolved(input) == target) {
        let error = Diagnostic::new("output-is-input", "the output would replace a file that this run reads or writes");
        bail!(error.in_file(output).help("give the output another name"));
    }
    Ok(())
}
