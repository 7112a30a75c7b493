//! Runs an operator on another dtype that carries its data exactly.

use anyhow::Result;

use super::emit_changed;
use super::floats::only_moves;
use super::search::Misfit;
use crate::ir::{Builder, Dim, Op, Value, Values, tfl};
use crate::runtimes::Objection;
use crate::tensor::DType::{self, *};

type Conversion = fn(&mut Builder, Value, DType) -> Result<Value>;

pub fn on_another_dtype(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let &Misfit { target, op, inputs, results, objection: Objection::DType(dtype) } = misfit else { return Ok(None) };
    let has_kernel = |&carrier: &DType| target.takes(op, carrier);
    let by_value = [I32, I64, F32].into_iter().filter(has_kernel).find(|&carrier| match (dtype, carrier) {
        (I64, I32) => divides_sizes(b, op, inputs),
        (F16 | BF16, F32) => true,
        (I8 | I16 | U8 | U16 | Bool, F32) => only_moves(op) || matches!(op, Op::MaxPool2D(_)),
        _ => dtype.integer_range().zip(carrier.integer_range()).is_some_and(|(a, b)| b.0 <= a.0 && a.1 <= b.1),
    });
    let by_bits = match dtype.width() {
        _ if !ignores_meaning(op, dtype) => None,
        8 if dtype != I64 => Some(I64),
        4 if matches!(dtype, I32 | U32) => [I32, F32].into_iter().find(has_kernel).filter(|_| only_moves(op)),
        _ => None,
    };
    let (carrier, convert): (DType, Conversion) = match (by_value, by_bits) {
        (Some(carrier), _) => (carrier, Builder::cast),
        (None, Some(carrier)) => (carrier, Builder::bitcast),
        _ if dtype == Str => return by_positions(b, op, inputs),
        _ => return Ok(None),
    };
    let outputs = emit_changed(b, op, inputs, &mut |b, _, input| convert(b, input, carrier))?;
    outputs
        .into_iter()
        .zip(results)
        .map(|(output, wanted)| convert(b, output, wanted.dtype))
        .collect::<Result<_>>()
        .map(Some)
}

/// Whether this is a division of numbers that follow from shapes, which fit an int32.
fn divides_sizes(b: &Builder, op: &Op, inputs: &[Value]) -> bool {
    let is_size = |element: &Option<Dim>| element.as_ref().is_some_and(Dim::is_like_a_size);
    matches!(op, Op::Div(_) | Op::FloorDiv(_))
        && inputs.iter().all(|&input| b[input].elements().is_ok_and(|elements| elements.iter().all(is_size)))
}

/// Whether the bits of the result are the same if the data is read as signed integers.
fn ignores_meaning(op: &Op, dtype: DType) -> bool {
    let wraps =
        matches!(op, Op::Add(_) | Op::Sub(_) | Op::Mul(_) | Op::AddN(_) | Op::Sum(_) | Op::Equal(_) | Op::NotEqual(_));
    only_moves(op) || dtype.is_integer() && (wraps || matches!(op, Op::BitwiseXor(_)))
}

/// Moves the positions of the elements of the only data operand, then gathers the elements.
pub fn by_positions(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Values>> {
    let adds_zeros = matches!(op, Op::Pad(_) | Op::SpaceToBatchNd(_) | Op::MatrixDiag(_) | Op::ZerosLike(_));
    let data: Vec<Value> = (0..inputs.len()).filter(|&at| op.spec().is_data(at)).map(|at| inputs[at]).collect();
    let (&[x], true) = (&data[..], only_moves(op) && !adds_zeros) else { return Ok(None) };
    let (flat, shape) = (b.reshape(x, &[-1])?, b.shape_of(x)?);
    let positions = b.positions_along(flat, 0)?;
    let moved = emit_changed(b, op, inputs, &mut |b, _, _| b.reshape_to(positions, &[shape]))?;
    moved.into_iter().map(|picks| b.emit(tfl::Gather::default(), [flat, picks])).collect::<Result<_>>().map(Some)
}
