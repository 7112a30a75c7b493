//! The product of two float32 matrices: by the GEMM library, or in a fixed order.

use std::cell::Cell;

use rayon::prelude::*;

use super::{View, vectorized};

thread_local!(static PORTABLE: Cell<bool> = const { Cell::new(false) });

/// Runs `work` with matrix products summed in a fixed order, for results that reach an output file.
/// The GEMM library picks its order by processor.
pub fn portably<R>(work: impl FnOnce() -> R) -> R {
    let before = PORTABLE.replace(true);
    let result = work();
    PORTABLE.set(before);
    result
}

/// A float32 matrix inside a slice.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    pub fn row_major(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self { values, rows, columns, row_stride: columns, column_stride: 1 }
    }

    pub fn transposed_if(self, transposed: bool) -> Self {
        let Self { values, rows, columns, row_stride, column_stride } = self;
        let flipped =
            Self { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride };
        if transposed { flipped } else { self }
    }

    fn row_range(self, first: usize, rows: usize) -> Self {
        Self { values: self.values.get(first * self.row_stride..).unwrap_or_default(), rows, ..self }
    }

    pub fn column_range(self, first: usize, columns: usize) -> Self {
        self.transposed_if(true).row_range(first, columns).transposed_if(true)
    }

    fn copy_by_rows(self, out: &mut [f32]) {
        let axes = vec![(self.rows, self.row_stride as isize), (self.columns, self.column_stride as isize)];
        View { offset: 0, axes }.copy_into(
            bytemuck::cast_slice(self.values),
            size_of::<f32>(),
            0,
            bytemuck::cast_slice_mut(out),
        );
    }

    fn is_in_bounds(&self) -> bool {
        (self.rows - 1) * self.row_stride + (self.columns - 1) * self.column_stride < self.values.len()
    }
}

/// The way to multiply. Take it on the calling thread, before work is handed to others.
#[derive(Clone, Copy)]
pub(super) struct Gemm {
    portable: bool,
}

impl Gemm {
    pub fn current() -> Self {
        Self { portable: PORTABLE.get() }
    }

    /// Writes `a * b` to `out`, whose rows are `out_stride` apart and start as zeros. Runs on this thread.
    pub fn multiply(self, a: Matrix, b: Matrix, out: &mut [f32], out_stride: usize) {
        if a.rows == 0 || b.columns == 0 || a.columns == 0 {
            return;
        }
        let fits = b.columns <= out_stride && (a.rows - 1) * out_stride + b.columns <= out.len();
        assert!(a.columns == b.rows && a.is_in_bounds() && b.is_in_bounds() && fits, "the matrices must fit");
        if self.portable {
            return multiply_in_order(a, b, out, out_stride);
        }
        // The library is slow to repack a right-hand side that is stored by columns, as weights are in a file. So the
        // smaller operand is transposed here, and if that is the left one the two change places.
        if b.column_stride == 1 || a.rows < 8 {
            Self::call_library(a, b, out, out_stride);
        } else if a.rows <= b.columns && out_stride == b.columns {
            let (mut right, mut columns) = (vec![0f32; a.rows * a.columns], vec![0f32; a.rows * b.columns]);
            a.transposed_if(true).copy_by_rows(&mut right);
            Self::call_library(
                b.transposed_if(true),
                Matrix::row_major(&right, a.columns, a.rows),
                &mut columns,
                a.rows,
            );
            Matrix::row_major(&columns, b.columns, a.rows).transposed_if(true).copy_by_rows(&mut out[..columns.len()]);
        } else {
            let mut right = vec![0f32; b.rows * b.columns];
            b.copy_by_rows(&mut right);
            Self::call_library(a, Matrix::row_major(&right, b.rows, b.columns), out, out_stride);
        }
    }

    /// The caller has checked that the matrices fit each other and their slices.
    fn call_library(a: Matrix, b: Matrix, out: &mut [f32], out_stride: usize) {
        // SAFETY: the assertion in `multiply` keeps every element that the sizes and strides reach inside its slice.
        unsafe {
            gemm::gemm(
                a.rows,
                b.columns,
                a.columns,
                out.as_mut_ptr(),
                1,
                out_stride as isize,
                false,
                a.values.as_ptr(),
                a.column_stride as isize,
                a.row_stride as isize,
                b.values.as_ptr(),
                b.column_stride as isize,
                b.row_stride as isize,
                0.0,
                1.0,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }

    /// As [`Self::multiply`] for a dense `out`, cut along its longer side among the threads.
    pub fn multiply_in_parallel(self, a: Matrix, b: Matrix, out: &mut [f32]) {
        const WORK_PER_TASK: usize = 1 << 20;
        let tasks = (out.len() * a.columns / WORK_PER_TASK).min(rayon::current_num_threads());
        if tasks <= 1 {
            self.multiply(a, b, out, b.columns);
        } else if a.rows >= b.columns {
            let rows = a.rows.div_ceil(tasks);
            out.par_chunks_mut(rows * b.columns).enumerate().for_each(|(task, band)| {
                self.multiply(a.row_range(task * rows, band.len() / b.columns), b, band, b.columns);
            });
        } else {
            let width = b.columns.div_ceil(tasks).next_multiple_of(16);
            let strip = |left: usize| {
                let part = b.column_range(left, width.min(b.columns - left));
                let mut strip = vec![0f32; a.rows * part.columns];
                self.multiply(a, part, &mut strip, part.columns);
                (left, part.columns, strip)
            };
            for (left, width, strip) in (0..b.columns).into_par_iter().step_by(width).map(strip).collect::<Vec<_>>() {
                for (row, line) in out.chunks_exact_mut(b.columns).zip(strip.chunks_exact(width)) {
                    row[left..][..width].copy_from_slice(line);
                }
            }
        }
    }
}

/// Sums each element's terms first to last in float64. Several elements go side by side, to fill the vectors.
fn multiply_in_order(a: Matrix, b: Matrix, out: &mut [f32], out_stride: usize) {
    const ROWS: usize = 4;
    const COLUMNS: usize = 8;
    /// The rows from `first` on, column by column. The last row stands in for those beyond it.
    fn packed<const N: usize>(matrix: Matrix, first: usize) -> Vec<[f64; N]> {
        let starts: [usize; N] = std::array::from_fn(|at| (first + at).min(matrix.rows - 1) * matrix.row_stride);
        let column = |at: usize| starts.map(|start| matrix.values[start + at * matrix.column_stride].into());
        (0..matrix.columns).map(column).collect()
    }
    let bands: Vec<Vec<[f64; ROWS]>> = (0..a.rows).step_by(ROWS).map(|top| packed(a, top)).collect();
    for left in (0..b.columns).step_by(COLUMNS) {
        let strip: Vec<[f64; COLUMNS]> = packed(b.transposed_if(true), left);
        for (top, band) in (0..).step_by(ROWS).zip(&bands) {
            let sums = vectorized(
                #[inline(always)]
                || {
                    let mut sums = [[-0f64; COLUMNS]; ROWS];
                    for (down, across) in band.iter().zip(&strip) {
                        for (sums, factor) in sums.iter_mut().zip(down) {
                            sums.iter_mut().zip(across).for_each(|(sum, other)| *sum += factor * other);
                        }
                    }
                    sums
                },
            );
            for (row, sums) in (top..a.rows).zip(sums) {
                let line = &mut out[row * out_stride..][left..b.columns];
                line.iter_mut().zip(sums).for_each(|(slot, sum)| *slot = sum as f32);
            }
        }
    }
}
