//! Einstein sums of one or two operands.

use anyhow::{Context, Result, bail, ensure};

use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, Epilogue, Reduction, View};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Label {
    Letter(char),
    /// An axis under the ellipsis, counted from its end.
    Elided(usize),
}

type Labels = Vec<Label>;

/// The terms of the inputs and of the output, with `.` for an ellipsis.
struct Equation {
    inputs: Vec<String>,
    output: String,
}

impl Equation {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let text = attrs.get::<String>("equation")?.replace(' ', "").replace("...", ".");
        let (inputs, output) = text.split_once("->").context("the equation has no `->`")?;
        Ok(Self { inputs: inputs.split(',').map(str::to_owned).collect(), output: output.to_owned() })
    }

    /// A label for each axis of each input, and of the output.
    fn labels(&self, ranks: &[usize]) -> Result<(Vec<Labels>, Labels)> {
        ensure!(ranks.len() == self.inputs.len(), "the equation has {} inputs, not {}", self.inputs.len(), ranks.len());
        let spell = |term: &str, elided: usize| -> Labels {
            let axes =
                |c| if c == '.' { (0..elided).rev().map(Label::Elided).collect() } else { vec![Label::Letter(c)] };
            term.chars().flat_map(axes).collect()
        };
        let (mut inputs, mut most_elided) = (Vec::new(), 0);
        for (term, &rank) in self.inputs.iter().zip(ranks) {
            let elided = rank.saturating_sub(term.chars().filter(|&c| c != '.').count());
            inputs.push(spell(term, elided));
            ensure!(spell(term, elided).len() == rank, "the term `{term}` does not suit a tensor of rank {rank}");
            most_elided = most_elided.max(elided);
        }
        let output = spell(&self.output, most_elided);
        let is_valid = |(at, label)| !output[..at].contains(label) && inputs.iter().any(|term| term.contains(label));
        ensure!(output.iter().enumerate().all(is_valid), "a label of `{}` is repeated or in no input", self.output);
        Ok((inputs, output))
    }
}

fn those(labels: &[Label], keep: impl Fn(&Label) -> bool) -> Labels {
    labels.iter().copied().filter(keep).collect()
}

/// Where each of `wanted` stands in `labels`.
fn axes_of(wanted: &[Label], labels: &[Label]) -> Vec<usize> {
    wanted.iter().filter_map(|label| labels.iter().position(|own| own == label)).collect()
}

/// The labels that input `at` must keep: those of the output and of the other input.
fn needed(inputs: &[Labels], at: usize, output: &[Label]) -> Labels {
    let others = inputs.iter().enumerate().filter(|(other, _)| *other != at).flat_map(|(_, labels)| labels);
    others.chain(output).copied().collect()
}

/// The parts that the labels of two operands play in a matrix product.
struct Roles {
    batch: Labels,
    rows: Labels,
    depth: Labels,
    columns: Labels,
}

impl Roles {
    fn new(left: &[Label], right: &[Label], output: &[Label]) -> Self {
        Self {
            batch: those(output, |label| left.contains(label) && right.contains(label)),
            rows: those(left, |label| !right.contains(label)),
            depth: those(left, |label| right.contains(label) && !output.contains(label)),
            columns: those(right, |label| !left.contains(label)),
        }
    }

    fn of_product(&self) -> Labels {
        [&self.batch[..], &self.rows, &self.columns].concat()
    }
}

