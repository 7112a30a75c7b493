//! Greedy non-max suppression of boxes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Result, ensure};

use super::cast;
use crate::tensor::{DType, Tensor};

pub struct Suppression<'a> {
    pub most_boxes: usize,
    /// Only scores above this count.
    pub least_score: f32,
    /// Where positive, overlaps lower a score by a Gaussian of this width.
    pub sigma: f32,
    /// Whether an overlap removes a box outright.
    pub removes: &'a dyn Fn(f32) -> bool,
}

/// The area that two boxes share, over the area that they cover.
fn overlap(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let edges =
        |corners: &[f32; 4]| [0, 1].map(|at| (corners[at].min(corners[at + 2]), corners[at].max(corners[at + 2])));
    let (a, b) = (edges(a), edges(b));
    let [a_area, b_area] = [a, b].map(|[down, across]| (down.1 - down.0) * (across.1 - across.0));
    let shared: f32 = [0, 1].iter().map(|&at| (a[at].1.min(b[at].1) - a[at].0.max(b[at].0)).max(0.0)).product();
    if a_area <= 0.0 || b_area <= 0.0 { 0.0 } else { shared / (a_area + b_area - shared) }
}

/// An integer in the order of the floats.
fn rank(score: f32) -> i32 {
    let magnitude = score.abs().to_bits() as i32;
    if score < 0.0 { -magnitude } else { magnitude }
}

impl Suppression<'_> {
    /// The positions of the boxes that remain, best first, and their scores.
    pub fn select(&self, boxes: &Tensor, scores: &Tensor) -> Result<(Vec<i32>, Vec<f32>)> {
        ensure!(boxes.shape() == [scores.dims::<1>()?[0], 4], "{boxes} does not hold one box for each of {scores}");
        let (boxes, mut scores) = (cast(boxes, DType::F32)?, cast(scores, DType::F32)?.values::<f32>()?.into_owned());
        let corners = boxes.values::<f32>()?;
        let boxes = corners.as_chunks::<4>().0;
        // A candidate notes how many of the chosen boxes it has been compared with.
        let candidates = (0..boxes.len()).filter(|&at| scores[at] > self.least_score);
        let mut queue: BinaryHeap<_> = candidates.map(|at| (rank(scores[at]), Reverse(at), 0)).collect();
        let mut chosen: Vec<usize> = Vec::new();
        while let Some((before, Reverse(at), compared)) = queue.pop().filter(|_| chosen.len() < self.most_boxes) {
            let survives = chosen[compared..].iter().rev().all(|&other| {
                let overlap = overlap(&boxes[at], &boxes[other]);
                if self.sigma > 0.0 {
                    scores[at] *= libm::expf(-0.5 / self.sigma * overlap * overlap);
                }
                !(self.removes)(overlap) && scores[at] > self.least_score
            });
            if survives && rank(scores[at]) == before {
                chosen.push(at);
            } else if survives {
                queue.push((rank(scores[at]), Reverse(at), chosen.len()));
            }
        }
        Ok(chosen.into_iter().map(|at| (at as i32, scores[at])).unzip())
    }
}
