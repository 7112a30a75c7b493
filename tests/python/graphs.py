"""Small GraphDefs in text form, for tests that change a model."""

import json

import numpy as np


def node(name, op, *inputs, attrs=""):
    return f'node {{ name: {json.dumps(name)} op: "{op}" input: {json.dumps(inputs)} {attrs} }}\n'


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, shape):
    sizes = "unknown_rank: true" if shape is None else dims(shape)
    attrs = (
        f'attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} attr {{ key: "shape" value {{ shape {{ {sizes} }} }} }}'
    )
    return node(name, "Placeholder", attrs=attrs)


def constant(name, array):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ {dims(array.shape)} }} float_val: {array.ravel().tolist()}"
    return node(name, "Const", attrs=f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}')


def kernel(seed):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, [4, 4]).astype("float32")


def residual_layers(kernels, output="y"):
    """Layers that look alike and are numbered in order, as Keras numbers them."""
    text, x = placeholder("x", [1, 4]), "x"
    for at, weights in enumerate(kernels):
        w, product, tanh, total = (f"dense_{at}/{part}" for part in ("kernel", "MatMul", "Tanh", "add"))
        text += constant(w, weights) + node(product, "MatMul", x, w) + node(tanh, "Tanh", product)
        text, x = text + node(total, "AddV2", x, tanh), total
    return text + node(output, "Neg", x)
