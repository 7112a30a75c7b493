//! Non-max suppression.
//!
//! The builtins differ from TensorFlow at the edges. They remove a box whose overlap equals the limit, take equal
//! scores in no set order, and rely on a chosen box to remove itself, so that one with no area is chosen over and over.
//! The lowerings give them operands that avoid all of that.

use anyhow::{Result, bail, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Suppression};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, element_count, shape_from};

/// The limits after the boxes, the scores and the count: on the overlap, on the score, and the sigma.
const DEFAULT_LIMITS: [f32; 3] = [0.5, f32::NEG_INFINITY, 0.0];

#[derive(Clone, Copy)]
struct Suppress {
    /// For the limits that are not inputs.
    limits: [f32; 3],
    padded: bool,
}

/// With a sigma, scores only decay, whatever the limit on the overlap.
fn select(boxes: &Tensor, scores: &Tensor, most_boxes: usize, limits: [f32; 3]) -> Result<(Vec<i32>, Vec<f32>)> {
    let [limit, least_score, sigma] = limits;
    ensure!((0.0..=1.0).contains(&limit) && sigma >= 0.0, "the limit on the overlap or the sigma is out of range");
    Suppression { most_boxes, least_score, sigma, removes: &|overlap| sigma == 0.0 && overlap > limit }
        .select(boxes, scores)
}

fn read_limits(mut limits: [f32; 3], given: &[Tensor]) -> Result<[f32; 3]> {
    for (limit, given) in limits.iter_mut().zip(given) {
        *limit = given.to_float()? as f32;
    }
    Ok(limits)
}

/// The height times the width, as a column.
fn areas(boxes: Term) -> Term {
    let corner = |start| boxes.then(|b, boxes| b.narrow(boxes, 1, start, 2));
    (corner(2) - corner(0)).with_ints(tfl::ReduceProd { keep_dims: true }, &[1])
}

/// Each box that can overlap nothing becomes one of its own far from all others. At a limit of 1 that is every box.
fn set_apart(b: &mut Builder, boxes: Value, limit: Value) -> Result<Value> {
    let operands = [
        boxes,
        limit,
        b.positions_along(boxes, 0)?,
        floats(b, [1.0, 0.0, 1.0, 0.0]),
        floats(b, [0.0, 1e18, 1.0, 2e18]),
    ];
    b.formula(operands, |[boxes, limit, number, step, first]| {
        let least_area = (limit * 0.0).unless(limit.at_least(1.0), f64::INFINITY);
        boxes.unless(areas(boxes).abs().at_most(least_area), number.cast_like(boxes).expand_dims(1) * step + first)
    })
}

fn floats<const N: usize>(b: &mut Builder, values: [f32; N]) -> Value {
    b.constant(Tensor::vector(values.to_vec()))
}

/// `values` are in the order that sorts `keys` downward, equal ones by position; this gives them in the first order.
fn by_sorted_keys(
    b: &mut Builder,
    keys: Value,
    values: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let (count, shape) = (b.length(keys, 0)?, b.shape_of(keys)?);
    let sorted = b.emit_all(tfl::TopKV2 {}, [keys, count])?;
    let operands = [b.expand_dims(sorted[1], 1)?, values(b, sorted[0])?, shape];
    b.emit(tfl::ScatterNd {}, operands)
}

/// The chosen positions, padded with zeros, and their count. Ranks stand in for the scores, so that none are equal.
fn lower_hard(b: &mut Builder, [boxes, scores, most, limit, least_score]: [Value; 5]) -> Result<[Value; 2]> {
    let ranks = by_sorted_keys(b, scores, |b, sorted| {
        let operands = [sorted, least_score, b.positions_along(scores, 0)?, b.length(scores, 0)?];
        b.formula(operands, |[sorted, least, place, count]| {
            (count - place).cast_like(sorted).unless(sorted.at_most(least), 0.0)
        })
    })?;
    let next_float = b.formula([limit], |[limit]| (limit + limit * (1.25 * 0.5f64.powi(24))).clamp(1e-30, 1.0))?;
    let operands = [set_apart(b, boxes, limit)?, ranks, most, next_float, b.number(ranks, 0.0)?];
    let found = b.emit_all(tfl::NonMaxSuppressionV4 {}, operands)?;
    Ok([found[0], found[1]])
}

