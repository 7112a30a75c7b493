"""Models with many of one thing. They are written as text, since TensorFlow itself is slow to build most of them."""

import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import models

FLOAT = "type: DT_FLOAT"
INT = "type: DT_INT32"
LONG = "type: DT_INT64"


def node(name: str, op: str, *inputs: str, **attrs: str) -> str:
    listed = " ".join(f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items())
    return f'node {{ name: "{name}" op: "{op}" input: {json.dumps(inputs)} {listed} }}\n'


def dims(shape: Iterable[int]) -> str:
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def fed(name: str, *shape: int, dtype: str = FLOAT) -> str:
    return node(name, "Placeholder", dtype=dtype, shape=f"shape {{ {dims(shape)} }}")


def constant(name: str, values: list[float] | list[int], *shape: int, dtype: str = FLOAT) -> str:
    field = {FLOAT: "float_val", INT: "int_val", LONG: "int64_val"}.get(dtype, "double_val")
    return node(name, "Const", value=f"tensor {{ d{dtype} tensor_shape {{ {dims(shape)} }} {field}: {values} }}")


def each(count: int, text: Callable[[int], str]) -> str:
    return "".join(map(text, range(count)))


def graph(folder: Path, nodes: str) -> Path:
    path = folder / "model.pbtxt"
    path.write_text("versions { producer: 27 }\n" + nodes)
    return path


def signature(key: str, inputs: dict[str, str], outputs: dict[str, str]) -> str:
    sides = {"inputs": inputs, "outputs": outputs}
    ports = (
        f'{side} {{ key: "{name}" value {{ name: "{tensor}" }} }}\n'
        for side, tensors in sides.items()
        for name, tensor in tensors.items()
    )
    return f'signature_def {{ key: "{key}" value {{ {"".join(ports)} }} }}\n'


def saved_model(folder: Path, nodes: str, signatures: str, loading: Iterable[str] = ()) -> Path:
    nodes += node("init", "NoOp", *(f"^{name}" for name in loading))
    signatures += signature("__saved_model_init_op", {}, {"__saved_model_init_op": "init"})
    body = f'meta_info_def {{ tags: "serve" }} graph_def {{ versions {{ producer: 27 }} {nodes} }} {signatures}'
    (folder / "saved_model.pbtxt").write_text(f"meta_graphs {{ {body} }}")
    # Nothing is read from it, but a model with variables must have a checkpoint.
    shutil.copytree(models.TINY / "variables", folder / "variables", dirs_exist_ok=True)
    return folder


def one_signature(x: str, y: str) -> str:
    return signature("serving_default", {"x": f"{x}:0"}, {"y": f"{y}:0"})


def outputs(folder: Path, count: int) -> Path:
    layers = each(count, lambda at: constant(f"c{at}", [at + 1]) + node(f"y{at}", "AddV2", "x", f"c{at}"))
    return graph(folder, fed("x", 2) + layers)


def inputs(folder: Path, count: int) -> Path:
    sums = each(count, lambda at: fed(f"x{at}", 2) + node(f"y{at + 1}", "Maximum", f"y{at}", f"x{at}"))
    return graph(folder, fed("y0", 2) + sums)


def function(name: str, arguments: list[str], nodes: str, results: list[str]) -> str:
    takes = "".join(f'input_arg {{ name: "{argument}" {FLOAT} }}\n' for argument in arguments)
    gives = each(len(results), lambda at: f'output_arg {{ name: "r{at}" {FLOAT} }}\n')
    returns = each(len(results), lambda at: f'ret {{ key: "r{at}" value: "{results[at]}" }}\n')
    body = nodes.replace("node {", "node_def {")
    return f'function {{ signature {{ name: "{name}" {takes} {gives} }} {body} {returns} }}'


