//! The front door: a converter, its options and its report. What a verdict means is decided here.

mod error;
pub(crate) mod pipeline;
mod quantizing;
mod reading;
pub(crate) mod summary;
mod verifying;

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use error::judge;
pub use error::{Error, ErrorKind};
use pipeline::Conversion;
pub use quantizing::{InputType, IoType, Quantizing};
pub use reading::Reading;
pub(crate) use reading::blame;
pub(crate) use verifying::blame_data;
pub use verifying::{Devices, Verifying};

use crate::import::Source;
use crate::progress::Progress;
use crate::quantize;
use crate::runtimes::{Device, Target};
use crate::tensor::files::{self, PendingFile};
use crate::verify::{self, Check, Verdict};

/// How to convert. Each field, here and in the groups, is the flag of `tf2lite convert` that has its name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which part of the model is read.
    pub reading: Reading,
    /// The device that will run the file.
    pub target: Device,
    /// Whether and how it is quantized.
    pub quantizing: Quantizing,
    /// Where to run the result. `None` is the CPU, and lets a result pass that could not be verified.
    pub verify: Option<Devices>,
    /// What it is run on, and how close it must come.
    pub verifying: Verifying,
}

/// What a conversion made and found. It displays as the summary that `tf2lite convert` prints.
#[derive(Clone, Debug)]
pub struct Report {
    /// Of the file, in bytes.
    pub size: u64,
    /// One for each signature and device.
    pub checks: Vec<Check>,
    /// Options that had less effect than they asked for.
    pub warnings: Vec<String>,
    summary: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary)
    }
}

impl From<Conversion> for Report {
    fn from(conversion: Conversion) -> Self {
        let summary = summary::conversion(&conversion);
        Self { size: conversion.size, checks: conversion.checks, warnings: conversion.warnings, summary }
    }
}

impl Report {
    /// Whether there were checks, and each ended as verified.
    pub fn is_verified(&self) -> bool {
        !self.checks.is_empty() && self.checks.iter().all(|check| matches!(check.verdict, Verdict::Verified { .. }))
    }
}

/// Converts one model: a GraphDef or MetaGraphDef, or a SavedModel's folder or archive.
#[derive(Clone, Debug)]
pub struct Converter {
    model: PathBuf,
    options: Options,
}

impl Converter {
    /// Nothing is read until a result is asked for. `-` is standard input.
    pub fn new(model: impl Into<PathBuf>, options: Options) -> Self {
        Self { model: model.into(), options }
    }

    /// Writes the converted file. After an error, an earlier file at `output` is as it was. `-` is standard output.
    pub fn write(&self, output: impl AsRef<Path>) -> Result<Report, Error> {
        let file = PendingFile::create(output.as_ref()).map_err(Error::refused)?;
        let report = self.fill(&file, Some(output.as_ref()))?;
        file.keep().map_err(Error::refused)?;
        Ok(report)
    }

    /// Gives the converted file's contents.
    pub fn to_bytes(&self) -> Result<(Vec<u8>, Report), Error> {
        let file = PendingFile::scratch().map_err(Error::refused)?;
        let report = self.fill(&file, None)?;
        Ok((file.contents().map_err(Error::refused)?.to_vec(), report))
    }

    fn fill(&self, file: &PendingFile, output: Option<&Path>) -> Result<Report, Error> {
        let progress = Progress::default();
        let mut job = self.read(output, &progress).map_err(Error::refused)?;
        output.map_or(Ok(()), |output| files::check_not_an_input(output, &job.files())).map_err(Error::refused)?;
        let report = Report::from(job.run(file, &progress).map_err(Error::refused)?);
        match self.judge(&report.checks) {
            Ok(()) => Ok(report),
            Err(error) => Err(error.with_report(report)),
        }
    }

    /// The first step, after which the files that the conversion rests on are known.
    pub(crate) fn read(&self, output: Option<&Path>, progress: &Progress) -> anyhow::Result<Job<'_>> {
        let Options { reading, quantizing, verify, verifying, .. } = &self.options;
        let mut checking = verifying.options(verify.unwrap_or(Devices::Cpu))?;
        let quantizing = quantizing.options()?;
        let source = progress.stage("reading", || reading.load(&self.model, output))?;
        checking.data = verifying.data_for(&source)?;
        Ok(Job { converter: self, source, quantizing, checking })
    }

    /// The last step. A check that was asked for by name, or given data, must have been made.
    pub(crate) fn judge(&self, checks: &[Check]) -> Result<(), Error> {
        judge(checks, &self.model, self.options.verify.is_some() || self.options.verifying.data.is_some())
    }
}

/// A conversion whose model has been read.
pub(crate) struct Job<'a> {
    converter: &'a Converter,
    pub source: Source,
    quantizing: Option<quantize::Options>,
    checking: verify::Options,
}

impl Job<'_> {
    /// Every file that it reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let samples = self.quantizing.iter().flat_map(|options| &options.calibration).flat_map(|own| own.files());
        self.source.files.iter().chain(&self.converter.options.verifying.data).chain(samples).cloned().collect()
    }

    pub fn run(&mut self, file: &PendingFile, progress: &Progress) -> anyhow::Result<Conversion> {
        let Converter { model, options } = self.converter;
        let checking = std::mem::take(&mut self.checking);
        pipeline::convert(&self.source, file, Target::of(options.target), self.quantizing.as_ref(), checking, progress)
            .map_err(|error| blame(blame_data(error, options.verifying.data.as_deref()), model))
    }
}
