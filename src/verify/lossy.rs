//! Checks a quantized file. It cannot match the model, so its error is measured, and only a collapse fails.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::check::GIVE_DATA;
use super::compare::finite_share;
use super::custom::follow_detections;
use super::deviation::{Deviation, percent};
use super::inputs::{InputMaker, STYLE_COUNT};
use super::pairing::Pair;
use super::parts::Parts;
use super::rounding;
use super::rows::Rows;
use super::size::{is_small, oversized};
use super::trial::{Sides, brief};
use super::{Check, Layer, Options, Verdict};
use crate::engine::bind_data;
use crate::ir::{Constant, Effect, Facts, Graph, Node, Op, Type, Value, tfl};
use crate::tensor::{DType, NamedTensors, Tensor};

/// The root mean square error allowed, as a share of that of the output, by the narrowest type on the way there.
const FLOAT32_TOLERANCE: f64 = 1e-3;
const FLOAT16_TOLERANCE: f64 = 0.05;
const INTEGER_TOLERANCE: f64 = 0.3;
/// Fewer classes or indices than this cannot tell a collapse from a few near ties.
const TOO_FEW: f64 = 8.0;

fn own_tolerance(graph: &Graph, node: &Node) -> f64 {
    match node.op {
        _ if node.inputs.iter().any(|&input| graph[input].quantization.is_some()) => INTEGER_TOLERANCE,
        Op::Dequantize(_) => FLOAT16_TOLERANCE,
        _ => FLOAT32_TOLERANCE,
    }
}

fn widest_tolerance(graph: &Graph) -> f64 {
    let graphs = graph.with_subgraphs().into_iter();
    graphs.flat_map(|graph| graph.nodes().iter().map(|node| own_tolerance(graph, node))).fold(0.0, f64::max)
}

pub fn is_lossy(graph: &Graph) -> bool {
    widest_tolerance(graph) > FLOAT32_TOLERANCE
}

fn output_tolerances(graph: &Graph) -> Vec<f64> {
    let (widest, mut tolerances) = (widest_tolerance(graph), vec![FLOAT32_TOLERANCE; graph.value_count()]);
    for node in graph.nodes() {
        let is_opaque = node.op.effect() != Effect::Pure || node.op.subgraphs().next().is_some();
        let own = if is_opaque { widest } else { own_tolerance(graph, node) };
        let tolerance = node.inputs.iter().map(|input| tolerances[input.index()]).fold(own, f64::max);
        node.outputs.iter().for_each(|output| tolerances[output.index()] = tolerance);
    }
    graph.outputs.iter().map(|output| tolerances[output.index()]).collect()
}

/// The graph with floats in place of the quantized inputs and outputs that a caller would convert.
pub fn with_float_ends(graph: Graph, source_inputs: &[Type]) -> Graph {
    if !graph.inputs.iter().chain(&graph.outputs).any(|&end| graph[end].quantization.is_some()) {
        return graph;
    }
    let (mut wrapped, origin) = (graph.without_nodes(), "".into());
    let real = |value: Value| Facts::from(graph[value].with_dtype(DType::F32));
    for (at, (&input, ty)) in graph.inputs.iter().zip(source_inputs).enumerate() {
        if graph[input].quantization.is_some() && ty.dtype == DType::F32 {
            wrapped.inputs[at] = wrapped.add_value(real(input));
            let (inputs, outputs) = ([wrapped.inputs[at]][..].into(), [input][..].into());
            wrapped.add_node(Node { op: tfl::Quantize {}.into(), inputs, outputs, origin: "".into() });
        }
    }
    graph.nodes().iter().for_each(|node| wrapped.add_node(node.clone()));
    for (at, &output) in graph.outputs.iter().enumerate().filter(|(_, output)| graph[**output].quantization.is_some()) {
        wrapped.outputs[at] = wrapped.add_operator(tfl::Dequantize {}, &[output], real(output), &origin);
    }
    wrapped
}