def signature_ports(folder: Path, count: int) -> Path:
    """Inputs and outputs whose order is traced through TensorFlow 2's wrapper."""

    def call(callee: str) -> str:
        types = f"list {{ type: [{', '.join(['DT_FLOAT'] * count)}] }}"
        return node("call", "PartitionedCall", *names, f=f'func {{ name: "{callee}" }}', Tin=types, Tout=types)

    names = [f"x{at}" for at in range(count)]
    wrapper = "__inference_signature_wrapper_1"
    sines = each(count, lambda at: node(f"y{at}", "Sin", names[at]))
    library = function("own", names, sines, [f"y{at}:y:0" for at in range(count)])
    library += function(wrapper, names, call("own"), [f"call:output:{at}" for at in range(count)])
    nodes = each(count, lambda at: fed(names[at], 2)) + call(wrapper) + f"library {{ {library} }}"
    results = {f"y{at}": f"call:{at}" for at in range(count)}
    return saved_model(folder, nodes, signature("serving_default", {name: f"{name}:0" for name in names}, results))


def signatures(folder: Path, count: int) -> Path:
    nodes = each(count, lambda at: fed(f"x{at}", 2) + node(f"y{at}", "Sin", f"x{at}"))
    return saved_model(folder, nodes, each(count, lambda at: signature(f"s{at}", {"x": f"x{at}:0"}, {"y": f"y{at}:0"})))


def counter(at: int) -> str:
    """A variable that starts at a computed value, gains `x{at}`, and is read as `y{at}`."""
    return (
        node(f"v{at}", "VarHandleOp", dtype=FLOAT, shape=f"shape {{ {dims([2])} }}", shared_name=f's: "v{at}"')
        + constant(f"c{at}", [at, 1], 2)
        + node(f"start{at}", "Sin", f"c{at}")
        + node(f"fill{at}", "AssignVariableOp", f"v{at}", f"start{at}", dtype=FLOAT)
        + node(f"add{at}", "AssignAddVariableOp", f"v{at}", f"x{at}", dtype=FLOAT)
        + node(f"y{at}", "ReadVariableOp", f"v{at}", f"^add{at}", dtype=FLOAT)
    )


def variables(folder: Path, count: int) -> Path:
    nodes = fed("x0", 2) + each(count, lambda at: counter(at) + node(f"x{at + 1}", "Minimum", f"y{at}", "x0"))
    return saved_model(folder, nodes, one_signature("x0", f"x{count}"), (f"fill{at}" for at in range(count)))


def signatures_with_state(folder: Path, count: int) -> Path:
    nodes = each(count, lambda at: fed(f"x{at}", 2) + counter(at))
    keyed = each(count, lambda at: signature(f"s{at}", {"x": f"x{at}:0"}, {"y": f"y{at}:0"}))
    return saved_model(folder, nodes, keyed, (f"fill{at}" for at in range(count)))


def tables(folder: Path, count: int) -> Path:
    """Each has computed values, and its answer is the next one's key."""

    def table(at: int) -> str:
        return (
            node(f"t{at}", "HashTableV2", key_dtype=LONG, value_dtype=LONG, shared_name=f's: "t{at}"')
            + node(f"values{at}", "Abs", "keys")
            + node(f"fill{at}", "LookupTableImportV2", f"t{at}", "keys", f"values{at}")
            + node(f"x{at + 1}", "LookupTableFindV2", f"t{at}", f"x{at}", "none")
        )

    nodes = fed("x0", 8, dtype=LONG) + constant("keys", [1, 2], 2, dtype=LONG) + constant("none", [0], dtype=LONG)
    loading = (f"fill{at}" for at in range(count))
    return saved_model(folder, nodes + each(count, table), one_signature("x0", f"x{count}"), loading)


def tables_in_files(folder: Path, count: int) -> Path:
    def table(at: int) -> str:
        (folder / "assets" / f"{at}.txt").write_text("1\n0\n")
        columns = {"key_index": "i: -1", "value_index": "i: -2", "vocab_size": "i: -1"}
        return (
            node(f"t{at}", "HashTableV2", key_dtype=LONG, value_dtype=LONG, shared_name=f's: "t{at}"')
            + fed(f"path{at}", dtype="type: DT_STRING")
            + node(f"fill{at}", "InitializeTableFromTextFileV2", f"t{at}", f"path{at}", **columns)
            + node(f"x{at + 1}", "LookupTableFindV2", f"t{at}", f"x{at}", "none")
        )

    (folder / "assets").mkdir(exist_ok=True)
    nodes = fed("x0", 8, dtype=LONG) + constant("none", [0], dtype=LONG) + each(count, table)
    assets = each(count, lambda at: f'asset_file_def {{ tensor_info {{ name: "path{at}:0" }} filename: "{at}.txt" }}')
    return saved_model(folder, nodes, one_signature("x0", f"x{count}") + assets, (f"fill{at}" for at in range(count)))


