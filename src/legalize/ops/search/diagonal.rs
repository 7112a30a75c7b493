//! Diagonals and bands of matrices.

use anyhow::{Context, Result, bail, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Combine};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, axis_index, element_count, shape_from};

/// Whether a short diagonal is padded at its start, above the main diagonal and below it.
#[derive(Clone, Copy, Default)]
struct Alignment([bool; 2]);

impl Alignment {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let choices = [
            ("RIGHT_LEFT", [true, false]),
            ("LEFT_RIGHT", [false, true]),
            ("LEFT_LEFT", [false; 2]),
            ("RIGHT_RIGHT", [true; 2]),
        ];
        attrs.choice("align", &choices).map(Self)
    }
}

/// The diagonals from `low` to `high`, which count upward from the main one. They are packed one a row, highest first.
#[derive(Clone, Copy)]
struct Band {
    low: i64,
    high: i64,
    alignment: Alignment,
}

impl Band {
    /// With no `k`, the main diagonal.
    fn new(k: Option<&Tensor>, alignment: Alignment) -> Result<Self> {
        let (low, high) = match k.map_or(Ok(vec![0]), |k| k.values::<i32>().map(Vec::from))?[..] {
            [only] => (only.into(), only.into()),
            [low, high] if low <= high => (low.into(), high.into()),
            _ => bail!("`k` must be one diagonal, or the lowest and the highest of several"),
        };
        Ok(Self { low, high, alignment })
    }

    fn from_operand(b: &Builder, k: Option<&Value>, alignment: Alignment) -> Result<Self> {
        Self::new(k.map(|&k| b.required_constant(k, "diagonal number")).transpose()?.as_ref(), alignment)
    }

    fn is_main(self) -> bool {
        (self.low, self.high) == (0, 0)
    }

    /// How many axes the packed diagonals have.
    fn rank(self) -> usize {
        if self.low == self.high { 1 } else { 2 }
    }

    /// The shape of the packed diagonals of a matrix.
    fn packed_shape(self, [rows, columns]: [usize; 2]) -> Result<Vec<usize>> {
        let longest = (rows as i64 + self.high.min(0)).min(columns as i64 - self.low.max(0));
        shape_from(&[self.high - self.low + 1, longest][2 - self.rank()..])
    }

    /// For each element of the band, its position in the matrix and in the packed diagonals.
    fn elements(self, [rows, columns]: [usize; 2]) -> Result<Vec<[usize; 2]>> {
        let longest = self.packed_shape([rows, columns])?[self.rank() - 1];
        let diagonal = |number: i64| {
            let (top, left) = ((-number).max(0) as usize, number.max(0) as usize);
            let length = rows.saturating_sub(top).min(columns.saturating_sub(left));
            let padding = if self.alignment.0[usize::from(number < 0)] { longest - length } else { 0 };
            let start = (self.high - number) as usize * longest + padding;
            (0..length).map(move |at| [(top + at) * columns + left + at, start + at])
        };
        Ok((self.low.max(-(rows as i64))..=self.high.min(columns as i64)).flat_map(diagonal).collect())
    }

    /// The size of the matrices that these packed diagonals make. A size that is not given is the least possible.
    fn matrix(self, longest: usize, given: [i64; 2]) -> Result<[usize; 2]> {
        let least = [longest as i64 - self.high.min(0), longest as i64 + self.low.max(0)];
        let size = |at: usize| match given {
            [-1, -1] => least[0].max(least[1]),
            _ if given[at] == -1 => least[at],
            _ => given[at],
        };
        let shape = shape_from(&[size(0), size(1)])?;
        Ok([shape[0], shape[1]])
    }

    /// How many places of padding come before each of some diagonals.
    fn padding<'a>(self, number: Term<'a>, rows: Term<'a>, columns: Term<'a>) -> Term<'a> {
        let missing = self.longest(rows, columns) - (rows + number.min(0.0)).min(columns - number.max(0.0));
        let [above, below] = self.alignment.0.map(f64::from);
        missing * (number.at_least(0.0).cast_like(number) * (above - below) + below)
    }

    fn longest<'a>(self, rows: Term<'a>, columns: Term<'a>) -> Term<'a> {
        (rows + self.high.min(0) as f64).min(columns - self.low.max(0) as f64)
    }
}

