//! Strided views: the one copy loop behind transposes, slices, broadcasts and tiles.

use std::array::from_fn;
use std::ops::Range;

use anyhow::Result;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x4};

use super::fill_rows;
use crate::tensor::{Tensor, element_count};

/// Picks elements of a row-major tensor: element `i` along an axis lies `i * stride` further on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub offset: isize,
    /// The size and stride of each axis.
    pub axes: Vec<(usize, isize)>,
}

impl View {
    /// Every element of `shape`, in order.
    pub fn of(shape: &[usize]) -> Self {
        let mut axes: Vec<(usize, isize)> = shape.iter().map(|&size| (size, 1)).collect();
        for at in (1..axes.len()).rev() {
            axes[at - 1].1 = axes[at].1 * axes[at].0 as isize;
        }
        Self { offset: 0, axes }
    }

    /// `shape` stretched to `target`, which it must broadcast to.
    pub fn broadcast(shape: &[usize], target: &[usize]) -> Self {
        let own = Self::of(shape).axes.into_iter().map(|(size, stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, target.len() - shape.len()).chain(own);
        Self { offset: 0, axes: target.iter().copied().zip(strides).collect() }
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// Keeps `count` positions along `axis`, from `start` on and `step` apart.
    pub fn narrow(&mut self, axis: usize, start: isize, count: usize, step: isize) {
        let stride = self.axes[axis].1;
        self.offset += start * stride;
        self.axes[axis] = (count, if count > 1 { stride * step } else { stride });
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// The same elements in the same order, on as few axes as possible, and at least one.
    pub fn merged(&self) -> Self {
        let mut axes: Vec<(usize, isize)> = Vec::with_capacity(self.axes.len());
        for &(size, stride) in self.axes.iter().filter(|axis| axis.0 != 1) {
            match axes.last_mut() {
                Some(last) if last.1 == stride * size as isize => *last = (last.0 * size, stride),
                _ => axes.push((size, stride)),
            }
        }
        if axes.is_empty() {
            axes.push((1, 1));
        }
        Self { offset: self.offset, axes }
    }

    /// The stretch of the source that this view reads, if it reads one in order.
    pub fn as_range(&self) -> Option<Range<usize>> {
        let [(size, 1)] = self.merged().axes[..] else { return None };
        Some(self.offset as usize..self.offset as usize + size)
    }

    /// Where the element at row-major position `at` lies in the source.
    pub fn source_index(&self, mut at: usize) -> usize {
        let mut index = self.offset;
        for &(size, stride) in self.axes.iter().rev() {
            index += (at % size) as isize * stride;
            at /= size;
        }
        index as usize
    }

    /// The picked elements of `source`, in `shape`. Elements that are already in order are shared.
    pub fn collect(&self, source: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let (count, width) = (element_count(shape)?, source.dtype().width());
        if count == 0 {
            return Tensor::zeros(source.dtype(), shape);
        }
        if let Some(range) = self.as_range() {
            return Tensor::from_bytes(
                source.dtype(),
                shape,
                source.bytes().slice(range.start * width..range.end * width),
            );
        }
        let mut out = vec![0u8; count * width];
        let band = self.band_len();
        fill_rows(&mut out, band * width, &|first, piece| self.copy_into(source.bytes(), width, first * band, piece));
        Tensor::from_bytes(source.dtype(), shape, out)
    }

    /// Overwrites the picked elements of `target` with those of `values`, which must be as many.
    pub fn overwrite(&self, target: &mut [u8], values: &Tensor) {
        let (view, width) = (self.merged(), values.dtype().width());
        let run = view.axes.last().map_or(1, |&(size, stride)| if stride == 1 { size.max(1) } else { 1 });
        for (at, elements) in values.bytes().chunks_exact(run * width).enumerate() {
            target[view.source_index(at * run) * width..][..elements.len()].copy_from_slice(elements);
        }
    }

    /// The fewest elements that are worth copying at a time. A transposing copy needs several rows to use whole
    /// cache lines.
    pub fn band_len(&self) -> usize {
        match self.merged().axes[..] {
            [.., (rows, 1), (columns, _)] => rows.min(TILE) * columns,
            _ => 1,
        }
        .max(1)
    }

    /// Fills `out` with the picked elements from number `first` on, each `width` bytes, on this thread.
    pub fn copy_into(&self, source: &[u8], width: usize, first: usize, out: &mut [u8]) {
        fn typed<const WIDTH: usize>(view: &View, source: &[u8], first: usize, out: &mut [u8]) {
            copy_part::<WIDTH>(source.as_chunks().0, view.offset, &view.axes, first, out.as_chunks_mut().0);
        }
        let view = self.merged();
        match width {
            1 => typed::<1>(&view, source, first, out),
            2 => typed::<2>(&view, source, first, out),
            4 => typed::<4>(&view, source, first, out),
            8 => typed::<8>(&view, source, first, out),
            _ => typed::<16>(&view, source, first, out),
        }
    }
}

type Axes<'a> = &'a [(usize, isize)];

/// Copies what is left of one row, then whole rows, then the start of another.
fn copy_part<const W: usize>(source: &[[u8; W]], offset: isize, axes: Axes, first: usize, out: &mut [[u8; W]]) {
    let ([(_, stride), inner @ ..], false) = (axes, out.is_empty()) else { return };
    let row_len: usize = inner.iter().map(|axis| axis.0).product();
    let start_of = |row: usize| offset + row as isize * stride;
    let top = first.div_ceil(row_len);
    let (head, rest) = out.split_at_mut(out.len().min(top * row_len - first));
    let (whole, tail) = rest.split_at_mut(rest.len() / row_len * row_len);
    copy_part(source, start_of(first / row_len), inner, first % row_len, head);
    copy_part(source, start_of(top + whole.len() / row_len), inner, 0, tail);
    if !whole.is_empty() {
        copy_rows(source, start_of(top), *stride, inner, whole);
    }
}

/// Fills `out` with rows that start `stride` apart, and have the axes `inner`.
fn copy_rows<const W: usize>(source: &[[u8; W]], offset: isize, stride: isize, inner: Axes, out: &mut [[u8; W]]) {
    match (stride, inner) {
        (0, []) => out.fill(source[offset as usize]),
        (1, []) => out.copy_from_slice(&source[offset as usize..][..out.len()]),
        (_, []) => {
            out.iter_mut().enumerate().for_each(|(at, slot)| *slot = source[(offset + at as isize * stride) as usize]);
        }
        (1, &[(columns, step @ 2..)]) => transpose(&source[offset as usize..], step as usize, columns, out),
        (_, [(_, step), innermost @ ..]) => {
            for (at, row) in out.chunks_exact_mut(inner.iter().map(|axis| axis.0).product()).enumerate() {
                copy_rows(source, offset + at as isize * stride, *step, innermost, row);
            }
        }
    }
}

const TILE: usize = 16;

/// Where each tile starts along an axis. The last overlaps the one before it, so that all are whole.
fn tile_starts(size: usize) -> impl Iterator<Item = usize> {
    (0..size).step_by(TILE).map(move |start| start.min(size.saturating_sub(TILE)))
}

/// `out[row][column] = source[column * stride + row]`, a tile at a time so that both sides stay in cache.
fn transpose<const W: usize>(source: &[[u8; W]], stride: usize, columns: usize, out: &mut [[u8; W]]) {
    let rows = out.len() / columns;
    if W == size_of::<u32>() && rows.min(columns) >= TILE {
        let source = source.as_flattened().as_chunks().0;
        let out = out.as_flattened_mut().as_chunks_mut().0;
        return dispatch!(Level::new(), simd => transpose_words(simd, source, stride, columns, out));
    }
    for left in tile_starts(columns) {
        for top in tile_starts(rows) {
            let corner = &source[left * stride + top..];
            for row in 0..TILE.min(rows) {
                let line = &mut out[(top + row) * columns + left..][..TILE.min(columns)];
                line.iter_mut().enumerate().for_each(|(column, slot)| *slot = corner[column * stride + row]);
            }
        }
    }
}

/// The same for four-byte elements, as squares of four by four in vector registers.
#[inline(always)]
fn transpose_words<S: Simd>(simd: S, source: &[[u8; 4]], stride: usize, columns: usize, out: &mut [[u8; 4]]) {
    let rows = out.len() / columns;
    let mut tile = [[[0u32; 4]; 4]; TILE];
    for left in tile_starts(columns) {
        for top in tile_starts(rows) {
            for (column, line) in (left..).zip(&mut tile) {
                *line = bytemuck::cast(source[column * stride + top..].as_chunks::<TILE>().0[0]);
            }
            for band in 0..4 {
                let mut lines = [[[0u32; 4]; 4]; 4];
                for (square, [a, b, c, d]) in tile.as_chunks().0.iter().enumerate() {
                    let turned = transpose_square(simd, [a[band], b[band], c[band], d[band]]);
                    lines.iter_mut().zip(turned).for_each(|(line, part)| line[square] = part);
                }
                for (row, line) in (top + 4 * band..).zip(lines) {
                    out[row * columns + left..].as_chunks_mut::<TILE>().0[0] = bytemuck::cast(line);
                }
            }
        }
    }
}

#[inline(always)]
fn transpose_square<S: Simd>(simd: S, rows: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    let [a, b, c, d] = from_fn(|at| u32x4::simd_from(simd, rows[at]));
    let (low_ac, high_ac) = a.interleave(c);
    let (low_bd, high_bd) = b.interleave(d);
    let (first, second) = low_ac.interleave(low_bd);
    let (third, fourth) = high_ac.interleave(high_bd);
    [first.into(), second.into(), third.into(), fourth.into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stretch_of_any_view_is_copied_as_its_indices_say() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let shape: Vec<usize> = (0..rng.usize(1..=3)).map(|_| [1, 3, 16, 21, 37][rng.usize(..5)]).collect();
            let (mut order, len) = (Vec::from_iter(0..shape.len()), shape.iter().product::<usize>());
            rng.shuffle(&mut order);
            let mut view = View::of(&shape).permuted(&order);
            if rng.bool() {
                let axis = rng.usize(..shape.len());
                view.narrow(axis, view.axes[axis].0 as isize - 1, view.axes[axis].0, -1);
            }
            let width = [1, 4, 4, 8][rng.usize(..4)];
            let source: Vec<u8> = (0..len * width).map(|_| rng.u8(..)).collect();
            let first = rng.usize(..len);
            let stretch = first..rng.usize(first..=len);
            let mut out = vec![0; stretch.len() * width];
            view.copy_into(&source, width, first, &mut out);
            let expected = stretch.flat_map(|at| &source[view.source_index(at) * width..][..width]);
            assert!(out.iter().eq(expected), "{view:?} from {first}");
        }
    }
}