def loop(name: str, trips: int, starts: list[str], body: str, nexts: list[str], shared: Iterable[str] = ()) -> str:
    """The body reads `{name}/now0`, the count of trips, and on. The results are `{name}/out1` and on."""

    def enter(inner: str, outer: str, is_constant: str) -> str:
        return node(inner, "Enter", outer, frame_name=f's: "{name}"', is_constant=f"b: {is_constant}")

    def variable(at: int) -> str:
        return (
            enter(f"{name}/in{at}", [f"{name}/zero", *starts[at - 1 : at]][at > 0], "false")
            + node(f"{name}/merge{at}", "Merge", f"{name}/in{at}", f"{name}/next{at}")
            + node(f"{name}/switch{at}", "Switch", f"{name}/merge{at}", f"{name}/goes_on")
            + node(f"{name}/now{at}", "Identity", f"{name}/switch{at}:1")
            + node(f"{name}/next{at}", "NextIteration", nexts[at - 1] if at else f"{name}/count")
            + node(f"{name}/out{at}", "Exit", f"{name}/switch{at}")
        )

    numbers = {"zero": 0, "one": 1, "trips": trips}
    text = "".join(constant(f"{name}/{word}", [number], dtype=INT) for word, number in numbers.items())
    text += "".join(enter(f"{outer}/in", outer, "true") for outer in [f"{name}/one", f"{name}/trips", *shared])
    text += node(f"{name}/less", "Less", f"{name}/merge0", f"{name}/trips/in")
    text += node(f"{name}/goes_on", "LoopCond", f"{name}/less")
    text += node(f"{name}/count", "AddV2", f"{name}/now0", f"{name}/one/in")
    return text + each(len(starts) + 1, variable) + body


def loop_variables(folder: Path, count: int) -> Path:
    body = each(count, lambda at: node(f"sin{at}", "Sin", f"loop/now{at + 1}"))
    nodes = fed("x", -1) + loop("loop", 2, ["x"] * count, body, [f"sin{at}" for at in range(count)])
    return graph(folder, nodes + each(count, lambda at: node(f"y{at}", "Identity", f"loop/out{at + 1}")))


def delay_line(folder: Path, count: int) -> Path:
    """Loop variables of which each takes the value of the next, and only the first is read."""
    nexts = [f"loop/now{at + 2}" for at in range(count - 1)] + ["sin"]
    nodes = loop("loop", 2, ["x"] * count, node("sin", "AddV2", "loop/now1", f"loop/now{count}"), nexts)
    return graph(folder, fed("x", 2) + nodes + node("y", "Identity", "loop/out1"))


def loops(folder: Path, count: int) -> Path:
    def one(at: int) -> str:
        nodes = loop(f"l{at}", 2, [f"x{at}"], node(f"sin{at}", "Sin", f"l{at}/now1"), [f"sin{at}"])
        return nodes + node(f"x{at + 1}", "Identity", f"l{at}/out1")

    return graph(folder, fed("x0", 2) + each(count, one))


def branch(at: int) -> str:
    sides = node(f"sin{at}", "Sin", f"switch{at}:1") + node(f"neg{at}", "Neg", f"switch{at}")
    return node(f"switch{at}", "Switch", f"x{at}", "p") + sides + node(f"x{at + 1}", "Merge", f"neg{at}", f"sin{at}")


def branches(folder: Path, count: int) -> Path:
    return graph(folder, fed("x0", 2) + fed("p", dtype="type: DT_BOOL") + each(count, branch))


def scan(folder: Path, steps: int, start: str, store: str) -> Path:
    body = node("sum", "AddV2", "loop/now1", "x/in") + store
    nodes = fed("x", 64) + constant("row", [64], 1, dtype=INT) + constant("size", [steps], dtype=INT) + start
    nodes += loop("loop", steps, ["x", "list"], body, ["sum", "stored"], ["x"])
    return graph(folder, nodes + node("y", "TensorListStack", "loop/out2", "row", element_dtype=FLOAT))


