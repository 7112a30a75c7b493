//! `tf2lite verify`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::args::{CheckArgs, ModelArgs, devices_among};
use super::{Status, print, status_of};
use crate::converter::{Devices, blame_data, judge, summary};
use crate::diagnostic::Diagnostic;
use crate::progress::Progress;
use crate::tensor::files;
use crate::tflite;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tf2lite verify saved_model model.tflite
  tf2lite verify saved_model model.tflite --device all --data real.npz --report errors.html")]
pub struct Args {
    /// Print nothing on success
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    model: ModelArgs,
    /// The converted file
    #[arg(value_name = "FILE.tflite", help_heading = None::<&str>)]
    file: PathBuf,
    /// Where to run the file
    #[arg(long, default_value = "cpu", value_parser = devices_among(&["cpu", "gpu", "all", "litert"]), help_heading = "Verifying")]
    device: Devices,
    #[command(flatten)]
    checking: CheckArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let progress = if args.quiet { Progress::default() } else { Progress::on_terminal() };
    let verifying = args.checking.verifying();
    let mut options = verifying.options(args.device)?;
    let source = progress.stage("reading", || args.model.load())?;
    options.file = files::map(&args.file)?;
    let model = progress.stage("reading", || tflite::read(&options.file));
    let model = model.map_err(|error| tflite::blame(error, &args.file))?;
    let is_unnamed = model.signatures.iter().any(|signature| signature.key.is_empty());
    if is_unnamed && !args.model.reading.signature.is_empty() && source.signatures.len() > 1 {
        let error = Diagnostic::new("bad-flag", "the file has no signatures, so it can stand for only one");
        bail!(error.in_file(&args.file).help("give --signature once"));
    }
    options.data = verifying.data_for(&source)?;
    let checks = progress.stage("verifying", || crate::verify::verify(&source, model, &options));
    drop(progress);
    let checks = checks.map_err(|error| blame_data(error, verifying.data.as_deref()))?;
    files::check_inputs()?;
    args.checking.report(&args.file, &checks, &source)?;
    let status = status_of(judge(&checks, &args.file, true))?;
    if !args.quiet {
        print(&summary::checks(&checks))?;
    }
    Ok(status)
}
