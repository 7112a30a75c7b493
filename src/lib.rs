//! Converts TensorFlow GraphDefs and SavedModels to `.tflite`, and checks each result by running it.

pub mod cli;
pub mod diagnostic;
pub mod dump;
pub mod engine;
pub mod export;
pub mod import;
pub mod ir;
pub mod kernels;
pub mod legalize;
pub mod optimize;
pub mod progress;
pub mod quantize;
pub mod rewrite;
pub mod runtimes;
pub mod tensor;
pub mod tflite;
pub mod verify;

use anyhow::Result;

use crate::import::Source;
use crate::progress::Progress;
use crate::runtimes::{Device, Target};
use crate::tensor::files::PendingFile;

/// A converted model that has been written and checked, but not yet kept.
pub struct Conversion {
    pub model: ir::Model,
    pub size: u64,
    /// The float types whose arithmetic is done in float32.
    pub widened: Vec<tensor::DType>,
    pub quantized: Option<quantize::Outcome>,
    pub checks: Vec<verify::Check>,
}

/// From TensorFlow's graphs to ones that the runtimes take. Also gives the float types that had to widen.
pub fn translate(
    source: &Source,
    device: Device,
    quantizing: Option<&quantize::Options>,
    progress: &Progress,
) -> Result<(ir::Model, Vec<tensor::DType>)> {
    let model = progress.stage("lowering", || legalize::lower_model(source))?;
    let target = Target::of(device);
    let model = export::fit::float64::settle(source, model, target)?;
    let model = quantize::keep_trained_ranges(model, quantizing)?;
    let model = progress.stage("optimizing", || model.with_graphs(|graph| optimize::optimize_graph(graph, target)))?;
    let widened = export::fit::widened_dtypes(&model.graphs(), target);
    let is_calibrated = quantizing.is_some_and(|options| options.mode.integers().is_some());
    let inputs = if is_calibrated { ir::analysis::Inputs::Calibrated } else { ir::analysis::Inputs::Any };
    let model =
        progress.stage("guarding", || model.with_graphs(|graph| export::guards::guard(graph, target, inputs)))?;
    Ok((progress.stage("fitting", || export::prepare(model, target))?, widened))
}

/// The whole pipeline after import. What is verified is read back from `file`.
pub fn convert(
    source: &Source,
    file: &PendingFile,
    device: Device,
    quantizing: Option<&quantize::Options>,
    mut checking: verify::Options,
    progress: &Progress,
) -> Result<Conversion> {
    let (mut model, widened) = translate(source, device, quantizing, progress)?;
    let mut quantized = None;
    if let Some(options) = quantizing {
        let outcome =
            progress.stage("quantizing", || quantize::quantize(&mut model, options, Target::of(device), progress))?;
        checking.samples = outcome.samples.clone();
        (model, quantized) = (export::prepare_quantized(model, Target::of(device))?, Some(outcome));
    }
    export::check(&model, Target::of(device))?;
    let size = progress.stage("writing", || file.write(|out| tflite::write(&model, out)))?;
    file.start_sync()?;
    let verify = || verify::verify(source, tflite::read(&file.contents()?)?, &checking);
    let checks = if checking.devices.is_empty() { Vec::new() } else { progress.stage("verifying", verify)? };
    Ok(Conversion { model, size, widened, quantized, checks })
}
