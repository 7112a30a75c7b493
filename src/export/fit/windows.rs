//! Convolutions whose SAME windows stop short of the image's end. Older XNNPACK releases give zeros for them.

use anyhow::Result;

use crate::ir::{Builder, Dim, Facts, Op, Padding, Value, tfl};
use crate::kernels::Slide;

/// The same convolution without padding, and its windows, if it is such a one.
pub fn stopping_short(op: &Op, inputs: &[&Facts]) -> Option<(Op, [(usize, Slide); 2])> {
    let (slides, unpadded) = match op.clone() {
        Op::Conv2D(op) => (op.slides().ok()?, tfl::Conv2D { padding: Padding::Valid, ..op }.into()),
        Op::DepthwiseConv2D(op) => (op.slides().ok()?, tfl::DepthwiseConv2D { padding: Padding::Valid, ..op }.into()),
        _ => return None,
    };
    let window = |axis: usize| Some((inputs[1].shape[axis + 1].known()? as usize, slides[axis]));
    let windows = [window(0)?, window(1)?];
    let left_over = |(size, &(taps, slide)): (&Dim, &(usize, Slide))| slide.most_left_over(size.known(), taps);
    inputs[0].shape[1..].iter().zip(&windows).map(left_over).any(|count| count > 0).then_some((unpadded, windows))
}

/// Pads with an operator of its own. `None` for any other node.
pub fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let Some((unpadded, windows)) = stopping_short(op, &b.facts(inputs)) else { return Ok(None) };
    let padded = b.pad_for_windows(inputs[0], &windows, 0.0)?;
    b.emit(unpadded, [padded, inputs[1], inputs[2]]).map(Some)
}
