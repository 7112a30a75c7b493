//! `tf2lite inspect`.

use std::cmp::Reverse;

use anyhow::Result;
use indicatif::DecimalBytes;
use rustc_hash::FxHashSet;
use serde_json::{Value as Json, json};

use super::args::ModelArgs;
use super::target::{self, TargetArgs};
use super::{Status, paint, print};
use crate::converter::pipeline;
use crate::converter::summary::lines;
use crate::diagnostic::{Diagnostic, Diagnostics, counted, join};
use crate::import::{self, Outline, OutlinedPort, OutlinedSignature, Selection};
use crate::ir::{Model, Port, Signature, Type, Value};
use crate::legalize::{self, OpCatalog};
use crate::progress::Progress;
use crate::runtimes::{Device, Target};
use crate::tensor::files;
use crate::tflite;

const FORMAT_VERSION: u32 = 1;
const LARGEST_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("model", ModelArgs::or_converted))]
#[command(after_help = "Examples:
  tf2lite inspect saved_model
  tf2lite inspect frozen.pb --shape image=1,224,224,3
  tf2lite inspect model.tflite --json

The exit status is 0 whether or not the model would convert.")]
pub struct Args {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: TargetArgs,
}

struct Findings {
    outline: Outline,
    /// What would stop a conversion. It is `None` for a file that is converted already.
    problems: Option<Vec<Diagnostic>>,
    /// Has no signatures if there are problems.
    converted: Model,
}

pub fn run(args: Args) -> Result<Status> {
    let device = args.device.target;
    let mut found = if args.model.is_converted()? { of_file(&args.model) } else { of_source(&args.model, device) }?;
    files::check_inputs()?;
    found.outline.weights.sort_by_key(|(_, ty)| Reverse(byte_size(ty)));
    print(&if args.json {
        let mut json = as_json(&found);
        if device == Device::Gpu {
            json["pieces"] = target::as_json(&found.converted);
        }
        format!("{json:#}\n")
    } else {
        paint::for_stream(&std::io::stdout(), as_text(&found) + &lines(target::summary(&found.converted, device)))
    })?;
    Ok(Status::Success)
}

fn of_source(args: &ModelArgs, device: Device) -> Result<Findings> {
    let (progress, selection) =
        (Progress::on_terminal(), Selection { skips_checksums: true, ..args.reading.selection()? });
    let outline = progress.stage("reading", || import::outline(&args.model, &selection, &OpCatalog));
    let mut outline = outline.map_err(|error| args.blame(error))?;
    let (converted, problems) = match legalize::load(&args.model, &selection)
        .and_then(|source| Ok(pipeline::translate(&source, Target::of(device), None, &progress)?.0))
    {
        Ok(model) => {
            // Converting works out the types that the file leaves unsaid.
            for converted in &model.signatures {
                let listed = outline.signatures.iter_mut().filter(|listed| listed.key == converted.key);
                listed.for_each(|listed| *listed = outlined(converted));
            }
            (model, Vec::new())
        }
        Err(error) => (Model::default(), Diagnostics::from_error("bad-model", error).in_file(&args.model).0),
    };
    Ok(Findings { outline, problems: Some(problems), converted })
}

fn of_file(args: &ModelArgs) -> Result<Findings> {
    let file = files::map(&args.model)?;
    import::expect_sparse_reads(&file);
    let read = tflite::read_part(&file, &args.reading.signature);
    let model: Model = read.map_err(|error| tflite::blame(error, &args.model))?.0;
    let mut outline = Outline { signatures: model.signatures.iter().map(outlined).collect(), ..Outline::default() };
    let mut seen = FxHashSet::default();
    for graph in model.graphs() {
        for node in graph.nodes() {
            *outline.ops.entry(node.op.name().into()).or_default() += 1;
            for &input in &node.inputs {
                if graph[input].tensor().is_some_and(|own| !own.is_empty() && seen.insert(own.bytes().as_ptr())) {
                    outline.weights.push((join(graph.name(input), ""), graph[input].ty.clone()));
                }
            }
        }
    }
    Ok(Findings { outline, problems: None, converted: model })
}

