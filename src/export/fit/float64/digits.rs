//! What computing in float32 does to one float64 tensor, and how each operator passes that on.

use crate::ir::{Facts, Op};
use crate::kernels;
use crate::tensor::{DType, Tensor};

/// Float32 holds every whole number up to here. Sizes are taken to be within it.
pub const LAST_WHOLE: f64 = (1u64 << 24) as f64;
const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
const GREATEST: f64 = f32::MAX as f64;
/// A quotient of two rounded operands has three.
const MOST_ROUNDINGS: u8 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Digits {
    /// How many roundings part its float32 form from the true value.
    pub roundings: u8,
    /// Whether the file holds all 64 bits of it.
    pub is_kept: bool,
    /// The bounds of its magnitudes, but for zero and infinity. They cross if there are no others.
    pub least: f64,
    pub most: f64,
    /// A power of two that divides every element, or zero.
    pub step: f64,
    /// Whether it is a quotient of such small numbers that rounding cannot carry it to a whole or half one.
    pub is_small_quotient: bool,
    /// Whether it follows from sizes and modest constants alone.
    pub follows_sizes: bool,
}

impl Digits {
    /// Any float64, as the caller gives it.
    pub const ANY: Self = Self { is_kept: true, ..Self::computed(1, 0.0, f64::INFINITY) };
    pub const SIZE: Self = Self { follows_sizes: true, ..Self::whole(LAST_WHOLE) };

    const fn computed(roundings: u8, least: f64, most: f64) -> Self {
        Self { roundings, is_kept: false, least, most, step: 0.0, is_small_quotient: false, follows_sizes: false }
    }

    pub const fn whole(most: f64) -> Self {
        Self { is_kept: true, step: 1.0, ..Self::computed((most > LAST_WHOLE) as u8, 1.0, most) }
    }

    /// Any value of `dtype`, once it is cast to float64.
    pub fn of_dtype(dtype: DType) -> Self {
        match (dtype, dtype.integer_range()) {
            (_, Some((least, most))) => Self::whole(most.max(-least) as f64),
            (DType::F64 | DType::C128, _) => Self::ANY,
            (DType::F16, _) => Self::computed(0, 0.5f64.powi(24), 65504.0),
            _ => Self::computed(0, LEAST_NORMAL, GREATEST),
        }
    }

    pub fn of_constant(tensor: &Tensor) -> Self {
        let Ok(numbers) = kernels::to_complexes(tensor) else { return Self::of_dtype(tensor.dtype()) };
        let magnitudes = numbers.iter().flat_map(|z| [z.re.abs(), z.im.abs()]);
        let one = |size: f64| Self {
            step: lowest_bit(size),
            ..Self::computed(u8::from(f64::from(size as f32) != size), size, size)
        };
        let all = magnitudes.filter(|size| size.is_finite() && *size > 0.0).map(one).fold(Self::NOTHING, Self::or);
        Self { is_kept: true, follows_sizes: all.is_in_range() && all.most <= LAST_WHOLE, ..all }
    }

    /// Zeros, infinities and NaN, which every float type has.
    pub const NOTHING: Self =
        Self { is_kept: true, step: f64::INFINITY, follows_sizes: true, ..Self::computed(0, f64::INFINITY, 0.0) };

    /// A tensor with elements of both.
    pub fn or(self, other: Self) -> Self {
        Self {
            roundings: self.roundings.max(other.roundings),
            is_kept: self.is_faithful() && other.is_faithful(),
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            step: self.step.min(other.step),
            is_small_quotient: false,
            follows_sizes: self.follows_sizes && other.follows_sizes,
        }
    }

    pub fn is_exact(self) -> bool {
        self.roundings == 0
    }

    /// Whether the file holds the very number that the model does.
    pub fn is_faithful(self) -> bool {
        self.is_kept || self.is_exact()
    }

    /// Whether float32 neither overflows nor vanishes on it.
    pub fn is_in_range(self) -> bool {
        self.is_exact() || self.least >= LEAST_NORMAL && self.most <= GREATEST
    }

    fn is_power_of_two(self) -> bool {
        self.is_exact() && self.step >= self.most
    }

    /// Whether its float32 form lies on the same side of each element of `other` as it does itself.
    fn compares_alike_with(self, other: Self) -> bool {
        let is_rounded_only_beyond = self.roundings <= 1 && other.most < LAST_WHOLE * self.step;
        let is_far_below = 2.0 * self.most < other.least;
        self.is_in_range()
            && (other.is_exact() && (self.is_exact() || is_rounded_only_beyond) || other.is_in_range() && is_far_below)
    }

    /// Whether it has the same floor in float32.
    pub fn has_exact_floor(self) -> bool {
        self.is_exact() || self.is_small_quotient
    }

