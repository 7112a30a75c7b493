//! The flags for running and verifying.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::outputs::check_not_an_input;
use super::report;
use crate::diagnostic::Diagnostic;
use crate::engine::{Device, Precision};
use crate::import::Source;
use crate::tensor::NamedTensors;
use crate::tensor::npz::Arrays;
use crate::verify;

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
    /// Real inputs to verify on, as arrays named like the inputs, or a .npy for a single input
    /// [default: made to suit the graph]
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
    /// All but the data, which is read once the model's inputs are known.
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
        Ok(verify::Options {
            devices: devices.list(self.precision),
            tolerance: self.tolerance,
            layers: self.report.is_some(),
            ..Default::default()
        })
    }

    pub fn data_for(&self, source: &Source) -> Result<Option<NamedTensors>> {
        let Some(path) = &self.data else { return Ok(None) };
        let signatures = source.signatures.iter().map(|own| (&own.inputs[..], &own.graph.inputs[..]));
        Arrays::open(path)?.for_signatures(signatures).map(Some).map_err(|error| blame_data(error, Some(path)))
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
