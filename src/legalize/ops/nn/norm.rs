//! Biases and normalizations.

use anyhow::{Context, Result, ensure};

use super::Format;
use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Binary, Reduction, binary};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

/// A vector with one value for each channel of `x`, shaped to broadcast with it.
fn eval_per_channel(format: Format, x: &Tensor, vector: &Tensor) -> Result<Tensor> {
    let axis = format.channel_axis(x.rank())?;
    ensure!(vector.shape() == [x.shape()[axis]], "{vector} does not have one value for each channel of {x}");
    vector.reshaped(&[vector.shape(), &vec![1; x.rank() - 1 - axis]].concat())
}

fn lower_per_channel(b: &mut Builder, format: Format, x: Value, vector: Value) -> Result<Value> {
    let axis = format.channel_axis(b[x].rank())?;
    let fits = b[vector].dims().and_then(|[size]| size.unify(&b[x].shape[axis]));
    fits.ok().with_context(|| format!("{} does not have one value for each channel of {}", b[vector].ty, b[x].ty))?;
    b.append_axes(vector, b[x].rank() - 1 - axis)
}

fn bias_add(name: &'static str) -> TfOp {
    TfOp::with(
        name,
        Format::read,
        |&format, [x, bias]| binary(Binary::Add, x, &eval_per_channel(format, x, bias)?),
        |&format, b, [x, bias]| lower_per_channel(b, format, x, bias).and_then(|bias| b.add(x, bias)),
    )
}

struct BatchNorm {
    format: Format,
    epsilon: f64,
    training: bool,
    /// The weight of this batch in the running statistics.
    batch_weight: f64,
}

impl BatchNorm {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self {
            format: Format::read(attrs)?,
            epsilon: attrs.or("epsilon", 1e-4f32)?.into(),
            training: attrs.or("is_training", true)?,
            batch_weight: attrs.or("exponential_avg_factor", 1f32)?.into(),
        })
    }

    fn other_axes(&self, rank: usize) -> Result<Vec<usize>> {
        self.format.order(rank).map(|order| order[..rank - 1].to_vec())
    }

    fn eval(&self, [input, scale, offset, old_mean, old_variance]: &[Tensor; 5]) -> Result<[Tensor; 3]> {
        ensure!(input.dtype().is_float(), "expected floats, found {input}");
        let x = kernels::cast(input, DType::F32)?;
        let spread = |vector: &Tensor| eval_per_channel(self.format, &x, vector);
        let (mut mean, mut variance) = (old_mean.clone(), old_variance.clone());
        let mut running = [mean.clone(), variance.clone()];
        if self.training {
            let axes: Vec<i64> = self.other_axes(x.rank())?.iter().map(|&axis| axis as i64).collect();
            mean = kernels::reduce(Reduction::Mean, &x, &axes, false)?;
            variance = kernels::reduce(
                Reduction::Mean,
                &binary(Binary::SquaredDifference, &x, &spread(&mean)?)?,
                &axes,
                false,
            )?;
            let count = (x.len() / mean.len().max(1)) as f64;
            let unbiased = kernels::map_floats(&variance, &|variance| variance * count / (count - 1.0).max(1.0))?;
            let blend = |old: &Tensor, new: &Tensor| match self.batch_weight {
                1.0 => Ok(new.clone()),
                weight => kernels::zip_floats(old, new, &|old, new| old + (new - old) * weight),
            };
            running = [blend(old_mean, &mean)?, blend(old_variance, &unbiased)?];
        }
        let gain = kernels::zip_floats(scale, &variance, &|scale, variance| scale / (variance + self.epsilon).sqrt())?;
        let scaled = binary(Binary::Mul, &binary(Binary::Sub, &x, &spread(&mean)?)?, &spread(&gain)?)?;
        let [mean, variance] = running;
        Ok([kernels::cast(&binary(Binary::Add, &scaled, &spread(offset)?)?, input.dtype())?, mean, variance])
    }

    fn lower(&self, b: &mut Builder, [input, scale, offset, mean, variance]: [Value; 5]) -> Result<[Value; 3]> {
        for (operand, role) in
            [(input, "input"), (scale, "scale"), (offset, "offset"), (mean, "mean"), (variance, "variance")]
        {
            b.require_floats(operand, role)?;
        }
        let (x, dtype, axes) = (b.cast(input, b[scale].dtype)?, b[input].dtype, self.other_axes(b[input].rank())?);
        let inputs = [x, scale, offset, mean, variance];
        b.formulas(inputs, |[x, scale, offset, mean, variance]| {
            let spread = |vector| Term::then(vector, |b, vector| lower_per_channel(b, self.format, x.value(), vector));
            if !self.training {
                let gain = scale * (variance + self.epsilon).rsqrt();
                return [(x * spread(gain) + spread(offset - mean * gain)).cast(dtype), mean, variance];
            }
            let average = |x| Term::then(x, |b, x| b.with_ints(tfl::Mean::default(), x, axes.iter().copied()));
            let batch_mean = average(x);
            let centred = x - spread(batch_mean);
            let batch_variance = average(centred.square());
            let result = centred * spread(scale * (batch_variance + self.epsilon).rsqrt()) + spread(offset);
            let count = x.size_of(&axes).cast_like(x);
            let unbiased = batch_variance * (count / (count - 1.0).max(1.0));
            let [mean, variance] = [(mean, batch_mean), (variance, unbiased)]
                .map(|(old, new)| if self.batch_weight == 1.0 { new } else { old + (new - old) * self.batch_weight });
            [result.cast(dtype), mean, variance]
        })
    }
}

