//! Mapped input files, and output files that appear whole or not at all.

mod input;
mod pending;
mod stream;
mod temporary;

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use input::{check_inputs, map, map_open, refuse_lfs_pointer, watch_inputs};
pub use pending::{PendingFile, reserve};
pub use temporary::{TemporaryName, before_first_temporary_name, with_temporary_names_removed};

use crate::diagnostic::Diagnostic;

/// Whether `path` is `-`, which stands for standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Where a path leads, whether or not a file is there yet.
pub fn resolved(path: &Path) -> PathBuf {
    let by_folder = |_| {
        let whole = std::path::absolute(path)?;
        Ok(whole.parent().unwrap_or(&whole).canonicalize()?.join(whole.file_name().unwrap_or_default()))
    };
    path.canonicalize().or_else(by_folder).unwrap_or_else(|_: io::Error| path.to_owned())
}

/// Refuses an output that would replace one of the other files of this run.
pub fn check_not_an_input<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let file = |path: &Path| (!is_standard_stream(path)).then(|| resolved(path));
    let target = file(output);
    if target.is_some() && inputs.into_iter().any(|input| file(input) == target) {
        let error = Diagnostic::new("output-is-input", "the output would replace a file that this run reads or writes");
        bail!(error.in_file(output).help("give the output another name"));
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
