"""The ops that few models hold: old versions, those of XLA and of TensorFlow's optimizer, and other rare ones."""

import itertools
import multiprocessing
import os
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.compiler.xla.xla_data_pb2 import DotDimensionNumbers
from tensorflow.python.framework import op_def_library, op_def_registry

from . import SERVE, Array, Bundle, Call, Case, Function, case, floats, ints, signatures
from .flow import dataflow_session, saved_v1
from .ops import each, op, raw, spelt, steps

Row = tuple[str, Function]


def unlisted(kind: str, *operands: Any, **attrs: Any) -> Any:
    """Applies an op that `tf.raw_ops` lacks."""
    definition = op_def_registry.get(kind)
    inputs = {parameter.name: operand for parameter, operand in zip(definition.input_arg, operands, strict=True)}
    inferred = {name for parameter in definition.input_arg for name in (parameter.type_attr, parameter.number_attr)}
    defaults = {own.name: None for own in definition.attr if own.HasField("default_value") and own.name not in inferred}
    return op_def_library.apply_op(kind, **(inputs | defaults | attrs))


def compiled(row: Row) -> Row:
    name, function = row
    function.body = tf.function(function.body, jit_compile=True, autograph=False)
    return name, function


def xla(name: str, *operands: Array, fed: int = 1, **attrs: Any) -> Row:
    return compiled(spelt(name, lambda *inputs: unlisted(name, *inputs, *operands[fed:], **attrs), *operands[:fed]))


def picked(row: Row, count: int) -> Row:
    """Only the first outputs, where the rest are scratch space."""
    name, function = row
    body = function.body
    function.body = lambda *inputs: body(*inputs)[:count]
    return name, function


def identities() -> Bundle:
    x = floats(2, 3)
    return Bundle(
        *each("Snapshot DeepCopy GuaranteeConst DebugGradientIdentity StopGradient", x),
        *each("CheckNumerics CheckNumericsV2 PreventGradient", x, message="checked"),
        op("EnsureShape", x, shape=[None, 3]),
        op("PlaceholderWithDefault", x, shape=[None, 3]),
        op("Print", x, [], message="printed", first_n=0),
        spelt("IdentityN", lambda a: tf.identity_n([a, -a]), x),
        xla("XlaSharding", x),
    )


def arrays() -> Bundle:
    x = floats(3, 4, 2)
    masks = {"begin_mask": 4, "end_mask": 1, "shrink_axis_mask": 2}
    axes = DotDimensionNumbers(
        lhs_contracting_dimensions=[0],
        rhs_contracting_dimensions=[2],
        lhs_batch_dimensions=[2],
        rhs_batch_dimensions=[0],
    )
    dot: dict[str, Any] = {"dimension_numbers": axes.SerializeToString(), "precision_config": b""}

    def broadcast(a: Any) -> Any:
        shapes = {"s0": tf.shape(a), "s1": [5, 1, 4, 1]}
        return raw.BroadcastArgs(**shapes), raw.BroadcastGradientArgs(**shapes)

    return Bundle(
        op("ApproximateEqual", steps(2, 6), steps(2, 6), fed=2, tolerance=1.0),
        op("Inv", floats(5, low=0.5)),
        op("LogicalNot", x[0] > 0),
        op("BatchToSpace", floats(4, 2, 3, 2), [[1, 0], [0, 2]], block_size=2),
        op("SpaceToBatch", floats(1, 3, 4, 2), [[1, 0], [0, 2]], block_size=2),
        op("Gather", x, [[2, 0], [1, 2]], validate_indices=False),
        op("Reverse", x, [True, False, True]),
        op("TensorStridedSliceUpdate", x, [2, 1, 1], [0, 2, 2], [-2, 1, 1], floats(2, 2), **masks),
        spelt("Broadcast", broadcast, x),
        spelt("Concat", lambda a: raw.Concat(concat_dim=1, values=[a, a[:, :1]]), x),
        spelt("ConcatOffset", lambda a: raw.ConcatOffset(concat_dim=1, shape=[tf.shape(a), [3, 1, 2], [3, 2, 2]]), x),
        spelt("Empty", lambda a: raw.Empty(shape=tf.shape(a), dtype=tf.int32, init=True), x),
        spelt("LinSpace", lambda a: [raw.LinSpace(start=a[0], stop=a[1], num=num) for num in (1, 5)], floats(2)),
        spelt("ShapeN", lambda a: raw.ShapeN(input=[a, a[0]], out_type=tf.int64), x),
        xla("XlaDynamicSlice", x, [2, -1, 1], [2, 3, 1]),
        xla("XlaDynamicUpdateSlice", x, floats(2, 2, 1), [2, -1, 1], fed=2),
        xla("XlaEinsum", x, floats(2, 4), fed=2, equation="abc,cb->ca"),
        xla("XlaDot", x, floats(2, 2, 3), fed=2, **dot),
        xla(
            "XlaDotV2", ints(3, 4, 2).astype("int8") * 9, ints(2, 2, 3).astype("int8"), **dot, preferred_element_type=3
        ),
    )