/// Takes the diagonal of repeated labels, and sums over those that are not `needed`.
fn eval_simplified(x: &Tensor, labels: &[Label], needed: &[Label]) -> Result<(Tensor, Labels)> {
    let (mut view, mut distinct) = (View { offset: 0, axes: Vec::new() }, Labels::new());
    for (&label, (size, stride)) in labels.iter().zip(View::of(x.shape()).axes) {
        if let Some(first) = distinct.iter().position(|&known| known == label) {
            ensure!(view.axes[first].0 == size, "the axes of {x} that share a label differ in size");
            view.axes[first].1 += stride;
        } else {
            view.axes.push((size, stride));
            distinct.push(label);
        }
    }
    let x = view.collect(x, &view.shape())?;
    let summed: Vec<i64> =
        (0..).zip(&distinct).filter_map(|(axis, label)| (!needed.contains(label)).then_some(axis)).collect();
    let x = if summed.is_empty() { x } else { kernels::reduce(Reduction::Sum, &x, &summed, false)? };
    Ok((x, those(&distinct, |label| needed.contains(label))))
}

fn eval_product((x, left): &(Tensor, Labels), (y, right): &(Tensor, Labels), roles: &Roles) -> Result<Tensor> {
    let sizes =
        |x: &Tensor, labels, wanted| axes_of(wanted, labels).iter().map(|&axis| x.shape()[axis]).collect::<Vec<_>>();
    let matrices = |x: &Tensor, labels, sides: [&[Label]; 2]| {
        let mut shape = sizes(x, labels, &roles.batch);
        shape.extend(sides.map(|side| axes_of(side, labels).iter().map(|&axis| x.shape()[axis]).product::<usize>()));
        kernels::transpose(x, &axes_of(&[&roles.batch[..], sides[0], sides[1]].concat(), labels))?.reshaped(&shape)
    };
    let (a, b) = (matrices(x, left, [&roles.rows, &roles.depth])?, matrices(y, right, [&roles.depth, &roles.columns])?);
    let product = kernels::matmul(&a, &b, [false; 2], &Epilogue::default())?;
    let batch = &product.shape()[..roles.batch.len()];
    product.reshaped(&[batch, &sizes(x, left, &roles.rows), &sizes(y, right, &roles.columns)].concat())
}

fn eval(equation: &Equation, inputs: &[Tensor]) -> Result<Tensor> {
    let (terms, output) = equation.labels(&inputs.iter().map(Tensor::rank).collect::<Vec<_>>())?;
    let simplified = (0..inputs.len()).map(|at| eval_simplified(&inputs[at], &terms[at], &needed(&terms, at, &output)));
    let (result, labels) = match &simplified.collect::<Result<Vec<_>>>()?[..] {
        [only] => only.clone(),
        [left, right] => {
            let roles = Roles::new(&left.1, &right.1, &output);
            (eval_product(left, right, &roles)?, roles.of_product())
        }
        _ => bail!("an Einstein sum takes one or two inputs"),
    };
    kernels::transpose(&result, &axes_of(&output, &labels))
}

/// The diagonal of two axes, as the last axis: every `size + 1`th element of the two laid end to end.
fn emit_diagonal(b: &mut Builder, x: Value, pair: [usize; 2]) -> Result<Value> {
    b[x].shape[pair[0]].unify(&b[x].shape[pair[1]])?;
    let (rank, positions) = (b[x].rank(), b.positions_along(x, pair[0])?);
    let places = b.formula([x, positions], |[x, positions]| positions * (x.size_of(&pair[..1]) + 1.0))?;
    let moved = b.transpose(x, &(0..rank).filter(|axis| !pair.contains(axis)).chain(pair).collect::<Vec<_>>())?;
    let groups: Vec<Vec<usize>> = (0..rank - 2).map(|axis| vec![axis]).chain([vec![rank - 2, rank - 1]]).collect();
    let flat = b.merge_axes(moved, &groups)?;
    b.gather(flat, places, rank - 2)
}

