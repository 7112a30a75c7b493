//! One call of both sides on the same inputs, and what its results prove.

use anyhow::Result;

use super::compare::{Difference, finite_share, largest_magnitude, same_type};
use super::evaluate::{Answer, Evaluator};
use super::excuses::{Call, Excuses};
use super::layers::{self, Layer};
use super::pairing::Pair;
use crate::diagnostic::Diagnostic;
use crate::engine::{Engine, Trips, litert};
use crate::import::Source;
use crate::tensor::{DType, Tensor};

/// The allowed error in float32, as a share of an output's largest magnitude.
pub const FLOAT32_TOLERANCE: f64 = 1e-4;
/// The same in a narrower type, in units of its precision.
const NARROW_TOLERANCE: f64 = 8.0;

pub enum Trial {
    Agrees(Agreement),
    /// The inputs were no use, for this reason.
    Useless(String),
    Differs(Mismatch),
}

pub struct Agreement {
    pub answers: Vec<Answer>,
    pub largest_error: f64,
    /// Elements that differ, but that rounding alone decides in the source graph too.
    pub ties: usize,
}

pub struct Mismatch {
    pub message: String,
    pub tolerance: f64,
}

/// Both sides of one model, which have had the same calls and so should be in the same state.
pub struct Sides<'a> {
    source: &'a Source,
    evaluator: Evaluator<'a>,
    pub engine: &'a mut dyn Engine,
    /// Overrides the tolerance that the dtypes give.
    pub tolerance: Option<f64>,
    pub is_stateful: bool,
    /// The calls that led to this state.
    calls: Vec<(&'a Pair<'a>, Vec<Tensor>)>,
    /// How many calls were given up in a loop.
    pub endless_calls: usize,
    /// Why no agreement would vouch for the calls since this was last taken.
    pub doubt: Option<String>,
    /// Why the engine could not be asked about some call since this was last taken.
    pub inability: Option<String>,
}

impl<'a> Sides<'a> {
    pub fn new(source: &'a Source, engine: &'a mut dyn Engine, tolerance: Option<f64>) -> Self {
        let is_stateful = source.signatures.iter().flat_map(|signature| &signature.graph.nodes).any(|node| node.writes);
        Self {
            source,
            evaluator: Evaluator::new(source),
            engine,
            tolerance,
            is_stateful,
            calls: Vec::new(),
            endless_calls: 0,
            doubt: None,
            inability: None,
        }
    }

    /// Puts both sides back to where they were once loaded, and gives the calls that this undoes.
    pub fn reset(&mut self) -> Vec<(&'a Pair<'a>, Vec<Tensor>)> {
        self.evaluator = Evaluator::new(self.source);
        self.engine.reset();
        std::mem::take(&mut self.calls)
    }

    /// Compares layer by layer, from the state that the last call started in.
    pub fn layers(&mut self, pair: &Pair, inputs: &[Tensor]) -> Result<Vec<Layer>> {
        for (earlier, inputs) in self.reset().split_last().map_or(&[][..], |(_, before)| before) {
            self.evaluator.call(&earlier.source.graph, inputs, None)?;
            self.engine.call(&earlier.graph, inputs, None)?;
        }
        let layers = layers::compare(pair, &mut self.evaluator, self.engine, inputs);
        self.reset();
        layers
    }

    pub fn narrows_float64(&self) -> bool {
        self.source.narrows_float64
    }

    pub fn tolerance_for(&self, answer: &Answer) -> f64 {
        self.tolerance.unwrap_or(FLOAT32_TOLERANCE.max(NARROW_TOLERANCE * answer.history.epsilon))
    }

    pub fn run(&mut self, pair: &'a Pair, inputs: &[Tensor], noisy_runs: u64) -> Result<Trial> {
        self.calls.extend(self.is_stateful.then(|| (pair, inputs.to_vec())));
        let trial = self.call_both(pair, inputs, noisy_runs)?;
        // The two states may have parted, through no fault of the file.
        if matches!(trial, Trial::Useless(_) | Trial::Agrees(Agreement { ties: 1.., .. })) {
            self.reset();
        }
        Ok(trial)
    }

