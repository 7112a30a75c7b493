"""Models to quantize: each operator that has an integer kernel, and graphs trained with fake quantization."""

from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from . import SERVE, Case, Function, case, floats, signatures


def several(body: Any, *shapes: tuple[int, ...], low: float = -2, high: float = 2) -> Function:
    """A function with three calls, which are also its calibration samples."""
    first, *again = ([floats(*shape, low=low, high=high) for shape in shapes] for _ in range(3))
    return Function(body, *first, again=again)


def lstm(units: int, depth: int) -> Any:
    kernel, recurrent, bias = floats(depth, 4 * units) / 6, floats(units, 4 * units) / 6, floats(4 * units) / 6

    def step(state: Any, x: Any) -> Any:
        entry, forget, news, gate = tf.split(x @ kernel + state[0] @ recurrent + bias, 4, 1)
        cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(news)
        return tf.sigmoid(gate) * tf.tanh(cell), cell

    def run(a: Any) -> Any:
        def body(at: Any, output: Any, cell: Any, outputs: Any) -> Any:
            output, cell = step((output, cell), tf.gather(a, at))
            return at + 1, output, cell, outputs.write(at, output)

        zeros, steps = tf.zeros([a.shape[1], units]), a.shape[0]
        start = 0, zeros, zeros, tf.TensorArray(tf.float32, steps, element_shape=zeros.shape)
        return tf.while_loop(lambda at, *_: at < steps, body, start)[3].stack()

    return run


@case
def quantized_operators(folder: Path) -> Case:
    image, rows = (1, 6, 6, 8), (4, 32)
    matrix, filters, taps, table = floats(32, 40) / 8, floats(3, 3, 8, 16) / 8, floats(3, 3, 8, 16) / 4, floats(40, 32)
    bias, dead = floats(16), filters * tf.constant([0, 1e-9] + [1] * 14)
    lower, upper = floats(32, low=-1, high=0), floats(32, low=0.5, high=9)
    conv = partial(tf.nn.conv2d, strides=1, padding="SAME")

    def moved(a: Any) -> Any:
        left, right = tf.split(tf.transpose(tf.tanh(a)), 2)
        joined = tf.concat([tf.pad(left, [[1, 0], [0, 0]]), right[::2] * 3], 0)
        return tf.reshape(tf.stack([joined, tf.reverse(joined, [0])]), [-1])

    functions = {
        "dense": several(lambda a: tf.tanh(a @ matrix), rows),
        "conv": several(lambda a: tf.nn.max_pool2d(tf.nn.relu(conv(a, filters) + bias), 2, 2, "VALID"), image),
        "dead_filters": several(lambda a: conv(a, dead) + bias, image),
        "depthwise": several(lambda a: tf.nn.depthwise_conv2d(a, taps, [1] * 4, "VALID"), (1, 4, 4, 8)),
        "transposed": several(lambda a: tf.nn.conv2d_transpose(a, filters, [1, 6, 6, 8], 2), (1, 3, 3, 16)),
        "embedding": Function(lambda a: tf.gather(table, a), [[3, 0], [39, 7]], again=[[[[1, 2], [5, 8]]]]),
        "arithmetic": several(lambda a, b: -tf.square(a - b) * 0.5 + a, rows, rows),
        "bounds": several(lambda a: tf.minimum(tf.maximum(a, lower), upper), rows),
        "curves": several(lambda a: (tf.sigmoid(a), tf.nn.leaky_relu(a), tf.exp(a), tf.nn.softmax(a)), (4, 6)),
        "roots": several(lambda a: (tf.math.rsqrt(a), tf.math.log(a)), rows, low=0.5, high=4),
        "product": several(lambda a, b: a @ b, (2, 4, 6), (2, 6, 5)),
        "means": several(lambda a: (tf.reduce_mean(a, [1, 2]), tf.nn.avg_pool2d(a, 2, 2, "VALID")), image, low=0),
        "moves": several(moved, rows),
        "island": several(lambda a: tf.sin(a @ matrix, name="wave") * 2 + 1, rows),
        "lstm": several(lstm(16, 12), (5, 2, 12)),
    }
    return signatures(folder, functions)


@case
def quantized_in_training(folder: Path) -> Case:
    snap = tf.quantization.fake_quant_with_min_max_vars
    filters, bias, matrix = floats(3, 3, 4, 6) / 4, floats(6), floats(8, 5) / 4
    bounds = floats(6, low=0.5, high=0.9)

    def per_channel(a: Any) -> Any:
        kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(filters, -bounds, bounds, narrow_range=True)
        return snap(tf.nn.relu(tf.nn.conv2d(snap(a, -2.0, 2.0), kernel, 1, "SAME") + bias), 0.0, 6.0)

    def round_trips(a: Any) -> Any:
        def rounded(x: Any, bound: float, **how: Any) -> Any:
            return tf.quantization.quantize_and_dequantize_v2(x, -bound, bound, range_given=True, **how)

        return rounded(rounded(a, 2.0) @ rounded(matrix, 0.75, narrow_range=True), 3.0)

    functions = {
        "per_channel": several(per_channel, (1, 5, 5, 4)),
        "round_trips": several(round_trips, (4, 8)),
        "narrow": several(lambda a: snap(a, -1.0, 1.0, narrow_range=True), (4, 8)),
        "four_bits": several(lambda a: snap(a, -0.7, 1.3, num_bits=4), (4, 8)),
    }
    return signatures(folder, functions)