fn lower_simplified(b: &mut Builder, mut x: Value, labels: &[Label], needed: &[Label]) -> Result<(Value, Labels)> {
    let mut labels = labels.to_vec();
    let repeated = |labels: &[Label]| {
        (0..labels.len()).find_map(|at| Some([labels[..at].iter().position(|label| *label == labels[at])?, at]))
    };
    while let Some(pair) = repeated(&labels) {
        x = emit_diagonal(b, x, pair)?;
        labels.remove(pair[1]);
        labels[pair[0]..].rotate_left(1);
    }
    let summed = axes_of(&those(&labels, |label| !needed.contains(label)), &labels);
    let x = if summed.is_empty() { x } else { b.with_ints(tfl::Sum::default(), x, summed)? };
    Ok((x, those(&labels, |label| needed.contains(label))))
}

/// `x` as a batch of matrices, and whether they are stored transposed, which spares moving them.
fn emit_matrices(
    b: &mut Builder,
    (x, labels): &(Value, Labels),
    batch: &[Label],
    sides: [&[Label]; 2],
) -> Result<(Value, bool)> {
    let flipped = labels.last().is_some_and(|last| sides[0].contains(last)) && !sides[1].is_empty();
    let [first, second] = if flipped { [sides[1], sides[0]] } else { sides };
    let order = [batch, first, second].concat();
    let moved = b.transpose(*x, &axes_of(&order, labels))?;
    let groups: Vec<Vec<usize>> = batch.chunks(1).chain([first, second]).map(|group| axes_of(group, &order)).collect();
    Ok((b.merge_axes(moved, &groups)?, flipped))
}

fn lower_product(b: &mut Builder, left: &(Value, Labels), right: &(Value, Labels), roles: &Roles) -> Result<Value> {
    // One matrix on the right serves any number of leading axes on the left.
    let keeps_rows = roles.batch.is_empty() && left.1.starts_with(&roles.rows);
    let (leading, rows) = roles.rows.split_at(if keeps_rows { roles.rows.len().saturating_sub(1) } else { 0 });
    let (x, adj_x) = emit_matrices(b, left, &[&roles.batch[..], leading].concat(), [rows, &roles.depth])?;
    let (y, adj_y) = emit_matrices(b, right, &roles.batch, [&roles.depth, &roles.columns])?;
    let product = b.emit(tfl::BatchMatMul { adj_x, adj_y }, [x, y])?;
    if rows.len() == 1 && roles.columns.len() == 1 {
        return Ok(product);
    }
    let axes = (0..roles.batch.len()).map(|axis| (product, axis));
    let axes = axes.chain(axes_of(&roles.rows, &left.1).into_iter().map(|axis| (left.0, axis)));
    let axes = axes.chain(axes_of(&roles.columns, &right.1).into_iter().map(|axis| (right.0, axis)));
    let sizes: Vec<Value> = axes.map(|(of, axis)| b.size_of(of, &[axis])).collect::<Result<_>>()?;
    b.reshape_to(product, &sizes)
}

fn lower(equation: &Equation, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    let (terms, output) = equation.labels(&inputs.iter().map(|&input| b[input].rank()).collect::<Vec<_>>())?;
    let simplified =
        (0..inputs.len()).map(|at| lower_simplified(b, inputs[at], &terms[at], &needed(&terms, at, &output)));
    let (result, labels) = match &simplified.collect::<Result<Vec<_>>>()?[..] {
        [only] => only.clone(),
        [left, right] => {
            // Weights go on the right. Otherwise so does the operand that gives the output its last axis.
            let ends_output = output.last().is_some_and(|last| !right.1.contains(last));
            let swaps = b[right.0].constant.is_none() && (b[left.0].constant.is_some() || ends_output);
            let (left, right) = if swaps { (right, left) } else { (left, right) };
            let roles = Roles::new(&left.1, &right.1, &output);
            (lower_product(b, left, right, &roles)?, roles.of_product())
        }
        _ => bail!("an Einstein sum takes one or two inputs"),
    };
    b.transpose(result, &axes_of(&output, &labels))
}

pub fn ops() -> Vec<TfOp> {
    ["Einsum", "XlaEinsum"].map(|name| TfOp::variadic(name, Equation::read, eval, lower)).into()
}
