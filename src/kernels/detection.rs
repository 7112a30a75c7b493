//! The last step of an SSD detector: offsets from anchors become boxes, and the best that do not overlap are kept.

use anyhow::{Context, Result, ensure};

use super::Suppression;
use crate::tensor::{Tensor, element_count};

/// The settings of LiteRT's own custom operator.
#[derive(Clone, Copy, Debug)]
pub struct Detection {
    pub most_detections: usize,
    pub classes_per_detection: usize,
    /// Without the background, whose score comes first if there is one.
    pub classes: usize,
    /// How many boxes a class may keep, if each is suppressed by itself. Otherwise a box competes with its best score.
    pub most_per_class: Option<usize>,
    pub least_score: f32,
    pub most_overlap: f32,
    /// What the offsets of y, x, height and width are divided by.
    pub scales: [f32; 4],
}

/// One row of the results.
struct Found {
    place: usize,
    anchor: usize,
    class: usize,
}

impl Detection {
    pub const NAME: &str = "TFLite_Detection_PostProcess";

    /// `setting` gives an option by name. As in the runtime, any kind of number serves for any.
    pub fn new(mut setting: impl FnMut(&'static str) -> Result<Option<f64>>) -> Result<Self> {
        let mut number = |name, default: Option<f64>| {
            setting(name)?.or(default).with_context(|| format!("the option `{name}` is missing"))
        };
        let is_regular = number("use_regular_nms", Some(0.0))? != 0.0;
        let per_class = number("detections_per_class", Some(100.0))?;
        let mut count = |name| positive(name, number(name, None)?);
        let most_detections = count("max_detections")?;
        let classes_per_detection = count("max_classes_per_detection")?;
        let classes = count("num_classes")?;
        element_count(&[most_detections, classes_per_detection, 4])?;
        let per_class = is_regular.then(|| positive("detections_per_class", per_class)).transpose()?;
        let mut real = |name| number(name, None).map(|value| value as f32);
        let most_overlap = real("nms_iou_threshold")?;
        ensure!(most_overlap > 0.0 && most_overlap <= 1.0, "`nms_iou_threshold` must be above 0 and at most 1");
        Ok(Self {
            most_detections,
            classes_per_detection,
            classes,
            most_per_class: per_class.map(|most| most.min(most_detections)),
            least_score: real("nms_score_threshold")?,
            most_overlap,
            scales: [real("y_scale")?, real("x_scale")?, real("h_scale")?, real("w_scale")?],
        })
    }

    /// How many rows the results have.
    pub fn size(&self) -> usize {
        self.most_detections * self.classes_per_detection
    }

    /// Where the first class is among the `columns` scores of a box.
    pub fn first_class(&self, columns: usize) -> Result<usize> {
        let first = columns.checked_sub(self.classes).filter(|&first| first <= 1);
        first.with_context(|| format!("a box has {columns} scores, which does not suit `num_classes` {}", self.classes))
    }

    /// The corners, classes, scores and count. Rows that nothing fills are zeros.
    pub fn detect(&self, offsets: &Tensor, scores: &Tensor, anchors: &Tensor) -> Result<[Tensor; 4]> {
        let [batch, count, columns] = scores.dims()?;
        let [_, _, width] = offsets.dims()?;
        ensure!(batch == 1, "it takes one image at a time, not {batch}");
        ensure!(
            offsets.shape()[..2] == [1, count] && width >= 4 && anchors.shape() == [count, 4],
            "{offsets} and {anchors} do not hold one box for each row of {scores}"
        );
        let first = self.first_class(columns)?;
        let corners = self.corners(offsets.values()?.chunks(width), anchors.values()?.as_chunks().0);
        let boxes = Tensor::new([count, 4], corners.as_flattened().to_vec());
        let scores = scores.values::<f32>()?;
        let scores: Vec<&[f32]> = scores.chunks(columns).map(|row| &row[first..]).collect();
        let (found, detections) = match self.most_per_class {
            Some(most) => self.class_by_class(&boxes, &scores, most)?,
            None => self.by_best_class(&boxes, &scores)?,
        };
        let size = self.size();
        let mut kept_corners = vec![[0f32; 4]; size];
        let mut kept_classes = vec![0f32; size];
        let mut kept_scores = vec![0f32; size];
        for Found { place, anchor, class } in found {
            kept_corners[place] = corners[anchor];
            kept_classes[place] = class as f32;
            kept_scores[place] = scores[anchor][class];
        }
        Ok([
            Tensor::new([1, size, 4], kept_corners.into_flattened()),
            Tensor::new([1, size], kept_classes),
            Tensor::new([1, size], kept_scores),
            Tensor::vector(vec![detections as f32]),
        ])
    }

    /// An anchor is a centre and a size, each as y and x.
    fn corners<'a>(&self, offsets: impl Iterator<Item = &'a [f32]>, anchors: &[[f32; 4]]) -> Vec<[f32; 4]> {
        let corners = |(offset, anchor): (&[f32], &[f32; 4])| {
            let scaled = |at: usize| f64::from(offset[at]) / f64::from(self.scales[at]);
            let anchor = anchor.map(f64::from);
            let centre = [0, 1].map(|at| (scaled(at) * anchor[at + 2] + anchor[at]) as f32);
            let half = [2, 3].map(|at| (0.5 * libm::exp(scaled(at)) * anchor[at]) as f32);
            [centre[0] - half[0], centre[1] - half[1], centre[0] + half[0], centre[1] + half[1]]
        };
        offsets.zip(anchors).map(corners).collect()
    }

