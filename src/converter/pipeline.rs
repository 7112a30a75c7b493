//! The steps from TensorFlow's graphs to a checked file.

use anyhow::Result;

use crate::export::{self, fit, guards};
use crate::import::Source;
use crate::ir::Model;
use crate::ir::analysis::Inputs;
use crate::optimize::{Weights, optimize_for};
use crate::progress::Progress;
use crate::runtimes::Target;
use crate::tensor::DType;
use crate::tensor::files::PendingFile;
use crate::{legalize, quantize, tflite, verify};

/// A model that has been written and checked, but not yet judged or kept. It holds the source's mapped files.
pub struct Conversion {
    pub model: Model,
    pub size: u64,
    pub checks: Vec<verify::Check>,
    pub warnings: Vec<String>,
    /// The float types whose arithmetic is done in float32.
    pub widened: Vec<DType>,
    pub narrows_float64: bool,
    pub quantized: Option<quantize::Outcome>,
}

/// Gives graphs that the runtimes take, and the float types whose arithmetic they do in float32.
pub fn translate(
    source: &Source,
    target: &Target,
    quantizing: Option<&quantize::Options>,
    progress: &Progress,
) -> Result<(Model, Vec<DType>)> {
    let is_calibrated = quantizing.is_some_and(|options| options.mode.integers().is_some());
    let inputs = if is_calibrated { Inputs::Calibrated } else { Inputs::Any };
    let weights = if quantizing.is_some() { Weights::Rounded } else { Weights::Kept };

    let model = progress.stage("lowering", || legalize::lower_model(source))?;
    let model = fit::float64::settle(source, model, target)?;
    let model = quantize::keep_trained_ranges(model, quantizing)?;
    let model = progress.stage("optimizing", || model.with_graphs(|graph| optimize_for(graph, target, weights)))?;
    let widened = fit::widened_dtypes(&model.graphs(), target);
    let model = progress.stage("guarding", || model.with_graphs(|graph| guards::guard(graph, target, inputs)))?;
    let model = progress.stage("fitting", || export::prepare(model, target))?;
    Ok((model, widened))
}

/// The float graphs that are held to the strict tolerance before `model` is quantized.
fn unrounded(source: &Source, target: &Target, model: &Model) -> Result<Model> {
    // Trained ranges that are kept round as the runtime does, which breaks ties otherwise than TensorFlow.
    match quantize::has_trained_ranges(model) {
        true => Ok(translate(source, target, None, &Progress::default())?.0),
        false => Ok(model.clone()),
    }
}

/// Writes `file`, and verifies what is read back from it.
pub fn convert(
    source: &Source,
    file: &PendingFile,
    target: &Target,
    quantizing: Option<&quantize::Options>,
    mut checking: verify::Options,
    progress: &Progress,
) -> Result<Conversion> {
    let (mut model, widened) = translate(source, target, quantizing, progress)?;
    let mut quantized = None;
    if let Some(options) = quantizing {
        checking.unrounded = (!checking.devices.is_empty()).then(|| unrounded(source, target, &model)).transpose()?;
        let outcome = progress.stage("quantizing", || quantize::quantize(&mut model, options, target, progress))?;
        model = export::prepare_quantized(model, target)?;
        checking.samples = outcome.samples.clone();
        quantized = Some(outcome);
    }
    export::check(&model, target)?;
    let size = progress.stage("writing", || file.write(|out| tflite::write(&model, out)))?;
    file.start_sync()?;
    let mut checks = Vec::new();
    if !checking.devices.is_empty() {
        checking.file = file.contents()?;
        checks = progress.stage("verifying", || verify::verify(source, tflite::read(&checking.file)?, &checking))?;
    }
    let warnings = super::quantizing::idle_ranges(quantizing, source);
    Ok(Conversion { size, checks, warnings, model, widened, narrows_float64: source.narrows_float64, quantized })
}
