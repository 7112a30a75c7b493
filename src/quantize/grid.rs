//! The integers that a tensor is rounded to, and how their range is chosen.

use anyhow::Result;

use super::statistics::{Seen, channel_figures};
use crate::ir::{Constant, Facts, Op, Type};
use crate::kernels::Quantization;
use crate::tensor::{DType, Tensor};

/// A narrower range is widened, so that products of scales stay within float32.
const LEAST_WIDTH: f32 = 1e-9;
/// int16 can spare a bit for values beyond those that calibration met.
const INT16_HEADROOM: f32 = 2.0;
/// No end of a range is cut to less than this share of its extreme.
const DEEPEST_CUT: f32 = 1.0 / 64.0;

/// `real = (integer - zero) * scale`, for a whole tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub dtype: DType,
    pub scale: f32,
    pub zero: i64,
}

impl Grid {
    /// The finest that holds the range and zero. int16 is always symmetric.
    pub fn spanning([low, high]: [f32; 2], dtype: DType) -> Self {
        let (low, high) = (f64::from(low.min(0.0)), f64::from(high.max(0.0)));
        if dtype == DType::I16 {
            return Self { dtype, scale: (high.max(-low).max(LEAST_WIDTH.into()) / 32767.0) as f32, zero: 0 };
        }
        let scale = (high - low).max(LEAST_WIDTH.into()) / 255.0;
        Self { dtype, scale: scale as f32, zero: (-low / scale).round() as i64 - 128 }
    }

    /// The one that holds the multiples of `step` up to `most`, and the 255 below that.
    pub fn of_steps(step: f32, most: i64, dtype: DType) -> Self {
        Self { dtype, scale: step, zero: if dtype == DType::I16 { 0 } else { 127 - most } }
    }

    /// `None` if an element is not finite.
    pub fn of_constant(constant: &Constant, dtype: DType) -> Option<Self> {
        let [lows, highs, sums] = channel_figures(&constant.tensor().values().ok()?, 1);
        let trained = constant.steps().and_then(Constant::uniform).map(|step| step.abs() as f32);
        sums[0].is_finite().then(|| match trained.filter(|&step| highs[0] - lows[0] < 255.5 * step) {
            Some(step) => Self::of_steps(step, (highs[0] / step).round() as i64, dtype),
            None => Self::spanning([lows[0], highs[0]], dtype),
        })
    }

    /// The one that cuts nothing off.
    pub fn holding(range: [f32; 2], dtype: DType) -> Self {
        let headroom = if dtype == DType::I16 { INT16_HEADROOM } else { 1.0 };
        Self::spanning(range.map(|end| (end * headroom).clamp(f32::MIN, f32::MAX)), dtype)
    }

    /// The one with the least squared error in what was seen, or in what `reader`, its only reader, makes of that.
    pub fn fitting(seen: &Seen, reader: Option<&Op>, dtype: DType) -> Option<Self> {
        let range = seen.range()?;
        if dtype == DType::I16 {
            return Some(Self::holding(range, dtype));
        }
        let sides = [-range[0].abs(), range[1].abs()].map(|end| Side::new(seen.bins_toward(end), reader));
        let [Some(below), Some(above)] = sides else { return Some(Self::holding(range, dtype)) };
        let mut ends = range;
        for _ in 0..2 {
            ends[1] = above.best_end(ends[0], &below);
            ends[0] = below.best_end(ends[1], &above);
        }
        Some(Self::spanning(ends, dtype))
    }

    /// The real numbers that the least and the greatest integer stand for.
    pub fn range(self) -> [f32; 2] {
        let (least, most) = self.dtype.integer_range().unwrap_or_default();
        [least, most].map(|end| (end as i64 - self.zero) as f32 * self.scale)
    }

    pub fn covers(self, [low, high]: [f32; 2]) -> bool {
        let [least, most] = self.range();
        least - self.scale <= low && high <= most + self.scale
    }

    /// The same if its zero point is zero, and else one that has that and holds it.
    pub fn symmetric(self) -> Self {
        let [low, high] = self.range();
        if self.zero == 0 { self } else { Self { scale: high.max(-low) / 127.0, zero: 0, ..self } }
    }

    pub fn at_least(self, scale: f32) -> Self {
        Self { scale: self.scale.max(scale), ..self }
    }

