"""Hostile and damaged models: each exits 2 quickly under a memory cap, names the cause and loses nothing."""

import resource
import shutil
import signal
import zipfile

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema
from stored import MODELS, tf2lite

MEMORY_CAP = 2 << 30
X = """node { name: "x" op: "Placeholder"
    attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape { %s } } } }"""
SMALL = X % "dim { size: 2 }"


def cap_memory(most=MEMORY_CAP):
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def refusal(model, folder, *flags, limit=cap_memory):
    output = folder / "out" / "model.tflite"
    output.parent.mkdir(exist_ok=True)
    output.write_text("earlier")
    said = tf2lite("convert", model, "-o", output, *flags, status=2, preexec_fn=limit).stderr
    assert (output.read_text(), list(output.parent.iterdir())) == ("earlier", [output])
    assert "error[internal]" not in said
    return said


def node(name, op, *inputs):
    return f'node {{ name: "{name}" op: "{op}" input: {list(inputs)} }}'


def constant(name, dtype, sizes, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    value = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {values} }}"
    return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ {value} }} }} }}'


def function(name, *callees, attrs=""):
    """It passes its argument through each callee in turn."""
    sources = ["a", *(f"c{at}:r:0" for at in range(len(callees)))]
    calls = (
        f'node_def {{ name: "c{at}" op: "{callee}" input: "{sources[at]}" {attrs} }}'
        for at, callee in enumerate(callees)
    )
    signature = f'signature {{ name: "{name}" input_arg {{ name: "a" }} output_arg {{ name: "r" }} }}'
    return f'function {{ {signature} {" ".join(calls)} ret {{ key: "r" value: "{sources[-1]}" }} }}'


def doubling(levels, attrs=""):
    calls = (function(f"f{at}", f"f{at + 1}", f"f{at + 1}") for at in range(levels))
    return f"library {{ {' '.join(calls)} {function(f'f{levels}', 'Neg', attrs=attrs)} }}"


