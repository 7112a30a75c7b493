//! `TFLite_Detection_PostProcess`, the last step of an SSD detector. TensorFlow has no kernel for it, so it means what
//! LiteRT's custom operator does.

use anyhow::{Result, bail, ensure};

use crate::import::Attr;
use crate::ir::{Builder, Term, Type, Value, Values, tfl};
use crate::kernels::Detection;
use crate::legalize::registry::require;
use crate::legalize::{Attrs, TfOp, operands};
use crate::tensor::{DType, Tensor};

const MOST_SUPPRESSIONS: usize = 1 << 14;

fn read(attrs: &mut Attrs) -> Result<Detection> {
    Detection::new(|name| {
        Ok(match attrs.optional(name)? {
            None => None,
            Some(Attr::Int(value)) => Some(value as f64),
            Some(Attr::Float(value)) => Some(value.into()),
            Some(Attr::Bool(value)) => Some(value.into()),
            Some(_) => bail!("the option `{name}` is not a number"),
        })
    })
}

/// The types of the boxes, classes, scores and count, if the operands suit. Models declare them wrongly or not at all.
fn result_types(settings: &Detection, b: &Builder, [offsets, scores, anchors]: [Value; 3]) -> Result<[Type; 4]> {
    let floats = |sizes: &[i64]| Type::declared(DType::F32, sizes);
    let count = b[anchors].sizes().first().copied().unwrap_or(-1);
    let suits = |x: Value, sizes: &[i64]| b[x].dtype == DType::F32 && b[x].unify(&floats(sizes)).is_ok();
    ensure!(
        suits(offsets, &[1, count, -1]) && suits(scores, &[1, count, -1]) && suits(anchors, &[count, 4]) && count != 0,
        "it takes float32 offsets [1, boxes, 4], scores [1, boxes, classes] and anchors [boxes, 4], for one image"
    );
    ensure!(!(0..4).contains(&b[offsets].sizes()[2]), "a box needs 4 offsets");
    if let Some(columns) = b[scores].shape[2].known() {
        settings.first_class(columns as usize)?;
    }
    let size = settings.size() as i64;
    Ok([&[1, size, 4][..], &[1, size], &[1, size], &[1]].map(floats))
}

/// What the custom operator gives for a node with these attributes and operands.
pub fn custom_types(attrs: &mut Attrs, b: &Builder, inputs: &[Value]) -> Result<Vec<Type>> {
    Ok(result_types(&read(attrs)?, b, *operands(inputs)?)?.into())
}

fn corners(settings: &Detection, b: &mut Builder, offsets: Value, anchors: Value) -> Result<Value> {
    let scales = b.constant(Tensor::vector(settings.scales.to_vec()));
    let corners = b.formulas([offsets, anchors, scales], |[offsets, anchors, scales]| {
        let offsets = offsets.then(|b, x| b.narrow(x, 1, 0, 4)) / scales;
        let centre = pair(offsets, 0) * pair(anchors, 2) + pair(anchors, 0);
        let half = pair(offsets, 2).exp() * (pair(anchors, 2) * 0.5);
        [centre - half, centre + half]
    })?;
    b.concat(&corners, 1)
}

/// The y and x that start at a column.
fn pair(x: Term, start: i64) -> Term {
    x.then(|b, x| b.narrow(x, 1, start, 2))
}

/// The positions of the boxes that remain, padded with zeros to `most`, and their count.
fn survivors(settings: &Detection, b: &mut Builder, boxes: Value, scores: Value, most: usize) -> Result<Values> {
    // A score that equals the least one counts. The runtime takes a subnormal number for zero.
    let too_low = Some(settings.least_score.next_down()).filter(|score| !score.is_subnormal());
    let too_low = b.constant(Tensor::scalar(too_low.unwrap_or(-f32::MIN_POSITIVE)));
    let most_overlap = b.constant(Tensor::scalar(settings.most_overlap));
    let most = b.int(most as i64)?;
    let padded = [("pad_to_max_output_size".into(), Attr::Bool(true))];
    require("NonMaxSuppressionV4")?.bind(&padded)?.0.lower(b, &[boxes, scores, most, most_overlap, too_low])
}

/// The `count` greatest along the last axis, and their positions. Equal ones keep their order.
fn greatest(b: &mut Builder, x: Value, count: usize) -> Result<Values> {
    let count = b.int(count as i64)?;
    b.emit_all(tfl::TopKV2 {}, [x, count])
}

/// The detections, best first. Those past the count hold anything.
struct Found {
    anchors: Value,
    /// These two have a column for each class that a detection reports.
    classes: Value,
    scores: Value,
    count: Value,
}

fn by_best_class(settings: &Detection, b: &mut Builder, boxes: Value, scores: Value) -> Result<Found> {
    let best = b.with_ints(tfl::ReduceMax::default(), scores, [1])?;
    let kept = survivors(settings, b, boxes, best, settings.most_detections)?;
    let rows = b.gather(scores, kept[0], 0)?;
    let ranked = greatest(b, rows, settings.classes_per_detection.min(settings.classes))?;
    Ok(Found { anchors: kept[0], classes: ranked[1], scores: ranked[0], count: kept[1] })
}

