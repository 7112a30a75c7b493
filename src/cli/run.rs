//! `tf2lite run`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::args::{ModelArgs, devices_among};
use super::{Status, outputs};
use crate::converter::{Devices, blame_data};
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::engine::Precision;
use crate::ir::Port;
use crate::progress::Progress;
use crate::tensor::files::{self, check_not_an_input};
use crate::tensor::npz::{self, Arrays};
use crate::tensor::{NamedTensors, Tensor};
use crate::tflite;
use crate::verify::Evaluator;

#[derive(clap::Args)]
#[command(mut_arg("model", ModelArgs::or_converted))]
#[command(after_help = "Examples:
  tf2lite run saved_model --data inputs.npz -o expected.npz
  tf2lite run model.tflite --data inputs.npz -o found.npz --device gpu")]
pub struct Args {
    /// The inputs, as arrays named like them, or a .npy for a single input
    #[arg(long, value_name = "IN.npz")]
    data: PathBuf,
    /// Where to write the outputs, or - for standard output
    #[arg(short, long, value_name = "OUT.npz")]
    output: PathBuf,
    /// Where to run a .tflite file
    #[arg(long, default_value = "cpu", value_parser = devices_among(&["cpu", "gpu", "litert"]))]
    device: Devices,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<Status> {
    check_not_an_input(&args.output, [&args.data, &args.model.model])?;
    let file = outputs::binary(&args.output)?;
    let data = Arrays::open(&args.data)?;
    let is_converted = args.model.is_converted()?;
    let results = Progress::on_terminal()
        .stage("running", || if is_converted { run_file(&args, &data) } else { run_source(&args, &data) });
    let results = results.map_err(|error| args.model.blame(blame_data(error, Some(&args.data))))?;
    npz::write_to(&file, &results)?;
    outputs::keep([file])?;
    Ok(Status::Success)
}

/// The position of the one signature to run.
pub fn choose(keys: &[&str], wanted: &[String]) -> Result<usize> {
    let position = |wanted: &str| keys.iter().position(|&key| key == wanted);
    let (found, message) = match wanted {
        [] if keys.len() == 1 => return Ok(0),
        [] => (position("serving_default"), "there are several signatures, and none is the default".into()),
        [key] => (position(key), format!("there is no signature `{key}`")),
        _ => (None, "only one signature can be run at a time".into()),
    };
    let help = format!("choose one of {} with --signature", quoted_list(keys));
    Ok(found.ok_or_else(|| Diagnostic::new("unknown-signature", message).help(help))?)
}

fn named(ports: &[Port], tensors: impl IntoIterator<Item = Tensor>) -> NamedTensors {
    ports.iter().map(|port| port.name.clone()).zip(tensors).collect()
}

fn run_file(args: &Args, data: &Arrays) -> Result<NamedTensors> {
    let file = files::map(&args.model.model)?;
    let model = tflite::load(&args.model.model)?;
    let keys: Vec<&str> = model.signatures.iter().map(|signature| &*signature.key).collect();
    let signature = &model.signatures[choose(&keys, &args.model.reading.signature)?];
    let graph = &signature.graph;
    let inputs = data.for_call(&signature.inputs, graph.inputs.iter().map(|&input| &graph[input].ty))?;
    let mut engine = args.device.list(Precision::F32)[0].engine_for(&file, vec![(&signature.key, graph)])?;
    Ok(named(&signature.outputs, engine.call(graph, &inputs, None)?))
}

fn run_source(args: &Args, data: &Arrays) -> Result<NamedTensors> {
    if args.device != Devices::Cpu {
        bail!(
            Diagnostic::new("bad-flag", "only a .tflite file runs on the GPU or in LiteRT")
                .help("convert the model first")
        );
    }
    let source = args.model.load()?;
    check_not_an_input(&args.output, &source.files)?;
    let keys: Vec<&str> = source.signatures.iter().map(|signature| &*signature.key).collect();
    let signature = &source.signatures[choose(&keys, &args.model.reading.signature)?];
    let inputs = data.for_call(&signature.inputs, &signature.graph.inputs)?;
    let answers = Evaluator::new(&source).call(&signature.graph, &inputs, None)?;
    Ok(named(&signature.outputs, answers.into_iter().map(|answer| answer.tensor)))
}
