//! One entry of a runtime's table, and the view of a node that its rules get.

use super::Objection::{self, Unless};
use super::{Fault, Shortcut};
use crate::ir::{Facts, Graph, Node, Op, Value};
use crate::tensor::DType::{self, *};
use crate::tensor::MAX_RANK;

pub const FLOATS: &[DType] = &[F32];
pub const INT8: &[DType] = &[I8];
pub const INT16: &[DType] = &[I16];
pub const INTS: &[DType] = &[I8, I16];

/// The objection to a node that fails the test.
pub type Rule = (Objection, fn(&Site) -> bool);

#[derive(Clone, Copy)]
pub struct Kernel {
    /// Of unquantized data. A kernel may take more than are listed.
    pub dtypes: &'static [DType],
    /// Of quantized data.
    pub quantized: &'static [DType],
    /// Of any operand or result.
    pub max_rank: usize,
    /// How many of its first operands may hold int64 sizes, axes or indices. The others must be int32.
    wide_operands: usize,
    /// Whether it multiplies floats by these int8 weights, and fast.
    pub hybrid: fn(&Site) -> bool,
    pub rules: &'static [Rule],
    pub faults: &'static [Fault],
    /// What it does for quantized data of these dtypes.
    pub shortcut: Option<(&'static [DType], Shortcut)>,
}

impl Kernel {
    pub const fn of(dtypes: &'static [DType]) -> Self {
        Self {
            dtypes,
            quantized: &[],
            max_rank: MAX_RANK,
            wide_operands: 0,
            hybrid: |_| false,
            rules: &[],
            faults: &[],
            shortcut: None,
        }
    }

    pub const fn quantized(self, quantized: &'static [DType]) -> Self {
        Self { quantized, ..self }
    }

    pub const fn rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    pub const fn wide_indices(self) -> Self {
        Self { wide_operands: usize::MAX, ..self }
    }

    pub const fn wide_first_index(self) -> Self {
        Self { wide_operands: 1, ..self }
    }

    pub const fn hybrid(self, hybrid: fn(&Site) -> bool) -> Self {
        Self { hybrid, ..self }
    }

    pub const fn rules(self, rules: &'static [Rule]) -> Self {
        Self { rules, ..self }
    }

    pub const fn faults(self, faults: &'static [Fault]) -> Self {
        Self { faults, ..self }
    }

    pub const fn shortcut(self, dtypes: &'static [DType], shortcut: Shortcut) -> Self {
        Self { shortcut: Some((dtypes, shortcut)), ..self }
    }

    pub fn takes(&self, data: &Facts) -> bool {
        if data.quantization.is_some() { self.quantized } else { self.dtypes }.contains(&data.dtype)
    }

    /// The dtype that an operand of sizes, axes or indices must be given, if it has another.
    pub fn index_dtype(&self, op: &Op, at: usize, operand: &Facts) -> Option<DType> {
        let wanted = if at < self.wide_operands && matches!(operand.dtype, I64 | U32 | U64) { I64 } else { I32 };
        (!op.spec().is_data(at) && operand.dtype.is_integer() && operand.dtype != wanted).then_some(wanted)
    }
}

pub struct Site<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
}

impl Site<'_> {
    pub fn input(&self, at: usize) -> &Facts {
        &self.graph[self.node.inputs.get(at).copied().unwrap_or(Value::ABSENT)]
    }

    pub fn output(&self) -> &Facts {
        &self.graph[self.node.outputs.first().copied().unwrap_or(Value::ABSENT)]
    }

    pub fn operands(&self) -> std::ops::Range<usize> {
        0..self.node.inputs.len()
    }

    pub fn ints(&self, at: usize) -> Vec<i64> {
        self.input(at).ints().unwrap_or_default()
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Facts> {
        self.node.inputs.iter().chain(&self.node.outputs).map(|&x| &self.graph[x])
    }

    /// The data operands and the results.
    pub fn data(&self) -> impl Iterator<Item = &Facts> {
        let operands = self.operands().filter(|&at| self.node.op.spec().is_data(at)).map(|at| &self.node.inputs[at]);
        operands.chain(&self.node.outputs).filter(|&&x| x != Value::ABSENT).map(|&x| &self.graph[x])
    }

    /// Delegates do that themselves, once.
    pub fn widens_weights(&self) -> bool {
        matches!(self.node.op, Op::Dequantize(_)) && self.input(0).constant.is_some()
    }

    /// To a delegate.
    pub fn is_constant(&self, at: usize) -> bool {
        let producer = self.node.inputs.get(at).and_then(|&x| self.graph.producer(x));
        self.input(at).constant.is_some() || producer.is_some_and(|node| Site { node, ..*self }.widens_weights())
    }
}

pub const SETTINGS: Rule = (Unless("constant int32 sizes and axes"), |on| {
    let mut settings = on.operands().filter(|&at| !on.node.op.spec().is_data(at));
    settings.all(|at| on.is_constant(at) && on.input(at).dtype == I32)
});
pub const WEIGHTS: Rule = (Unless("constant weights"), |on| on.operands().skip(1).all(|at| on.is_constant(at)));
pub const TRANSPOSED_WEIGHTS: Rule = (Unless("constant weights"), |on| on.is_constant(1) && on.is_constant(3));
