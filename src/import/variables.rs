//! The values that variables have once TensorFlow has loaded the model: restored, and then initialized.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::attr::{AttrReader, plain_dtype};
use super::checkpoint::Checkpoint;
use super::effects::{is_assignment, is_variable, mark_writes};
use super::flatten::Flattener;
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::proto::{SavedObjectGraph, TrackableObjectGraph, decode};
use super::steps::{Body, Step, origin};
use super::storage::Storage;
use super::tables::Fillers;
use super::{Attr, Catalog, Edge, nodes};
use crate::diagnostic::Diagnostic;
use crate::ir::{Name, Type};
use crate::tensor::{DType, StringId, Tensor};

/// The signature that names the init op.
const INIT_SIGNATURE: &str = "__saved_model_init_op";
/// The shared name of a variable that is shared with nothing.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// Nodes with the same container and shared name are one variable, or one table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VariableId {
    container: Bytes,
    name: Bytes,
}

impl VariableId {
    pub fn of(node: &NodeDef) -> Result<Self> {
        let shared = node.attribute("shared_name")?.s.filter(|name| !name.is_empty() && name != ANONYMOUS);
        let container = node.attribute("container")?.s.unwrap_or_default();
        Ok(Self { container, name: shared.unwrap_or_else(|| Bytes::copy_from_slice(node.name.as_bytes())) })
    }

    pub fn text(&self) -> Bytes {
        if self.container.is_empty() {
            self.name.clone()
        } else {
            [&self.container[..], b":", &self.name].concat().into()
        }
    }
}

/// What loading the model leaves in a variable.
#[derive(Clone)]
enum Start {
    Restored {
        key: Vec<u8>,
        slice: String,
    },
    Constant(Tensor),
    /// Something that the named node computes, and that we cannot.
    Computed(Name),
}

type Starts = FxHashMap<VariableId, Start>;

/// Reads nothing until a value is asked for, and each value once.
pub struct Variables<'m> {
    pub(super) model: &'m Model,
    catalog: &'m dyn Catalog,
    pub(super) storage: &'m Storage,
    /// Where the files that the model names must be.
    pub(super) folder: PathBuf,
    prefix: Option<PathBuf>,
    traced: Option<(Option<Checkpoint<'m>>, Starts)>,
    is_initialized: bool,
    /// Whether any value has come from the checkpoint.
    reads_checkpoint: bool,
    values: FxHashMap<VariableId, Tensor>,
    /// The same values by the address of a node, once they are known to suit that node.
    checked: FxHashMap<usize, Tensor>,
    pub(super) fillers: Fillers<'m>,
}

impl<'m> Variables<'m> {
    pub fn new(
        model: &'m Model,
        catalog: &'m dyn Catalog,
        storage: &'m Storage,
        folder: PathBuf,
        prefix: Option<PathBuf>,
    ) -> Self {
        Self {
            model,
            catalog,
            storage,
            folder,
            prefix,
            traced: None,
            is_initialized: false,
            reads_checkpoint: false,
            values: FxHashMap::default(),
            checked: FxHashMap::default(),
            fillers: Fillers::default(),
        }
    }

    /// Refuses a checkpoint that the user named, if nothing has been taken from it.
    pub fn check_checkpoint_is_used(&self) -> Result<()> {
        let Some(prefix) = self.prefix.as_ref().filter(|_| !self.reads_checkpoint) else { return Ok(()) };
        let why = match self.model.nodes.values().any(is_variable) {
            true => "the outputs need no variable from it",
            false => "the graph is frozen, and holds its own weights",
        };
        let mut error = Diagnostic::new("unused-checkpoint", format!("--checkpoint has no effect: {why}"));
        if let Err(fault) = Checkpoint::open(prefix, self.storage) {
            let fault = Diagnostic::from_error("bad-checkpoint", fault);
            error = error.note(format!("nor can `{}` be read: {}", prefix.display(), fault.message));
        }
        bail!(error.help("leave out --checkpoint, or convert the graph that still has its variables"))
    }

    /// Whether the model has variables and says how to restore them.
    pub fn are_restored(&self) -> bool {
        self.prefix.is_some() && restore_op(self.model).is_some() && self.model.nodes.values().any(is_variable)
    }

