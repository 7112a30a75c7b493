//! `tf2lite dump`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::args::{ModelArgs, say_notes};
use super::outputs;
use super::target::TargetArgs;
use super::{Status, print, say};
use crate::converter::{Converter, Devices, Options, Quantizing};
use crate::diagnostic::Diagnostic;
use crate::dump::{Dump, dot};
use crate::progress::Progress;
use crate::tensor::files::{self, PendingFile, check_not_an_input};
use crate::tflite;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Dot,
}

#[derive(clap::Args)]
#[command(mut_arg("model", ModelArgs::or_converted))]
#[command(after_help = "Examples:
  tf2lite dump model.tflite -o model.golden
  tf2lite dump model.tflite --format dot | dot -Tsvg > model.svg")]
pub struct Args {
    /// Text for golden files, or a drawing for Graphviz
    #[arg(long, default_value = "text")]
    format: Format,
    /// Where to write [default: -, which is standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: TargetArgs,
    #[command(flatten)]
    quantizing: Quantizing,
}

pub fn run(args: Args) -> Result<Status> {
    let output = args.output.as_deref().filter(|output| !files::is_standard_stream(output));
    let pending = output.map(PendingFile::create).transpose()?;
    let path = &args.model.model;
    // A model is converted and read back, so that its dump is that of its file.
    let (bytes, read) = if args.model.is_converted()? {
        let error = Diagnostic::new("bad-flag", "--quantize does not apply to a .tflite file").in_file(path);
        ensure!(args.quantizing.quantize.is_none(), error.help("give it when converting"));
        let error = Diagnostic::new("bad-flag", "--target does not apply to a .tflite file").in_file(path);
        ensure!(
            args.device.target == Default::default(),
            error.help("give it when converting, or to `tf2lite inspect`")
        );
        (files::map(path)?, vec![path.clone()])
    } else {
        let progress = Progress::on_terminal();
        let file = PendingFile::scratch()?;
        let options = Options {
            reading: args.model.reading.clone(),
            target: args.device.target,
            quantizing: args.quantizing.clone(),
            verify: Some(Devices::None),
            ..Options::default()
        };
        let converter = Converter::new(path, options);
        let mut job = converter.read(args.output.as_deref(), &progress)?;
        say_notes(&job.source);
        let report = job.run(&file, &progress)?;
        drop(progress);
        report.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        (file.contents()?, job.files())
    };
    let wanted = &args.model.reading.signature;
    let text = match args.format {
        Format::Text => Dump::of(&bytes, wanted).map(Dump::into_text),
        Format::Dot => tflite::read_part(&bytes, wanted).map(|(model, _)| dot(&model)),
    };
    let text = text.map_err(|error| tflite::blame(error, path))?;
    if let Some((output, pending)) = output.zip(pending) {
        check_not_an_input(output, &read)?;
        pending.write_text(&text)?;
        outputs::keep([pending])?;
    } else {
        files::check_inputs()?;
        print(&text)?;
    }
    Ok(Status::Success)
}
