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

use crate::ir::{Graph, Model, Op};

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

/// Real models settle in three passes. The graph is right after any number.
const MOST_PASSES: usize = 12;

pub fn optimize(mut model: Model) -> Result<Model> {
    for signature in &mut model.signatures {
        signature.graph = optimize_graph(std::mem::take(&mut signature.graph))?;
    }
    Ok(model)
}

pub fn optimize_graph(mut graph: Graph) -> Result<Graph> {
    if graph.nodes().iter().any(|node| matches!(node.op, Op::If(_) | Op::While(_))) {
        graph = trim::trim(&graph)?;
        graph.change_subgraphs(|inner, _| optimize_graph(inner.clone()))?;
        graph = lstm::fuse(&graph)?;
    }
    expand::internal_operators(simplify(expand::fake_quantization(graph)?)?)
}

fn simplify(mut graph: Graph) -> Result<Graph> {
    for _ in 0..MOST_PASSES {
        let changed;
        (graph, changed) = rewriter::pass(&graph, RULES)?;
        if !changed {
            break;
        }
    }
    Ok(graph)
}
