//! Stores weights in fewer bits, and runs operators on integers. It works on graphs that already fit the runtimes.

mod balance;
mod calibrate;
mod fitness;
mod flags;
mod grid;
mod integer;
mod layers;
mod obstacles;
mod plan;
mod respell;
mod samples;
mod statistics;
mod storage;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use regex_lite::Regex;
pub use samples::Samples;

use self::weights::Weights;
use crate::diagnostic::{Diagnostic, Diagnostics, counted};
use crate::ir::{Graph, Model, Name, Node, Op};
use crate::progress::Progress;
use crate::runtimes::Target;
use crate::tensor::{DType, Tensor};

/// A way of quantizing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Mode {
    /// float16 weights and float arithmetic
    Fp16,
    /// int8 weights; activations are rounded while the model runs
    Dynamic,
    /// int8 weights and activations
    Int8,
    /// int8 weights and int16 activations
    Int16,
}

impl Mode {
    /// The dtype of the activations, if they are integers.
    pub(crate) fn integers(self) -> Option<DType> {
        match self {
            Self::Fp16 | Self::Dynamic => None,
            Self::Int8 => Some(DType::I8),
            Self::Int16 => Some(DType::I16),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    pub calibration: Option<Samples>,
    /// The integer dtype that float inputs get, and that float outputs get.
    pub input_type: Option<DType>,
    pub output_type: Option<DType>,
    /// Operators whose node or output has a matching name stay float.
    pub keep_float: Option<Regex>,
    /// The range of each input in order, in place of a calibrated or trained one.
    pub input_ranges: Vec<[f32; 2]>,
    /// The range of each tensor that has no other.
    pub default_range: Option<[f32; 2]>,
}

impl Options {
    #[cfg(test)]
    pub fn new(mode: Mode) -> Self {
        let (calibration, input_type, output_type, keep_float, input_ranges, default_range) = Default::default();
        Self { mode, calibration, input_type, output_type, keep_float, input_ranges, default_range }
    }

    fn has_integer_ends(&self) -> bool {
        self.input_type.or(self.output_type).is_some()
    }

    fn spares(&self, graph: &Graph, node: &Node) -> bool {
        let mut names = node.outputs.iter().filter_map(|&output| graph.name(output)).chain([&node.origin]);
        self.keep_float.as_ref().is_some_and(|pattern| names.any(|name| pattern.is_match(name)))
    }
}

/// Why an operator stays float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NoKernel,
    Operands,
    NoRange,
    Unfit,
    NearZero,
    Masked,
    Unlike,
    InSubgraph,
    Spared,
    AmongFloats,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::NoKernel => "the runtime has no kernel for it in this type",
            Self::Operands => "the runtime's integer kernel does not take these operands",
            Self::NoRange => "no finite range is known for its tensors",
            Self::Unfit => "the runtime's integer kernel is inexact for such sizes or values",
            Self::NearZero => "a logarithm or inverse root needs its small values",
            Self::Unlike => "one scale cannot serve its parts, whose sizes differ too much",
            Self::Masked => "a range that holds its masks, such as -1e9, has no room for its other values",
            Self::InSubgraph => "it is inside a branch or loop",
            Self::Spared => "it matches --keep-float",
            Self::AmongFloats => "its neighbours are float",
        }
    }

    fn help(self) -> &'static str {
        match self {
            Self::NoRange => "give --calibration samples on which these tensors are finite",
            Self::Spared => "leave out --keep-float or --io-type",
            _ => "leave out --io-type, or end the graph before this node with --outputs",
        }
    }
}

/// What quantizing did.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub mode: Mode,
    /// How many samples the ranges come from.
    pub sample_count: usize,
    /// The nodes that stay float, by reason and operator.
    pub floats: BTreeMap<(Reason, &'static str), Vec<Name>>,
    /// The first samples of each signature, by its key.
    pub samples: BTreeMap<String, Vec<Vec<Tensor>>>,
}

