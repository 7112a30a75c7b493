//! Finds a node's op in the table and reads its attributes.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::{Attrs, Op, TfOp, ops};
use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Graph, Node, Source};
use crate::ir::Name;

pub fn find(name: &str) -> Option<&'static TfOp> {
    static TABLE: LazyLock<FxHashMap<&str, TfOp>> =
        LazyLock::new(|| ops::FAMILIES.iter().flat_map(|family| family.1()).map(|op| (op.name, op)).collect());
    TABLE.get(name)
}

/// The row of an op that does part of another's work.
pub(super) fn require(name: &str) -> Result<&'static TfOp> {
    find(name).with_context(|| format!("the op `{name}` is not supported"))
}

/// Types and input counts repeat what the inputs show.
fn follows_from_inputs(name: &str, attr: &Attr) -> bool {
    match attr {
        Attr::List(items) => items.first().is_some_and(|item| follows_from_inputs("", item)),
        _ => name == "N" || matches!(attr, Attr::Type(..)),
    }
}

type Unread<'a> = Vec<&'a (Name, Attr)>;

impl TfOp {
    /// Reads the attributes. Also gives those that were neither read nor waived.
    pub fn bind<'a>(&self, given: &'a [(Name, Attr)]) -> Result<(Box<dyn Op>, Unread<'a>)> {
        self.bind_with_bodies(given, &[])
    }

    fn bind_with_bodies<'a>(
        &self,
        given: &'a [(Name, Attr)],
        bodies: &'a [Arc<Graph>],
    ) -> Result<(Box<dyn Op>, Unread<'a>)> {
        let mut attrs = Attrs::new(given);
        attrs.bodies = bodies;
        let op = (self.read)(&mut attrs)?;
        let handled =
            |name: &str, attr| attrs.was_asked(name) || self.ignored.contains(&name) || follows_from_inputs(name, attr);
        Ok((op, given.iter().filter(|(name, attr)| !handled(name, attr)).collect()))
    }

    /// Refuses a node that sets an attribute which its TensorFlow declares and we do not know.
    pub fn read_node(&self, node: &Node, source: &Source) -> Result<Box<dyn Op>> {
        let (op, unread) = self.bind_with_bodies(&node.attrs, &node.bodies)?;
        for (name, attr) in unread {
            let mut declared = source.declared.get(&node.op).into_iter().flatten();
            if declared.any(|(known, default)| known == name && default.as_ref() != Some(attr)) {
                let error = Diagnostic::new(
                    "unsupported-attribute",
                    format!("the attribute `{name}` of `{}` is not supported", node.op),
                );
                bail!(error.help("export the model with that attribute at its default"));
            }
        }
        Ok(op)
    }
}
