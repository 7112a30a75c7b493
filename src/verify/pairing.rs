//! Pairs the signatures, inputs and outputs of a source model with those of a file, and with a user's arrays.

use anyhow::{Result, bail};

use crate::diagnostic::{Diagnostic, quoted_list};
use crate::import::{self, Source};
use crate::ir::{self, Graph, Model, Port, Type, Value};
use crate::kernels;
use crate::tensor::{DType, NamedTensors, Tensor};

/// One signature on both sides. The file's graph has its inputs and outputs in the source's order.
pub struct Pair<'a> {
    pub source: &'a import::Signature,
    pub graph: Graph,
}

fn names(ports: &[Port]) -> String {
    quoted_list(ports.iter().map(|port| &port.name))
}

/// Fails with the reason why the file cannot stand for the source.
pub fn pair<'a>(source: &'a Source, model: &Model) -> Result<Vec<Pair<'a>>, String> {
    let unnamed = model.signatures.iter().find(|signature| signature.key.is_empty());
    let pair_one = |signature: &'a import::Signature| {
        let Some(file) = unnamed.or_else(|| model.signatures.iter().find(|other| other.key == signature.key)) else {
            let keys = quoted_list(model.signatures.iter().map(|signature| &signature.key));
            return Err(format!("the file has no signature `{}`; it has {keys}", signature.key));
        };
        Ok(Pair { source: signature, graph: reordered(signature, file)? })
    };
    source.signatures.iter().take(if unnamed.is_some() { 1 } else { usize::MAX }).map(pair_one).collect()
}

fn reordered(source: &import::Signature, file: &ir::Signature) -> Result<Graph, String> {
    let order = |side: &str, wanted: &[Port], ports: &[Port], values: &[Value]| {
        let by_name = wanted.iter().map(|wanted| Some(values[ports.iter().position(|port| port.name == wanted.name)?]));
        let found = if file.key.is_empty() { Some(values.to_vec()) } else { by_name.collect() };
        let found = found.filter(|_| wanted.len() == ports.len());
        found.ok_or_else(|| format!("the file's {side} are {}, but the model's are {}", names(ports), names(wanted)))
    };
    let mut graph = file.graph.clone();
    graph.inputs = order("inputs", &source.inputs, &file.inputs, &file.graph.inputs)?;
    graph.outputs = order("outputs", &source.outputs, &file.outputs, &file.graph.outputs)?;
    Ok(graph)
}

impl Pair<'_> {
    /// The input types that both sides accept.
    pub fn input_types(&self) -> Result<Vec<Type>, String> {
        let sides = self.source.inputs.iter().zip(&self.source.graph.inputs).zip(&self.graph.inputs);
        let common = |((port, ty), &value): ((&Port, &Type), &Value)| {
            let declared = &self.graph[value].ty;
            ty.unify(declared)
                .map_err(|_| format!("the input `{}` is {ty} in the model, but {declared} in the file", port.name))
        };
        sides.map(common).collect()
    }
}

/// The arrays that `ports` name, in order. NumPy's default float64 and int64 are narrowed where that loses no meaning.
pub fn bind_data<'a>(
    data: &NamedTensors,
    ports: &[Port],
    types: impl IntoIterator<Item = &'a Type>,
) -> Result<Vec<Tensor>> {
    let bind = |(port, ty): (&Port, &Type)| {
        let help = format!("save an array of type {ty} under the key `{}`", port.name);
        let Some((_, array)) = data.iter().find(|(name, _)| *name == port.name) else {
            let keys = quoted_list(data.iter().map(|(name, _)| name));
            bail!(
                Diagnostic::new(
                    "bad-data",
                    format!("there is no array for the input `{}`; there are {keys}", port.name)
                )
                .help(help)
            );
        };
        let exact = |cast: &Tensor| cast.to_ints().ok() == array.to_ints().ok();
        let converted = match array.dtype() {
            from if from.is_float() && ty.dtype.is_float() || from.is_complex() && ty.dtype.is_complex() => {
                kernels::cast(array, ty.dtype).ok()
            }
            DType::I64 if ty.dtype.is_integer() => kernels::cast(array, ty.dtype).ok().filter(exact),
            _ => Some(array.clone()),
        };
        let wrong = || {
            Diagnostic::new("bad-data", format!("the input `{}` is {ty}, but its array is {array}", port.name))
                .help(&help)
        };
        Ok(converted.filter(|array| ty.admits(array)).ok_or_else(wrong)?)
    };
    ports.iter().zip(types).map(bind).collect()
}
