//! What the table says about an operator, beyond its options.

use std::ops::RangeInclusive;

use super::Scales;
use crate::ir::Facts;
use crate::tensor::DType;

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
    pub scales: Scales,
}

impl Spec {
    pub(super) const fn new(
        name: &'static str,
        code: Option<i32>,
        options_tag: u8,
        arity: RangeInclusive<usize>,
    ) -> Self {
        Self {
            name,
            code,
            options_tag,
            arity,
            class: Class::Other,
            effect: Effect::Pure,
            data: 1,
            scales: Scales::Free,
        }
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

    pub(super) const fn scales(mut self, scales: Scales) -> Self {
        self.scales = scales;
        self
    }

    pub fn is_data(&self, operand: usize) -> bool {
        self.data >> operand.min(31) & 1 == 1
    }

    /// The first data operand, whose dtype picks the kernel.
    pub fn first_data(&self) -> usize {
        self.data.trailing_zeros() as usize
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

    pub(super) fn max_rank(&self) -> usize {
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
