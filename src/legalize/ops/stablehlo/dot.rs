//! General matrix products, as Einstein sums.

use anyhow::{Result, ensure};
use prost::Message;

use super::{Borrowed, text};
use crate::import::Attr;
use crate::kernels::{self, axis_mask};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::DType;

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

/// The operands are first cast to the dtype, if there is one.
type Product = (Axes, Option<DType>);

fn product(name: &'static str, read: fn(&mut Attrs) -> Result<Product>) -> TfOp {
    TfOp::with(
        name,
        read,
        |(axes, dtype), [x, y]| {
            let dtype = dtype.unwrap_or(x.dtype());
            axes.einsum([x.rank(), y.rank()])?.eval(&[kernels::cast(x, dtype)?, kernels::cast(y, dtype)?])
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
        product("stablehlo.dot_general", |attrs| Ok((Axes::read(attrs)?, None))),
        product("XlaDot", read_encoded).ignoring(&["precision_config"]),
        product("XlaDotV2", read_encoded).ignoring(&["precision_config"]),
    ]
}
