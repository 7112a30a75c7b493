//! XNNPACK, the default delegate on a CPU, as LiteRT 2.3 and TensorFlow 2.21 have it.

use super::Fault::*;
use super::Objection::{self, Unless, WrongUnless};
use super::kernel::{FLOATS, Kernel, Rule, SETTINGS, Site, TRANSPOSED_WEIGHTS, WEIGHTS};
use super::{Kind, Runtime, Speed};
use crate::ir::Op::{self, *};
use crate::tensor::DType;

pub const XNNPACK_2_3: Runtime = Runtime {
    name: "XNNPACK",
    kind: Kind::Delegate,
    release: [2, 21],
    kernel,
    rules: &[SETTINGS],
    speed: Speed::on_cpu(1e-4),
};

pub const XNNPACK_2_21: Runtime = Runtime { name: "TensorFlow 2.21's XNNPACK", kernel: older_kernel, ..XNNPACK_2_3 };

/// Biases are int32.
const BYTES: &[DType] = &[DType::I8, DType::U8, DType::I32];

const WHOLE_STEPS: Rule = (Unless("strides of 1 that keep every axis"), |on| {
    on.input(3).uniform() == Some(1.0) && on.input(0).rank() == on.output().rank()
});
const LEFT_AS_IT_IS: Rule =
    (Unless("a left matrix that is not transposed"), |on| !matches!(&on.node.op, BatchMatMul(op) if op.adj_x));
const WINDOWS_TO_THE_END: Rule = (WrongUnless("SAME windows that reach the image's end"), |on| {
    let sizes = on.input(0).shape.iter().skip(1);
    let windows = on.node.op.windows(on.input(1)).into_iter().flatten();
    sizes.zip(windows).all(|(size, (taps, slide))| slide.most_left_over(size.known(), taps) == 0)
});

/// Whether a convolution has one group, and a scale for each filter.
fn is_plain(on: &Site) -> bool {
    let filter = on.input(1);
    on.input(0).shape.last() == filter.shape.last()
        && filter.quantization.as_ref().is_some_and(|own| own.scales.len() > 1)
}

const ANY: Kernel = Kernel::of(FLOATS).quantized(BYTES).rank(6);

#[rustfmt::skip]
fn kernel(op: &Op) -> Result<Kernel, Objection> {
    Ok(match op {
        Abs(_) | Neg(_) | Square(_) | Tanh(_) | Floor(_) | Ceil(_) | Round(_) | Relu(_) | Relu6(_) | ReluN1To1(_)
        | LeakyRelu(_) | Elu(_) | Gelu(_) | HardSwish(_) | Add(_) | Sub(_) | Mul(_) | Div(_) | SquaredDifference(_)
        | Reshape(_) | ExpandDims(_) | Transpose(_) | Concatenation(_) | Split(_) | Slice(_) | Pad(_)
        | Sum(_) | Mean(_) | ResizeBilinear(_) | Quantize(_) | Dequantize(_) => ANY,
        Rsqrt(_) => ANY.faults(&[NanAtZero]),
        Logistic(_) => ANY.faults(&[NanAbove(1e20)]),
        Sqrt(_) => ANY.faults(&[WrongAbove(1e38)]),
        Log(_) => ANY.faults(&[WrongAbove(1e38), LosesNan]),
        Exp(_) => ANY.faults(&[OverflowsEarly(88.37, 88.73), LosesNan]),
        Sin(_) | Cos(_) => ANY.faults(&[InexactFrom(1e8)]),
        Maximum(_) | Minimum(_) => ANY.faults(&[LosesNan, DropsBroadcast]),
        ReduceMax(_) | ReduceMin(_) => ANY.faults(&[LosesNan]),
        Prelu(_) => ANY.rules(&[WEIGHTS]),
        StridedSlice(_) => ANY.rules(&[WHOLE_STEPS]),
        Softmax(_) | SpaceToDepth(_) | DepthToSpace(_) => ANY.faults(&[FailsWhenEmpty]),
        FullyConnected(_) => ANY.hybrid(|_| true).rules(&[WEIGHTS]).faults(&[FailsWhenEmpty]),
        BatchMatMul(_) => ANY.rules(&[LEFT_AS_IT_IS]).faults(&[FailsWhenEmpty]),
        Conv2D(_) => ANY.hybrid(is_plain).rules(&[WEIGHTS]).faults(&[LosesNan, FailsWhenEmpty, FixesGroups]),
        DepthwiseConv2D(_) => ANY.rules(&[WEIGHTS]).faults(&[LosesNan, FailsWhenEmpty]),
        TransposeConv(_) => ANY.rules(&[TRANSPOSED_WEIGHTS]),
        AveragePool2D(_) | MaxPool2D(_) => ANY.faults(&[LosesNan, FailsWhenEmpty]),
        _ => return Err(Objection::NoKernel),
    })
}

#[rustfmt::skip]
fn older_kernel(op: &Op) -> Result<Kernel, Objection> {
    let newer = kernel(op)?;
    Ok(match op {
        Log(_) => return Err(Objection::NoKernel),
        Conv2D(_) => newer.rules(&[WEIGHTS, WINDOWS_TO_THE_END]),
        DepthwiseConv2D(_) => newer.rules(&[WEIGHTS, WINDOWS_TO_THE_END]),
        BatchMatMul(_) => newer.faults(&[FailsWhenEmpty, IgnoresZeroPoint(1)]),
        ReduceMax(_) | ReduceMin(_) => newer.faults(&[LosesNan, WrongOfNothing]),
        Sum(_) | Mean(_) | Pad(_) => newer.faults(&[WrongOfNothing]),
        _ => newer,
    })
}
