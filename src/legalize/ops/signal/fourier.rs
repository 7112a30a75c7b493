//! Fourier transforms of any length.
//!
//! The one builtin transforms real numbers, and only at lengths that are powers of two. Other short lengths are
//! products with tables, and long ones become convolutions at a power of two, by Bluestein's method.

use anyhow::{Result, ensure};
use num_complex::Complex64;

use super::complex::parts;
use crate::ir::{Builder, Value, tfl};
use crate::kernels;
use crate::legalize::TfOp;
use crate::tensor::{Tensor, axis_index};

/// The longest transform whose tables go into the file.
const MOST_TABLED: usize = 1 << 10;
const LONGEST: usize = 1 << 22;

/// The real and the imaginary parts.
type Parts = [Value; 2];

fn constant_parts(b: &mut Builder, like: Value, shape: &[usize], values: &[Complex64]) -> Result<Parts> {
    let dtype = b[like].dtype;
    let mut part = |pick: fn(&Complex64) -> f64| {
        kernels::from_floats(dtype, shape, values.iter().map(pick).collect()).map(|tensor| b.constant(tensor))
    };
    Ok([part(|z| z.re)?, part(|z| z.im)?])
}

fn product(b: &mut Builder, x: Parts, y: Parts) -> Result<Parts> {
    b.formulas([x[0], x[1], y[0], y[1]], |[a, b, c, d]| [a * c - b * d, a * d + b * c])
}

fn each(b: &mut Builder, x: Parts, step: impl Fn(&mut Builder, Value) -> Result<Value>) -> Result<Parts> {
    Ok([step(b, x[0])?, step(b, x[1])?])
}

/// Cuts or pads an axis, counted from the end, to `size`.
fn with_size(b: &mut Builder, x: Value, from_end: usize, size: usize) -> Result<Value> {
    let axis = axis_index(-(from_end as i64), b[x].rank())?;
    let own = b[x].shape[axis].known().map(|own| own as usize);
    let missing = size.saturating_sub(own.unwrap_or(0));
    let padded = b.pad(x, &(0..b[x].rank()).map(|at| [0, if at == axis { missing } else { 0 }]).collect::<Vec<_>>())?;
    if own.is_some_and(|own| own <= size) { Ok(padded) } else { b.narrow(padded, axis, 0, size as i64) }
}

fn last_size(b: &Builder, x: Value) -> Result<usize> {
    b.required_size(x, axis_index(-1, b[x].rank())?)
}

fn has_builtin(length: usize) -> bool {
    length > 1 && length.is_power_of_two()
}

/// The builtin along the last axis, which it cuts or pads by itself.
fn builtin(b: &mut Builder, x: Value, length: usize) -> Result<Value> {
    let rows = b.expand_dims(x, -2)?;
    let spectrum = b.with_ints(tfl::Rfft2D {}, rows, [1, length])?;
    b.squeeze(spectrum, &[b[x].rank() - 1])
}

/// The first `count` terms of the transform of real numbers along their last axis, which is padded to `length`.
fn of_reals(b: &mut Builder, x: Value, length: usize, count: usize) -> Result<Parts> {
    let last = axis_index(-1, b[x].rank())?;
    if has_builtin(length) {
        let half = builtin(b, x, length).and_then(|spectrum| parts(b, spectrum))?;
        if count == length / 2 + 1 {
            return Ok(half);
        }
        let mirror = b.ints((0..count).map(|k| k.min(length - k)))?;
        let [real, imaginary] = each(b, half, |b, part| b.gather(part, mirror, last))?;
        let signs = (0..count).map(|k| if k > length / 2 { -1.0 } else { 1.0 }).collect();
        let signs = b.constant(kernels::from_floats(b[x].dtype, &[count], signs)?);
        return Ok([real, b.mul(imaginary, signs)?]);
    }
    if length > MOST_TABLED {
        // Rounding errors would give the real terms an imaginary part, whose sign decides their phase.
        let [real, imaginary] = by_convolution(b, x, length, count)?;
        let is_real = b.constant(Tensor::vector((0..count).map(|k| (2 * k).is_multiple_of(length)).collect()));
        return Ok([real, b.formula([imaginary, is_real], |[imaginary, is_real]| imaginary.unless(is_real, 0.0))?]);
    }
    let size = b[x].shape[last].known().map_or(length, |size| length.min(size as usize));
    let (x, roots) = (with_size(b, x, 1, size)?, kernels::roots_of_unity(length));
    let table: Vec<Complex64> = (0..count * size).map(|at| roots[at / size * (at % size) % length]).collect();
    let (tables, rows) = (constant_parts(b, x, &[count, size], &table)?, b.expand_to_rank(x, 2)?);
    each(b, tables, |b, table| {
        let sums =
            b.emit(tfl::FullyConnected { keep_num_dims: b[rows].rank() > 2, ..Default::default() }, [rows, table])?;
        b.squeeze(sums, if last == 0 { &[0] } else { &[] })
    })
}

