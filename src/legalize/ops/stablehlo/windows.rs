//! What convolutions and reductions over windows share: they pad and dilate alike.

use anyhow::{Result, ensure};

use super::pad::Margins;
use super::text;
use crate::import::Attr;
use crate::ir::Dim;
use crate::kernels::{Edges, Slide};
use crate::legalize::Attrs;

/// How a window moves along one axis, once that is padded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub margins: Margins,
    pub slide: Slide,
}

pub const STILL: Axis = Axis {
    margins: Margins { low: 0, high: 0, interior: 0 },
    slide: Slide { stride: 1, dilation: 1, edges: Edges::VALID },
};

impl Axis {
    /// `spread` names the attribute that dilates the input, and `dilation` the one for the window.
    pub fn read_all(attrs: &mut Attrs, spread: &'static str, dilation: &'static str) -> Result<Vec<Self>> {
        let strides: Vec<usize> = attrs.get("window_strides")?;
        let padding: Vec<i64> = attrs.get("padding")?;
        let spreads: Vec<usize> = attrs.get(spread)?;
        let dilations: Vec<usize> = attrs.get(dilation)?;
        let count = strides.len();
        ensure!(
            [padding.len(), spreads.len(), dilations.len()] == [2 * count, count, count],
            "the window's lists differ in length"
        );
        let axis = |at: usize| {
            let slide = Slide { stride: strides[at], dilation: dilations[at], ..STILL.slide };
            slide.span(1)?;
            Ok(Self { slide, margins: Margins::new(padding[2 * at], padding[2 * at + 1], spreads[at] as i64 - 1)? })
        };
        (0..count).map(axis).collect()
    }

    /// Whether the padding is what TensorFlow calls SAME. At a stride of 1 that holds for every size or for none.
    pub fn is_same(&self, size: &Dim, taps: usize) -> bool {
        let size = size.known().or((self.slide.stride == 1).then_some(1));
        let window = size.and_then(|size| Slide { edges: Edges::Same, ..self.slide }.fit(size as usize, taps).ok());
        window.is_some_and(|it| self.margins == Margins { low: it.before as i64, high: it.after as i64, interior: 0 })
    }
}

pub fn margins(axes: &[Axis]) -> Vec<Margins> {
    axes.iter().map(|axis| axis.margins).collect()
}

pub fn list(values: impl IntoIterator<Item = usize>) -> Attr {
    Attr::List(values.into_iter().map(|value| Attr::Int(value as i64)).collect())
}

/// TensorFlow's attributes for windows that move along `axes`.
pub fn geometry(axes: &[Axis], padding: &str) -> Vec<(&'static str, Attr)> {
    let strides = list(axes.iter().map(|axis| axis.slide.stride));
    vec![
        ("strides", strides),
        ("dilations", list(axes.iter().map(|axis| axis.slide.dilation))),
        ("padding", text(padding)),
    ]
}
