//! A graph as its file has it: nodes by name, and a library of functions that are decoded when first called.

use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::attr::AttrReader;
use super::node_def::NodeDef;
use super::proto::{Fields, FunctionDef, GraphDef, MetaGraphDef, OpDef, OpList, TextEntry, decode};
use super::stand_in;
use super::{Attr, Dataflow, passes_on};
use crate::diagnostic::Diagnostic;
use crate::ir::Name;

/// As many nodes as are worth handing to another thread.
const NODES_PER_TASK: usize = 2048;

/// Nodes by name, in the file's order.
pub type Nodes = IndexMap<Name, NodeDef, FxBuildHasher>;

pub struct Model {
    pub nodes: Nodes,
    pub has_switches: bool,
    pub meta: MetaGraphDef,
    /// The version of the format that the graph was written in.
    pub producer: i32,
    /// The ops that the file describes. A bare GraphDef describes none.
    pub ops: FxHashMap<String, OpDef>,
    functions: FxHashMap<String, (Bytes, OnceLock<Function>)>,
}

pub struct Function {
    pub name: String,
    pub nodes: Nodes,
    /// The position of each argument.
    pub arguments: FxHashMap<String, usize>,
    /// The tensor that each named result is, in order.
    pub results: IndexMap<String, String, FxBuildHasher>,
    /// The node that a call comes to, if the body only holds its place.
    pub stand_in: Option<NodeDef>,
    control_results: Vec<Bytes>,
}

/// An input of a node: `node`, `node:2`, `^node`, or in a function `argument` or `node:group:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reference<'a> {
    pub node: &'a str,
    /// The named output within which `index` counts.
    pub group: Option<&'a str>,
    pub index: usize,
    /// Whether it only orders the two nodes.
    pub is_control: bool,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (text, is_control) = text.strip_prefix('^').map_or((text, false), |rest| (rest, true));
        let Some(first) = memchr::memchr(b':', text.as_bytes()) else {
            return Self { node: text, group: None, index: 0, is_control };
        };
        let (node, rest) = (&text[..first], &text[first + 1..]);
        let (group, number) = rest.rsplit_once(':').map_or((None, rest), |(group, number)| (Some(group), number));
        let (group, index) = number.parse::<u32>().map_or((Some(rest), 0), |index| (group, index));
        Self { node, group, index: index as usize, is_control }
    }
}

fn by_name(encoded: Vec<Bytes>) -> Result<Nodes> {
    let tasks = encoded.into_par_iter().with_min_len(NODES_PER_TASK);
    let listed: Vec<Result<NodeDef>> = tasks.map_init(FxHashSet::default, NodeDef::new).collect();
    let mut nodes = Nodes::with_capacity_and_hasher(listed.len(), FxBuildHasher);
    for node in listed {
        let node = node?;
        if let Some(earlier) = nodes.insert(node.name.clone(), node) {
            let error = Diagnostic::new("duplicate-node", format!("two nodes are named `{}`", earlier.name));
            bail!(error.at_node(&earlier.name).help("rename one of them"));
        }
    }
    Ok(nodes)
}

pub fn has_switches(nodes: &Nodes) -> bool {
    nodes.values().any(|node| Dataflow::of(&node.op) == Some(Dataflow::Switch))
}

/// It is the first field of the first field, so the function's nodes are not even skipped.
fn function_name(encoded: &[u8]) -> Result<String> {
    let first = |message| Fields(message).numbered(1).next().unwrap_or(Ok(&[]));
    String::from_utf8(first(first(encoded)?)?.to_vec()).context("a name in the file is not UTF-8")
}

