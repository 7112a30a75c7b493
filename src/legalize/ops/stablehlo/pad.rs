//! Padding that may be negative, and may go between the elements.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Dim, Value, tfl};
use crate::kernels::{self, View};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{Tensor, shape_from};

/// The padding of one axis. Each amount fits an int32.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Margins {
    pub low: i64,
    pub high: i64,
    pub interior: i64,
}

impl Margins {
    pub fn new(low: i64, high: i64, interior: i64) -> Result<Self> {
        let fits = interior >= 0 && [low, high, interior].into_iter().all(|amount| i32::try_from(amount).is_ok());
        ensure!(fits, "padding of {low} before, {high} after and {interior} between is out of range");
        Ok(Self { low, high, interior })
    }

    fn read(attrs: &mut Attrs) -> Result<Vec<Self>> {
        Self::of_lists([
            attrs.get("edge_padding_low")?,
            attrs.get("edge_padding_high")?,
            attrs.get("interior_padding")?,
        ])
    }

    fn of_operands([low, high, interior]: [&Tensor; 3]) -> Result<Vec<Self>> {
        Self::of_lists([low.to_ints()?, high.to_ints()?, interior.to_ints()?])
    }

    fn of_lists([low, high, interior]: [Vec<i64>; 3]) -> Result<Vec<Self>> {
        ensure!(low.len() == high.len() && low.len() == interior.len(), "the lists of padding differ in length");
        (0..low.len()).map(|axis| Self::new(low[axis], high[axis], interior[axis])).collect()
    }

    fn added(self) -> [i64; 2] {
        [self.low.max(0), self.high.max(0)]
    }
}

pub fn eval(x: &Tensor, value: &Tensor, margins: &[Margins]) -> Result<Tensor> {
    ensure!(margins.len() == x.rank(), "the padding does not suit {x}");
    if margins.iter().all(|&own| own == Margins::default()) {
        return Ok(x.clone());
    }
    let spread = || {
        x.shape().iter().zip(margins).map(|(&size, own)| (size as i64 + (size as i64 - 1).max(0) * own.interior, own))
    };
    let whole = shape_from(&spread().map(|(size, own)| size + own.added()[0] + own.added()[1]).collect::<Vec<_>>())?;
    let mut view = View::of(&whole);
    for (axis, own) in margins.iter().enumerate() {
        view.narrow(axis, own.added()[0] as isize, x.shape()[axis], own.interior as isize + 1);
    }
    let padded = kernels::overwrite(&kernels::broadcast_to(value, &whole)?, &view, x)?;
    let (begin, sizes): (Vec<i64>, Vec<i64>) =
        spread().map(|(size, own)| ((-own.low).max(0), size + own.low + own.high)).unzip();
    shape_from(&sizes).and_then(|_| kernels::slice(&padded, &begin, &sizes))
}

fn pad_edges(b: &mut Builder, x: Value, value: Value, edges: &[[i64; 2]]) -> Result<Value> {
    let amounts = b.int_array(&[edges.len(), 2], edges.as_flattened().iter().copied())?;
    match b[value].number() {
        _ if edges.iter().all(|&pair| pair == [0, 0]) => Ok(x),
        Some(0.0) => b.emit(tfl::Pad {}, [x, amounts]),
        _ => b.emit(tfl::PadV2 {}, [x, amounts, value]),
    }
}

pub fn lower(b: &mut Builder, mut x: Value, value: Value, margins: &[Margins]) -> Result<Value> {
    let (rank, mut margins) = (b[x].rank(), margins.to_vec());
    ensure!(margins.len() == rank, "the padding does not suit {}", b[x].ty);
    for (axis, own) in margins.iter_mut().enumerate() {
        if own.interior == 0 || b[x].shape[axis] == Dim::Known(0) {
            continue;
        }
        // Each element gets its gap after it, and the last gap counts toward the edge.
        let edges: Vec<_> = (0..=rank).map(|at| [0, if at == axis + 1 { own.interior } else { 0 }]).collect();
        let groups: Vec<Vec<usize>> =
            (0..rank).map(|at| (at + usize::from(at > axis)..=at + usize::from(at >= axis)).collect()).collect();
        let column = b.expand_dims(x, axis as i64 + 1)?;
        let spaced = pad_edges(b, column, value, &edges)?;
        x = b.merge_axes(spaced, &groups)?;
        own.high -= own.interior;
    }
    let padded = pad_edges(b, x, value, &margins.iter().map(|own| own.added()).collect::<Vec<_>>())?;
    if margins.iter().all(|own| own.low >= 0 && own.high >= 0) {
        return Ok(padded);
    }
    let (begin, shape) = (b.ints(margins.iter().map(|own| (-own.low).max(0)))?, b.shape_of(padded)?);
    let sizes = b.with_ints(tfl::Add::default(), shape, margins.iter().map(|own| own.low.min(0) + own.high.min(0)))?;
    b.emit(tfl::Slice {}, [padded, begin, sizes])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "stablehlo.pad",
            Margins::read,
            |margins, [x, value]| eval(x, value, margins),
            |margins, b, [x, value]| lower(b, x, value, margins),
        ),
        TfOp::plain(
            "stablehlo.dynamic_pad",
            |[x, value, low, high, interior]| eval(x, value, &Margins::of_operands([low, high, interior])?),
            |b, [x, value, low, high, interior]| {
                let [low, high, interior] =
                    [low, high, interior].map(|it| b.required_constant(it, "amount of padding"));
                lower(b, x, value, &Margins::of_operands([&low?, &high?, &interior?])?)
            },
        ),
    ]
}
