//! Random ops. A converted model draws from the same distribution, but need not draw the same numbers.
//!
//! The stateless ones are left unsupported: their numbers follow from their inputs, and no builtin gives those.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Effect, Value, tfl};
use crate::kernels;
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

/// A truncated normal number is within this of 0.
const TRUNCATION: f64 = 2.0;

#[derive(Clone, Copy)]
struct Random {
    seed: i64,
    seed2: i64,
    dtype: DType,
}

impl Random {
    fn read(attrs: &mut Attrs, dtype_name: &'static str, default: DType) -> Result<Self> {
        Ok(Self { seed: attrs.or("seed", 0)?, seed2: attrs.or("seed2", 0)?, dtype: attrs.or(dtype_name, default)? })
    }

    fn read_dtype(attrs: &mut Attrs) -> Result<Self> {
        Self::read(attrs, "dtype", DType::F32)
    }

    fn uniform(&self, b: &mut Builder, shape: Value) -> Result<Value> {
        b.emit(tfl::RandomUniform { seed: self.seed, seed2: self.seed2 }, [shape])
    }

    fn normal(&self, b: &mut Builder, shape: Value) -> Result<Value> {
        b.emit(tfl::RandomStandardNormal { seed: self.seed, seed2: self.seed2 }, [shape])
    }

    /// Several draws of one shape, from one stream.
    fn draws(&self, b: &mut Builder, shape: Value, count: i32, draw: Draw) -> Result<Vec<Value>> {
        let sizes = [b.ints([count])?, b.as_int32(shape)?];
        let shape = b.concat(&sizes, 0)?;
        let all = draw(self, b, shape)?;
        Ok(b.emit_all(tfl::Unpack { count, axis: 0 }, [all])?.to_vec())
    }

    fn lower_uniform(&self, b: &mut Builder, [shape]: [Value; 1]) -> Result<Value> {
        let x = self.uniform(b, shape)?;
        // A narrow type would round some numbers up to 1.
        b.formula([x], |[x]| match self.dtype.epsilon().filter(|&step| step > f32::EPSILON.into()) {
            Some(step) => ((x / step).floor() * step).cast(self.dtype),
            None => x.cast(self.dtype),
        })
    }

    /// Takes the first of several draws that is near enough. All of them miss twice in 10^11 times.
    fn lower_truncated(&self, b: &mut Builder, [shape]: [Value; 1]) -> Result<Value> {
        let draws = self.draws(b, shape, 8, Self::normal)?;
        let kept = draws[1..].iter().try_fold(draws[0], |kept, &next| {
            b.formula([kept, next], |[kept, next]| kept.unless(kept.abs().greater(TRUNCATION), next))
        })?;
        b.formula([kept], |[kept]| kept.clamp(-TRUNCATION, TRUNCATION).cast(self.dtype))
    }

    /// Three draws of 21 bits make one of 63, whose remainder is taken as TensorFlow's is.
    fn lower_integers(&self, b: &mut Builder, [shape, low, high]: [Value; 3]) -> Result<Value> {
        const BASE: f64 = (1 << 21) as f64;
        let draws = self.draws(b, shape, 3, Self::uniform)?;
        b.formula([draws[0], draws[1], draws[2], low, high], |[first, second, third, low, high]| {
            let [first, second, third] = [first, second, third].map(|draw| (draw * BASE).cast(DType::I64));
            let (start, end) = (low.cast(DType::I64), high.cast(DType::I64));
            (((first * BASE + second) * BASE + third).floor_mod(end - start) + start).cast_like(low)
        })
    }

    fn lower_shuffle(&self, b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
        if b[x].rank() == 0 {
            return Ok(x);
        }
        let count = b.size_of(x, &[0])?;
        let operands = [self.uniform(b, count)?, b.reshape(count, &[])?];
        let order = b.emit_all(tfl::TopKV2 {}, operands)?[1];
        b.emit(tfl::Gather::default(), [x, order])
    }
}

type Draw = fn(&Random, &mut Builder, Value) -> Result<Value>;

fn eval_integers(_: &Random, [shape, low, high]: &[Tensor; 3]) -> Result<Tensor> {
    let (shape, start, end) = (shape.to_shape()?, low.to_int()?, high.to_int()?);
    ensure!(start < end, "the range from {start} to {end} is empty");
    let draws = kernels::random_uniform(DType::F64, &shape)?.to_floats()?;
    let number = |draw: f64| start.wrapping_add((draw * end.abs_diff(start) as f64) as u64 as i64).min(end - 1);
    kernels::from_ints(low.dtype(), &shape, draws.into_iter().map(number).collect())
}

fn eval_shuffle(_: &Random, [x]: &[Tensor; 1]) -> Result<Tensor> {
    let Some(&count) = x.shape().first() else { return Ok(x.clone()) };
    let [_, order] = kernels::top_k(&kernels::random_uniform(DType::F64, &[count])?, count as i64)?;
    kernels::gather(x, &order, 0, 0)
}

pub fn ops() -> Vec<TfOp> {
    let ops = [
        TfOp::with(
            "RandomUniform",
            Random::read_dtype,
            |op, [shape]| kernels::random_uniform(op.dtype, &shape.to_shape()?),
            Random::lower_uniform,
        ),
        TfOp::with(
            "RandomStandardNormal",
            Random::read_dtype,
            |op, [shape]| kernels::random_normal(op.dtype, &shape.to_shape()?, f64::INFINITY),
            |op, b, [shape]| op.normal(b, shape).and_then(|x| b.cast(x, op.dtype)),
        ),
        TfOp::with(
            "TruncatedNormal",
            Random::read_dtype,
            |op, [shape]| kernels::random_normal(op.dtype, &shape.to_shape()?, TRUNCATION),
            Random::lower_truncated,
        ),
        TfOp::with("RandomUniformInt", Random::read_dtype, eval_integers, Random::lower_integers),
        TfOp::with("RandomShuffle", Random::read_dtype, eval_shuffle, Random::lower_shuffle),
        TfOp::with(
            "Multinomial",
            |attrs| Random::read(attrs, "output_dtype", DType::I64),
            |op, [logits, count]| kernels::cast(&kernels::random_classes(logits, count.to_int()?)?, op.dtype),
            |&Random { seed, seed2, dtype }, b, inputs| {
                b.emit(tfl::Multinomial { seed, seed2, dtype: DType::I64 }, inputs)
                    .and_then(|classes| b.cast(classes, dtype))
            },
        ),
    ];
    ops.into_iter().map(|op| op.effect(Effect::Varies)).collect()
}
