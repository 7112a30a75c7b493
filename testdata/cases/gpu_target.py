"""Operators that a GPU declines, for `--target gpu`."""

from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras

from . import Case, Function, case, floats, ints, signatures

F = Function


def loop(steps: Any, a: Any, weights: Any) -> Any:
    """Gives the state after each row of `a`."""

    def step(at: Any, state: Any, states: Any) -> Any:
        state = tf.tanh(state @ weights + a[at])
        return at + 1, state, states.write(at, state)

    start = (0, tf.zeros(a.shape[1:]), tf.TensorArray(tf.float32, a.shape[0], element_shape=a.shape[1:]))
    return tf.while_loop(lambda at, *_: at < steps, step, start)[2].stack()


@case
def gpu_whole(folder: Path) -> Case:
    """Each signature can be made to run wholly on the GPU."""
    image, cube, rows, line = floats(2, 4, 6, 3), floats(3, 2, 4), floats(3, 4), floats(4)
    square, volume = floats(4, 4), floats(2, 2, 3, 3, 2)
    kernel, edges = floats(3, 3, 2, 3), [[0, 0], [1, 1], [1, 1], [0, 0]]
    token, table, slopes, column = floats(3, 1, 4), floats(5, 4), floats(4, 6, 1), floats(3, 1)

    lstm = tf_keras.layers.LSTM(3, return_sequences=True)
    lstm(cube)
    lstm.set_weights([floats(*weight.shape) for weight in lstm.weights])

    def high(body: Any) -> Function:
        return F(lambda a: tf.reshape(body(tf.reshape(a, [2, 2, 2, 3, 2, 3])), [-1]), image)

    def volumes(a: Any) -> Any:
        a = tf.reshape(a, [2, 4, 2, 3, 3])
        return tf.reshape(tf.nn.relu(tf.nn.conv3d(a, volume, [1, 2, 1, 2, 1], "SAME")), [-1, 2])

    def overwritten(a: Any) -> Any:
        shared = tf.tanh(a) + a
        return tf.sin(tf.reshape(shared, [4, 3]) * 2), tf.cos(shared)

    functions = {
        "pack": F(lambda a, b: [tf.stack([a, b], 1), tf.stack([b, a], 2)], rows, floats(3, 4)),
        "unpack": F(lambda a: tf.add_n([tf.sin(part) for part in tf.unstack(a, axis=3)]), image),
        "split": F(lambda a, b, c: [*tf.split(a, [1, 2], 0), *tf.split(b, 2), *tf.split(c, 2, 1)], rows, line, cube),
        "constant_part": F(lambda a: tf.concat([token, a, tf.zeros([3, 1, 4]), a, token], 1), cube),
        "broadcast": F(lambda a, b: [tf.broadcast_to(a, [2, 3, 4]), tf.fill([2, 3], b)], line, floats()),
        "unequal_ranks": F(
            lambda a, b, c: [a - b, b / (tf.abs(c) + 1), c * column, a + slopes[:2, :4, 0]], cube, line, rows
        ),
        "small_first": F(lambda a, b: [b - a, slopes - a, 2 - a, tf.maximum(b, a)], image, floats(2, 1, 6, 1)),
        "vectors": F(
            lambda a, b: [a * line + b, tf.nn.softmax(a), tf.reduce_sum(a), tf.pad(a, [[1, 2]])], line, floats()
        ),
        "same_operand": F(lambda a: [tf.maximum(a, a), tf.pow(tf.exp(a), a), tf.math.atan2(a, a)], rows),
        "overwritten": F(overwritten, rows),
        "slices": F(lambda a, b: [a[1, ::-2, ..., None, 1:9], b[-1], b[:, 1:3], a[:, 1::2, -3:]], image, rows),
        "reverse": F(lambda a, b: [tf.reverse(a, [0, 1, 3]), tf.reverse(b, [0])], image, cube),
        "pads": F(lambda a: [tf.pad(a, [[1, 2], [2, 1]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")], rows),
        "batch_pad": F(lambda a: tf.pad(a, [[1, 0], [0, 1], [2, 1]], constant_values=0.5), cube),
        "gather": F(lambda a: [tf.gather(a, 1, axis=2), tf.gather(a, [[2, 0], [1, 1]])], cube),
        "embedding": F(lambda a: tf.gather(table, a), ints(2, 3, low=0, high=4)),
        "blocks": F(
            lambda a: tf.batch_to_space(
                tf.tanh(tf.space_to_batch(a, [2, 3], [[1, 1], [0, 3]])), [2, 3], [[0, 1], [2, 0]]
            ),
            image,
        ),
        "select": F(lambda a, b: [tf.where(b > 0, a, b), tf.where(a < 0, 0.5, a)], rows, line),
        "activations": F(lambda a: [tf.clip_by_value(a, 0, 1), tf.nn.relu(a) - slopes * tf.nn.relu(-a)], image),
        "norms": F(lambda a: [tf.nn.log_softmax(a), tf.nn.l2_normalize(a, 3), tf.nn.lrn(a, 1, 2.0, 0.3, 0.75)], image),
        "reductions": F(
            lambda a, b: [tf.reduce_max(a, [0, 2]), tf.reduce_mean(b, 1), tf.reduce_sum(b, 0)], image, cube
        ),
        "running_sums": F(
            lambda a: [tf.cumsum(a, 1, exclusive=True, reverse=True), tf.cumsum(a), tf.cumsum(a, -1)], rows
        ),
        "products": F(
            lambda a, b: [tf.matmul(a, b, transpose_b=True), table @ tf.transpose(b), a @ square], cube, rows
        ),
        "groups": F(lambda a: tf.nn.conv2d(a, volume[0, :, :, :1].repeat(3, 3), 1, "SAME"), image),
        "upsampling": F(lambda a: tf.nn.conv2d_transpose(a, kernel, [2, 6, 10, 2], 2, "SAME"), floats(2, 3, 5, 3)),
        "depth": F(lambda a: tf.nn.depth_to_space(tf.tanh(tf.nn.space_to_depth(a, 2)), 2), image),
        "padded_pool": F(lambda a: tf.nn.max_pool2d(tf.pad(a - 2, edges), 2, 1, "VALID"), image),
        "padded_with_value": F(
            lambda a: tf.nn.conv2d(tf.pad(a, edges, constant_values=1), volume[0], 1, "VALID"), image
        ),
        "multiplier": F(lambda a: tf.nn.depthwise_conv2d(a, kernel[:1, :1, :1].repeat(3, 2), [1] * 4, "SAME"), image),
        "steep_leaks": F(lambda a: [tf.nn.leaky_relu(a, -0.3), tf.nn.leaky_relu(a, 1.5)], rows),
        "output_that_is_read": F(lambda a: [a @ square, tf.nn.relu(a @ square + line)], rows),
        "volume": F(volumes, image),
        "high_transpose": high(lambda a: tf.transpose(a, [5, 3, 1, 4, 2, 0])),
        "high_arithmetic": high(lambda a: tf.nn.softmax(a - tf.reduce_mean(a, [1, 2, 4], keepdims=True))),
        "high_moves": high(lambda a: tf.tile(tf.concat(tf.split(a, 3, 3)[::-1], 3)[:, 1:, :, ::2], [1, 2, 1, 1, 1, 2])),
        "high_product": high(lambda a: tf.matmul(a, a[:1], transpose_a=True) @ rows),
        "loop": F(lambda a: loop(3, a, square), cube),
        "lstm": F(lambda a: lstm(a), cube),
    }
    return signatures(folder, functions, keep=lstm.weights)


@case
def gpu_partial(folder: Path) -> Case:
    """Each signature has something that must stay on the CPU."""
    cube, square = floats(3, 2, 4), floats(4, 4)

    def island(a: Any) -> Any:
        dense = tf.raw_ops.MatrixDiag(diagonal=tf.tanh(a @ square))
        return tf.reverse_sequence(tf.nn.log_softmax(dense), [1, 2, 2], 1, 0)

    functions = {
        "open": F(lambda a: tf.nn.log_softmax(a), cube, again=[[floats(1, 2, 4)]]),
        "island": F(island, cube),
        "counted_loop": F(lambda a, b: loop(tf.minimum(tf.abs(b), 3), a, square), cube, ints()),
    }
    return signatures(folder, functions)
