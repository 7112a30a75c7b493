"""float64 that float32 can stand for, float64 that it may not, and results that hang on rounding."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import Array, Case, case, floats, ints, rng, signatures
from . import Function as F

double, single, whole = (partial(tf.cast, dtype=dtype) for dtype in (tf.float64, tf.float32, tf.int64))


def doubles(*shape: int, low: float = -2, high: float = 2) -> Array:
    return rng.uniform(low, high, shape)


def repeated(step: Any, start: Any) -> Any:
    return tf.while_loop(lambda at, _: at < 3, lambda at, x: (at + 1, step(at, x)), (0, start))[1]


@case
def float64_kept(folder: Path) -> Case:
    """Each converts without --narrow-float64, and is called on numbers that float32 would spoil."""
    times, extremes = 1.7e9 + np.array([1.5, 20.25, 47.999]), np.array([1e-100, -1e300, 0, np.nan])
    words = np.array([2**31 - 1, -(2**31) + 3, 16777217, 2_000_000_001], "int32")
    divisors = np.array([3, -7, 16777218, 1_000_000_001], "int32")
    offset = doubles(1, 3, 3, 2) + 1e9

    def folded(a: Any) -> Any:
        """Each product of constants is small only in float64."""
        across = tf.constant([1.0, -1.0], tf.float64)
        volume, pair = tf.reshape(offset, [1, 1, 1, 18, 1]), tf.reshape(across, [1, 1, 2, 1, 1])
        results = [
            tf.constant(offset) @ across[:, None],
            tf.nn.conv2d(offset, tf.reshape(across, [1, 1, 2, 1]), 1, "SAME"),
            tf.nn.depthwise_conv2d(offset, tf.tile(tf.reshape(across, [2, 1, 1, 1]), [1, 1, 2, 2]), [1] * 4, "VALID"),
            tf.nn.conv2d_transpose(offset, tf.tile(across[None, None, None], [2, 2, 1, 1]), [1, 4, 4, 1], 1, "VALID"),
            tf.nn.conv3d_transpose(volume, pair, [1, 1, 1, 19, 1], 1, "VALID")[:, :, :, 1:-1],
            tf.nn.softmax(tf.constant(offset)),
        ]
        return [a + single(result) for result in results]

    functions = {
        "cast_down": F(lambda a: [single(a) * 2, whole(a)], times),
        "joined": F(lambda a, b: whole(tf.concat([a, double(b)], 0)), times, floats(2)),
        "joined_to_a_constant": F(lambda a: whole(tf.concat([tf.abs(double(a)), times], 0)), floats(2)),
        "missing": F(tf.math.is_nan, extremes),
        "one_product": F(lambda a, b: [single(double(a) * double(b)), single(double(a) / 255)], floats(5), floats(5)),
        "one_curve": F(lambda a: [single(tf.exp(double(a))), tf.sqrt(tf.abs(double(a)))], floats(5)),
        "compared": F(lambda a, b: [double(a) < double(b), tf.argmax(double(a))], floats(5), floats(5)),
        "quotient": F(lambda a, b: [a / b, tf.floor(a / b) > 1, single(tf.floor(a / b))], words, divisors),
        "infinite_quotient": F(lambda a, b: tf.floor(a / b) > 100, words, np.array([0, 0, 5, 9], "int32")),
        "total": F(lambda a: single(tf.reduce_sum(double(a[:2]))), words),
        "pixels": F(lambda a: whole((double(a) - 127.5) * 6 / 7), np.array([0, 3, 131, 255], "uint8")),
        "accuracy": F(lambda a, b: tf.reduce_mean(double(a < b)), ints(7), ints(7), again=[[ints(9), ints(9)]]),
        "cropped": F(lambda a: tf.image.central_crop(a, 0.6), floats(9, 7, 1), again=[[floats(12, 16, 1)]]),
        "through_a_loop": F(lambda a: whole(repeated(lambda _, x: x[::-1], a)), times),
        "folded": F(folded, floats()),
    }
    return signatures(folder, functions)


@case
def float64_narrowed(folder: Path) -> Case:
    """Each is refused without --narrow-float64, and is called on numbers that suit float32."""
    total = tf.Variable(0.5, dtype=tf.float64)
    matrix, kernel = doubles(4, 3), doubles(2, 2, 2, 4)
    turn = [[0.9, 0.1, 0, -0.1, 0.9, 0, 0, 0]]

    def warp(a: Any) -> Any:
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=a, transforms=turn, output_shape=[3, 3], fill_value=0.0, interpolation="BILINEAR"
        )

    def spin(a: Any, b: Any) -> Any:
        product = tf.complex(a, b) * tf.cast(b, tf.complex128) + tf.complex(b, a)
        return tf.math.real(product), tf.math.imag(product)

    functions = {
        "gaps": F(lambda a: a[1:] - a[:-1], doubles(5)),
        "ordered": F(lambda a: a[1:] > a[:-1], doubles(5)),
        "greatest": F(lambda a: [tf.reduce_max(a)], doubles(5)),
        "first_best": F(tf.argmax, doubles(5)),
        "floored": F(lambda a: whole(tf.floor(a)), doubles(5)),
        "offset": F(lambda a: single(double(a) + 0.1), floats(5)),
        "threshold": F(lambda a: double(a) > 0.1, floats(5)),
        "squares": F(lambda a: single(tf.sqrt(tf.square(double(a)))), floats(5)),
        "large_result": F(lambda a: tf.exp(double(a)), floats(5)),
        "share": F(lambda a: whole(double(a) * 0.37), np.array([3, 250], "uint8")),
        "layer": F(lambda a: tf.nn.softmax(a @ matrix), doubles(2, 4)),
        "convolved": F(lambda a: tf.nn.conv2d(a, kernel, 2, "SAME"), doubles(2, 5, 4, 2)),
        "in_a_branch": F(lambda a, b: tf.cond(b > 0, lambda: a * a, lambda: a), doubles(3), floats(low=1)),
        "in_a_loop": F(lambda a: single(repeated(lambda _, x: x * 0.9, double(a))), floats(3)),
        "in_a_variable": F(lambda a: single(total.assign_add(double(a))), floats()),
        "warped": F(warp, doubles(1, 3, 3, 1)),
        "enlarged": F(lambda a: tf.image.resize(a, [4, 4], "nearest"), doubles(1, 2, 2, 1)),
        "complex": F(spin, doubles(3), doubles(3)),
    }
    return replace(signatures(folder, functions, keep=total, stateful=True), flags=["--narrow-float64"])


@case
def rounding_edges(folder: Path) -> Case:
    """Results that wrap, or that lie on the edge of a whole number."""
    exponents = np.array([0, 1, 5, 62, 63, 64, 65, 200, 2**33 + 7, 2**62, 2**63 - 1])
    bases = np.array([[0], [1], [-1], [2], [-6], [3], [-12345]])

    def shrunk(a: Any, size: list[int]) -> Any:
        return tf.cast(tf.image.resize(a, size, "area"), tf.uint8)

    functions = {
        "power_of_two": F(lambda a: tf.constant(2, tf.int64) ** a, exponents),
        "any_power": F(tf.pow, bases, exponents),
        "fixed_power": F(lambda a: [a**70, a**3], bases),
        "int32_power": F(lambda a, b: [a**b, a**5], bases.astype("i4"), np.array([0, 1, 5, 31, 32, 2**31 - 1], "i4")),
        "int16_power": F(
            lambda a, b: [a**b, a ** np.array([0, 9], "i2")], bases.astype("i2"), np.array([3, 2**15 - 1], "i2")
        ),
        "area": F(lambda a: [shrunk(a, [6, 10]), shrunk(a, [3, 6])], ints(1, 18, 30, 3, low=0, high=255).astype("u1")),
    }
    return signatures(folder, functions)