    pub fn value(&mut self, variable: &Step) -> Result<Tensor> {
        if !self.checked.contains_key(&address(variable.node)) {
            self.load(&[variable])?;
        }
        Ok(self.checked[&address(variable.node)].clone())
    }

    pub fn load(&mut self, variables: &[&Step]) -> Result<()> {
        if variables.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = variables.iter().map(|step| VariableId::of(step.node)).collect::<Result<_>>()?;
        if self.traced.is_none() {
            self.trace()?;
        }
        // The init op may itself read variables.
        if !std::mem::replace(&mut self.is_initialized, true) {
            self.initialize().inspect_err(|_| self.is_initialized = false)?;
        }
        let (checkpoint, starts) = self.traced.get_or_insert_default();
        if let Some(checkpoint) = checkpoint.as_ref().filter(|_| !ids.iter().all(|id| starts.contains_key(id))) {
            for (variable, key) in captured_keys(self.model, checkpoint)? {
                let start = Start::Restored { key: key.into(), slice: String::new() };
                starts.entry(VariableId::of(variable)?).or_insert(start);
            }
        }
        self.reads_checkpoint |= ids.iter().any(|id| matches!(starts.get(id), None | Some(Start::Restored { .. })));
        let (known, by_name) = (&self.values, restore_op(self.model).is_none());
        let value = |(step, id): (&&Step, &VariableId)| {
            let value =
                known.get(id).cloned().map_or_else(|| load(id, starts.get(id), checkpoint.as_ref(), by_name), Ok);
            let checked = value.and_then(|value| check_type(step.node, &value).map(|()| value));
            checked.map_err(|error| Diagnostic::from_error("bad-checkpoint", error).at_node(&step.name).into())
        };
        // Collected whole, so that the error reported does not depend on the threads.
        let loaded: Vec<Result<Tensor>> = variables.par_iter().zip(&ids).map(value).collect();
        for ((step, id), value) in variables.iter().zip(ids).zip(loaded) {
            let value = value?;
            self.checked.insert(address(step.node), value.clone());
            self.values.insert(id, value);
        }
        Ok(())
    }

    /// Finds out where in the checkpoint each variable's value is, and reads none.
    pub fn trace(&mut self) -> Result<()> {
        let checkpoint = self.prefix.as_ref().map(|prefix| Checkpoint::open(prefix, self.storage)).transpose()?;
        let starts = checkpoint.as_ref().map(|found| self.restored(found)).transpose()?.unwrap_or_default();
        self.traced = Some((checkpoint, starts));
        Ok(())
    }

