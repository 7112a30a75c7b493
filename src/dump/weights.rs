//! The line that stands for a constant, and the size of a change to one.

use bytemuck::Pod;
use num_traits::AsPrimitive;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::diagnostic::join;
use crate::ir::Facts;
use crate::kernels::Quantization;
use crate::tensor::{DType, StringId, Tensor, with_real_type};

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

fn numbers<T: Pod + AsPrimitive<f64>>(bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks_exact(size_of::<T>()).map(|element| bytemuck::pod_read_unaligned::<T>(element).as_())
}

fn pieces(tensor: &Tensor) -> rayon::slice::Chunks<'_, u8> {
    tensor.bytes().par_chunks(PIECE * tensor.dtype().width())
}

/// Evaluates `$body` with `$T` standing for a type that reads the elements as real numbers, if there is one.
macro_rules! as_numbers {
    ($tensor:expr, $T:ident => $body:expr) => {{
        let dtype = if $tensor.dtype() == DType::Bool { DType::U8 } else { $tensor.dtype() };
        with_real_type!(dtype, $T => $body, _ => None)
    }};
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

fn is_listed(tensor: &Tensor) -> bool {
    tensor.len() <= MOST_LISTED && tensor.dtype() != DType::Str
}

/// The elements if they are few, else their hash.
pub fn identity(tensor: &Tensor) -> String {
    if is_listed(tensor) { format!("values={}", listed(tensor)) } else { format!("hash={:016x}", hash(tensor)) }
}

/// What follows the hash of real numbers.
pub fn statistics(tensor: &Tensor) -> String {
    const NOTHING: [f64; 4] = [f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0];
    // These comparisons pass over a NaN in `b`, in one instruction.
    fn merge(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
        [if b[0] < a[0] { b[0] } else { a[0] }, if b[1] > a[1] { b[1] } else { a[1] }, a[2] + b[2], a[3] + b[3]]
    }
    if is_listed(tensor) {
        return String::new();
    }
    let totals = as_numbers!(tensor, T => {
        let of_piece = |piece| numbers::<T>(piece).map(|x| [x, x, x, x * x]).fold(NOTHING, merge);
        pieces(tensor).map(of_piece).collect::<Vec<_>>().into_iter().reduce(merge)
    });
    let Some([min, max, sum, squares]) = totals else { return String::new() };
    // Adding zero drops the sign of a zero.
    let [min, max] = if min <= max { [min + 0.0, max + 0.0] } else { [f64::NAN; 2] };
    let (mean, rms) = (sum / tensor.len() as f64, (squares / tensor.len() as f64).sqrt());
    format!(" min={min:.3e} max={max:.3e} mean={mean:.3e} rms={rms:.3e}")
}

pub fn summary(tensor: &Tensor) -> String {
    identity(tensor) + &statistics(tensor)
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
    let totals = as_numbers!(old, T => {
        let of_pieces = |(old, new)| numbers::<T>(old).zip(numbers::<T>(new)).map(single).reduce(merge);
        pieces(old).zip(pieces(new)).filter_map(of_pieces).reduce_with(merge)
    });
    let (count, largest, magnitude) = totals.filter(|totals| totals.0 > 0)?;
    Some(format!("{count} of {} elements moved, by at most {largest:.3e}; the largest was {magnitude:.3e}", old.len()))
}
