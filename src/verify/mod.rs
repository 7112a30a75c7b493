//! Holds a `.tflite` file against the TensorFlow model that it claims to be, by running both.

mod compare;
mod custom;
mod deviation;
mod evaluate;
mod hints;
mod inputs;
mod layers;
mod lossy;
mod pairing;
mod trial;

use std::collections::BTreeMap;

use anyhow::Result;
use compare::Difference;
pub use evaluate::Evaluator;
use inputs::{InputMaker, STYLE_COUNT, VARIED_STYLES};
pub use layers::Layer;
use pairing::Pair;
use trial::{Agreement, Mismatch, Sides, Trial};

use crate::import::Source;
use crate::ir::{Graph, Model, Op, Type};
use crate::runtime::{Device, Precision, bind_data};
use crate::tensor::{NamedTensors, Tensor};

/// Every layer rounds to float16 there, and the errors add up.
const FLOAT16_GPU_TOLERANCE: f64 = 3e-2;
const GIVE_DATA: &str = "give real inputs with --data FILE.npz";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub devices: Vec<Device>,
    /// Real inputs, for each signature that they name the inputs of.
    pub data: Option<NamedTensors>,
    /// Calibration samples by signature. They serve where `data` does not.
    pub samples: BTreeMap<String, Vec<Vec<Tensor>>>,
    pub tolerance: Option<f64>,
    /// Whether to compare layer by layer even where the outputs agree.
    pub layers: bool,
}

/// One signature on one device.
#[derive(Clone, Debug)]
pub struct Check {
    pub signature: String,
    pub device: String,
    pub verdict: Verdict,
    /// The error that was allowed: that of the output at fault, else the widest.
    pub tolerance: Option<f64>,
    pub notes: Vec<String>,
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Verified { largest_error: f64 },
    NotVerified { reason: String, remedy: &'static str },
    Differs { message: String, first: Option<Layer> },
}

pub fn verify(source: &Source, model: &Model, options: &Options) -> Result<Vec<Check>> {
    let differs = |message| Check::new(Verdict::Differs { message, first: None });
    let pairs = match pairing::pair(source, model) {
        Ok(pairs) => pairs,
        Err(message) => return Ok(vec![differs(message)]),
    };
    let remainders: Vec<_> = pairs.iter().map(custom::set_aside).collect();
    let runnable = pairs.into_iter().zip(&remainders).filter_map(|(pair, remainder)| match remainder {
        Some(rest) => {
            (!rest.graph.outputs.is_empty()).then(|| Pair { source: &rest.source, graph: rest.graph.clone() })
        }
        None => Some(pair),
    });
    let pairs: Vec<Pair> = runnable.collect();
    let is_named = |pair: &Pair| {
        options
            .data
            .as_ref()
            .is_some_and(|data| pair.source.inputs.iter().all(|port| data.iter().any(|array| array.0 == port.name)))
    };
    let data_fits_none = !pairs.iter().any(is_named);
    let mut checks = Vec::new();
    for device in &options.devices {
        let mut engine = device.engine()?;
        let tolerance = options.tolerance.or((*device == Device::Gpu(Precision::F16)).then_some(FLOAT16_GPU_TOLERANCE));
        let mut sides = Sides::new(source, &mut *engine, tolerance);
        // In a second round, each signature meets the state that all the others have left.
        let rounds = if sides.is_stateful && pairs.len() > 1 { 2 } else { 1 };
        let first = checks.len();
        for (at, pair) in std::iter::repeat_n(pairs.iter().enumerate(), rounds).flatten() {
            let data = options.data.as_ref().filter(|_| data_fits_none || is_named(pair));
            let mut check = match (pair.input_types(), data) {
                (Err(message), _) => differs(message),
                (Ok(types), data) if lossy::is_lossy(&pair.graph) => {
                    lossy::check(&mut sides, pair, &types, data, options)?
                }
                (Ok(types), Some(data)) => {
                    check_on(&mut sides, pair, &bind_data(data, &pair.source.inputs, &types)?, options)?
                }
                (Ok(types), None) => check_on_made_inputs(&mut sides, pair, &types, options)?,
            };
            check.notes.extend(pair.narrowed_inputs().chain(sides.engine.take_notes()));
            let check = Check { signature: pair.source.key.clone(), device: sides.engine.describe(), ..check };
            match checks.get_mut(first + at) {
                None => checks.push(check),
                Some(earlier) if matches!(check.verdict, Verdict::Differs { .. }) => *earlier = check,
                Some(_) => {}
            }
        }
    }
    for rest in remainders.iter().flatten() {
        let remedy = "check those outputs in your app";
        checks.push(Check {
            signature: rest.source.key.clone(),
            ..Check::new(Verdict::NotVerified { reason: rest.reason.clone(), remedy })
        });
    }
    Ok(checks)
}

impl Check {
    /// The signature, and the device if the check got as far as one.
    pub fn place(&self) -> String {
        if self.device.is_empty() { self.signature.clone() } else { format!("{} on {}", self.signature, self.device) }
    }

