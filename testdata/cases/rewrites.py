"""Each rewrite, beside the look-alikes that it must leave alone."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, Function, case, floats, signatures

F = Function


@case
def shape_rewrites(folder: Path) -> Case:
    x, cube, wider = floats(3, 4), floats(2, 3, 3, 3), [[floats(5, 4)]]
    last, first = partial(tf.transpose, perm=[0, 2, 3, 1]), partial(tf.transpose, perm=[0, 3, 1, 2])

    def flatten_inner(a: Any) -> Any:
        dims = tf.shape(a)
        return tf.reshape(a, [dims[0], tf.reduce_prod(dims[1:])])

    def guarded(a: Any) -> Any:
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(a < 100), [a])]):
            return tf.tanh(tf.debugging.check_numerics(a, "not finite"))

    functions = {
        "no_op_reshape": F(lambda a: tf.tanh(tf.reshape(a, [3, 4])), x, becomes="TANH"),
        "no_op_open_reshape": F(lambda a: tf.tanh(tf.reshape(a, [-1, 4])), x, again=wider, becomes="TANH"),
        "look_alike_reshape": F(lambda a: tf.reshape(a, [-1, 4]), x, again=[[floats(2, 8)]], becomes="RESHAPE"),
        "reshape_chain": F(lambda a: tf.squeeze(tf.reshape(a, [2, 1, 6]), 1), x, becomes="RESHAPE"),
        "shape_arithmetic": F(flatten_inner, cube, again=[[floats(1, 3, 3, 3)]], becomes="RESHAPE"),
        "mean_keeps_axes": F(lambda a: tf.reshape(tf.reduce_mean(a, 1), [3, 1]), x, becomes="MEAN"),
        "mean_in_another_shape": F(lambda a: tf.reshape(tf.reduce_mean(a, 1), [1, 3]), x, becomes="MEAN RESHAPE"),
        "assertion": F(guarded, x, becomes="TANH"),
        "tile_once": F(lambda a: tf.tanh(tf.tile(a, [1, 1])), x, becomes="TANH"),
        "tile_twice": F(lambda a: tf.tile(a, [1, 2]), x, becomes="TILE"),
        "broadcast_into_add": F(lambda a, b: a + tf.broadcast_to(b, [3, 4]), x, floats(4), becomes="ADD"),
        "broadcast_into_select": F(
            lambda a, b: tf.where(tf.broadcast_to(b, [3, 4]), a, tf.zeros_like(a)), x, x[0] > 0, becomes="SELECT_V2"
        ),
        "broadcast_into_product": F(
            lambda a, b: a @ tf.broadcast_to(b, [2, 3, 3]), cube[:, 0], cube[0, :1], becomes="BATCH_MATMUL"
        ),
        "broadcast_that_widens": F(lambda a: tf.broadcast_to(a, [2, 3, 4]) * a, x, becomes="BROADCAST_TO MUL"),
        "broadcast_that_is_summed": F(
            lambda a, b: a @ tf.broadcast_to(b, [4, 2]), x, floats(1, 2), becomes="BROADCAST_TO BATCH_MATMUL"
        ),
        "zeros_that_widen": F(lambda a: a + tf.zeros([3, 4]), floats(1, 4), again=[[x]], becomes="ADD"),
        "transposes_cancel": F(lambda a: first(tf.nn.relu(last(a) + x[0, :3])), cube, becomes="ADD"),
        "transposes_merge": F(lambda a: last(last(a)), cube, becomes="TRANSPOSE"),
        "transpose_into_mean": F(lambda a: tf.reduce_mean(last(a), [1, 2]), cube, becomes="MEAN"),
        "transposes_differ": F(lambda a: last(a) - first(a), cube, becomes="TRANSPOSE TRANSPOSE SUB"),
        "exact_casts": F(lambda a: -tf.cast(tf.cast(a, tf.float64), tf.float32), x, becomes="NEG"),
        "lossy_casts": F(lambda a: tf.cast(tf.cast(a, tf.int32), tf.float32), x, becomes="CAST CAST"),
    }
    return signatures(folder, functions)


@case
def computed_numbers(folder: Path) -> Case:
    """Numbers whose meaning shows only at run time: integers too large for float32, edge values, and sizes of -1."""
    words = np.array([2**24 + 1, -(2**24) - 3, 2**31 - 1, -(2**31), 16777999, 7, -7, 0], "int32")
    longs, divisors = words.astype("int64") * 1001 + 2, np.array([1, 2, -2, 3, 1000, 2, -14, 5], "int32")
    double, whole = partial(tf.cast, dtype=tf.float64), partial(tf.cast, dtype=tf.int64)

    def halve_twice(a: Any) -> Any:
        return tf.while_loop(lambda at, _: at < 2, lambda at, x: (at + 1, whole(x / 2)), (0, a))[1]

    def resized(a: Any) -> Any:
        result = tf.reshape(a, [tf.shape(a)[0] - 3, 2])
        return result, tf.shape(result)[0]

    functions = {
        "scaled": F(lambda a: whole(double(a) * 3 + 1), longs),
        "in_halves": F(lambda a: whole(tf.floor(double(a) * 1.5 - 0.25)), longs),
        "halved": F(lambda a: tf.cast(a / 2, tf.int32), words, becomes="DIV"),
        "thousands": F(lambda a: tf.cast(tf.floor(a / 1000), tf.int32), words, becomes="FLOOR_DIV"),
        "rounded": F(lambda a, b: [whole(to(a / b)) for to in (tf.math.ceil, tf.round, tf.identity)], words, divisors),
        "zero_divisor": F(lambda a, b: tf.where(b == 0, a, tf.cast(a / b, tf.int32)), divisors, words),
        "infinite_quotient": F(lambda a, b: [tf.floor(a / b) > 100, tf.minimum(tf.floor(a / b), 100)], divisors, words),
        "remainder_by_zero": F(lambda a, b: double(a) % double(b) < 3, divisors, words),
        "least_int32": F(lambda a: tf.cast(tf.abs(double(a)) / 4, tf.int32), words),
        "product": F(lambda a, b: [whole(double(a) * double(b)), whole(tf.reduce_sum(double(a)))], words, divisors),
        "remainder": F(lambda a: [rest := double(a) % 10, whole(rest * 0.37)], longs),
        "offset": F(lambda a: tf.cast(double(a) - 1.7e9, tf.float32), divisors.astype("int64") + 1_700_000_000),
        "compared": F(lambda a, b: double(a) < double(b), longs, longs + divisors % 2),
        "moved": F(lambda a, b: whole(tf.concat([double(a), b], 0)), longs, floats(2).astype("float64")),
        "in_a_loop": F(halve_twice, longs),
        "small": F(lambda a: whole(double(a) * 0.37), np.array([3, 250], "uint8")),
        "share_of_size": F(lambda a: a[: whole(double(tf.size(a)) * 0.37)], floats(9), again=[[floats(20)]]),
        "erfc_of_zero": F(lambda a: tf.math.erfc(a) - 1, np.zeros(2, "float32")),
        "zeros_that_widen": F(lambda a, b: tf.maximum(a * 0, b), floats(3, 4), floats(3, 1)),
        "ones_that_widen": F(
            lambda a, b: tf.minimum(b, tf.exp(a - a)), floats(3, 4), floats(1, 4), again=[[floats(2, 4), floats(1, 4)]]
        ),
        "size_of_minus_one": F(resized, floats(2, 3), again=[[floats(6, 1)]]),
    }
    return replace(signatures(folder, functions), flags=["--narrow-float64"])


@case
def layer_rewrites(folder: Path) -> Case:
    # Height, width and channels are alike, so that a wrong axis would still broadcast.
    image, rows, tokens = floats(1, 4, 4, 4), floats(4, 4), floats(2, 3, 4)
    kernel, matrix, bias, scale, column = floats(3, 3, 4, 4), floats(4, 4), floats(4), floats(4), floats(4, 1)
    large, variance = floats(1, 10, 10, 4), floats(4, low=0.3)

    def conv(a: Any, padding: str = "SAME", stride: int = 1) -> Any:
        return tf.nn.conv2d(a, kernel, stride, padding)

    def normalize(a: Any) -> Any:
        return tf.compat.v1.nn.fused_batch_norm(a, scale, bias, -bias, variance, is_training=False)[0]

    def pad(a: Any, value: float = 0) -> Any:
        return tf.pad(a, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=value)

    def layer_norm(a: Any) -> Any:
        return tf.nn.batch_normalization(a, *tf.nn.moments(a, [-1], keepdims=True), bias, scale, 1e-3)

    def causal(a: Any) -> Any:
        spread = tf.space_to_batch(a, [2, 2], [[4, 0], [4, 0]])
        return tf.batch_to_space(conv(spread, "VALID"), [2, 2], [[0, 0], [0, 0]])

    def other_blocks(a: Any) -> Any:
        return tf.batch_to_space(conv(tf.space_to_batch(a, [2, 2], [[0, 0]] * 2), "VALID"), [4, 1], [[0, 0]] * 2)

    norm = "MEAN SQUARED_DIFFERENCE MEAN ADD RSQRT SUB MUL"
    functions = {
        "conv_block": F(lambda a: tf.nn.relu6(normalize(conv(a) + bias)), image, becomes="CONV_2D"),
        "depthwise_block": F(
            lambda a: tf.clip_by_value(tf.nn.depthwise_conv2d(a, kernel[..., :1], [1] * 4, "SAME") * scale, -1, 1),
            image,
            becomes="DEPTHWISE_CONV_2D",
        ),
        "one_group_a_channel": F(
            lambda a: tf.nn.conv2d(a, kernel[:, :, :1], 1, "SAME"), image, becomes="DEPTHWISE_CONV_2D"
        ),
        "conv_is_an_output": F(lambda a: [y := conv(a), tf.nn.relu(y)], image, becomes="CONV_2D RELU"),
        "scale_along_width": F(lambda a: conv(a) * column, image, becomes="CONV_2D MUL"),
        "shift_along_width": F(lambda a: conv(a) + column, image, becomes="CONV_2D ADD"),
        "activation_between": F(lambda a: normalize(tf.nn.relu(conv(a))), image, becomes="CONV_2D MUL ADD"),
        "tanh_is_not_fused": F(lambda a: tf.tanh(conv(a)), image, becomes="CONV_2D TANH"),
        "scale_before": F(lambda a: conv(a / scale), image, becomes="CONV_2D"),
        "shift_before_padding": F(lambda a: conv(a + bias), image, becomes="ADD CONV_2D"),
        "pad_is_same": F(lambda a: conv(pad(a), "VALID"), image, again=[[large]], becomes="CONV_2D"),
        "pad_is_not_same": F(lambda a: conv(pad(a), "VALID", 2), image, becomes="PAD CONV_2D"),
        "pad_is_not_zero": F(lambda a: conv(pad(a, 1.5), "VALID"), image, becomes="PADV2 CONV_2D"),
        "pad_before_pool": F(lambda a: tf.nn.max_pool2d(pad(a), 3, 1, "VALID"), image, becomes="PAD MAX_POOL_2D"),
        "dilated": F(lambda a: tf.nn.atrous_conv2d(a, kernel, 3, "SAME") + bias, large, becomes="CONV_2D"),
        "dilated_causal": F(causal, large, becomes="PAD CONV_2D"),
        "dilated_look_alike": F(other_blocks, large, becomes="SPACE_TO_BATCH_ND CONV_2D BATCH_TO_SPACE_ND"),
        "conv1d_block": F(
            lambda a: tf.nn.relu(tf.nn.conv1d(a, kernel[0], 1, "SAME") + bias),
            tokens,
            becomes="RESHAPE CONV_2D RESHAPE",
        ),
        "dense_block": F(lambda a: tf.nn.relu((bias + a @ matrix) * scale), rows, becomes="FULLY_CONNECTED"),
        "dense_on_open_tokens": F(
            lambda a: tf.tensordot(a, matrix, 1) + bias, tokens, again=[[floats(1, 5, 4)]], becomes="FULLY_CONNECTED"
        ),
        "dense_scaled_by_row": F(lambda a: a @ matrix * column, rows, becomes="FULLY_CONNECTED MUL"),
        "bias_after_activation": F(lambda a: tf.nn.relu(a @ matrix) + bias, rows, becomes="FULLY_CONNECTED ADD"),
        "large_shift_before": F(lambda a: (a - 1000.0) @ matrix, rows + 1000, becomes="ADD FULLY_CONNECTED"),
        "layer_norm": F(layer_norm, tokens, becomes=f"{norm} MUL ADD"),
        "layer_norm_by_other_moments": F(
            lambda a: tf.nn.batch_normalization(a, *tf.nn.moments(-a, [-1], keepdims=True), bias, scale, 1e-3),
            tokens,
            becomes="NEG MEAN SQUARED_DIFFERENCE MEAN ADD RSQRT MUL MUL MUL SUB ADD",
        ),
        "layer_norm_into_dense": F(lambda a: layer_norm(a) @ matrix, rows, becomes=f"{norm} FULLY_CONNECTED"),
        "attention_scale": F(lambda a: (a @ matrix) @ a / 8, rows, becomes="FULLY_CONNECTED BATCH_MATMUL"),
    }
    return signatures(folder, functions)


@case
def activation_rewrites(folder: Path) -> Case:
    x, slopes = floats(4, 4, low=-5, high=5), floats(4)

    def gelu_by_tanh(a: Any, cubic: float) -> Any:
        return 0.5 * a * (1 + tf.tanh(math.sqrt(2 / math.pi) * (a + cubic * a * a * a)))

    functions = {
        "hard_swish": F(lambda a: tf.nn.relu6(3 + a) / 6 * a, x, becomes="HARD_SWISH"),
        "hard_swish_look_alike": F(lambda a: a * tf.nn.relu6(a + 2) * (1 / 6), x, becomes="ADD MUL MUL"),
        "gelu": F(tf.nn.gelu, x, becomes="GELU"),
        "gelu_by_erf": F(lambda a: a * (0.5 + 0.5 * tf.math.erf(a / math.sqrt(2))), x, becomes="GELU"),
        "gelu_by_tanh": F(lambda a: gelu_by_tanh(a, 0.044715), x, becomes="GELU"),
        "gelu_look_alike": F(lambda a: gelu_by_tanh(a, 0.05), x, becomes="MUL MUL MUL MUL ADD MUL TANH ADD MUL"),
        "prelu": F(lambda a: tf.nn.relu(a) - slopes * tf.nn.relu(-a), x, becomes="PRELU"),
        "prelu_look_alike": F(lambda a: tf.nn.relu(a) + slopes * tf.nn.relu(1 - a), x, becomes="RELU SUB MUL ADD"),
        "leaky_relu": F(lambda a: tf.maximum(a, 0.2 * a), x, becomes="LEAKY_RELU"),
        "leaky_look_alike": F(lambda a: tf.maximum(a, 1.5 * a), x, becomes="MUL MAXIMUM"),
        "relu6": F(lambda a: tf.minimum(tf.maximum(a, 0), 6), x, becomes="RELU6"),
        "relu5": F(lambda a: tf.minimum(tf.maximum(a, 0), 5), x, becomes="RELU MINIMUM"),
        "l2_normalize": F(lambda a: tf.math.l2_normalize(a, -1), x, becomes="L2_NORMALIZATION"),
        "l2_other_axis": F(lambda a: tf.math.l2_normalize(a, 0), x, becomes="SQUARE SUM MAXIMUM RSQRT MUL"),
    }
    return signatures(folder, functions)
