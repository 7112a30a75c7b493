"""The models that the benchmarks time. Each is built with random weights on first use, and kept in target/bench."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
BINARY = ROOT / "target/release/tf2lite"
FOLDER = ROOT / "target/bench"
TINY = ROOT / "testdata/models/convnet/model"


def kept(name: str, build: Callable[[Path], object]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        build(path)
    return path


def application(name: str) -> Path:
    """A Keras application, with batch statistics that suit its weights, so that its outputs follow its inputs."""

    def build(path: Path) -> None:
        import keras

        model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(np.random.default_rng(0).uniform(-2, 2, [4, *model.input_shape[1:]]), training=True)
        model.export(str(path), verbose=False)

    return kept(name, build)


def transformer() -> Path:
    """Twelve encoder layers of width 768 on 32 tokens."""

    def build(path: Path) -> None:
        from keras import Input, Model, layers

        tokens = Input([32], batch_size=1, dtype="int32")
        x = layers.Embedding(30_000, 768)(tokens)
        for _ in range(12):
            x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
            x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
        Model(tokens, x).export(str(path), verbose=False)

    return kept("Transformer", build)


def other_forms(model: Path) -> dict[str, Path]:
    """A SavedModel as a compressed archive, and frozen as a binary and as a text GraphDef."""

    def freeze(path: Path) -> None:
        import tensorflow as tf
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        loaded = tf.saved_model.load(str(model))
        graph = convert_variables_to_constants_v2(loaded.signatures["serving_default"]).graph
        tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")

    def pack(path: Path) -> None:
        shutil.make_archive(str(path.with_suffix("")), "zip", model)

    forms = {"zip": pack, "pb": freeze, "pbtxt": freeze}
    return {form: kept(f"{model.name}.{form}", build) for form, build in forms.items()}


def long_graph(nodes: int) -> Path:
    """A GraphDef of small dense layers, each of four nodes."""

    def build(path: Path) -> None:
        import tensorflow as tf

        rng = np.random.default_rng(0)
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [2, 8])
            for _ in range(nodes // 4):
                x = x + tf.sin(x @ rng.normal(0, 1e-3, [8, 8]).astype(np.float32))
        tf.io.write_graph(graph, str(path.parent), path.name, as_text=False)

    return kept(f"nodes_{nodes}.pb", build)


def heavy_model(mebibytes: int) -> Path:
    """A SavedModel of dense layers, each of 64 MiB."""

    def build(path: Path) -> None:
        import tensorflow as tf

        module = tf.Module()
        module.layers = [tf.Variable(tf.random.normal([4096, 4096], 0, 1 / 64)) for _ in range(mebibytes // 64)]

        def call(x: Any) -> Any:
            for weights in module.layers:
                x = tf.sin(x @ weights)
            return x

        traced = tf.function(call).get_concrete_function(tf.TensorSpec([1, 4096]))
        tf.saved_model.save(module, str(path), traced)

    return kept(f"weights_{mebibytes}", build)
