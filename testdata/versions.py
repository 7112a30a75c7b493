"""Rebuilds versions.jsonl: the operator versions that TensorFlow's converter writes for small probe models.

A line is one use of an operator: its name, version, options and tensors, and the file's `min_runtime_version`.
`alone` says that the file has no other operator, so that this release is the operator's own.
"""

import inspect
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert import ConverterError

raw = tf.raw_ops
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
# The options that a version may depend on, with their names in our table.
OPTIONS = {
    "alignCorners": "align_corners",
    "batchDims": "batch_dims",
    "dilationHFactor": "dilation_h",
    "dilationWFactor": "dilation_w",
    "ellipsisMask": "ellipsis_mask",
    "fusedActivationFunction": "activation",
    "halfPixelCenters": "half_pixel_centers",
    "keepNumDims": "keep_num_dims",
    "newAxisMask": "new_axis_mask",
}

# A form is the dtype of the data, or a way to quantize a float model.
QUANTIZED = "float32 full-int8 full-int16"
WEIGHTED = f"{QUANTIZED} dynamic"
WORDS = f"{QUANTIZED} int32 int64"
NUMBERS = f"{WORDS} int16 int8 uint8"
PLAIN = f"{NUMBERS} bool"
ANY = f"{PLAIN} string"

MATRIX = [2, 4]
IMAGE = [1, 4, 4, 4]
RANK_5 = [2, 2, 2, 2, 4]


@dataclass
class Probe:
    """An input is a shape, for data in the form's dtype, or a spec of its own."""

    body: Callable[..., Any]
    inputs: Sequence[Any] = (MATRIX,)
    forms: str = "float32"
    # What owns the variables and tables.
    keep: Any = None
    # The calibration data lies between these.
    span: tuple[float, float] = (0.5, 2.0)


