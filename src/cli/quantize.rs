//! The flags for quantizing, and what is said about the result.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use regex_lite::Regex;

use super::say;
use crate::diagnostic::{Diagnostic, Printable, counted, join, quoted_list};
use crate::import::Source;
use crate::quantize::{Mode, Options, Outcome, Samples};
use crate::tensor::DType;
use crate::verify::Check;

#[derive(Clone, Copy, ValueEnum)]
enum IoType {
    Int8,
    Uint8,
}

#[derive(Clone, Copy, ValueEnum)]
enum InputType {
    Float,
    Int8,
    Uint8,
}

fn parse_range(text: &str) -> Result<[f32; 2], &'static str> {
    let bounds = text.split_once(',').and_then(|(low, high)| Some([low.parse().ok()?, high.parse().ok()?]));
    bounds
        .filter(|&[low, high]: &[f32; 2]| low < high && (high - low).is_finite())
        .ok_or("give two numbers, the lesser first, as in -1,1")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Quantizing")]
pub struct QuantizeArgs {
    /// Store weights, and with int8 or int16 also activations, in fewer bits
    #[arg(long, value_name = "MODE")]
    quantize: Option<Mode>,
    /// Samples to take ranges from: an .npz or .npy file, or a folder of them. The first axis of each array counts the samples
    /// [default: the ranges of the graph's FakeQuant nodes]
    #[arg(long, value_name = "FILE.npz", requires = "quantize")]
    calibration: Option<PathBuf>,
    /// Make float inputs and outputs integers, and refuse any operator that would stay float
    #[arg(long, value_name = "TYPE", requires = "quantize")]
    io_type: Option<IoType>,
    /// The same for the inputs alone
    #[arg(long, value_name = "TYPE", requires = "quantize")]
    input_type: Option<InputType>,
    /// The real range of an input, in place of a calibrated one. Repeat it for each input, in order
    #[arg(long, value_name = "MIN,MAX", requires = "quantize", value_parser = parse_range, allow_hyphen_values = true)]
    input_range: Vec<[f32; 2]>,
    /// The range of each tensor that has no other
    #[arg(long, value_name = "MIN,MAX", requires = "quantize", value_parser = parse_range, allow_hyphen_values = true)]
    default_range: Option<[f32; 2]>,
    /// Leave in float each operator whose node or output has a name that matches
    #[arg(long, value_name = "REGEX", requires = "quantize")]
    keep_float: Option<Regex>,
}

impl QuantizeArgs {
    pub fn options(&self) -> Result<Option<Options>> {
        let Some(mode) = self.quantize else { return Ok(None) };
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
            keep_float: self.keep_float.clone(),
            mode,
        }))
    }
}

/// The files that calibrating reads.
pub fn files(options: Option<&Options>) -> &[PathBuf] {
    options.and_then(|options| options.calibration.as_ref()).map_or(&[], Samples::files)
}

/// Ranges go by position, so one for an input that cannot use it is no error.
pub fn warn_of_idle_ranges(options: Option<&Options>, source: &Source) {
    let given = options.map_or(0, |options| options.input_ranges.len());
    for signature in &source.signatures {
        let ranged = signature.inputs.iter().zip(&signature.graph.inputs).take(given);
        for (port, ty) in ranged.filter(|(_, ty)| ty.dtype != DType::F32) {
            say(format!("warning: --input-range has no effect on `{}`, which is {}", Printable(&port.name), ty.dtype));
        }
    }
}

fn name(mode: Mode) -> String {
    format!("{mode:?}").to_lowercase()
}

pub fn summary(outcome: &Outcome) -> Vec<String> {
    const NAMES_SHOWN: usize = 3;
    let ranges = match outcome.sample_count {
        0 => String::new(),
        count => format!(", with ranges from {}", counted(count, "sample")),
    };
    let floats = outcome.floats.iter().map(|((reason, operator), nodes)| {
        let (names, more) =
            (quoted_list(nodes.iter().take(NAMES_SHOWN)), if nodes.len() > NAMES_SHOWN { ", ..." } else { "" });
        format!("  stays float: {} {operator} ({names}{more}): {}", nodes.len(), reason.text())
    });
    [format!("quantized to {}{ranges}", name(outcome.mode))].into_iter().chain(floats).collect()
}

/// Adds the layers that lose most to the error about a quantized file that collapses, or gives back another error.
pub fn explain_collapse(error: Diagnostic, check: &Check) -> Diagnostic {
    let losses = check.largest_losses();
    if losses.is_empty() {
        return error;
    }
    let listed = losses
        .iter()
        .take(3)
        .map(|(layer, loss)| format!("`{}` ({}, {:.1}%)", layer.tensor, layer.operator, 100.0 * loss));
    error
        .note(format!("the layers that lose most are {}", join(listed, ", ")))
        .help("spare those with --keep-float REGEX, quantize to a wider type, or accept the loss with --tolerance")
}