/// With `c[k] = exp(-i pi k^2 / length)`, the transform is `c` times the convolution of `x * c` with the conjugate of `c`.
fn by_convolution(b: &mut Builder, x: Value, length: usize, count: usize) -> Result<Parts> {
    let (size, roots) = ((2 * length).next_power_of_two(), kernels::roots_of_unity(2 * length));
    let chirp: Vec<Complex64> = (0..length).map(|k| roots[k * k % (2 * length)]).collect();
    let wrapped = (0..size).map(|k| chirp.get(k.min(size - k)).map_or(Complex64::ZERO, |z| z.conj() / size as f64));
    let filter = kernels::to_complexes(&kernels::fourier(&Tensor::vector(wrapped.collect()), 0, false)?)?;
    let x = with_size(b, x, 1, length)?;
    let (before, filter) = (constant_parts(b, x, &[length], &chirp)?, constant_parts(b, x, &[size], &filter)?);
    let spectrum = each(b, before, |b, part| b.mul(x, part)).and_then(|x| of_complexes(b, x, size, false))?;
    let convolved = product(b, spectrum, filter).and_then(|spectrum| of_complexes(b, spectrum, size, true))?;
    let (kept, after) =
        (each(b, convolved, |b, part| with_size(b, part, 1, count))?, constant_parts(b, x, &[count], &chirp[..count])?);
    product(b, kept, after)
}

/// The transform along the last axis. The inverse one is not yet divided by the length.
fn of_complexes(b: &mut Builder, [real, imaginary]: Parts, length: usize, inverse: bool) -> Result<Parts> {
    let ([p, q], [r, s]) = (of_reals(b, real, length, length)?, of_reals(b, imaginary, length, length)?);
    b.formulas([p, q, r, s], |[p, q, r, s]| if inverse { [p + s, r - q] } else { [p - s, r + q] })
}

/// Transforms the axes before the last, one for each of `lengths`.
fn of_inner_axes(b: &mut Builder, mut z: Parts, lengths: &[usize], inverse: bool) -> Result<Parts> {
    let rank = b[z[0]].rank();
    for (from_end, &length) in (2..).zip(lengths.iter().rev()) {
        let mut order: Vec<usize> = (0..rank).collect();
        order.swap(axis_index(-from_end, rank)?, rank - 1);
        let lines = each(b, z, |b, part| b.transpose(part, &order))?;
        let transformed = of_complexes(b, lines, length, inverse)?;
        z = each(b, transformed, |b, part| b.transpose(part, &order))?;
    }
    Ok(z)
}

/// The lengths of the inner axes, and of the last.
fn split_lengths(lengths: &[usize], axes: usize) -> Result<(&[usize], usize)> {
    let valid = lengths.len() == axes && lengths.iter().all(|length| (1..=LONGEST).contains(length));
    ensure!(valid, "the transform needs {axes} lengths from 1 to {LONGEST}, and not {lengths:?}");
    Ok((&lengths[..axes - 1], lengths[axes - 1]))
}

fn lower_complex(&(axes, inverse): &(usize, bool), b: &mut Builder, [z]: [Value; 1]) -> Result<Value> {
    let first = axis_index(-(axes as i64), b[z].rank())?;
    let lengths: Vec<usize> = (first..first + axes).map(|axis| b.required_size(z, axis)).collect::<Result<_>>()?;
    let (inner, last) = split_lengths(&lengths, axes)?;
    let z = parts(b, z).and_then(|z| of_complexes(b, z, last, inverse))?;
    let mut z = of_inner_axes(b, z, inner, inverse)?;
    if inverse {
        let scale = 1.0 / lengths.iter().product::<usize>() as f64;
        z = each(b, z, |b, part| b.with_number(tfl::Mul::default(), part, scale))?;
    }
    b.complex(z[0], z[1])
}