    /// The same real numbers in `dtype`, which may be uint8 for int8.
    pub fn stored_as(self, dtype: DType) -> Self {
        Self { dtype, zero: if dtype == DType::U8 { self.zero + 128 } else { self.zero }, ..self }
    }

    pub fn of(facts: &Facts) -> Option<Self> {
        let own = facts.quantization.as_ref()?;
        Some(Self { dtype: facts.dtype, scale: own.scales[0], zero: own.zero_points[0] })
    }

    pub fn variable(self, like: &Type) -> Facts {
        Facts::from(like.with_dtype(self.dtype)).quantized(Quantization::uniform(self.scale, self.zero))
    }

    pub fn constant(self, reals: &Tensor) -> Result<Facts> {
        let quantization = Quantization::uniform(self.scale, self.zero);
        Ok(Facts::from(Constant::from(quantization.quantize(reals, self.dtype)?)).quantized(quantization))
    }
}

/// The values of one sign, outward from zero.
struct Side(Vec<Bin>);

struct Bin {
    edge: f32,
    count: f64,
    /// What the reader makes of the edge.
    result: f64,
    /// The count, times the square of the reader's slope, summed over this bin and those before it.
    weight_so_far: f64,
}

impl Side {
    /// `None` if the reader does not give finite results.
    fn new(bins: Vec<(f32, u32)>, reader: Option<&Op>) -> Option<Self> {
        const NUDGE: f32 = 1.0 / 64.0;
        let mut points = Tensor::vector(bins.iter().flat_map(|bin| [bin.0, bin.0 * (1.0 - NUDGE)]).collect());
        if let Some(reader) = reader {
            points = reader.semantics().run(&[points]).ok()?.remove(0);
        }
        let (results, mut weight_so_far) = (points.to_floats().ok()?, 0.0);
        let bin = |(&(edge, count), results): (&(f32, u32), &[f64])| {
            let slope = if edge == 0.0 { 0.0 } else { (results[0] - results[1]) / f64::from(edge * NUDGE) };
            weight_so_far += f64::from(count) * slope * slope;
            Bin { edge, count: count.into(), result: results[0], weight_so_far }
        };
        let bins = bins.iter().zip(results.chunks_exact(2)).map(bin).collect();
        results.iter().all(|result| result.is_finite()).then_some(Self(bins))
    }

    /// Where to end this side, if the other ends at `opposite`. Values within are rounded, and the rest are cut.
    fn best_end(&self, opposite: f32, other: &Side) -> f32 {
        let extreme = self.0[self.0.len() - 1].edge;
        let within = other.0.iter().take_while(|bin| bin.edge.abs() <= opposite.abs()).last();
        let error = |(at, end): (usize, &Bin)| {
            let step = f64::from(end.edge - opposite) / 255.0;
            let rounding = (end.weight_so_far + within.map_or(0.0, |bin| bin.weight_so_far)) * step * step / 12.0;
            let cutting: f64 = self.0[at..].iter().map(|bin| bin.count * (bin.result - end.result).powi(2)).sum();
            (rounding + cutting, end.edge)
        };
        let ends = self.0.iter().enumerate().rev().take_while(|(_, bin)| bin.edge.abs() >= DEEPEST_CUT * extreme.abs());
        ends.map(error).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(extreme, |best| best.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::tfl;

    fn range_for(values: impl Iterator<Item = f32>, reader: Option<&Op>) -> [f32; 2] {
        let mut seen = Seen::default();
        seen.add(&values.collect::<Vec<_>>(), 1);
        Grid::fitting(&seen, reader, DType::I8).unwrap().range()
    }

    fn evenly(bound: f32) -> impl Iterator<Item = f32> {
        (-30_000..=30_000).map(move |at| at as f32 * bound / 30_000.0)
    }

    #[test]
    fn even_values_keep_their_whole_range() {
        let [low, high] = range_for(evenly(3.0), None);
        assert!((low + 3.0).abs() < 0.02 && (high - 3.0).abs() < 0.02, "{low} to {high}");
    }

    #[test]
    fn a_range_ends_where_its_reader_saturates() {
        let [low, high] = range_for(evenly(20.0), Some(&tfl::Tanh {}.into()));
        assert!((-4.5..-2.5).contains(&low) && (2.5..4.5).contains(&high), "{low} to {high}");
    }

    #[test]
    fn a_tensor_of_zeros_has_a_usable_scale() {
        assert!(range_for([0.0; 4].into_iter(), None)[1].is_normal());
    }
}
