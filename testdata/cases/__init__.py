"""How a test model is described. Each `@case` function writes one, and returns what TensorFlow answered."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

Array = Any
Arrays = Mapping[str, Array]
SERVE = "serving_default"


@dataclass
class Call:
    signature: str
    inputs: Arrays
    outputs: Arrays


@dataclass
class Case:
    """The calls run in order on one loaded copy of the model."""

    calls: Sequence[Call]
    model: str = "model"
    # Flags that say how to read the model. A path is relative to the case's folder.
    flags: Sequence[str] = ()
    # The operators, in order, that a signature must convert to.
    operators: Mapping[str, str] = field(default_factory=dict)
    stateful: bool = False

    def save(self, folder: Path) -> None:
        arrays = {
            f"{at}/{side}/{name}": stored(value)
            for at, call in enumerate(self.calls)
            for side, values in (("in", call.inputs), ("out", call.outputs))
            for name, value in values.items()
        }
        np.savez_compressed(folder / "answers.npz", **arrays)
        described = vars(self) | {"calls": [call.signature for call in self.calls]}
        (folder / "case.json").write_text(json.dumps(described, indent=1) + "\n")


def stored(value: Array) -> Array:
    array = np.asarray(value)
    return array.astype("S") if array.dtype.kind in "OU" else array


Builder = Callable[[Path], Case]
BUILDERS: dict[str, Builder] = {}
rng = np.random.default_rng()


def case(build: Builder) -> Builder:
    BUILDERS[build.__name__] = build
    return build


def reseed(name: str) -> None:
    rng.bit_generator.state = np.random.default_rng(zlib.crc32(name.encode())).bit_generator.state


def floats(*shape: int, low: float = -2, high: float = 2) -> Array:
    return rng.uniform(low, high, shape).astype("float32")


def ints(*shape: int, low: int = -9, high: int = 9) -> Array:
    return rng.integers(low, high + 1, shape).astype("int32")


class Function:
    """One signature, whose inputs are named a, b, c... It is called on `inputs`, then on each of `again`.

    A dimension that differs between the calls is left open.
    """

    def __init__(
        self, body: Callable[..., Any], *inputs: Array, again: Sequence[Sequence[Array]] = (), becomes: str = ""
    ):
        self.body, self.becomes = body, becomes
        self.feeds = [dict(zip("abcdefgh", map(np.asarray, feed), strict=False)) for feed in (inputs, *again)]

    def specs(self) -> list[Any]:
        def spec(name: str) -> Any:
            sizes = zip(*(feed[name].shape for feed in self.feeds), strict=True)
            shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
            return tf.TensorSpec(shape, tf.constant(self.feeds[0][name]).dtype, name)

        return [spec(name) for name in self.feeds[0]]

    def outputs(self, *inputs: Any) -> dict[str, Any]:
        return {f"y{at}": value for at, value in enumerate(tf.nest.flatten(self.body(*inputs)))}

    def trace(self) -> Any:
        return tf.function(self.outputs, autograph=False).get_concrete_function(*self.specs())


class Bundle(Function):
    """Several functions as one signature, which is quicker to test. Each one's name goes before those of its ports."""

    def __init__(self, *rows: tuple[str, Function]):
        self.parts = dict(rows)
        assert len(self.parts) == len(rows), "two rows have one name"
        self.becomes = ""
        self.feeds = [{f"{key}_{name}".lower(): x for key, part in rows for name, x in part.feeds[0].items()}]

    def outputs(self, *inputs: Any) -> dict[str, Any]:
        rest = iter(inputs)
        return {
            f"{key}_{name}": value
            for key, part in self.parts.items()
            for name, value in part.outputs(*(next(rest) for _ in part.feeds[0])).items()
        }


def signatures(folder: Path, functions: Mapping[str, Function], keep: Any = None, stateful: bool = False) -> Case:
    """A SavedModel with one signature for each function. `keep` owns their variables and tables."""
    root = tf.Module()
    root.keep = keep
    tf.saved_model.save(root, str(folder / "model"), {key: function.trace() for key, function in functions.items()})
    feeds = [(key, feed) for key, function in functions.items() for feed in function.feeds]
    operators = {key: function.becomes for key, function in functions.items() if function.becomes}
    return Case(call_saved(folder / "model", feeds), operators=operators, stateful=stateful)


def call_saved(model: Path, feeds: Sequence[tuple[str, Arrays]]) -> list[Call]:
    loaded = tf.saved_model.load(str(model))
    return [
        Call(key, feed, loaded.signatures[key](**{name: tf.constant(value) for name, value in feed.items()}))
        for key, feed in feeds
    ]
