//! Pairs up the rows of ranked outputs. Rounding may swap two detections whose scores are near, which loses nothing.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::import::Graph;
use crate::kernels::{self, Detection};
use crate::tensor::Tensor;

/// Pairing takes time as the square of this.
const MOST_ROWS: usize = 1024;
/// The squared distance, as a share of a usual row's, within which two rows are the same detection.
const NEAR: f64 = 0.01;

pub struct Rows {
    /// For each output, whether it follows from a ranking.
    is_ranked: Vec<bool>,
    count: usize,
    /// How many of those were found again.
    found: usize,
}

impl Rows {
    pub fn of(graph: &Graph) -> Self {
        let mut follows = vec![false; graph.nodes.len()];
        for (at, node) in graph.nodes.iter().enumerate() {
            let ranks = node.op.contains("NonMaxSuppression") || matches!(&*node.op, "TopKV2" | Detection::NAME);
            follows[at] = ranks || node.inputs.iter().any(|edge| follows[edge.node]);
        }
        Self { is_ranked: graph.outputs.iter().map(|edge| follows[edge.node]).collect(), count: 0, found: 0 }
    }

    /// Whether the error of this output lies in a few rows, as when another detection just makes it into the list.
    pub fn differs_in_few(&self, output: usize) -> bool {
        self.is_ranked[output] && self.found < self.count && 4 * self.found >= 3 * self.count
    }

    /// Puts the rows of `got` in the order of those in `want`. Outputs with as many rows are reordered together.
    pub fn align(&mut self, want: &[&Tensor], got: &mut [Tensor]) -> Result<()> {
        let is_comparable = |at: usize| want[at].shape() == got[at].shape() && want[at].to_floats().is_ok();
        let ranked = (0..want.len()).filter(|&at| self.is_ranked[at] && is_comparable(at));
        let ranked: Vec<usize> = ranked.filter(|&at| want[at].len() > 1).collect();
        let shapes: Vec<&[usize]> = ranked.iter().map(|&at| want[at].shape()).collect();
        let mut groups: BTreeMap<&[usize], Vec<usize>> = BTreeMap::new();
        for (&at, shape) in ranked.iter().zip(&shapes) {
            groups.entry(&shape[..=row_axis(shape, &shapes)]).or_default().push(at);
        }
        for (leading, outputs) in groups {
            let total: usize = leading.iter().product();
            let rows = leading[leading.len() - 1];
            if rows > MOST_ROWS {
                continue;
            }
            let columns = outputs.iter().map(|&at| Columns::new(want[at], &got[at], total));
            let columns: Vec<Columns> = columns.collect::<Result<_>>()?;
            let distance = |a, b| columns.iter().map(|columns| columns.distance(a, b)).sum::<f64>();
            let batches = (0..total).step_by(rows);
            let order: Vec<usize> = batches.flat_map(|first| nearest_order(first..first + rows, distance)).collect();
            self.count += total;
            self.found += order.iter().enumerate().filter(|&(a, &b)| distance(a, b) <= NEAR).count();
            let order = Tensor::vector(order.into_iter().map(|row| row as i64).collect());
            for at in outputs {
                let table = got[at].reshaped(&[total, got[at].len() / total])?;
                got[at] = kernels::gather(&table, &order, 0, 0)?.reshaped(want[at].shape())?;
            }
        }
        Ok(())
    }
}

/// A matrix is a list of rows, unless it is a batch of lists, as scores beside a batch of boxes are.
fn row_axis(shape: &[usize], all: &[&[usize]]) -> usize {
    match shape {
        [_] => 0,
        [1, _] => 1,
        [_, _] => usize::from(all.iter().any(|other| other.len() > 2 && other.starts_with(shape))),
        _ => 1,
    }
}

/// For each expected row, the found row that stands for it. The nearest pairs are made first.
fn nearest_order(rows: std::ops::Range<usize>, distance: impl Fn(usize, usize) -> f64) -> Vec<usize> {
    let moved: Vec<usize> = rows.clone().filter(|&row| distance(row, row) > NEAR / 16.0).collect();
    let pairs = moved.iter().flat_map(|&a| moved.iter().map(move |&b| (a, b)));
    let mut pairs: Vec<(f64, usize, usize)> = pairs.map(|(a, b)| (distance(a, b), a, b)).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut order: Vec<usize> = rows.clone().collect();
    // Only rows that are plainly the same change places, so that wrong rows are not made to look better.
    let mut is_settled = vec![false; rows.len()];
    for (_, wanted, found) in pairs.into_iter().take_while(|pair| pair.0 <= NEAR) {
        let place = wanted - rows.start;
        let from = order.iter().position(|&row| row == found).unwrap_or(place);
        if !is_settled[place] && !is_settled[from] {
            order.swap(place, from);
            is_settled[place] = true;
        }
    }
    order
}

/// One output on both sides, as rows of `width`.
struct Columns {
    want: Vec<f64>,
    got: Vec<f64>,
    width: usize,
    /// The mean of an expected row's sum of squares.
    usual: f64,
    is_discrete: bool,
}

impl Columns {
    fn new(want: &Tensor, got: &Tensor, rows: usize) -> Result<Self> {
        let is_discrete = !want.dtype().is_float();
        let want = want.to_floats()?;
        let squares: f64 = want.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
        let usual = (squares / rows as f64).max(f64::MIN_POSITIVE);
        Ok(Self { width: want.len() / rows, want, got: got.to_floats()?, usual, is_discrete })
    }

    fn distance(&self, wanted: usize, found: usize) -> f64 {
        let want = &self.want[wanted * self.width..][..self.width];
        let gaps = want.iter().zip(&self.got[found * self.width..]).filter(|(a, b)| a != b).map(|(a, b)| a - b);
        if self.is_discrete { gaps.count() as f64 } else { gaps.map(|gap| gap * gap).sum::<f64>() / self.usual }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aligned(boxes: [f32; 6], scores: [f32; 3]) -> Vec<Tensor> {
        let want = [Tensor::new([3, 2], vec![0f32, 1.0, 5.0, 6.0, 9.0, 9.0]), Tensor::vector(vec![0.9f32, 0.89, 0.2])];
        let mut got = vec![Tensor::new([3, 2], boxes.to_vec()), Tensor::vector(scores.to_vec())];
        Rows { is_ranked: vec![true; 2], count: 0, found: 0 }.align(&[&want[0], &want[1]], &mut got).unwrap();
        got
    }

    #[test]
    fn rows_move_together_and_only_where_all_their_columns_agree() {
        let boxes = |got: Vec<Tensor>| got[0].to_floats().unwrap();
        assert_eq!(boxes(aligned([5.0, 6.0, 0.0, 1.0, 9.0, 9.0], [0.9, 0.89, 0.2])), [0.0, 1.0, 5.0, 6.0, 9.0, 9.0]);
        assert_eq!(boxes(aligned([9.0, 9.0, 5.0, 6.0, 0.0, 1.0], [0.9, 0.89, 0.2])), [9.0, 9.0, 5.0, 6.0, 0.0, 1.0]);
    }
}
