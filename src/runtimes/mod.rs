//! The runtimes that people ship, each as a table of what it takes, where it is wrong and what it costs.
//!
//! Passes ask a [`Target`], which is the set of runtimes that a file must suit.

mod cost;
mod fault;
mod gpu;
mod kernel;
mod litert_2_3;
mod objection;
mod shortcut;
mod target;
mod tensorflow_2_21;
mod xnnpack;

pub use cost::{Speed, element_count, steps};
pub use fault::Fault;
pub use gpu::{GPU, GPU_MAX_RANK};
use kernel::{Kernel, Rule, Site};
pub use litert_2_3::INTEGER_KERNELS;
pub use objection::Objection;
pub use shortcut::Shortcut;
pub use target::{Device, Target};

use crate::ir::{Dim, Facts, Graph, Node, Op, Usage, Value};

pub struct Runtime {
    pub name: &'static str,
    pub kind: Kind,
    /// It knows the operator versions of this release and of earlier ones.
    pub release: [u8; 2],
    pub kernel: fn(&Op) -> Result<Kernel, Objection>,
    /// Rules for every operator.
    pub rules: &'static [Rule],
    pub speed: Speed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It must take every operator. The dtype of the first data operand picks the kernel.
    Interpreter,
    /// It runs what it takes and leaves the rest to an interpreter. It looks at the dtypes of all data and results.
    Delegate,
    /// A delegate on another device, which needs fixed sizes and takes nothing empty.
    Accelerator,
}

impl Runtime {
    /// Why this runtime does not run a node of `graph`, or runs it wrongly.
    pub fn objection(&self, graph: &Graph, node: &Node) -> Option<Objection> {
        let site = Site { graph, node };
        if self.kind != Kind::Interpreter && site.widens_weights() {
            return None;
        }
        if self.kind == Kind::Accelerator && site.tensors().any(|x| x.shape.iter().any(|dim| dim.known().is_none())) {
            return Some(Objection::OpenDimension);
        }
        let kernel = match (self.kernel)(&node.op) {
            Ok(kernel) => kernel,
            Err(objection) => return Some(objection),
        };
        let rule = || self.rules.iter().chain(kernel.rules).find(|rule| !rule.1(&site)).map(|rule| rule.0);
        let rank = || site.tensors().any(|x| x.rank() > kernel.max_rank).then_some(Objection::Rank(kernel.max_rank));
        let dtype = |x: &Facts| (!kernel.takes(x)).then_some(Objection::DType(x.dtype));
        if self.kind == Kind::Interpreter {
            let wanted =
                |(at, &x): (usize, &Value)| kernel.index_dtype(&node.op, at, &graph[x]).map(|_| graph[x].dtype);
            return (node.inputs.iter().enumerate().find_map(wanted).map(Objection::Indices))
                .or_else(rule)
                .or_else(|| dtype(&graph[*node.inputs.get(node.op.spec().first_data())?]))
                .or_else(rank)
                .or_else(|| self.version_objection(graph, node));
        }
        let is_empty = |x: &Facts| self.kind == Kind::Accelerator && x.shape.contains(&Dim::Known(0));
        // One that declines the dtype may stand beside one that takes it and goes wrong.
        (site.data().find_map(dtype).map(|declined| self.wrong_answer(graph, node).unwrap_or(declined)))
            .or_else(|| site.data().any(is_empty).then_some(Objection::Empty))
            .or_else(rank)
            .or_else(rule)
    }

    /// A rule that a node breaks, by which this runtime would give wrong answers if it took the node.
    pub fn wrong_answer(&self, graph: &Graph, node: &Node) -> Option<Objection> {
        let rules = (self.kernel)(&node.op).ok()?.rules.iter();
        rules.filter(|rule| rule.0.is_wrong_answer()).find(|rule| !rule.1(&Site { graph, node })).map(|rule| rule.0)
    }

    fn version_objection(&self, graph: &Graph, node: &Node) -> Option<Objection> {
        let usage = Usage { inputs: &graph.facts(&node.inputs), outputs: &graph.facts(&node.outputs) };
        let release = node.op.version(&usage)?.release;
        (release > self.release).then_some(Objection::Release(release))
    }
}
