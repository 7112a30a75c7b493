//! Refuses options that name something which the model lacks.

use anyhow::{Result, bail};

use super::Options;
use crate::diagnostic::{Diagnostic, counted, near_names, quoted_list};
use crate::ir::Model;

pub fn check(model: &Model, options: &Options) -> Result<()> {
    if options.calibration.is_some() && model.signatures.iter().all(|signature| signature.inputs.is_empty()) {
        let error = Diagnostic::new("bad-flag", "--calibration has no effect: the model has no inputs");
        bail!(error.help("give a range with --default-range, or use --quantize dynamic"));
    }
    let given = options.input_ranges.len();
    if let Some(signature) = model.signatures.iter().find(|signature| given != 0 && given != signature.inputs.len()) {
        let message = format!("there are ranges for {}, not {}", counted(given, "input"), signature.inputs.len());
        let inputs = quoted_list(signature.inputs.iter().map(|port| &port.name));
        let help = format!("give --input-range once for each input of `{}`, in order: {inputs}", signature.key);
        bail!(Diagnostic::new("bad-flag", message).help(help));
    }
    check_keep_float(model, options)
}

fn check_keep_float(model: &Model, options: &Options) -> Result<()> {
    let Some(pattern) = &options.keep_float else { return Ok(()) };
    let graphs = model.graphs();
    if graphs.iter().any(|graph| graph.nodes().iter().any(|node| options.spares(graph, node))) {
        return Ok(());
    }
    let mut error = Diagnostic::new("bad-flag", format!("--keep-float `{pattern}` matches no operator"));
    let names = graphs.iter().flat_map(|graph| graph.nodes()).map(|node| &*node.origin);
    let near = near_names(pattern.as_str(), indexmap::IndexSet::<&str>::from_iter(names));
    if !near.is_empty() {
        error = error.note(format!("the nearest names are {}", quoted_list(near)));
    }
    bail!(error.help("nodes that are fused keep one name; `--report FILE.json` lists those that remain"))
}
