"""Values and sizes on which a runtime's kernel goes wrong, and ordinary networks that must get no guard."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, Function, case, floats, signatures

NAN, INF, LEAST = np.nan, np.inf, np.finfo("float32").min


def numbers(*values: Any) -> Any:
    return np.array(values, "float32")


def imputed(x: Any) -> Any:
    return tf.where(tf.math.is_nan(x), 7.0, x)


def finite(x: Any) -> Any:
    return tf.where(tf.math.is_finite(x), x, 7.0)


def image(x: Any) -> Any:
    return x[None, :, :, None]


def normalized(x: Any) -> Any:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-6)


@case
def edge_values(folder: Path) -> Case:
    gaps = numbers([1, 2, -1, 0.5], [NAN, 4, 3, 1], [2, 1, 0.5, NAN])
    zeros = numbers([1, 2, 3], [0, 0, 0])
    mask = np.array([[True, False, True], [False, False, True]])
    kernel, planes, dense = floats(1, 2, 1, 2), floats(1, 1, 2, 1, 2), floats(3, 3)
    grouped = floats(2, 2, 2, 6)

    def in_loop(x: Any) -> Any:
        return imputed(tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.exp(y) - 1), (0, x / 4))[1])

    def phases(x: Any) -> Any:
        return [tf.math.angle(tf.signal.rfft(x, [size])[:, :: size // 2]) for size in (16, 12, 1030)]

    functions = {
        "inverse_root": Function(tf.math.rsqrt, zeros),
        "inverse_root_tested": Function(lambda x: finite(tf.math.rsqrt(tf.reduce_sum(x, 1))), zeros),
        "inverse_root_capped": Function(lambda x: x * tf.minimum(tf.math.rsqrt(x * x), 1e3), zeros),
        "quotient_tested": Function(lambda a, b: finite(a / b * 0.5 + 1), numbers([1, -2, 0], [1, -2, 0]), zeros),
        "masked_logits": Function(lambda x, m: (x + tf.where(m, 0.0, -INF)) / 0.7, floats(2, 3), mask),
        "least_float_is_finite": Function(
            lambda x, m: tf.math.is_finite(x + tf.where(m, 0.0, LEAST)), numbers([1, 2, -INF], [1, 2, INF]), mask
        ),
        "masked_sigmoid": Function(lambda x, m: tf.sigmoid(tf.where(m, x, LEAST)), floats(2, 3), mask),
        "given_mask": Function(lambda x, mask: tf.sigmoid(x + mask), floats(4), numbers(-1e30, 0, -INF, LEAST)),
        "masked_root": Function(lambda x, m: [f(tf.where(m, x, INF)) for f in (tf.sqrt, tf.math.log)], zeros + 1, mask),
        "capped_exponential": Function(lambda x: tf.exp(tf.minimum(x, 88.7)), numbers(88.5, 100)),
        "missing_elementwise": Function(
            lambda x: [imputed(f(x)) for f in (tf.exp, tf.math.log, tf.sign, tf.sigmoid)], gaps
        ),
        "missing_extremes": Function(
            lambda x: [
                imputed(y)
                for y in (tf.maximum(x, 2.0), tf.minimum(x, x[::-1]), tf.reduce_max(x, 1), tf.reduce_min(x, 0))
            ],
            gaps,
        ),
        "missing_in_windows": Function(
            lambda x: [
                imputed(tf.nn.avg_pool2d(image(x), [1, 2], [1, 2], "VALID")),
                imputed(tf.nn.conv2d(image(x), kernel, 1, "VALID")),
                imputed(tf.nn.depthwise_conv2d(image(x), kernel, [1] * 4, "VALID")),
                imputed(tf.nn.conv3d(image(x)[None], planes, [1] * 5, "VALID")),
            ],
            gaps,
        ),
        "missing_in_loop": Function(in_loop, gaps),
        "sample_times": Function(lambda end: tf.range(0.25, end, 1 / 1600)[::100], np.float32(30)),
        "phase_of_real_bins": Function(phases, floats(6, 16, low=-2, high=1)),
        "wide_index": Function(lambda i: tf.one_hot(i, 4), np.array([1, 2**32 + 1, -1, -(2**32) + 2])),
        "open_groups": Function(
            lambda x: tf.nn.conv2d(x, grouped, 1, "SAME"),
            floats(2, 3, 3, 2),
            again=[[floats(2, 3, 3, 6)], [floats(2, 3, 3, 4)]],
        ),
        "plain_norm": Function(normalized, floats(2, 3), becomes="MEAN SUB SQUARED_DIFFERENCE MEAN ADD RSQRT MUL"),
        "plain_gate": Function(lambda x: tf.sigmoid(x @ dense), floats(2, 3), becomes="FULLY_CONNECTED LOGISTIC"),
        "plain_index": Function(lambda x: tf.one_hot(tf.argmax(x, 1), 3), floats(2, 3), becomes="ARG_MAX ONE_HOT"),
    }
    return signatures(folder, functions)


def on_selection(body: Callable[[Any], Any], *shape: int, axis: int = 0) -> Function:
    """Calls `body` on some of the rows along `axis`, then on none, and then on some again."""
    x, some = floats(*shape), np.arange(shape[axis]) != 1
    calls = [[x, some & False], [x + 1, some]]
    return Function(lambda x, keep: body(tf.gather(x, tf.where(keep)[:, 0], axis=axis)), x, some, again=calls)


def on_input(body: Callable[[Any], Any], *shape: int) -> Function:
    """Calls `body` on an input with rows, and then on one with none."""
    return Function(body, floats(*shape), again=[[floats(0, *shape[1:])]])


@case
def empty_tensors(folder: Path) -> Case:
    kernel, planes, query = floats(3, 3, 4, 4), floats(1, 2, 2, 4, 2), floats(2, 3)

    def conv(x: Any) -> Any:
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    def head(x: Any) -> Any:
        hidden = tf.nn.relu(conv(x))
        return tf.nn.avg_pool2d(tf.tanh(conv(hidden)) + hidden, 2, 2, "SAME")

    def windows(x: Any) -> Any:
        return [
            head(x),
            tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME"),
            tf.nn.max_pool2d(x, 2, 2, "SAME"),
            tf.nn.conv3d(x[:, None], planes, [1] * 5, "SAME"),
            tf.nn.conv2d_transpose(x, kernel, tf.shape(x) * [1, 2, 2, 1], 2),
            tf.nn.space_to_depth(x, 2),
            tf.nn.depth_to_space(x, 2),
            tf.pad(x, [[1, 0], [1, 1], [0, 0], [0, 0]]),
        ]

    def reductions(x: Any) -> Any:
        return [f(x, 0) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)]

    def moves(x: Any) -> Any:
        rows = tf.shape(x)[0]
        return [
            tf.unstack(x, axis=1),
            tf.reverse(tf.transpose(x), [0]),
            tf.reverse_sequence(x, tf.fill([rows], 2), 1),
            tf.broadcast_to(query[:1], tf.shape(x)),
            tf.scatter_nd(tf.range(rows)[:, None], x, tf.shape(x)),
            tf.nn.log_softmax(tf.transpose(x)),
        ]

    def lists(x: Any) -> Any:
        rows = tf.shape(x)[0]
        return [x[:, 1:], tf.range(rows), tf.where(x > 0), *tf.math.top_k(x, 2), tf.tile(query, [rows, 1])]

    def attend(past: Any) -> Any:
        return tf.nn.softmax(tf.matmul(query, past, transpose_b=True)) @ past

    def best(x: Any) -> Any:
        return tf.cond(tf.size(x) > 0, lambda: x[tf.argmax(x[:, 0])], lambda: tf.zeros([3]))

    def long_enough(x: Any) -> Any:
        return tf.cond(tf.shape(x)[0] >= 4, lambda: tf.math.top_k(x[:, 0], 4)[0], lambda: tf.zeros([4]))

    def summed_best(x: Any) -> Any:
        def step(i: Any, total: Any) -> Any:
            return i + 1, total + tf.argmax(x[:, 0] * tf.cast(i - 1, "float32"), output_type="int32")

        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, 0))[1]

    def tested_batch(x: Any) -> Any:
        return tf.cond(tf.shape(x)[0] > 0, lambda: tf.reduce_sum(conv(x)), lambda: -1.0), conv(x + 1)

    def decode(past: Any) -> Any:
        def step(i: Any, state: Any) -> Any:
            return i + 1, state + tf.nn.softmax(tf.matmul(state, past, transpose_b=True)) @ past

        return tf.while_loop(lambda i, _: i < 2, step, (0, tf.constant(query)))[1]

    def short_signal(x: Any) -> Any:
        frames = tf.signal.frame(x, 4, 2)[None]
        return tf.nn.conv1d(frames, kernel[0], 1, "SAME"), tf.nn.softmax(x[3:])

    def crops(boxes: Any) -> Any:
        picture = kernel[:1] + tf.reduce_sum(boxes)
        return conv(tf.image.crop_and_resize(picture, boxes, tf.zeros(tf.shape(boxes)[:1], "int32"), [2, 2]))

    def causal(x: Any) -> Any:
        places = tf.range(tf.shape(x)[1])
        scores = tf.matmul(x, x, transpose_b=True)
        return tf.nn.softmax(tf.where(places[:, None] - places >= 0, scores, -1e9)) @ x

    functions = {
        "cache_in_loop": on_input(decode, 4, 3),
        "short_signal": Function(short_signal, floats(9), again=[[floats(3)]]),
        "no_distinct": on_selection(lambda x: tf.nn.softmax(tf.unique(x[:, 0])[0]), 4, 3),
        "no_crops": on_input(crops, 3, 4),
        "no_scores": on_input(lambda x: tf.unstack(tf.nn.softmax(x[None]), axis=2), 4, 3),
        "emptied_in_branch": Function(
            lambda x, n: tf.nn.softmax(tf.cond(n < 3, lambda: x[:n], lambda: x)),
            floats(4),
            np.int32(2),
            again=[[floats(4), np.int32(0)]],
        ),
        "unused_cache": Function(
            lambda x, past, uses: tf.cond(uses, lambda: x + past, lambda: x * 2),
            floats(2, 3),
            floats(2, 3),
            True,
            again=[[floats(5, 3), floats(0, 3), False]],
        ),
        "plain_attention": Function(
            causal,
            floats(1, 3, 2),
            again=[[floats(2, 4, 2)]],
            becomes="SHAPE STRIDED_SLICE RANGE RESHAPE SUB GREATER_EQUAL BATCH_MATMUL SELECT_V2 SOFTMAX BATCH_MATMUL",
        ),
        "no_images": on_selection(windows, 3, 4, 4, 4),
        "no_lines": on_selection(windows, 2, 5, 4, 4, axis=1),
        "reductions": on_selection(reductions, 4, 3),
        "reductions_of_input": on_input(reductions, 4, 3),
        "moves": on_selection(moves, 4, 3),
        "moves_of_input": on_input(moves, 4, 3),
        "lists": on_selection(lists, 4, 3),
        "lists_of_input": on_input(lists, 4, 3),
        "empty_cache": on_input(attend, 4, 3),
        "no_boxes": on_input(lambda x: tf.image.non_max_suppression(x, x[:, 0], 3), 4, 4),
        "no_terms": Function(lambda a, b: a @ b + 1, floats(3, 0), floats(0, 2)),
        "guarding_branch": on_selection(best, 4, 3),
        "guarding_length": Function(long_enough, floats(5, 2), again=[[floats(3, 2)]]),
        "loop_that_never_runs": on_selection(summed_best, 4, 3),
        "tested_batch": on_input(tested_batch, 2, 3, 3, 4),
        "plain_network": Function(
            lambda x: tf.reduce_mean(tf.nn.max_pool2d(conv(x), 2, 2, "SAME"), [1, 2]),
            floats(1, 4, 4, 4),
            again=[[floats(2, 5, 6, 4)]],
            becomes="CONV_2D MAX_POOL_2D MEAN",
        ),
    }
    return signatures(folder, functions)
