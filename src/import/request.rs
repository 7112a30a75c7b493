//! Works out which entry points the user asks for, and between which tensors each lies.

use anyhow::{Result, bail};

use super::effects::{is_variable, is_writer};
use super::misspelling::suggesting;
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::objects::call_of_signature;
use super::proto::{SignatureEntry, TensorInfo, TensorInfoEntry};
use super::{Catalog, Selection};
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::ir::Port;

pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// An input or output.
#[derive(Clone)]
pub struct End {
    pub port: Port,
    /// What a signature declares about it.
    pub declared: TensorInfo,
}

#[derive(Clone, Default)]
pub struct Request {
    pub key: String,
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
    /// The node to run for a signature that has no outputs.
    pub call: Option<String>,
    /// Whether it is one of the model's signatures, uncut.
    pub is_signature: bool,
    /// Whether placeholders that the outputs need become inputs too.
    pub finds_inputs: bool,
    /// Whether it will never run, so that effects outside the model do not matter.
    pub wants_only_types: bool,
    /// The signature that is being cut. It names found inputs, and its calls hold the nodes that the top level lacks.
    pub whole: Option<Box<Request>>,
}

impl Request {
    /// The signature that it is, or is cut from.
    pub fn signature(&self) -> Option<&Request> {
        self.whole.as_deref().or(self.is_signature.then_some(self))
    }
}

impl End {
    pub fn named(tensor: &str) -> Self {
        Self { port: Port { name: tensor.into(), tensor_name: tensor.into() }, declared: TensorInfo::default() }
    }
}

pub fn is_placeholder(node: &NodeDef) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2")
}

/// `serving_default` comes first.
pub fn requests(model: &Model, selection: &Selection, catalog: &dyn Catalog) -> Result<Vec<Request>> {
    let signatures = signatures(model, &selection.signatures)?;
    if selection.inputs.is_empty() && selection.outputs.is_empty() && !signatures.is_empty() {
        return signatures.into_iter().map(|entry| of_signature(model, entry)).collect();
    }
    if selection.signatures.len() > 1 {
        let error = Diagnostic::new("bad-selection", "--inputs and --outputs cut one signature, but several are named");
        bail!(error.help("give --signature once"));
    }
    let whole = signatures.first().map(|entry| of_signature(model, entry)).transpose()?;
    let named = |names: &[String], known: Option<&Vec<End>>| -> Result<Vec<End>> {
        let in_signature = |name: &String| known?.iter().find(|end| end.port.name == *name).cloned();
        names.iter().map(|name| in_signature(name).map_or_else(|| tensor_named(name), Ok)).collect()
    };
    let inputs = named(&selection.inputs, whole.as_ref().map(|whole| &whole.inputs))?;
    let outputs = match (&selection.outputs[..], &whole) {
        ([], Some(whole)) => whole.outputs.clone(),
        ([], None) => named(&likely_outputs(model, &selection.inputs, catalog)?, None)?,
        (names, _) => named(names, whole.as_ref().map(|whole| &whole.outputs))?,
    };
    let key = selection.signatures.first().map_or(DEFAULT_SIGNATURE, |key| key).to_owned();
    let finds_inputs = inputs.is_empty();
    Ok(vec![Request { key, finds_inputs, inputs, outputs, whole: whole.map(Box::new), ..Request::default() }])
}

fn tensor_named(name: &str) -> Result<End> {
    let reference = Reference::parse(name);
    if reference.group.is_some() || reference.is_control {
        let error = Diagnostic::new("bad-selection", format!("`{name}` is not the name of a tensor"));
        bail!(error.help("write a node's name, and after it `:1` for its second output"));
    }
    Ok(End::named(name))
}

fn signatures<'m>(model: &'m Model, wanted: &[String]) -> Result<Vec<&'m SignatureEntry>> {
    // The init and train ops are listed among the signatures.
    let mut all: Vec<_> = model.meta.signature_def.iter().filter(|s| !s.key.starts_with("__saved_model_")).collect();
    all.sort_by_key(|entry| (entry.key != DEFAULT_SIGNATURE, &entry.key));
    all.dedup_by_key(|entry| &entry.key);
    let keys: Vec<&str> = if all.is_empty() { vec![DEFAULT_SIGNATURE] } else { all.iter().map(|s| &*s.key).collect() };
    if let Some(unknown) = wanted.iter().find(|key| !keys.contains(&key.as_str())) {
        let error = Diagnostic::new("unknown-signature", format!("the model has no signature `{unknown}`"));
        bail!(suggesting(error.note(format!("its signatures are {}", quoted_list(&keys))), unknown, keys));
    }
    all.retain(|entry| wanted.is_empty() || wanted.contains(&entry.key));
    Ok(all)
}

