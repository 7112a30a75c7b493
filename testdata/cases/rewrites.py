"""Each rewrite, beside the look-alikes that it must leave alone."""

import math
from functools import partial
from pathlib import Path
from typing import Any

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
