//! Parts of tensors: how a checkpoint names them, and how a tensor is put together from them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::import::proto::TensorSliceProto;
use crate::kernels::View;
use crate::tensor::{DType, Tensor};

/// The positions that a part covers along each axis.
pub type Region = Vec<Range<usize>>;

pub fn shape_of(region: &Region) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

/// The region that a restore op asks for: all of `shape`, or as in `4 2 2,2:-` (the shape, then each start and length).
pub fn requested(spec: &str, shape: &[usize]) -> Result<Region> {
    let words: Vec<&str> = spec.split_whitespace().collect();
    let Some((extents, sizes)) = words.split_last() else { return Ok(shape.iter().map(|&size| 0..size).collect()) };
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => Some((start.parse().ok()?, Some(length.parse().ok()?))),
        None => (text == "-").then_some((0, None)),
    };
    let same_shape = sizes.iter().map(|size| size.parse().ok()).eq(shape.iter().copied().map(Some));
    let extents: Option<Vec<_>> = extents.split(':').map(extent).collect();
    let found = extents.filter(|_| same_shape).and_then(|extents| region(&extents, shape));
    found.with_context(|| format!("the graph asks for the slice `{spec}`, but the shape is {shape:?}"))
}

/// The key and region of a stored part of the tensor `name`.
pub fn stored(name: &[u8], slice: &TensorSliceProto, shape: &[usize]) -> Result<(Vec<u8>, Region)> {
    let extents: Vec<_> = slice.extent.iter().map(|extent| (extent.start, extent.length)).collect();
    let region = region(&extents, shape).context("one of its slices lies outside it")?;
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1]);
    match shape.len() as u8 {
        0 => key.push(0),
        rank => key.extend([1, rank]),
    }
    for (start, length) in extents {
        push_ordered(&mut key, start);
        push_ordered(&mut key, length.unwrap_or(-1));
    }
    Ok((key, region))
}

/// An extent with no length covers its axis.
fn region(extents: &[(i64, Option<i64>)], shape: &[usize]) -> Option<Region> {
    let range = |(&(start, length), &size): (&(i64, Option<i64>), &usize)| {
        let Some(length) = length.filter(|&length| length != -1) else { return Some(0..size) };
        let (start, length) = (usize::try_from(start).ok()?, usize::try_from(length).ok()?);
        start.checked_add(length).filter(|&end| end <= size).map(|end| start..end)
    };
    (extents.len() == shape.len()).then(|| extents.iter().zip(shape).map(range).collect())?
}

/// Appends a number so that keys sort by it: big-endian, under a prefix with one bit for each byte.
fn push_ordered(key: &mut Vec<u8>, value: i64) {
    let bits = 64 - (value ^ value >> 63).leading_zeros() as usize;
    let length = bits / 7 + 1;
    let coded = i128::from(value) ^ ((1 << length) - 1) << (7 * length);
    key.extend(&coded.to_be_bytes()[16 - length..]);
}

/// What two regions share, unless that is nothing.
pub fn overlap(a: &Region, b: &Region) -> Option<Region> {
    let shared = |(a, b): (&Range<usize>, &Range<usize>)| a.start.max(b.start)..a.end.min(b.end);
    a.iter().zip(b).map(shared).map(|range| (!range.is_empty()).then_some(range)).collect()
}

/// The elements of `wanted`, from parts that cover it.
pub fn assemble(dtype: DType, wanted: &Region, parts: &[(Region, Tensor)]) -> Result<Tensor> {
    if let Some((_, exact)) = parts.iter().find(|(region, _)| region == wanted) {
        return Ok(exact.clone());
    }
    let (shape, width) = (shape_of(wanted), dtype.width());
    let count = |region: &Region| shape_of(region).iter().product::<usize>();
    let shared: Vec<_> = parts.iter().filter_map(|part| Some((overlap(&part.0, wanted)?, part))).collect();
    ensure!(
        shared.iter().map(|(region, _)| count(region)).sum::<usize>() == count(wanted),
        "its slices do not cover it"
    );
    let (mut data, mut covered) = (vec![0; count(wanted) * width], vec![0; count(wanted)]);
    for (region, (stored, tensor)) in shared {
        let within = |outer: &Region| {
            let mut view = View::of(&shape_of(outer));
            for (axis, (inner, outer)) in region.iter().zip(outer).enumerate() {
                view.narrow(axis, (inner.start - outer.start) as isize, inner.len(), 1);
            }
            view
        };
        within(wanted).overwrite(&mut data, &within(stored).collect(tensor, &shape_of(&region))?);
        within(wanted).overwrite(&mut covered, &Tensor::vector(vec![1u8; count(&region)]));
    }
    ensure!(!covered.contains(&0), "its slices overlap, and do not cover it");
    Tensor::from_bytes(dtype, &shape, data)
}