/// The axes before the last `count`, and those.
fn split_shape(x: &Tensor, count: usize) -> Result<(&[usize], &[usize])> {
    Ok(x.shape().split_at(axis_index(-(count as i64), x.rank())?))
}

/// Within each item of a batch, copies elements of `source` to `target`. A pair holds the two positions.
fn copy_elements(target: &Tensor, source: &Tensor, batch: &[usize], pairs: &[[usize; 2]]) -> Result<Tensor> {
    let count = element_count(batch)?;
    let positions = |x: &Tensor, side: usize| {
        let step = x.len() / count.max(1);
        let all = (0..count).flat_map(|item| pairs.iter().map(move |pair| (item * step + pair[side]) as i64));
        Tensor::new([count * pairs.len(), 1], all.collect())
    };
    let elements = kernels::gather_nd(&source.reshaped(&[source.len()])?, &positions(source, 1))?;
    let flat = target.reshaped(&[target.len()])?;
    kernels::scatter_nd(&flat, &positions(target, 0), &elements, Combine::Replace)?.reshaped(target.shape())
}

fn eval_set(band: Band, x: &Tensor, diagonals: &Tensor) -> Result<Tensor> {
    let (batch, matrix) = split_shape(x, 2)?;
    let matrix = [matrix[0], matrix[1]];
    ensure!(diagonals.shape() == [batch, &band.packed_shape(matrix)?].concat(), "{diagonals} does not suit {x}");
    copy_elements(x, diagonals, batch, &band.elements(matrix)?)
}

/// The last operand is the padding, if there is more than one.
fn eval_padding(inputs: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    match inputs {
        [x] => Tensor::zeros(x.dtype(), shape),
        _ => kernels::broadcast_to(&inputs[inputs.len() - 1], shape),
    }
}

fn first<T>(inputs: &[T]) -> Result<&T> {
    inputs.first().context("the op needs an input")
}

fn eval_matrix(&alignment: &Alignment, inputs: &[Tensor]) -> Result<Tensor> {
    let (diagonals, band) = (first(inputs)?, Band::new(inputs.get(1), alignment)?);
    let (batch, packed) = split_shape(diagonals, band.rank())?;
    let given = |at: usize| inputs.get(at).map_or(Ok(-1), Tensor::to_int);
    let matrix = band.matrix(packed[band.rank() - 1], [given(2)?, given(3)?])?;
    eval_set(band, &eval_padding(inputs, &[batch, &matrix].concat())?, diagonals)
}

fn eval_part(&alignment: &Alignment, inputs: &[Tensor]) -> Result<Tensor> {
    let (x, band) = (first(inputs)?, Band::new(inputs.get(1), alignment)?);
    let (batch, matrix) = split_shape(x, 2)?;
    let matrix = [matrix[0], matrix[1]];
    let padding = eval_padding(inputs, &[batch, &band.packed_shape(matrix)?].concat())?;
    let pairs: Vec<[usize; 2]> = band.elements(matrix)?.into_iter().map(|[inside, packed]| [packed, inside]).collect();
    copy_elements(&padding, x, batch, &pairs)
}

/// Merges the last `count` axes into one, and picks from that.
fn pick(b: &mut Builder, x: Value, count: usize, positions: Value) -> Result<Value> {
    let (axis, rank) = (axis_index(-(count as i64), b[x].rank())?, b[x].rank());
    let groups: Vec<Vec<usize>> = (0..axis).map(|axis| vec![axis]).chain([(axis..rank).collect()]).collect();
    let lines = b.merge_axes(x, &groups)?;
    b.gather(lines, positions, axis)
}

/// The row numbers as a column, and the column numbers.
fn grid(b: &mut Builder, x: Value) -> Result<[Value; 2]> {
    let axis = axis_index(-2, b[x].rank())?;
    let rows = b.positions_along(x, axis)?;
    Ok([b.expand_dims(rows, 1)?, b.positions_along(x, axis + 1)?])
}

