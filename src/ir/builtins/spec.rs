//! What the table says about an operator, beyond its options.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::Scales;
use crate::diagnostic::join;
use crate::ir::Facts;
use crate::tensor::{DType, MAX_RANK};

/// What general passes may assume about an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Each output element depends on the elements at the same place in the operands, broadcast together.
    Elementwise,
    /// Each output element is a copy of an element of a data operand, or zero.
    Moves,
    /// Reduces operand 0 over the axes in operand 1.
    Reduces,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Pure,
    /// Random, or reads state: never folded or merged, but dropped if unused.
    Varies,
    /// Always kept, in program order.
    Writes,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub name: &'static str,
    /// `None` for an internal operator, which is expanded before export.
    pub code: Option<i32>,
    /// The member of the `BuiltinOptions` union, or 0.
    pub options_tag: u8,
    pub arity: RangeInclusive<usize>,
    pub class: Class,
    pub effect: Effect,
    /// Bit `i` is set if operand `i` is data, and not sizes, axes, indices or a condition. The last bit repeats.
    data: u32,
    /// The dtypes of unquantized data that every supported runtime has a kernel for.
    pub dtypes: &'static [DType],
    /// The highest rank of an operand or output that every supported runtime takes.
    pub max_rank: usize,
    /// The dtypes of quantized data that every supported runtime has a kernel for.
    pub quantized: &'static [DType],
    pub scales: Scales,
}

impl Spec {
    pub(super) const fn new(
        name: &'static str,
        code: Option<i32>,
        options_tag: u8,
        arity: RangeInclusive<usize>,
    ) -> Self {
        let (class, effect, dtypes) = (Class::Other, Effect::Pure, &[DType::F32]);
        let (quantized, scales) = (&[], Scales::Free);
        Self { name, code, options_tag, arity, class, effect, data: 1, dtypes, max_rank: MAX_RANK, quantized, scales }
    }

    pub(super) const fn class(mut self, class: Class) -> Self {
        self.class = class;
        self.data = if matches!(class, Class::Elementwise) { u32::MAX } else { self.data };
        self
    }

    pub(super) const fn effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self
    }

    pub(super) const fn data(mut self, operands: u32) -> Self {
        self.data = operands;
        self
    }

    pub(super) const fn dtypes(mut self, dtypes: &'static [DType]) -> Self {
        self.dtypes = dtypes;
        self
    }

    pub(super) const fn max_rank(mut self, rank: usize) -> Self {
        self.max_rank = rank;
        self
    }

    pub(super) const fn quant(mut self, scales: Scales, dtypes: &'static [DType]) -> Self {
        (self.scales, self.quantized) = (scales, dtypes);
        self
    }

    pub fn is_data(&self, operand: usize) -> bool {
        self.data >> operand.min(31) & 1 == 1
    }

    /// The first data operand, whose dtype picks the kernel.
    pub fn first_data(&self) -> usize {
        self.data.trailing_zeros() as usize
    }

    /// Whether the runtimes have a kernel for this use.
    pub fn check_limits(&self, usage: &Usage) -> Result<()> {
        let name = self.name;
        // The quantizer takes the internal operators that have a rule for it.
        ensure!(self.code.is_some() || !self.quantized.is_empty(), "TFLite has no builtin for {name}");
        if let Some(data) = usage.inputs.get(self.first_data()) {
            let (dtype, known) = (data.dtype, self.dtypes);
            ensure!(known.contains(&dtype), "TFLite's {name} takes {}, but not {dtype}", join(known, ", "));
        }
        let (rank, most) = (usage.max_rank(), self.max_rank);
        ensure!(rank <= most, "TFLite's {name} takes tensors up to rank {most}, but not rank {rank}");
        Ok(())
    }
}

/// The tensors around one node.
pub struct Usage<'a> {
    pub inputs: &'a [&'a Facts],
    pub outputs: &'a [&'a Facts],
}

impl Usage<'_> {
    pub(super) fn is(&self, operand: usize, dtype: DType) -> bool {
        self.inputs.get(operand).is_some_and(|input| input.dtype == dtype)
    }

    /// Whether any operand or output has `dtype`.
    pub(super) fn any(&self, dtype: DType) -> bool {
        self.inputs.iter().chain(self.outputs).any(|tensor| tensor.dtype == dtype)
    }

    pub(super) fn rank(&self, operand: usize) -> usize {
        self.inputs[operand].rank()
    }

    pub fn max_rank(&self) -> usize {
        self.inputs.iter().chain(self.outputs).map(|tensor| tensor.rank()).max().unwrap_or(0)
    }

    pub(super) fn broadcasts(&self) -> bool {
        self.inputs[0].shape != self.inputs[1].shape
    }

    /// Whether an optional operand is given.
    pub(super) fn has(&self, operand: usize) -> bool {
        self.inputs.get(operand).is_some_and(|input| input.sizes() != [0])
    }
}

/// An operator version, and the first runtime release that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub number: i32,
    pub release: [u8; 2],
}
