//! Activations, softmax and the losses built on it.

use anyhow::{Result, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Binary, Comparison, Reduction, Unary, binary};
use crate::legalize::TfOp;
use crate::legalize::ops::math::log1p_near_zero;
use crate::tensor::Tensor;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;

/// The exponential is never above 1, so nothing overflows.
fn softplus(x: Term) -> Term {
    x.relu() + log1p_near_zero((-x.abs()).exp())
}

/// The loss of each row, and its gradient.
fn eval_cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<[Tensor; 2]> {
    let shape = kernels::broadcast_shapes(logits.shape(), labels.shape())?;
    let logits = kernels::broadcast_to(logits, &shape)?;
    logits.dims::<2>()?;
    let surprise = kernels::zip_floats(labels, &kernels::softmax(&logits, 1.0, true)?, &|label, log| -label * log)?;
    let gradient = binary(Binary::Sub, &kernels::softmax(&logits, 1.0, false)?, labels)?;
    Ok([kernels::reduce(Reduction::Sum, &surprise, &[1], false)?, gradient])
}

fn lower_cross_entropy(b: &mut Builder, inputs: [Value; 2]) -> Result<[Value; 2]> {
    let outputs = b.formulas(inputs, |[logits, labels]| {
        let loss = -(labels * logits.apply(tfl::LogSoftmax {})).with_ints(tfl::Sum::default(), &[1]);
        [loss, logits.apply(tfl::Softmax { beta: 1.0 }) - labels]
    })?;
    let [_, classes] = b[outputs[1]].dims()?;
    b[inputs[0]].shape.last().map_or(Ok(()), |own| own.unify(classes).map(drop)).map(|()| outputs)
}

fn eval_sparse_cross_entropy([logits, labels]: &[Tensor; 2]) -> Result<[Tensor; 2]> {
    let [rows, classes] = logits.dims()?;
    ensure!(labels.shape() == [rows], "{labels} does not have one label for each row of {logits}");
    let loss = kernels::unary(Unary::Neg, &kernels::gather(&kernels::softmax(logits, 1.0, true)?, labels, 1, 1)?)?;
    let all = kernels::from_ints(labels.dtype(), &[classes], (0..classes as i64).collect())?;
    let chosen = kernels::compare(Comparison::Equal, &labels.reshaped(&[rows, 1])?, &all)?;
    Ok([loss, binary(Binary::Sub, &kernels::softmax(logits, 1.0, false)?, &kernels::cast(&chosen, logits.dtype())?)?])
}

fn lower_sparse_cross_entropy(b: &mut Builder, [logits, labels]: [Value; 2]) -> Result<[Value; 2]> {
    b[logits].dims::<2>()?[0].unify(&b[labels].dims::<1>()?[0])?;
    let inputs = [logits, b.as_int32(labels)?, b.positions_along(logits, 1)?];
    b.formulas(inputs, |[logits, labels, classes]| {
        let chosen = labels.expand_dims(1).equals(classes);
        let loss = -logits.apply(tfl::LogSoftmax {}).unless(!chosen, 0.0).with_ints(tfl::Sum::default(), &[1]);
        [loss, logits.apply(tfl::Softmax { beta: 1.0 }) - chosen.cast_like(logits)]
    })
}

pub fn ops() -> Vec<TfOp> {
    const LOSS_OUTPUTS: &[&str] = &["loss", "backprop"];
    vec![
        TfOp::unary("Relu", Unary::Clamp(0.0, f32::INFINITY), tfl::Relu {}),
        TfOp::unary("Relu6", Unary::Clamp(0.0, 6.0), tfl::Relu6 {}),
        TfOp::unary("Elu", Unary::Elu, tfl::Elu {}),
        TfOp::with(
            "LeakyRelu",
            |attrs| attrs.or("alpha", 0.2f32),
            |&alpha, [x]| kernels::unary(Unary::LeakyRelu(alpha), x),
            |&alpha, b, [x]| b.emit(tfl::LeakyRelu { alpha }, [x]),
        ),
        TfOp::float_function(
            "Selu",
            |x| SELU_SCALE * if x > 0.0 { x } else { SELU_ALPHA * libm::expm1(x) },
            |x| x.apply(tfl::Elu {}).apply(tfl::LeakyRelu { alpha: SELU_ALPHA as f32 }) * SELU_SCALE,
        ),
        TfOp::float_function("Softplus", |x| x.max(0.0) + libm::log1p(libm::exp(-x.abs())), softplus),
        TfOp::float_function("Softsign", |x| x / (x.abs() + 1.0), |x| x / (x.abs() + 1.0)),
        TfOp::plain("Softmax", |[x]| kernels::softmax(x, 1.0, false), |b, [x]| b.emit(tfl::Softmax { beta: 1.0 }, [x])),
        TfOp::plain("LogSoftmax", |[x]| kernels::softmax(x, 1.0, true), |b, [x]| b.emit(tfl::LogSoftmax {}, [x])),
        TfOp::plain(
            "SoftmaxCrossEntropyWithLogits",
            |[logits, labels]| eval_cross_entropy(logits, labels),
            lower_cross_entropy,
        )
        .outputs(LOSS_OUTPUTS),
        TfOp::plain("SparseSoftmaxCrossEntropyWithLogits", eval_sparse_cross_entropy, lower_sparse_cross_entropy)
            .outputs(LOSS_OUTPUTS),
    ]
}