@case
def quantized_uneven_channels(folder: Path) -> Case:
    """One channel between the layers is twenty times the others, and counts for no more."""
    sizes = tf.constant([20.0] + [1.0] * 7)
    first, second = floats(1, 1, 4, 8) * sizes, floats(1, 1, 8, 4) / sizes[:, None]
    conv = partial(tf.nn.conv2d, strides=1, padding="SAME")
    return signatures(folder, {SERVE: several(lambda a: conv(tf.nn.relu(conv(a, first)), second), (1, 6, 6, 4))})


@case
def quantized_masks(folder: Path) -> Case:
    """Attention whose scores are masked, as they are in a transformer."""
    keys, allowed = floats(8, 6) / 2, tf.constant([1.0, 1.0, 0.0, 1.0, 0.0, 1.0])

    def attend(a: Any) -> Any:
        return tf.nn.softmax(a @ keys + (1 - allowed) * -1e9) @ tf.transpose(keys)

    return signatures(folder, {SERVE: several(attend, (16, 8))})


@case
def quantized_limits(folder: Path) -> Case:
    """Sizes and values for which an integer kernel, or one scale for a whole tensor, is unfit."""
    matrix, head = floats(32, 32) / 4, floats(8, 6) / 2
    sizes = tf.constant([1e5] + [1.0] * 31)
    corners = tf.constant([[20.0 * (at % 2) + at // 2, 20.0 * (at % 2)] for at in range(32)])
    boxes = tf.concat([corners, corners + 0.9], 1)
    twins = tf.repeat(floats(32, 16) / 8, 2, 1) + floats(32, 32) * 1e-5

    def drawn(body: Any, draw: Any) -> Function:
        return Function(body, *draw(), again=[draw(), draw()])

    def quarters() -> Any:
        """Their float sums are exact in any order."""
        return [(floats(1, 4, 4, 1, low=1) * 4).round() / 4]

    def wide(a: Any) -> Any:
        return tf.tile(a, [1, 128, 128, 1])

    def joined(a: Any) -> Any:
        y = tf.sigmoid(a @ head)
        return tf.reshape(tf.concat([y[:, :4] * 640, y[:, 4:]], 1), [1, -1, 6])

    def normalized(a: Any) -> Any:
        return a * tf.math.rsqrt(tf.reduce_mean(a * a, 1, keepdims=True) + 1e-6)

    def masked(a: Any, b: Any) -> Any:
        return tf.nn.softmax(a - 1e30 * (1 - tf.cast(b, tf.float32)))

    def detect(a: Any) -> Any:
        scores = tf.sigmoid(a @ twins)[0]
        picks = tf.image.non_max_suppression(boxes, scores, 10, 0.5)
        return tf.gather(boxes, picks), tf.gather(scores, picks)

    def flags() -> Any:
        return (floats(2, 16) > -1).astype("int32")

    functions = {
        "mean": drawn(lambda a: tf.reduce_mean(wide(a), [1, 2]), quarters),
        "sum": drawn(lambda a: tf.reduce_sum(wide(a), [1, 2]), quarters),
        "pool": drawn(lambda a: tf.nn.avg_pool2d(wide(a), 500, 1, "VALID")[:, :2, :2], quarters),
        "resize": several(lambda a: tf.image.resize(a, [1280, 3]), (1, 64, 2, 1)),
        "doubling": several(lambda a: tf.image.resize(a, [12, 10]), (1, 6, 5, 1)),
        "softmax": several(lambda a: tf.nn.softmax(tf.pad(a, [[0, 0], [0, 8000]], constant_values=-30)), (1, 4)),
        "rsqrt": drawn(tf.math.rsqrt, lambda: [10 ** floats(64, low=-1, high=2.7)]),
        "log": drawn(tf.math.log, lambda: [10 ** floats(64, low=-1, high=2.7)]),
        "norm": drawn(normalized, lambda: [floats(8, 16) * 10 ** floats(8, 1, low=-2, high=0)]),
        "mask": drawn(masked, lambda: [floats(2, 16), flags()]),
        "dead": several(lambda a: tf.nn.relu6(tf.nn.relu6(a @ matrix - 50) @ matrix) + a, (4, 32)),
        "features": drawn(lambda a: (a / sizes) @ matrix, lambda: [floats(8, 32, low=0, high=1) * sizes.numpy()]),
        "joined": several(joined, (16, 8)),
        "ranked": several(detect, (1, 32)),
    }
    return signatures(folder, functions)
