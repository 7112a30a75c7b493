"""Functions that say which op they implement."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from stored import ROOT, tf2lite
from test_fallbacks import custom_operators

FOLDER = ROOT / "testdata/marked"


def convert(key, folder, *flags, status=0):
    return tf2lite("convert", FOLDER / "stand_ins.zip", "--signature", key, "-o", folder / "out", *flags, status=status)


@pytest.mark.parametrize(
    ("key", "op"),
    [("constant", "acme.Sharpen"), ("shaped", "Relu"), ("copy", "embedding_matmul"), ("fusable", "Fused")],
)
def test_an_unknown_op_is_refused_by_name_or_stays_custom(key, op, tmp_path):
    for flags in ([], ["--allow-select-tf-ops"]):
        said = convert(key, tmp_path, *flags, status=2).stderr
        assert f"no builtin for `{op}`" in said
        assert "`_implements`" in said
    assert "not verified" in convert(key, tmp_path, "--allow-custom-ops").stdout
    assert list(custom_operators(tmp_path / "out")) == [op.encode()]


def test_the_same_custom_operator_as_tensorflow(tmp_path):
    convert("fusable", tmp_path, "--allow-custom-ops")
    assert custom_operators(tmp_path / "out") == custom_operators(FOLDER / "stand_ins.tflite")


@pytest.mark.parametrize("key", ["real", "real_with_options"])
def test_a_real_body_converts(key, tmp_path):
    convert(key, tmp_path, "--allow-custom-ops")
    found = Interpreter(str(tmp_path / "out")).get_signature_runner()(x=np.float32([1, 2, 3]))
    assert found["y"].tolist() == [4, 6, 8]