/// Checks on `data`, else on the calibration samples, else on made inputs.
pub fn check(
    sides: &mut Sides,
    pair: &Pair,
    types: &[Type],
    data: Option<&NamedTensors>,
    options: &Options,
) -> Result<Check> {
    let is_small = is_small(&pair.graph);
    if let Some(data) = data {
        return measure(sides, pair, &[bind_data(data, &pair.source.inputs, types)?], false, options);
    }
    if let Some(samples) = options.samples.get(&pair.source.key) {
        return measure(sides, pair, &samples[..samples.len().min(if is_small { 16 } else { 2 })], false, options);
    }
    if let Some(refusal) = oversized(&pair.graph) {
        return Ok(refusal);
    }
    let has_ranges = pair.graph.nodes().iter().any(|node| matches!(node.op, Op::Quantize(_)));
    let (mut maker, mut failure) = (InputMaker::new(&pair.graph, types), None);
    for style in 0..STYLE_COUNT {
        let samples: Result<Vec<_>> = (0..if is_small { 8 } else { 1 }).map(|_| maker.make(style)).collect();
        let Ok(samples) = samples else { continue };
        let check = measure(sides, pair, &samples, has_ranges, options)?;
        if !matches!(check.verdict, Verdict::NotVerified { .. }) {
            return Ok(check);
        }
        failure.get_or_insert(check);
    }
    Ok(failure.unwrap_or(Check::new(Verdict::NotVerified {
        reason: "no inputs of these types can be made".into(),
        remedy: GIVE_DATA,
    })))
}

/// `may_be_cut` says that the samples may lie outside the file's ranges, which would excuse a collapse.
fn measure(
    sides: &mut Sides,
    pair: &Pair,
    samples: &[Vec<Tensor>],
    may_be_cut: bool,
    options: &Options,
) -> Result<Check> {
    let not_verified = |reason| Ok(Check::new(Verdict::NotVerified { reason, remedy: GIVE_DATA }));
    let differs = |message| match may_be_cut {
        true => {
            let reason = format!("{message} on made inputs, which may lie outside the file's ranges");
            Verdict::NotVerified { reason, remedy: GIVE_DATA }
        }
        false => Verdict::Differs { message, first: None },
    };
    let mut deviations = vec![Deviation::default(); pair.graph.outputs.len()];
    let mut parts = Parts::of_outputs(&pair.graph);
    let mut rows = Rows::of(&pair.source.graph);
    // How many boxes or places are found may turn on the rounding.
    let finds_things = pair.graph.all_nodes().any(|node| {
        matches!(
            node.op,
            Op::Where(_)
                | Op::Unique(_)
                | Op::NonMaxSuppressionV4(_)
                | Op::NonMaxSuppressionV5(_)
                | Op::If(_)
                | Op::While(_)
        )
    });
    let (mut firsts, mut shows_something): (Vec<Option<Tensor>>, _) = (vec![None; deviations.len()], false);
    let needs_twin = options.unrounded.is_none() && sides.tolerance.is_none();
    let mut calls = Vec::new();
    sides.reset();
    for inputs in samples {
        let (answers, mut results) = match sides.call_each(pair, inputs) {
            (Ok(answers), Ok(results)) => (answers, results),
            (Err(error), _) => return not_verified(format!("the source model rejects the inputs: {}", brief(error))),
            (_, Err(error)) => {
                let message = format!("the file fails where TensorFlow's graph does not: {}", brief(error));
                return Ok(Check::new(differs(message)));
            }
        };
        if answers.iter().all(|answer| finite_share(&answer.tensor) < 0.25) {
            return not_verified("the outputs are mostly NaN or infinite".into());
        }
        rows.align(&Vec::from_iter(answers.iter().map(|answer| &answer.tensor)), &mut results)?;
        for (at, (answer, got)) in answers.iter().zip(&results).enumerate() {
            let is_open = pair.graph[pair.graph.outputs[at]].fixed_shape().is_none();
            let may_vary = finds_things && is_open && answer.tensor.shape() != got.shape();
            if !answer.history.random && !may_vary {
                deviations[at].add(&answer.tensor, got)?;
                parts[at].add(&answer.tensor, got)?;
                let first = firsts[at].get_or_insert_with(|| answer.tensor.clone());
                shows_something |= *first != answer.tensor
                    || Constant::from(first.clone()).uniform().is_none()
                    || first.len() == 1 && samples.len() == 1;
            }
        }
        let answers = answers.into_iter().map(|answer| answer.tensor).collect();
        if needs_twin || calls.is_empty() {
            calls.push(rounding::Call { inputs: inputs.clone(), answers, results });
        }
    }
    if !shows_something && deviations.iter().all(|deviation| deviation.error().is_finite()) {
        return not_verified("no output could be compared, or each holds one value throughout".into());
    }
    let tolerances = output_tolerances(&pair.graph).into_iter().map(|own| match options.tolerance {
        Some(given) => given,
        None => own.max(sides.tolerance.unwrap_or(0.0)),
    });
    let worst: Vec<&Deviation> =
        deviations.iter().zip(&parts).map(|(whole, parts)| parts.worst(whole).unwrap_or(whole)).collect();
    let largest_error = worst.iter().map(|deviation| deviation.error()).fold(0.0, f64::max);
    let mut check = Check::new(Verdict::Verified { largest_error });
    let may_be_reordered = follow_detections(&pair.source.graph);
    let mut reordered = None;
    for (at, ((port, deviation), tolerance)) in pair.source.outputs.iter().zip(worst).zip(tolerances).enumerate() {
        let name = &port.name;
        let tolerance = allowance(deviation, tolerance);
        let mut size = deviations[at].describe();
        if deviation.error() > deviations[at].error() {
            size += &format!(", and {} in one of its joined parts", percent(deviation.error()));
        }
        check.notes.push(format!("output {name}: {size}"));
        if matches!(check.verdict, Verdict::Verified { .. }) {
            check.tolerance = Some(check.tolerance.map_or(tolerance, |widest| widest.max(tolerance)));
            if deviation.error() > tolerance && deviation.discrete_count().is_some_and(|count| count < TOO_FEW) {
                return not_verified(format!("at the output `{name}` {size}, but so few may do that by chance"));
            }
            if deviation.error() > tolerance && (may_be_reordered[at] || rows.differs_in_few(at)) {
                reordered.get_or_insert(format!("`{name}` has {size}, but rounding may have reordered the detections"));
            } else if deviation.error() > tolerance {
                let message =
                    format!("accuracy collapses at the output `{name}`: {size} (allowed: {})", percent(tolerance));
                check.verdict = differs(message);
                check.tolerance = Some(tolerance);
            }
        }
    }
    if let (Some(reason), Verdict::Verified { .. }) = (reordered, &check.verdict) {
        check.verdict = Verdict::NotVerified { reason, remedy: "measure the detector's precision in your app" };
    }
    let has_collapsed = matches!(check.verdict, Verdict::Differs { .. });
    let may_hide_fault = matches!(check.verdict, Verdict::Verified { .. }) && largest_error > rounding::LEAST_JUDGED;
    if may_hide_fault
        && needs_twin
        && let Some(excess) = rounding::find_excess(&pair.graph, &calls)?
    {
        let message = format!(
            "the output `{}` is off by {} even in float arithmetic, and rounding explains at most {}",
            pair.source.outputs[excess.output].name,
            percent(excess.error),
            percent(excess.allowed)
        );
        check.verdict = Verdict::Differs { message, first: None };
        check.tolerance = Some(excess.allowed);
    }
    let has_passed = matches!(check.verdict, Verdict::Verified { .. });
    check.first_call = calls.into_iter().next().filter(|_| has_passed && options.unrounded.is_some());
    if options.layers || has_collapsed {
        sides.reset();
        check.layers = sides.layers(pair, &samples[0])?;
        share_out_losses(&pair.graph, &mut check.layers);
    }
    sides.reset();
    Ok(check)
}

