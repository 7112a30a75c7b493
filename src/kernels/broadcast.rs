//! Pairs the elements of two tensors whose shapes broadcast together.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::{View, fill_rows, vectorized};
use crate::tensor::{Element, Tensor, element_count};

pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "the shapes {a:?} and {b:?} do not broadcast");
        *size = if other == 1 { *size } else { other };
    }
    Ok(shape)
}

/// An operand as it is read for each element of the result.
struct Operand<'a, T: Element> {
    values: Cow<'a, [T]>,
    view: View,
}

impl<'a, T: Element> Operand<'a, T> {
    fn new(tensor: &'a Tensor, shape: &[usize]) -> Result<Self> {
        Ok(Self { values: tensor.values()?, view: View::broadcast(tensor.shape(), shape).merged() })
    }

    /// For how many elements it keeps advancing, or keeps standing still.
    fn run_len(&self) -> usize {
        self.view.axes[self.view.axes.len() - 1].0
    }

    /// `len` elements from position `at` of the result on, or the one that stands for them all.
    fn run(&self, at: usize, len: usize) -> &[T] {
        let stands_still = self.view.axes[self.view.axes.len() - 1].1 == 0;
        &self.values[self.view.source_index(at)..][..if stands_still { 1 } else { len }]
    }

    /// Repeats a few values that recur throughout, such as a bias, so that runs repay their start.
    fn lengthen(&mut self) {
        const LONG_RUN: usize = 1024;
        if let [(rows @ 16.., 0), (len @ 1..LONG_RUN, 1)] = self.view.axes[..] {
            let times = rows.min(LONG_RUN.div_ceil(len));
            self.values = self.values.repeat(times).into();
            self.view.axes = vec![(rows.div_ceil(times), 0), (times * len, 1)];
        }
    }
}

/// Computes a run of results from runs of operands. An operand with one element stands for all of them.
type RunFunction<'a, T, U> = &'a (dyn Fn(&[T], &[T], &mut [U]) + Sync);

fn zip_runs<T: Element, U: Element>(a: &Tensor, b: &Tensor, run: RunFunction<T, U>) -> Result<Tensor> {
    let shape = broadcast_shapes(a.shape(), b.shape())?;
    let mut out = vec![U::default(); element_count(&shape)?];
    let (mut a, mut b) = (Operand::new(a, &shape)?, Operand::new(b, &shape)?);
    match [&a, &b].map(|operand| operand.run_len() == out.len()) {
        [true, false] => b.lengthen(),
        [false, true] => a.lengthen(),
        _ => {}
    }
    let run_len = a.run_len().min(b.run_len());
    fill_rows(&mut out, 1, &|mut at, mut piece| {
        while !piece.is_empty() {
            let (head, rest) = piece.split_at_mut((run_len - at % run_len).min(piece.len()));
            run(a.run(at, head.len()), b.run(at, head.len()), head);
            (at, piece) = (at + head.len(), rest);
        }
    });
    Ok(Tensor::new(shape, out))
}

/// Applies `f` to each pair of elements of two tensors of `T`, broadcast together.
pub fn zip<T: Element, U: Element>(a: &Tensor, b: &Tensor, f: impl Fn(T, T) -> U + Sync) -> Result<Tensor> {
    zip_runs::<T, U>(a, b, &|a, b, out| {
        vectorized(
            #[inline(always)]
            || match (a, b) {
                (&[a], &[b]) => out.fill(f(a, b)),
                (&[a], _) => out.iter_mut().zip(b).for_each(|(slot, &b)| *slot = f(a, b)),
                (_, &[b]) => out.iter_mut().zip(a).for_each(|(slot, &a)| *slot = f(a, b)),
                _ => out.iter_mut().zip(a.iter().zip(b)).for_each(|(slot, (&a, &b))| *slot = f(a, b)),
            },
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recurring_operand_meets_the_right_elements() {
        for (rows, channels) in [(15, 3), (16, 3), (700, 3), (20_000, 7), (40, 1000)] {
            let x = Tensor::new([rows, channels], Vec::from_iter(0..(rows * channels) as i32));
            let bias = Tensor::vector(Vec::from_iter(0..channels as i32));
            let expected = (0..(rows * channels) as i32).map(|at| at - at % channels as i32).collect();
            let expected = Tensor::new([rows, channels], expected);
            assert_eq!(zip(&x, &bias, |x: i32, bias| x - bias).unwrap(), expected);
            assert_eq!(zip(&bias, &x, |bias: i32, x| x - bias).unwrap(), expected);
        }
    }
}
