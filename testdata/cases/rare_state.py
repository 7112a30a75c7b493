"""Each op that writes a variable, and the rare ones on lists, tables and references."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from . import SERVE, Array, Bundle, Case, Function, case, floats, signatures
from .flow import dataflow_session, over, saved_v1, tf1
from .ops import raw, spelt
from .rare_ops import Row, unlisted

# From an op's name and its variables' first values, to what it takes for them and a function that reads them.
Variables = Callable[[list[Array]], tuple[list[Any], Callable[[], Any]]]


def writers(prefix: str, variables: Variables) -> list[Row]:
    """Each op writes variables of its own, from the input. The outputs are their new values."""

    def row(name: str, update: Array, operands: Callable[[Any], list[Any]], slots: int = 0, **attrs: Any) -> Row:
        handles, read = variables([floats(4, 2), *(floats(4, 2, low=0.1) for _ in range(slots))])

        def body(a: Any) -> Any:
            with tf.control_dependencies([unlisted(prefix + name.split("_")[0], *handles, *operands(a), **attrs)]):
                return read()

        return spelt(name, body, update)

    # Which of two updates of one place stays is not defined.
    rows = {"Update": [3, 0, 1]} | dict.fromkeys(["Add", "Sub", "Max", "Min"], [3, 1, 3])
    gradient = floats(4, 2)
    momenta = ["Momentum", "KerasMomentum"] if prefix else ["Momentum"]

    def scatters(kind: str) -> list[Row]:
        return [
            row(f"Scatter{kind}", floats(3, 2), lambda a: [rows[kind], a]),
            row(f"Scatter{kind}_scalar", floats(), lambda a: [rows[kind], a]),
            row(f"ScatterNd{kind}", floats(3), lambda a: [[[at, 1] for at in rows[kind]], a]),
        ]

    def optimizers(suffix: str, **attrs: Any) -> list[Row]:
        adam = [0.64, 0.49, 0.1, 0.8, 0.7, 0.05]
        return [
            *(row(f"Apply{kind}{suffix}", gradient, lambda a: [0.1, a, 0.6], 1, **attrs) for kind in momenta),
            row(f"ApplyAdam{suffix}", gradient, lambda a: [*adam, a], 2, **attrs),
        ]

    return [
        *(scatter for kind in rows for scatter in scatters(kind)),
        *optimizers(""),
        *optimizers("_nesterov", use_nesterov=True),
        row("ApplyGradientDescent", gradient, lambda a: [0.1, a]),
        row("StridedSliceAssign", floats(2), lambda a: [[3, 1], [0, 2], [-2, 1], a], end_mask=1, shrink_axis_mask=2),
    ]


def twice(bundle: Bundle) -> Bundle:
    bundle.feeds.append({name: floats(*x.shape) for name, x in bundle.feeds[0].items()})
    return bundle


@case
def resource_writers(folder: Path) -> Case:
    def variables(values: list[Array]) -> tuple[list[Any], Callable[[], Any]]:
        made = [tf1.Variable(value, use_resource=True) for value in values]
        return [own.handle for own in made], lambda: [own.read_value() for own in made]

    def others(a: Any) -> Any:
        kept = tf1.Variable(floats(2, 3, 2), use_resource=True)
        with tf.control_dependencies([kept.assign(kept * a, read_value=False)]):
            added = kept.assign_add(tf.ones([2, 3, 2]), read_value=False)
        with tf.control_dependencies([added]):
            subtracted = kept.assign_sub(kept * 0.25, read_value=False)
        with tf.control_dependencies([subtracted]):
            return [
                raw.ResourceGather(resource=kept.handle, indices=[[2], [0]], dtype=tf.float32, batch_dims=1),
                raw.ResourceGatherNd(resource=kept.handle, indices=[[1, 2], [0, 1]], dtype=tf.float32),
                raw.VariableShape(input=kept.handle, out_type=tf.int64),
                raw.VarIsInitializedOp(resource=kept.handle),
            ]

    with dataflow_session() as session:
        bundle = twice(Bundle(*writers("Resource", variables), spelt("Others", others, floats(2))))
        return saved_v1(folder, session, {SERVE: bundle}, stateful=True)


@case
def reference_writers(folder: Path) -> Case:
    def variables(values: list[Array]) -> tuple[list[Any], Callable[[], Any]]:
        made = [tf1.Variable(value, use_resource=False) for value in values]
        return [own._ref() for own in made], lambda: [own.read_value() for own in made]

    def others(a: Any) -> Any:
        kept = tf1.Variable(floats(2), use_resource=False)
        written = tf1.assign_sub(tf1.assign_add(tf1.assign(kept, a * 2), a * a), [0.25, 1])
        return raw.RefIdentity(input=written) * 2, raw.IsVariableInitialized(ref=kept._ref())

    def first_version(a: Any) -> Any:
        kept = raw.Variable(shape=[2], dtype=tf.float32)
        start = tf1.assign(kept, floats(2))
        described = VariableDef(variable_name=kept.name, initializer_name=start.op.name, snapshot_name=kept.name)
        tf1.add_to_collection(tf1.GraphKeys.GLOBAL_VARIABLES, tf1.Variable.from_proto(described))
        return tf1.assign_add(kept, a) * 2

    with dataflow_session() as session:
        own = [spelt("Others", others, floats(2)), spelt("Variable", first_version, floats(2))]
        return saved_v1(folder, session, {SERVE: twice(Bundle(*writers("", variables), *own))}, stateful=True)


@case
def reference_flow(folder: Path) -> Case:
    """A reference that goes round a loop and through a branch, and the tables whose handles are references."""

    def carried(x: Any, n: Any) -> Any:
        kept = tf1.Variable(floats(2), use_resource=False)
        _, reference, total = tf1.while_loop(
            lambda i, *_: i < n,
            lambda i, own, y: (i + 1, raw.RefIdentity(input=own), y * 0.5 + own),
            (0, kept._ref(), x),
        )
        return total + reference

    def looked_up(keys: Any) -> Any:
        known = {"keys": np.array([7, -3, 40]), "values": np.array([1.5, -2, 4], "float32")}
        kinds = {"key_dtype": tf.int64, "value_dtype": tf.float32}
        old = raw.HashTable(shared_name="old", **kinds)
        new = raw.HashTableV2(shared_name="new", **kinds)
        for filler in (
            raw.InitializeTable(table_handle=old, **known),
            raw.InitializeTableV2(table_handle=new, **known),
        ):
            tf1.add_to_collection(tf1.GraphKeys.TABLE_INITIALIZERS, filler)
        found = raw.LookupTableFind(table_handle=old, keys=keys, default_value=0.5)
        return found, raw.LookupTableSize(table_handle=old), raw.LookupTableSizeV2(table_handle=new)

    with dataflow_session() as session:
        functions = {"carried": over(carried, [2], [3, 0]), "tables": Function(looked_up, np.array([40, 6, -3]))}
        return saved_v1(folder, session, functions)


@case
def rare_flow(folder: Path) -> Case:
    def lists(a: Any) -> Any:
        kind = {"element_shape": [2, 3], "element_dtype": tf.float32}
        scattered = raw.TensorListScatter(tensor=a, indices=[2, 0, 1], element_shape=[2, 3])
        spread = raw.TensorListScatterV2(tensor=a, indices=[3, 0, 1], element_shape=[2, 3], num_elements=5)
        resized = [raw.TensorListResize(input_handle=scattered, size=size) for size in (2, 4)]
        return [
            [raw.TensorListStack(input_handle=items, **kind) for items in (scattered, spread, *resized)],
            raw.TensorListConcat(input_handle=scattered, element_dtype=tf.float32, element_shape=[None, 3]),
            raw.TensorListElementShape(input_handle=spread, shape_type=tf.int64),
        ]

    def switch(x: Any, at: Any) -> Any:
        bodies = [tf.sin, tf.negative, tf.square]
        branches = [tf.function(body).get_concrete_function(tf.TensorSpec([2])) for body in bodies]
        return raw.Case(branch_index=at, input=[x], Tout=[tf.float32], branches=branches, output_shapes=[[2]])

    return signatures(folder, {"lists": Function(lists, floats(3, 2, 3)), "switch": over(switch, [2], [1, 0, -1])})