def weights(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def whole(*shape: int, dtype: Any = tf.int32) -> Any:
    return tf.TensorSpec(shape, dtype)


def each(names: str, inputs: Sequence[Any], forms: str, *constants: Any, **attrs: Any) -> Iterator[Probe]:
    """Raw ops, with their operands in the order of their definitions."""

    def apply(name: str, *xs: Any) -> Any:
        call = getattr(raw, name)
        return call(**dict(zip(inspect.signature(call).parameters, [*xs, *constants], strict=False)), **attrs)

    for name in names.split():
        yield Probe(partial(apply, name), inputs, forms)


def elementwise() -> Iterator[Probe]:
    pair = [MATRIX, MATRIX]
    wide = [RANK_5, [4]]
    yield from each("Square Sin Cos Floor Ceil Round", [MATRIX], "float32")
    yield from each("Sqrt Rsqrt Exp Log Tanh Sigmoid Relu Relu6 LeakyRelu Elu Softmax LogSoftmax", [MATRIX], QUANTIZED)
    yield from each("Abs", [MATRIX], f"{QUANTIZED} int32")
    yield from each("Neg Sign ZerosLike", [[None]], "float32 int32")
    yield from each("LogicalNot", [MATRIX], "bool")
    yield from each("Real Imag ComplexAbs", [MATRIX], "complex64")
    yield from each("Bucketize", [MATRIX], "float32 int32", boundaries=[1.0])
    yield from each("Bitcast", [MATRIX], "float32", type=tf.int32)
    yield from each("AddV2 Sub Maximum Minimum Less LessEqual Greater GreaterEqual", pair, WORDS)
    yield from each("Mul", pair, f"{WORDS} complex64")
    yield from each("AddV2 Sub Mul RealDiv Maximum Minimum", wide, "float32 full-int8")
    yield from each("Sub RealDiv Maximum", [RANK_5, RANK_5], "float32")
    yield from each("Div FloorDiv FloorMod Pow", pair, "float32 int32")
    yield from each("SquaredDifference", pair, "float32 int32 full-int8")
    yield from each("Atan2", pair, "float32 float64")
    yield from each("Equal NotEqual", pair, "float32 int32 int64 bool string full-int8")
    yield from each("LogicalAnd LogicalOr", pair, "bool")
    yield from each("BitwiseXor RightShift", pair, "int32 int8 uint32")
    for shape in (MATRIX, RANK_5):
        yield from each("Select", [whole(*shape, dtype=tf.bool), shape, shape], WORDS)
    yield from each("SelectV2", [whole(4, dtype=tf.bool), *pair], WORDS)
    others = "float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 bool complex64"
    yield from each("Cast", [MATRIX], others, DstT=tf.float32)
    for dtype in others.split():
        yield from each("Cast", [MATRIX], "float32", DstT=dtype)
    # The product of two large steps is more than the step of a small result.
    yield Probe(lambda x, y: tf.nn.relu6(x * y), pair, "full-int8", span=(-99, 99))
    yield Probe(lambda *xs: tf.add_n(xs), [MATRIX] * 3, "float32 int32")
    yield Probe(tf.nn.gelu, forms="float32 full-int8")
    yield Probe(lambda x: x * tf.nn.relu6(x + 3) * (1 / 6), forms="float32 full-int8")
    yield Probe(lambda x: tf.maximum(tf.minimum(x, 1.0), -1.0))
    yield Probe(lambda x: tf.minimum(tf.maximum(x, 0.0), 1.0))
    yield Probe(lambda x: tf.nn.relu(x) + -weights(4) * tf.nn.relu(-x), forms="float32 full-int8")
    yield Probe(partial(tf.nn.l2_normalize, axis=-1), forms="float32 full-int8")


def arrays() -> Iterator[Probe]:
    ranks = [MATRIX, RANK_5]
    yield from each("Shape", [[None, 4]], "float32")
    yield Probe(tf.rank, [tf.TensorSpec(None)])
    yield from each("BroadcastArgs", [[2], [2]], "int32")
    yield from each("Reshape", [MATRIX], QUANTIZED, [4, 2])
    yield from each("ExpandDims", [[None, None]], "float32", 1)
    yield from each("Squeeze", [[None, 1, None]], "float32 string", axis=[1])
    yield from each("BroadcastTo", [RANK_5], PLAIN, [3, *RANK_5])
    yield from each("BroadcastTo", [MATRIX, whole(3)], "float32 int8 int16")
    yield from each("Fill", [whole(2), []], "float32 int32 int64 int16 int8 bool string")
    yield Probe(lambda x: tf.fill(tf.shape(x), x[0]), [tf.TensorSpec([None])], "partly-int8 partly-int16")
    yield from each("Tile", [MATRIX], ANY, [2, 3])
    yield from each("Range", [[], [], []], "float32 int32 int64")
    yield from each("Unpack", [MATRIX], PLAIN, num=2)
    yield from each("SplitV", [MATRIX], NUMBERS, [1, 3], 1, num_split=2)
    yield from each("MirrorPad", [MATRIX], NUMBERS, [[1, 1], [0, 1]], mode="REFLECT")
    yield from each("ReverseV2", [MATRIX], PLAIN, [1])
    yield from each("ReverseSequence", [MATRIX, whole(2)], "float32", seq_dim=1)
    yield from each("SpaceToDepth DepthToSpace", [IMAGE], "float32 int32 full-int8", block_size=2)
    yield from each("MatrixDiag", [MATRIX], "float32")
    yield from each("MatrixSetDiag", [[4, 4], [4]], "float32")
    yield Probe(lambda *xs: tf.concat(xs, 0), [MATRIX, MATRIX], PLAIN)
    yield Probe(lambda *xs: tf.stack(xs), [MATRIX, MATRIX], NUMBERS)
    yield Probe(lambda x: tf.split(x, 2), forms=NUMBERS)
    yield Probe(lambda x, y, at: xla.dynamic_update_slice(x, y, at), [MATRIX, [1, 2], whole(2)], "float32 int32 bool")
    yield Probe(lambda x, y, at: xla.dynamic_update_slice(x, y, at), [MATRIX, [1, 2], whole(2, dtype=tf.int64)])
    for shape in (*ranks, [2, *RANK_5]):
        order = np.arange(len(shape), dtype="int32")[::-1]
        yield from each("Transpose", [shape], PLAIN if shape == MATRIX else QUANTIZED, order)
    for shape in ranks:
        ones = [1] * len(shape)
        forms = ANY if shape == MATRIX else QUANTIZED
        yield from each("Pad", [shape], NUMBERS, [[1, 1]] * len(shape))
        yield from each("PadV2", [shape], QUANTIZED, [[1, 1]] * len(shape), 1.0)
        yield from each("Slice", [shape], forms, ones, ones)
        yield from each("StridedSlice", [shape], forms, ones, shape, [2] * len(shape))
    for masks in ({"ellipsis_mask": 1}, {"new_axis_mask": 1}):
        yield from each("StridedSlice", [[None, None, 4], whole(2), whole(2), whole(2)], "float32", **masks)
        yield from each("StridedSlice", [tf.TensorSpec(None), whole(2), whole(2), whole(2)], "float32", **masks)
    for blocks in ([2], [2, 2]):
        shape = [4] * (len(blocks) + 2)
        yield from each("SpaceToBatchND BatchToSpaceND", [shape], QUANTIZED, blocks, [[0, 2]] * len(blocks))


def indexing() -> Iterator[Probe]:
    yield from each("GatherV2", [MATRIX, whole(3)], ANY, 1)
    yield from each("GatherV2", [MATRIX, whole(2, 3)], QUANTIZED, 1, batch_dims=1)
    yield from each("GatherV2", [MATRIX, whole(3, dtype=tf.int16)], "float32", 1)
    yield from each("GatherNd", [MATRIX, whole(3, 2)], ANY)
    yield from each("GatherNd", [MATRIX, whole(3, 2, dtype=tf.int16)], "float32")
    yield from each("ScatterNd", [whole(2, 1), MATRIX], "float32 int32 bool", [3, 4])
    yield from each("SparseToDense", [whole(2, 1), whole(1), [2], []], "float32 int32 int64 int8 uint8")
    yield from each("OneHot", [whole(2), whole(), [], []], "float32 int32")
    yield from each("SegmentSum", [MATRIX, whole(2)], "float32 int32")
    segments = " ".join(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min"))
    yield from each(segments, [MATRIX, whole(2)], "float32", 3)
    yield from each("TopKV2", [MATRIX], NUMBERS, 2)
    yield from each("Where", [MATRIX], "bool float32 int32")
    yield from each("Unique", [[4]], "float32 int32")
    yield from each("NonMaxSuppressionV4", [MATRIX, [2]], "float32", 2, 0.5, 0.0, pad_to_max_output_size=True)
    yield from each("NonMaxSuppressionV5", [MATRIX, [2]], "float32", 2, 0.5, 0.0, 0.5, pad_to_max_output_size=True)
    yield from each("Sum Mean Max Min", [MATRIX], WORDS, 1)
    yield from each("Prod Cumsum", [MATRIX], "float32 int32 int64", 1)
    yield from each("Any All", [MATRIX], "bool", 1)
    yield from each("ArgMax ArgMin", [MATRIX], "float32 int32 int8 uint8 bool full-int8", 1)
    yield from each("RandomUniform RandomStandardNormal", [[2]], "int32", dtype=tf.float32)
    yield from each("Multinomial", [MATRIX], "float32", 3)


def layers() -> Iterator[Probe]:
    """Dynamic-range quantization leaves weights of fewer than 1,024 elements alone."""
    window: dict[str, Any] = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    dilated = window | {"dilations": [1, 2, 2, 1]}
    kernel = weights(4, 256)
    bias = weights(256)

    def rounded(x: Any) -> Any:
        ends = np.abs(x).max((0, 1, 2))
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -ends, ends, narrow_range=True)

    def widened(x: Any) -> Any:
        return tf.nn.conv2d_transpose(x, weights(1, 1, 256, 4), [1, 8, 8, 256], 2)

    yield Probe(lambda x: x @ kernel, forms=WEIGHTED)
    yield Probe(lambda x: x @ kernel + bias, forms=f"{WEIGHTED} dynamic-whole weights-float16")
    yield Probe(lambda x: raw.BatchMatMulV2(x=x, y=kernel) + bias, [[2, 3, 4]], WEIGHTED)
    yield Probe(tf.matmul, [[2, 3, 4], [2, 4, 3]], QUANTIZED)
    yield Probe(lambda x: x @ weights(2, 4, 256), [[2, 3, 4]], "dynamic")
    yield from each("Conv2D", [IMAGE], WEIGHTED, weights(2, 2, 4, 64), **window)
    yield from each("Conv2D", [IMAGE], WEIGHTED, weights(2, 2, 2, 128), **window)
    yield from each("Conv2D", [IMAGE], "dynamic", weights(16, 16, 4, 1), **window)
    yield from each("Conv2D", [IMAGE], "float32", weights(2, 2, 4, 4), **dilated)
    yield from each("DepthwiseConv2dNative", [IMAGE], WEIGHTED, weights(2, 2, 4, 64), **window)
    yield from each("DepthwiseConv2dNative", [IMAGE], QUANTIZED, weights(2, 2, 4, 1), **dilated)
    yield Probe(widened, [IMAGE], WEIGHTED)
    yield Probe(lambda x: widened(x) + bias, [IMAGE], QUANTIZED)
    yield Probe(lambda x: tf.nn.relu(widened(x) + bias), [IMAGE], QUANTIZED)
    yield from each("Conv3D", [RANK_5], "float32", weights(1, 1, 2, 4, 2), [1] * 5, "SAME")
    yield Probe(lambda x: tf.nn.conv3d_transpose(x, weights(1, 1, 2, 4, 4), RANK_5, 1), [RANK_5])
    yield from each("AvgPool MaxPool", [IMAGE], QUANTIZED, ksize=[1, 2, 2, 1], **window)
    yield from each("LRN", [IMAGE], "float32")
    yield from each("RFFT2D", [MATRIX], "float32", MATRIX)
    for sampling in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield from each("ResizeBilinear ResizeNearestNeighbor", [IMAGE], QUANTIZED, [3, 5], **sampling)
    yield Probe(lambda x: tf.sin(tf.tanh(tf.sin(x))), forms="partly-int8 partly-int16")
    yield Probe(lambda x: tf.sin(tf.quantization.fake_quant_with_min_max_args(x)))
    yield Probe(lambda x: tf.nn.conv2d(x, rounded(kernel[None, None]), **window), [IMAGE])


def state() -> Iterator[Probe]:
    total = tf.Variable(weights(*MATRIX))
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], np.array([1])), -1)
    lstm = tf_keras.layers.LSTM(32, return_sequences=True)
    lstm(tf.zeros([1, 2, 32]))
    flag = whole(dtype=tf.bool)
    yield Probe(lambda x, flag: tf.cond(flag, lambda: tf.sin(x), lambda: -x), [MATRIX, flag])
    yield Probe(lambda flag: tf.while_loop(lambda own: own, lambda own: [~own], [flag]), [flag])
    yield Probe(total.assign_add, keep=total)
    yield Probe(lambda keys: (table.lookup(keys), table.size()), forms="string", keep=table)
    yield Probe(lstm, [[1, 2, 32]], "float32 dynamic", keep=lstm)
    yield Probe(tf.linalg.inv, [[4, 4]], "custom")