fn lower_real(&axes: &usize, b: &mut Builder, [x, lengths]: [Value; 2]) -> Result<Value> {
    let lengths = b.required_constant(lengths, "transform length")?.to_shape()?;
    match split_lengths(&lengths, axes)? {
        (&[], last) if has_builtin(last) => builtin(b, x, last),
        (&[rows], last) if has_builtin(rows) && has_builtin(last) => b.with_ints(tfl::Rfft2D {}, x, [rows, last]),
        (inner, last) => {
            let z = of_reals(b, x, last, last / 2 + 1).and_then(|z| of_inner_axes(b, z, inner, false))?;
            b.complex(z[0], z[1])
        }
    }
}

/// Each term but the first and the middle one also stands for its mirror image, so it counts twice.
fn lower_inverse_real(&axes: &usize, b: &mut Builder, [z, lengths]: [Value; 2]) -> Result<Value> {
    let lengths = b.required_constant(lengths, "transform length")?.to_shape()?;
    let (inner, last) = split_lengths(&lengths, axes)?;
    let z = parts(b, z).and_then(|z| each(b, z, |b, part| with_size(b, part, 1, last / 2 + 1)))?;
    let z = of_inner_axes(b, z, inner, true)?;
    let (count, total) = (last_size(b, z[0])?, lengths.iter().product::<usize>() as f64);
    let weights = (0..count).map(|k| if k == 0 || 2 * k == last { 1.0 } else { 2.0 } / total).collect();
    let weights = b.constant(kernels::from_floats(b[z[0]].dtype, &[count], weights)?);
    let [real, imaginary] = each(b, z, |b, part| b.mul(part, weights))?;
    let ([cosines, _], [_, sines]) = (of_reals(b, real, last, last)?, of_reals(b, imaginary, last, last)?);
    b.add(cosines, sines)
}

fn eval_complex(&(axes, inverse): &(usize, bool), [z]: &[Tensor; 1]) -> Result<Tensor> {
    kernels::cast(&(1..=axes as i64).try_fold(z.clone(), |z, back| kernels::fourier(&z, -back, inverse))?, z.dtype())
}

fn eval_real(&axes: &usize, [x, lengths]: &[Tensor; 2]) -> Result<Tensor> {
    let lengths = lengths.to_shape()?;
    split_lengths(&lengths, axes).and_then(|_| kernels::real_fourier(x, &lengths))
}

fn eval_inverse_real(&axes: &usize, [z, lengths]: &[Tensor; 2]) -> Result<Tensor> {
    let lengths = lengths.to_shape()?;
    let (inner, last) = split_lengths(&lengths, axes)?;
    let half = kernels::with_last_sizes(z, &[inner, &[last / 2 + 1]].concat())?;
    let half = (2..=axes as i64).try_fold(half, |z, back| kernels::fourier(&z, -back, true))?;
    let mirrored = kernels::gather(&half, &Tensor::vector((0..last).map(|k| k.min(last - k) as i64).collect()), -1, 0)?;
    let mut terms = kernels::to_complexes(&mirrored)?;
    terms.chunks_exact_mut(last).flat_map(|line| &mut line[last / 2 + 1..]).for_each(|term| *term = term.conj());
    let dtype = kernels::part_dtype(z.dtype())?;
    kernels::cast(&kernels::fourier(&Tensor::new(mirrored.shape(), terms), -1, true)?, dtype)
}

pub fn ops() -> Vec<TfOp> {
    let names = [
        ["FFT", "IFFT", "RFFT", "IRFFT"],
        ["FFT2D", "IFFT2D", "RFFT2D", "IRFFT2D"],
        ["FFT3D", "IFFT3D", "RFFT3D", "IRFFT3D"],
    ];
    let family = |(axes, [forward, inverse, real, inverse_real]): (usize, [&'static str; 4])| {
        [
            TfOp::with(forward, move |_| Ok((axes, false)), eval_complex, lower_complex),
            TfOp::with(inverse, move |_| Ok((axes, true)), eval_complex, lower_complex),
            TfOp::with(real, move |_| Ok(axes), eval_real, lower_real),
            TfOp::with(inverse_real, move |_| Ok(axes), eval_inverse_real, lower_inverse_real),
        ]
    };
    (1..).zip(names).flat_map(family).collect()
}
