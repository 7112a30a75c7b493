//! One call of both sides on the same inputs, and what its results prove.

use anyhow::Result;

use super::compare::{Difference, errors, finite_share, same_type};
use super::evaluate::{Answer, Evaluator};
use super::pairing::Pair;
use crate::import::Source;
use crate::runtime::Engine;
use crate::tensor::Tensor;

/// The allowed error in float32, as a share of an output's largest magnitude.
const FLOAT32_TOLERANCE: f64 = 1e-4;
/// The same in a narrower type, in units of its precision.
const NARROW_TOLERANCE: f64 = 8.0;
/// A difference that is within this many times the effect of rounding noise is put down to rounding.
const NOISE_MARGIN: f64 = 4.0;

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

pub struct Sides<'a> {
    pub source: &'a Source,
    pub engine: &'a mut dyn Engine,
    /// Overrides the tolerance that the dtypes give.
    pub tolerance: Option<f64>,
}

impl Sides<'_> {
    pub fn tolerance_for(&self, answer: &Answer) -> f64 {
        self.tolerance.unwrap_or(FLOAT32_TOLERANCE.max(NARROW_TOLERANCE * answer.epsilon))
    }

    pub fn run(&mut self, pair: &Pair, inputs: &[Tensor], noisy_runs: u64) -> Result<Trial> {
        let (source, engine) = (self.source, &mut *self.engine);
        let (answers, results) = rayon::join(
            || Evaluator::new(source).call(&pair.source.graph, inputs, None),
            || engine.call(&pair.graph, inputs, None),
        );
        let (answers, results) = match (answers, results) {
            (Ok(answers), Ok(results)) => (answers, results),
            (Err(error), _) => return Ok(Trial::Useless(format!("the source model rejects them: {}", brief(error)))),
            (_, Err(error)) => {
                let message = format!("the file fails where TensorFlow's graph does not: {}", brief(error));
                return Ok(Trial::Differs(Mismatch {
                    message,
                    tolerance: self.tolerance.unwrap_or(FLOAT32_TOLERANCE),
                }));
            }
        };
        let (mut largest_error, mut ties, mut noisy) = (0.0, 0, None);
        for (at, (answer, got)) in answers.iter().zip(&results).enumerate() {
            let (want, tolerance) = (&answer.tensor, self.tolerance_for(answer));
            let mut difference = if answer.random && same_type(want, got) {
                Difference::default()
            } else {
                Difference::between(want, got)?
            };
            if difference.error > tolerance {
                let run = |seed| Evaluator::noisy(source, seed).call(&pair.source.graph, inputs, None).ok();
                let noisy: &Vec<Vec<Answer>> = noisy.get_or_insert_with(|| (0..noisy_runs).filter_map(run).collect());
                match allow_for_rounding(want, got, noisy.iter().map(|answers| &answers[at].tensor), tolerance)? {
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

/// An error's message and node, on one line.
fn brief(error: anyhow::Error) -> String {
    let error = crate::diagnostic::Diagnostic::from_error("", error);
    error.node.map_or(error.message.clone(), |node| format!("at `{node}`, {}", error.message))
}

/// The difference that remains without the elements that noise moves as far, and how many those are.
/// `None` if noise moves so much of the tensor that nothing can be told.
fn allow_for_rounding<'a>(
    want: &Tensor,
    got: &Tensor,
    noisy: impl Iterator<Item = &'a Tensor>,
    tolerance: f64,
) -> Result<Option<(Difference, usize)>> {
    let mut reach = vec![0f64; want.len()];
    for disturbed in noisy {
        if !same_type(want, disturbed) {
            return Ok(None);
        }
        reach
            .iter_mut()
            .zip(errors(want, disturbed)?)
            .for_each(|(reach, error)| *reach = reach.max(NOISE_MARGIN * error));
    }
    if !same_type(want, got) {
        return Ok(Some((Difference::between(want, got)?, 0)));
    }
    let errors = errors(want, got)?;
    let excused = |at: usize| errors[at] > tolerance && errors[at] <= reach[at];
    let rest = Difference::largest((0..errors.len()).map(|at| if excused(at) { 0.0 } else { errors[at] }));
    let blurred = reach.iter().filter(|&&reach| reach > tolerance).count();
    let tells_nothing = 2 * blurred > errors.len() && reach.iter().any(|&reach| reach >= rest.error);
    Ok((!tells_nothing).then(|| (rest, (0..errors.len()).filter(|&at| excused(at)).count())))
}
