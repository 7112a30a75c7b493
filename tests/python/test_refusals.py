"""A run that fails says why, and leaves an earlier output as it was."""

import struct

import numpy as np
import pytest
from graphs import dims, node
from stored import MODELS, Case, tf2lite, unpack

CUT_GRAPH = MODELS / "cut_text_graph/model.pbtxt"


@pytest.fixture
def refusal(tmp_path):
    def convert(*words):
        output = tmp_path / "out" / "model.tflite"
        output.parent.mkdir(exist_ok=True)
        output.write_text("earlier")
        done = tf2lite("convert", *words, "-o", output, status=2)
        assert (done.stdout, output.read_text(), list(output.parent.iterdir())) == ("", "earlier", [output])
        return done.stderr

    return convert


def test_every_unsupported_op_is_named_in_one_run(refusal):
    said = refusal(CUT_GRAPH, "--outputs", "Svd")
    for word in ("model.pbtxt", "`MatrixInverse`", "node `inverse`", "`Svd`", "--outputs", "2 errors"):
        assert word in said


def test_a_misspelt_output_lists_the_near_ones(refusal):
    assert "`halves`" in refusal(CUT_GRAPH, "--outputs", "halfes")


def test_operands_are_checked(refusal, tmp_path):
    def placeholder(name, dtype, *sizes):
        dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
        attrs = f'{{ key: "dtype" value {{ type: {dtype} }} }}, {{ key: "shape" value {{ shape {{ {dims} }} }} }}'
        return f'node {{ name: "{name}" op: "Placeholder" attr [{attrs}] }}\n'

    (tmp_path / "model.pbtxt").write_text(
        placeholder("x", "DT_FLOAT", 1, 2, 2, 3)
        + placeholder("scale", "DT_INT32", 3)
        + placeholder("v", "DT_FLOAT", 3)
        + 'node { name: "normalize" op: "FusedBatchNorm" input: ["x", "scale", "v", "v", "v"] }'
    )
    said = refusal(tmp_path / "model.pbtxt")
    assert "node `normalize`" in said
    assert "int32" in said.splitlines()[0]


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_integers_that_would_lose_digits(refusal, tmp_path, in_a_branch):
    def typed(key, dtype):
        return f'attr {{ key: "{key}" value {{ type: {dtype} }} }}'

    def fed(name, dtype, *sizes):
        shape = f'attr {{ key: "shape" value {{ shape {{ {dims(sizes)} }} }} }}'
        return node(name, "Placeholder", attrs=typed("dtype", dtype) + shape)

    share = 'attr { key: "value" value { tensor { dtype: DT_DOUBLE double_val: 0.3 } } }'
    text = "versions { producer: 27 }\n" + fed("ids", "DT_INT64", 4)
    text += node("real", "Cast", "ids", attrs=typed("DstT", "DT_DOUBLE"))
    text += node("share", "Const", attrs=share)
    if in_a_branch:
        text += fed("scales", "DT_BOOL") + node("side", "Switch", "real", "scales")
        text += node("scaled", "Mul", "side:1", "share") + node("result", "Merge", "side", "scaled")
    else:
        text += node("result", "Mul", "real", "share")
    (tmp_path / "model.pbtxt").write_text(text + node("back", "Cast", "result", attrs=typed("DstT", "DT_INT64")))
    said = refusal(tmp_path / "model.pbtxt")
    for words in ("error[lost-precision]", "node `back`", "n * 3 // 10"):
        assert words in said


def test_data_of_the_wrong_shape(refusal, tmp_path):
    np.savez(tmp_path / "data.npz", image=np.zeros([1, 8, 8, 3]))
    said = refusal(MODELS / "convnet/model", "--data", tmp_path / "data.npz")
    assert "data.npz" in said
    assert "float32[?,16,16,3]" in said


def test_the_output_may_not_be_the_model(tmp_path):
    model = tmp_path / "model.pbtxt"
    model.write_bytes(CUT_GRAPH.read_bytes())
    tf2lite("convert", model, "--inputs", "inverse", "--outputs", "halves", "-o", model, status=2)
    assert model.read_bytes() == CUT_GRAPH.read_bytes()


def test_a_changed_weight_is_traced_to_its_node(tmp_path):
    case, path = Case("saved_model_v1"), tmp_path / "model.tflite"
    case.tf2lite("convert", "-o", path)
    weights = max((bytes(buffer.data) for buffer in unpack(path).buffers[1:]), key=len)
    path.write_bytes(path.read_bytes().replace(weights, struct.pack("f", 9) + weights[4:]))
    said = case.tf2lite("verify", path, status=1).stderr
    assert "node `y`" in said
    assert "FULLY_CONNECTED" in said
