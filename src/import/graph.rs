//! A TensorFlow model as the rest of the program sees it: flat graphs with calls inlined and variables frozen.

use std::path::PathBuf;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::ir::{Name, Port, Type};
use crate::tensor::{DType, Tensor};

#[derive(Debug, Default)]
pub struct Source {
    /// `serving_default` comes first.
    pub signatures: Vec<Signature>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    /// For each op that the model describes, its attributes and their defaults.
    pub declared: FxHashMap<Name, Vec<(Name, Option<Attr>)>>,
}

/// An entry point. The ports are in the order of the graph's inputs and outputs.
#[derive(Debug)]
pub struct Signature {
    pub key: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub graph: Graph,
}

#[derive(Debug, Default)]
pub struct Graph {
    /// The types of the first nodes, which are placeholders.
    pub inputs: Vec<Type>,
    /// In program order, each after those that it reads. Apart from the inputs, the outputs need them all.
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

    /// The type of the graph's only output, if it can be worked out.
    fn output_type(&self, graph: &Graph) -> Option<Type>;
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
}

impl Node {
    /// As TensorFlow and `--outputs` spell it.
    pub fn tensor_name(&self, output: usize) -> Name {
        if output == 0 { self.name.clone() } else { format!("{}:{output}", self.name).into() }
    }
}
