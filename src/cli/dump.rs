//! `tf2lite dump`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use super::args::{ModelArgs, check_not_an_input};
use super::{Status, print};
use crate::dump::{Dump, dot};
use crate::import::tflite;
use crate::progress::Progress;
use crate::tensor::files::{self, PendingFile};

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
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let path = &args.model.model;
    // A model is converted and read back, so that its dump is that of its file.
    let (bytes, read) = if args.model.is_converted()? {
        (files::map(path)?, vec![path.clone()])
    } else {
        let (progress, file) = (Progress::on_terminal(), PendingFile::scratch()?);
        let source = progress.stage("reading", || args.model.load())?;
        let (model, _) = crate::translate(&source, None, &progress).map_err(|error| args.model.blame(error))?;
        file.write(|out| crate::export::write(&model, out))?;
        (file.contents()?, source.files)
    };
    let wanted = &args.model.signature;
    let text = match args.format {
        Format::Text => Dump::of(&bytes, wanted).map(|dump| dump.to_string()),
        Format::Dot => tflite::read_part(&bytes, wanted).map(|(model, _)| dot(&model)),
    };
    let text = text.map_err(|error| tflite::blame(error, path))?;
    match &args.output {
        Some(output) => check_not_an_input(output, &read).and_then(|()| PendingFile::holding(output, &text)?.keep())?,
        None => print(&text)?,
    }
    Ok(Status::Success)
}