def images() -> Bundle:
    image = floats(1, 5, 6, 2)
    colours = floats(2, 2, 3, 3, low=0, high=1)
    transform = np.array([[0.93, 0.41, -2.3, -0.37, 1.21, 0.6, 0.021, -0.013]], "float32")
    filters = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]

    def scaled(a: Any) -> Any:
        """Taller and narrower, and shifted so far that some pixels have no source."""
        place = {"size": [7, 3], "scale": [1.7, 0.45], "translation": [2.3, -0.4]}
        return [
            raw.ScaleAndTranslate(images=a, kernel_type=kernel, antialias=antialias, **place)
            for kernel, antialias in itertools.product(filters, [True, False])
        ]

    def projected(a: Any) -> Any:
        given = {"images": a, "transforms": transform, "output_shape": [6, 9]}
        return raw.ImageProjectiveTransformV2(**given, interpolation="BILINEAR"), [
            raw.ImageProjectiveTransformV3(**given, fill_value=0.5, interpolation=method, fill_mode=mode)
            for method, mode in itertools.product(["NEAREST", "BILINEAR"], ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
        ]

    return Bundle(
        op("AdjustContrastv2", colours, 1.7),
        op("AdjustHue", colours, -0.37),
        op("AdjustSaturation", colours, 1.6),
        spelt("ScaleAndTranslate", scaled, image),
        spelt("ImageProjectiveTransform", projected, image[..., :1]),
    )


def layers() -> Bundle:
    image = floats(1, 5, 6, 4)
    volume = floats(1, 3, 4, 5, 2)
    channel = [floats(4, low=0.3) for _ in range(4)]
    window: dict[str, Any] = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    depthwise = floats(3, 2, 2, 2)

    def widened(a: Any) -> Any:
        return raw.DepthwiseConv2dNativeBackpropInput(
            input_sizes=[1, 5, 6, 2], filter=depthwise, out_backprop=a, **window
        )

    return Bundle(
        op("BatchMatMul", floats(2, 4, 3), floats(2, 2, 4), fed=2, adj_x=True, adj_y=True),
        op("BatchMatMulV3", floats(2, 1, 4, 3), floats(3, 4, 2), fed=2, adj_x=True, Tout=tf.float32),
        op("SparseMatMul", steps(3, 4), floats(2, 4), fed=2, transpose_b=True, a_is_sparse=True),
        op("BiasAddV1", image, channel[0]),
        op("Conv", image, floats(2, 3, 4, 2), **window),
        op("Conv_volume", volume, floats(2, 2, 2, 2, 2), strides=[1, 1, 2, 1, 1], padding="VALID"),
        op("MaxPoolV2", image - 3, [1, 3, 2, 1], [1, 2, 3, 1], padding="SAME"),
        op("ExtractVolumePatches", volume, ksizes=[1, 2, 3, 2, 1], strides=[1, 2, 2, 3, 1], padding="SAME"),
        picked(op("FusedBatchNorm", image, *channel, epsilon=0.1, is_training=False), 1),
        picked(op("FusedBatchNormV2", image, *channel, epsilon=0.1, exponential_avg_factor=0.3), 3),
        spelt("DepthwiseConv2dNativeBackpropInput", widened, floats(1, 3, 3, 4)),
    )


def cells() -> Bundle:
    state = [floats(2, 3), floats(2, 3)]
    weights = [floats(5, 12), floats(3), floats(3), floats(3), floats(12)]
    unusual: dict[str, Any] = {"forget_bias": 0.4, "cell_clip": 0.8, "use_peephole": True}

    def block(call: Any, **attrs: Any) -> Any:
        names = ["cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"]
        return lambda a: call(seq_len_max=3, x=a, **dict(zip(names, state + weights, strict=True)), **attrs)

    def stopped_early(a: Any) -> Any:
        """TensorFlow clears only these two outputs after the last step."""
        outputs = block(raw.BlockLSTM)(a)
        return outputs.cs, outputs.h

    return Bundle(
        op("GRUBlockCell", floats(2, 2), state[0], floats(5, 6), floats(5, 3), floats(6), floats(3), fed=2),
        op("LSTMBlockCell", floats(2, 2), *state, *weights, fed=3, **unusual),
        op("LSTMBlockCell_plain", floats(2, 2), state[0] * 4, state[1], *weights, fed=3),
        spelt("BlockLSTM", block(raw.BlockLSTM, **unusual), floats(3, 2, 2)),
        spelt("BlockLSTM_early", stopped_early, floats(5, 2, 2)),
        spelt("BlockLSTMV2", block(raw.BlockLSTMV2, cell_clip=0.8, use_peephole=True), floats(3, 2, 2)),
    )


def levels() -> Bundle:
    x = floats(3, 4)
    ranges = [floats(4, high=-0.5), floats(4, low=0.5)]

    def dequantized(dtype: Any) -> Any:
        def body(a: Any) -> Any:
            codes = tf.bitcast(a, dtype)
            whole = {"input": codes, "min_range": -1.3, "max_range": 2.9}
            return [
                *(raw.Dequantize(**whole, mode=mode) for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")),
                raw.Dequantize(input=codes, min_range=-3.1, max_range=2.0, mode="SCALED", narrow_range=True),
                *(
                    raw.Dequantize(input=codes, min_range=ranges[0], max_range=ranges[1], mode=mode, axis=1)
                    for mode in ("MIN_COMBINED", "SCALED")
                ),
            ]

        return body

    codes = ints(3, 4, low=-128, high=127)
    return Bundle(
        op("QuantizeAndDequantizeV2", x, 0.0, 0.0, num_bits=4, narrow_range=True),
        op("QuantizeAndDequantizeV3_axis", x, *ranges, 3, axis=1),
        op("QuantizeAndDequantizeV3", x, 0.0, 1.5, 4, signed_input=False),
        op("QuantizeAndDequantizeV4", steps(3, 4), -4.0, 3.0, num_bits=3, range_given=True, round_mode="HALF_UP"),
        op("FakeQuantWithMinMaxVars", x, -1.1, 1.7, num_bits=4, narrow_range=True),
        op("FakeQuantWithMinMaxVarsPerChannel", x, *ranges, num_bits=3),
        spelt("Dequantize", dequantized(tf.qint8), codes.astype("int8")),
        spelt("Dequantize_unsigned", dequantized(tf.quint8), codes.astype("uint8")),
    )


def segments() -> Bundle:
    x = floats(6, 2)
    ids = [0, 0, 2, 2, 2, 3]
    rows = [4, 1, 1, 5, 0, 2]
    return Bundle(
        op("SegmentMin", x, ids),
        op("UnsortedSegmentMax", x, [2, 0, -1, 1, 2, 0], 3),
        *map(compiled, each("SegmentSumV2 SegmentProdV2", x, ids, 5)),
        *map(compiled, each("SegmentMaxV2 SegmentMinV2", x, ids, 5)),
        *each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", x, rows, ids),
        *(op(f"SparseSegment{kind}WithNumSegments", x, rows, ids, 5) for kind in ("Sum", "Mean", "SqrtN")),
    )


def scatters() -> Bundle:
    x = floats(4, 3)
    places = [[3], [1], [3]]
    counted = np.array([[0, 3, 3, 7], [1, 1, 1, 2]], "int32")

    def stitched(call: Any, indices: Any) -> Any:
        return lambda a: call(indices=indices, data=[a[:2], a[2], a[None, 3:]])

    def sparse_product(a: Any, b: Any) -> Any:
        sparse = {"a_indices": np.array([[0, 1], [2, 0], [2, 1], [0, 1]]), "a_values": a, "a_shape": [3, 2]}
        return raw.SparseTensorDenseMatMul(**sparse, b=b, adjoint_a=True, adjoint_b=True)

    def counts(a: Any) -> Any:
        return [
            raw.DenseBincount(input=counted, size=4, weights=a),
            raw.DenseBincount(input=counted[0], size=5, weights=a[0]),
            raw.DenseBincount(input=counted, size=4, weights=a[:0, 0], binary_output=True),
        ]

    return Bundle(
        *each("InplaceAdd InplaceSub", x, [3, 1, 3], floats(3, 3)),
        op("InplaceUpdate", x, [3, 1], floats(2, 3)),
        *each("ScatterNdNonAliasingAdd TensorScatterMin", x, places, floats(3, 3)),
        op("HistogramFixedWidth", steps(3, 4), [-2.0, 2.0], 4, dtype=tf.int64),
        spelt("DenseBincount", counts, floats(2, 4)),
        spelt("DynamicStitch", stitched(raw.DynamicStitch, [[2, 0], 1, [[2]]]), x),
        spelt("ParallelDynamicStitch", stitched(raw.ParallelDynamicStitch, [[2, 0], 1, [[3]]]), x),
        spelt("SparseTensorDenseMatMul", sparse_product, floats(4), x),
    )


def diagonals() -> Bundle:
    x = floats(2, 3, 4)
    band = [-1, 2]
    packed = floats(2, 4, 3)
    return Bundle(
        op("Diag", floats(2, 3)),
        op("DiagPart", floats(2, 3, 2, 3)),
        op("MatrixDiagPartV2", x, band, 9.0),
        op("MatrixDiagPartV3", x, band, 9.0, align="LEFT_RIGHT"),
        op("MatrixDiagPartV3_default", x, band, 9.0),
        op("MatrixDiagV2", packed, band, 3, 4, 9.0),
        op("MatrixDiagV3", packed, band, -1, -1, 9.0, align="RIGHT_RIGHT"),
        op("MatrixDiagV3_one", x[0], 1, -1, 6, 9.0),
        op("MatrixSetDiagV2", x, packed, band, fed=2),
        op("MatrixSetDiagV3", x, packed, band, fed=2, align="LEFT_RIGHT"),
    )


def searches() -> Bundle:
    corners = floats(8, 2, low=0, high=0.7)
    boxes = np.concatenate([corners, corners + floats(8, 2, low=0.3, high=0.6)], 1)
    scores = floats(8, low=0, high=1)
    classes = floats(2, 4, 3, low=0, high=1)
    repeats = np.array([[1, 2], [0, 2], [1, 2], [3, 3], [0, 2]], "int32")
    return Bundle(
        op("InTopK", steps(4, 5), [4, 0, 2, 1], k=2),
        op("ListDiff", ints(9, low=0, high=5), [4, 1, 7], out_idx=tf.int64),
        *each("UniqueV2 UniqueWithCountsV2", repeats[:, 0], [0], out_idx=tf.int64),
        op("UnravelIndex", np.array([0, 3, 1], "int32"), [5, 2, 3]),
        op("NonMaxSuppression", boxes, scores, 6, fed=2, iou_threshold=0.2137),
        op("NonMaxSuppressionV2", boxes, scores, 3, 0.3137, fed=2),
        op("NonMaxSuppressionV4", boxes, scores, 7, 0.3137, 0.25, fed=2, pad_to_max_output_size=True),
        op("NonMaxSuppressionV5", boxes, scores, 7, 0.6137, 0.15, 0.4, fed=2),
        op("CombinedNonMaxSuppression", boxes.reshape(2, 4, 1, 4), classes, 2, 7, 0.3137, 0.2, fed=2),
        op(
            "CombinedNonMaxSuppression_own",
            *(boxes.reshape(1, 4, 2, 4), classes[:1, :, :2], 2, 7, 0.3137, 0.2),
            fed=2,
            pad_per_class=True,
            clip_boxes=False,
        ),
    )


def algebra() -> Bundle:
    """These convert only on constants."""
    matrices = floats(2, 3, 3) + 3 * np.eye(3, dtype="float32")[::-1] + np.eye(3, dtype="float32")
    right = floats(2, 3, 2)
    return Bundle(
        op("Neg", floats(1)),
        op("Cholesky", matrices @ matrices.transpose(0, 2, 1), fed=0),
        op("MatrixDeterminant", matrices, fed=0),
        op("MatrixInverse", matrices, fed=0, adjoint=True),
        op("MatrixSolve", matrices, right, fed=0, adjoint=True),
        op("MatrixTriangularSolve", matrices, right, fed=0),
        op("MatrixTriangularSolve_upper", matrices, right, fed=0, lower=False, adjoint=True),
    )


def signals() -> Bundle:
    real = floats(2, 3, 4)
    wave = (real + 1j * floats(2, 3, 4)).astype("complex64")
    return Bundle(
        *each("FFT2D FFT3D IFFT2D IFFT3D", wave),
        op("Complex", real, floats(4), fed=2),
        op("ConjugateTranspose", wave, [2, 0, 1]),
        op("RFFT3D", real, [2, 2, 3]),
        op("IRFFT2D", wave, [3, 6]),
        op("IRFFT3D", wave, [2, 3, 5]),
    )


@case
def rare_ops(folder: Path) -> Case:
    groups = [
        identities,
        arrays,
        images,
        layers,
        cells,
        levels,
        segments,
        scatters,
        diagonals,
        searches,
        algebra,
        signals,
    ]
    return signatures(folder, {group.__name__: group() for group in groups})


@case
def random_ops(folder: Path) -> Case:
    """The numbers differ from run to run, so the answers are statistics, rounded by over six standard errors."""
    count = 20_000

    def summary(draws: Any, scale: float) -> Any:
        draws = tf.cast(draws, tf.float32)
        moments = tf.stack([tf.reduce_mean(draws), tf.math.reduce_std(draws)])
        return tf.cast(tf.round(moments * scale), tf.int32)

    def body(a: Any) -> Any:
        uniform = raw.RandomUniform(shape=[count], dtype=tf.float32, seed=1)
        normal = raw.RandomStandardNormal(shape=[count], dtype=tf.float32, seed=2)
        truncated = raw.TruncatedNormal(shape=[count], dtype=tf.float32, seed=3)
        whole = raw.RandomUniformInt(shape=[count], minval=-2, maxval=5, seed=4)
        logits = np.log([[0.1, 0.6, 0.3]]).astype("float32")
        classes = raw.Multinomial(logits=logits, num_samples=count, output_dtype=tf.int32, seed=5)
        shuffled = raw.RandomShuffle(value=tf.range(40.0), seed=6)
        return [
            [summary(draws, 10) for draws in (uniform, normal, truncated, classes)],
            [summary(whole, 2), tf.reduce_min(whole), tf.reduce_max(whole)],
            [tf.reduce_max(tf.abs(truncated)) <= 2, tf.reduce_any(shuffled[1:] < shuffled[:-1])],
            tf.sort(shuffled) + a,
        ]

    return signatures(folder, {SERVE: Function(body, floats(1))})


@case
def retired_ops(folder: Path) -> Case:
    """TensorFlow runs this only in a graph that says that it is old."""
    image = floats(1, 2, 3, 4)
    channel = [floats(4, low=0.3) for _ in range(4)]
    normalize = "BatchNormWithGlobalNormalization"
    rows = Bundle(
        op(normalize, image, *channel, variance_epsilon=0.1, scale_after_normalization=True),
        op(f"{normalize}_unscaled", image, *channel, variance_epsilon=0.1, scale_after_normalization=False),
    )
    with dataflow_session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef(node=[{"name": "old", "op": "NoOp"}], versions={"producer": 6}))
        return saved_v1(folder, session, {SERVE: rows})


def run_graph(graph: bytes, feed: dict[str, Array], outputs: list[str]) -> Any:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph), name="")
        return session.run({name: f"{name}:0" for name in outputs}, {f"{name}:0": x for name, x in feed.items()})