    /// The layers of a quantized file with what each loses, the worst first.
    pub fn largest_losses(&self) -> Vec<(&Layer, f64)> {
        let mut losses: Vec<_> = self.layers.iter().filter_map(|layer| Some((layer, layer.loss?))).collect();
        losses.sort_by(|a, b| b.1.total_cmp(&a.1));
        losses
    }

    fn new(verdict: Verdict) -> Self {
        Self {
            signature: String::new(),
            device: String::new(),
            verdict,
            tolerance: None,
            notes: Vec::new(),
            layers: Vec::new(),
        }
    }

    fn of_mismatch(sides: &mut Sides, pair: &Pair, inputs: &[Tensor], mismatch: Mismatch) -> Result<Self> {
        let layers = sides.layers(pair, inputs)?;
        let first = layers.iter().find(|layer| layer.error > mismatch.tolerance).cloned();
        Ok(Self {
            layers,
            tolerance: Some(mismatch.tolerance),
            ..Self::new(Verdict::Differs { message: mismatch.message, first })
        })
    }

    fn of_agreement(
        sides: &mut Sides,
        pair: &Pair,
        inputs: &[Tensor],
        agreement: &Agreement,
        options: &Options,
    ) -> Result<Self> {
        let mut check = Self::new(Verdict::Verified { largest_error: agreement.largest_error });
        check.tolerance = agreement.answers.iter().map(|answer| sides.tolerance_for(answer)).reduce(f64::max);
        for (port, _) in pair.source.outputs.iter().zip(&agreement.answers).filter(|(_, answer)| answer.history.random)
        {
            check.notes.push(format!("`{}` is random, so only its shape and dtype were checked", port.name));
        }
        if agreement.ties > 0 {
            let ties = crate::diagnostic::counted(agreement.ties, "element");
            check.notes.push(format!("left out: {ties} that rounding alone decides, as in a tie"));
        }
        if options.layers {
            check.layers = sides.layers(pair, inputs)?;
        }
        Ok(check)
    }
}

/// Whether a call costs so little that several more do not matter. Open sizes are taken as large.
fn is_small(graph: &Graph) -> bool {
    const FEW_ELEMENTS: i64 = 1 << 16;
    let tensors = graph.with_subgraphs().into_iter().flat_map(|graph| {
        graph.nodes().iter().flat_map(|node| node.inputs.iter().chain(&node.outputs)).map(|&value| &graph[value].ty)
    });
    let elements =
        |ty: &Type| ty.shape.iter().fold(16i64, |count, dim| count.saturating_mul(dim.known().unwrap_or(4))) / 16 + 16;
    tensors.fold(0i64, |total, ty| total.saturating_add(elements(ty))) < FEW_ELEMENTS
}

/// An input or result so large that running both sides could exhaust the memory.
fn oversized(graph: &Graph) -> Option<&Type> {
    const MOST_ELEMENTS: i64 = 1 << 28;
    let least_count = |ty: &Type| ty.sizes().iter().fold(1i64, |count, size| count.saturating_mul(size.abs()));
    let computed = graph.inputs.iter().chain(graph.nodes().iter().flat_map(|node| &node.outputs));
    // Weights that are only dequantized are as large as they need to be.
    let is_weight = |value| graph.producer(value).is_some_and(|node| matches!(node.op, Op::Dequantize(_)));
    computed
        .filter(|&&value| !is_weight(value))
        .map(|&value| &graph[value].ty)
        .find(|ty| least_count(ty) > MOST_ELEMENTS)
}

fn noisy_runs(pair: &Pair) -> u64 {
    if is_small(&pair.graph) { 16 } else { 4 }
}

/// State that leaks or is lost shows only on a later call.
fn least_calls(sides: &Sides, pair: &Pair) -> usize {
    let is_recurrent = || pair.graph.all_nodes().any(|node| matches!(node.op, Op::SequenceLstm(_)));
    if sides.is_stateful || is_recurrent() { 3 } else { 1 }
}

fn check_on<'a>(sides: &mut Sides<'a>, pair: &'a Pair, inputs: &[Tensor], options: &Options) -> Result<Check> {
    let mut trial = sides.run(pair, inputs, noisy_runs(pair))?;
    for _ in 1..least_calls(sides, pair) {
        if matches!(trial, Trial::Agrees(_))
            && let later @ Trial::Differs(_) = sides.run(pair, inputs, noisy_runs(pair))?
        {
            trial = later;
        }
    }
    match trial {
        Trial::Agrees(agreement) => Check::of_agreement(sides, pair, inputs, &agreement, options),
        Trial::Differs(mismatch) => Check::of_mismatch(sides, pair, inputs, mismatch),
        Trial::Useless(why) => Ok(Check::new(Verdict::NotVerified {
            reason: format!("the given inputs show nothing: {why}"),
            remedy: "give other inputs",
        })),
    }
}

