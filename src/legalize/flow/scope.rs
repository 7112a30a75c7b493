//! What a TensorFlow tensor becomes, and the graph that it is being lowered into.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::lists::List;
use crate::ir::{Builder, Name, Value};
use crate::legalize::faults::Cause;
use crate::legalize::{Lookup, Variable};

/// A handle is resolved during conversion: each graph that uses a variable or a table names it anew.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    List(List),
    Variable(Arc<Variable>),
    Table(Arc<Lookup>),
    Poison(Cause),
}

impl Item {
    pub fn poison(&self) -> Option<Cause> {
        if let Self::Poison(cause) = self { Some(*cause) } else { None }
    }

    /// The one value that stands for it at run time.
    pub fn value(&self) -> Option<Value> {
        match self {
            Self::Tensor(value) | Self::List(List { value, .. }) => Some(*value),
            _ => None,
        }
    }

    /// The same item in another graph, or at another time.
    pub fn with_value(&self, value: Value) -> Self {
        match self {
            Self::List(list) => Self::List(list.with_value(value)),
            _ => Self::Tensor(value),
        }
    }

    pub fn is_same_resource(&self, other: &Item) -> bool {
        match (self, other) {
            (Self::Variable(a), Self::Variable(b)) => a.name == b.name,
            (Self::Table(a), Self::Table(b)) => a.name == b.name,
            _ => false,
        }
    }
}

/// One graph that is being built.
#[derive(Default)]
pub struct Scope {
    pub builder: Builder,
    /// The faults of nodes that had to run although no output reads them.
    pub failed_writes: Vec<Cause>,
    pub(super) variable_handles: FxHashMap<Name, Value>,
    /// The values of the enclosing graph that this one takes unchanged, and its inputs for them.
    pub(super) captures: IndexMap<Value, Value>,
}

impl Scope {
    /// An item of the `outer` graph, as this one sees it. A constant stays one.
    pub(super) fn capture(&mut self, outer: &Builder, item: &Item) -> Item {
        let Some(value) = item.value() else { return item.clone() };
        item.with_value(match &outer[value].constant {
            Some(constant) => self.builder.constant(constant.clone()),
            None => *self.captures.entry(value).or_insert_with(|| self.builder.input_like(&outer[value])),
        })
    }

    /// A graph inside `outer` that takes all of `items` unchanged.
    pub(super) fn inside(outer: &Builder, items: &[Item]) -> (Self, Vec<Item>) {
        let mut scope = Self::default();
        let items = items.iter().map(|item| scope.capture(outer, item)).collect();
        (scope, items)
    }
}