/// The chosen positions and scores, padded with zeros, and their count. The builtin would remove a box that equals a
/// chosen one, so each repeat of a box is moved by a few units in the last place.
fn lower_soft(b: &mut Builder, [boxes, scores, most, least_score, sigma]: [Value; 5]) -> Result<[Value; 3]> {
    let (zero, one, mix) = (b.number(boxes, 0.0)?, b.number(boxes, 1.0)?, floats(b, [1.0, 0.754_877, 1.0, 0.754_877]));
    let boxes = set_apart(b, boxes, zero)?;
    let keys = b.formula([boxes, mix], |[boxes, mix]| {
        let centre = (boxes * mix).with_ints(tfl::Sum::default(), &[1]);
        centre + areas(boxes).abs().sqrt().reshape(&[-1]) * 0.569_840
    })?;
    let repeats = by_sorted_keys(b, keys, |b, sorted| {
        let groups = b.emit_all(tfl::Unique::default(), [sorted])?[1];
        let operands = [b.positions_along(keys, 0)?, groups, b.length(keys, 0)?];
        let starts = b.emit(tfl::UnsortedSegmentMin {}, operands)?;
        let own_start = b.gather(starts, groups, 0)?;
        b.sub(operands[0], own_start)
    })?;
    let operands = [boxes, repeats, floats(b, [0.0, 0.0, 0.0, 0.5f32.powi(20)])];
    let boxes = b.formula(operands, |[boxes, repeats, step]| {
        let extent = boxes.abs().with_ints(tfl::ReduceMax { keep_dims: true }, &[1]);
        boxes + repeats.cast_like(boxes).expand_dims(1) * extent * step
    })?;
    let found = b.emit_all(tfl::NonMaxSuppressionV5 {}, [boxes, scores, most, one, least_score, sigma])?;
    Ok([found[0], found[1], found[2]])
}

/// Whether each place of a padded result lies past its end.
fn is_padding(b: &mut Builder, padded: Value, count: Value) -> Result<Value> {
    let places = b.positions_along(padded, 0)?;
    b.emit(tfl::GreaterEqual {}, [places, count])
}

/// The rows of `x` that a padded result names, and `filler` for its padding.
fn chosen_rows(b: &mut Builder, x: Value, [chosen, count]: [Value; 2], filler: f64) -> Result<Value> {
    // The spare row serves the padding even if there are no boxes.
    let edges: Vec<[usize; 2]> = (0..b[x].rank()).map(|axis| [usize::from(axis == 0), 0]).collect();
    let (x, operands) = (b.pad_with(x, &edges, filler)?, [chosen, is_padding(b, chosen, count)?]);
    let rows = b.formula(operands, |[chosen, is_padding]| (chosen + 1.0).unless(is_padding, 0.0))?;
    b.gather(x, rows, 0)
}

