//! Padding and space-to-batch moves that a convolution can do by itself.

use super::matching::replacing;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{op, pattern, reshape};
use crate::ir::{Dim, Op, Padding, Value, tfl};
use crate::kernels::{Edges, Slide, edge_pairs};

/// The slides of a convolution that does not pad.
fn unpadded_slides(op: &Op) -> Option<[Slide; 2]> {
    match op {
        Op::Conv2D(op) if op.padding == Padding::Valid => op.slides().ok(),
        Op::DepthwiseConv2D(op) if op.padding == Padding::Valid => op.slides().ok(),
        _ => None,
    }
}

fn with_geometry(op: &Op, padding: Padding, [dilation_h, dilation_w]: [i32; 2]) -> Option<Op> {
    match op.clone() {
        Op::Conv2D(op) => Some(tfl::Conv2D { padding, dilation_h, dilation_w, ..op }.into()),
        Op::DepthwiseConv2D(op) => Some(tfl::DepthwiseConv2D { padding, dilation_h, dilation_w, ..op }.into()),
        _ => None,
    }
}

/// conv(pad(x)) => conv(x) with SAME padding, where that adds the same zeros.
pub fn absorb_padding(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [x, edges] = pattern!(|x, edges| op!(Conv2D | DepthwiseConv2D(op!(Pad(x, edges)))).or_fused()).find(r, site)?;
    let slides = unpadded_slides(site.op)?;
    let edges = edge_pairs(r[edges].tensor()?, 4).ok().filter(|edges| edges[0] == [0, 0] && edges[3] == [0, 0])?;
    for (axis, slide) in (1..).zip(slides) {
        // With a stride of 1, SAME adds the same at every size.
        let size = r[x].shape[axis].known().or((slide.stride == 1).then_some(1))? as usize;
        let taps = r[site.inputs[1]].shape[axis].known()? as usize;
        let fitted =
            |edges: Edges| Slide { edges, ..slide }.fit(size, taps).ok().map(|window| (window.before, window.output));
        fitted(Edges::Same).filter(|&same| fitted(Edges::Explicit(edges[axis][0], edges[axis][1])) == Some(same))?;
    }
    r.emit(
        with_geometry(site.op, Padding::Same, slides.map(|slide| slide.dilation as i32))?,
        replacing(site.inputs, 0, x),
    )
}

/// Whether the two are `[batch, width, channels]`, and the same as an image of height 1.
fn is_line_and_image(r: &Rewriter, line: Value, image: Value) -> bool {
    r[line].dims().cloned().is_ok_and(|[batch, width, channels]| r[image].shape == [batch, Dim::ONE, width, channels])
}

/// batch_to_space(conv(space_to_batch(x))) => a dilated conv(pad(x)). A line is an image for the convolution only.
pub fn use_dilation(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let dilated = pattern!(|spread, image, conv| {
        let spread = op!(SpaceToBatchNd()).named(spread);
        let conv = |input| op!(Conv2D | DepthwiseConv2D(input)).or_fused().sole().named(conv);
        op!(BatchToSpaceNd(conv(spread).or(reshape(conv(reshape(spread).named(image))).sole())))
    });
    let [spread, image, conv] = dilated.find(r, site)?;
    let &[y, blocks, crops] = site.inputs else { return None };
    let is_line = image != Value::ABSENT;
    if is_line && !(is_line_and_image(r, spread, image) && is_line_and_image(r, y, conv)) {
        return None;
    }
    let rates = r[blocks].ints()?;
    let conv = r.copy_of(conv)?;
    unpadded_slides(&conv.op).filter(|slides| slides.iter().all(|slide| (slide.stride, slide.dilation) == (1, 1)))?;
    let &[mut x, spread_blocks, pads] = &r.producer(spread)?.inputs[..] else { return None };
    if r[spread_blocks].ints()? != rates || rates.len() + 2 != r[y].rank() {
        return None;
    }
    // Cropping the result is the same as padding less.
    let amounts = r[pads].ints()?.into_iter().zip(r[crops].ints()?).map(|(pad, crop)| (pad - crop).try_into().ok());
    let amounts: Vec<usize> = amounts.collect::<Option<_>>()?;
    let mut edges = [[0, 0]; 4];
    edges[3 - rates.len()..3].copy_from_slice(amounts.as_chunks().0);
    if is_line {
        let axis = r.builder.int(1).ok()?;
        x = r.emit(tfl::ExpandDims {}, [x, axis])?;
    }
    let padded = r.builder.pad(x, &edges).ok()?;
    let dilations = [if is_line { 1 } else { rates[0] as i32 }, *rates.last()? as i32];
    let dilated = r.emit(with_geometry(&conv.op, Padding::Valid, dilations)?, replacing(&conv.inputs, 0, padded))?;
    if is_line { r.emit(tfl::Squeeze { axes: vec![1] }, [dilated]) } else { Some(dilated) }
}
