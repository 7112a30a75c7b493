//! Builds an operator from others, for integer and complex types.

use anyhow::Result;

use super::one;
use super::search::Misfit;
use crate::ir::{Builder, Op, Term, Value, Values, tfl};
use crate::kernels::Combine;
use crate::runtimes::Objection;
use crate::tensor::DType::*;

pub fn from_other_operators(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let &Misfit { op, inputs, objection: Objection::DType(dtype), .. } = misfit else { return Ok(None) };
    let result = match (op, inputs) {
        _ if !dtype.is_integer() && dtype != C64 => None,
        (Op::Unpack(unpack), &[x]) => {
            let axis = crate::tensor::axis_index(unpack.axis.into(), b[x].rank())?;
            let operands = [b.int(axis as i64)?, x];
            let parts = b.emit_all(tfl::Split { count: unpack.count }, operands)?;
            return parts.into_iter().map(|part| b.squeeze(part, &[axis])).collect::<Result<_>>().map(Some);
        }
        (Op::Square(_), &[x]) => Some(b.mul(x, x)?),
        (Op::SquaredDifference(_), &[x, y]) if dtype != C64 => Some(b.formula([x, y], |[x, y]| (x - y).square())?),
        (Op::AddN(_), [first, rest @ ..]) => Some(rest.iter().try_fold(*first, |sum, &next| b.add(sum, next))?),
        _ if dtype == C64 => on_complexes(b, op, inputs)?,
        _ if dtype == U64 => None,
        _ => on_integers(b, op, inputs)?,
    };
    Ok(result.map(one))
}

fn on_integers(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    Ok(Some(match (op, inputs) {
        (Op::Round(_), &[x]) => x,
        (Op::Abs(_), &[x]) if b[x].dtype.integer_range().is_some_and(|range| range.0 == 0) => x,
        (Op::Abs(_), &[x]) => b.formula([x], |[x]| x.max(-x))?,
        (Op::Relu(_), &[x]) => b.formula([x], |[x]| x.max(0.0))?,
        (Op::Relu6(_), &[x]) => b.formula([x], |[x]| x.clamp(0.0, 6.0))?,
        (Op::Relu0To1(_), &[x]) => b.formula([x], |[x]| x.clamp(0.0, 1.0))?,
        (Op::Sign(_) | Op::ReluN1To1(_), &[x]) if b[x].dtype.integer_range().is_some_and(|range| range.0 < 0) => {
            b.formula([x], |[x]| x.clamp(-1.0, 1.0))?
        }
        (Op::Sign(_) | Op::ReluN1To1(_), &[x]) => b.formula([x], |[x]| x.min(1.0))?,
        // These two rest on a sign, and on sums that do not wrap.
        (Op::FloorDiv(_) | Op::Div(_), &[x, _]) if b[x].dtype != I64 => return Ok(None),
        (Op::FloorDiv(_), &[x, y]) => b.formula([x, y], |[x, y]| floor_quotient(x, y))?,
        (Op::Div(_), &[x, y]) => b.formula([x, y], |[x, y]| {
            let was_rounded_down = x.floor_mod(y).differs_from(0.0) & x.less(0.0).differs_from(y.less(0.0));
            floor_quotient(x, y) + was_rounded_down.cast_like(x)
        })?,
        (Op::BitwiseXor(_), &[x, y]) => {
            let halves = [b.bitcast(x, I32)?, b.bitcast(y, I32)?];
            let result = b.emit(op.clone(), halves)?;
            b.bitcast(result, b[x].dtype)?
        }
        (Op::ArgMax(tfl::ArgMax { output_type }) | Op::ArgMin(tfl::ArgMin { output_type }), &[x, axis]) => {
            let extreme = match op {
                Op::ArgMax(_) => b.emit(tfl::ReduceMax { keep_dims: true }, [x, axis])?,
                _ => b.emit(tfl::ReduceMin { keep_dims: true }, [x, axis])?,
            };
            let is_extreme = b.emit(tfl::Equal {}, [x, extreme])?;
            b.emit(tfl::ArgMax { output_type: *output_type }, [is_extreme, axis])?
        }
        (Op::BatchMatMul(product), &[x, y]) => {
            // The products lie along the axes rows, depth and columns.
            let x = if product.adj_x { b.transpose_matrices(x)? } else { x };
            let y = if product.adj_y { b.transpose_matrices(y)? } else { y };
            b.formula([x, y], |[x, y]| (x.expand_dims(-1) * y.expand_dims(-3)).with_ints(tfl::Sum::default(), &[-2]))?
        }
        (Op::FullyConnected(layer), &[x, weights, ref bias @ ..]) if layer.keep_num_dims || b[x].rank() == 2 => {
            let sums =
                b.formula([x, weights], |[x, w]| (x.expand_dims(-2) * w).with_ints(tfl::Sum::default(), &[-1]))?;
            match bias.first().filter(|&&bias| bias != Value::ABSENT) {
                Some(&bias) => b.add(sums, bias)?,
                None => sums,
            }
        }
        (Op::UnsortedSegmentSum(_), &[data, ids, count]) => segment_sums(b, data, ids, count)?,
        (Op::UnsortedSegmentProd(_), _) => segments(b, inputs, Combine::Mul, tfl::ReduceProd::default().into())?,
        (Op::UnsortedSegmentMax(_), _) => segments(b, inputs, Combine::Max, tfl::ReduceMax::default().into())?,
        (Op::UnsortedSegmentMin(_), _) => segments(b, inputs, Combine::Min, tfl::ReduceMin::default().into())?,
        _ => return Ok(None),
    }))
}

