//! `tf2lite convert`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::args::{CheckArgs, ModelArgs, say_notes};
use super::target::{self, TargetArgs};
use super::{Status, depfile, diff, outputs, print, say, status_of};
use crate::converter::{Converter, Devices, Options, Quantizing, summary};
use crate::diagnostic::{Diagnostic, Printable};
use crate::progress::Progress;
use crate::tensor::files::{self, PendingFile, check_not_an_input};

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
    quantizing: Quantizing,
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
    let options = Options {
        reading: args.model.reading.clone(),
        target: args.device.target,
        quantizing: args.quantizing.clone(),
        verify: args.verify,
        verifying: args.checking.verifying(),
    };
    let converter = Converter::new(&args.model.model, options);
    let mut job = converter.read(Some(&output), &progress)?;
    say_notes(&job.source);
    let read = job.files();
    let written: Vec<&PathBuf> = [&output].into_iter().chain(&args.depfile).chain(&args.checking.report).collect();
    for (at, path) in written.iter().enumerate() {
        check_not_an_input(path, read.iter().chain(written[..at].iter().copied()))?;
    }
    if let Some(depfile) = &depfile {
        depfile.write_text(&depfile::text(&output, &read)?)?;
    }

    let conversion = job.run(&file, &progress)?;
    let timings = progress.finish();
    files::check_inputs()?;
    conversion.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
    args.checking.report(&output, &conversion.checks, &job.source)?;
    if status_of(converter.judge(&conversion.checks))? == Status::Differs {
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
        let text = format!("wrote {}: {}", Printable(&output.to_string_lossy()), summary::conversion(&conversion))
            + &summary::lines(target::summary(&conversion.model, args.device.target));
        if is_stdout_taken { say(text.trim_end()) } else { print(&text)? }
    }
    if args.timings {
        timings.iter().for_each(|(stage, time)| say(format!("{stage:>10} {:9.1} ms", time.as_secs_f64() * 1e3)));
    }
    // The process is about to end, which frees these faster than dropping them does.
    std::mem::forget((job, conversion));
    Ok(status)
}