/// For each output that the inputs' values flow into, whether it has yet to be seen changing with them.
struct Unmoved {
    outputs: Vec<bool>,
    at_first: usize,
}

impl Unmoved {
    fn of(graph: &Graph) -> Self {
        let outputs = hints::outputs_fed_by_inputs(graph);
        Self { at_first: outputs.iter().filter(|&&fed| fed).count(), outputs }
    }

    fn count(&self) -> usize {
        self.outputs.iter().filter(|&&unmoved| unmoved).count()
    }

    fn shows_something(&self) -> bool {
        self.count() < self.at_first.max(1)
    }

    /// `gap` measures an agreed output against itself on other inputs.
    fn note(&mut self, sides: &Sides, agreed: &Agreement, gap: impl Fn(usize, &Tensor) -> Result<Difference>) {
        for (at, answer) in agreed.answers.iter().enumerate() {
            let moved = || gap(at, &answer.tensor).is_ok_and(|gap| gap.error > sides.tolerance_for(answer));
            self.outputs[at] = self.outputs[at] && !answer.history.random && !moved();
        }
    }
}

/// The gap between the two samples of a batch, which spares a second call.
fn gap_within_batch(output: &Tensor) -> Result<Difference> {
    anyhow::ensure!(output.shape().first() == Some(&2), "this is no batch of two");
    crate::kernels::unstack(output, 0).and_then(|samples| Difference::between(&samples[0], &samples[1]))
}