/// Rounding may tip any choice between near equals, so classes and indices have collapsed only if most of them change.
fn allowance(deviation: &Deviation, tolerance: f64) -> f64 {
    const CHANGES_BY_CHANCE: f64 = 4.0;
    const MOST_CHANGED: f64 = 0.75;
    match deviation.discrete_count() {
        Some(count) if tolerance > FLOAT32_TOLERANCE => (3.0 * tolerance + CHANGES_BY_CHANCE / count).min(MOST_CHANGED),
        _ => tolerance,
    }
}

/// Errors add up as squares, so a layer's own loss is what its error has beyond that of the layers before it.
fn share_out_losses(graph: &Graph, layers: &mut [Layer]) {
    let places: FxHashMap<Value, usize> = layers.iter().enumerate().map(|(at, layer)| (layer.value, at)).collect();
    let mut errors = vec![0.0; graph.value_count()];
    for node in graph.nodes() {
        let before = node.inputs.iter().map(|input| errors[input.index()]).fold(0.0, f64::max);
        for output in &node.outputs {
            let layer = places.get(output).map(|&at| &mut layers[at]);
            errors[output.index()] = layer.as_ref().map_or(before, |layer| layer.error);
            layer
                .into_iter()
                .for_each(|layer| layer.loss = Some((layer.error.powi(2) - before.powi(2)).max(0.0).sqrt()));
        }
    }
}
