"""`--verify litert`, `--device litert` and `bench`, which load the library of the installed ai-edge-litert."""

import os
import re
import sys
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from graphs import constant, kernel, node, placeholder
from stored import Case, assert_same, tf2lite, unpack

LIMITS = "strings|sized only during the call|lacks a dtype|fused LSTM|empty input|custom (or|and) Flex"


@pytest.fixture(autouse=True)
def active_environment(monkeypatch):
    monkeypatch.delenv("LITERT_LIBRARY", raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def dense(tmp_path):
    """A layer with an open batch, beside its converted file and some inputs."""
    text = placeholder("x", [-1, 4]) + constant("w", kernel(0)) + node("p", "MatMul", "x", "w") + node("y", "Tanh", "p")
    (tmp_path / "model.pbtxt").write_text(text)
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).uniform(-1, 1, [7, 4]).astype("float32"))
    tf2lite("convert", "model.pbtxt", "-o", "model.tflite", cwd=tmp_path)
    return tmp_path


def change(path, edit):
    model = unpack(path)
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


@pytest.mark.parametrize("name", ["attention", "convnet", "jax_flow", "nn_ops", "written_variables"])
def test_signatures_loops_and_state_are_verified(name, tmp_path):
    case = Case(name)
    case.tf2lite("convert", "-o", tmp_path / "model.tflite", "--verify", "none")
    done = case.tf2lite("verify", tmp_path / "model.tflite", "--device", "litert")
    assert all(f"verified {key} on litert: largest error" in done.stdout for key in case.spec["calls"])
    assert "calls were left out" not in done.stdout
    assert not re.search("^(INFO|WARNING|ERROR):", done.stdout + done.stderr, re.MULTILINE)


def test_run_gives_tensorflows_answers_or_names_a_limit(case, converted, tmp_path):
    key, inputs, outputs = case.calls()[0]
    np.savez(tmp_path / "in.npz", **inputs)
    words = ["--signature", key, "--data", "in.npz", "-o", "out.npz", "--device", "litert"]
    done = tf2lite("run", converted, *words, cwd=tmp_path, status=None)
    if done.returncode == 0:
        assert_same(dict(np.load(tmp_path / "out.npz")), outputs, key)
    else:
        assert re.search(f"litert-unable.*({LIMITS})", done.stderr), done.stderr


def test_convert_verifies_open_sizes_quietly(dense):
    done = tf2lite("convert", "model.pbtxt", "-o", "new.tflite", "--verify", "litert", cwd=dense)
    assert "verified serving_default on litert" in done.stdout + done.stderr
    assert "XNNPACK" not in done.stdout + done.stderr


def test_quantized_ends_are_converted_for_verifying_and_kept_for_running(dense):
    np.savez(dense / "samples.npz", x=np.random.default_rng(1).uniform(-1, 1, [16, 4]).astype("float32"))
    quantizing = ["--quantize", "int8", "--calibration", "samples.npz", "--io-type", "int8"]
    tf2lite("convert", "model.pbtxt", "-o", "int8.tflite", "--verify", "litert", *quantizing, cwd=dense)
    x = np.arange(-120, 120, 20, dtype="int8").reshape(3, 4)
    np.savez(dense / "in.npz", x=x)
    tf2lite("run", "int8.tflite", "--data", "in.npz", "-o", "out.npz", "--device", "litert", cwd=dense)
    want = Interpreter(model_path=str(dense / "int8.tflite")).get_signature_runner()(x=x)
    assert_same(dict(np.load(dense / "out.npz")), want, "int8")


def test_a_file_that_litert_does_not_load_is_a_mismatch_with_its_reason(dense):
    def from_the_future(model):
        model.operatorCodes[0].version = 99

    change(dense / "model.tflite", from_the_future)
    done = tf2lite("verify", "model.pbtxt", "model.tflite", "--device", "litert", cwd=dense, status=1)
    assert re.search("LiteRT does not load the file: .*version '99'", done.stderr), done.stderr


def test_a_wrong_answer_is_a_mismatch(dense):
    def with_logistic(model):
        code = next(code for code in model.operatorCodes if code.builtinCode == schema.BuiltinOperator.TANH)
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.LOGISTIC

    change(dense / "model.tflite", with_logistic)
    done = tf2lite("verify", "model.pbtxt", "model.tflite", "--device", "litert", cwd=dense, status=1)
    assert "the output `y` differs" in done.stderr
    assert "first tensor that differs (Tanh in the model, LOGISTIC in the file)" in done.stderr


def test_an_output_whose_size_follows_the_data_is_verified(tmp_path):
    (tmp_path / "model.pbtxt").write_text(placeholder("x", [6]) + node("r", "Relu", "x") + node("y", "Where", "r"))
    done = tf2lite("convert", "model.pbtxt", "--verify", "litert", cwd=tmp_path)
    assert "verified serving_default on litert" in done.stdout + done.stderr


def test_subnormals_that_xnnpack_flushes_are_no_mismatch(tmp_path):
    (tmp_path / "model.pbtxt").write_text(placeholder("x", [8]) + node("y", "Square", "x"))
    np.savez(tmp_path / "in.npz", x=np.linspace(1e-20, 2e-20, 8, dtype="float32"))
    done = tf2lite("convert", "model.pbtxt", "--verify", "litert", "--data", "in.npz", cwd=tmp_path, status=None)
    assert done.returncode == 0 or done.returncode == 2 and "so near zero" in done.stderr, done.stderr


def test_what_the_api_cannot_do_is_not_verified(tmp_path):
    done = Case("lookup_tables").tf2lite("convert", "-o", tmp_path / "model.tflite", "--verify", "litert", status=2)
    assert re.search("not verified: .*strings", done.stderr), done.stderr


@pytest.mark.parametrize("variable", ["PATH", "LITERT_LIBRARY"])
def test_a_missing_library_says_how_to_get_it(dense, monkeypatch, variable):
    monkeypatch.setenv(variable, str(dense / "nothing"))
    done = tf2lite("convert", "model.pbtxt", "-o", "new.tflite", "--verify", "litert", cwd=dense, status=2)
    assert all(words in done.stderr for words in ("error[no-litert]", "ai-edge-litert", "LITERT_LIBRARY"))
    assert not (dense / "new.tflite").exists()


def test_bench_sets_two_files_side_by_side(dense):
    tf2lite("convert", "model.pbtxt", "-o", "half.tflite", "--quantize", "fp16", cwd=dense)
    done = tf2lite("bench", "model.tflite", "half.tflite", "--data", "in.npz", cwd=dense)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()[1:7]}
    assert list(rows) == ["inputs", "calls", "median", "fastest", "memory", "file"]
    assert rows["inputs"] == ["float32[7,4]"] * 2
    first, second = ((dense / name).stat().st_size for name in ("model.tflite", "half.tflite"))
    assert rows["file"][-1] == f"{second / first:.2f}x"
    assert done.stderr == ""