LONG_LIST = f'attr {{ key: "list" value {{ list {{ i: {[0] * 100_000} }} }} }}'
NESTED = " ".join(function(f"f{at}", f"f{at + 1}") for at in range(5000)) + function("f5000")
GRAPHS = {
    "cycle": ([SMALL, node("a", "Add", "x", "y"), node("y", "Neg", "a")], "cycle"),
    "missing node": ([SMALL, node("y", "Add", "x", "ghost")], "ghost"),
    "duplicate node": ([SMALL, node("y", "Neg", "x"), node("y", "Abs", "x")], "`y`"),
    "missing output": ([SMALL, node("y", "Neg", "x:7")], "output 7"),
    "too few inputs": ([SMALL, node("y", "Conv2D", "x")], "node `y`"),
    "absurd input": ([X % "dim { size: 4000000000 } dim { size: 4000000000 }", node("y", "Neg", "x")], "limit"),
    "absurd rank": ([X % ("dim { size: 1 } " * 500), node("y", "Neg", "x")], "limit"),
    "absurd constant": (
        [SMALL, constant("c", "DT_FLOAT", [1 << 20, 1 << 10], "float_val: 1"), node("y", "Add", "x", "c")],
        "limit",
    ),
    "absurd tiling": (
        [SMALL, constant("c", "DT_INT32", [1], "int_val: 2000000000"), node("y", "Tile", "x", "c")],
        "limit",
    ),
    "deep nesting": ([SMALL, "node { " + "unknown { " * 100_000], "nest"),
    "recursive function": ([SMALL, node("y", "f", "x"), f"library {{ {function('f', 'f')} }}"], "itself"),
    "deep calls": ([SMALL, node("y", "f0", "x"), f"library {{ {NESTED} }}"], "more than 100 deep"),
    "long unknown name": ([SMALL, node("a" * 200_000, "Neg", "x"), node("y", "Neg", "b" * 200_000)], "no node"),
    "doubling calls": ([SMALL, node("y", "f0", "x"), doubling(60)], "limit"),
    "doubling attributes": ([SMALL, node("y", "f0", "x"), doubling(12, LONG_LIST)], "limit"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name, tmp_path):
    lines, cause = GRAPHS[name]
    (tmp_path / "model.pbtxt").write_text("\n".join(lines))
    said = refusal(tmp_path / "model.pbtxt", tmp_path, "--outputs", "y")
    assert cause in said
    assert "model.pbtxt" in said


def test_many_signatures_that_call_one_large_function(tmp_path):
    ends = 'inputs { key: "x" value { name: "x" } } outputs { key: "y" value { name: "y" } }'
    signatures = " ".join(f'signature_def {{ key: "s{at}" value {{ {ends} }} }}' for at in range(500))
    # Arguments count as nodes do, and cost less time.
    arguments = " ".join(f'input_arg {{ name: "a{at}" }}' for at in range(20_000))
    head = f'signature {{ name: "f" {arguments} output_arg {{ name: "r" }} }}'
    wide = f'function {{ {head} ret {{ key: "r" value: "a0" }} }}'
    graph = f"{SMALL} {node('y', 'f', *['x'] * 20_000)} library {{ {wide} }}"
    (tmp_path / "model.pbtxt").write_text(f"graph_def {{ {graph} }} {signatures}")
    assert "signatures expand past the limit" in refusal(tmp_path / "model.pbtxt", tmp_path)


@pytest.mark.parametrize("op", ["Tile", "ConcatV2"])
def test_a_chain_of_folds_does_not_swell_the_file(op, tmp_path):
    lines = [constant("t0", "DT_UINT8", [4096], "int_val: [1, 2]"), constant("two", "DT_INT32", [1], "int_val: 2")]
    lines.append(constant("axis", "DT_INT32", [], "int_val: 0"))
    for at in range(18):
        lines.append(node(f"t{at + 1}", op, f"t{at}", *(["two"] if op == "Tile" else [f"t{at}", "axis"])))
    (tmp_path / "model.pbtxt").write_text("\n".join(lines))
    tf2lite("convert", tmp_path / "model.pbtxt", "-o", tmp_path / "out.tflite", preexec_fn=cap_memory)
    assert (tmp_path / "out.tflite").stat().st_size < 40 << 20


def test_tensors_too_large_to_run_are_not_verified(tmp_path):
    (tmp_path / "model.pbtxt").write_text(X % "dim { size: 2000000000 }" + node("y", "Neg", "x"))
    assert "not verified" in refusal(tmp_path / "model.pbtxt", tmp_path, "--verify", "cpu")


@pytest.mark.parametrize(
    "part", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize("damage", ["cut", "zeroed", "missing"])
def test_damaged_saved_model(part, damage, tmp_path):
    path = shutil.copytree(MODELS / "convnet/model", tmp_path / "model") / part
    whole = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes(whole[:100].ljust(len(whole) if damage == "zeroed" else 0, b"\0"))
    assert path.name.split(".")[0] in refusal(tmp_path / "model", tmp_path)


def test_an_archive_that_expands_without_bound(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("saved_model.pb", bytes(1 << 20))
        archive.filelist[0].file_size = 1 << 40
    assert "limit" in refusal(tmp_path / "model.zip", tmp_path)


def test_an_archive_that_understates_its_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("saved_model.pb", bytes(1 << 24))
        archive.filelist[0].file_size = 100
    assert "cannot unpack" in refusal(tmp_path / "model.zip", tmp_path)


def test_an_archive_that_names_a_path_outside_itself(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.write(MODELS / "layer_rewrites/model/saved_model.pb", "saved_model.pb")
        archive.writestr("../escaped", "")
    assert "../escaped" in refusal(tmp_path / "model.zip", tmp_path)


def test_a_file_whose_tensors_all_share_one_long_name(tmp_path):
    builder = flatbuffers.Builder()

    def table(start, **fields):
        getattr(schema, f"{start}Start")(builder)
        for field, value in fields.items():
            getattr(schema, f"{start}Add{field}")(builder, value)
        return builder.EndObject()

    def repeated(item, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    tensors = repeated(table("Tensor", Name=builder.CreateString("a" * 200_000)), 50_000)
    builder.Finish(table("Model", Version=3, Subgraphs=repeated(table("SubGraph", Tensors=tensors), 1)), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    assert "limit" in tf2lite("inspect", tmp_path / "model.tflite", status=2, preexec_fn=cap_memory).stderr


def test_a_full_disk(tmp_path):
    def cap_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "cannot write the file" in refusal(MODELS / "convnet/model", tmp_path, limit=cap_file_size)


def test_too_little_memory(tmp_path):
    (tmp_path / "model.pbtxt").write_text(X % "dim { size: 200000000 }" + node("y", "Neg", "x"))
    said = refusal(tmp_path / "model.pbtxt", tmp_path, limit=lambda: cap_memory(500 << 20))
    assert "error[out-of-memory]" in said
