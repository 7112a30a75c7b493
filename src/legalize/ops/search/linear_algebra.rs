//! Solving and factoring. No builtin does these, so they convert only where their operands are constant.

use anyhow::{Result, ensure};

use crate::kernels;
use crate::legalize::{Attrs, TfOp, no_attrs};
use crate::tensor::{Tensor, axis_index};

/// Rows of a matrix, in float64.
type Matrix = Vec<Vec<f64>>;

/// The shape of the batch, and its matrices.
fn matrices(x: &Tensor, transposed: bool) -> Result<(Vec<usize>, Vec<Matrix>)> {
    let axis = axis_index(-2, x.rank())?;
    ensure!(x.dtype().is_float() && !x.is_empty(), "expected matrices of floats, found {x}");
    let order: Vec<usize> = (0..axis).chain(if transposed { [axis + 1, axis] } else { [axis, axis + 1] }).collect();
    let x = kernels::transpose(x, &order)?;
    let rows: Matrix = x.to_floats()?.chunks_exact(x.shape()[axis + 1]).map(Vec::from).collect();
    Ok((x.shape()[..axis].to_vec(), rows.chunks_exact(x.shape()[axis]).map(Vec::from).collect()))
}

fn squares(x: &Tensor, transposed: bool) -> Result<(Vec<usize>, Vec<Matrix>)> {
    let found = matrices(x, transposed)?;
    ensure!(x.shape()[x.rank() - 1] == x.shape()[x.rank() - 2], "expected square matrices, found {x}");
    Ok(found)
}

/// Gauss-Jordan elimination with row pivoting. Gives the determinant, and unless it is 0 turns `right` into the solution.
fn eliminate(mut left: Matrix, right: &mut Matrix) -> f64 {
    let (size, mut determinant) = (left.len(), 1.0);
    for at in 0..size {
        let best = (at..size).max_by(|&a, &b| left[a][at].abs().total_cmp(&left[b][at].abs())).unwrap_or(at);
        left.swap(at, best);
        right.swap(at, best);
        let (pivot, factors): (f64, Vec<f64>) = (left[at][at], left.iter().map(|row| row[at]).collect());
        determinant *= if best == at { pivot } else { -pivot };
        if pivot == 0.0 {
            return 0.0;
        }
        for side in [&mut left, &mut *right] {
            let unit: Vec<f64> = side[at].iter().map(|value| value / pivot).collect();
            for (row, factor) in side.iter_mut().zip(&factors) {
                row.iter_mut().zip(&unit).for_each(|(value, unit)| *value -= factor * unit);
            }
            side[at] = unit;
        }
    }
    determinant
}

fn solve(left: &Tensor, right: &Tensor, adjoint: bool) -> Result<Tensor> {
    let ((batch, lefts), (right_batch, mut rights)) = (squares(left, adjoint)?, matrices(right, false)?);
    ensure!(batch == right_batch && lefts[0].len() == rights[0].len(), "{left} and {right} do not make a system");
    for (left, right) in lefts.into_iter().zip(&mut rights) {
        ensure!(eliminate(left, right) != 0.0, "the matrix has no inverse");
    }
    kernels::from_floats(right.dtype(), right.shape(), rights.concat().concat())
}

fn inverse(&adjoint: &bool, [x]: &[Tensor; 1]) -> Result<Tensor> {
    let ones = kernels::broadcast_to(&kernels::number(x.dtype(), 1.0)?, &x.shape()[..axis_index(-1, x.rank())?])?;
    solve(x, &kernels::set_diagonal(&Tensor::zeros(x.dtype(), x.shape())?, &ones)?, adjoint)
}

fn determinant(_: &(), [x]: &[Tensor; 1]) -> Result<Tensor> {
    let (batch, all) = squares(x, false)?;
    let values = all.into_iter().map(|matrix| eliminate(matrix.clone(), &mut vec![Vec::new(); matrix.len()]));
    kernels::from_floats(x.dtype(), &batch, values.collect())
}

fn solve_triangular(&[lower, adjoint]: &[bool; 2], [left, right]: &[Tensor; 2]) -> Result<Tensor> {
    let size = squares(left, false)?.1[0].len();
    let inside = (0..size * size).map(|at| if lower { at % size <= at / size } else { at % size >= at / size });
    let triangle =
        kernels::select(&Tensor::new([size, size], inside.collect()), left, &Tensor::zeros(left.dtype(), &[])?)?;
    solve(&triangle, right, adjoint)
}

fn cholesky(_: &(), [x]: &[Tensor; 1]) -> Result<Tensor> {
    let (_, mut all) = squares(x, false)?;
    for matrix in &mut all {
        for row in 0..matrix.len() {
            for column in 0..=row {
                let rest =
                    matrix[row][column] - (0..column).map(|at| matrix[row][at] * matrix[column][at]).sum::<f64>();
                ensure!(column < row || rest > 0.0, "the matrix is not positive definite");
                matrix[row][column] = if column == row { rest.sqrt() } else { rest / matrix[column][column] };
            }
            matrix[row][row + 1..].fill(0.0);
        }
    }
    kernels::from_floats(x.dtype(), x.shape(), all.concat().concat())
}

fn adjoint(attrs: &mut Attrs) -> Result<bool> {
    attrs.or("adjoint", false)
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::constant_only("MatrixInverse", adjoint, inverse).keeps_type(),
        TfOp::constant_only("Cholesky", no_attrs, cholesky).keeps_type(),
        TfOp::constant_only("MatrixDeterminant", no_attrs, determinant),
        TfOp::constant_only("MatrixSolve", adjoint, |&adjoint, [left, right]| solve(left, right, adjoint)),
        TfOp::constant_only(
            "MatrixTriangularSolve",
            |attrs| Ok([attrs.or("lower", true)?, adjoint(attrs)?]),
            solve_triangular,
        ),
    ]
}
