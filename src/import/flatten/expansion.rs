//! Which functions a node calls, and how far they expand. A few functions that each call the next one twice would fill
//! any memory, so that is counted before anything is inlined.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use crate::diagnostic::Diagnostic;
use crate::import::model::{Function, Model};
use crate::import::node_def::NodeDef;

const MAX_INLINED_NODES: usize = 2_000_000;
/// A node counts once more for every so many bytes of its name and inputs.
const BYTES_PER_NODE: usize = 256;
const MAX_CALL_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    If,
    Case,
    While,
}

pub struct Call<'m> {
    pub kind: Kind,
    /// The one that is called, the branches in order, or a loop's condition and body.
    pub functions: Vec<&'m Function>,
}

impl<'m> Call<'m> {
    pub fn of(model: &'m Model, node: &NodeDef) -> Result<Option<Self>> {
        let plain = |name: &str| Ok(Some(Self { kind: Kind::Plain, functions: vec![model.function(name)?] }));
        let (kind, keys): (_, &[&str]) = match &*node.op {
            "If" | "StatelessIf" => (Kind::If, &["then_branch", "else_branch"]),
            "Case" | "StatelessCase" => (Kind::Case, &["branches"]),
            "While" | "StatelessWhile" => (Kind::While, &["cond", "body"]),
            "PartitionedCall" | "StatefulPartitionedCall" | "TPUPartitionedCall" => {
                return plain(&node.attribute("f")?.func.context("the call names no function")?.name);
            }
            op if model.has_function(op) => return plain(op),
            _ => return Ok(None),
        };
        let mut functions = Vec::new();
        for key in keys {
            let value = node.attribute(key)?;
            for named in value.func.into_iter().chain(value.list.unwrap_or_default().func) {
                functions.push(model.function(&named.name)?);
            }
        }
        Ok(Some(Self { kind, functions }))
    }
}

#[derive(Clone, Copy)]
struct Extent {
    /// Nodes, arguments and results, with those of every call within.
    nodes: usize,
    /// Levels of calls, with its own.
    levels: usize,
}

/// What inlining has added to one graph.
#[derive(Default)]
pub struct Expansion<'m> {
    pub nodes: usize,
    /// By the function's name. One that is still being measured has none.
    extents: FxHashMap<&'m str, Option<Extent>>,
}

impl<'m> Expansion<'m> {
    /// Counts a top-level call, and all the calls that it leads to.
    pub fn add_call(&mut self, model: &'m Model, call: &Call<'m>) -> Result<()> {
        for function in &call.functions {
            let extent = self.extent(model, function, 0)?;
            self.add_nodes(extent.nodes)?;
        }
        Ok(())
    }

    pub fn add_bytes(&mut self, bytes: usize) -> Result<()> {
        self.add_nodes(bytes / BYTES_PER_NODE)
    }

    fn add_nodes(&mut self, count: usize) -> Result<()> {
        self.nodes = self.nodes.saturating_add(count);
        if self.nodes > MAX_INLINED_NODES {
            let message = format!("the model's functions expand past the limit of {MAX_INLINED_NODES} nodes");
            bail!(Diagnostic::new("too-large", message).help("write what is repeated as a loop"));
        }
        Ok(())
    }

    /// `depth` counts the calls around this one.
    fn extent(&mut self, model: &'m Model, function: &'m Function, depth: usize) -> Result<Extent> {
        let Function { name, nodes, arguments, results, .. } = function;
        let known = self.extents.get(&**name).copied();
        if let Some(None) = known {
            let error = Diagnostic::new("recursion", format!("the function `{name}` is recursive: it calls itself"));
            bail!(error.help("write the recursion as a loop"));
        }
        let levels = known.flatten().map_or(1, |extent| extent.levels);
        ensure!(depth + levels <= MAX_CALL_DEPTH, "calls are nested more than {MAX_CALL_DEPTH} deep");
        if let Some(extent) = known.flatten() {
            return Ok(extent);
        }
        self.extents.insert(name, None);
        let mut extent = Extent { nodes: 1 + nodes.len() + arguments.len() + results.len(), levels };
        // Inlining reports a broken call, under the node's full name.
        for call in nodes.values().filter_map(|node| Call::of(model, node).ok()?) {
            for callee in call.functions {
                let inner = self.extent(model, callee, depth + 1)?;
                extent.nodes = extent.nodes.saturating_add(inner.nodes);
                extent.levels = extent.levels.max(1 + inner.levels);
            }
        }
        self.extents.insert(name, Some(extent));
        Ok(extent)
    }
}
