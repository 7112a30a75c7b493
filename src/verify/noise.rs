//! Tells the differences that rounding alone explains, by running the source graph with its floats disturbed.

use anyhow::Result;

use super::compare::{Difference, errors, same_type};
use super::evaluate::Answer;
use crate::tensor::Tensor;

/// A difference that is within this many times the effect of rounding noise is put down to rounding.
const MARGIN: f64 = 4.0;
/// How often the number of runs may be doubled.
const MOST_DOUBLINGS: u32 = 4;

/// Gives the answers under the noise of one seed, unless the graph fails.
type Run<'a> = &'a dyn Fn(u64) -> Option<Vec<Answer>>;

/// What noise does to the answers of one call.
pub struct Noise<'a> {
    answers: &'a [Answer],
    least_runs: u64,
    runs: u64,
    /// For each element of each answer, the largest error that noise explains. `None` where it changes the type.
    reaches: Vec<Option<Vec<f64>>>,
}

impl<'a> Noise<'a> {
    pub fn new(answers: &'a [Answer], least_runs: u64) -> Self {
        Self { answers, least_runs, runs: 0, reaches: vec![Some(Vec::new()); answers.len()] }
    }

    fn run_up_to(&mut self, count: u64, run: Run) -> Result<()> {
        for (answer, reach) in self.answers.iter().zip(&mut self.reaches) {
            reach.iter_mut().for_each(|reach| reach.resize(answer.tensor.len(), 0.0));
        }
        for disturbed in (self.runs..count).filter_map(run) {
            for ((answer, disturbed), reach) in self.answers.iter().zip(&disturbed).zip(&mut self.reaches) {
                reach.take_if(|_| !same_type(&answer.tensor, &disturbed.tensor));
                if let Some(reach) = reach {
                    let pairs = reach.iter_mut().zip(errors(&answer.tensor, &disturbed.tensor)?);
                    pairs.for_each(|(reach, error)| *reach = reach.max(MARGIN * error));
                }
            }
        }
        self.runs = self.runs.max(count);
        Ok(())
    }

    /// The difference from an answer that remains without the elements that noise moves as far, and how many those
    /// are. `None` if noise moves so much of the answer that nothing can be told.
    pub fn allow_for(
        &mut self,
        output: usize,
        got: &Tensor,
        tolerance: f64,
        run: Run,
    ) -> Result<Option<(Difference, usize)>> {
        let want = &self.answers[output].tensor;
        self.run_up_to(self.least_runs, run)?;
        loop {
            let Some(reach) = &self.reaches[output] else { return Ok(None) };
            if !same_type(want, got) {
                return Ok(Some((Difference::between(want, got)?, 0)));
            }
            let errors = errors(want, got)?;
            let excused = |at: usize| errors[at] > tolerance && errors[at] <= reach[at];
            let rest = Difference::largest((0..errors.len()).map(|at| if excused(at) { 0.0 } else { errors[at] }));
            let blurred = reach.iter().filter(|&&reach| reach > tolerance).count();
            if 2 * blurred > errors.len() && reach.iter().any(|&reach| reach >= rest.error) {
                return Ok(None);
            }
            // An element that noise moves visibly may have rarer outcomes, such as 0 / 0, that a few runs miss.
            let is_in_doubt = rest.error > tolerance && rest.at.is_some_and(|at| reach[at] > tolerance);
            if !is_in_doubt || self.runs >= self.least_runs << MOST_DOUBLINGS {
                return Ok(Some((rest, (0..errors.len()).filter(|&at| excused(at)).count())));
            }
            self.run_up_to(2 * self.runs, run)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(first: f32) -> Vec<Answer> {
        vec![Answer { tensor: Tensor::vector(vec![first, 1.0, 1.0]), history: Default::default() }]
    }

    #[test]
    fn a_rare_outcome_is_looked_for_only_at_an_element_that_noise_moves() {
        let run = |seed: u64| Some(answers(if seed == 20 { f32::NAN } else { -1.0 }));
        let left = |got: [f32; 3]| {
            let answers = answers(1.0);
            let mut noise = Noise::new(&answers, 4);
            let (rest, ties) = noise.allow_for(0, &Tensor::vector(got.to_vec()), 1e-4, &run).unwrap().unwrap();
            (rest.at, ties, noise.runs)
        };
        assert_eq!(left([f32::NAN, 1.0, 1.0]), (None, 1, 32));
        assert_eq!(left([1.0, f32::NAN, 1.0]), (Some(1), 0, 4));
    }
}
