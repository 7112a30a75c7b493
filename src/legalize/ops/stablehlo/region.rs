//! A region that says how to combine or compare elements. `eval` runs it; a lowering must know it by its operators.

use anyhow::{Context, Result, bail, ensure};

use crate::diagnostic::Diagnostic;
use crate::import::{Edge, Graph};
use crate::ir::pattern::{op, pattern};
use crate::ir::{self, Builder, Type, Value};
use crate::kernels;
use crate::legalize::{Attrs, Op, find};
use crate::tensor::{DType, Tensor};

struct Step {
    name: &'static str,
    op: Box<dyn Op>,
    inputs: Vec<Edge>,
}

pub struct Region {
    /// The op that it belongs to.
    owner: &'static str,
    /// With the values that it uses from outside. Those come last, here and among the node's inputs.
    arguments: usize,
    captures: usize,
    steps: Vec<Step>,
    outputs: Vec<Edge>,
    /// Those of the node's results.
    dtypes: Vec<DType>,
}

fn refusal(owner: &str) -> Diagnostic {
    Diagnostic::new("unsupported-op", format!("the region of this `{owner}` is not supported"))
        .help("reduce by a sum, product, maximum, minimum, argmax or argmin, and sort by one key")
}

impl Region {
    pub fn read(attrs: &mut Attrs, owner: &'static str) -> Result<Self> {
        let [body] = attrs.bodies else { bail!("the op needs one region") };
        let Graph { nodes, outputs, .. } = &**body;
        let arguments = nodes.iter().take_while(|node| &*node.op == "Placeholder").count();
        let mut steps = Vec::new();
        for node in &nodes[arguments..] {
            let row = find(&node.op).filter(|row| row.broadcasts || row.name == "stablehlo.constant");
            let row = row.ok_or_else(|| refusal(owner))?;
            steps.push(Step { name: row.name, op: row.bind(&node.attrs)?.0, inputs: node.inputs.clone() });
        }
        let captures = attrs.get("captures")?;
        Ok(Self { owner, arguments, captures, steps, outputs: outputs.clone(), dtypes: attrs.get("dtypes")? })
    }

    pub fn refusal(&self) -> Diagnostic {
        refusal(self.owner)
    }

    /// The node's own operands, and what the region captures.
    pub fn split<'a, T>(&self, inputs: &'a [T]) -> Result<[&'a [T]; 2]> {
        let own = inputs.len().checked_sub(self.captures).context("the op has too few operands")?;
        Ok([&inputs[..own], &inputs[own..]])
    }

    /// Refuses an op whose results are wider than its operands.
    pub fn check_dtypes(&self, operands: impl Iterator<Item = DType>) -> Result<()> {
        ensure!(operands.eq(self.dtypes.iter().copied()), self.refusal());
        Ok(())
    }

    /// The name of the op, if the region does nothing but apply one to its two arguments.
    pub fn only_op(&self) -> Option<&'static str> {
        let [first, second, result] = [0, 1, 2].map(|node| Edge { node, output: 0 });
        let [step] = &self.steps[..] else { return None };
        (self.arguments == 2 && step.inputs == [first, second] && self.outputs == [result]).then_some(step.name)
    }

    fn run<T: Clone>(&self, mut held: Vec<T>, mut apply: impl FnMut(&dyn Op, &[T]) -> Result<T>) -> Result<Vec<T>> {
        ensure!(held.len() == self.arguments, "the region takes {} arguments, not {}", self.arguments, held.len());
        let read = |held: &[T], edges: &[Edge]| edges.iter().map(|edge| held[edge.node].clone()).collect::<Vec<_>>();
        for step in &self.steps {
            held.push(apply(&*step.op, &read(&held, &step.inputs))?);
        }
        Ok(read(&held, &self.outputs))
    }

    /// Runs it on all the elements of its arguments at once. Each result has the shape of the last argument.
    pub fn eval(&self, arguments: &[Tensor], captured: &[Tensor]) -> Result<Vec<Tensor>> {
        let shape = arguments.last().context("the op has no operands")?.shape();
        let results = self.run([arguments, captured].concat(), |op, inputs| Ok(op.eval(inputs)?.remove(0)))?;
        results.iter().map(|result| kernels::broadcast_to(result, shape)).collect()
    }

    /// As [`Self::eval`], for a region of two arguments and one result.
    pub fn eval_pair(&self, first: Tensor, second: Tensor, captured: &[Tensor]) -> Result<Tensor> {
        let dtype = first.dtype();
        let result = self.eval(&[first, second], captured)?.pop().filter(|result| result.dtype() == dtype);
        result.context("the region does not give what it takes")
    }

    /// Its operators, as a graph on scalars of `dtypes`. All that it captures must be constant.
    pub fn lowered(&self, outer: &Builder, dtypes: &[DType], captured: &[Value]) -> Result<ir::Graph> {
        let mut b = Builder::default();
        let mut arguments: Vec<Value> = dtypes.iter().map(|&dtype| b.input(Type::fixed(dtype, &[]))).collect();
        for &value in captured {
            arguments.push(b.constant(outer[value].constant.clone().ok_or_else(|| self.refusal())?));
        }
        let outputs = self.run(arguments, |op, inputs| Ok(op.lower(&mut b, inputs).map_err(|_| self.refusal())?[0]))?;
        Ok(b.finish(outputs))
    }
}

/// A commutative operator that a region applies to its two arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    Add,
    Multiply,
    Maximum,
    Minimum,
    Or,
    And,
}

impl Combiner {
    pub fn of(region: &ir::Graph) -> Option<Self> {
        let &[result] = &region.outputs[..] else { return None };
        let combining = pattern!(|a, b| op!(Add | Mul | Maximum | Minimum | LogicalOr | LogicalAnd(a, b)).either_way());
        combining.ways(region, result).find(|operands| region.inputs == operands)?;
        Some(match region.producer(result)?.op {
            ir::Op::Add(_) => Self::Add,
            ir::Op::Mul(_) => Self::Multiply,
            ir::Op::Maximum(_) => Self::Maximum,
            ir::Op::Minimum(_) => Self::Minimum,
            ir::Op::LogicalOr(_) => Self::Or,
            _ => Self::And,
        })
    }

    /// TensorFlow's op for two tensors.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Add => "AddV2",
            Self::Multiply => "Mul",
            Self::Maximum => "Maximum",
            Self::Minimum => "Minimum",
            Self::Or => "LogicalOr",
            Self::And => "LogicalAnd",
        }
    }

    /// TensorFlow's op for the elements along some axes.
    pub fn reduction(self) -> &'static str {
        match self {
            Self::Add => "Sum",
            Self::Multiply => "Prod",
            Self::Maximum => "Max",
            Self::Minimum => "Min",
            Self::Or => "Any",
            Self::And => "All",
        }
    }

    /// Whether `start` is a constant that leaves every element as it is.
    pub fn is_neutral(self, b: &Builder, start: Value) -> bool {
        let range = b[start].dtype.integer_range();
        let neutral = match self {
            Self::Add | Self::Or => 0.0,
            Self::Multiply | Self::And => 1.0,
            Self::Maximum => range.map_or(f64::NEG_INFINITY, |(least, _)| least as f64),
            Self::Minimum => range.map_or(f64::INFINITY, |(_, most)| most as f64),
        };
        b[start].number() == Some(neutral)
    }
}
