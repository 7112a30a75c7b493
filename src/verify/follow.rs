//! Runs the source graph in step with the file: wherever a tensor of the file is within rounding of the source's, the
//! source goes on from the file's. A sort, a floor or a root near zero is so judged by the values that it was given.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::compare::{Difference, largest_magnitude, same_type};
use super::evaluate::{Answer, Evaluator};
use super::pairing::Pair;
use super::recording;
use crate::engine::Engine;
use crate::import::Node;
use crate::tensor::{DType, Tensor};

/// Noise stands for two roundings of each term, but a long sum rounds at each step, and a few runs can all fall short.
const MARGIN: f32 = 32.0;
/// However far noise moves a tensor, the file's must be this near, as a share of the largest magnitude.
const FARTHEST: f64 = 1e-4;

/// A float32 tensor that both sides compute.
struct Step {
    own: Tensor,
    files: Tensor,
    /// How far rounding moves each element in the source graph.
    reach: Vec<f32>,
}

/// One run of one output of a node. Nodes from inlined functions may share a name, but not an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visit {
    address: usize,
    output: usize,
    trip: usize,
}

/// Calls the source graph, and shows `watch` each float32 tensor, in loops and branches too.
fn visit_each(
    mut evaluator: Evaluator,
    pair: &Pair,
    inputs: &[Tensor],
    mut watch: impl FnMut(&Node, Visit, &mut Tensor) + Send,
) -> Result<Vec<Answer>> {
    let mut latest = FxHashMap::default();
    let mut count = |node: &Node, output: usize, tensor: &mut Tensor| {
        if tensor.dtype() == DType::F32 {
            let first = Visit { address: std::ptr::from_ref(node).addr(), output, trip: 0 };
            watch(node, *latest.entry(first).and_modify(|visit: &mut Visit| visit.trip += 1).or_insert(first), tensor);
        }
    };
    evaluator.shows_bodies = true;
    evaluator.call(&pair.source.graph, inputs, Some(&mut count))
}

/// The source's answers. The engine and each evaluator must be in the state that the call starts in.
pub fn answers<'a>(
    pair: &Pair,
    inputs: &[Tensor],
    engine: &mut dyn Engine,
    evaluator: Evaluator<'a>,
    noisy: impl Iterator<Item = Evaluator<'a>>,
) -> Result<Vec<Answer>> {
    let files = recording::of_call(pair, inputs, engine)?;
    let mut steps = FxHashMap::default();
    visit_each(evaluator.clone(), pair, inputs, |node, visit, own| {
        let namesakes = files.get(&node.tensor_name(visit.output));
        steps.extend(namesakes.and_then(|all| Step::with_nearest(own, all, visit.trip)).map(|step| (visit, step)));
    })?;
    for evaluator in noisy {
        // A run that fails part of the way has still measured the tensors up to there.
        let _ = visit_each(evaluator, pair, inputs, |_, visit, disturbed| {
            steps.get_mut(&visit).map(|step| step.widen_reach(disturbed));
        });
    }
    visit_each(evaluator, pair, inputs, |_, visit, own| {
        if let Some(adopted) = steps.get(&visit).and_then(|step| step.adopted_into(own)) {
            *own = adopted;
        }
    })
}

impl Step {
    fn with_nearest(own: &Tensor, namesakes: &[Tensor], trip: usize) -> Option<Self> {
        const MOST_TRIED: usize = 16;
        let comparable = namesakes.iter().skip(trip).take(MOST_TRIED).filter(|files| same_type(own, files));
        let measured = comparable.filter_map(|files| Some((files, Difference::between(own, files).ok()?.error)));
        let files = measured.min_by(|a, b| a.1.total_cmp(&b.1))?.0.clone();
        let reach = own.values::<f32>().ok()?.iter().map(|value| value.abs() * f32::EPSILON).collect();
        Some(Self { own: own.clone(), files, reach })
    }

    fn widen_reach(&mut self, disturbed: &Tensor) -> Option<()> {
        let disturbed = disturbed.values::<f32>().ok().filter(|_| same_type(&self.own, disturbed))?;
        let own = self.own.values::<f32>().ok()?;
        for (reach, (own, disturbed)) in self.reach.iter_mut().zip(own.iter().zip(disturbed.iter())) {
            *reach = reach.max((own - disturbed).abs());
        }
        Some(())
    }

    /// `own` with the file's elements wherever they are within rounding.
    fn adopted_into(&self, own: &Tensor) -> Option<Tensor> {
        let mut values = own.values::<f32>().ok().filter(|_| same_type(own, &self.files))?.into_owned();
        let farthest = (FARTHEST * largest_magnitude(own, f64::MAX)) as f32;
        for (value, (&files, reach)) in values.iter_mut().zip(self.files.values::<f32>().ok()?.iter().zip(&self.reach))
        {
            if (files - *value).abs() <= farthest.min(MARGIN * reach) {
                *value = files;
            }
        }
        Some(Tensor::new(own.shape(), values))
    }
}