fn batch_norm(name: &'static str) -> TfOp {
    let outputs = &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"];
    TfOp::with(name, BatchNorm::read, BatchNorm::eval, BatchNorm::lower).outputs(outputs)
}

/// The batch norm of the oldest graphs, which may leave its scale unused.
fn global_batch_norm() -> TfOp {
    fn parts(attrs: &mut Attrs) -> Result<(BatchNorm, bool)> {
        let epsilon = attrs.get::<f32>("variance_epsilon")?.into();
        let norm = BatchNorm { format: Format::ChannelsLast, epsilon, training: false, batch_weight: 1.0 };
        Ok((norm, attrs.get("scale_after_normalization")?))
    }
    TfOp::with(
        "BatchNormWithGlobalNormalization",
        parts,
        |(norm, scales), [x, mean, variance, offset, scale]| {
            let scale = if *scales { scale.clone() } else { kernels::map_floats(scale, &|_| 1.0)? };
            norm.eval(&[x.clone(), scale, offset.clone(), mean.clone(), variance.clone()]).map(|[y, ..]| y)
        },
        |(norm, scales), b, [x, mean, variance, offset, scale]| {
            let scale = if *scales { scale } else { b.full_like(scale, 1.0)? };
            norm.lower(b, [x, scale, offset, mean, variance]).map(|[y, ..]| y)
        },
    )
}

fn local_response(attrs: &mut Attrs) -> Result<(i32, [f32; 3])> {
    let radius = attrs.or("depth_radius", 5)?;
    ensure!(radius >= 0, "`depth_radius` is negative");
    Ok((radius, [attrs.or("bias", 1.0)?, attrs.or("alpha", 1.0)?, attrs.or("beta", 0.5)?]))
}

pub fn ops() -> Vec<TfOp> {
    vec![
        bias_add("BiasAdd"),
        bias_add("BiasAddV1"),
        batch_norm("FusedBatchNorm"),
        batch_norm("FusedBatchNormV2"),
        batch_norm("FusedBatchNormV3"),
        global_batch_norm(),
        TfOp::with(
            "LRN",
            local_response,
            |&(radius, [bias, alpha, beta]), [x]| {
                x.dims::<4>().and_then(|_| kernels::local_response_norm(x, radius as usize, bias, alpha, beta))
            },
            |&(radius, [bias, alpha, beta]), b, [x]| {
                b.emit(tfl::LocalResponseNormalization { radius, bias, alpha, beta }, [x])
            },
        ),
    ]
}