fn lower_set(band: Band, b: &mut Builder, x: Value, diagonals: Value) -> Result<Value> {
    if band.is_main() {
        return b.emit(tfl::MatrixSetDiag {}, [x, diagonals]);
    }
    let ([row, column], rank) = (grid(b, x)?, b[x].rank());
    let operands = [row, column, b.length(x, rank - 2)?, b.length(x, rank - 1)?];
    let [outside, positions] = b.formulas(operands, |[row, column, rows, columns]| {
        let number = column - row;
        let outside = number.less(band.low as f64) | number.greater(band.high as f64);
        let start = (band.high as f64 - number) * band.longest(rows, columns) + band.padding(number, rows, columns);
        [outside, (start + row.min(column)).unless(outside, 0.0)]
    })?;
    let spread = pick(b, diagonals, band.rank(), positions)?;
    b.select(outside, x, spread)
}

fn lower_padding(b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    match *inputs {
        [x] => Ok(b.constant(Tensor::zeros(b[x].dtype, &[])?)),
        _ => Ok(inputs[inputs.len() - 1]),
    }
}

fn lower_matrix(&alignment: &Alignment, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    let (&diagonals, band) = (first(inputs)?, Band::from_operand(b, inputs.get(1), alignment)?);
    let given = |at: usize| inputs.get(at).map_or(Ok(-1), |&size| b.required_constant(size, "matrix size")?.to_int());
    let (given, padding) = ([given(2)?, given(3)?], lower_padding(b, inputs)?);
    if band.is_main() && given == [-1, -1] && b[padding].uniform() == Some(0.0) {
        return b.emit(tfl::MatrixDiag {}, [diagonals]);
    }
    let batch = axis_index(-(band.rank() as i64), b[diagonals].rank())?;
    let matrix = band.matrix(b.required_size(diagonals, b[diagonals].rank() - 1)?, given)?;
    let sizes = [b.sizes_of(diagonals, 0..batch)?, b.ints(matrix)?];
    let shape = b.concat(&sizes[usize::from(batch == 0)..], 0)?;
    let blank = b.emit(tfl::Fill {}, [shape, padding])?;
    lower_set(band, b, blank, diagonals)
}

fn lower_part(&alignment: &Alignment, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    let (&x, band) = (first(inputs)?, Band::from_operand(b, inputs.get(1), alignment)?);
    let axis = axis_index(-2, b[x].rank())?;
    let (rows, columns) = (b.length(x, axis)?, b.length(x, axis + 1)?);
    let along = [b.int(0)?, b.formula([rows, columns], |[rows, columns]| band.longest(rows, columns))?, b.int(1)?];
    let down = [b.int(band.high)?, b.int(band.low - 1)?, b.int(-1)?];
    let (places, numbers) = (b.emit(tfl::Range {}, along)?, b.emit(tfl::Range {}, down)?);
    let numbers = b.reshape(numbers, &[-1, 1][..band.rank()])?;
    let [outside, positions] = b.formulas([places, numbers, rows, columns], |[place, number, rows, columns]| {
        let at = place - band.padding(number, rows, columns);
        let (row, column) = (at - number.min(0.0), at + number.max(0.0));
        let outside = at.less(0.0) | row.at_least(rows) | column.at_least(columns);
        [outside, (row * columns + column).unless(outside, 0.0)]
    })?;
    let (picked, padding) = (pick(b, x, 2, positions)?, lower_padding(b, inputs)?);
    if band.rank() == 1 { Ok(picked) } else { b.select(outside, padding, picked) }
}

/// A negative count keeps the whole triangle.
fn eval_band_part([x, below, above]: &[Tensor; 3]) -> Result<Tensor> {
    let (matrix, below, above) = (split_shape(x, 2)?.1, below.to_int()?, above.to_int()?);
    let number = |at: usize| (at % matrix[1]) as i64 - (at / matrix[1]) as i64;
    let kept =
        (0..matrix[0] * matrix[1]).map(|at| (below < 0 || -number(at) <= below) && (above < 0 || number(at) <= above));
    kernels::select(&Tensor::new(matrix, kept.collect()), x, &Tensor::zeros(x.dtype(), &[])?)
}