def configure(converter: Any, form: str, samples: Callable[[], Iterator[list[Any]]]) -> None:
    extent, _, target = form.partition("-")
    converter.allow_custom_ops = form == "custom"
    converter._experimental_disable_per_channel_quantization_for_dense_layers = form == "dynamic-whole"
    if target or extent == "dynamic":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if target == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if extent in ("full", "partly"):
        converter.representative_dataset = samples
    if extent == "full":
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(target)
    if target == "int16":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
        # The int16 quantizer leaves int8's versions and the float model's release. This step writes the file anew.
        converter.optimizations.append(tf.lite.Optimize.EXPERIMENTAL_SPARSITY)


def convert(probe: Probe, form: str) -> bytes:
    dtype = form if hasattr(tf, form) else "float32"
    specs = [spec if isinstance(spec, tf.TensorSpec) else tf.TensorSpec(spec, dtype) for spec in probe.inputs]
    function = tf.function(lambda *xs: probe.body(*xs), autograph=False).get_concrete_function(*specs)
    rng = np.random.default_rng(0)

    def samples() -> Iterator[list[Any]]:
        yield [
            rng.uniform(*probe.span, [size or 3 for size in spec.shape]).astype(spec.dtype.as_numpy_dtype)
            for spec in specs
        ]

    with tempfile.TemporaryDirectory() as folder:
        if probe.keep is None:
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
        else:
            tf.saved_model.save(tf.train.Checkpoint(keep=probe.keep), folder, function)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        configure(converter, form, samples)
        return bytes(converter.convert())


