//! The ops that are more than functions of tensors, with their attributes read. Lowering and the verifier each
//! give them a meaning of their own.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::Op;
use crate::ir::{Builder, Name, Value, Values};
use crate::tensor::{DType, Tensor};

#[derive(Clone)]
pub enum Structure {
    If,
    Case,
    While,
    /// One of TensorFlow 1's control flow ops.
    Dataflow,
    List(ListOp),
    Variable(Arc<Variable>),
    Table(Arc<Lookup>),
    Find,
    TableSize,
}

pub struct Variable {
    pub name: Name,
    /// Its value once the model is loaded.
    pub start: Tensor,
    /// Whether it is a TensorFlow 1 reference, which stands wherever its value may, and not a handle.
    pub is_reference: bool,
    /// Whether TensorFlow too refuses a value of another shape.
    pub has_fixed_shape: bool,
}

/// A table that never changes.
pub struct Lookup {
    pub name: Name,
    pub keys: Tensor,
    pub values: Tensor,
}

/// An op on a TensorList, or on a TensorArray.
#[derive(Clone)]
pub struct ListOp {
    pub action: ListAction,
    /// What each input is.
    pub roles: &'static [Role],
    /// Whether it is of the TensorArray family, where a handle names the elements and a float orders the ops.
    pub is_array: bool,
    pub dtype: Option<DType>,
    /// The shape of an element, if an attribute gives it.
    pub element_shape: Option<Vec<i64>>,
    /// The dtype in which the op gives that shape.
    pub shape_dtype: DType,
    /// Whether a write past the end lengthens the list.
    pub grows: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListAction {
    New,
    FromTensor,
    Length,
    ElementShape,
    Resize,
    Get,
    Set,
    Push,
    Pop,
    Gather,
    Scatter,
    Stack,
    Concat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Handle,
    /// A list, or the float that follows an array's writes.
    List,
    Index,
    Value,
    Length,
    ElementShape,
    Unused,
}

impl ListOp {
    pub fn optional<'a, T>(&self, role: Role, inputs: &'a [T]) -> Option<&'a T> {
        inputs.get(self.roles.iter().position(|&known| known == role)?)
    }

    pub fn operand<'a, T>(&self, role: Role, inputs: &'a [T]) -> Result<&'a T> {
        self.optional(role, inputs).with_context(|| format!("the op takes {} inputs", self.roles.len()))
    }
}

impl Op for Structure {
    fn eval(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
        bail!("the op is not a function of tensors")
    }

    fn lower(&self, _: &mut Builder, _: &[Value]) -> Result<Values> {
        bail!("the op is not a function of tensors")
    }

    fn structure(&self) -> Option<&Structure> {
        Some(self)
    }
}
