//! Arguments that several subcommands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::report;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::import::{self, Fallbacks, Selection, Source};
use crate::legalize::OpCatalog;
use crate::runtime::{Device, Precision};
use crate::tensor::{files, npz};
use crate::verify;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the model")]
pub struct ModelArgs {
    /// A GraphDef or MetaGraphDef (binary or text), or a SavedModel's folder, saved_model.pb or .zip
    #[arg(help_heading = None::<&str>)]
    pub model: PathBuf,
    /// Only this signature; may be repeated [default: all]
    #[arg(long, value_name = "KEY")]
    pub signature: Vec<String>,
    /// The tags of the MetaGraph [default: the only one, else `serve`]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub tags: Option<Vec<String>>,
    /// The tensors at which the graph starts [default: its placeholders]
    #[arg(long, value_name = "A,B:1", value_delimiter = ',')]
    pub inputs: Vec<String>,
    /// The tensors at which the graph ends [default: found from the graph]
    #[arg(long, value_name = "C,D", value_delimiter = ',')]
    pub outputs: Vec<String>,
    /// An input's shape; may be repeated. -1 leaves a dimension open, and `NAME=` is a scalar
    #[arg(long, value_name = "NAME=1,224,224,3", value_parser = parse_shape)]
    pub shape: Vec<(String, Vec<i64>)>,
    /// The checkpoint that holds a GraphDef's variables
    #[arg(long, value_name = "PREFIX")]
    pub checkpoint: Option<PathBuf>,
    /// Write an op that has no builtin form as a custom operator, whose kernel the app supplies
    #[arg(long)]
    pub allow_custom_ops: bool,
    /// Write an op that has no builtin form as a Flex operator, which needs TensorFlow's kernels in the app
    #[arg(long)]
    pub allow_select_tf_ops: bool,
}

fn parse_shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("write it as NAME=1,224,224,3")?;
    let size = |size: &str| {
        let parsed = size.trim().parse::<i32>().ok().filter(|&size| size >= -1).map(i64::from);
        parsed.ok_or_else(|| format!("`{size}` is not a size; give a whole number, or -1 to leave it open"))
    };
    Ok((name.into(), sizes.split_terminator(',').map(size).collect::<Result<_, _>>()?))
}

impl ModelArgs {
    /// Describes MODEL for a subcommand that also reads converted files.
    pub fn or_converted(model: clap::Arg) -> clap::Arg {
        model.help("A TensorFlow model in any form that `convert` reads, or a .tflite file")
    }

    /// Whether MODEL is a `.tflite` file, to which most of these flags do not apply.
    pub fn is_converted(&self) -> Result<bool> {
        let Self { model, tags, inputs, outputs, shape, checkpoint, .. } = self;
        let is_converted = model.is_file() && import::tflite::is_tflite(&files::map(model)?);
        if is_converted && (tags.is_some() || checkpoint.is_some() || inputs.len() + outputs.len() + shape.len() > 0) {
            let message = "--tags, --inputs, --outputs, --shape and --checkpoint do not apply to a .tflite file";
            bail!(Diagnostic::new("bad-flag", message).in_file(model).help("give them when converting"));
        }
        Ok(is_converted)
    }

    pub fn selection(&self) -> Selection {
        Selection {
            signatures: self.signature.clone(),
            tags: self.tags.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            shapes: self.shape.clone(),
            checkpoint: self.checkpoint.clone(),
            fallbacks: Fallbacks { custom: self.allow_custom_ops, flex: self.allow_select_tf_ops },
            skips_checksums: false,
        }
    }

    pub fn load(&self) -> Result<Source> {
        import::load(&self.model, &self.selection(), &OpCatalog).map_err(|error| self.blame(error))
    }

    /// Names the model in each error that names no file.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        Diagnostics::from_error("bad-model", error).in_file(&self.model).into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Devices {
    Cpu,
    Gpu,
    All,
    None,
}

impl Devices {
    pub fn list(self, precision: Precision) -> Vec<Device> {
        match self {
            Self::Cpu => vec![Device::Cpu],
            Self::Gpu => vec![Device::Gpu(precision)],
            Self::All => vec![Device::Cpu, Device::Gpu(precision)],
            Self::None => Vec::new(),
        }
    }

    /// Parses one of `names`.
    pub fn among(names: &[&'static str]) -> impl clap::builder::TypedValueParser<Value = Self> + use<> {
        use clap::builder::TypedValueParser;
        clap::builder::PossibleValuesParser::new(names.to_vec()).try_map(|name| Self::from_str(&name, false))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Verifying")]
pub struct CheckArgs {
    /// Real inputs to verify on, as arrays named like the inputs [default: made to suit the graph]
    #[arg(long, value_name = "FILE.npz")]
    pub data: Option<PathBuf>,
    /// The error allowed, as a share of an output's largest magnitude [default: 1e-4 for float32]
    #[arg(long, value_name = "X", value_parser = parse_tolerance)]
    pub tolerance: Option<f64>,
    /// The arithmetic of the GPU
    #[arg(long, default_value = "f32")]
    pub precision: Precision,
    /// Write the result, with the error layer by layer, as JSON or as one HTML page
    #[arg(long, value_name = "FILE.json|FILE.html", value_parser = report::parse_path)]
    pub report: Option<PathBuf>,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share: &f64| share.is_finite() && *share >= 0.0)
        .ok_or("give a number from 0 up, such as 1e-3")
}

impl CheckArgs {
    pub fn options(&self, devices: Devices) -> Result<verify::Options> {
        if self.precision == Precision::F16 && matches!(devices, Devices::Cpu | Devices::None) {
            bail!(
                Diagnostic::new("bad-flag", "--precision f16 applies to the GPU alone")
                    .help("verify on `gpu` or `all`")
            );
        }
        if devices == Devices::None && (self.data.is_some() || self.tolerance.is_some() || self.report.is_some()) {
            let error =
                Diagnostic::new("bad-flag", "--data, --tolerance and --report have no effect with --verify none");
            bail!(error.help("leave out one or the other"));
        }
        let data = self.data.as_deref().map(npz::read).transpose()?;
        Ok(verify::Options {
            devices: devices.list(self.precision),
            data,
            tolerance: self.tolerance,
            layers: self.report.is_some(),
            ..Default::default()
        })
    }

    /// Writes the report on `file`, if one was asked for.
    pub fn report(&self, file: &Path, checks: &[verify::Check], source: &Source) -> Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        check_not_an_input(path, source.files.iter().chain(&self.data).chain([&file.to_owned()]))?;
        report::write(path, file, checks)
    }
}

/// Names the data file in an error about its arrays.
pub fn blame_data(error: anyhow::Error, data: Option<&Path>) -> anyhow::Error {
    match (error.downcast_ref::<Diagnostic>(), data) {
        (Some(fault), Some(data)) if fault.code == "bad-data" => fault.clone().in_file(data).into(),
        _ => error,
    }
}

/// Refuses an output that would replace one of the other files of this run.
pub fn check_not_an_input<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let target = files::resolved(output);
    if inputs.into_iter().any(|input| files::resolved(input) == target) {
        let error = Diagnostic::new("output-is-input", "the output would replace a file that this run reads or writes");
        bail!(error.in_file(output).help("give the output another name"));
    }
    Ok(())
}
