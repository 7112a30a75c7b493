//! The options for quantizing.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use regex_lite::Regex;

use crate::diagnostic::{Diagnostic, Printable};
use crate::import::Source;
use crate::quantize::{Mode, Options, Samples};
use crate::tensor::DType;

/// The integers that a quantized model takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum IoType {
    Int8,
    Uint8,
}

/// What a quantized model takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum InputType {
    Float,
    Int8,
    Uint8,
}

fn parse_range(text: &str) -> Result<[f32; 2], &'static str> {
    let bounds = text.split_once(',').and_then(|(low, high)| Some([low.parse().ok()?, high.parse().ok()?]));
    bounds.filter(is_range).ok_or(GIVE_RANGE)
}

const GIVE_RANGE: &str = "give two numbers, the lesser first, as in -1,1";

fn is_range(&[low, high]: &[f32; 2]) -> bool {
    low < high && (high - low).is_finite()
}

/// Whether a model is quantized, and how. All else needs `quantize`.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[non_exhaustive]
#[command(about = None, long_about = None, next_help_heading = "Quantizing")]
pub struct Quantizing {
    /// Store weights, and with int8 or int16 also activations, in fewer bits
    #[arg(long, value_name = "MODE")]
    pub quantize: Option<Mode>,
    /// Samples to take ranges from: an .npz or .npy file, or a folder of them. The first axis of each array counts the samples
    /// [default: the ranges of the graph's FakeQuant nodes]
    #[arg(long, value_name = "FILE.npz", requires = "quantize")]
    pub calibration: Option<PathBuf>,
    /// Make float inputs and outputs integers, and refuse any operator that would stay float
    #[arg(long, value_name = "TYPE", requires = "quantize")]
    pub io_type: Option<IoType>,
    /// The same for the inputs alone
    #[arg(long, value_name = "TYPE", requires = "quantize")]
    pub input_type: Option<InputType>,
    /// The real range of an input, in place of a calibrated one. Repeat it for each input, in order
    #[arg(long, value_name = "MIN,MAX", requires = "quantize", value_parser = parse_range, allow_hyphen_values = true)]
    pub input_range: Vec<[f32; 2]>,
    /// The range of each tensor that has no other
    #[arg(long, value_name = "MIN,MAX", requires = "quantize", value_parser = parse_range, allow_hyphen_values = true)]
    pub default_range: Option<[f32; 2]>,
    /// Leave in float each operator whose node or output has a name that matches
    #[arg(long, value_name = "REGEX", requires = "quantize")]
    pub keep_float: Option<String>,
}

impl Quantizing {
    pub(crate) fn options(&self) -> Result<Option<Options>> {
        let Some(mode) = self.quantize else {
            ensure!(
                *self == Self::default(),
                Diagnostic::new("bad-flag", "the options for quantizing need --quantize")
            );
            return Ok(None);
        };
        let are_ranges = self.input_range.iter().chain(&self.default_range).all(is_range);
        ensure!(are_ranges, Diagnostic::new("bad-flag", "a range is empty or not finite").help(GIVE_RANGE));
        let keep_float = self.keep_float.as_deref().map(Regex::new).transpose();
        let keep_float = keep_float.map_err(|error| Diagnostic::new("bad-flag", format!("--keep-float: {error}")))?;
        let needs = |flag: &str, modes: &str| {
            let error = Diagnostic::new("bad-flag", format!("{flag} has no effect with --quantize {}", name(mode)));
            error.help(format!("leave it out, or use --quantize {modes}"))
        };
        ensure!(self.calibration.is_none() || mode.integers().is_some(), needs("--calibration", "int8 or int16"));
        ensure!(self.io_type.is_none() || mode == Mode::Int8, needs("--io-type", "int8"));
        ensure!(self.input_type.is_none() || mode == Mode::Int8, needs("--input-type", "int8"));
        let has_ranges = !self.input_range.is_empty() || self.default_range.is_some();
        ensure!(!has_ranges || mode.integers().is_some(), needs("a range", "int8 or int16"));
        let io_type = self.io_type.map(|io_type| if matches!(io_type, IoType::Int8) { DType::I8 } else { DType::U8 });
        Ok(Some(Options {
            calibration: self.calibration.as_deref().map(Samples::open).transpose()?,
            input_type: self.input_type.map_or(io_type, |given| match given {
                InputType::Float => None,
                InputType::Int8 => Some(DType::I8),
                InputType::Uint8 => Some(DType::U8),
            }),
            input_ranges: self.input_range.clone(),
            default_range: self.default_range,
            output_type: io_type,
            keep_float,
            mode,
        }))
    }
}

/// Ranges go by position, so one for an input that cannot use it is no error.
pub fn idle_ranges(options: Option<&Options>, source: &Source) -> Vec<String> {
    let given = options.map_or(0, |options| options.input_ranges.len());
    let ranged = source.signatures.iter().flat_map(|own| own.inputs.iter().zip(&own.graph.inputs).take(given));
    let idle = ranged.filter(|(_, ty)| ty.dtype != DType::F32);
    idle.map(|(port, ty)| format!("--input-range has no effect on `{}`, which is {}", Printable(&port.name), ty.dtype))
        .collect()
}

pub fn name(mode: Mode) -> String {
    format!("{mode:?}").to_lowercase()
}
