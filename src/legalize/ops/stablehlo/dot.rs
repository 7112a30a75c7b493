//! General matrix products.

use anyhow::{Result, ensure};
use prost::Message;

use super::{Borrowed, result_dtype, text};
use crate::import::Attr;
use crate::kernels::{self, Epilogue, axis_mask, permutation};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

/// XLA's `DotDimensionNumbers`.
#[derive(Message)]
struct Axes {
    #[prost(int64, repeated, tag = "1")]
    left_summed: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    right_summed: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    left_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    right_batch: Vec<i64>,
}

impl Axes {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self {
            left_summed: attrs.get("lhs_contracting_dimensions")?,
            right_summed: attrs.get("rhs_contracting_dimensions")?,
            left_batch: attrs.get("lhs_batching_dimensions")?,
            right_batch: attrs.get("rhs_batching_dimensions")?,
        })
    }

    /// The result has the batch axes, then the left operand's other axes, then the right one's.
    fn eval(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let others = |x: &Tensor, batch: &[i64], summed: &[i64]| -> Vec<i64> {
            (0..x.rank() as i64).filter(|axis| !batch.contains(axis) && !summed.contains(axis)).collect()
        };
        let rows = others(x, &self.left_batch, &self.left_summed);
        let columns = others(y, &self.right_batch, &self.right_summed);
        let (left, [batch, rows, depth]) = in_groups(x, [&self.left_batch, &rows, &self.left_summed])?;
        let (right, [own_batch, own_depth, columns]) = in_groups(y, [&self.right_batch, &self.right_summed, &columns])?;
        ensure!(batch == own_batch && depth == own_depth, "the batch or contracted axes of {x} and {y} differ");
        kernels::matmul(&left, &right, [false; 2], &Epilogue::default())?.reshaped(&[batch, rows, columns].concat())
    }

    fn einsum(&self, ranks: [usize; 2]) -> Result<Borrowed> {
        let shared =
            [[&self.left_batch[..], &self.left_summed].concat(), [&self.right_batch[..], &self.right_summed].concat()];
        let are_paired = self.left_batch.len() == self.right_batch.len() && shared[0].len() == shared[1].len();
        ensure!(are_paired, "the two operands have different numbers of batch or contracted axes");
        let letter = |number: usize| char::from(b'A' + number as u8);
        let (mut output, mut next): (String, _) =
            ((0..self.left_batch.len().min(ranks[0])).map(letter).collect(), shared[0].len());
        let mut terms = [String::new(), String::new()];
        for ((term, shared), rank) in terms.iter_mut().zip(&shared).zip(ranks) {
            let named = axis_mask(shared, rank)?.into_iter().filter(|&is_named| is_named).count();
            ensure!(named == shared.len() && shared.iter().all(|&axis| axis >= 0), "{shared:?} are not distinct axes");
            for axis in 0..rank as i64 {
                term.push(letter(shared.iter().position(|&own| own == axis).unwrap_or_else(|| {
                    output.push(letter(next));
                    next += 1;
                    next - 1
                })));
            }
        }
        Borrowed::new("Einsum", &[("equation", text(format!("{},{}->{output}", terms[0], terms[1])))])
    }
}

/// `x` with each group of its axes merged into one, and the sizes in each group.
fn in_groups(x: &Tensor, groups: [&[i64]; 3]) -> Result<(Tensor, [Vec<usize>; 3])> {
    let moved = kernels::transpose(x, &permutation(&groups.concat(), x.rank())?)?;
    let mut sizes = moved.shape().iter().copied();
    let sizes = groups.map(|axes| sizes.by_ref().take(axes.len()).collect::<Vec<_>>());
    Ok((moved.reshaped(&sizes.each_ref().map(|group| group.iter().product()))?, sizes))
}

/// The operands are first cast to the dtype, if there is one.
type Product = (Axes, Option<DType>);

fn product(name: &'static str, read: fn(&mut Attrs) -> Result<Product>) -> TfOp {
    TfOp::with(
        name,
        read,
        |(axes, dtype), [x, y]| {
            let dtype = dtype.unwrap_or(x.dtype());
            axes.eval(&kernels::cast(x, dtype)?, &kernels::cast(y, dtype)?)
        },
        |(axes, dtype), b, [x, y]| {
            let dtype = dtype.unwrap_or(b[x].dtype);
            let operands = [b.cast(x, dtype)?, b.cast(y, dtype)?];
            axes.einsum([b[x].rank(), b[y].rank()])?.lower(b, &operands)
        },
    )
}

fn read_encoded(attrs: &mut Attrs) -> Result<Product> {
    let Attr::Text(encoded) = attrs.get("dimension_numbers")? else { anyhow::bail!("`dimension_numbers` is not text") };
    Ok((Axes::decode(encoded)?, attrs.optional("preferred_element_type")?))
}

pub fn ops() -> Vec<TfOp> {
    vec![
        product("stablehlo.dot_general", |attrs| Ok((Axes::read(attrs)?, Some(result_dtype(attrs)?)))),
        product("XlaDot", read_encoded).ignoring(&["precision_config"]),
        product("XlaDotV2", read_encoded).ignoring(&["precision_config"]),
    ]
}