    pub(super) fn run<'a>(&self, nodes: impl IntoIterator<Item = &'a str>) -> Result<Vec<Step<'m>>> {
        let mut flattener = Flattener::new(self.model, self.catalog);
        nodes.into_iter().try_for_each(|node| flattener.run(node))?;
        Ok(flattener.finish())
    }

    pub(super) fn init_steps(&self) -> Result<Vec<Step<'m>>> {
        self.run(init_op(self.model))
    }

    /// Follows the restore op. A bare graph does not name one, so there every assignment from a RestoreV2 counts.
    fn restored(&self, checkpoint: &Checkpoint) -> Result<Starts> {
        let named = restore_op(self.model);
        let assignments = self.model.nodes.values().filter(|node| is_assignment(node)).map(|node| &*node.name);
        let steps = if named.is_some() { self.run(named) } else { self.run(assignments) }?;
        let (mut starts, mut lists) = (Starts::default(), FxHashMap::default());
        for (step, variable, value) in steps.iter().filter_map(|step| assignment(&steps, step)) {
            let (id, restore) = (VariableId::of(variable)?, &steps[value.node]);
            if &*restore.node.op != "RestoreV2" {
                starts.extend(named.map(|_| (id, Start::Computed(step.name.clone()))));
                continue;
            }
            let mut text = |input: usize| {
                let list: &Vec<StringId> = match lists.entry((value.node, input)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(constant(&steps, *restore.inputs.get(input)?)?.values().ok()?.to_vec())
                    }
                };
                list.get(value.output).map(|text| text.text())
            };
            let (key, slice) =
                text(1).zip(text(2)).with_context(|| format!("`{}` has no constant keys", restore.name))?;
            // Of several savers in a bare graph, the first that fits the checkpoint counts.
            if named.is_some() || (checkpoint.has(&key) && !starts.contains_key(&id)) {
                starts.insert(id, Start::Restored { key: key.to_vec(), slice: String::from_utf8_lossy(&slice).into() });
            }
        }
        Ok(starts)
    }

    /// Applies the writes of the init op, which runs after the restore op.
    fn initialize(&mut self) -> Result<()> {
        let mut steps = self.init_steps()?;
        mark_writes(&mut steps, &[]);
        for step in steps.iter().filter(|step| step.writes) {
            // A string may be the path of an asset, which the loader replaces.
            let value = assignment(&steps, step).and_then(|(_, _, value)| self.fold(&steps, value).ok());
            let value = value.filter(|value| value.dtype() != DType::Str);
            let start = value.map_or_else(|| Start::Computed(step.name.clone()), Start::Constant);
            let operands = step.inputs.iter().map(|&edge| steps[origin(&steps, edge).node].node).enumerate();
            for (_, variable) in
                operands.filter(|(at, node)| &*node.op == "VarHandleOp" || *at == 0 && is_variable(node))
            {
                let id = VariableId::of(variable)?;
                self.values.remove(&id);
                self.checked.clear();
                self.traced.get_or_insert_default().1.insert(id, start.clone());
            }
        }
        Ok(())
    }

    /// The value of a tensor that the model computes as it loads.
    pub(super) fn fold(&mut self, steps: &[Step<'m>], tensor: Edge) -> Result<Tensor> {
        if let Some(value) = constant(steps, tensor) {
            return Ok(value);
        }
        let body = computing(steps, tensor)?;
        let graph = nodes::graph_of(body, &mut AttrReader::default(), None, &mut |step| {
            Ok(("Const", vec![("value".into(), Attr::Tensor(self.value(step)?))]))
        })?;
        self.catalog
            .output_value(&graph)
            .context("the model computes this as it loads, with ops that are not supported")
    }
}

pub fn address(node: &NodeDef) -> usize {
    std::ptr::from_ref(node).addr()
}

/// Only the steps that compute `tensor`, without their effects. The others may be thousands.
fn computing<'m>(steps: &[Step<'m>], tensor: Edge) -> Result<Body<'m>> {
    let mut found = BTreeSet::new();
    let mut pending = vec![tensor];
    while let Some(edge) = pending.pop() {
        if found.insert(edge.node) {
            pending.extend(&steps[edge.node].inputs);
        }
    }
    let found = Vec::from_iter(found);
    let moved = |edge: &Edge| Edge { node: found.partition_point(|&at| at < edge.node), ..*edge };
    let reading = |&at: &usize| Step {
        inputs: steps[at].inputs.iter().map(moved).collect(),
        controls: Vec::new(),
        writes: false,
        ..steps[at].clone()
    };
    Body { arguments: 0, steps: found.iter().map(reading).collect(), outputs: vec![moved(&tensor)] }.pruned()
}

/// The checkpoint keys of the variables that top-level calls capture, by way of TensorFlow 2's object graph.
/// This finds the weights of a Keras 3 model written by `tf.saved_model.save`, whose restore op fills only copies.
fn captured_keys<'m>(model: &'m Model, checkpoint: &Checkpoint) -> Result<Vec<(&'m NodeDef, String)>> {
    const OBJECTS_KEY: &[u8] = b"_CHECKPOINTABLE_OBJECT_GRAPH";
    let saved: SavedObjectGraph = decode(&model.meta.object_graph_def)?;
    let captures: FxHashMap<_, _> = saved.concrete_functions.into_iter().map(|f| (f.key, f.value)).collect();
    if captures.is_empty() || !checkpoint.has(OBJECTS_KEY) {
        return Ok(Vec::new());
    }
    let encoded = checkpoint.tensor(OBJECTS_KEY, "")?.values::<StringId>()?.first().copied().unwrap_or_default();
    let objects: TrackableObjectGraph = decode(&Bytes::from_owner(encoded.text()))?;
    let keyed = |(input, &object): (&str, &i32)| {
        let variable = model.nodes.get(Reference::parse(input).node).filter(|node| is_variable(node))?;
        let mut attributes = objects.nodes.get(usize::try_from(object).ok()?)?.attributes.iter();
        Some((variable, attributes.find(|saved| saved.name == "VARIABLE_VALUE")?.checkpoint_key.clone()))
    };
    let mut keys = Vec::new();
    for call in model.nodes.values().filter(|node| &*node.op == "StatefulPartitionedCall") {
        if let Some(Some(function)) = captures.get(&call.attribute("f")?.func.unwrap_or_default().name) {
            // Captured objects are the last arguments.
            let arguments = Vec::from_iter(call.inputs().filter(|input| !Reference::parse(input).is_control));
            keys.extend(arguments.into_iter().rev().zip(function.bound_inputs.iter().rev()).filter_map(keyed));
        }
    }
    Ok(keys)
}