fn outlined(Signature { key, inputs, outputs, graph }: &Signature) -> OutlinedSignature {
    let port = |(port, &value): (&Port, &Value)| OutlinedPort {
        port: port.clone(),
        dtype: Some(graph[value].dtype),
        sizes: Some(graph[value].sizes()),
    };
    OutlinedSignature {
        key: key.clone(),
        inputs: inputs.iter().zip(&graph.inputs).map(port).collect(),
        outputs: outputs.iter().zip(&graph.outputs).map(port).collect(),
    }
}

fn byte_size(ty: &Type) -> u64 {
    ty.sizes().iter().fold(ty.dtype.width() as u64, |bytes, size| bytes.saturating_mul(size.unsigned_abs()))
}

fn total_size(outline: &Outline) -> u64 {
    outline.weights.iter().map(|(_, ty)| byte_size(ty)).fold(0, u64::saturating_add)
}

fn port_line(side: &str, OutlinedPort { port, dtype, sizes }: &OutlinedPort) -> String {
    let ty = match (dtype, sizes) {
        (Some(dtype), Some(sizes)) => Type::declared(*dtype, sizes).to_string(),
        (Some(dtype), None) => format!("{dtype}, of unknown shape"),
        (None, _) => "of unknown type".into(),
    };
    let tensor = if port.tensor_name == port.name { String::new() } else { format!(" (tensor {})", port.tensor_name) };
    format!("  {side} {}: {ty}{tensor}", port.name)
}

fn as_text(Findings { outline, problems, .. }: &Findings) -> String {
    let mut text: Vec<String> = outline.tag_sets.iter().map(|tags| format!("tags {tags}")).collect();
    for signature in &outline.signatures {
        text.push(if signature.key.is_empty() {
            "no signature".into()
        } else {
            format!("signature {}", signature.key)
        });
        text.extend(signature.inputs.iter().map(|port| port_line("input ", port)));
        text.extend(signature.outputs.iter().map(|port| port_line("output", port)));
    }
    let mut ops: Vec<_> = outline.ops.iter().collect();
    ops.sort_by_key(|(_, count)| Reverse(*count));
    text.extend([
        String::new(),
        counted(outline.ops.values().sum(), if problems.is_some() { "node" } else { "operator" }),
    ]);
    text.extend(ops.iter().map(|(op, count)| format!("{count:>7} {op}")));
    let (size, tensors) = (DecimalBytes(total_size(outline)), counted(outline.weights.len(), "tensor"));
    text.extend([String::new(), format!("{size} of weights in {tensors}")]);
    let weight = |(name, ty): &(String, Type)| format!("{:>11} {name}: {ty}", DecimalBytes(byte_size(ty)).to_string());
    text.extend(outline.weights.iter().take(LARGEST_SHOWN).map(weight));
    let verdict = match problems.as_deref() {
        None => String::new(),
        Some([]) => "\nnothing would stop a conversion\n".into(),
        Some(all) => format!("\n{} would stop a conversion:\n\n{}\n", counted(all.len(), "problem"), join(all, "\n\n")),
    };
    lines(text) + &verdict
}

fn as_json(Findings { outline, problems, .. }: &Findings) -> Json {
    let port = |OutlinedPort { port, dtype, sizes }: &OutlinedPort| json!({ "name": port.name, "tensor": port.tensor_name, "dtype": dtype.map(|dtype| dtype.name()), "shape": sizes });
    let signature = |OutlinedSignature { key, inputs, outputs }: &OutlinedSignature| {
        let [inputs, outputs] = [inputs, outputs].map(|ports| Json::from_iter(ports.iter().map(port)));
        json!({ "key": key, "inputs": inputs, "outputs": outputs })
    };
    let weight = |(name, ty): &(String, Type)| json!({ "name": name, "dtype": ty.dtype.name(), "shape": ty.sizes(), "bytes": byte_size(ty) });
    let problem = |Diagnostic { code, message, file, node, notes, help, .. }: &Diagnostic| json!({ "code": code, "message": message, "file": file, "node": node, "notes": notes, "help": help });
    json!({
        "version": FORMAT_VERSION,
        "tags": Json::from_iter(outline.tag_sets.iter().map(|tags| Json::from_iter(tags.split_terminator(',')))),
        "signatures": Json::from_iter(outline.signatures.iter().map(signature)),
        "operators": outline.ops,
        "weight_bytes": total_size(outline),
        "weights": Json::from_iter(outline.weights.iter().map(weight)),
        "convertible": problems.as_ref().map(Vec::is_empty),
        "problems": Json::from_iter(problems.iter().flatten().map(problem)),
    })
}