    /// The result of an operator that rounds once, unless it gives few enough steps.
    fn rounded(before: u8, least: f64, most: f64, step: f64) -> Self {
        let result = Self { step, ..Self::computed(before + 1, least, most) };
        match result {
            _ if most == 0.0 => Self { follows_sizes: false, ..Self::NOTHING },
            _ if before == 0 && result.is_in_range() && most <= LAST_WHOLE * step => Self { roundings: 0, ..result },
            _ => result,
        }
    }

    /// A product or quotient. A power of two changes no digit.
    fn scaled(self, other: Self, least: f64, most: f64, step: f64) -> Self {
        let result = Self::rounded(self.roundings + other.roundings, least, most, step);
        match other.is_power_of_two() && result.is_in_range() {
            true => Self { roundings: self.roundings.min(result.roundings), ..result },
            false => result,
        }
    }

    fn times(self, other: Self) -> Self {
        let scaled = |x: Self, factor: Self| {
            x.scaled(factor, x.least * factor.least, x.most * factor.most, x.step * factor.step)
        };
        if self.is_power_of_two() { scaled(other, self) } else { scaled(self, other) }
    }

    fn over(self, divisor: Self) -> Self {
        let step = if divisor.is_power_of_two() { self.step / divisor.most } else { 0.0 };
        let both = self.or(divisor);
        Self {
            is_small_quotient: both.is_exact() && 2.0 * both.most <= LAST_WHOLE * both.step,
            ..self.scaled(divisor, self.least / divisor.most, self.most / divisor.least, step)
        }
    }

    /// Rounding commutes with picking, and with a change of sign.
    pub fn picked(self) -> Self {
        Self { is_kept: false, is_small_quotient: false, ..self }
    }

    /// What `op` gives in float32 on its data, or `None` if it may lose more than a few roundings of its result.
    /// A sum adds up to `terms` elements.
    pub fn after(op: &Op, data: &[Self], terms: f64) -> Option<Self> {
        let all = data.iter().copied().fold(Self::NOTHING, Self::or);
        let proven = Self::proven(op, data, all, terms).filter(|result| result.roundings <= MOST_ROUNDINGS);
        match proven {
            _ if !all.follows_sizes || !is_usual_on_sizes(op) => proven.map(|own| Self { follows_sizes: false, ..own }),
            Some(result) if result.is_in_range() => Some(Self { follows_sizes: true, ..result }),
            _ if matches!(op, Op::Floor(_) | Op::Ceil(_) | Op::Round(_)) => Some(Self::SIZE),
            _ => Some(Self { follows_sizes: true, ..Self::computed(1, 1.0 / LAST_WHOLE, LAST_WHOLE) }),
        }
    }

    fn proven(op: &Op, data: &[Self], all: Self, terms: f64) -> Option<Self> {
        let unbounded = Self::computed(2, 0.0, f64::INFINITY);
        let sum = |most: f64| Self::rounded(0, all.step.max(LEAST_NORMAL), most, all.step);
        Some(match (op, data) {
            (Op::Neg(_) | Op::Abs(_) | Op::Relu(_) | Op::Maximum(_) | Op::Minimum(_), _) => all.picked(),
            (Op::ReduceMax(_) | Op::ReduceMin(_) | Op::MaxPool2D(_), _) => all.picked(),
            (Op::Relu6(_), _) => all.or(Self::whole(6.0)).picked(),
            _ if !data.iter().all(|operand| operand.is_in_range()) => return None,
            (Op::Sign(_) | Op::Where(_), _) => Self::whole(1.0),
            (Op::Mul(_), &[x, y]) => x.times(y),
            (Op::Square(_), &[x]) => x.times(x),
            (Op::Div(_), &[x, y]) => x.over(y),
            (Op::Sqrt(_), _) => Self::computed(all.roundings + 1, all.least.sqrt(), all.most.sqrt()),
            (Op::Rsqrt(_), _) => Self::computed(all.roundings + 2, 1.0 / all.most.sqrt(), 1.0 / all.least.sqrt()),
            (Op::Tanh(_), _) => Self::computed(all.roundings + 1, all.least.min(0.5), 1.0),
            (Op::Floor(_) | Op::Ceil(_) | Op::Round(_), &[x]) if x.step >= 1.0 => x.picked(),
            (Op::Floor(_) | Op::Ceil(_) | Op::Round(_), &[x]) if x.has_exact_floor() => {
                Self { roundings: 0, ..Self::whole(x.most.ceil()) }
            }
            (_, &[x, y]) if op.is_comparison() && (x.compares_alike_with(y) || y.compares_alike_with(x)) => {
                Self::whole(1.0)
            }
            // What follows can make much of an operand's last digit.
            _ if !all.is_exact() => return None,
            (Op::Add(_) | Op::Sub(_), &[x, y]) => sum(x.most + y.most),
            (Op::FloorMod(_), &[_, divisor]) => sum(divisor.most),
            (Op::Sum(_) | Op::Cumsum(_), _) => Some(sum(all.most * terms)).filter(|total| total.is_exact())?,
            (Op::Mean(_), _) if sum(all.most * terms).is_exact() => Self::computed(2, all.step / terms, all.most),
            (Op::Log(_), _) => Self::computed(2, 0.5 / LAST_WHOLE, GREATEST.log2()),
            (Op::Exp(_) | Op::Logistic(_) | Op::Pow(_), _) => unbounded,
            (Op::ArgMax(_) | Op::ArgMin(_) | Op::TopKV2(_) | Op::Unique(_), _) => all.picked(),
            _ => return None,
        })
    }
}