fn lower_band_part(b: &mut Builder, [x, below, above]: [Value; 3]) -> Result<Value> {
    let ([row, column], zero) = (grid(b, x)?, lower_padding(b, &[x])?);
    let mut result = x;
    for (count, near, far) in [(below, column, row), (above, row, column)] {
        if b[count].int().is_none_or(|count| count >= 0) {
            result = b.formula([result, zero, count, near, far], |[x, zero, count, near, far]| {
                let reach = count.unless(count.less(0.0), f64::from(i32::MAX / 2)).cast(DType::I32);
                x.unless(far.greater(near + reach), zero)
            })?;
        }
    }
    Ok(result)
}

fn eval_diag([x]: &[Tensor; 1]) -> Result<Tensor> {
    let blank = Tensor::zeros(x.dtype(), &[x.len(), x.len()])?;
    kernels::set_diagonal(&blank, x)?.reshaped(&x.shape().repeat(2))
}

fn lower_diag(b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let (flat, shape) = (super::as_rows(b, x, b[x].rank())?, b.shape_of(x)?);
    let matrix = b.emit(tfl::MatrixDiag {}, [flat])?;
    if b[x].rank() == 1 { Ok(matrix) } else { b.reshape_to(matrix, &[shape, shape]) }
}

fn eval_diag_part([x]: &[Tensor; 1]) -> Result<Tensor> {
    let (half, other) = x.shape().split_at(x.rank() / 2);
    ensure!(half == other, "the two halves of the shape of {x} differ");
    eval_part(&Alignment::default(), &[x.reshaped(&[element_count(half)?; 2])?])?.reshaped(half)
}

fn lower_diag_part(b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
    let (half, rank) = (b[x].rank() / 2, b[x].rank());
    let matrix = b.merge_axes(x, &[(0..half).collect::<Vec<_>>(), (half..rank).collect()])?;
    let (diagonal, shape) = (lower_part(&Alignment::default(), b, &[matrix])?, b.sizes_of(x, 0..half)?);
    b.reshape_to(diagonal, &[shape])
}

fn set(name: &'static str, read: fn(&mut Attrs) -> Result<Alignment>) -> TfOp {
    const MISSING: &str = "the op needs matrices and diagonals";
    TfOp::variadic(
        name,
        read,
        |&alignment, inputs| {
            let [x, diagonals] = inputs.first_chunk().context(MISSING)?;
            eval_set(Band::new(inputs.get(2), alignment)?, x, diagonals)
        },
        |&alignment, b, inputs| {
            let &[x, diagonals] = inputs.first_chunk().context(MISSING)?;
            lower_set(Band::from_operand(b, inputs.get(2), alignment)?, b, x, diagonals)
        },
    )
}

pub fn ops() -> Vec<TfOp> {
    let left: fn(&mut Attrs) -> Result<Alignment> = |_| Ok(Alignment::default());
    vec![
        TfOp::variadic("MatrixDiag", left, eval_matrix, lower_matrix),
        TfOp::variadic("MatrixDiagV2", left, eval_matrix, lower_matrix),
        TfOp::variadic("MatrixDiagV3", Alignment::read, eval_matrix, lower_matrix),
        TfOp::variadic("MatrixDiagPart", left, eval_part, lower_part),
        TfOp::variadic("MatrixDiagPartV2", left, eval_part, lower_part),
        TfOp::variadic("MatrixDiagPartV3", Alignment::read, eval_part, lower_part),
        set("MatrixSetDiag", left),
        set("MatrixSetDiagV2", left),
        set("MatrixSetDiagV3", Alignment::read),
        TfOp::plain("MatrixBandPart", eval_band_part, lower_band_part),
        TfOp::plain("Diag", eval_diag, lower_diag),
        TfOp::plain("DiagPart", eval_diag_part, lower_diag_part),
    ]
}