def writes_to_a_list(folder: Path, count: int) -> Path:
    start = node("list", "TensorListReserve", "row", "size", element_dtype=FLOAT)
    store = node("stored", "TensorListSetItem", "loop/now2", "loop/now0", "sum", element_dtype=FLOAT)
    return scan(folder, count, start, store)


def pushes_to_a_list(folder: Path, count: int) -> Path:
    start = node("list", "EmptyTensorList", "row", "size", element_dtype=FLOAT)
    return scan(folder, count, start, node("stored", "TensorListPushBack", "loop/now2", "sum", element_dtype=FLOAT))


def lists(folder: Path, count: int) -> Path:
    """One loop that fills many, each with rows of an open size."""
    nodes = fed("x", -1, 2) + constant("row", [-1, 2], 2, dtype=INT) + constant("size", [2], dtype=INT)
    nodes += node("list", "TensorListReserve", "row", "size", element_dtype=FLOAT)
    stored = [f"stored{at}" for at in range(count)]
    body = each(count, lambda at: node(stored[at], "TensorListSetItem", f"loop/now{at + 1}", "loop/now0", "x/in"))
    nodes += loop("loop", 2, ["list"] * count, body, stored, ["x"])
    return graph(folder, nodes + each(count, lambda at: node(f"y{at}", "TensorListStack", f"loop/out{at + 1}", "row")))


def chain(op: str, count: int) -> str:
    return constant("c", [1.0001]) + each(count, lambda at: node(f"y{at + 1}", op, f"y{at}", "c"))


def weights(name: str) -> str:
    return constant(name, [at % 101 / 100 - 0.5 for at in range(192 * 192)], 192, 192)


def scales_of_a_layer(folder: Path, count: int) -> Path:
    return graph(folder, fed("x", 1, 192) + weights("w") + node("y0", "MatMul", "x", "w") + chain("Mul", count))


def shifts_of_a_layer(folder: Path, count: int) -> Path:
    return graph(folder, fed("x", 1, 192) + weights("w") + node("y0", "MatMul", "x", "w") + chain("AddV2", count))


def scales_of_a_constant(folder: Path, count: int) -> Path:
    return graph(folder, fed("x", 1, 192) + weights("y0") + chain("Mul", count) + node("z", "MatMul", "x", f"y{count}"))


def shifts_of_a_constant(folder: Path, count: int) -> Path:
    layer = node("z", "MatMul", "x", f"y{count}")
    return graph(folder, fed("x", 1, 192) + weights("y0") + chain("AddV2", count) + layer)


def float64_operators(folder: Path, count: int) -> Path:
    double = "type: DT_DOUBLE"

    def step(at: int) -> str:
        halved = node(f"real{at}", "Cast", f"x{at}", DstT=double) + node(f"half{at}", "RealDiv", f"real{at}", "two")
        return (
            halved + node(f"whole{at}", "Cast", f"half{at}", DstT=INT) + node(f"x{at + 1}", "Sub", "x0", f"whole{at}")
        )

    return graph(folder, fed("x0", 2, dtype=INT) + constant("two", [2], dtype=double) + each(count, step))


# Each with the larger of the two counts that it is built at.
ALL: dict[Callable[[Path, int], Path], int] = {
    outputs: 100_000,
    inputs: 100_000,
    signature_ports: 20_000,
    signatures: 8_000,
    signatures_with_state: 2_000,
    variables: 8_000,
    tables: 8_000,
    tables_in_files: 8_000,
    lists: 4_000,
    loop_variables: 8_000,
    delay_line: 8_000,
    loops: 4_000,
    branches: 8_000,
    writes_to_a_list: 40_000,
    pushes_to_a_list: 40_000,
    scales_of_a_layer: 10_000,
    shifts_of_a_layer: 10_000,
    scales_of_a_constant: 10_000,
    shifts_of_a_constant: 10_000,
    float64_operators: 8_000,
}
