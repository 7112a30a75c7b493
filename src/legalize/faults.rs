//! Turns the nodes that did not convert into diagnostics, one for each cause.

use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Diagnostics, counted, join, quoted_list};
use crate::import::{Node, STAND_IN_PREFIX};
use crate::ir::Name;

pub struct Fault {
    pub node: Name,
    pub op: Name,
    pub acts_outside: bool,
    pub excerpt: Option<String>,
    /// The inputs at which the graph could end instead.
    pub cut_points: Vec<Name>,
    /// `None` if the op has no lowering at all.
    pub error: Option<Diagnostic>,
}

impl Fault {
    pub fn new(node: &Node, error: Option<anyhow::Error>) -> Self {
        let error = error.map(|error| Diagnostic::from_error("bad-operands", error));
        Self {
            node: node.name.clone(),
            op: node.op.clone(),
            acts_outside: node.only_acts_outside,
            excerpt: None,
            cut_points: Vec::new(),
            error,
        }
    }
}

/// Why a tensor did not convert.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cause(usize);

/// Each cause is a fault, earlier causes, or both.
#[derive(Default)]
pub struct Faults(Vec<(Option<Fault>, Vec<Cause>)>);

impl Faults {
    pub fn add(&mut self, fault: Option<Fault>, behind: Vec<Cause>) -> Cause {
        self.0.push((fault, behind));
        Cause(self.0.len() - 1)
    }

    /// `None` if there are no causes.
    pub fn join(&mut self, causes: impl IntoIterator<Item = Cause>) -> Option<Cause> {
        Some(Vec::from_iter(causes)).filter(|causes| !causes.is_empty()).map(|causes| self.add(None, causes))
    }

    pub fn report(&self, cause: Cause) -> Diagnostics {
        let mut counts = vec![false; cause.0 + 1];
        counts[cause.0] = true;
        for at in (0..=cause.0).rev() {
            if counts[at] {
                self.0[at].1.iter().for_each(|earlier| counts[earlier.0] = true);
            }
        }
        // A loop's body is lowered more than once.
        let mut by_cause: IndexMap<_, IndexMap<&Name, &Fault>> = IndexMap::new();
        for fault in self.0.iter().zip(counts).filter(|(_, counts)| *counts).filter_map(|(entry, _)| entry.0.as_ref()) {
            let cause = (&fault.op, fault.error.as_ref().map(|error| &error.message));
            by_cause.entry(cause).or_default().entry(&fault.node).or_insert(fault);
        }
        Diagnostics(by_cause.into_values().map(|group| describe(&Vec::from_iter(group.into_values()))).collect())
    }
}

fn unsupported(fault: &Fault, count: usize) -> Diagnostic {
    let stood_for = fault.op.strip_prefix(STAND_IN_PREFIX);
    let op = stood_for.unwrap_or(&fault.op);
    let mut error =
        Diagnostic::new("unsupported-op", format!("TFLite has no builtin for `{op}` ({})", counted(count, "node")));
    if stood_for.is_some() {
        error = error.note("a function stands for it by the attribute `_implements`, and its body may be a mere dummy");
        error = error.note("to convert the body itself, export the function without `experimental_implements`");
    }
    if fault.acts_outside {
        error = error.note("it has an effect outside the model, which would be lost");
        error = error.help("export the model without it, or convert only the other signatures with --signature");
    }
    error.note(match super::foreign::is_in_flex(&fault.op) {
        true => "--allow-select-tf-ops keeps it as a Flex operator, which needs TensorFlow's kernels in the app",
        false => "--allow-custom-ops keeps it as a custom operator, whose kernel the app must supply",
    })
}

fn describe(group: &[&Fault]) -> Diagnostic {
    let first = group[0];
    let others = &group[1..];
    let mut diagnostic = first.error.clone().unwrap_or_else(|| unsupported(first, group.len())).at_node(&first.node);
    diagnostic.excerpt = diagnostic.excerpt.or(first.excerpt.clone());
    if !others.is_empty() {
        diagnostic = diagnostic.note(format!("also at {}", quoted_list(others.iter().map(|fault| &fault.node))));
    }
    diagnostic.help(match (&first.error, &first.cut_points[..]) {
        (Some(_), _) => "check this node's inputs and attributes, or leave it out with --inputs or --outputs".into(),
        (None, []) => {
            format!("start the graph later with `--inputs {}` and compute that in your application", first.node)
        }
        (None, before) => {
            format!("end the graph earlier with `--outputs {}` and do the rest in your application", join(before, ","))
        }
    })
}