fn of_signature(model: &Model, entry: &SignatureEntry) -> Result<Request> {
    let end = |listed: TensorInfoEntry| {
        let declared = listed.value.unwrap_or_default();
        if declared.name.is_empty() {
            let message = format!("`{}` of the signature `{}` is a sparse or composite tensor", listed.key, entry.key);
            bail!(Diagnostic::new("unsupported-signature", message).help("export its parts as separate dense tensors"));
        }
        Ok(End { port: Port { name: listed.key, tensor_name: declared.name.clone() }, declared })
    };
    let sorted = |mut listed: Vec<TensorInfoEntry>| {
        listed.sort_by(|a, b| a.key.cmp(&b.key));
        listed.into_iter().map(end).collect::<Result<_>>()
    };
    let signature = entry.value.clone().unwrap_or_default();
    Ok(Request {
        key: entry.key.clone(),
        call: signature.outputs.is_empty().then(|| call_of_signature(model, &entry.key)).flatten(),
        inputs: sorted(signature.inputs)?,
        outputs: sorted(signature.outputs)?,
        is_signature: true,
        ..Request::default()
    })
}

/// The tensors that nothing reads, in the file's order. Those that follow from the inputs are preferred.
fn likely_outputs(model: &Model, inputs: &[String], catalog: &dyn Catalog) -> Result<Vec<String>> {
    let nodes = &model.nodes;
    let (mut is_used, mut readers) = (vec![false; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (at, node) in nodes.values().enumerate() {
        for reference in node.inputs().map(Reference::parse) {
            if let Some(source) = nodes.get_index_of(reference.node) {
                is_used[source] = true;
                readers[source].extend((!reference.is_control).then_some(at));
            }
        }
    }
    let mut pending: Vec<usize> = match inputs {
        [] => {
            (0..nodes.len()).filter(|&at| is_placeholder(&nodes[at]) && &*nodes[at].name != "saver_filename").collect()
        }
        _ => inputs.iter().filter_map(|input| nodes.get_index_of(Reference::parse(input).node)).collect(),
    };
    let mut follows = vec![false; nodes.len()];
    while let Some(at) = pending.pop() {
        follows[at] = true;
        pending.append(&mut readers[at]);
    }
    let mut ends: Vec<usize> = (0..nodes.len()).filter(|&at| !is_used[at] && gives_result(&nodes[at])).collect();
    if ends.iter().any(|&at| follows[at]) {
        ends.retain(|&at| follows[at]);
    }
    let mut outputs = Vec::new();
    for node in ends.into_iter().map(|at| &nodes[at]) {
        let name = |output| if output == 0 { node.name.to_string() } else { format!("{}:{output}", node.name) };
        outputs.extend((0..output_count(model, node, catalog)?).map(name));
    }
    if outputs.is_empty() {
        let error = Diagnostic::new("unknown-output", "the graph has no node that looks like an output");
        bail!(error.help("name the outputs with --outputs"));
    }
    Ok(outputs)
}

fn gives_result(node: &NodeDef) -> bool {
    const BOOKKEEPING: &[&str] = &[
        "NoOp",
        "Const",
        "Assert",
        "PrintV2",
        "Placeholder",
        "Save",
        "Restore",
        "MergeV2Checkpoints",
        "ReadVariableOp",
        "VarIsInitializedOp",
        "IsVariableInitialized",
        "Switch",
        "Exit",
        "InitializeTable",
        "LookupTableImport",
    ];
    let is_bookkeeping = BOOKKEEPING.iter().any(|family| node.op.starts_with(family)) || node.op.contains("Summary");
    // A conditional marks each branch with an identity that may have no user.
    let is_marker = ["/switch_t", "/switch_f", "/pred_id"].iter().any(|ending| node.name.ends_with(ending));
    !(is_bookkeeping || is_marker || is_variable(node) || is_writer(node))
}

fn output_count(model: &Model, node: &NodeDef, catalog: &dyn Catalog) -> Result<usize> {
    const MOST: i64 = 1 << 16;
    let listed = |key| Ok(node.attribute(key)?.list.unwrap_or_default().r#type.len());
    let counted = |key| Ok(node.attribute(key)?.i.unwrap_or(1).clamp(1, MOST) as usize);
    match &*node.op {
        "Split" | "SplitV" => counted("num_split"),
        "Unpack" => counted("num"),
        "IdentityN" | "While" | "StatelessWhile" => listed("T"),
        "PartitionedCall" | "StatefulPartitionedCall" | "If" | "StatelessIf" | "Case" | "StatelessCase" => {
            listed("Tout")
        }
        // Their other outputs serve training and bookkeeping.
        op if op.starts_with("FusedBatchNorm") || op == "Merge" => Ok(1),
        op if model.has_function(op) => Ok(model.function(op)?.results.len()),
        op => Ok(catalog.output_names(op).len().max(1)),
    }
}
