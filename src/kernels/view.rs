//! Strided views: the one copy loop behind transposes, slices, broadcasts and tiles.

use std::ops::Range;

use anyhow::Result;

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
        let (view, mut out) = (self.merged(), vec![0u8; count * width]);
        let row_bytes = out.len() / view.axes[0].0;
        // A transposing copy needs several rows at once to use whole cache lines.
        let band = if view.axes[0].1 == 1 { TILE } else { 1 };
        fill_rows(&mut out, band * row_bytes, &|first, piece| {
            let mut rows = view.clone();
            rows.narrow(0, (first * band) as isize, piece.len() / row_bytes, 1);
            rows.copy_into(source.bytes(), width, piece);
        });
        Tensor::from_bytes(source.dtype(), shape, out)
    }

    /// Copies the picked elements, each `width` bytes, on this thread.
    pub fn copy_into(&self, source: &[u8], width: usize, out: &mut [u8]) {
        fn typed<const WIDTH: usize>(view: &View, source: &[u8], out: &mut [u8]) {
            copy_axes::<[u8; WIDTH]>(source.as_chunks().0, view.offset, &view.axes, out.as_chunks_mut().0);
        }
        let view = self.merged();
        match width {
            _ if out.is_empty() => {}
            1 => typed::<1>(&view, source, out),
            2 => typed::<2>(&view, source, out),
            4 => typed::<4>(&view, source, out),
            8 => typed::<8>(&view, source, out),
            _ => typed::<16>(&view, source, out),
        }
    }
}

fn copy_axes<T: Copy>(source: &[T], offset: isize, axes: &[(usize, isize)], out: &mut [T]) {
    match *axes {
        [] | [(_, 0)] => out.fill(source[offset as usize]),
        [(size, 1)] => out.copy_from_slice(&source[offset as usize..][..size]),
        [(_, stride)] => {
            out.iter_mut().enumerate().for_each(|(at, slot)| *slot = source[(offset + at as isize * stride) as usize]);
        }
        [(_, 1), (columns, stride)] if stride > 1 => {
            transpose(&source[offset as usize..], stride as usize, columns, out)
        }
        [(size, stride), ref inner @ ..] => {
            for (at, part) in out.chunks_exact_mut(out.len() / size).enumerate() {
                copy_axes(source, offset + at as isize * stride, inner, part);
            }
        }
    }
}

const TILE: usize = 16;

/// `out[row][column] = source[column * stride + row]`, a tile at a time so that both sides stay in cache.
fn transpose<T: Copy>(source: &[T], stride: usize, columns: usize, out: &mut [T]) {
    let rows = out.len() / columns;
    for left in (0..columns).step_by(TILE) {
        let width = TILE.min(columns - left);
        for top in (0..rows).step_by(TILE) {
            let height = TILE.min(rows - top);
            let corner = &source[left * stride + top..];
            if width == TILE && height == TILE {
                let tile: [[T; TILE]; TILE] = std::array::from_fn(|column| corner[column * stride..].as_chunks().0[0]);
                for row in 0..TILE {
                    out[(top + row) * columns + left..].as_chunks_mut().0[0] =
                        tile.each_ref().map(|column| column[row]);
                }
                continue;
            }
            for row in 0..height {
                let line = &mut out[(top + row) * columns + left..][..width];
                line.iter_mut().enumerate().for_each(|(column, slot)| *slot = corner[column * stride + row]);
            }
        }
    }
}
