"""The forms that a model comes in."""

import shutil
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from . import SERVE, Call, Case, Function, call_saved, case, floats, ints, signatures

tf1 = tf.compat.v1


def randomized(model: Any) -> Any:
    for weight in model.weights:
        if "float" in str(weight.dtype):
            weight.assign(floats(*weight.shape, low=0.3 if "variance" in weight.name else -0.6, high=0.6))
    return model


@case
def convnet(folder: Path) -> Case:
    """A Keras 3 export with an open batch, built from the blocks of mobile image models."""
    layers = keras.layers
    image = keras.Input([16, 16, 3], name="image")
    padded = layers.ZeroPadding2D(((0, 1), (0, 1)))(image)
    stem = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, use_bias=False)(padded)))
    block = layers.Activation("swish")(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(stem)))
    joined = layers.Concatenate()([layers.MaxPooling2D()(stem + block), layers.AveragePooling2D(2)(block)])
    scores = layers.Dense(4, "softmax")(layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(joined)))
    randomized(keras.Model(image, scores)).export(str(folder / "model"), verbose=False)
    calls = call_saved(folder / "model", [(SERVE, {"image": floats(batch, 16, 16, 3)}) for batch in (1, 3)])
    fused = "CONV_2D DEPTHWISE_CONV_2D LOGISTIC MUL AVERAGE_POOL_2D ADD MAX_POOL_2D CONCATENATION MEAN"
    return Case(calls, operators={SERVE: f"{fused} FULLY_CONNECTED SOFTMAX"})


@case
def attention(folder: Path) -> Case:
    """A Keras 2 model with an open batch and length, in a zip."""
    layers = tf_keras.layers
    ids = tf_keras.Input([None], dtype="int32", name="ids")
    tokens = layers.Embedding(12, 8)(ids)
    mixed = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 3)(tokens, tokens))
    model = randomized(tf_keras.Model(ids, layers.Dense(3, "gelu")(mixed)))
    model.save(folder / "model")
    feeds = [(SERVE, {"ids": ints(*shape, low=0, high=11)}) for shape in ((1, 4), (2, 7))]
    calls = call_saved(folder / "model", feeds)
    shutil.make_archive(str(folder / "model"), "zip", folder, "model")
    shutil.rmtree(folder / "model")
    return Case(calls, model="model.zip")


def dense_v1(resource: bool) -> tuple[Any, Any]:
    x = tf1.placeholder(tf.float32, [None, 7], "x")
    initializer = tf1.random_uniform_initializer(-1, 1, seed=1)
    in_slices = tf1.fixed_size_partitioner(3)
    kernel = tf1.get_variable("kernel", [7, 4], initializer=initializer, partitioner=in_slices, use_resource=resource)
    bias = tf1.get_variable("bias", initializer=floats(4), use_resource=resource)
    return x, tf.nn.relu(x @ tf.convert_to_tensor(kernel) + bias, name="y")


def trained_call(runner: Any, x: Any, y: Any) -> Call:
    """Moves the variables away from their initial values, which the graph still holds."""
    runner.run(tf1.global_variables_initializer())
    runner.run([variable.assign_add(floats(*variable.shape)) for variable in tf1.global_variables()])
    feed = floats(2, 7)
    return Call(SERVE, {"x": feed}, {"y": runner.run(y, {x: feed})})


@case
def saved_model_v1(folder: Path) -> Case:
    """As text, with reference variables, one of them in slices."""
    with tf.Graph().as_default(), tf1.Session() as runner:
        x, y = dense_v1(resource=False)
        call = trained_call(runner, x, y)
        builder = tf1.saved_model.Builder(str(folder / "model"))
        described = {SERVE: tf1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder.add_meta_graph_and_variables(runner, ["mobile"], described, strip_default_attrs=True)
        builder.save(as_text=True)
    return Case([call], operators={SERVE: "FULLY_CONNECTED"})


@case
def graph_and_checkpoint(folder: Path) -> Case:
    with tf.Graph().as_default(), tf1.Session() as runner:
        call = trained_call(runner, *dense_v1(resource=True))
        tf1.train.Saver().save(runner, str(folder / "weights"), meta_graph_suffix="meta", write_state=False)
    flags = ["--outputs", "y", "--checkpoint", "weights"]
    return Case([call], model="weights.meta", flags=flags, operators={SERVE: "FULLY_CONNECTED"})


@case
def cut_text_graph(folder: Path) -> Case:
    """Only the middle converts. Among the outputs are an input and a constant."""
    with tf.Graph().as_default() as graph, tf1.Session() as runner:
        inverse = tf.linalg.inv(tf1.placeholder(tf.float32, [4, 4], "x"), name="inverse")
        _, right = tf.split(tf.tanh(inverse), 2, name="halves")
        tf.linalg.svd(right * tf.constant(floats(4), name="gain"))
        feed, names = floats(4, 4), {"halves:1": "halves:1", "inverse": "inverse:0", "gain": "gain:0"}
        call = Call(SERVE, {"inverse": feed}, runner.run(names, {inverse: feed}))
    tf.io.write_graph(graph, str(folder), "model.pbtxt")
    return Case([call], model="model.pbtxt", flags=["--inputs", "inverse", "--outputs", ",".join(names)])


@case
def shared_weights(folder: Path) -> Case:
    table = tf.Variable(floats(64, 32))
    functions = {
        "embed": Function(lambda a: tf.gather(table, a), ints(3, low=0, high=63), becomes="GATHER"),
        "score": Function(lambda a: tf.matmul(a, table, transpose_b=True), floats(2, 32), becomes="FULLY_CONNECTED"),
    }
    return signatures(folder, functions, keep=table)