/// Long division with float32 estimates. Each is a little too small, so that nothing overflows, and settles 19 bits.
fn floor_quotient<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let divisor = y.cast(F32);
    let larger = divisor * (1.0 + 0.5f64.powi(20));
    let estimate = |rest: Term<'a>| (rest.cast(F32) / larger).cast_like(x);
    let quotient = (0..2).fold(estimate(x), |quotient, _| quotient + estimate(x - quotient * y));
    let rest = x - quotient * y;
    quotient + ((rest.cast(F32) - rest.floor_mod(y).cast(F32)) / divisor).round().cast_like(x)
}

/// Slices with a negative id go to an extra segment in front, which is then cut off.
fn segment_sums(b: &mut Builder, data: Value, ids: Value, count: Value) -> Result<Value> {
    let [places, rows] =
        b.formulas([ids, count], |[ids, count]| [(ids.max(-1.0) + 1.0).expand_dims(-1), count.reshape(&[1]) + 1.0])?;
    let inner: Vec<Value> =
        (b[ids].rank()..b[data].rank()).map(|axis| b.size_of(data, &[axis])).collect::<Result<_>>()?;
    let shape = b.concat(&[&[rows], &inner[..]].concat(), 0)?;
    let sums = b.emit(tfl::ScatterNd {}, [places, data, shape])?;
    b.narrow(sums, 0, 1, -1)
}

/// Sets each slice beside every segment, masks those that it is not in, and reduces.
fn segments(b: &mut Builder, inputs: &[Value], how: Combine, reduction: Op) -> Result<Value> {
    let (data, ids, labelled) = (inputs[0], inputs[1], b[inputs[1]].rank());
    let operands = [ids, inputs[2], b.int(1)?, b.int(0)?];
    let members = b.emit(tfl::OneHot { axis: -1 }, operands)?;
    let members = b.with_number(tfl::Equal {}, members, 1.0)?;
    let members = b.append_axes(members, b[data].rank() - labelled)?;
    let (data, start) = (b.expand_dims(data, labelled as i64)?, b.constant(how.start(b[data].dtype)?));
    let masked = b.select(members, data, start)?;
    if labelled == 0 { Ok(masked) } else { b.with_ints(reduction, masked, 0..labelled) }
}

fn on_complexes(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    fn parts(z: Term) -> (Term, Term) {
        (z.apply(tfl::Real {}), z.apply(tfl::Imag {}))
    }
    let [re, im] = match (op, inputs) {
        (Op::Neg(_) | Op::Add(_) | Op::Sub(_), _) => {
            let pairs = super::emit_changed(b, op, inputs, &mut |b, _, z| b.bitcast(z, F32))?[0];
            return b.bitcast(pairs, C64).map(Some);
        }
        (Op::Sum(_) | Op::Mean(_), &[z, axes]) => b.formulas([z, axes], |[z, axes]| {
            [parts(z).0.combine(op.clone(), axes), parts(z).1.combine(op.clone(), axes)]
        })?,
        (Op::Equal(_) | Op::NotEqual(_), &[x, y]) => {
            let result = b.formula([x, y], |[x, y]| {
                let equal = parts(x).0.equals(parts(y).0) & parts(x).1.equals(parts(y).1);
                if matches!(op, Op::Equal(_)) { equal } else { !equal }
            });
            return result.map(Some);
        }
        (Op::Div(_), &[x, y]) => b.formulas([x, y], |[x, y]| {
            let ((a, b), (c, d), size) = (parts(x), parts(y), y.apply(tfl::ComplexAbs {}));
            let (c, d) = (c / size, d / size);
            [(a * c + b * d) / size, (b * c - a * d) / size]
        })?,
        (Op::Exp(_), &[z]) => b.formulas([z], |[z]| {
            let (size, angle) = (parts(z).0.exp(), parts(z).1);
            [size * angle.cos(), size * angle.sin()]
        })?,
        _ => return Ok(None),
    };
    b.complex(re, im).map(Some)
}
