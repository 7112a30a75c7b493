//! `--depfile`: the files that a conversion read, as a rule that make and ninja both understand.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::diagnostic::{Diagnostic, join};

/// Each input also gets an empty rule, so that make goes on when a later export no longer has it.
pub fn text(output: &Path, inputs: &[PathBuf]) -> Result<String> {
    let inputs = inputs.iter().map(|input| escaped(input)).collect::<Result<indexmap::IndexSet<_>>>()?;
    let needs = join(inputs.iter().map(|input| format!(" \\\n  {input}")), "");
    Ok(format!("{}:{needs}\n{}", escaped(output)?, join(inputs.iter().map(|input| format!("\n{input}:\n")), "")))
}

fn escaped(path: &Path) -> Result<String> {
    let name = path.to_str().map(|name| name.replace(std::path::MAIN_SEPARATOR, "/"));
    // These have a meaning in a rule, and no escape that both tools read.
    let is_syntax = |c: char| c.is_control() || "\\;=|%*?".contains(c);
    let Some(name) = name.filter(|name| !name.contains(is_syntax) && !name.ends_with([')', '&', ':'])) else {
        let error = Diagnostic::new("bad-depfile", "a depfile cannot hold this file's name").in_file(path);
        let error =
            error.note("make gives a meaning to \\ ; = | % * ? and control characters, and to a final ) & or :");
        bail!(error.help("rename it, or reach it through a symbolic link"));
    };
    let name = name.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#");
    // On Windows a colon follows a drive's letter, and is understood as it is.
    Ok(if cfg!(windows) { name } else { name.replace(':', "\\:") })
}
