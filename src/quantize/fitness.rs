//! Tells where the shortcut that an integer kernel takes would spoil its result.

use super::grid::Grid;
use super::statistics::Seen;
use crate::engine::shortcuts::{Table, fixed_point_neighbours, sampling};
use crate::ir::{Dim, Graph, Node, Op, tfl};
use crate::kernels::{Sampling, axis_mask};
use crate::runtimes::{Shortcut, Target};
use crate::tensor::{DType, Tensor};

/// The error that a table may add: about what rounding one layer's weights does.
const MOST_TABLE_ERROR: f64 = 0.005;
/// The share of a softmax that may go to elements which should have none.
const MOST_LEAK: f32 = 0.01;

/// `seen` is empty without calibration.
pub fn is_unfit(graph: &Graph, node: &Node, seen: &[Seen], dtype: DType, target: &Target) -> bool {
    let Some(shortcut) = target.shortcut(&node.op, dtype) else { return false };
    let x = &graph[node.inputs[0]];
    match (shortcut, &node.op) {
        (Shortcut::Int32Sum, _) => may_wrap(graph, node, dtype),
        (Shortcut::FixedStep { bits }, Op::ResizeBilinear(op)) => {
            (1..3).any(|axis| drifts(op, &x.shape[axis], &graph[node.outputs[0]].shape[axis], bits, dtype))
        }
        (Shortcut::Table { pieces }, op) => {
            let seen = seen.get(node.inputs[0].index()).zip(seen.get(node.outputs[0].index()));
            seen.and_then(|(x, y)| table_error(op, pieces, x, y)).is_some_and(|error| error > MOST_TABLE_ERROR)
        }
        (Shortcut::ExponentTable { pieces, reach }, _) => {
            let floor = Table::of_exponents(pieces, reach).map_or(1.0, |table| table.at(-reach));
            x.shape.last().and_then(Dim::known).is_none_or(|length| length as f32 * floor > MOST_LEAK)
        }
        (Shortcut::FixedStep { .. }, _) => false,
    }
}

/// An open size is taken to be large in int16. In int8 a sum has room for all the pixels of a 4K image.
fn may_wrap(graph: &Graph, node: &Node, dtype: DType) -> bool {
    let terms = || match &node.op {
        Op::AveragePool2D(op) => Some(i64::from(op.filter_h) * i64::from(op.filter_w)),
        _ => {
            let x = &graph[node.inputs[0]];
            let is_summed = axis_mask(&graph[node.inputs[1]].ints()?, x.rank()).ok()?;
            Dim::product(x.shape.iter().zip(is_summed).filter(|(_, is_summed)| *is_summed).map(|(dim, _)| dim)).known()
        }
    };
    // Less its zero point, an int8 is up to 255 in size.
    let most_term = if dtype == DType::I16 { 1 << 15 } else { 255 };
    terms().map_or(dtype == DType::I16, |terms| terms > (1 << 31) / most_term)
}

fn drifts(op: &tfl::ResizeBilinear, input: &Dim, output: &Dim, bits: u32, dtype: DType) -> bool {
    let Some((input, output)) = input.known().zip(output.known()) else {
        let is_multiple = |of: &Dim, dim: &Dim, factor: usize| of.checked_mul(&factor.into()).as_ref() == Some(dim);
        let is_exact = |factor| is_multiple(input, output, factor) || is_multiple(output, input, factor);
        return op.align_corners || !(0..bits).any(|power| is_exact(1 << power));
    };
    let most_pixels = if dtype == DType::I16 { 1.0 / 256.0 } else { 1.0 / 64.0 };
    input > 0 && output > 0 && drift(sampling(op), input as usize, output as usize, bits) > most_pixels
}

/// How far from its place any sample of the image is taken, in pixels.
fn drift(sampling: Sampling, input: usize, output: usize, bits: u32) -> f32 {
    let place = |([from, to], weight): ([usize; 2], f32)| from as f32 + (to - from) as f32 * weight;
    let pairs =
        sampling.neighbours(input, output).into_iter().zip(fixed_point_neighbours(sampling, input, output, bits));
    pairs.map(|(exact, rounded)| (place(exact) - place(rounded)).abs()).fold(0.0, f32::max)
}

/// The root mean square error of a curve's table on what was seen, as a share of that of the result.
fn table_error(op: &Op, pieces: usize, operand: &Seen, result: &Seen) -> Option<f64> {
    let [low, high] = operand.range()?;
    let steps = [[low, high], result.range()?].map(|range| Grid::holding(range, DType::I16).scale);
    let table = Table::of_curve(op, pieces, steps).ok()?;
    let bins = [-low.abs(), high.abs()].into_iter().flat_map(|end| operand.bins_toward(end));
    let bins: Vec<(f32, u32)> = bins.filter(|(edge, _)| *edge != 0.0).collect();
    let edges = Tensor::vector(bins.iter().map(|(edge, _)| *edge).collect());
    let exact = op.semantics().run(&[edges]).ok()?.remove(0).to_floats().ok()?;
    let mut missed = 0.0;
    let mut expected = 0.0;
    for (&(edge, count), want) in bins.iter().zip(exact) {
        missed += f64::from(count) * (f64::from(table.at(edge)) - want).powi(2);
        expected += f64::from(count) * want * want;
    }
    Some((missed / expected).sqrt())
}