impl Suppress {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let limits = [attrs.or("iou_threshold", DEFAULT_LIMITS[0])?, DEFAULT_LIMITS[1], DEFAULT_LIMITS[2]];
        Ok(Self { limits, padded: attrs.or("pad_to_max_output_size", false)? })
    }

    /// Gives the positions, their scores if there is a sigma, and their count.
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [boxes, scores, most, limits @ ..] = inputs else { bail!("the node has too few inputs") };
        let most = shape_from(&[most.to_int()?])?[0];
        let (mut chosen, mut kept) = select(boxes, scores, most, read_limits(self.limits, limits)?)?;
        let count = Tensor::scalar(chosen.len() as i32);
        if self.padded {
            chosen.resize(most, 0);
            kept.resize(most, 0.0);
        }
        let mut outputs = vec![Tensor::vector(chosen), kernels::cast(&Tensor::vector(kept), scores.dtype())?, count];
        if limits.len() < 3 {
            outputs.remove(1);
        }
        Ok(outputs)
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Vec<Value>> {
        let &[boxes, scores, most, ref given @ ..] = inputs else { bail!("the node has too few inputs") };
        let mut limits = self.limits.map(|limit| b.constant(Tensor::scalar(limit)));
        for (limit, &given) in limits.iter_mut().zip(given) {
            *limit = b.cast(given, DType::F32)?;
        }
        let ([limit, least_score, sigma], dtype) = (limits, b[scores].dtype);
        let (boxes, scores) = (b.cast(boxes, DType::F32)?, b.cast(scores, DType::F32)?);
        let [chosen, kept, count] = if b.required_constant(sigma, "sigma")?.to_float()? > 0.0 {
            lower_soft(b, [boxes, scores, most, least_score, sigma])?
        } else {
            let found = lower_hard(b, [boxes, scores, most, limit, least_score])?;
            [found[0], chosen_rows(b, scores, found, 0.0)?, found[1]]
        };
        let mut outputs = vec![chosen];
        outputs.extend((given.len() == 3).then_some(b.cast(kept, dtype)?));
        if !self.padded {
            let bounds = [b.int(0)?, count, b.int(1)?];
            let places = b.emit(tfl::Range {}, bounds)?;
            outputs = outputs.into_iter().map(|padded| b.gather(padded, places, 0)).collect::<Result<_>>()?;
        }
        Ok([outputs, vec![count]].concat())
    }
}

/// Suppresses within each class of each image, and keeps the best boxes of all its classes.
#[derive(Clone, Copy)]
struct Combined {
    pad_per_class: bool,
    clip: bool,
}

impl Combined {
    /// How many boxes the result has for each image.
    fn size(&self, per_class: &Tensor, total: &Tensor, classes: usize) -> Result<usize> {
        let [per_class, total] = [per_class.to_int()?, total.to_int()?];
        ensure!(per_class > 0 && total > 0, "the numbers of boxes to keep must be positive");
        Ok(if self.pad_per_class { total.min(per_class.saturating_mul(classes as i64)) } else { total } as usize)
    }

    fn eval(&self, [boxes, scores, per_class, total, limits @ ..]: &[Tensor; 6]) -> Result<[Tensor; 4]> {
        let ([batch, _, classes], [_, _, sets, _]) = (scores.dims()?, boxes.dims()?);
        let (size, limits) = (self.size(per_class, total, classes)?, read_limits(DEFAULT_LIMITS, limits)?);
        let pick = |x: &Tensor, at: usize, axis| kernels::gather(x, &Tensor::scalar(at as i64), axis, 0);
        // A row holds the corners, the score and the class.
        let (mut rows, mut counts) = (Vec::<[f32; 6]>::with_capacity(element_count(&[batch, size])?), Vec::new());
        for image in 0..batch {
            let (boxes, scores, mut found) = (pick(boxes, image, 0)?, pick(scores, image, 0)?, Vec::new());
            for class in 0..classes {
                let boxes = pick(&boxes, if sets == 1 { 0 } else { class }, 1)?;
                let (chosen, kept) = select(&boxes, &pick(&scores, class, 1)?, per_class.to_int()? as usize, limits)?;
                let corners = boxes.values::<f32>()?;
                for (at, score) in chosen.into_iter().zip(kept) {
                    let corner = |nth: usize| corners[4 * at as usize + nth];
                    let [a, b, c, d] =
                        [0, 1, 2, 3].map(|nth| if self.clip { corner(nth).clamp(0.0, 1.0) } else { corner(nth) });
                    found.push([a, b, c, d, score, class as f32]);
                }
            }
            found.sort_by(|a, b| b[4].total_cmp(&a[4]));
            counts.push(found.len().min(size) as i32);
            found.resize(size, [0.0; 6]);
            rows.extend(found);
        }
        let table = Tensor::new([batch, size, 6], rows.into_flattened());
        Ok([
            kernels::slice(&table, &[0; 3], &[-1, -1, 4])?,
            pick(&table, 4, 2)?,
            pick(&table, 5, 2)?,
            Tensor::vector(counts),
        ])
    }

