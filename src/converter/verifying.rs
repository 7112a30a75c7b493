//! The options for verifying.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::diagnostic::Diagnostic;
use crate::engine::{Device, Precision};
use crate::import::Source;
use crate::tensor::NamedTensors;
use crate::tensor::npz::Arrays;
use crate::verify;

/// Where a result is run to verify it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Devices {
    Cpu,
    Gpu,
    All,
    Litert,
    None,
}

impl Devices {
    pub(crate) fn list(self, precision: Precision) -> Vec<Device> {
        match self {
            Self::Cpu => vec![Device::Cpu],
            Self::Gpu => vec![Device::Gpu(precision)],
            Self::All => vec![Device::Cpu, Device::Gpu(precision)],
            Self::Litert => vec![Device::LiteRt],
            Self::None => Vec::new(),
        }
    }
}

/// What a result is run on, and how close it must come.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
#[command(about = None, long_about = None, next_help_heading = "Verifying")]
pub struct Verifying {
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
    /// Compare layer by layer even where the outputs agree, as `--report` does
    #[arg(skip)]
    pub layers: bool,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(is_tolerance).ok_or(GIVE_TOLERANCE)
}

const GIVE_TOLERANCE: &str = "give a number from 0 up, such as 1e-3";

fn is_tolerance(share: &f64) -> bool {
    share.is_finite() && *share >= 0.0
}

impl Verifying {
    /// All but the data, which is read once the model's inputs are known.
    pub(crate) fn options(&self, devices: Devices) -> Result<verify::Options> {
        if !self.tolerance.iter().all(is_tolerance) {
            bail!(Diagnostic::new("bad-flag", "the tolerance is negative or not finite").help(GIVE_TOLERANCE));
        }
        if self.precision == Precision::F16 && matches!(devices, Devices::Cpu | Devices::Litert | Devices::None) {
            bail!(
                Diagnostic::new("bad-flag", "--precision f16 applies to the GPU alone")
                    .help("verify on `gpu` or `all`")
            );
        }
        if devices == Devices::None && (self.data.is_some() || self.tolerance.is_some() || self.layers) {
            let error =
                Diagnostic::new("bad-flag", "--data, --tolerance and --report have no effect with --verify none");
            bail!(error.help("leave out one or the other"));
        }
        Ok(verify::Options {
            devices: devices.list(self.precision),
            tolerance: self.tolerance,
            layers: self.layers,
            ..Default::default()
        })
    }

    pub(crate) fn data_for(&self, source: &Source) -> Result<Option<NamedTensors>> {
        let Some(path) = &self.data else { return Ok(None) };
        let signatures = source.signatures.iter().map(|own| (&own.inputs[..], &own.graph.inputs[..]));
        Arrays::open(path)?.for_signatures(signatures).map(Some).map_err(|error| blame_data(error, Some(path)))
    }
}

/// Names the data file in an error about its arrays.
pub fn blame_data(error: anyhow::Error, data: Option<&Path>) -> anyhow::Error {
    match (error.downcast_ref::<Diagnostic>(), data) {
        (Some(fault), Some(data)) if fault.code == "bad-data" => fault.clone().in_file(data).into(),
        _ => error,
    }
}