    /// A call that the engine cannot be asked about fails on the source's side, since it shows nothing about the file.
    pub fn call_each(&mut self, pair: &Pair, inputs: &[Tensor]) -> (Result<Vec<Answer>>, Result<Vec<Tensor>>) {
        let checks_inputs = self.engine.checks_inputs();
        let mut evaluate = || self.evaluator.call(&pair.source.graph, inputs, None);
        let mut run = || self.engine.call(&pair.graph, inputs, None);
        let results = if checks_inputs {
            rayon::join(evaluate, run)
        } else {
            let answers = evaluate();
            let results = if answers.is_ok() { run() } else { Ok(Vec::new()) };
            (answers, results)
        };
        self.doubt = self.doubt.take().or(self.evaluator.doubt.take());
        match results {
            (_, Err(error)) if let Some(reason) = litert::inability(&error) => {
                self.inability = Some(reason);
                (Err(error), Ok(Vec::new()))
            }
            results => results,
        }
    }

    fn call_both(&mut self, pair: &Pair, inputs: &[Tensor], noisy_runs: u64) -> Result<Trial> {
        let (answers, results) = self.call_each(pair, inputs);
        let (answers, results) = match (answers, results) {
            (Ok(answers), Ok(results)) => (answers, results),
            (Err(error), _)
                if error.downcast_ref().is_some_and(|error: &Diagnostic| error.code == Trips::ERROR_CODE) =>
            {
                self.endless_calls += 1;
                return Ok(Trial::Useless(brief(error)));
            }
            (Err(error), _) => return Ok(Trial::Useless(format!("the source model rejects them: {}", brief(error)))),
            (_, Err(error)) => {
                let message = format!("the file fails where TensorFlow's graph does not: {}", brief(error));
                return Ok(Trial::Differs(Mismatch {
                    message,
                    tolerance: self.tolerance.unwrap_or(FLOAT32_TOLERANCE),
                }));
            }
        };
        let earlier = &self.calls[..self.calls.len().saturating_sub(1)];
        let mut excuses = Excuses::new(Call { source: self.source, earlier, pair, inputs }, &answers, noisy_runs);
        let mut largest_error = 0.0;
        let mut ties = 0;
        for (at, (answer, got)) in answers.iter().zip(&results).enumerate() {
            let (want, tolerance) = (&answer.tensor, self.tolerance_for(answer));
            let mut difference = if answer.history.random && same_type(want, got) {
                Difference::default()
            } else {
                Difference::between(want, got)?
            };
            if difference.error > tolerance && self.engine.flushes_subnormals() && is_lost_by_flushing(want, got) {
                let name = &pair.source.outputs[at].name;
                return Ok(Trial::Useless(format!("`{name}` is so near zero that the device rounds it away")));
            }
            if difference.error > tolerance {
                match excuses.allow_for(at, got, tolerance, self.engine)? {
                    Some((rest, excused)) => (difference, ties) = (rest, ties + excused),
                    None => {
                        return Ok(Trial::Useless(format!(
                            "rounding alone decides `{}`",
                            pair.source.outputs[at].name
                        )));
                    }
                }
            }
            if difference.error > tolerance {
                let size = if difference.error.is_finite() {
                    format!(" by {:.2e} (allowed: {tolerance:.1e})", difference.error)
                } else {
                    String::new()
                };
                let message = format!(
                    "the output `{}` differs{size}: {}",
                    pair.source.outputs[at].name,
                    difference.describe(want, got)
                );
                return Ok(Trial::Differs(Mismatch { message, tolerance }));
            }
            largest_error = difference.error.max(largest_error);
        }
        Ok(match answers.iter().position(|answer| finite_share(&answer.tensor) < 0.25) {
            Some(at)
                if answers
                    .iter()
                    .all(|answer| finite_share(&answer.tensor) < 0.25 || answer.tensor.dtype().epsilon().is_none()) =>
            {
                Trial::Useless(format!("`{}` is mostly NaN or infinite", pair.source.outputs[at].name))
            }
            _ => Trial::Agrees(Agreement { answers, largest_error, ties }),
        })
    }
}

/// Whether both are so small that the least normal float32 is more than the tolerance.
fn is_lost_by_flushing(want: &Tensor, got: &Tensor) -> bool {
    let is_tiny = |tensor: &Tensor| {
        finite_share(tensor) == 1.0
            && largest_magnitude(tensor, f64::INFINITY) * FLOAT32_TOLERANCE < f64::from(f32::MIN_POSITIVE)
    };
    want.dtype() == DType::F32 && same_type(want, got) && is_tiny(want) && is_tiny(got)
}

/// An error's message and node, on one line.
pub fn brief(error: anyhow::Error) -> String {
    let error = Diagnostic::from_error("", error);
    error.node.map_or(error.message.clone(), |node| format!("at `{node}`, {}", error.message))
}