/// TensorFlow's own functions work out crops, scales and counts in float64.
fn is_usual_on_sizes(op: &Op) -> bool {
    let adds = matches!(op, Op::Add(_) | Op::Sub(_) | Op::Neg(_) | Op::Abs(_) | Op::Sum(_) | Op::Range(_));
    let scales = matches!(op, Op::Mul(_) | Op::Div(_) | Op::Square(_) | Op::ReduceProd(_) | Op::FloorMod(_));
    let curves = matches!(op, Op::Sqrt(_) | Op::Rsqrt(_) | Op::Pow(_) | Op::Log(_) | Op::Exp(_));
    let picks = matches!(op, Op::Maximum(_) | Op::Minimum(_) | Op::ReduceMax(_) | Op::ReduceMin(_));
    adds || scales || curves || picks || op.is_comparison() || matches!(op, Op::Floor(_) | Op::Ceil(_) | Op::Round(_))
}

/// The greatest power of two that divides a positive number.
fn lowest_bit(size: f64) -> f64 {
    let bits = size.to_bits();
    if bits.trailing_zeros() >= f64::MANTISSA_DIGITS - 1 { size } else { size - f64::from_bits(bits & (bits - 1)) }
}

/// How many elements it has at most. An open size counts as the greatest that is allowed for.
pub fn most_elements(x: &Facts) -> f64 {
    x.element_count().known().map_or(LAST_WHOLE, |count| count as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::tfl;

    fn constant(values: &[f64]) -> Digits {
        Digits { follows_sizes: false, ..Digits::of_constant(&Tensor::vector(values.to_vec())) }
    }

    #[test]
    fn a_constant_has_the_step_of_its_finest_element() {
        assert_eq!([&[6.0, 8.0][..], &[0.75, 0.0], &[4.0]].map(|all| constant(all).step), [2.0, 0.25, 4.0]);
    }

    /// Chains of operators on samples, in both precisions, against what is claimed of each result.
    #[test]
    fn every_claim_holds_on_samples() {
        type Row = (Op, fn(f64, f64) -> f64);
        let rows: [Row; 7] = [
            (tfl::Add::default().into(), |x, y| x + y),
            (tfl::Sub::default().into(), |x, y| x - y),
            (tfl::Mul::default().into(), |x, y| x * y),
            (tfl::Div::default().into(), |x, y| x / y),
            (tfl::Maximum {}.into(), f64::max),
            (tfl::Less {}.into(), |x, y| f64::from(x < y)),
            (tfl::Floor {}.into(), |x, _| x.floor()),
        ];
        let starts = [1.0, 3.0, -255.0, 0.5, 0.1, 0.29, 100.0, 1.7e9 + 1.0, 16777217.0, 1e-30, 1e30, 1e-100];
        let mut rng = fastrand::Rng::with_seed(0);
        let mut accepted = 0;
        for _ in 0..2000 {
            let mut known: Vec<_> = starts.iter().map(|&x| (constant(&[x]), x, x as f32)).collect();
            for _ in 0..20 {
                let (op, apply) = &rows[rng.usize(..rows.len())];
                let [x, y] = [(); 2].map(|()| known[rng.usize(..known.len())]);
                let data = &[x.0, y.0][..*op.spec().arity.end()];
                let Some(claim) = Digits::after(op, data, 1.0).filter(|claim| claim.is_in_range()) else { continue };
                let wide = apply(x.1, y.1);
                let narrow = apply(x.2.into(), y.2.into()) as f32;
                let allowed = wide.abs() * f64::from(claim.roundings) * f64::from(f32::EPSILON);
                if wide.is_finite() {
                    assert!((wide - f64::from(narrow)).abs() <= allowed, "{op} of {x:?} and {y:?}: {claim:?}");
                    known.push((claim, wide, narrow));
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 10_000);
    }
}
