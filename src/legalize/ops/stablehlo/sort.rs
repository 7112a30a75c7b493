//! Sorting along an axis.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::reduce::ordered;
use super::region::Region;
use crate::ir::pattern::{ANY, Expr, op, pattern};
use crate::ir::{self, Builder, Value, tfl};
use crate::kernels::{self, inverse_permutation, pick_runs};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, axis_index};

const NAME: &str = "stablehlo.sort";
const EMPTY: &str = "there is nothing to sort";

struct Sort {
    axis: i64,
    /// Takes two elements of each operand, and says whether the first ones go before the second.
    region: Region,
}

impl Sort {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self { axis: attrs.get("dimension")?, region: Region::read(attrs, NAME)? })
    }

    /// The permutation that moves the axis to the end.
    fn axis_last(&self, rank: usize) -> Result<Vec<usize>> {
        let axis = axis_index(self.axis, rank)?;
        Ok((0..rank).filter(|&other| other != axis).chain([axis]).collect())
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [tensors, captured] = self.region.split(inputs)?;
        let order = self.axis_last(tensors.first().context(EMPTY)?.rank())?;
        ensure!(tensors.iter().all(|x| x.shape() == tensors[0].shape()), "the operands of a sort differ in shape");
        let lines: Vec<Tensor> = tensors.iter().map(|x| kernels::transpose(x, &order)).collect::<Result<_>>()?;
        let precede = |pairs: &[[usize; 2]]| {
            let side = |x: &Tensor, side: usize| pick_runs(x, &[pairs.len()], 1, &|at| pairs[at][side]);
            let arguments: Vec<Tensor> = lines.iter().flat_map(|x| [side(x, 0), side(x, 1)]).collect::<Result<_>>()?;
            let verdicts = self.region.eval(&arguments, captured)?.pop().context("the region gives nothing")?;
            Ok(verdicts.values::<bool>()?.into_owned())
        };
        let length = lines[0].shape()[order.len() - 1].max(1);
        let places = match places_if_ascending(&lines[0], length, &precede)? {
            Some(places) => places,
            None => sorted_places(lines[0].len(), length, &precede)?,
        };
        let arrange = |x: &Tensor| {
            kernels::transpose(&pick_runs(x, x.shape(), 1, &|at| places[at])?, &inverse_permutation(&order))
        };
        lines.iter().map(arrange).collect()
    }

    /// TOPK_V2 keeps equal elements in order, so it sorts upward once the order of the keys is turned round.
    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let [tensors, captured] = self.region.split(inputs)?;
        let keys = *tensors.first().context(EMPTY)?;
        let dtypes: Vec<DType> = tensors.iter().flat_map(|&x| [b[x].dtype; 2]).collect();
        ensure!(is_ascending(&self.region.lowered(b, &dtypes, captured)?), self.region.refusal());
        ensure!(dtypes[0] != DType::U64, "keys of uint64 cannot be sorted");
        let order = self.axis_last(b[keys].rank())?;
        let last = order.len() - 1;
        let lines = b.transpose(keys, &order)?;
        let turned = b.formula([lines], |[x]| match dtypes[0] {
            dtype if dtype.is_float() => (x * -1.0).unless(x.differs_from(x), f64::NEG_INFINITY),
            DType::I64 | DType::U32 => -1.0 - x.cast(DType::I64),
            _ => -1.0 - x.cast(DType::I32),
        })?;
        let count = b.length(lines, last)?;
        let places = b.emit_all(tfl::TopKV2::default(), [turned, count])?[1];
        let arrange = |&x: &Value| {
            let lines = b.transpose(x, &order)?;
            let picked = b.emit(tfl::Gather { axis: last as i32, batch_dims: last as i32 }, [lines, places])?;
            b.transpose(picked, &inverse_permutation(&order))
        };
        tensors.iter().map(arrange).collect()
    }
}

/// For each pair of places, whether the element at the first goes before that at the second.
type Precede<'a> = &'a dyn Fn(&[[usize; 2]]) -> Result<Vec<bool>>;

/// Guesses that each line goes upward by `keys`, and has `precede` confirm it for every two neighbours.
fn places_if_ascending(keys: &Tensor, length: usize, precede: Precede) -> Result<Option<Vec<usize>>> {
    let Ok(keys) = kernels::sort_keys(keys) else { return Ok(None) };
    let mut places: Vec<usize> = (0..keys.len()).collect();
    places.chunks_mut(length).for_each(|line| line.sort_by_key(|&place| keys[place]));
    let neighbours = || places.chunks(length).flat_map(|line| line.windows(2));
    let later_first = Vec::from_iter(neighbours().map(|pair| [pair[0].max(pair[1]), pair[0].min(pair[1])]));
    let is_right = precede(&later_first)?.into_iter().eq(neighbours().map(|pair| pair[0] > pair[1]));
    Ok(is_right.then_some(places))
}

/// A stable quicksort of `count` elements in lines of `length`. It splits every part in the same round, so that
/// `precede` is asked about many pairs at once.
fn sorted_places(count: usize, length: usize, precede: Precede) -> Result<Vec<usize>> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut places: Vec<usize> = (0..count).collect();
    let mut parts: Vec<Range<usize>> = (0..count).step_by(length).map(|first| first..first + length).collect();
    while !parts.is_empty() {
        let pivots: Vec<usize> = parts.iter().map(|part| places[random.usize(part.clone())]).collect();
        // Two elements swap only if the later one precedes the earlier.
        let mut pairs = Vec::new();
        for (part, &pivot) in parts.iter().zip(&pivots) {
            pairs.extend(places[part.clone()].iter().map(|&place| [place.max(pivot), place.min(pivot)]));
        }
        let mut swaps = precede(&pairs)?.into_iter();
        for (part, pivot) in std::mem::take(&mut parts).into_iter().zip(pivots) {
            let others = places[part.clone()].iter().copied().zip(&mut swaps).filter(|&(place, _)| place != pivot);
            let mut sides = [Vec::new(), vec![pivot], Vec::new()];
            others.for_each(|(place, swaps)| sides[if (place < pivot) == swaps { 2 } else { 0 }].push(place));
            let middle = part.start + sides[0].len();
            places[part.clone()].copy_from_slice(&sides.concat());
            parts.extend([part.start..middle, middle + 1..part.end].into_iter().filter(|side| side.len() > 1));
        }
    }
    Ok(places)
}

/// JAX compares floats in their total order, once it has made the two zeros equal and every NaN the greatest.
fn is_ascending(region: &ir::Graph) -> bool {
    let &[precedes] = &region.outputs[..] else { return false };
    let ascending = pattern!(|x, y| {
        let key = |x: Expr| {
            let nan = ANY.such_that(|facts| facts.number().is_some_and(|it| it.is_nan() && it.is_sign_positive()));
            let all_but_sign =
                ANY.such_that(|facts| facts.int().map(i128::from) == facts.dtype.integer_range().map(|it| it.1));
            let bits = op!(Bitcast(x.differs_from(x).select(nan, x.equals(0.0).select(0.0, x))));
            bits.less(0.0).select(op!(BitwiseXor(bits, all_but_sign)), bits)
        };
        ordered(x).less(ordered(y)).or(key(x).less(key(y)))
    });
    ascending.ways(region, precedes).any(|keys| region.inputs.starts_with(&keys))
}

pub fn ops() -> Vec<TfOp> {
    vec![TfOp::variadic(NAME, Sort::read, Sort::eval, Sort::lower)]
}
