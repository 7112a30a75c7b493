//! Checks a float file, which must match the model: on given inputs, or on made ones until they show something.

use anyhow::Result;

use super::Options;
use super::check::{Check, GIVE_DATA, Verdict};
use super::compare::Difference;
use super::hints;
use super::inputs::{InputMaker, STYLE_COUNT, VARIED_STYLES};
use super::pairing::Pair;
use super::size::{is_small, oversized};
use super::trial::{Agreement, Sides, Trial};
use crate::ir::{Graph, Op, Type};
use crate::tensor::{DType, Tensor};

fn noisy_runs(pair: &Pair) -> u64 {
    if is_small(&pair.graph) { 16 } else { 4 }
}

/// State that leaks or is lost shows only on a later call.
fn least_calls(sides: &Sides, pair: &Pair) -> usize {
    let is_recurrent = || pair.graph.all_nodes().any(|node| matches!(node.op, Op::SequenceLstm(_)));
    if sides.is_stateful || is_recurrent() { 3 } else { 1 }
}

pub fn check_on<'a>(sides: &mut Sides<'a>, pair: &'a Pair, inputs: &[Tensor], options: &Options) -> Result<Check> {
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
pub fn check_on_made_inputs<'a>(
    sides: &mut Sides<'a>,
    pair: &'a Pair,
    types: &[Type],
    options: &Options,
) -> Result<Check> {
    // Several calls reach more branches and ranges, and find the rarer inputs that a model accepts.
    const DRAWS_WHEN_SMALL: usize = 4;
    const AGREEMENTS_WHEN_SMALL: usize = 6;
    const MOST_ENDLESS_CALLS: usize = 2;
    if let Some(refusal) = oversized(&pair.graph) {
        return Ok(refusal);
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
            let uses_float64 = agreement.answers.iter().any(|answer| answer.history.has_float64);
            let outgrows_float32 =
                |dtype: DType| dtype == DType::F64 || uses_float64 && dtype.is_integer() && dtype.width() >= 4;
            let is_narrowed = |(_, ty): &(_, &Type)| sides.narrows_float64() && outgrows_float32(ty.dtype);
            for (port, _) in pair.source.inputs.iter().zip(types).filter(is_narrowed) {
                let name = &port.name;
                check.notes.push(format!("`{name}` was tried only on small numbers, which suit float32; {GIVE_DATA}"));
            }
            return Ok(check);
        }
        (None, Some(why)) => format!("no usable inputs were found: {why}"),
        (None, None) => "no inputs of these types can be made".into(),
        (Some(_), _) => "the outputs were the same for every input that was tried".into(),
    };
    Ok(Check::new(Verdict::NotVerified { reason, remedy: GIVE_DATA }))
}
