//! The line that stands for a constant, and the size of a change to one.

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::diagnostic::join;
use crate::ir::Facts;
use crate::kernels::Quantization;
use crate::tensor::{DType, StringId, Tensor};

/// A constant with more elements than this is hashed, not listed.
pub const MOST_LISTED: usize = 8;
/// Sums are taken over pieces of this many elements and then in order, so that threads do not change them.
const PIECE: usize = 1 << 16;

pub struct Weight {
    /// `weight OPERAND` or `quantization OWNER`, and then `key=value` words.
    pub text: String,
    /// A dump that was read from text has none.
    pub contents: Option<Tensor>,
}

pub fn listed(tensor: &Tensor) -> String {
    format!("{{{}}}", join((0..tensor.len()).map(|at| tensor.element_text(at)), ","))
}

/// What `each` makes of the numbers in each piece. A tensor that does not hold real numbers has no pieces.
fn by_piece<T: Send, const N: usize>(tensors: [&Tensor; N], each: impl Fn([Vec<f64>; N]) -> T + Sync) -> Vec<T> {
    let piece = |tensor: &Tensor, start: usize| {
        let (len, width) = (PIECE.min(tensor.len() - start), tensor.dtype().width());
        let bytes = tensor.bytes().slice(start * width..(start + len) * width);
        Tensor::from_bytes(tensor.dtype(), &[len], bytes).and_then(|piece| piece.to_floats()).unwrap_or_default()
    };
    let pieces = (0..tensors[0].len()).into_par_iter().step_by(PIECE).map(|at| tensors.map(|whole| piece(whole, at)));
    pieces.filter(|numbers| !numbers[0].is_empty()).map(&each).collect()
}

fn hash(tensor: &Tensor) -> u64 {
    let Ok(strings) = tensor.values::<StringId>() else { return xxh3_64(tensor.bytes()) };
    let mut hasher = Xxh3::new();
    for text in strings.iter().map(|id| id.text()) {
        hasher.update(&(text.len() as u64).to_le_bytes());
        hasher.update(&text);
    }
    hasher.digest()
}

/// The elements if they are few, else their hash and statistics.
pub fn summary(tensor: &Tensor) -> String {
    if tensor.len() <= MOST_LISTED && tensor.dtype() != DType::Str {
        return format!("values={}", listed(tensor));
    }
    // Adding zero drops the sign of a zero, which `min` and `max` leave to the processor.
    let single = |x: f64| [x + 0.0, x + 0.0, x, x * x];
    let merge = |a: [f64; 4], b: [f64; 4]| [a[0].min(b[0]), a[1].max(b[1]), a[2] + b[2], a[3] + b[3]];
    let pieces = by_piece([tensor], |[numbers]| numbers.into_iter().map(single).reduce(merge));
    let statistics = pieces.into_iter().flatten().reduce(merge).map(|[min, max, sum, squares]| {
        let (mean, rms) = (sum / tensor.len() as f64, (squares / tensor.len() as f64).sqrt());
        format!(" min={min:.3e} max={max:.3e} mean={mean:.3e} rms={rms:.3e}")
    });
    format!("hash={:016x}{}", hash(tensor), statistics.unwrap_or_default())
}

pub fn quantization(Quantization { scales, zero_points, axis, is_four_bit }: &Quantization) -> String {
    let zero_point = match &zero_points[..] {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => first.to_string(),
        all => format!("hash:{:016x}", hash(&Tensor::vector(all.to_vec()))),
    };
    let bits = if *is_four_bit { " bits=4" } else { "" };
    match scales[..] {
        [scale] => format!("scale={scale} zero_point={zero_point}{bits}"),
        _ => format!("axis={axis} {} zero_point={zero_point}{bits}", summary(&Tensor::vector(scales.clone()))),
    }
}

impl Weight {
    /// The line for the scales of an operand or result, if it has any.
    pub fn of_quantization(owner: impl std::fmt::Display, facts: &Facts) -> Option<Self> {
        Some(Self {
            text: format!("quantization {owner} {}", quantization(facts.quantization.as_ref()?)),
            contents: None,
        })
    }

    pub fn is_line(text: &str) -> bool {
        text.starts_with("weight ") || text.starts_with("quantization ")
    }

    /// The first two words.
    pub fn label(&self) -> String {
        join(self.text.split(' ').take(2), " ")
    }

    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.split(' ').filter_map(|word| word.split_once('='))
    }

    /// How far `new` is from this: element by element if both are at hand, else by what their lines say.
    pub fn change_to(&self, new: &Weight) -> String {
        let both = self.contents.as_ref().zip(new.contents.as_ref());
        both.and_then(|(old, new)| exact_change(old, new)).unwrap_or_else(|| {
            let moved = self.fields().zip(new.fields()).filter(|(old, new)| old != new && old.0 != "hash");
            match join(moved.map(|((key, old), (_, new))| format!("{key} {old} -> {new}")), ", ") {
                moved if moved.is_empty() => "the hash differs, but no statistic does".into(),
                moved => moved,
            }
        })
    }
}

fn exact_change(old: &Tensor, new: &Tensor) -> Option<String> {
    if old.len() != new.len() || old.dtype() != new.dtype() {
        return None;
    }
    let single = |(old, new): (f64, f64)| {
        let differs = old.to_bits() != new.to_bits();
        (usize::from(differs), if differs { (new - old).abs() } else { 0.0 }, old.abs())
    };
    let larger = |a: f64, b: f64| std::cmp::max_by(a, b, f64::total_cmp);
    let merge = |a: (usize, f64, f64), b: (usize, f64, f64)| (a.0 + b.0, larger(a.1, b.1), a.2.max(b.2));
    let pieces = by_piece([old, new], |[old, new]| old.into_iter().zip(new).map(single).reduce(merge));
    let (count, largest, magnitude) = pieces.into_iter().flatten().reduce(merge).filter(|total| total.0 > 0)?;
    Some(format!("{count} of {} elements moved, by at most {largest:.3e}; the largest was {magnitude:.3e}", old.len()))
}
