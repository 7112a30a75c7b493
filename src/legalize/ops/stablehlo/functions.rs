//! Batch normalization, Fourier transforms and the greatest elements.

use anyhow::{Context, Result, ensure};

use super::broadcasts::aligned;
use super::{Borrowed, lower_as};
use crate::ir::{Builder, Value, Values};
use crate::kernels::{self, Binary, Unary, binary};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

struct BatchNorm {
    epsilon: f64,
    axis: usize,
}

impl BatchNorm {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self { epsilon: attrs.get::<f32>("epsilon")?.into(), axis: attrs.get("feature_index")? })
    }

    fn eval(&self, [x, scale, offset, mean, variance]: &[Tensor; 5]) -> Result<Tensor> {
        let mut shape = vec![1; x.rank()];
        *shape.get_mut(self.axis).context("the axis is out of range")? = scale.len();
        let variance = binary(Binary::Add, variance, &kernels::number(x.dtype(), self.epsilon)?)?;
        let deviation = kernels::unary(Unary::Sqrt, &variance)?;
        let steps = [(Binary::Sub, mean), (Binary::Div, &deviation), (Binary::Mul, scale), (Binary::Add, offset)];
        steps.into_iter().try_fold(x.clone(), |x, (op, vector)| binary(op, &x, &vector.reshaped(&shape)?))
    }

    fn lower(&self, b: &mut Builder, [x, scale, offset, mean, variance]: [Value; 5]) -> Result<Value> {
        let factor = b.formula([variance, scale], |[variance, scale]| (variance + self.epsilon).rsqrt() * scale)?;
        let [mean, factor, offset] = [mean, factor, offset].map(|vector| aligned(b, vector, &[self.axis], b[x].rank()));
        b.formula([x, mean?, factor?, offset?], |[x, mean, factor, offset]| (x - mean) * factor + offset)
    }
}

#[derive(Clone, Copy)]
enum Transform {
    Forward,
    Inverse,
    OfReals,
    ToReals,
}

struct Fourier {
    transform: Transform,
    /// Of the last axes.
    lengths: Vec<usize>,
}

impl Fourier {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let transforms = [Transform::Forward, Transform::Inverse, Transform::OfReals, Transform::ToReals];
        let transform =
            *transforms.get(attrs.get::<usize>("fft_type")?).context("the kind of transform is not known")?;
        let lengths: Vec<usize> = attrs.get("fft_length")?;
        ensure!((1..=3).contains(&lengths.len()), "a transform must have one, two or three axes");
        Ok(Self { transform, lengths })
    }

    /// TensorFlow's name for its op of one axis, made that of the op for as many as this has.
    fn widened(&self, name: &str) -> String {
        if self.lengths.len() == 1 { name.into() } else { format!("{name}{}D", self.lengths.len()) }
    }

    fn eval(&self, [x]: &[Tensor; 1]) -> Result<Tensor> {
        let complex = |inverse: bool| {
            let axes = 1..=self.lengths.len() as i64;
            kernels::cast(
                &axes.into_iter().try_fold(x.clone(), |z, back| kernels::fourier(&z, -back, inverse))?,
                x.dtype(),
            )
        };
        match self.transform {
            Transform::Forward => complex(false),
            Transform::Inverse => complex(true),
            Transform::OfReals => kernels::real_fourier(x, &self.lengths),
            Transform::ToReals => {
                let lengths = Tensor::vector(self.lengths.iter().map(|&length| length as i64).collect());
                Borrowed::new(&self.widened("IRFFT"), &[])?.eval(&[x.clone(), lengths])
            }
        }
    }

    fn lower(&self, b: &mut Builder, [x]: [Value; 1]) -> Result<Value> {
        let lengths = b.ints(self.lengths.iter().copied())?;
        match self.transform {
            Transform::Forward => lower_as(&self.widened("FFT"), b, &[x]),
            Transform::Inverse => lower_as(&self.widened("IFFT"), b, &[x]),
            Transform::OfReals => lower_as(&self.widened("RFFT"), b, &[x, lengths]),
            Transform::ToReals => lower_as(&self.widened("IRFFT"), b, &[x, lengths]),
        }
    }
}

fn read_count(attrs: &mut Attrs) -> Result<i64> {
    ensure!(attrs.or("largest", 1i64)? == 1, "`mhlo.topk` must pick the largest elements");
    attrs.get("k")
}

fn lower_top_k(b: &mut Builder, x: Value, count: Value) -> Result<Values> {
    let count = b.cast(count, DType::I32)?;
    Borrowed::new("TopKV2", &[])?.0.lower(b, &[x, count])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("stablehlo.batch_norm_inference", BatchNorm::read, BatchNorm::eval, BatchNorm::lower),
        TfOp::with("stablehlo.fft", Fourier::read, Fourier::eval, Fourier::lower),
        TfOp::with(
            "stablehlo.custom_call @mhlo.topk",
            read_count,
            |&count, [x]| kernels::top_k(x, count),
            |&count, b, [x]| b.int(count).and_then(|count| lower_top_k(b, x, count)),
        ),
        TfOp::plain(
            "stablehlo.custom_call @stablehlo.dynamic_top_k",
            |[x, count]| kernels::top_k(x, count.to_int()?),
            |b, [x, count]| lower_top_k(b, x, count),
        ),
    ]
}
