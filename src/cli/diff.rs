//! `tf2lite diff`, and the comparison behind `convert --check`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;

use super::{Status, paint, print, say};
use crate::dump::{Difference, Dump, is_dump};
use crate::tensor::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tf2lite diff old.tflite new.tflite
  tf2lite diff model.golden model.tflite

Exit status: 0 the same, 1 different, 2 anything else.")]
pub struct Args {
    /// A .tflite file or a dump
    #[arg(value_name = "A")]
    old: PathBuf,
    /// A .tflite file or a dump
    #[arg(value_name = "B")]
    new: PathBuf,
    /// Print nothing; the exit status tells
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let difference = Difference::between(Dump::load(&args.old)?, Dump::load(&args.new)?);
    files::check_inputs()?;
    if difference.is_empty() {
        return Ok(Status::Success);
    }
    if !args.quiet {
        show(&difference)?;
    }
    Ok(Status::Differs)
}

fn show(difference: &Difference) -> Result<()> {
    print(&paint::for_stream(&std::io::stdout(), difference.to_string()))
}

/// Holds a fresh conversion against what is stored at `path`: a `.tflite` file byte for byte, or a dump.
pub fn check(path: &Path, fresh: &Bytes) -> Result<Status> {
    let name = path.display();
    if !path.exists() {
        say(format!("{name} does not exist; run without --check to write it"));
        return Ok(Status::Differs);
    }
    let stored = files::map(path)?;
    if stored == fresh {
        return Ok(Status::Success);
    }
    let difference = Difference::between(Dump::load(path)?, Dump::of(fresh, &[])?);
    files::check_inputs()?;
    match (difference.is_empty(), is_dump(&stored)) {
        (true, true) => return Ok(Status::Success),
        (true, false) => print("changed: only the names of inner tensors and variables, or the layout of the file\n")?,
        (false, _) => show(&difference)?,
    }
    let remedy = if is_dump(&stored) { "write it again with `tf2lite dump`" } else { "run without --check" };
    say(format!("{name} is out of date; to accept the change, {remedy}"));
    Ok(Status::Differs)
}
