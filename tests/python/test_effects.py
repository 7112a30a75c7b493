"""An op with an effect outside the model is refused or kept, and never dropped."""

import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from graphs import node, placeholder
from stored import ROOT, operators, tf2lite, unpack

MODEL = ROOT / "testdata/marked/effects.zip"


def convert(key, folder, *flags, status=0):
    return tf2lite("convert", MODEL, "--signature", key, "-o", folder / "out", *flags, status=status)


def custom_names(path):
    model = unpack(path)
    codes = (model.operatorCodes[op.opcodeIndex].customCode for graph in model.subgraphs for op in graph.operators)
    return [code.decode() for code in codes if code]


@pytest.mark.parametrize(
    ("key", "ops"),
    [
        ("twice", ["Save", "WriteFile"]),
        ("nested", ["SaveV2"]),
        ("branch", ["SaveV2"]),
        ("loop", ["SaveV2"]),
        ("no_outputs", ["WriteFile"]),
        ("summary", ["WriteScalarSummary"]),
        ("queue", ["QueueEnqueueV2"]),
        ("python", ["PyFunc"]),
        ("collective", ["CollectiveGatherV2"]),
    ],
)
def test_it_is_refused_or_kept_in_order(key, ops, tmp_path):
    said = convert(key, tmp_path, status=2).stderr
    assert set(ops) <= set(re.findall(r"no builtin for `(\w+)`", said))
    assert "outside the model" in said
    if not ops[0].startswith(("Save", "WriteFile")):
        convert(key, tmp_path, "--allow-select-tf-ops", status=2)
        return
    for flags in ([], ["--quantize", "dynamic"], ["--target", "gpu"]):
        said = convert(key, tmp_path, "--allow-select-tf-ops", *flags).stdout
        assert custom_names(tmp_path / "out") == [f"Flex{op}" for op in ops]
        assert f"cannot run `Flex{ops[0]}`" in said
        assert (f"\nverified {key}" in said) == (key != "no_outputs")


@pytest.mark.parametrize(
    ("key", "flags", "added"),
    [
        ("checks", [], 1),
        ("python_output", ["--outputs", "y"], 1),
        ("python_output", ["--outputs", "early"], 0),
        ("python_input", ["--inputs", "late", "--shape", "late=3"], 1),
        ("twice", ["--outputs", "early"], 0),
    ],
)
def test_checks_and_what_a_cut_leaves_out_are_dropped(key, flags, added, tmp_path):
    convert(key, tmp_path, *flags)
    interpreter = Interpreter(str(tmp_path / "out"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([0, 1, 2]))
    interpreter.invoke()
    (output,) = interpreter.get_output_details()
    np.testing.assert_allclose(interpreter.get_tensor(output["index"]), np.exp([0, 1, 2]) + added, rtol=1e-6)


def test_several_effects_each_get_a_branch_since_delegates_keep_only_those_in_order(tmp_path):
    for key, expected in (("twice", ["IF", "IF"]), ("nested", ["CUSTOM"])):
        convert(key, tmp_path, "--allow-select-tf-ops")
        assert [op for op in operators(unpack(tmp_path / "out"), key) if op in ("IF", "CUSTOM")] == expected


def test_naming_the_output_does_not_drop_an_effect(tmp_path):
    assert "`Save`" in convert("twice", tmp_path, "--outputs", "y", status=2).stderr


@pytest.mark.parametrize("op", ["Save", "PyFunc", "AcmeUpload"])
def test_a_control_edge_in_a_bare_graph(op, tmp_path):
    graph = tmp_path / "graph.pbtxt"
    text = placeholder("x", [3]) + node("effect", op, "x") + node("group", "NoOp", "^effect")
    graph.write_text(text + node("y", "Neg", "x", "^group") + node("z", "Exp", "x"))
    assert f"`{op}`" in tf2lite("convert", graph, "--outputs", "y", "-o", tmp_path / "out", status=2).stderr
    tf2lite("convert", graph, "--outputs", "z", "-o", tmp_path / "out")


def test_a_control_result_in_a_bare_graph(tmp_path):
    function = """signature { name: "f" input_arg { name: "a" } output_arg { name: "r" } } ret { key: "r" value: "a" }
        node_def { name: "effect" op: "AcmeUpload" input: "a" } node_def { name: "dead" op: "AcmeSquare" input: "a" }
        control_ret { key: "done" value: "effect" }"""
    graph = tmp_path / "graph.pbtxt"
    graph.write_text(placeholder("x", [3]) + node("y", "f", "x") + f"library {{ function {{ {function} }} }}")
    said = tf2lite("convert", graph, "-o", tmp_path / "out", status=2).stderr
    assert re.findall(r"no builtin for `(\w+)`", said) == ["AcmeUpload"]
