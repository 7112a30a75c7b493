//! Reads a node's attributes, and notes which ones were asked for.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::diagnostic::quoted_list;
use crate::import::{Attr, Graph};
use crate::ir::Name;
use crate::tensor::{DType, Tensor};

pub struct Attrs<'a> {
    given: &'a [(Name, Attr)],
    asked: Vec<&'static str>,
    /// The node's regions.
    pub bodies: &'a [Arc<Graph>],
}

/// A Rust type that some attributes can be read as.
pub trait FromAttr: Sized {
    fn from_attr(attr: &Attr) -> Option<Self>;
}

/// A shape attribute: `None` if the rank is unknown, and -1 for an open size.
pub struct DeclaredShape(pub Option<Vec<i64>>);

macro_rules! from_attr {
    ($($ty:ty: $pattern:pat => $value:expr,)*) => {$(
        impl FromAttr for $ty {
            fn from_attr(attr: &Attr) -> Option<Self> {
                let $pattern = attr else { return None };
                $value
            }
        }
    )*};
}

from_attr! {
    i64: Attr::Int(value) => Some(*value),
    i32: Attr::Int(value) => (*value).try_into().ok(),
    usize: Attr::Int(value) => u32::try_from(*value).ok().map(|value| value as usize),
    f32: Attr::Float(value) => Some(*value),
    bool: Attr::Bool(value) => Some(*value),
    String: Attr::Text(value) => String::from_utf8(value.to_vec()).ok(),
    DType: Attr::Type(dtype, _) => *dtype,
    DeclaredShape: Attr::Shape(sizes) => Some(DeclaredShape(sizes.clone())),
    Tensor: Attr::Tensor(tensor) => Some(tensor.clone()),
}

impl FromAttr for Attr {
    fn from_attr(attr: &Attr) -> Option<Self> {
        Some(attr.clone())
    }
}

impl<T: FromAttr> FromAttr for Vec<T> {
    fn from_attr(attr: &Attr) -> Option<Self> {
        let Attr::List(items) = attr else { return None };
        items.iter().map(T::from_attr).collect()
    }
}

impl<'a> Attrs<'a> {
    pub fn new(given: &'a [(Name, Attr)]) -> Self {
        Self { given, asked: Vec::new(), bodies: &[] }
    }

    pub fn optional<T: FromAttr>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.asked.push(name);
        let Some((_, attr)) = self.given.iter().find(|(key, _)| **key == *name) else { return Ok(None) };
        T::from_attr(attr)
            .map(Some)
            .with_context(|| format!("the attribute `{name}` has a wrong type or is out of range"))
    }

    pub fn get<T: FromAttr>(&mut self, name: &'static str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("the attribute `{name}` is missing"))
    }

    /// `default` must be the one in TensorFlow's definition of the op: exports leave such values out.
    pub fn or<T: FromAttr>(&mut self, name: &'static str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// A text attribute that is one of `choices`. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.or(name, choices[0].0.to_owned())?;
        match choices.iter().find(|choice| choice.0 == text) {
            Some(choice) => Ok(choice.1),
            None => {
                bail!("`{name}` is `{text}`, and not one of {}", quoted_list(choices.iter().map(|choice| choice.0)))
            }
        }
    }

    pub fn was_asked(&self, name: &str) -> bool {
        self.asked.contains(&name)
    }
}
