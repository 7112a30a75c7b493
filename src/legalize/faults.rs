//! Turns the nodes that did not convert into diagnostics, one for each cause.

use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Diagnostics, counted, join, quoted_list};
use crate::ir::Name;

pub struct Fault {
    pub node: Name,
    pub op: Name,
    pub excerpt: String,
    /// The inputs at which the graph could end instead.
    pub cut_points: Vec<Name>,
    /// `None` if the op has no lowering at all.
    pub error: Option<Diagnostic>,
}

pub fn report(faults: Vec<Fault>) -> Diagnostics {
    let mut by_cause: IndexMap<(Name, Option<String>), Vec<Fault>> = IndexMap::new();
    for fault in faults {
        let cause = (fault.op.clone(), fault.error.as_ref().map(|error| error.message.clone()));
        by_cause.entry(cause).or_default().push(fault);
    }
    Diagnostics(by_cause.into_values().map(|group| describe(&group)).collect())
}

fn describe(group: &[Fault]) -> Diagnostic {
    let (first, others) = (&group[0], &group[1..]);
    let unsupported = || {
        let message = format!("TFLite has no builtin for `{}` ({})", first.op, counted(group.len(), "node"));
        Diagnostic::new("unsupported-op", message)
    };
    let mut diagnostic = first.error.clone().unwrap_or_else(unsupported).at_node(&first.node).excerpt(&first.excerpt);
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