/// The classes that can be among the results, in order. A class always keeps its best box, so those are the ones whose
/// best boxes would fill the results.
fn contenders(settings: &Detection, b: &mut Builder, scores: Value) -> Result<Value> {
    if settings.classes <= settings.most_detections {
        return b.ints(0..settings.classes);
    }
    let best = b.with_ints(tfl::ReduceMax::default(), scores, [0])?;
    let classes = greatest(b, best, settings.most_detections)?[1];
    let negated = b.emit(tfl::Neg {}, [classes])?;
    let sorted = greatest(b, negated, settings.most_detections)?[0];
    b.emit(tfl::Neg {}, [sorted])
}

fn class_by_class(settings: &Detection, b: &mut Builder, boxes: Value, scores: Value, most: usize) -> Result<Found> {
    let suppressions = settings.classes.min(settings.most_detections);
    ensure!(suppressions <= MOST_SUPPRESSIONS, "more than {MOST_SUPPRESSIONS} classes need suppressing");
    let classes = contenders(settings, b, scores)?;
    let by_class = b.transpose(scores, &[1, 0])?;
    let mut all_anchors = Vec::new();
    let mut all_scores = Vec::new();
    for nth in 0..suppressions {
        let nth = b.int(nth as i64)?;
        let class = b.gather(classes, nth, 0)?;
        let scores = b.gather(by_class, class, 0)?;
        let kept = survivors(settings, b, boxes, scores, most)?;
        let operands = [b.gather(scores, kept[0], 0)?, b.positions_along(kept[0], 0)?, kept[1]];
        let scores =
            b.formula(operands, |[scores, place, count]| scores.unless(place.at_least(count), f64::NEG_INFINITY))?;
        all_scores.push(scores);
        all_anchors.push(kept[0]);
    }
    let anchors = b.concat(&all_anchors, 0)?;
    let scores = b.concat(&all_scores, 0)?;
    let best = greatest(b, scores, settings.most_detections.min(suppressions * most))?;
    let [nth, count] = b.formulas([best[0], best[1]], |[scores, places]| {
        let is_real = scores.greater(f64::NEG_INFINITY);
        [places.floor_div(most as f64), is_real.cast(DType::I32).with_ints(tfl::Sum::default(), &[0])]
    })?;
    let classes = b.gather(classes, nth, 0)?;
    Ok(Found {
        anchors: b.gather(anchors, best[1], 0)?,
        classes: b.expand_dims(classes, 1)?,
        scores: b.expand_dims(best[0], 1)?,
        count,
    })
}

/// Lays the detections out in the rows of the results, with zeros in the rest.
fn results(settings: &Detection, b: &mut Builder, boxes: Value, found: Found) -> Result<[Value; 4]> {
    let rows = b.required_size(found.scores, 0)?;
    let columns = b.required_size(found.scores, 1)?;
    let stride = if settings.most_per_class.is_some() { 1 } else { settings.classes_per_detection };
    let places = b.positions_along(found.scores, 0)?;
    let places = b.expand_dims(places, 1)?;
    let places = b.broadcast_like(places, found.scores)?;
    let operands = [b.gather(boxes, found.anchors, 0)?, found.classes, found.scores, places, found.count];
    let [boxes, classes, scores, count] = b.formulas(operands, |[boxes, classes, scores, places, count]| {
        let is_padding = places.at_least(count);
        [
            boxes.expand_dims(1).unless(is_padding.expand_dims(2), 0.0),
            classes.cast_like(scores).unless(is_padding, 0.0),
            scores.unless(is_padding, 0.0),
            count.cast_like(scores).reshape(&[1]),
        ]
    })?;
    let edges = [[0, settings.size() / stride - rows], [0, stride - columns], [0, 0]];
    let size = settings.size() as i64;
    let mut laid_out = |x, sizes: &[i64]| b.pad(x, &edges[..sizes.len()]).and_then(|x| b.reshape(x, sizes));
    Ok([laid_out(boxes, &[1, size, 4])?, laid_out(classes, &[1, size])?, laid_out(scores, &[1, size])?, count])
}

fn lower(settings: &Detection, b: &mut Builder, [offsets, scores, anchors]: [Value; 3]) -> Result<[Value; 4]> {
    result_types(settings, b, [offsets, scores, anchors])?;
    let first = settings.first_class(b.required_size(scores, 2)?)?;
    // Taking the count from the anchors settles an open batch as one.
    let count = b.size_of(anchors, &[0])?;
    let mut as_rows = |x| b.size_of(x, &[2]).and_then(|columns| b.reshape_to(x, &[count, columns]));
    let offsets = as_rows(offsets)?;
    let scores = as_rows(scores)?;
    let scores = b.narrow(scores, 1, first as i64, -1)?;
    let boxes = corners(settings, b, offsets, anchors)?;
    let found = match settings.most_per_class {
        Some(most) => class_by_class(settings, b, boxes, scores, most)?,
        None => by_best_class(settings, b, boxes, scores)?,
    };
    results(settings, b, boxes, found)
}

pub fn ops() -> Vec<TfOp> {
    let row = TfOp::with(
        Detection::NAME,
        read,
        |settings, [offsets, scores, anchors]| settings.detect(offsets, scores, anchors),
        lower,
    );
    vec![row.outputs(&["detection_boxes", "detection_classes", "detection_scores", "num_detections"])]
}