def describe(graph: Any, number: int) -> Any:
    """The dtype and the shape, and if it is quantized the number of scales and the first. A missing operand is null."""
    if number < 0:
        return None
    tensor = graph.tensors[number]
    plain: list[Any] = [DTYPES[tensor.type], [] if tensor.shape is None else tensor.shape.tolist()]
    scales = getattr(tensor.quantization, "scale", None)
    return plain if scales is None else [*plain, len(scales), float(f"{scales[0]:.1e}")]


def uses(file: bytes) -> Iterator[dict[str, Any]]:
    """Operators of one kind share the highest of their versions, so above 1 only the one of its kind counts."""
    model = schema.ModelT.InitFromPackedBuf(file, 0)
    (buffer,) = [entry.buffer for entry in model.metadata if entry.name == b"min_runtime_version"]
    release = [int(part) for part in re.findall(rb"\d+", bytes(model.buffers[buffer].data))]
    operators = [(graph, operator) for graph in model.subgraphs for operator in graph.operators or []]
    counts = Counter(model.operatorCodes[operator.opcodeIndex].builtinCode for _, operator in operators)
    for graph, operator in operators:
        code = model.operatorCodes[operator.opcodeIndex]
        given = vars(operator.builtinOptions) if operator.builtinOptions else {}
        if counts[code.builtinCode] == 1 or code.version == 1:
            yield {
                "name": OPERATORS[code.builtinCode],
                "version": code.version,
                "release": release,
                "alone": len(operators) == 1,
                "options": {ours: int(given[theirs]) for theirs, ours in OPTIONS.items() if theirs in given},
                "inputs": [describe(graph, number) for number in operator.inputs],
                "outputs": [describe(graph, number) for number in operator.outputs],
            }


def main() -> None:
    """A probe's forms are given broadly, so TensorFlow refuses some."""
    lines = set()
    for probe in (probe for group in (elementwise, arrays, indexing, layers, state) for probe in group()):
        for form in probe.forms.split():
            try:
                lines |= {json.dumps(use, separators=(",", ":")) for use in uses(convert(probe, form))}
            except (ConverterError, RuntimeError, ValueError, TypeError) as error:
                print(f"refused in the form {form}: {error!r:.300}")
    (Path(__file__).parent / "versions.jsonl").write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
