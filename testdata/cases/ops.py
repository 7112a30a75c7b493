"""TensorFlow's ops, one signature each, with attributes away from their defaults where that matters."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import Array, Case, Function, case, floats, ints, signatures

raw = tf.raw_ops


def op(name: str, *operands: Any, fed: int = 1, **attrs: Any) -> tuple[str, Function]:
    """The raw op on positional operands, of which the first `fed` are inputs and the rest constants."""
    call = getattr(raw, name.split("_")[0])
    parameters = list(inspect.signature(call).parameters)

    def body(*inputs: Any) -> Any:
        return call(**dict(zip(parameters, [*inputs, *operands[fed:]], strict=False)), **attrs)

    return name, Function(body, *operands[:fed])


def each(names: str, *operands: Any, **how: Any) -> list[tuple[str, Function]]:
    return [op(name, *operands, **how) for name in names.split()]


def spelt(name: str, body: Callable[..., Any], *inputs: Array) -> tuple[str, Function]:
    return name, Function(body, *inputs)


def steps(*shape: int) -> Array:
    """Halves, so that there are ties and zeros."""
    return (ints(*shape, low=-5, high=5) / 2).astype("float32")


@case
def math_ops(folder: Path) -> Case:
    x, y, unit, positive = floats(2, 6), floats(6), floats(2, 6, low=-0.95, high=0.95), floats(2, 6, low=1.1, high=9)
    whole, divisor = ints(2, 6, low=-40, high=40), np.array([-7, -3, -1, 2, 3, 5], "int32")
    special = np.array([np.nan, np.inf, -np.inf, 0, 1.5], "float32")
    rows = [
        *each("Abs Neg Square Exp Expm1 Sin Cos Tanh Sigmoid Sinh Cosh Asinh Atan Erf Erfc L2Loss", x),
        *each("Asin Acos Atanh Erfinv Tan Log1p", unit),
        *each("Acosh Log Sqrt Rsqrt Reciprocal Lgamma Digamma", positive),
        *each("Floor Ceil Round Rint Sign", steps(2, 6)),
        *each("IsNan IsInf IsFinite", special),
        *each("AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference Atan2 FloorMod Mod", x, y, fed=2),
        *each("SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad", positive, x, fed=2),
        *each("FloorDiv FloorMod_int TruncateDiv TruncateMod Div", whole, divisor, fed=2),
        *each("Equal NotEqual Less LessEqual Greater GreaterEqual DivNoNan MulNoNan", steps(2, 6), steps(6), fed=2),
        *each("Xlogy Xlog1py Xdivy", steps(2, 6), positive, fed=2),
        *each("LogicalAnd LogicalOr", x > 0, y > 0, fed=2),
        *each("Sum Mean Prod Max Min EuclideanNorm", floats(2, 3, 4), [0, -1], keep_dims=True),
        *each("All Any", floats(6, 2) > 0, 1),
        *each("ArgMax ArgMin", steps(3, 8), 1),
        *each("Cumsum Cumprod", x, 1, exclusive=True, reverse=True),
        op("CumulativeLogsumexp", x, 1),
        op("Pow", positive, y, fed=2),
        op("Mean_int", whole, 1),
        op("Mul_wide", whole.astype("int64") << 33, divisor.astype("int64"), fed=2),
        op("Add_rank7", floats(2, 2, 1, 1, 2, 2, 2), floats(2, 2, 2, 2, 1, 1, 2), fed=2),
        op("Sub_half", x.astype("float16"), y.astype("float16"), fed=2),
        op("ClipByValue", x, -0.5, 0.7),
        op("Cross", floats(2, 3), floats(2, 3), fed=2),
        op("Cast", x * 20, DstT=tf.int16),
        op("Select", y[:2] > 0, x, -x, fed=3),
        op("SelectV2", y > 0, x, 1.5, fed=2),
        spelt("AddN", lambda a, b: tf.add_n([a, b, a]), x, unit),
    ]
    return signatures(folder, dict(rows))


@case
def array_ops(folder: Path) -> Case:
    x, image, edges = floats(3, 4, 5), floats(1, 4, 6, 4), [[1, 0], [2, 1], [0, 2]]
    rows = [
        *each("Shape Size Rank ZerosLike OnesLike", x),
        *each("SpaceToDepth DepthToSpace", image, block_size=2),
        op("Transpose", x > 0, [2, 0, 1]),
        op("Reshape", x, np.array([5, -1], "int32"), fed=2),
        op("ExpandDims", x, -2),
        op("Squeeze", image),
        op("Tile", x[0], np.array([2, 3], "int32"), fed=2),
        op("BroadcastTo", x[0, :, :1], [2, 4, 3]),
        op("Fill", np.array([2, 3], "int32"), np.float32(1.5), fed=2),
        op("Range", np.int32(9), np.int32(-2), np.int32(-3), fed=3),
        op("Pad", x, edges),
        op("PadV2", x, edges, 7.0),
        op("MirrorPad", x, edges, mode="REFLECT"),
        op("MirrorPad_symmetric", x, edges, mode="SYMMETRIC"),
        op("ReverseV2", x, [0, 2]),
        op("ReverseSequence", x, np.array([4, 1, 3], "int32"), fed=2, seq_dim=1),
        op("Roll", x, [2, -1], [2, 0]),
        op("Slice", x, np.array([1, 0, 2], "int32"), [2, -1, 2], fed=2),
        op("SplitV", x, [1, -1, 2], 2, num_split=3),
        op("Unpack", x, num=4, axis=1),
        op("GatherV2", x, ints(3, 2, low=0, high=4), 2, fed=2, batch_dims=1),
        op("GatherV2_text", np.array([b"a", b"", b"long"]), [2, 0, 2], 0),
        op("GatherNd", x, ints(4, 2, low=0, high=2), fed=2),
        op("SpaceToBatchND", image, [2, 3], [[1, 1], [0, 3]]),
        op("BatchToSpaceND", floats(4, 2, 3, 2), [2, 2], [[1, 0], [0, 2]]),
        op("InvertPermutation", np.array([2, 0, 3, 1], "int32")),
        spelt("StridedSlice", lambda a: (a[::-1, None, ..., 1:4:2], a[-1, :, 2]), x),
        spelt("ConcatV2", lambda a, b: tf.concat([a, b, a], -2), x, x[:, :1]),
        spelt("Pack", lambda a, b: tf.stack([a, b], 1), x > 0, x > 1),
        spelt("Split", lambda a: tf.split(a, 2, 1), x),
    ]
    return signatures(folder, dict(rows))


@case
def nn_ops(folder: Path) -> Case:
    x, image, volume = floats(3, 5, low=-7, high=7), floats(1, 6, 7, 4), floats(1, 4, 4, 5, 2)
    kernel = floats(3, 2, 4, 2)
    window: dict[str, Any] = {"strides": [1, 2, 3, 1], "padding": "SAME"}
    depth: dict[str, Any] = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
    channel = [floats(4, low=0.3) for _ in range(4)]
    rows = [
        *each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu Softmax LogSoftmax", x),
        *each("Conv2D DepthwiseConv2dNative", image, kernel, strides=[1, 2, 2, 1], padding="SAME"),
        *each("MaxPool AvgPool MaxPoolWithArgmax", image - 3, ksize=[1, 3, 2, 1], **window),
        *each("MaxPool3D AvgPool3D", volume, ksize=[1, 2, 3, 2, 1], **depth),
        *each("ResizeBilinear ResizeNearestNeighbor ResizeBicubic", image, [8, 4], half_pixel_centers=True),
        *each("ResizeBilinear_corners ResizeArea", image, [3, 9], align_corners=True),
        *each("RGBToHSV HSVToRGB", floats(2, 3, 3, low=0, high=1)),
        op("Conv2D_dilated", image, kernel, fed=2, strides=[1] * 4, dilations=[1, 2, 3, 1], padding="VALID"),
        op("Conv2D_groups", image, floats(2, 2, 2, 6), **window),
        op("Conv3D", volume, floats(2, 3, 2, 2, 3), **depth),
        op("Dilation2D", image, kernel[..., 0], rates=[1, 1, 2, 1], **window),
        op("ExtractImagePatches", image, ksizes=[1, 2, 3, 1], rates=[1] * 4, **window),
        op("CropAndResize", image, np.array([[0.1, 0.2, 0.9, 1.3]], "float32"), [0], [3, 4], fed=2),
        op("MatMul", x, floats(3, 4), fed=2, transpose_a=True),
        op("BatchMatMulV2", floats(2, 1, 3, 4), floats(3, 5, 4), fed=2, adj_y=True),
        op("BiasAdd", image, floats(6), data_format="NCHW"),
        op("LRN", image, depth_radius=1, alpha=0.4, beta=0.75),
        op("SoftmaxCrossEntropyWithLogits", x, np.eye(5, dtype="float32")[:3], fed=2),
        op("SparseSoftmaxCrossEntropyWithLogits", x, np.array([4, 0, 2], "int32"), fed=2),
        op("FakeQuantWithMinMaxArgs", x, min=-3.1, max=4.3, num_bits=4),
        spelt("FusedBatchNormV3", lambda a: tf.compat.v1.nn.fused_batch_norm(a, *channel[:2])[:3], image),
        spelt("Einsum", partial(tf.einsum, "bqhd,bkhd->bhqk"), image, image[:, :3]),
        spelt(
            "Conv2DBackpropInput", lambda a: tf.nn.conv2d_transpose(a, kernel, [1, 5, 6, 4], 2), image[:, :3, :3, :2]
        ),
        spelt(
            "Conv3DBackpropInputV2",
            lambda a: tf.nn.conv3d_transpose(a, np.stack([kernel[:2]] * 2), [1, 4, 3, 4, 4], 2),
            volume[:, :2, :2, :2],
        ),
    ]
    return signatures(folder, dict(rows))


@case
def search_and_signal_ops(folder: Path) -> Case:
    x, ids, square, signal = floats(6, 3), np.array([0, 0, 1, 2, 2, 2], "int32"), floats(2, 4, 4), floats(2, 12)
    places, bits = np.array([[4], [1], [4]], "int32"), ints(2, 5, low=-999, high=999)
    wave, corners = (signal + 1j * signal[::-1]).astype("complex64"), ints(8, 2, low=0, high=4).astype("float32")
    boxes = np.concatenate([corners, corners + 3], 1)
    rows = [
        *each("SegmentSum SegmentMean SegmentMax SegmentProd", x, ids),
        *each("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin", x, ids[::-1], 3, fed=2),
        *each("TensorScatterAdd TensorScatterSub TensorScatterMax", x, places, x[:3], fed=3),
        *each("LowerBound UpperBound", np.sort(steps(2, 7)), steps(2, 4), fed=2),
        *each("Unique UniqueWithCounts", ints(9, low=0, high=4)),
        *each("MatrixDiag MatrixDiagPart", square),
        *each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", bits, np.array([0, 1, 3, 7, 12], "int32"), fed=2),
        *each("Invert PopulationCount", bits),
        *each("Real Imag ComplexAbs Angle Conj FFT IFFT", wave),
        op("TopKV2", steps(2, 9), 4),
        op("NthElement", x, 1),
        op("InTopKV2", x, ids, 2, fed=2),
        op("Where", x > 0),
        op("Bucketize", steps(9), boundaries=[-1.0, 0.0, 1.5]),
        op("Bincount", ids, 4, np.array([], "float32")),
        op("OneHot", ids - 1, 3, 5.0, -1.0, axis=0),
        op("ScatterNd", places, x[:3], [5, 3], fed=2),
        op("TensorScatterUpdate", x, places[:2], x[:2], fed=3),
        op("SparseToDense", np.array([[0, 1], [2, 0]], "int32"), [3, 2], [1.5, 2.5], -1.0),
        op("MatrixSetDiag", square, square[:, 0], fed=2),
        op("MatrixBandPart", square, 1, 0),
        op("DynamicPartition", x, ids % 2, num_partitions=2),
        op("NonMaxSuppressionV3", boxes, floats(8), 5, 0.3137, -1.0, fed=2),
        op("Bitcast", x, type=tf.int32),
        op("RFFT", signal, [12]),
        op("RFFT2D", square, [4, 4]),
        op("IRFFT", wave, [10]),
    ]
    return signatures(folder, dict(rows))