    fn lower(
        &self,
        b: &mut Builder,
        [boxes, scores, per_class, total, limit, least]: [Value; 6],
    ) -> Result<Vec<Value>> {
        const MOST_SUPPRESSIONS: usize = 1 << 14;
        b[boxes].dims::<4>().and(b[scores].dims::<3>())?;
        let (batch, classes) = (b.required_size(scores, 0)?, b.required_size(scores, 2)?);
        ensure!((1..=MOST_SUPPRESSIONS).contains(&(batch * classes)), "there are no images or classes, or too many");
        let counts =
            [b.required_constant(per_class, "number of boxes")?, b.required_constant(total, "number of boxes")?];
        let size = self.size(&counts[0], &counts[1], classes)?;
        let mut images = Vec::new();
        for image in 0..batch {
            let image = b.int(image as i64)?;
            let operands = [b.gather(boxes, image, 0)?, b.gather(scores, image, 0)?, per_class, limit, least];
            images.push(self.lower_image(b, operands, classes, size)?);
        }
        let stacked = |at: usize| images.iter().map(|outputs| outputs[at]).collect::<Vec<_>>();
        (0..4).map(|at| b.emit(tfl::Pack { count: batch as i32, axis: 0 }, stacked(at))).collect()
    }

    fn lower_image(&self, b: &mut Builder, operands: [Value; 5], classes: usize, size: usize) -> Result<[Value; 4]> {
        let [boxes, scores, per_class, limit, least] = operands;
        let (mut all_boxes, mut all_scores, shared) = (Vec::new(), Vec::new(), b.required_size(boxes, 1)? == 1);
        for class in 0..classes as i64 {
            let (set, class) = (b.int(if shared { 0 } else { class })?, b.int(class)?);
            let (boxes, scores) = (b.gather(boxes, set, 1)?, b.gather(scores, class, 1)?);
            let found = lower_hard(b, [boxes, scores, per_class, limit, least])?;
            all_boxes.push(chosen_rows(b, boxes, found, 0.0)?);
            all_scores.push(chosen_rows(b, scores, found, f64::NEG_INFINITY)?);
        }
        let (boxes, scores) = (b.concat(&all_boxes, 0)?, b.concat(&all_scores, 0)?);
        let missing = size.saturating_sub(b.required_size(scores, 0)?);
        let (boxes, scores) =
            (b.pad(boxes, &[[0, missing], [0, 0]])?, b.pad_with(scores, &[[0, missing]], f64::NEG_INFINITY)?);
        let k = b.int(size as i64)?;
        let best = b.emit_all(tfl::TopKV2 {}, [scores, k])?;
        let operands = [b.gather(boxes, best[1], 0)?, best[0], best[1], per_class];
        b.formulas(operands, |[boxes, scores, places, per_class]| {
            let is_padding = scores.equals(f64::NEG_INFINITY);
            [
                if self.clip { boxes.clamp(0.0, 1.0) } else { boxes },
                scores.unless(is_padding, 0.0),
                places.floor_div(per_class).cast_like(scores).unless(is_padding, 0.0),
                (!is_padding).cast(DType::I32).with_ints(tfl::Sum::default(), &[0]),
            ]
        })
    }
}

pub fn ops() -> Vec<TfOp> {
    let suppress = |name| TfOp::variadic(name, Suppress::read, Suppress::eval, Suppress::lower);
    vec![
        suppress("NonMaxSuppression"),
        suppress("NonMaxSuppressionV2"),
        suppress("NonMaxSuppressionV3"),
        suppress("NonMaxSuppressionV4").outputs(&["selected_indices", "valid_outputs"]),
        suppress("NonMaxSuppressionV5").outputs(&["selected_indices", "selected_scores", "valid_outputs"]),
        TfOp::with(
            "CombinedNonMaxSuppression",
            |attrs| {
                Ok(Combined { pad_per_class: attrs.or("pad_per_class", false)?, clip: attrs.or("clip_boxes", true)? })
            },
            Combined::eval,
            Combined::lower,
        )
        .outputs(&["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"]),
    ]
}
