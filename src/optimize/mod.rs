//! Rewrites and fusions. A pass rebuilds the graph, offering each node to the rules; passes repeat until none fires.

mod activations;
mod broadcasts;
mod erfc;
mod expand;
mod identities;
mod layer_norm;
mod lstm;
mod matching;
mod reductions;
mod reshapes;
mod rewriter;
#[cfg(test)]
mod tests;
mod transposes;
mod trim;
mod weights;
mod windows;

use anyhow::Result;
use rewriter::Rule;

use crate::ir::{Graph, Op};
use crate::runtimes::Target;

macro_rules! rules {
    ($($rule:path,)*) => {
        /// The first rule that gives a replacement wins.
        const RULES: &[Rule] = &[$($rule),*];
        #[cfg(test)]
        const RULE_NAMES: &[&str] = &[$(stringify!($rule)),*];
    };
}

rules![
    identities::drop_no_op,
    identities::drop_neutral_operand,
    identities::drop_round_trip_cast,
    identities::put_constant_last,
    identities::use_simpler_operator,
    reshapes::merge,
    reshapes::make_constant,
    reshapes::absorb_into_reduction,
    reshapes::absorb_around_fully_connected,
    broadcasts::absorb,
    broadcasts::postpone,
    transposes::merge,
    transposes::absorb_into_product,
    transposes::sink,
    activations::recognize_clamp,
    activations::fuse,
    activations::recognize_hard_swish,
    activations::recognize_gelu,
    activations::recognize_elu,
    activations::recognize_leaky_relu,
    activations::recognize_selected_leaky_relu,
    activations::recognize_prelu,
    activations::recognize_l2_normalization,
    activations::recognize_logistic,
    erfc::recognize,
    reductions::recognize_mean,
    reductions::recognize_average_pool,
    reductions::recognize_softmax,
    layer_norm::subtract_mean_first,
    layer_norm::scale_last,
    weights::use_fully_connected,
    weights::use_depthwise,
    weights::fold_following_shift,
    weights::fold_following_scale,
    weights::fold_preceding_scale,
    weights::fold_preceding_shift,
    weights::move_scale_before_product,
    reshapes::sink_toward_weights,
    windows::absorb_padding,
    windows::use_dilation,
];

/// What becomes of the weights afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weights {
    Kept,
    Rounded,
}

pub fn optimize_graph(graph: Graph, target: &Target) -> Result<Graph> {
    optimize_for(graph, target, Weights::Kept)
}

pub fn optimize_for(mut graph: Graph, target: &Target, weights: Weights) -> Result<Graph> {
    if graph.nodes().iter().any(|node| matches!(node.op, Op::If(_) | Op::While(_))) {
        graph = trim::trim(&graph)?;
        graph.change_subgraphs(|inner, _| optimize_for(inner.clone(), target, weights))?;
        graph = lstm::fuse(&graph)?;
    }
    let graph = expand::fake_quantization(graph)?;
    let graph = rewriter::simplify(graph, RULES, target, weights)?;
    expand::internal_operators(graph)
}