/// Tries style after style until the sides agree on inputs that the outputs respond to.
fn check_on_made_inputs<'a>(sides: &mut Sides<'a>, pair: &'a Pair, types: &[Type], options: &Options) -> Result<Check> {
    // Several calls reach more branches and ranges, and find the rarer inputs that a model accepts.
    const DRAWS_WHEN_SMALL: usize = 4;
    const AGREEMENTS_WHEN_SMALL: usize = 6;
    const MOST_ENDLESS_CALLS: usize = 2;
    if let Some(ty) = oversized(&pair.graph) {
        let reason = format!("a tensor of {ty} is too large to be made up");
        return Ok(Check::new(Verdict::NotVerified { reason, remedy: "verify a smaller shape, with --shape" }));
    }
    sides.endless_calls = 0;
    let (small, mut maker) = (is_small(&pair.graph), InputMaker::new(&pair.graph, types));
    let (draws, enough) = if small { (DRAWS_WHEN_SMALL, AGREEMENTS_WHEN_SMALL) } else { (1, least_calls(sides, pair)) };
    let mut unmoved = Unmoved::of(&pair.graph);
    let varied = VARIED_STYLES.into_iter().filter(|_| small);
    let (mut agreed, mut agreements, mut first_failure): (Option<(Vec<Tensor>, Agreement)>, _, _) = (None, 0, None);
    for style in varied.chain((0..STYLE_COUNT).flat_map(|style| std::iter::repeat_n(style, draws))) {
        let Ok(inputs) = maker.make(style) else { continue };
        match (sides.run(pair, &inputs, noisy_runs(pair))?, &mut agreed) {
            (Trial::Differs(mismatch), _) => return Check::of_mismatch(sides, pair, &inputs, mismatch),
            (Trial::Useless(why), _) => {
                if sides.endless_calls == MOST_ENDLESS_CALLS {
                    first_failure = Some(why);
                    break;
                }
                first_failure.get_or_insert(why);
                continue;
            }
            (Trial::Agrees(next), Some((_, first))) => {
                // A NaN in the first tensor constrains nothing, so it is held against the second both ways.
                unmoved.note(sides, first, |at, before| Difference::between(before, &next.answers[at].tensor));
                unmoved.note(sides, &next, |at, after| Difference::between(after, &first.answers[at].tensor));
                (first.largest_error, first.ties) =
                    (first.largest_error.max(next.largest_error), first.ties + next.ties);
            }
            (Trial::Agrees(first), None) => {
                let is_batch = |(ty, input): (&Type, &Tensor)| ty.sizes().first() == Some(&-1) && input.shape()[0] == 2;
                if !small && types.iter().zip(&inputs).all(is_batch) {
                    unmoved.note(sides, &first, |_, output| gap_within_batch(output));
                }
                // The faster side alone can show that the outputs follow the inputs.
                if !small
                    && enough == 1
                    && unmoved.count() > 0
                    && let Ok(others) = sides.engine.call(&pair.graph, &maker.make(style)?, None)
                {
                    unmoved.note(sides, &first, |at, output| Difference::between(output, &others[at]));
                }
                agreed = Some((inputs, first));
            }
        }
        agreements += 1;
        // Some outputs, such as a test for NaN, never change. They get only a few more chances.
        if unmoved.shows_something() && agreements >= if unmoved.count() == 0 { enough } else { 3 * enough } {
            break;
        }
    }
    let reason = match (agreed, first_failure) {
        (Some((inputs, agreement)), _) if unmoved.shows_something() => {
            let mut check = Check::of_agreement(sides, pair, &inputs, &agreement, options)?;
            let ports = pair.source.outputs.iter().zip(unmoved.outputs).filter(|(_, unmoved)| *unmoved);
            check.notes.extend(
                ports.map(|(port, _)| format!("not verified: `{}` was the same, or NaN, for every input", port.name)),
            );
            return Ok(check);
        }
        (None, Some(why)) => format!("no usable inputs were found: {why}"),
        (None, None) => "no inputs of these types can be made".into(),
        (Some(_), _) => "the outputs were the same for every input that was tried".into(),
    };
    Ok(Check::new(Verdict::NotVerified { reason, remedy: GIVE_DATA }))
}
