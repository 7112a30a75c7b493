//! A graph that is being made from StableHLO, and the operation that is being added to it.

use anyhow::{Context, Result, ensure};

use super::vhlo::{Attributes, TensorType};
use crate::import::{Attr, Edge, Graph, Node};
use crate::ir::Name;
use crate::kernels;
use crate::tensor::{DType, Tensor};

/// One operation, with its operands found.
pub struct Site<'a> {
    pub kind: &'a str,
    pub inputs: Vec<Edge>,
    pub types: Vec<TensorType>,
    pub results: Vec<TensorType>,
    pub attrs: Attributes<'a>,
}

impl Site<'_> {
    pub fn operands<const N: usize>(&self) -> Result<[Edge; N]> {
        let operands = self.inputs[..].try_into().ok();
        operands.with_context(|| format!("`stablehlo.{}` takes {N} operands, not {}", self.kind, self.inputs.len()))
    }

    /// The type of the first operand.
    pub fn operand(&self) -> Result<&TensorType> {
        self.types.first().context("the op has no operands")
    }

    pub fn result(&self) -> Result<&TensorType> {
        self.results.first().context("the op has no results")
    }

    /// Some lists of axes or sizes, as attributes of a node. One that this version of the op lacks is empty.
    pub fn lists(&self, names: &[&'static str]) -> Result<Vec<(&'static str, Attr)>> {
        let ints = |name| if self.attrs.has(name) { self.attrs.ints(name) } else { Ok(Vec::new()) };
        names.iter().map(|&name| Ok((name, int_list(&ints(name)?)))).collect()
    }
}

fn int_list(ints: &[i64]) -> Attr {
    Attr::List(ints.iter().copied().map(Attr::Int).collect())
}

pub fn type_attr(dtype: DType) -> Attr {
    Attr::Type(Some(dtype), dtype.tensorflow_code())
}

/// The first `count` outputs of the node that `first` comes from.
pub fn outputs(first: Edge, count: usize) -> Vec<Edge> {
    (0..count).map(|output| Edge { output, ..first }).collect()
}

pub struct Draft {
    pub nodes: Vec<Node>,
    arguments: usize,
    /// The name of the operation that is being added.
    pub name: Name,
}

impl Draft {
    /// Also gives the arguments.
    pub fn new(name: &Name, arguments: usize) -> (Self, Vec<Edge>) {
        let argument = |at| Node::new(format!("{name}/argument_{at}").into(), "Placeholder", Vec::new());
        let draft = Self { nodes: (0..arguments).map(argument).collect(), arguments, name: name.clone() };
        (draft, (0..arguments).map(|node| Edge { node, output: 0 }).collect())
    }

    pub fn push(&mut self, node: Node) -> Edge {
        self.nodes.push(node);
        Edge { node: self.nodes.len() - 1, output: 0 }
    }

    pub fn with<'k>(&mut self, op: &str, inputs: &[Edge], attrs: impl IntoIterator<Item = (&'k str, Attr)>) -> Edge {
        let attrs = attrs.into_iter().map(|(name, attr)| (name.into(), attr)).collect();
        self.push(Node { attrs, ..Node::new(format!("{}/{op}", self.name).into(), op, inputs.to_vec()) })
    }

    pub fn op(&mut self, op: &str, inputs: &[Edge]) -> Edge {
        self.with(op, inputs, [])
    }

    pub fn constant(&mut self, value: Tensor) -> Edge {
        self.with("Const", &[], [("value", Attr::Tensor(value))])
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Result<Edge> {
        Ok(self.constant(kernels::number(dtype, value)?))
    }

    pub fn ints(&mut self, values: &[i64]) -> Result<Edge> {
        let values: Result<Vec<i32>, _> = values.iter().map(|&value| value.try_into()).collect();
        Ok(self.constant(Tensor::vector(values.context("a size does not fit an int32")?)))
    }

    /// The sizes of a type that must be fixed.
    pub fn shape(&mut self, ty: &TensorType) -> Result<Edge> {
        ensure!(!ty.sizes.contains(&-1), "the op needs a result of a fixed shape");
        self.ints(&ty.sizes)
    }

    /// `op(x, an int32 vector)`.
    pub fn with_ints(&mut self, op: &str, x: Edge, ints: &[i64]) -> Result<Edge> {
        self.ints(ints).map(|ints| self.op(op, &[x, ints]))
    }

    /// `op(x, an int32 scalar)`.
    pub fn with_int(&mut self, op: &str, x: Edge, int: i64) -> Result<Edge> {
        let int = self.constant(Tensor::scalar(i32::try_from(int)?));
        Ok(self.op(op, &[x, int]))
    }

    pub fn cast(&mut self, x: Edge, to: DType) -> Edge {
        self.with("Cast", &[x], [("DstT", type_attr(to))])
    }

    pub fn transpose(&mut self, x: Edge, order: &[i64]) -> Result<Edge> {
        if order.iter().copied().eq(0..order.len() as i64) { Ok(x) } else { self.with_ints("Transpose", x, order) }
    }

    /// If `edge` comes from a broadcast, what it repeats and the shape that it has.
    pub fn repeated(&self, edge: Edge) -> Option<[Edge; 2]> {
        Some(&self.nodes[edge.node]).filter(|node| &*node.op == "BroadcastTo")?.inputs[..].try_into().ok()
    }

    /// The value of a constant scalar.
    pub fn scalar(&self, edge: Edge) -> Option<f64> {
        match self.nodes[edge.node].attr("value")? {
            Attr::Tensor(value) if value.rank() == 0 => kernels::cast(value, DType::F64).ok()?.to_float().ok(),
            _ => None,
        }
    }

    /// Leaves out the nodes that the outputs do not need.
    pub fn finish(self, outputs: &[Edge]) -> Graph {
        let mut needed: Vec<bool> = (0..self.nodes.len()).map(|at| at < self.arguments).collect();
        outputs.iter().for_each(|edge| needed[edge.node] = true);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            if needed[at] {
                node.inputs.iter().for_each(|edge| needed[edge.node] = true);
            }
        }
        let places: Vec<usize> =
            needed.iter().scan(0, |next, &kept| Some(std::mem::replace(next, *next + usize::from(kept)))).collect();
        let moved = |edges: &[Edge]| edges.iter().map(|edge| Edge { node: places[edge.node], ..*edge }).collect();
        let kept = self.nodes.into_iter().zip(needed).filter_map(|(node, kept)| kept.then_some(node));
        let nodes = kept.map(|node| Node { inputs: moved(&node.inputs), ..node }).collect();
        Graph { inputs: Vec::new(), nodes, outputs: moved(outputs) }
    }
}
