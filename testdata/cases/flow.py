"""Branches, loops, lists, recurrent layers, variables, tables and TPU graphs."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf_keras.src.layers.rnn import legacy_cells

from . import SERVE, Call, Case, Function, call_saved, case, floats, signatures
from .forms import randomized

tf1 = tf.compat.v1
FUSED = "FILL FILL UNIDIRECTIONAL_SEQUENCE_LSTM"


def repeat(times: Any, step: Callable[[Any, Any], Any], start: Any, **how: Any) -> Any:
    return tf.while_loop(lambda i, _: i < times, lambda i, state: (i + 1, step(i, state)), (0, start), **how)[1]


def over(body: Callable[..., Any], shape: Sequence[int], choices: Sequence[Any], becomes: str = "") -> Function:
    """`body(x, choice)`, once for each choice."""
    first, *again = ([floats(*shape), np.asarray(c, "bool" if isinstance(c, bool) else "int32")] for c in choices)
    return Function(body, *first, again=again, becomes=becomes)


def sized(body: Callable[..., Any], *shapes: Sequence[int], becomes: str = "") -> Function:
    first, *again = ([floats(*shape)] for shape in shapes)
    return Function(body, *first, again=again, becomes=becomes)


def branches_and_loops() -> dict[str, Function]:
    kernel, flags, trips = floats(3, 3), [True, False], [3, 0, 1]
    growing = (tf.TensorShape([]), tf.TensorShape([None, 3]))

    def chained(x: Any, flag: Any) -> Any:
        first = tf.cond(flag, lambda: x * 2, lambda: tf.ones_like(x))
        return tf.cond(flag, lambda: tf.sin(first + 1), lambda: first)

    def nested(x: Any, n: Any) -> Any:
        def inner(i: Any, y: Any) -> Any:
            return tf.cond(i % 2 < 1, lambda: repeat(i + 1, lambda _, z: tf.tanh(z @ kernel), y), lambda: y + x)

        return tf.cond(n > 0, lambda: repeat(n, inner, x), lambda: -x)

    def shape_or_constant(x: Any) -> Any:
        return tf.cond(tf.shape(x)[0] > 2, lambda: (tf.shape(x), 1.0), lambda: (tf.constant([7, 7]), x[0, 0]))

    def unused_fault(x: Any, n: Any) -> Any:
        return repeat(n, lambda _, state: (state[0] + x, tf.linalg.inv(state[1])), (x, x))[0]

    return {
        "chained": over(chained, [3], flags),
        "changes_shape": over(lambda x, flag: tf.cond(flag, lambda: tf.concat([x, x], 0), lambda: x[1:]), [3], flags),
        "takes_nothing": over(lambda _, flag: tf.cond(flag, lambda: 1.0, lambda: 2.0), [1], flags),
        "gives_nothing": over(lambda x, flag: tf.cond(flag, lambda: x[:0], lambda: x), [3], [False, True]),
        "shape_or_constant": sized(shape_or_constant, [3, 2], [1, 2]),
        "dead_side": sized(
            lambda x: tf.cond(tf.size(x) > 9, lambda: tf.linalg.inv(x), lambda: tf.tanh(x)), [2, 2], becomes="TANH"
        ),
        "switch": over(lambda x, at: tf.switch_case(at, [lambda: x, lambda: -x, lambda: x * x]), [3], [0, 1, 2, 7, -1]),
        "nested": over(nested, [2, 3], trips),
        "rotates": over(lambda x, n: repeat(n, lambda _, s: (s[1], s[0] + s[1], s[1]), (x, -x, x)), [3], trips),
        "grows_from_nothing": over(
            lambda x, n: repeat(n, lambda _, y: tf.concat([y, x], 0), tf.zeros([0, 3]), shape_invariants=growing),
            [1, 3],
            trips,
        ),
        "unused_fault": over(unused_fault, [2, 2], trips),
    }


def lists() -> dict[str, Function]:
    def filtered(x: Any, n: Any) -> Any:
        def keep(i: Any, found: Any) -> Any:
            return tf.cond(x[i, 0] > -9, lambda: found.write(found.size(), x[i]), lambda: found)

        found = repeat(n, keep, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2]))
        return found.stack(), found.size()

    def indexed(x: Any, order: Any) -> Any:
        array = tf.TensorArray(tf.float32, 4, clear_after_read=False).scatter(order, x).write(3, -x[0])
        return array.gather(order + 1), array.read(order[0]), array.concat()

    def shaped_by_data(x: Any, n: Any) -> Any:
        return repeat(2, lambda i, rows: rows.write(i, x[i, :n]), tf.TensorArray(tf.float32, 2)).stack()

    return {
        "map": sized(lambda x: tf.map_fn(tf.argmax, x, fn_output_signature=tf.int64), [3, 2], [1, 2], [0, 2]),
        "map_twice": sized(lambda x: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x), [2, 3], [3, 2]),
        "scan": sized(lambda x: tf.scan(lambda total, row: tf.tanh(total) + row, x, reverse=True), [4, 2], [4, 3]),
        "filtered": over(filtered, [3, 2], [3, 0, 1]),
        "indexed": over(indexed, [3, 2, 2], [[2, 0, 1], [1, 2, 0]]),
        "shaped_by_data": over(shaped_by_data, [2, 4], [3, 1]),
    }


@contextlib.contextmanager
def dataflow_session() -> Iterator[Any]:
    tf1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), tf1.Session() as session:
            yield session
    finally:
        tf1.enable_control_flow_v2()


def saved_v1(folder: Path, session: Any, functions: Mapping[str, Function], stateful: bool = False) -> Case:
    """Like `signatures`, as one TensorFlow 1 graph."""
    ends, info = {}, tf1.saved_model.utils.build_tensor_info
    for key, function in functions.items():
        inputs = {spec.name: tf1.placeholder(spec.dtype, spec.shape) for spec in function.specs()}
        ends[key] = inputs, function.outputs(*inputs.values())
    described = {
        key: tf1.saved_model.build_signature_def(*({name: info(x) for name, x in side.items()} for side in sides))
        for key, sides in ends.items()
    }
    session.run([tf1.global_variables_initializer(), tf1.tables_initializer()])
    builder = tf1.saved_model.Builder(str(folder / "model"))
    assets, init = tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS), tf1.tables_initializer()
    builder.add_meta_graph_and_variables(session, ["serve"], described, assets, main_op=init, strip_default_attrs=True)
    builder.save()
    calls = [
        Call(key, feed, session.run(ends[key][1], {ends[key][0][name]: value for name, value in feed.items()}))
        for key, function in functions.items()
        for feed in function.feeds
    ]
    operators = {key: function.becomes for key, function in functions.items() if function.becomes}
    return Case(calls, operators=operators, stateful=stateful)


@case
def functional_flow(folder: Path) -> Case:
    def stack(x: Any, n: Any) -> Any:
        ops, kind = tf.raw_ops, {"element_shape": [2], "element_dtype": tf.float32}
        empty = ops.EmptyTensorList(max_num_elements=-1, **kind)
        full = repeat(n, lambda _, items: ops.TensorListPushBack(input_handle=items, tensor=x), empty)
        rest, top = ops.TensorListPopBack(input_handle=full, **kind)
        return top, ops.TensorListLength(input_handle=rest)

    return signatures(folder, branches_and_loops() | lists() | {"stack": over(stack, [2], [3, 1])})


@case
def dataflow_control(folder: Path) -> Case:
    """The same models, made of Switch, Merge, Enter, Exit and TensorArrayV3."""

    def bare(x: Any, flag: Any) -> Any:
        if_false, if_true = tf.raw_ops.Switch(data=x, pred=flag)
        return list(tf.raw_ops.Merge(inputs=[tf.exp(if_true), if_false]))

    def guarded(x: Any, n: Any) -> Any:
        def step(i: Any, y: Any) -> Any:
            with tf.control_dependencies([tf1.assert_less(i, 99)]):
                return tf.function(lambda z: z * 0.5 + 1)(y)

        return repeat(n, step, x)

    def recurrent(x: Any) -> Any:
        return tf1.nn.dynamic_rnn(legacy_cells.LSTMCell(2), x, dtype=tf.float32)[0]

    with dataflow_session() as session:
        own = {
            "bare": over(bare, [2], [True, False]),
            "guarded": over(guarded, [2], [2, 0]),
            "recurrent": sized(recurrent, [2, 3, 2], [2, 3, 2], becomes=FUSED),
        }
        return saved_v1(folder, session, branches_and_loops() | lists() | own)


@case
def frozen_flow(folder: Path) -> Case:
    """Freezing turns If, Case and While into Switch and Merge nodes, in a style of its own."""
    functions, lstm = branches_and_loops() | lists(), tf_keras.layers.LSTM(2, return_sequences=True)
    lstm(tf.zeros([2, 3, 2]))
    functions["recurrent"] = sized(randomized(lstm), [2, 3, 2], [2, 3, 2], becomes=FUSED)

    def pasted(function: Function) -> Callable[..., Any]:
        frozen = convert_variables_to_constants_v2(function.trace())
        graph, starts, ends = frozen.graph.as_graph_def(), frozen.inputs, [y.name for y in frozen.outputs]
        return lambda *xs: tf.import_graph_def(
            graph, {start.name: x for start, x in zip(starts, xs, strict=True)}, ends
        )

    for function in functions.values():
        function.body = pasted(function)
    with dataflow_session() as session:
        return saved_v1(folder, session, functions)


@case
def recurrent_layers(folder: Path) -> Case:
    """Each is called twice, since the fused operator keeps its state unless something clears it."""
    models = []

    def layer(api: Any, make: Callable[[Any], Any], *shapes: Sequence[int], becomes: str = "") -> Function:
        x = api.Input([None, 2])
        models.append(randomized(api.Model(x, make(api.layers)(x))))
        return sized(models[-1], *(shapes or [[2, 3, 2]] * 2), becomes=becomes)

    def block(x: Any, **how: Any) -> Any:
        zeros, steps = tf.zeros([tf.shape(x)[1], 3]), tf.shape(x, tf.int64)[0]
        given = {"seq_len_max": steps, "cs_prev": zeros, "h_prev": zeros, "w": kernel, "b": bias} | how
        return tf.raw_ops.BlockLSTMV2(x=x, wci=bias[:3], wcf=bias[3:6], wco=bias[6:9], **given).h

    kernel, bias = floats(5, 12), floats(12)
    functions = {
        "block": sized(block, [4, 2, 2], [4, 2, 2], becomes=FUSED),
        "block_open": sized(lambda x: block(x, use_peephole=True), [4, 2, 2], [2, 3, 2]),
        "sequence": layer(keras, lambda layers: layers.LSTM(3, return_sequences=True), becomes=FUSED),
        "last": layer(tf_keras, lambda layers: layers.LSTM(3), becomes=f"{FUSED} GATHER"),
        "open": layer(keras, lambda layers: layers.LSTM(3), [1, 4, 2], [3, 2, 2], [3, 2, 2]),
        "both_ways": layer(keras, lambda layers: layers.Bidirectional(layers.LSTM(2, return_sequences=True))),
        "gives_cell": layer(keras, lambda layers: layers.LSTM(2, return_state=True), becomes="TRANSPOSE WHILE RESHAPE"),
        "gru": layer(keras, lambda layers: layers.GRU(2), [1, 4, 2], [3, 2, 2]),
    }
    return signatures(folder, functions, keep=[weight for model in models for weight in model.variables])


@case
def written_variables(folder: Path) -> Case:
    total, ring, count = tf.Variable(floats(2)), tf.Variable(floats(3, 2)), tf.Variable(1)
    gain, scale = tf.Variable(floats(2)), tf.Variable(floats(2))
    optimizers = [tf_keras.optimizers.legacy.Adam(0.1), tf_keras.optimizers.legacy.SGD(0.1, 0.5, nesterov=True)]

    def in_order(x: Any) -> Any:
        before = total.read_value()
        total.assign(before * 0.5 + x)
        return before, total.assign_sub(x * x)

    def rows(x: Any) -> Any:
        ring[:-1].assign(ring[1:])
        ring.scatter_add(tf.IndexedSlices(x[None], [count % 3]))
        count.assign_add(1)
        return tf.gather(ring, [2, 0])

    def in_flow(x: Any, n: Any) -> Any:
        repeat(n, lambda i, y: tf.cond(i > 0, lambda: total.assign_add(x), lambda: y), x)
        return total.read_value()

    def never_writes(x: Any) -> Any:
        return tf.cond(tf.size(x) > 9, lambda: gain.assign(x), lambda: x) * gain

    def train(x: Any) -> Any:
        for optimizer in optimizers:
            optimizer.minimize(lambda: tf.reduce_mean(tf.square(x * scale - 1)), [scale])
        return scale.read_value()

    functions = {
        "in_order": sized(in_order, [2], [2]),
        "rows": sized(rows, [2], [2], [2]),
        "in_flow": over(in_flow, [2], [3, 0]),
        "only_reads": sized(lambda x: x * total, [2]),
        "never_writes": sized(never_writes, [2], becomes="CALL_ONCE MUL"),
        "train": sized(train, [3, 2], [1, 2], [2, 2]),
    }
    return signatures(folder, functions, keep=[total, ring, count, gain, scale, optimizers], stateful=True)


@case
def reference_variables(folder: Path) -> Case:
    """Only control edges lead to the writes."""
    with dataflow_session() as session:
        total = tf1.get_variable("total", initializer=floats(2), use_resource=False)

        def after(write: Any, result: Callable[[], Any]) -> Any:
            with tf.control_dependencies([write]):
                return result()

        def in_branch(x: Any, flag: Any) -> Any:
            done = tf.cond(flag, lambda: after(tf1.assign_sub(total, x), lambda: tf.identity(x)), lambda: x)
            return after(done, total.read_value)

        functions = {
            "add": sized(lambda x: after(tf1.assign_add(total, x), lambda: total.read_value() * 2), [2], [2]),
            "in_branch": over(in_branch, [2], [True, False, True]),
        }
        return saved_v1(folder, session, functions, stateful=True)


def tables(vocabulary: Path) -> tuple[dict[str, Function], list[Any]]:
    vocabulary.write_bytes(b"red,1.5\r\ngreen,-2\r\nblue,4\r\n")
    lookup, ids = tf.lookup, np.array([7, -3, 40, 5, 11])
    words, numbers = np.array([[b"green", b"grey"], [b"blue", b"red"]]), np.array([40, 6, -3, 11, -9, 5, 7, 99])
    sources = {
        "line": (lookup.TextFileInitializer(str(vocabulary), tf.string, 0, tf.int64, -1, delimiter=","), -1, words),
        "column": (lookup.TextFileInitializer(str(vocabulary), tf.string, 0, tf.float32, 1, 2, ","), 0.5, words),
        "names": (lookup.KeyValueTensorInitializer(ids, list("abcde")), "?", numbers),
        "numbers": (lookup.KeyValueTensorInitializer(ids, tf.range(5, dtype=tf.int64) * 3), -1, numbers),
    }
    made = {key: lookup.StaticHashTable(source, default) for key, (source, default, _) in sources.items()}
    return {key: Function(made[key].lookup, queries) for key, (_, _, queries) in sources.items()}, list(made.values())


@case
def lookup_tables(folder: Path) -> Case:
    # A table is named after its file's path, so that is kept relative.
    with tempfile.TemporaryDirectory() as elsewhere, contextlib.chdir(elsewhere):
        return signatures(folder, *tables(Path("colours.txt")))


@case
def lookup_tables_v1(folder: Path) -> Case:
    with tempfile.TemporaryDirectory() as elsewhere, contextlib.chdir(elsewhere), dataflow_session() as session:
        return saved_v1(folder, session, tables(Path("colours.txt"))[0])


@case
def tpu_replicas(folder: Path) -> Case:
    """The answers come from the same layer before the rewrite."""
    kernel, feed = floats(2, 3), {"a": floats(1, 2), "b": floats(1, 2)}
    with tf.Graph().as_default():
        inputs = {name: tf1.placeholder(tf.float32, [1, 2]) for name in feed}
        results = tf1.tpu.replicate(lambda x: tf.tanh(x @ kernel), [[x] for x in inputs.values()])
        described = tf1.saved_model.predict_signature_def(inputs, {"y0": results[0][0], "y1": results[1][0]})
        meta = tf1.train.export_meta_graph()
    meta.signature_def[SERVE].CopyFrom(described)
    (folder / "model").mkdir()
    (folder / "model/saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta]).SerializeToString())
    return Case([Call(SERVE, feed, {f"y{at}": tf.tanh(x @ tf.constant(kernel)) for at, x in enumerate(feed.values())})])


@case
def computed_as_it_loads(folder: Path) -> Case:
    """The init op sets one variable from another that the checkpoint restores."""
    with dataflow_session() as session:
        saved, derived = (tf1.get_variable(name, initializer=floats(2)) for name in ("saved", "derived"))
        x = tf1.placeholder(tf.float32, [2])
        described = {SERVE: tf1.saved_model.predict_signature_def({"x": x}, {"y": x * derived})}
        session.run(tf1.global_variables_initializer())
        builder = tf1.saved_model.Builder(str(folder / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], described, main_op=derived.assign(saved * 3).op)
        builder.save()
    return Case(call_saved(folder / "model", [(SERVE, {"x": floats(2)})]), operators={SERVE: "MUL"})
