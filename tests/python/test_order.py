"""The order of signatures, inputs and outputs, for apps that go by position."""

import shutil

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from graphs import node, placeholder
from stored import ROOT, tf2lite, unpack

FOLDER = ROOT / "testdata/orders"
INPUTS, OUTPUTS = "picture Hint mask_10 mask_2", "where what count_10 count_2"
SORTED = "Hint mask_2 mask_10 picture", "count_2 count_10 what where"


def numbered(count):
    return " ".join(f"output_{at}" for at in range(count))


def names(path):
    """For each subgraph in order: its signature's key, and that one's names for its inputs and outputs."""
    model, found = unpack(path), []
    for signature in sorted(model.signatureDefs, key=lambda signature: signature.subgraphIndex):
        graph = model.subgraphs[signature.subgraphIndex]
        name_of = {port.tensorIndex: port.name.decode() for port in signature.inputs + signature.outputs}
        sides = (" ".join(name_of[at] for at in side) for side in (graph.inputs, graph.outputs))
        found.append((signature.signatureKey.decode(), *sides))
    return found


def by_position(path):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for at, detail in enumerate(interpreter.get_input_details()):
        interpreter.set_tensor(detail["index"], np.float32([[at + 1, 1 / (at + 2)]]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_interchangeable(ours, theirs):
    np.testing.assert_allclose(by_position(ours), by_position(theirs), atol=1e-5)
    if unpack(theirs).signatureDefs:
        assert names(ours) == names(theirs)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tflite"


@pytest.mark.parametrize(
    ("model", "key", "inputs", "outputs"),
    [
        ("keras_3", "serving_default", INPUTS, numbered(4)),
        ("keras_3_dictionaries", "serving_default", *SORTED),
        ("keras_2", "serving_default", INPUTS, OUTPUTS),
        ("keras_2_dictionaries", "serving_default", *SORTED),
        ("keras_2_undescribed", "serving_default", INPUTS, OUTPUTS),
        ("keras_2_nested", "serving_default", "x", "pair pair_1 last"),
        ("functions", "serving_default", "z b", numbered(12)),
        ("functions", "named", "z b", "sum difference"),
        ("saved_again", "serving_default", "z b", "sum difference"),
    ],
)
def test_the_authors_order(model, key, inputs, outputs, out):
    said = tf2lite("convert", FOLDER / f"{model}.zip", "--signature", key, "-o", out).stdout
    assert names(out) == [(key, inputs, outputs)]
    assert all(f"input  {at} {name}:" in said for at, name in enumerate(inputs.split()))
    assert all(f"output {at} {name}:" in said for at, name in enumerate(outputs.split()))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("model", ["keras_2", "functions", "marked"])
def test_tensorflows_order(model, version, out):
    source, theirs = FOLDER / f"{model}.zip", FOLDER / f"{model}.v{version}.tflite"
    done = tf2lite(f"--saved_model_dir={source}", f"--output_file={out}", f"--enable_v1_converter={version == 1}")
    assert not done.stderr
    assert_interchangeable(out, theirs)
    tf2lite("convert", source, "-o", out, "--like", theirs, *["--signature", "serving_default"] * (version == 1))
    assert_interchangeable(out, theirs)
    tf2lite("verify", source, theirs)


def test_version_1_sorts_the_arrays_of_a_saved_model(out):
    arrays = ",".join(f"serving_default_{name}" for name in INPUTS.split())
    tf2lite(f"--saved_model_dir={FOLDER / 'keras_2.zip'}", f"--output_file={out}", f"--input_arrays={arrays}")
    assert_interchangeable(out, FOLDER / "keras_2.v1.tflite")


def test_a_bare_graph_has_no_order_of_tensorflows(tmp_path, out):
    graph = tmp_path / "graph.pbtxt"
    graph.write_text(placeholder("b", [1, 2]) + placeholder("a", [1, 2]) + node("y", "Sub", "a", "b"))
    words = f"--graph_def_file={graph}", f"--output_file={out}"
    assert "cannot be derived" in tf2lite(*words).stderr
    assert not tf2lite(*words, "--input_arrays=a:0,b:0").stderr
    assert not tf2lite(*words, f"--like={out}").stderr
    assert names(out) == [("serving_default", "a b", "y")]


@pytest.mark.parametrize("model", ["keras_2", "functions"])
def test_a_golden_file_from_when_names_were_sorted_as_text(model, out):
    source, golden = FOLDER / f"{model}.zip", FOLDER / f"{model}.sorted.golden"
    tf2lite("convert", source, "-o", golden, "--check", status=1)
    tf2lite("convert", source, "-o", out, "--like", golden)

    def ports(text):
        return [line for line in text.splitlines() if line.startswith(("signature", "  input", "  output"))]

    assert ports(tf2lite("dump", out).stdout) == ports(golden.read_text())


def test_a_dump_with_unusual_names(tmp_path, out):
    graph, golden, odd = tmp_path / "graph.pbtxt", tmp_path / "golden", 'a "b" #\\é'
    text = placeholder("z", [2]) + placeholder(odd, [2]) + node("y", "Sub", "z", odd)
    graph.write_text(text.replace("\\u00e9", "é"), "utf-8")
    tf2lite("dump", graph, "--inputs", f"{odd},z", "-o", golden)
    tf2lite("convert", graph, "-o", golden, "--check", status=1)
    tf2lite("convert", graph, "-o", golden, "--check", "--like", golden)
    tf2lite("dump", graph, "-o", golden, "--like", golden)


def test_like_is_a_file_that_is_read_unless_it_is_the_output(tmp_path, out):
    shutil.copy(FOLDER / "keras_2.v2.tflite", tmp_path / "old.tflite")
    words = "convert", FOLDER / "keras_2.zip", "--like", "old.tflite", "--depfile", "rule.d"
    tf2lite(*words, "-o", out, cwd=tmp_path)
    assert "\nold.tflite:" in (tmp_path / "rule.d").read_text()
    tf2lite(*words, "-o", "./old.tflite", cwd=tmp_path)
    assert (tmp_path / "rule.d").read_text().count("old.tflite") == 1
    assert (tmp_path / "old.tflite").read_bytes() == out.read_bytes()


def test_like_keeps_a_signature_that_repeats_the_default(out):
    source = FOLDER / "keras_3.zip"
    tf2lite("convert", source, "-o", out, "--signature", "serve", "--signature", "serving_default")
    tf2lite("convert", source, "-o", out, "--like", out, "--check")


@pytest.mark.parametrize(
    ("old", "word"),
    [
        ("keras_2.v2.tflite", "`where`"),
        ("marked.v2.tflite", "`picture`"),
        ("functions.v1.tflite", "`serving_default_z`"),
        ("functions.v2.tflite", "`named`"),
        ("keras_3.zip", "not a .tflite file"),
        ("missing.tflite", "missing.tflite"),
    ],
)
def test_like_refuses_a_file_of_another_model(old, word, out):
    said = tf2lite("convert", FOLDER / "keras_3.zip", "-o", out, "--like", FOLDER / old, status=2).stderr
    assert word in said
    assert old in said
    assert not out.exists()
