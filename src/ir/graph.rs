//! Graphs of operators, as plain data. Nodes stand in program order, each after those that it reads.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use smallvec::SmallVec;

use super::{Constant, Effect, Facts, Op, Type};
use crate::diagnostic::join;
use crate::tensor::Tensor;

/// A tensor in one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// An optional operand that is left out. Shape rules and kernels see it as an empty float32 vector.
    pub const ABSENT: Value = Value(0);

    /// A position below [`Graph::value_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Values = SmallVec<[Value; 4]>;

/// The name of a node or tensor in the user's model.
pub type Name = Arc<str>;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Values,
    pub outputs: Values,
    /// The TensorFlow node that this one comes from.
    pub origin: Name,
}

#[derive(Clone, Debug)]
struct Entry {
    facts: Facts,
    producer: Option<u32>,
    name: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Graph {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    nodes: Vec<Node>,
    values: Vec<Entry>,
}

impl Default for Graph {
    fn default() -> Self {
        let mut graph = Self { inputs: Vec::new(), outputs: Vec::new(), nodes: Vec::new(), values: Vec::new() };
        graph.add_value(Constant::from(Tensor::vector(Vec::<f32>::new())).into());
        graph
    }
}

impl Index<Value> for Graph {
    type Output = Facts;

    fn index(&self, value: Value) -> &Facts {
        &self.values[value.index()].facts
    }
}

impl Graph {
    /// Adds a value on trust. Readers of files and passes on fitted graphs do this; all else uses a [`super::Builder`].
    pub fn add_value(&mut self, facts: Facts) -> Value {
        self.values.push(Entry { facts, producer: None, name: None });
        Value(self.values.len() as u32 - 1)
    }

    /// Adds a node on trust, like [`Self::add_value`].
    pub fn add_node(&mut self, node: Node) {
        node.outputs.iter().for_each(|output| self.values[output.index()].producer = Some(self.nodes.len() as u32));
        self.nodes.push(node);
    }

    /// Adds a node with one new output on trust, and gives that.
    pub fn add_operator(&mut self, op: impl Into<Op>, inputs: &[Value], output: Facts, origin: &Name) -> Value {
        let output = self.add_value(output);
        self.add_node(Node {
            op: op.into(),
            inputs: inputs.into(),
            outputs: [output][..].into(),
            origin: origin.clone(),
        });
        output
    }

    /// The same values with no nodes, for a pass that adds each node again on trust.
    pub fn without_nodes(&self) -> Self {
        let values = self.values.iter().map(|entry| Entry { producer: None, ..entry.clone() }).collect();
        Self { inputs: self.inputs.clone(), outputs: self.outputs.clone(), nodes: Vec::new(), values }
    }

    /// Makes room for a graph of about the size of `other`, with the nodes that rewrites replace.
    pub(super) fn reserve_like(&mut self, other: &Graph) {
        self.nodes.reserve(2 * other.nodes.len());
        self.values.reserve(2 * other.values.len());
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn ops_mut(&mut self) -> impl Iterator<Item = &mut Op> {
        self.nodes.iter_mut().map(|node| &mut node.op)
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].producer.map(|at| &self.nodes[at as usize])
    }

    /// The name of the tensor in the user's model that this value equals, if there is one.
    pub fn name(&self, value: Value) -> Option<&Name> {
        self.values[value.index()].name.as_ref()
    }

    /// The first name that a value gets is the one that it keeps.
    pub fn offer_name(&mut self, value: Value, name: impl FnOnce() -> Name) {
        self.values[value.index()].name.get_or_insert_with(name);
    }

    pub fn facts(&self, values: &[Value]) -> SmallVec<[&Facts; 4]> {
        values.iter().map(|&value| &self[value]).collect()
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self[value].ty.clone()).collect()
    }

    /// For each value, how many operands and graph outputs read it.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        let reads = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs);
        reads.for_each(|value| counts[value.index()] += 1);
        counts
    }

    /// Checks that each tensor is written once, before it is read, by an operator with enough operands.
    pub fn validate(&self) -> Result<()> {
        let mut written: Vec<bool> = self.values.iter().map(|entry| entry.facts.constant.is_some()).collect();
        let name = |value: Value| self.name(value).map_or("", |name| name);
        let read = |written: &[bool], values: &[Value]| match values.iter().find(|value| !written[value.index()]) {
            Some(&value) => bail!("the tensor `{}` is read before it is written", name(value)),
            None => Ok(()),
        };
        let write = |written: &mut [bool], values: &[Value]| {
            values.iter().try_for_each(|&value| {
                let before = std::mem::replace(&mut written[value.index()], true);
                let is_empty = self[value].constant.as_ref().is_some_and(Constant::is_empty);
                ensure!(!before || is_empty && value != Value::ABSENT, "the tensor `{}` is written twice", name(value));
                Ok(())
            })
        };
        write(&mut written, &self.inputs)?;
        for node in &self.nodes {
            node.op.check_operand_count(node.inputs.len())?;
            read(&written, &node.inputs)?;
            write(&mut written, &node.outputs)?;
        }
        read(&written, &self.outputs)
    }

    /// Drops the nodes that write nothing and that no output depends on.
    pub fn drop_dead_nodes(&mut self) {
        let mut needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|output| needed[output.index()] = true);
        let mut is_live = vec![false; self.nodes.len()];
        for (node, is_live) in self.nodes.iter().zip(&mut is_live).rev() {
            *is_live = node.outputs.iter().any(|output| needed[output.index()]) || node.op.effect() == Effect::Writes;
            node.inputs.iter().for_each(|input| needed[input.index()] |= *is_live);
        }
        let (mut is_live, mut kept) = (is_live.into_iter(), 0..);
        self.nodes.retain(|node| {
            let place = if is_live.next() == Some(true) { kept.next() } else { None };
            node.outputs.iter().for_each(|output| self.values[output.index()].producer = place);
            place.is_some()
        });
    }
}

/// One operator a line, with values numbered in order of appearance.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let defined = self.inputs.iter().chain(self.nodes.iter().flat_map(|node| &node.outputs));
        let numbers: indexmap::IndexSet<Value> = defined.copied().collect();
        let operand = |value: &Value| match (numbers.get_index_of(value), &self[*value].constant) {
            (Some(number), _) => format!("%{number}"),
            _ if *value == Value::ABSENT => "none".into(),
            (_, Some(constant)) if constant.len() <= 8 => format!("{constant:?}"),
            _ => self[*value].ty.to_string(),
        };
        let typed = |values: &[Value]| join(values.iter().map(|v| format!("{}: {}", operand(v), self[*v].ty)), ", ");
        writeln!(f, "inputs {}", typed(&self.inputs))?;
        for node in &self.nodes {
            writeln!(f, "{} = {}({})", typed(&node.outputs), node.op, join(node.inputs.iter().map(operand), ", "))?;
        }
        writeln!(f, "outputs {}", join(self.outputs.iter().map(operand), ", "))
    }
}

/// An input or output of a signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// What callers of the signature use.
    pub name: String,
    pub tensor_name: String,
}

/// An entry point. The ports are in the order of the graph's inputs and outputs.
#[derive(Clone, Debug)]
pub struct Signature {
    pub key: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub graph: Graph,
}

/// What a `.tflite` file holds.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub signatures: Vec<Signature>,
}
