//! `tf2lite convert`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::args::ModelArgs;
use super::checking::{CheckArgs, Devices, blame_data};
use super::outputs::{self, check_not_an_input};
use super::quantize::{self, QuantizeArgs};
use super::target::{self, TargetArgs};
use super::{Status, depfile, diff, print, say, summary};
use crate::diagnostic::Diagnostic;
use crate::progress::Progress;
use crate::tensor::files::{self, PendingFile};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tf2lite convert saved_model -o model.tflite
  tf2lite convert frozen.pb --inputs image --outputs scores --shape image=1,224,224,3
  tf2lite convert saved_model -o model.tflite --depfile model.d --quiet
  tf2lite convert saved_model -o model.golden --check")]
pub struct Args {
    /// Where to write, or - for standard output [default: MODEL's name with .tflite, in the current folder]
    #[arg(short, long, value_name = "OUT.tflite")]
    output: Option<PathBuf>,
    /// Write nothing; exit 1 with a diff if OUT, a .tflite file or a dump, would change
    #[arg(long, conflicts_with = "depfile")]
    check: bool,
    /// Also list every file that was read, as a rule for make or ninja
    #[arg(long, value_name = "FILE.d")]
    depfile: Option<PathBuf>,
    /// Print nothing on success
    #[arg(short, long)]
    quiet: bool,
    /// Show how long each stage took
    #[arg(long)]
    timings: bool,
    /// Where to run the result before keeping it [default: cpu]
    #[arg(long, value_name = "DEVICE", help_heading = "Verifying")]
    verify: Option<Devices>,
    #[command(flatten)]
    checking: CheckArgs,
    #[command(flatten)]
    quantizing: QuantizeArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: TargetArgs,
}

/// A SavedModel is named by its folder, whose name may hold dots.
fn default_output(model: &Path) -> PathBuf {
    let model = if files::is_standard_stream(model) { Path::new("stdin") } else { model };
    let model =
        if model.file_name().is_some() { std::path::absolute(model) } else { model.canonicalize() }.unwrap_or_default();
    let ends_in = |path: &Path, kind: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(kind));
    let is_archive = ["zip", "tar", "tgz"].iter().any(|kind| ends_in(&model, kind));
    let name = match model.file_stem() {
        _ if model.is_dir() => model.file_name(),
        Some(stem) if ends_in(stem.as_ref(), "tar") => Path::new(stem).file_stem(),
        Some(stem) if stem == "saved_model" && !is_archive => model.parent().and_then(Path::file_name),
        stem => stem,
    };
    PathBuf::from(name.unwrap_or("model".as_ref())).with_added_extension("tflite")
}

/// Where the converted file is written, and the depfile.
fn open_outputs(args: &Args, output: &Path) -> Result<(PendingFile, Option<PendingFile>)> {
    let needs_a_file = |flag: &str| {
        Diagnostic::new("bad-flag", format!("{flag} does not apply to standard output")).help("give -o a file")
    };
    if args.check && files::is_standard_stream(output) {
        bail!(needs_a_file("--check"));
    }
    let file = if args.check { PendingFile::scratch() } else { outputs::binary(output) }?;
    if args.depfile.is_some() && file.is_for_standard_output() {
        bail!(needs_a_file("--depfile"));
    }
    Ok((file, args.depfile.as_deref().map(PendingFile::create).transpose()?))
}

pub fn run(args: Args) -> Result<Status> {
    let output = args.output.clone().unwrap_or_else(|| default_output(&args.model.model));
    let (file, depfile) = open_outputs(&args, &output)?;
    let is_stdout_taken = depfile.iter().chain([&file]).any(PendingFile::is_for_standard_output);
    let progress = if args.quiet { Progress::default() } else { Progress::on_terminal() };
    let mut checking = args.checking.options(args.verify.unwrap_or(Devices::Cpu))?;
    let quantizing = args.quantizing.options()?;
    let source = progress.stage("reading", || args.model.load_for(Some(&output)))?;
    checking.data = args.checking.data_for(&source)?;
    let samples = quantize::files(quantizing.as_ref());
    let read: Vec<PathBuf> = source.files.iter().chain(&args.checking.data).chain(samples).cloned().collect();
    let written: Vec<&PathBuf> = [&output].into_iter().chain(&args.depfile).chain(&args.checking.report).collect();
    for (at, path) in written.iter().enumerate() {
        check_not_an_input(path, read.iter().chain(written[..at].iter().copied()))?;
    }
    if let Some(depfile) = &depfile {
        depfile.write_text(&depfile::text(&output, &read)?)?;
    }

    let conversion = crate::convert(&source, &file, args.device.target, quantizing.as_ref(), checking, &progress)
        .map_err(|error| args.model.blame(blame_data(error, args.checking.data.as_deref())))?;
    let timings = progress.finish();
    files::check_inputs()?;
    quantize::warn_of_idle_ranges(quantizing.as_ref(), &source);
    args.checking.report(&output, &conversion.checks, &source)?;
    let required = args.verify.is_some() || args.checking.data.is_some();
    if summary::judge(&conversion.checks, &args.model.model, required)? == Status::Differs {
        say(format!("\n{} was not written", output.display()));
        return Ok(Status::Differs);
    }
    let status = if args.check {
        diff::check(&output, &file.contents()?)?
    } else {
        // The depfile goes first, so that no output is ever newer than its list of inputs.
        outputs::keep(depfile.into_iter().chain([file]))?;
        Status::Success
    };

    if args.quiet || status == Status::Differs {
        summary::unverified(&conversion.checks).for_each(say);
    } else if args.check {
        print(&format!("{} is up to date\n{}", output.display(), summary::checks(&conversion.checks)))?;
    } else {
        let text = summary::conversion(&conversion, &output, source.narrows_float64)
            + &summary::lines(target::summary(&conversion.model, args.device.target));
        if is_stdout_taken { say(text.trim_end()) } else { print(&text)? }
    }
    if args.timings {
        timings.iter().for_each(|(stage, time)| say(format!("{stage:>10} {:9.1} ms", time.as_secs_f64() * 1e3)));
    }
    // The process is about to end, which frees these faster than dropping them does.
    std::mem::forget((source, conversion));
    Ok(status)
}
