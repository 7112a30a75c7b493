//! The arithmetic of integer kernels that lose more than a step, on the real numbers that their integers stand for.

use anyhow::Result;

use crate::ir::{Op, tfl};
use crate::kernels::{self, Binary, Sampling};
use crate::runtimes::Shortcut;
use crate::tensor::{DType, Tensor};

/// The size of the least int16.
const HALF_SPAN: f32 = 32768.0;

/// What a kernel with `shortcut` makes of `operands`. `steps` has the scales of the first one and of the result.
pub fn run(shortcut: Shortcut, op: &Op, operands: &[Tensor], steps: [f32; 2]) -> Result<Tensor> {
    let x = &operands[0];
    match (shortcut, op) {
        (Shortcut::Int32Sum, _) => wrapped_sums(op, operands, steps[0]),
        (Shortcut::FixedStep { bits }, Op::ResizeBilinear(op)) => resize(op, x, &operands[1], bits),
        (Shortcut::Table { pieces }, _) => {
            let table = Table::of_curve(op, pieces, steps)?;
            kernels::map_f32(x, |x| table.at(x))
        }
        (Shortcut::ExponentTable { pieces, reach }, Op::Softmax(op)) => {
            let table = Table::of_exponents(pieces, reach)?;
            kernels::map_lines(x, &|line, out| {
                let most = line.iter().copied().fold(f32::MIN, f32::max);
                out.iter_mut().zip(line).for_each(|(slot, x)| *slot = table.at((x - most) * op.beta));
                let sum: f32 = out.iter().sum();
                out.iter_mut().for_each(|slot| *slot /= sum);
            })
        }
        _ => exactly(op, operands),
    }
}

fn exactly(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    Ok(op.semantics().run(operands)?.remove(0))
}

fn wrapped_sums(op: &Op, operands: &[Tensor], step: f32) -> Result<Tensor> {
    let result = exactly(op, operands)?;
    let divisor = match op {
        Op::Mean(_) => operands[0].len() / result.len().max(1),
        Op::AveragePool2D(op) => {
            let [_, height, width, _] = operands[0].dims()?;
            height.min(op.filter_h as usize) * width.min(op.filter_w as usize)
        }
        _ => 1,
    };
    let span = (1u64 << i32::BITS) as f32 * step / divisor.max(1) as f32;
    kernels::map_f32(&result, |x| x - span * (x / span).round())
}

pub fn sampling(op: &tfl::ResizeBilinear) -> Sampling {
    Sampling { align_corners: op.align_corners, half_pixel_centers: op.half_pixel_centers }
}

/// As [`Sampling::neighbours`], with the step from pixel to pixel rounded to `bits` after the point.
pub fn fixed_point_neighbours(sampling: Sampling, input: usize, output: usize, bits: u32) -> Vec<([usize; 2], f32)> {
    let one = 1i64 << bits;
    let corner = i64::from(sampling.align_corners && output > 1);
    let gaps = output as i64 - corner;
    let step = (one * (input as i64 - corner) + gaps / 2) / gaps;
    let first = if sampling.half_pixel_centers { step / 2 - one / 2 } else { 0 };
    let inside = |position: i64| (position / one).clamp(0, input as i64 - 1) as usize;
    let neighbours =
        |position: i64| ([position, position + one - 1].map(inside), position.rem_euclid(one) as f32 / one as f32);
    (0..output as i64).map(|at| neighbours(first + at * step)).collect()
}

fn resize(op: &tfl::ResizeBilinear, x: &Tensor, size: &Tensor, bits: u32) -> Result<Tensor> {
    let shape = kernels::resized_shape(x, size)?;
    [2, 1].into_iter().try_fold(x.clone(), |x, axis| {
        let neighbours = fixed_point_neighbours(sampling(op), x.shape()[axis], shape[axis], bits);
        let side = |side: usize| {
            let picks = Tensor::vector(neighbours.iter().map(|(pair, _)| pair[side] as i64).collect());
            kernels::gather(&x, &picks, axis as i64, 0)
        };
        let weights = Tensor::new(&[shape[axis], 1, 1][..4 - axis], neighbours.iter().map(|own| own.1).collect());
        let from = side(0)?;
        let rise = kernels::binary(Binary::Sub, &side(1)?, &from)?;
        kernels::binary(Binary::Add, &from, &kernels::binary(Binary::Mul, &rise, &weights)?)
    })
}

/// A curve as straight pieces of equal width, whose ends are int16.
pub struct Table {
    start: f32,
    width: f32,
    /// The result's scale, and the ends of the pieces in steps of that.
    step: f32,
    ends: Vec<f32>,
}

impl Table {
    /// For an operator whose operand and result have the scales in `steps`.
    pub fn of_curve(op: &Op, pieces: usize, steps: [f32; 2]) -> Result<Self> {
        let at_zero = exactly(op, &[Tensor::scalar(0f32)])?.to_float()? as f32;
        let curve = |points: Tensor| {
            // Where a curve is undefined it goes on as it is at zero, which is at an end of the result's range.
            kernels::map_f32(&exactly(op, &[points])?, |y| match if y.is_nan() { at_zero } else { y } {
                y if y.is_infinite() => (HALF_SPAN * steps[1]).copysign(y),
                y => y,
            })
        };
        Self::new(curve, [-HALF_SPAN, HALF_SPAN].map(|end| end * steps[0]), pieces, steps[1])
    }

    pub fn of_exponents(pieces: usize, reach: f32) -> Result<Self> {
        Self::new(|points| exactly(&tfl::Exp {}.into(), &[points]), [-reach, 0.0], pieces, 1.0 / HALF_SPAN)
    }

    fn new(curve: impl Fn(Tensor) -> Result<Tensor>, span: [f32; 2], pieces: usize, step: f32) -> Result<Self> {
        let [start, end] = span;
        let width = (end - start) / pieces as f32;
        let points = (0..=2 * pieces).map(|at| f64::from(start) + at as f64 * f64::from(width) / 2.0);
        let heights = curve(kernels::from_floats(DType::F32, &[2 * pieces + 1], points.collect())?)?;
        let heights: Vec<f32> = heights.values::<f32>()?.iter().map(|height| height / step).collect();
        // Each piece starts off the curve by half of what its middle would miss it by.
        let piece_start = |piece: &[f32]| {
            let middle = ((piece[0].round() + piece[2]) / 2.0).round();
            piece[0].round() - ((middle - piece[1].round()) / 2.0).round()
        };
        let ends = heights.windows(3).step_by(2).map(piece_start).chain([heights[2 * pieces].round()]);
        Ok(Self { start, width, step, ends: ends.map(|end| end.clamp(-HALF_SPAN, HALF_SPAN - 1.0)).collect() })
    }

    pub fn at(&self, x: f32) -> f32 {
        let pieces = self.ends.len() - 1;
        let place = ((x - self.start) / self.width).clamp(0.0, pieces as f32);
        let piece = (place as usize).min(pieces - 1);
        let rise = self.ends[piece + 1] - self.ends[piece];
        (self.ends[piece] + rise * (place - piece as f32)).round() * self.step
    }
}
