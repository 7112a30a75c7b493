//! The arguments that several subcommands share: MODEL with the flags that choose a part of it, and those for checking.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{report, say};
use crate::converter::{Devices, Reading, Verifying, blame};
use crate::diagnostic::Diagnostic;
use crate::import::Source;
use crate::tensor::files::{self, check_not_an_input};
use crate::verify::Check;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A GraphDef or MetaGraphDef (binary or text), or a SavedModel's folder, saved_model.pb, .zip or .tar.gz
    #[arg(help_heading = None::<&str>)]
    pub model: PathBuf,
    #[command(flatten)]
    pub reading: Reading,
}

impl ModelArgs {
    /// Describes MODEL for a subcommand that also reads converted files.
    pub fn or_converted(model: clap::Arg) -> clap::Arg {
        model.help("A TensorFlow model in any form that `convert` reads, or a .tflite file")
    }

    /// Whether MODEL is a `.tflite` file, to which most of these flags do not apply.
    pub fn is_converted(&self) -> Result<bool> {
        let Reading { tags, inputs, outputs, shape, checkpoint, like, .. } = &self.reading;
        let is_converted = !self.model.is_dir() && crate::tflite::is_tflite(&files::map(&self.model)?);
        let chooses_part = tags.is_some() || checkpoint.is_some() || inputs.len() + outputs.len() + shape.len() > 0;
        if is_converted && (chooses_part || like.is_some()) {
            let message =
                "--tags, --inputs, --outputs, --shape, --checkpoint and --like do not apply to a .tflite file";
            bail!(Diagnostic::new("bad-flag", message).in_file(&self.model).help("give them when converting"));
        }
        Ok(is_converted)
    }

    pub fn load(&self) -> Result<Source> {
        self.reading.load(&self.model, None).inspect(say_notes)
    }

    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        blame(error, &self.model)
    }
}

pub fn say_notes(source: &Source) {
    source.notes.iter().for_each(|note| say(format!("note: {note}")));
}

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    verifying: Verifying,
    /// Write the result, with the error layer by layer, as JSON or as one HTML page
    #[arg(long, value_name = "FILE.json|FILE.html", value_parser = report::parse_path, help_heading = "Verifying")]
    pub report: Option<PathBuf>,
}

impl CheckArgs {
    pub fn verifying(&self) -> Verifying {
        Verifying { layers: self.report.is_some(), ..self.verifying.clone() }
    }

    /// Writes the report on `file`, if one was asked for.
    pub fn report(&self, file: &Path, checks: &[Check], source: &Source) -> Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        check_not_an_input(path, source.files.iter().chain(&self.verifying.data).chain([&file.to_owned()]))?;
        report::write(path, file, checks)
    }
}

/// Parses one of `names`.
pub fn devices_among(names: &[&'static str]) -> impl clap::builder::TypedValueParser<Value = Devices> + use<> {
    use clap::ValueEnum;
    use clap::builder::TypedValueParser;
    clap::builder::PossibleValuesParser::new(names.to_vec()).try_map(|name| Devices::from_str(&name, false))
}
