//! Decides how much of a difference rounding explains. Nothing here runs unless an output is beyond its tolerance.

use anyhow::Result;
use fastrand::Rng;

use super::compare::{Difference, errors, largest_magnitude, same_type};
use super::evaluate::{Answer, Evaluator};
use super::follow;
use super::noise::Noise;
use super::pairing::Pair;
use crate::engine::Engine;
use crate::import::Source;
use crate::kernels;
use crate::tensor::Tensor;

/// How many runs it takes to tell the size of something that varies smoothly.
const SAMPLES: u64 = 8;

/// One call, with those that led to the state that it started in.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub source: &'a Source,
    pub earlier: &'a [(&'a Pair<'a>, Vec<Tensor>)],
    pub pair: &'a Pair<'a>,
    pub inputs: &'a [Tensor],
}

impl<'a> Call<'a> {
    /// Rounding builds up in the state too, so noise disturbs the earlier calls as well.
    fn evaluator(self, noise: Option<u64>) -> Option<Evaluator<'a>> {
        let mut evaluator =
            noise.map_or_else(|| Evaluator::new(self.source), |seed| Evaluator::noisy(self.source, seed));
        for (pair, inputs) in self.earlier {
            evaluator.call(&pair.source.graph, inputs, None).ok()?;
        }
        Some(evaluator)
    }

    fn answers(self, inputs: &[Tensor], noise: Option<u64>) -> Option<Vec<Answer>> {
        self.evaluator(noise)?.call(&self.pair.source.graph, inputs, None).ok()
    }

    /// Leaves the engine as the call did.
    fn answers_in_step(self, engine: &mut dyn Engine) -> Option<Vec<Answer>> {
        let evaluator = self.evaluator(None)?;
        engine.reset();
        for (pair, inputs) in self.earlier {
            engine.call(&pair.graph, inputs, None).ok()?;
        }
        let noisy = (0..SAMPLES).filter_map(|seed| self.evaluator(Some(seed)));
        follow::answers(self.pair, self.inputs, engine, evaluator, noisy).ok()
    }

    /// A magnitude that an output often reaches on float inputs of about these sizes, and of either sign.
    fn usual_magnitude(self, output: usize) -> Option<f64> {
        let mut rng = Rng::with_seed(0);
        let mut varied = |input: &Tensor| {
            if !input.dtype().is_float() {
                return Some(input.clone());
            }
            let values = input.to_floats().ok()?.into_iter().map(|value| value * (4.0 * rng.f64() - 2.0));
            kernels::from_floats(input.dtype(), input.shape(), values.collect()).ok()
        };
        let magnitude = |_| {
            let inputs: Vec<Tensor> = self.inputs.iter().map(&mut varied).collect::<Option<_>>()?;
            Some(largest_magnitude(&self.answers(&inputs, None)?[output].tensor, f64::MAX))
        };
        let mut magnitudes: Vec<f64> = (0..2 * SAMPLES).filter_map(magnitude).collect();
        magnitudes.sort_by(f64::total_cmp);
        magnitudes.get(3 * magnitudes.len() / 4).copied()
    }
}

pub struct Excuses<'a> {
    call: Call<'a>,
    answers: &'a [Answer],
    noise: Noise<'a>,
    /// The answers in step with the file, once they have been sought.
    in_step: Option<Option<Vec<Answer>>>,
}

impl<'a> Excuses<'a> {
    pub fn new(call: Call<'a>, answers: &'a [Answer], noisy_runs: u64) -> Self {
        Self { call, answers, noise: Noise::new(answers, noisy_runs), in_step: None }
    }

    /// The difference that remains without the elements that rounding decides, and how many those are. `None` if it
    /// decides so much of the output that nothing can be told.
    pub fn allow_for(
        &mut self,
        output: usize,
        got: &Tensor,
        tolerance: f64,
        engine: &mut dyn Engine,
    ) -> Result<Option<(Difference, usize)>> {
        let Answer { tensor: want, history } = &self.answers[output];
        let mut got = got.clone();
        let mut ties = 0;
        // Both of these allow for float32's rounding, which in place of float64 is a loss.
        if !history.has_float64 {
            if self.is_small_by_chance(output, &got) {
                return Ok(Some((Difference::default(), want.len())));
            }
            let in_step = self.in_step.get_or_insert_with(|| self.call.answers_in_step(engine));
            if let Some(in_step) = in_step.as_ref().map(|all| &all[output].tensor).filter(|own| same_type(own, &got)) {
                // Rounding decides even how many elements there are.
                if !same_type(want, &got) {
                    return Ok(None);
                }
                let both = errors(want, &got)?.into_iter().zip(errors(in_step, &got)?);
                let is_tie: Vec<bool> =
                    both.map(|(alone, in_step)| alone > tolerance && in_step <= tolerance).collect();
                ties = is_tie.iter().filter(|&&is_tie| is_tie).count();
                got = kernels::select(&Tensor::new(want.shape(), is_tie), want, &got)?;
            }
        }
        let rest = Difference::between(want, &got)?;
        if rest.error <= tolerance {
            return Ok((2 * ties <= want.len()).then_some((rest, ties)));
        }
        let call = self.call;
        let rest = self.noise.allow_for(output, &got, tolerance, &|seed| call.answers(call.inputs, Some(seed)))?;
        Ok(rest.map(|(rest, more)| (rest, ties + more)))
    }

    /// A few elements may all lie in a function's tail, and so say nothing of the output's scale. There, a difference
    /// within some roundings of its usual magnitude is none.
    fn is_small_by_chance(&self, output: usize, got: &Tensor) -> bool {
        const FEW: usize = 16;
        const ROUNDINGS: f64 = 16.0;
        let want = &self.answers[output].tensor;
        let is_within = || {
            let gaps = kernels::binary(kernels::Binary::Sub, want, got).ok()?.to_floats().ok()?;
            let allowed = ROUNDINGS * f64::from(f32::EPSILON) * self.call.usual_magnitude(output)?;
            Some(gaps.iter().all(|gap| gap.abs() <= allowed))
        };
        want.dtype().is_float() && want.len() <= FEW && same_type(want, got) && is_within() == Some(true)
    }
}