def fused(folder: Path, chains: dict[str, list[str]], with_onednn: bool) -> Case:
    """For each op, a node for each chain of steps. A process picks its kernels as it starts, so a new one answers."""
    feed = {"matrix": floats(4, 2), "image": floats(1, 4, 5, 2), "volume": floats(1, 2, 3, 4, 2)}
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    forms: dict[str, Any] = {
        "_FusedMatMul": ("matrix", floats(4, 4), [2, 4], {"transpose_a": True, "transpose_b": True}),
        "_FusedConv2D": ("image", floats(3, 2, 2, 4), [1, 2, 3, 4], window),
        "_FusedDepthwiseConv2dNative": ("image", floats(3, 2, 2, 2), [1, 2, 3, 4], window),
        "_FusedConv3D": ("volume", floats(2, 2, 2, 2, 4), [1, 2, 2, 4, 4], window | {"strides": [1, 1, 2, 1, 1]}),
    }
    outputs = []
    with tf.Graph().as_default() as graph:
        inputs = {name: tf.compat.v1.placeholder(tf.float32, x.shape, name) for name, x in feed.items()}
        for kind, (source, weights, shape, attrs) in forms.items():
            shapes = {"BiasAdd": [[4]], "Add": [shape], "FusedBatchNorm": [[4]] * 4}
            for chain in map(str.split, chains.get(kind, [])):
                extra = [tf.constant(floats(*own, low=0.3)) for step in chain for own in shapes.get(step, [])]
                operands = [inputs[source], weights, extra, []][: len(op_def_registry.get(kind).input_arg)]
                settings = {"fused_ops": chain, "epsilon": 0.1, "leakyrelu_alpha": 0.35} | attrs
                settings |= {"num_args": len(extra)} if kind == "_FusedConv2D" else {}
                outputs.append("_".join([kind[1:], *chain]))
                unlisted(kind, *operands, name=outputs[-1], **settings)
    encoded = graph.as_graph_def().SerializeToString()
    (folder / "model.pb").write_bytes(encoded)
    with (
        mock.patch.dict(os.environ, TF_ENABLE_ONEDNN_OPTS=str(int(with_onednn))),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        answers = pool.apply(run_graph, (encoded, feed, outputs))
    used = {forms[kind][0] for kind in chains}
    call = Call(SERVE, {name: x for name, x in feed.items() if name in used}, answers)
    return Case([call], model="model.pb", flags=["--outputs", ",".join(outputs)])


def after(first: str, activations: str) -> list[str]:
    return [first, *(f"{first} {activation}" for activation in activations.split())]


@case
def fused_ops(folder: Path) -> Case:
    activations = "Relu Relu6 Elu LeakyRelu"
    chains = {
        "_FusedMatMul": after("BiasAdd", f"{activations} Tanh Sigmoid"),
        "_FusedConv2D": after("BiasAdd", activations) + after("FusedBatchNorm", activations),
    }
    return fused(folder, chains, with_onednn=False)


@case
def fused_ops_of_onednn(folder: Path) -> Case:
    chains = {
        "_FusedConv2D": after("BiasAdd Add", "Relu"),
        "_FusedConv3D": after("BiasAdd", "LeakyRelu") + ["BiasAdd Add Elu"],
        "_FusedDepthwiseConv2dNative": after("BiasAdd", "Relu6 Elu"),
    }
    return fused(folder, chains, with_onednn=True)