    fn survivors(&self, boxes: &Tensor, scores: Vec<f32>, most_boxes: usize) -> Result<Vec<usize>> {
        let removes = &|overlap| overlap > self.most_overlap;
        let rule = Suppression { most_boxes, least_score: self.least_score.next_down(), sigma: 0.0, removes };
        Ok(rule.select(boxes, &Tensor::vector(scores))?.0.into_iter().map(|at| at as usize).collect())
    }

    /// Each detection has a row for each of its best classes.
    fn by_best_class(&self, boxes: &Tensor, scores: &[&[f32]]) -> Result<(Vec<Found>, usize)> {
        let best = scores.iter().map(|row| row.iter().copied().fold(f32::NAN, f32::max)).collect();
        let kept = self.survivors(boxes, best, self.most_detections)?;
        let mut found = Vec::new();
        for (nth, &anchor) in kept.iter().enumerate() {
            let mut classes = Vec::from_iter(0..self.classes);
            sort_downward(&mut classes, |&class| scores[anchor][class]);
            let places = nth * self.classes_per_detection..(nth + 1) * self.classes_per_detection;
            found.extend(places.zip(classes).map(|(place, class)| Found { place, anchor, class }));
        }
        Ok((found, kept.len()))
    }

    fn class_by_class(&self, boxes: &Tensor, scores: &[&[f32]], most: usize) -> Result<(Vec<Found>, usize)> {
        let mut found = Vec::new();
        for class in (0..self.classes).filter(|_| !scores.is_empty()) {
            let kept = self.survivors(boxes, scores.iter().map(|row| row[class]).collect(), most)?;
            found.extend(kept.into_iter().map(|anchor| Found { place: 0, anchor, class }));
        }
        sort_downward(&mut found, |row| scores[row.anchor][row.class]);
        found.truncate(self.most_detections);
        found.iter_mut().enumerate().for_each(|(place, row)| row.place = place);
        let count = found.len();
        Ok((found, count))
    }
}

fn positive(name: &str, count: f64) -> Result<usize> {
    ensure!((1.0..=f64::from(i32::MAX)).contains(&count), "`{name}` must be a positive int32, but it is {count}");
    Ok(count as usize)
}

/// Equal scores keep their order. Adding zero makes the two zeros equal.
fn sort_downward<T>(items: &mut [T], score: impl Fn(&T) -> f32) {
    items.sort_by(|a, b| (score(b) + 0.0).total_cmp(&(score(a) + 0.0)));
}
