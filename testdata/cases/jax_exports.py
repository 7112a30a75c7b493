"""JAX functions through jax2tf, which hold StableHLO."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla

from . import Array, Case, Function, case, floats, ints, signatures

NHWC = ("NHWC", "HWIO", "NHWC")

# A traceback would put the paths of these files into the models.
jax.config.update("jax_traceback_in_locations_limit", 0)


def exported(
    body: Callable[..., Any], *inputs: Array, shapes: Sequence[str | None] | None = None, **options: Any
) -> Function:
    return Function(jax2tf.convert(body, with_gradient=False, polymorphic_shapes=shapes), *inputs, **options)


def convolution(filter_shape: Sequence[int], *arguments: Any, **options: Any) -> Callable[[Array], Any]:
    kernel = floats(*filter_shape)
    return lambda x: lax.conv_general_dilated(x, kernel, *arguments, **options)


@case
def jax_layers(folder: Path) -> Case:
    image, kernel, bias, scale, dense = floats(2, 7, 6, 4), floats(3, 3, 4, 4), floats(4), floats(4), floats(4, 3)

    def classify(x: Array) -> Any:
        y = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=NHWC)
        y = lax.reduce_window(jax.nn.relu(y * scale + bias), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 1, 1, 1), "SAME")
        return jax.nn.softmax(y.mean((1, 2)) @ dense)

    def transposed(x: Array) -> Any:
        return [lax.conv_transpose(x, kernel, (step, 2), edges) for step in (1, 2, 4) for edges in ("SAME", "VALID")]

    def windows(x: Array) -> Any:
        uneven = [(0, 0), (1, 0), (0, 2), (1, 1)]
        return (
            lax.reduce_window(x, 0.0, lax.add, (1, 3, 2, 2), (1, 2, 1, 2), uneven),
            lax.reduce_window(x, jnp.inf, lax.min, (1, 2, 2, 1), (1, 1, 2, 1), uneven, (1, 2, 1, 1), (1, 1, 2, 1)),
            lax.reduce_window(x[0], 0.5, lax.max, (2, 1, 3), (2, 2, 1), "SAME"),
            lax.cumsum(x, 1, reverse=True),
            lax.cumprod(x, 3),
            lax.cummax(x, 2),
        )

    def average(x: Array) -> Any:
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "VALID") / 9

    statistics = tf.Variable(floats(4))

    def written_back(x: Array) -> Any:
        """As Keras does with the variables that it does not train."""
        y, same = jax2tf.convert(lambda x, own: (x * jnp.exp(own), own), with_gradient=False)(x, statistics)
        statistics.assign(same)
        return y

    fused = "CONV_2D MAX_POOL_2D MEAN FULLY_CONNECTED SOFTMAX"
    functions = {
        "classify": exported(classify, image, becomes=fused),
        "open_batch": exported(classify, image, shapes=["b, ..."], again=[[floats(3, 7, 6, 4)]], becomes=fused),
        "transposed": exported(transposed, image),
        "windows": exported(windows, image),
        "average": exported(average, image, becomes="AVERAGE_POOL_2D"),
        "log_softmax": exported(jax.nn.log_softmax, floats(2, 5), becomes="LOG_SOFTMAX"),
        "gelu": exported(jax.nn.gelu, floats(2, 5), becomes="GELU"),
        "exact_gelu": exported(lambda x: jax.nn.gelu(x, approximate=False), floats(2, 5), becomes="GELU"),
        "silu": exported(jax.nn.silu, floats(2, 5), becomes="LOGISTIC MUL"),
        "rectifiers": exported(lambda x: jax.nn.leaky_relu(jax.nn.elu(x)), floats(2, 5), becomes="ELU LEAKY_RELU"),
        "written_back": Function(written_back, floats(2, 4), becomes="MUL"),
        "channels_first": exported(convolution((3, 7, 2, 2), (1, 2), [(2, -1), (1, 3)]), image),
        "grouped": exported(convolution((2, 2, 2, 6), (2, 1), [(1, 1), (0, 2)], (2, 1), (1, 2), NHWC, 2), image),
        "line": exported(convolution((2, 6, 3), (1,), [(1, 2)], (3,)), image[0]),
        "volume": exported(convolution((3, 2, 2, 3, 2), (2, 1, 1), "SAME"), image[None]),
        "product": exported(lambda x, y: lax.dot_general(x, y, (([3, 1], [0, 2]), ([0], [1]))), image, floats(4, 2, 7)),
    }
    return signatures(folder, functions, keep=statistics)


@case
def jax_indexing(folder: Path) -> Case:
    x, rows, columns = floats(5, 4, 3), np.array([4, -1, 9, 0, -8, 2], "int32"), ints(6, low=-5, high=5)

    def gathers(x: Array, rows: Array, columns: Array) -> Any:
        boxes = jax.vmap(lambda row, column: lax.dynamic_slice(x, (row, column, 1), (2, 3, 2)))(rows, columns)
        along = jnp.take_along_axis(x, columns.reshape(1, 2, 3), 1, mode="clip")
        paired = jax.vmap(lambda plane, at: lax.dynamic_slice(plane, (at, 0), (2, 2)))(x, rows[:5])
        return x[rows], x[:, columns], x[rows, :, columns], jnp.take(x, rows, 1, fill_value=7), boxes, along, paired

    def scatters(x: Array, rows: Array, columns: Array) -> Any:
        paired = jax.vmap(lambda plane, at: lax.dynamic_update_slice(plane, -plane[:2, :2], (at, 1)))(x, rows[:5])
        return x.at[rows].add(1.5), x.at[rows, columns].max(x[0, 0]), x.at[1:3, rows[2:]].set(0), paired

    def ordered(x: Array, n: Array) -> Any:
        extremes = jnp.argmax(x, 1), jnp.argmin(n), jnp.argmax(n > 0)
        return jnp.sort(x, 0), jnp.argsort(n), jnp.argsort(jnp.round(x), 1), lax.top_k(x, 2), extremes

    def moved(x: Array) -> Any:
        padded = lax.pad(x, 0.5, [(1, -2, 1), (-1, 2, 0), (0, 0, 2)])
        return padded, jnp.tril(x[..., 0]), x[1:, ::-1, None, 2], jnp.where(np.arange(12).reshape(4, 3) % 5 > 1, x, 0)

    def any_size(x: Array) -> Any:
        return x.reshape(-1, 3)[1:] * x.shape[0], x + jnp.arange(x.shape[1])[:, None], x[np.array([1, 0])], x.mean(1)

    functions = {
        "gathers": exported(gathers, x, rows, columns),
        "scatters": exported(scatters, x, rows, columns),
        "ordered": exported(ordered, x, ints(9, low=-2, high=2)),
        "moved": exported(moved, x),
        "any_size": exported(any_size, x, shapes=["a, b, 3"], again=[[floats(2, 6, 3)]]),
    }
    return signatures(folder, functions)


@case
def jax_flow(folder: Path) -> Case:
    kernel = floats(3, 3)

    def loops(x: Array, n: Array) -> Any:
        def step(state: Array, row: Array) -> Any:
            state = lax.cond(row.sum() > 0, lambda: jnp.tanh(state @ kernel + row), lambda: state * x.max())
            return state, state.argmax()

        return lax.scan(step, x[0], x), lax.fori_loop(0, n, lambda at, y: y * 0.5 + x[at], x[1])

    def numbers(x: Array, n: Array) -> Any:
        floating = lax.round(x * 2), jnp.cbrt(x), x % 0.7, lax.erf(x), jnp.fft.rfft(x, 4).imag, x.astype("int32")
        return floating, n // 3, n % -4, n << n, n >> 2, lax.shift_right_logical(n, n), ~n ^ 5, (n > 0) < (n > -3)

    doubled = lax.composite(lambda x: x + x, "example.double")
    x = floats(4, 3)
    functions = {
        "loops": exported(loops, x, np.int32(3), again=[[-x, np.int32(0)]]),
        "switch": exported(
            lambda x, n: lax.switch(n, [jnp.sin, doubled, jnp.abs], x), x, np.int32(1), again=[[x, np.int32(-4)]]
        ),
        "numbers": exported(numbers, x, ints(12, low=-40, high=40)),
    }
    return signatures(folder, functions)


@case
def jax_ops(folder: Path) -> Case:
    """The ops and the forms of regions that the other cases lack."""
    x, n = floats(4, 6), ints(4, 6, low=-40, high=40)

    def functions(x: Array) -> Any:
        size = jnp.abs(x) + 0.5
        angles = jnp.sin(x), jnp.cos(x), jnp.tan(x / 4), jnp.arctan2(x, x[::-1])
        powers = jnp.expm1(x), jnp.log1p(size), jnp.sqrt(size), lax.rsqrt(size), size**x
        return angles, powers, jnp.floor(x), jnp.ceil(x), jnp.isfinite(1 / jnp.floor(x)), lax.erfc(x)

    def bits(x: Array, n: Array) -> Any:
        small, far = n.astype("int8"), jnp.abs(n).astype("uint32")
        shifts = small >> small, lax.shift_right_logical(small, small), lax.shift_right_arithmetic(far << 27, far)
        flags = lax.max(n > 0, x > 0), lax.min(n > 0, x > 0), (n > 0) ^ (x > 0), ~(n > 0), jnp.all(n > -30, 0)
        return shifts, flags, n | 9, lax.population_count(n), lax.bitcast_convert_type(x, "int32"), jnp.sign(n)

    def spectra(x: Array) -> Any:
        z = lax.complex(x, x[::-1])
        return jnp.fft.fft(z).real, jnp.fft.ifft2(z).imag, jnp.fft.irfft(z), jnp.abs(z)

    def regions(x: Array, n: Array) -> Any:
        few = n % 3
        totals = jnp.prod(x, (0, 1)), jnp.min(n, 0), n.sum(1), lax.reduce(x, 0.25, lax.max, [1])
        picked = jnp.argmax(few, 0), jnp.argmin(few[:, :5], 1), jnp.argmax(x[:1], 0), x.at[few[0]].min(0.1)
        ordered = lax.sort((few, x), 1, num_keys=1), jnp.argsort(n > 0), jnp.argsort(jnp.round(x).astype("float16"))
        pooled = lax.reduce_window(n, np.int32(0), lax.add, (3, 5), (1, 2), "SAME")
        return totals, picked, ordered, pooled

    def on_constants(x: Array) -> Any:
        """No builtin serves these regions, so they are worked out during conversion."""
        keys, ties = jnp.asarray(n[:, :5] % 4), jnp.asarray(n[:, 1:] % 7)
        mixed = lax.reduce(keys, np.int32(0), lax.bitwise_xor, [1])
        return x[:, :5] + lax.sort((keys, ties), 1, num_keys=2)[1] * mixed[:, None] + ties.at[keys[0]].multiply(2)

    def updates(x: Array, n: Array) -> Any:
        window = lax.dynamic_slice(x, (n[0, 0], 2), (2, 3))
        return lax.dynamic_update_slice(x, -window, (1, n[0, 1]))

    def any_size(x: Array) -> Any:
        moved = jnp.pad(x, [(1, 0), (0, 2)]), x[:, np.array([4, 0])], lax.slice(x, (1, 1), x.shape, (1, 2))
        return moved, jnp.argmax(x, 0), jnp.argmin(x[::2], 0), lax.top_k(lax.optimization_barrier(x).T, x.shape[0])

    def rare(x: Array) -> Any:
        with mlir.make_ir_context():
            module = stablehlo.serialize_portable_artifact(ir.Module.parse(RARE_OPS), "1.13.0")
        dtypes, shapes = [tf.float32] * 5 + [tf.bool], [[4, 6]] * 2 + [[10, 5], [1, 4, 3], [6, 3, 4], [4, 6]]
        return xla.call_module([x], version=9, module=module, Tout=dtypes, Sout=shapes, platforms=["CPU"])

    functions_by_key = {
        "functions": exported(functions, x),
        "bits": exported(bits, x, n),
        "spectra": exported(spectra, x),
        "regions": exported(regions, x, n),
        "any_size": exported(any_size, x, shapes=["b, _"], again=[[floats(7, 6)]]),
        "on_constants": exported(on_constants, x),
        "updates": exported(updates, x, n),
        "rare": Function(rare, x),
    }
    return signatures(folder, functions_by_key)


# What JAX writes seldom or never.
RARE_OPS = """
!x = tensor<4x6xf32>
func.func @main(%given: !x) -> (!x, !x, tensor<10x5xf32>, tensor<1x4x3xf32>, tensor<6x3x4xf32>, tensor<4x6xi1>) {
  %shared = stablehlo.custom_call @Sharding(%given) {mhlo.sharding = "{replicated}"} : (!x) -> !x
  %x = stablehlo.custom_call @LayoutConstraint(%shared)
    {operand_layouts = [dense<[1, 0]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : tensor<2xindex>]}
    : (!x) -> !x
  %logistic = stablehlo.logistic %x : !x
  %tan = stablehlo.custom_call @mhlo.tan(%logistic) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (!x) -> !x
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %clamped = stablehlo.clamp %zero, %x, %one : (tensor<f32>, !x, tensor<f32>) -> !x
  %low = stablehlo.constant dense<[1, -1]> : tensor<2xi32>
  %high = stablehlo.constant dense<[2, 0]> : tensor<2xi32>
  %between = stablehlo.constant dense<[1, 0]> : tensor<2xi32>
  %padded = stablehlo.dynamic_pad %x, %one, %low, %high, %between
    : (!x, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<10x5xf32>
  %line = stablehlo.reshape %x : (!x) -> tensor<6x1x4xf32>
  %filter = stablehlo.reshape %tan : (!x) -> tensor<3x2x4xf32>
  %convolved = stablehlo.convolution(%line, %filter) dim_numbers = [0, b, f]x[o, 0, i]->[b, 0, f],
    window = {pad = [[-1, 0]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<6x1x4xf32>, tensor<3x2x4xf32>) -> tensor<1x4x3xf32>
  %crossed = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (!x) -> tensor<6x3x4xf32>
  %negated = stablehlo.negate %x : !x
  %before = stablehlo.compare LT, %negated, %x, TOTALORDER : (!x, !x) -> tensor<4x6xi1>
  return %tan, %clamped, %padded, %convolved, %crossed, %before
    : !x, !x, tensor<10x5xf32>, tensor<1x4x3xf32>, tensor<6x3x4xf32>, tensor<4x6xi1>
}
"""

MODULE = """
func.func @main(%x: tensor<2x3xf32>, %flag: tensor<i1>) -> tensor<2xf32> {
  %v = stablehlo.constant dense<[1.5, 0.25]> : tensor<2xf32>
  %normal = "stablehlo.batch_norm_inference"(%x, %v, %v, %v, %v) {epsilon = 0.01 : f32, feature_index = 0 : i64}
    : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  %y = "stablehlo.if"(%flag) ({
    %sums = func.call @sums(%normal) : (tensor<2x3xf32>) -> tensor<2xf32>
    stablehlo.return %sums : tensor<2xf32>
  }, {
    %ones = stablehlo.constant dense<1.0> : tensor<3xf32>
    %dot = stablehlo.dot_general %x, %ones, contracting_dims = [1] x [0]
      : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
    %tanh = stablehlo.tanh %dot : tensor<2xf32>
    stablehlo.return %tanh : tensor<2xf32>
  }) : (tensor<i1>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
func.func private @sums(%x: tensor<2x3xf32>) -> tensor<2xf32> {
  %start = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%x init: %start) applies stablehlo.add across dimensions = [1]
    : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
  return %sums : tensor<2xf32>
}
"""


@case
def stablehlo_versions(folder: Path) -> Case:
    """One module in each version of the bytecode that StableHLO has used, and XLA's own matrix product."""

    def stored(name: str, text: str, version: str) -> Any:
        with mlir.make_ir_context():
            module = stablehlo.serialize_portable_artifact(ir.Module.parse(text), version)
        (folder / f"{name}.mlirbc").write_bytes(module)
        return module

    def serialized(version: str) -> Function:
        module = stored(version, MODULE, version)
        options = {"version": 9, "module": module, "Tout": [tf.float32], "Sout": [[2]], "platforms": ["CPU"]}
        return Function(lambda *inputs: xla.call_module(inputs, **options), x, True, again=[[x, False]])

    again = "%again = func.call @sums(%x) : (tensor<2x3xf32>) -> tensor<2xf32>  return %again"
    stored("recursive", MODULE.replace("  return %sums", again), "1.13.0")
    x, axes = floats(2, 3), xla.xla_data_pb2.DotDimensionNumbers
    numbers = axes(lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[1])
    product = tf.function(lambda x, y: xla.dot_general(xla.sharding(x), y, numbers, use_v2=True), jit_compile=True)
    functions = {f"v{version}": serialized(version) for version in ("0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.13.0")}
    return signatures(folder, functions | {"product": Function(product, x, floats(4, 2))})