impl Model {
    pub fn new(graph: GraphDef, meta: MetaGraphDef) -> Result<Self> {
        let mut functions = FxHashMap::default();
        for encoded in graph.library.unwrap_or_default().function {
            let name = function_name(&encoded)?;
            if functions.get(&name).is_some_and(|(earlier, _)| *earlier != encoded) {
                bail!(Diagnostic::new("duplicate-function", format!("two functions are named `{name}`")));
            }
            functions.insert(name, (encoded, OnceLock::new()));
        }
        let ops: Option<OpList> = meta.meta_info_def.as_ref().map(|info| decode(&info.stripped_op_list)).transpose()?;
        let ops = ops.unwrap_or_default().op.into_iter().map(|op| (op.name.clone(), op)).collect();
        let producer = graph.versions.unwrap_or_default().producer;
        let nodes = by_name(graph.node)?;
        Ok(Self { has_switches: has_switches(&nodes), nodes, meta, producer, ops, functions })
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// Whether some function says which op or API it implements.
    pub fn marks_any_function(&self) -> bool {
        const ATTRIBUTE: u32 = 5;
        let entries = self.functions.values().flat_map(|(encoded, _)| Fields(encoded).numbered(ATTRIBUTE).flatten());
        entries
            .flat_map(|entry| Fields(entry).numbered(1).flatten())
            .any(|key| matches!(key, b"_implements" | b"api_implements"))
    }

    pub fn function(&self, name: &str) -> Result<&Function> {
        let missing = || Diagnostic::new("missing-function", format!("the model has no function `{name}`"));
        let (encoded, decoded) = self.functions.get(name).ok_or_else(missing)?;
        if let Some(function) = decoded.get() {
            return Ok(function);
        }
        let function = Function::new(name, decode(encoded)?).with_context(|| format!("in the function `{name}`"))?;
        Ok(decoded.get_or_init(|| function))
    }

    /// For each op that the file describes, its attributes and their defaults.
    pub fn declared(&self) -> FxHashMap<Name, Vec<(Name, Option<Attr>)>> {
        let mut reader = AttrReader::default();
        let mut attrs = |op: &OpDef| {
            let mut default = |value: &Option<Bytes>| reader.read(decode(value.as_ref()?).ok()?).ok();
            op.attr.iter().map(|attr| (attr.name.as_str().into(), default(&attr.default_value))).collect()
        };
        self.ops.values().map(|op| (op.name.as_str().into(), attrs(op))).collect()
    }
}

impl Function {
    fn new(name: &str, definition: FunctionDef) -> Result<Self> {
        let signature = definition.signature.unwrap_or_default();
        let mut returned: FxHashMap<_, _> = definition.ret.into_iter().map(|entry| (entry.key, entry.value)).collect();
        let mut result =
            |name: &str| returned.remove_entry(name).with_context(|| format!("`{name}` is never returned"));
        let mut function = Self {
            results: signature.output_arg.iter().map(|output| result(&output.name)).collect::<Result<_>>()?,
            arguments: signature.input_arg.into_iter().map(|argument| argument.name).zip(0..).collect(),
            nodes: by_name(definition.node_def)?,
            name: name.into(),
            stand_in: None,
            control_results: definition.control_ret,
        };
        function.stand_in = stand_in::node_for(&function, &definition.attr, &signature.output_arg)?;
        Ok(function)
    }

    /// The positions of the nodes that a call must wait for, though it may not need their outputs.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.control_results
            .iter()
            .filter_map(|entry| self.nodes.get_index_of(&*decode::<TextEntry>(entry).ok()?.value))
    }

    /// The tensor that a result is a copy of.
    pub fn origin_of_result(&self, at: usize) -> Option<Reference<'_>> {
        let copied = |tensor: &Reference| {
            let copy = self.nodes.get(tensor.node).filter(|node| passes_on(&node.op))?;
            copy.inputs().nth(tensor.index).map(Reference::parse)
        };
        let result = Reference::parse(self.results.get_index(at)?.1);
        // Copies may form a cycle.
        std::iter::successors(Some(result), copied).take(1 + self.nodes.len()).last()
    }

    /// The position of the argument that `reference` names, if it names one.
    pub fn argument(&self, reference: Reference) -> Option<usize> {
        reference.group.is_none().then(|| self.arguments.get(reference.node).copied())?
    }
}
