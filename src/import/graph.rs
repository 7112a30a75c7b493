//! A TensorFlow model as the rest of the program sees it: flat graphs with calls inlined and values loaded.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Foreign, Order};
use crate::ir::{Name, Port, Type};
use crate::tensor::{DType, Tensor};

#[derive(Debug, Default)]
pub struct Source {
    pub signatures: Vec<Signature>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    /// What the user should know about how it was read.
    pub notes: Vec<String>,
    /// For each op that the model describes, its attributes and their defaults.
    pub declared: FxHashMap<Name, Vec<(Name, Option<Attr>)>>,
    pub fallbacks: Fallbacks,
    /// Whether float64 arithmetic may be done in float32 even where that loses digits.
    pub narrows_float64: bool,
}

/// What may stand for a node that has no builtin form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fallbacks {
    pub custom: bool,
    pub flex: bool,
    /// Whether a detector's post-processing becomes LiteRT's own custom operator, though builtins could do it.
    pub detection: bool,
}

/// Goes before the name of the op that a function stands for, so that it cannot pass for one of TensorFlow's.
pub const STAND_IN_PREFIX: &str = "implements:";

/// An entry point. The ports are in the order of the graph's inputs and outputs.
#[derive(Debug)]
pub struct Signature {
    pub key: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub graph: Graph,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The types of the first nodes, which are placeholders. A branch or loop body takes them from its caller.
    pub inputs: Vec<Type>,
    /// In program order, each after those that it reads; only a Merge reads a later node, to close a loop.
    /// Apart from the inputs, the outputs or the writes need them all.
    pub nodes: Vec<Node>,
    pub outputs: Vec<Edge>,
}

/// One output of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub node: usize,
    pub output: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The user's name for it. Nodes from inlined functions may share one.
    pub name: Name,
    pub op: Name,
    pub inputs: Vec<Edge>,
    /// Without the hints whose names start with an underscore.
    pub attrs: Vec<(Name, Attr)>,
    /// The branches in order, or a loop's condition and body.
    pub bodies: Vec<Arc<Graph>>,
    /// What must have run first. It is listed only in graphs with Switch nodes, where it decides whether a node runs.
    pub controls: Vec<Edge>,
    /// Whether it may change state, and so must run even if nothing reads its outputs.
    pub writes: bool,
    /// Whether all that it changes lies outside the model, as a file or a queue does.
    pub only_acts_outside: bool,
    /// Given only where it may become a custom or Flex operator.
    pub foreign: Option<Arc<Foreign>>,
}

/// The ops of TensorFlow 1's control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dataflow {
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    LoopCond,
}

impl Dataflow {
    pub fn of(op: &str) -> Option<Self> {
        Some(match op.strip_prefix("Ref").unwrap_or(op) {
            "Switch" | "_SwitchN" => Self::Switch,
            "Merge" => Self::Merge,
            "Enter" => Self::Enter,
            "Exit" => Self::Exit,
            "NextIteration" => Self::NextIteration,
            "LoopCond" => Self::LoopCond,
            _ => return None,
        })
    }
}

/// Whether each output of the op is its input of the same number, be that a tensor, a list or a handle.
pub fn passes_on(op: &str) -> bool {
    matches!(op, "Identity" | "IdentityN" | "RefIdentity" | "StopGradient")
}

impl Graph {
    /// The tensor that `edge` is a copy of.
    pub fn origin(&self, mut edge: Edge) -> Edge {
        while let Some(&input) = Some(&self.nodes[edge.node])
            .filter(|node| passes_on(&node.op))
            .and_then(|node| node.inputs.get(edge.output))
        {
            edge = input;
        }
        edge
    }

    pub fn has_dataflow(&self) -> bool {
        self.nodes.iter().any(|node| node.dataflow().is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Text(Bytes),
    Int(i64),
    Float(f32),
    Bool(bool),
    /// A reference or quantized type is given as the plain one. The number is TensorFlow's, without the reference.
    Type(Option<DType>, i32),
    /// `None` if the rank is unknown. An open size is -1.
    Shape(Option<Vec<i64>>),
    Tensor(Tensor),
    Function(Name),
    List(Vec<Attr>),
}

/// What reading a model needs to know about TensorFlow's ops.
pub trait Catalog: Sync {
    /// The names of the outputs of an op that has several. Only the last may be a list.
    fn output_names(&self, op: &str) -> &[&'static str];

    /// Whether the op is known to be one of TensorFlow's own.
    fn is_stock_op(&self, op: &str) -> bool;

    /// The only output of a graph without inputs, if it is the same on every run and can be worked out.
    fn output_value(&self, graph: &Graph) -> Option<Tensor>;
}

/// The part of a model that the user asks for.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Empty for all.
    pub signatures: Vec<String>,
    pub tags: Option<Vec<String>>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Shapes by input name. An open size is -1.
    pub shapes: Vec<(String, Vec<i64>)>,
    pub checkpoint: Option<PathBuf>,
    pub order: Order,
    /// Leaves weights unread until they are used, for a caller that keeps no result.
    pub skips_checksums: bool,
    pub fallbacks: Fallbacks,
    pub narrows_float64: bool,
}

impl Node {
    pub fn new(name: Name, op: &str, inputs: Vec<Edge>) -> Self {
        Self {
            name,
            op: op.into(),
            inputs,
            attrs: Vec::new(),
            bodies: Vec::new(),
            controls: Vec::new(),
            writes: false,
            only_acts_outside: false,
            foreign: None,
        }
    }

    pub fn dataflow(&self) -> Option<Dataflow> {
        Dataflow::of(&self.op)
    }

    /// How many ways a Switch has that takes an index. One that takes a bool gives `None`.
    pub fn ways(&self) -> Option<usize> {
        const MOST: i64 = 1 << 16;
        if let Some(Attr::Int(ways)) = self.attr("num_outs") { Some((*ways).clamp(1, MOST) as usize) } else { None }
    }

    pub fn attr(&self, key: &str) -> Option<&Attr> {
        self.attrs.iter().find(|(name, _)| &**name == key).map(|(_, attr)| attr)
    }

    /// As TensorFlow and `--outputs` spell it.
    pub fn tensor_name(&self, output: usize) -> Name {
        if output == 0 { self.name.clone() } else { format!("{}:{output}", self.name).into() }
    }
}
