"""Rebuilds testdata/orders: models with several inputs and outputs, and TensorFlow's own conversions of some."""

import collections
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tf_keras

FOLDER = Path(__file__).parent / "orders"
INPUTS = ["picture", "Hint", "mask_10", "mask_2"]
OUTPUTS = ["where", "what", "count_10", "count_2"]
# The hash that TensorFlow's converter sorts by has a formula for each range of lengths.
LONG_NAMES = [letter * length for letter in "pq" for length in (1, 3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 129)]
SPEC = tf.TensorSpec([1, 2])


def layered(library: Any, as_dictionaries: bool = False) -> Any:
    inputs = [library.Input([2], 1, name=name) for name in INPUTS]
    joined = library.layers.Concatenate()(inputs)
    outputs = [library.layers.Dense(2, name=name)(joined) for name in OUTPUTS]
    if as_dictionaries:
        return library.Model(dict(zip(INPUTS, inputs, strict=True)), dict(zip(OUTPUTS, outputs, strict=True)))
    return library.Model(inputs, outputs)


def nested() -> Any:
    """Its first two outputs come from one layer, which is a model itself."""
    x = tf_keras.Input([2], 1, name="x")
    inner = tf_keras.Model(x, [tf_keras.layers.ReLU(name="z")(x), tf_keras.layers.Softmax(name="y")(x)], name="pair")
    return tf_keras.Model(x, (*inner(x), tf_keras.layers.Dense(2, name="last")(x)))


def functions(path: str) -> None:
    result = collections.namedtuple("result", ["sum", "difference"])
    bodies: dict[str, Any] = {
        "serving_default": lambda z, b: [z * (at + 1) - b for at in range(12)],
        "named": lambda z, b: result(z + b, z - b),
        "long": lambda z, b: {name: z * (at + 1) - b for at, name in enumerate(LONG_NAMES)},
    }
    traced = {key: tf.function(body, autograph=False).get_concrete_function(SPEC, SPEC) for key, body in bodies.items()}
    tf.saved_model.save(tf.Module(), path, traced)


def saved_again(path: str) -> None:
    with tempfile.TemporaryDirectory() as first:
        functions(first)
        loaded = tf.saved_model.load(first)
        tf.saved_model.save(loaded, path, loaded.signatures["named"])


def marked(path: str) -> None:
    double = tf.function(lambda x: x * 2, experimental_implements="double", autograph=False)
    body = tf.function(lambda z, b, m: {"y": z + b, "a": double(m), "k": m - z}, autograph=False)
    tf.saved_model.save(tf.Module(), path, body.get_concrete_function(SPEC, SPEC, SPEC))


SAVERS: dict[str, Callable[[str], Any]] = {
    "keras_3": lambda path: layered(keras).export(path, verbose=False),
    "keras_3_dictionaries": lambda path: layered(keras, as_dictionaries=True).export(path, verbose=False),
    "keras_2": lambda path: layered(tf_keras).save(path),
    "keras_2_dictionaries": lambda path: layered(tf_keras, as_dictionaries=True).save(path),
    "keras_2_undescribed": lambda path: tf.saved_model.save(layered(tf_keras), path),
    "keras_2_nested": lambda path: nested().save(path),
    "functions": functions,
    "saved_again": saved_again,
    "marked": marked,
}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, save in SAVERS.items():
        with tempfile.TemporaryDirectory() as model:
            save(model)
            shutil.make_archive(str(FOLDER / name), "zip", model)
            if name in ("keras_2", "functions", "marked"):
                for version, converter in ((1, tf.compat.v1.lite.TFLiteConverter), (2, tf.lite.TFLiteConverter)):
                    (FOLDER / f"{name}.v{version}.tflite").write_bytes(converter.from_saved_model(model).convert())


if __name__ == "__main__":
    main()