impl Outcome {
    fn stays_float(&mut self, node: &Node, reason: Reason) {
        self.floats.entry((reason, node.op.name())).or_default().push(node.origin.clone());
    }

    fn refuse_floats(&self) -> Result<()> {
        // Unlike parts are spared only at an end that is float.
        let inner = self.floats.iter().filter(|((reason, _), _)| *reason != Reason::Unlike);
        let has_cause = self.floats.keys().any(|(reason, _)| *reason != Reason::AmongFloats);
        let causes = inner.filter(|((reason, _), _)| !has_cause || *reason != Reason::AmongFloats);
        let errors = causes.map(|((reason, operator), nodes)| {
            let message = format!("{operator} stays float ({}): {}", counted(nodes.len(), "node"), reason.text());
            let error = Diagnostic::new("stays-float", message).at_node(&nodes[0]);
            error.note("with integer inputs or outputs, every operator must run on integers").help(reason.help())
        });
        Diagnostics(errors.collect()).into_result()
    }
}

/// Keeps fake quantization as an operator where it will become real. Elsewhere the optimizer spells it out.
pub fn keep_trained_ranges(mut model: Model, options: Option<&Options>) -> Result<Model> {
    if options.is_some_and(|options| options.mode.integers().is_some()) {
        for graph in model.signatures.iter_mut().map(|signature| &mut signature.graph).filter(|graph| is_trained(graph))
        {
            *graph = graph.rebuilt(&mut |b, node, inputs| {
                b.emit_all(node.op.clone(), if matches!(node.op, Op::FakeQuant(_)) { &inputs[..1] } else { inputs })
            })?;
        }
    }
    Ok(model)
}

pub fn has_trained_ranges(model: &Model) -> bool {
    model.signatures.iter().any(|signature| is_trained(&signature.graph))
}

fn is_trained(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Op::FakeQuant(_)))
}

pub fn quantize(model: &mut Model, options: &Options, target: &Target, progress: &Progress) -> Result<Outcome> {
    flags::check(model, options)?;
    let mut outcome =
        Outcome { mode: options.mode, sample_count: 0, floats: BTreeMap::new(), samples: BTreeMap::new() };
    let mut weights = Weights::new(options.calibration.is_some());
    let Some(dtype) = options.mode.integers() else {
        for signature in &mut model.signatures {
            signature.graph = storage::shrink_weights(&signature.graph, options, target, &mut weights, &mut outcome)?;
        }
        return Ok(outcome);
    };
    let has_ranges = options.calibration.is_some() || options.default_range.is_some();
    if !has_ranges && !has_trained_ranges(model) {
        let error = Diagnostic::new("no-ranges", format!("{dtype} activations need ranges, and the model has none"));
        bail!(error.help("give samples with --calibration FILE.npz, or use --quantize dynamic, which needs none"));
    }
    // Balancing would give each signature weights of its own, and int16 has levels enough without it.
    let may_balance = model.signatures.len() == 1 && dtype == DType::I8;
    for signature in &mut model.signatures {
        signature.graph = respell::for_integers(&signature.graph, dtype, options, target)?;
        if let Some(samples) = options.calibration.as_ref().filter(|_| may_balance)
            && let regions = balance::Regions::of(&signature.graph, options)
            && regions.any_is_free(&signature.graph)
        {
            signature.graph = regions.balance(&signature.graph, &calibrate::observe_portably(signature, samples)?)?;
        }
        let seen = match &options.calibration {
            Some(samples) => calibrate::observe(signature, samples, &mut outcome, progress)?,
            None => Vec::new(),
        };
        let plan = plan::Plan::new(&signature.graph, seen, dtype, options, target);
        signature.graph = integer::convert(&signature.graph, &plan, options, &mut weights, &mut outcome)?;
    }
    if options.has_integer_ends() {
        outcome.refuse_floats()?;
    }
    Ok(outcome)
}
