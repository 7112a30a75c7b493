//! The geometry of sliding windows.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edges {
    /// Enough to give one output for each stride; an odd one goes after.
    Same,
    /// The amounts before and after.
    Explicit(usize, usize),
}

impl Edges {
    pub const VALID: Self = Self::Explicit(0, 0);
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slide {
    pub stride: usize,
    pub dilation: usize,
    pub edges: Edges,
}

/// A [`Slide`] fitted to an input and a window size.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub input: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    pub output: usize,
}

impl Slide {
    /// Whether a window of `taps` sees each position once, and nothing else.
    pub fn is_identity(self, taps: usize) -> bool {
        taps == 1 && self.stride == 1 && matches!(self.edges, Edges::Same | Edges::VALID)
    }

    /// How many input positions a window of `taps` reaches over.
    pub fn span(self, taps: usize) -> Result<usize> {
        let in_range = |value: usize| (1..=i32::MAX as usize).contains(&value);
        ensure!(
            [taps, self.stride, self.dilation].into_iter().all(in_range),
            "window sizes, strides and dilations must be positive"
        );
        Ok((taps - 1) * self.dilation + 1)
    }

    /// How many positions SAME windows may leave unseen after the last of them. A `size` of `None` may be any.
    pub fn most_left_over(self, size: Option<i64>, taps: usize) -> usize {
        let (Edges::Same, Ok(span)) = (self.edges, self.span(taps)) else { return 0 };
        size.map_or(self.stride, |size| (size.max(1) as usize - 1) % self.stride + 1).saturating_sub(span)
    }

    pub fn fit(self, input: usize, taps: usize) -> Result<Window> {
        let (Self { stride, dilation, edges }, span) = (self, self.span(taps)?);
        let (before, after, output) = match edges {
            Edges::Same => {
                let output = input.div_ceil(stride);
                let total = (output.saturating_sub(1) * stride + span).saturating_sub(input);
                (total / 2, total - total / 2, output)
            }
            Edges::Explicit(before, after) => {
                let reach = before + input + after + stride;
                ensure!(reach >= span, "a window of {span} does not fit a size of {input}");
                (before, after, (reach - span) / stride)
            }
        };
        Ok(Window { input, taps, stride, dilation, before, after, output })
    }
}

impl Window {
    /// The input position under `tap` when the window is at `output`; `None` in the padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.before).filter(|&at| at < self.input)
    }

    /// Each tap that lies on the input when the window is at `output`, with its input position.
    #[inline(always)]
    pub fn taps_at(&self, output: usize) -> impl Iterator<Item = (usize, usize)> + Clone + use<'_> {
        let first = self.before.saturating_sub(output * self.stride).div_ceil(self.dilation);
        (first..self.taps).map_while(move |tap| Some((tap, self.source(output, tap)?)))
    }
}