fn restore_op(model: &Model) -> Option<&str> {
    model.meta.saver_def.as_ref().map(|saver| &*saver.restore_op_name).filter(|name| !name.is_empty())
}

fn init_op(model: &Model) -> Option<&str> {
    let in_signature = || {
        let signature = model.meta.signature_def.iter().find(|entry| entry.key == INIT_SIGNATURE)?.value.as_ref()?;
        Some(&*signature.outputs.first()?.value.as_ref()?.name)
    };
    let in_collection = |key: &str| {
        let collection = model.meta.collection_def.iter().find(|entry| entry.key == key)?.value.as_ref()?;
        Some(&**collection.node_list.as_ref()?.value.first()?)
    };
    in_signature().or_else(|| in_collection("saved_model_main_op")).or_else(|| in_collection("legacy_init_op"))
}

/// If `step` assigns to a variable: the step, the variable, and where the value comes from.
pub fn assignment<'a, 'm>(steps: &[Step<'m>], step: &'a Step<'m>) -> Option<(&'a Step<'m>, &'m NodeDef, Edge)> {
    let [target, value] = step.inputs[..].try_into().ok().filter(|_| is_assignment(step.node))?;
    let variable = steps[origin(steps, target).node].node;
    is_variable(variable).then(|| (step, variable, origin(steps, value)))
}

pub fn constant(steps: &[Step], edge: Edge) -> Option<Tensor> {
    let node = Some(steps[origin(steps, edge).node].node).filter(|node| &*node.op == "Const")?;
    AttrReader::default().tensor(*node.attribute("value").ok()?.tensor?).ok()
}

fn load(id: &VariableId, start: Option<&Start>, checkpoint: Option<&Checkpoint>, by_name: bool) -> Result<Tensor> {
    let no_value = |why: &str| Diagnostic::new("missing-variable", format!("the variable has no value: {why}"));
    match (start, checkpoint) {
        (Some(Start::Constant(value)), _) => Ok(value.clone()),
        (Some(Start::Computed(writer)), _) => {
            let message = format!("the variable's value is computed by `{writer}` as the model loads");
            bail!(Diagnostic::new("unsupported-state", message).help("load the model in TensorFlow and freeze it"))
        }
        (_, None) => bail!(no_value("the graph is not frozen").help("give its checkpoint with `--checkpoint PREFIX`")),
        (Some(Start::Restored { key, slice }), Some(checkpoint)) => checkpoint.tensor(key, slice),
        (None, Some(checkpoint)) if by_name => checkpoint.tensor(&id.name, ""),
        (None, Some(_)) => {
            bail!(no_value("the model does not restore it").help("export the model with this variable tracked"))
        }
    }
}

fn check_type(variable: &NodeDef, value: &Tensor) -> Result<()> {
    let dtype = variable.attribute("dtype")?.r#type.and_then(plain_dtype).unwrap_or(value.dtype());
    // In the oldest op an empty shape also means an unknown one.
    let sizes = variable.attribute("shape")?.shape.and_then(|shape| shape.sizes());
    let sizes = sizes.filter(|sizes| !sizes.is_empty() || &*variable.op != "Variable");
    let declared = sizes.map_or_else(|| Type::fixed(dtype, value.shape()), |sizes| Type::declared(dtype, &sizes));
    let error = || Diagnostic::new("bad-checkpoint", format!("the variable is {declared}, but its value is {value}"));
    ensure!(declared.admits(value), error().help("check that the checkpoint was saved from this graph"));
    Ok(())
}
