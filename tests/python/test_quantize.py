"""Quantized files, held against TensorFlow's answers and against LiteRT's integer kernels."""

import json
import os

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from stored import Case, operators, tf2lite, unpack

OPERATORS, TRAINED = Case("quantized_operators"), Case("quantized_in_training")
# The root mean square error that each mode may leave.
TOLERANCES = {"fp16": 0.001, "dynamic": 0.015, "int8": 0.04, "int16": 0.012}
KERNELS = ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]


def samples(key):
    calls = [inputs for own, inputs, _ in OPERATORS.calls() if own == key]
    return {name: np.stack([call[name] for call in calls]) for name in calls[0]}


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def litert(path, kernels="AUTO"):
    return Interpreter(model_path=str(path), experimental_op_resolver_type=OpResolverType[kernels])


def run(path, key, inputs, folder, *flags):
    np.savez(folder / "in.npz", **inputs)
    tf2lite("run", path, "--signature", key, "--data", folder / "in.npz", "-o", folder / "out.npz", *flags)
    with np.load(folder / "out.npz") as outputs:
        return dict(outputs)


def calibrated(folder, key, *flags, arrays=None, **how):
    """Converts one signature to folder/model.tflite in int8."""
    np.savez(folder / "samples.npz", **(samples(key) if arrays is None else arrays))
    words = "--signature", key, "--quantize", "int8", "--calibration", folder / "samples.npz"
    return OPERATORS.tf2lite("convert", "-o", folder / "model.tflite", *words, *flags, **how)


@pytest.fixture(scope="module", params=TOLERANCES)
def quantized(request, tmp_path_factory):
    mode, folder = request.param, tmp_path_factory.mktemp("quantized")
    arrays = {f"{key}/{name}": array for key in set(OPERATORS.spec["calls"]) for name, array in samples(key).items()}
    np.savez(folder / "samples.npz", **arrays)
    flags = ["--calibration", folder / "samples.npz"] if mode.startswith("int") else []
    done = OPERATORS.tf2lite("convert", "-o", folder / "model.tflite", "--quantize", mode, "--verify", "cpu", *flags)
    return mode, folder / "model.tflite", done.stdout


@pytest.mark.parametrize("kernels", KERNELS)
def test_litert_comes_near_tensorflow(quantized, kernels):
    mode, path, _ = quantized
    interpreter = litert(path, kernels)
    for key, inputs, outputs in OPERATORS.calls():
        got = interpreter.get_signature_runner(key)(**inputs)
        for name, want in outputs.items():
            assert error(got[name], want) < TOLERANCES[mode], (key, name)


def test_cpu_engine_comes_within_two_steps_of_litert(quantized, tmp_path):
    mode, path, _ = quantized
    interpreter, steps = litert(path, KERNELS[1]), {"int8": 64, "dynamic": 200}.get(mode, 1000)
    for key, inputs in {key: inputs for key, inputs, _ in OPERATORS.calls()}.items():
        got = run(path, key, inputs, tmp_path)
        for name, want in interpreter.get_signature_runner(key)(**inputs).items():
            np.testing.assert_allclose(got[name], want, rtol=0, atol=np.abs(want).max() / steps, err_msg=key)


def test_gpu_engine(gpu, quantized, tmp_path):
    mode, path, _ = quantized
    key, inputs, outputs = next(call for call in OPERATORS.calls() if call[0] == "conv")
    assert error(run(path, key, inputs, tmp_path, "--device", "gpu")["y0"], outputs["y0"]) < TOLERANCES[mode]


def test_weights_are_narrow_and_only_the_island_stays_float(quantized):
    mode, path, summary = quantized
    model = unpack(path)
    stored = [(tensor, model.buffers[tensor.buffer].data) for graph in model.subgraphs for tensor in graph.tensors]
    large = {tensor.type for tensor, data in stored if data is not None and np.prod(tensor.shape) >= 1024}
    types = schema.TensorType
    assert large == {"fp16": {types.FLOAT16}, "int16": {types.INT8, types.INT16}}.get(mode, {types.INT8})
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in operators(model, "lstm")
    assert "output y0: " in summary
    if mode == "int8":
        assert [line.split()[3] for line in summary.splitlines() if "stays float" in line] == ["SIN"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_inputs_and_outputs(dtype, tmp_path):
    calibrated(tmp_path, "dense", "--io-type", dtype)
    runner = litert(tmp_path / "model.tflite").get_signature_runner("dense")
    scale, zero = runner.get_input_details()["a"]["quantization"]
    _, inputs, outputs = next(call for call in OPERATORS.calls() if call[0] == "dense")
    integers = np.clip(np.round(inputs["a"] / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    scale, zero = runner.get_output_details()["y0"]["quantization"]
    for got in runner(a=integers), run(tmp_path / "model.tflite", "dense", {"a": integers}, tmp_path):
        assert got["y0"].dtype == dtype
        assert error((got["y0"].astype(float) - zero) * scale, outputs["y0"]) < TOLERANCES["int8"]


def test_integer_ends_refuse_a_float_operator(tmp_path):
    said = calibrated(tmp_path, "island", "--io-type", "int8", status=2).stderr
    assert "SIN stays float" in said
    assert "wave" in said
    assert not (tmp_path / "model.tflite").exists()


def test_the_report_ranks_a_layer_that_keep_float_then_spares(tmp_path):
    calibrated(tmp_path, "dense", "--report", tmp_path / "report.json")
    ranked = json.loads((tmp_path / "report.json").read_text())["checks"][0]["largest_losses"]
    assert ranked[0]["loss"] >= ranked[-1]["loss"]
    layer = next(layer for layer in ranked if layer["operator"] == "FULLY_CONNECTED")
    assert "stays float: 1 FULLY_CONNECTED" in calibrated(tmp_path, "dense", "--keep-float", layer["tensor"]).stdout
    assert operators(unpack(tmp_path / "model.tflite"), "dense")[:2] == ["FULLY_CONNECTED", "QUANTIZE"]


def test_a_collapse_exits_1(tmp_path):
    real = samples("dense")["a"]
    np.savez(tmp_path / "data.npz", a=real[0])
    said = calibrated(tmp_path, "dense", "--data", tmp_path / "data.npz", arrays={"a": real / 100}, status=1).stderr
    assert "accuracy collapses at the output `y0`" in said
    assert "--keep-float" in said
    assert not (tmp_path / "model.tflite").exists()


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"b": np.zeros((2, 4, 32))}, "no array for the input `a`"),
        ({"a": np.zeros((2, 4, 31))}, "is float32[4,32], but its array of samples is float64[2,4,31]"),
        ({"a": np.zeros((2, 4, 32), "int32")}, "int32[2,4,32]"),
        ({"a": np.float32(1)}, "float32[]"),
        ({"a": np.full((2, 4, 32), np.nan)}, "holds NaN"),
        ({"a": np.zeros((0, 4, 32))}, "no samples"),
    ],
)
def test_bad_samples(arrays, words, tmp_path):
    said = calibrated(tmp_path, "dense", arrays=arrays, status=2).stderr
    assert words in said
    assert "samples.npz" in said
    assert "float32[N,4,32]" in said


def test_the_bytes_depend_on_the_samples_alone(tmp_path):
    """Not on the threads, or on how the samples are ordered, typed and spread over files."""
    calibrated(tmp_path, "conv", env=os.environ | {"RAYON_NUM_THREADS": "1"})
    (tmp_path / "folder").mkdir()
    for at, sample in enumerate(samples("conv")["a"][::-1]):
        np.savez(tmp_path / f"folder/{at}.npz", a=sample.astype("float64"))
    words = "--signature", "conv", "--quantize", "int8", "--calibration", tmp_path / "folder"
    OPERATORS.tf2lite("convert", "-o", tmp_path / "again.tflite", *words, env=os.environ | {"RAYON_NUM_THREADS": "3"})
    assert (tmp_path / "again.tflite").read_bytes() == (tmp_path / "model.tflite").read_bytes()


def test_small_channels_are_not_drowned_by_a_large_one(tmp_path):
    case, path = Case("quantized_uneven_channels"), tmp_path / "model.tflite"
    np.savez(tmp_path / "samples.npz", a=[inputs["a"] for _, inputs, _ in case.calls()])
    words = "--quantize", "int8", "--calibration", tmp_path / "samples.npz", "--report", tmp_path / "report.json"
    case.tf2lite("convert", "-o", path, *words)
    for key, inputs, outputs in case.calls():
        assert error(litert(path).get_signature_runner(key)(**inputs)["y0"], outputs["y0"]) < 0.025
    layers = json.loads((tmp_path / "report.json").read_text())["checks"][0]["layers"]
    assert [layer["error"] < 0.025 for layer in layers if layer["operator"] == "CONV_2D"] == [True, True]


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_masked_scores_stay_float(mode, tmp_path):
    case, path = Case("quantized_masks"), tmp_path / "model.tflite"
    np.savez(tmp_path / "samples.npz", a=[inputs["a"] for _, inputs, _ in case.calls()])
    summary = case.tf2lite("convert", "-o", path, "--quantize", mode, "--calibration", tmp_path / "samples.npz").stdout
    assert "stays float: 1 SOFTMAX" in summary
    for key, inputs, outputs in case.calls():
        assert error(litert(path).get_signature_runner(key)(**inputs)["y0"], outputs["y0"]) < TOLERANCES[mode]


def test_int8_needs_ranges(tmp_path):
    said = OPERATORS.tf2lite("convert", "-o", tmp_path / "model.tflite", "--quantize", "int8", status=2).stderr
    assert "--calibration" in said


@pytest.mark.parametrize("kernels", KERNELS)
def test_trained_ranges_are_kept(kernels, tmp_path):
    path = tmp_path / "model.tflite"
    assert "stays float" not in TRAINED.tf2lite("convert", "-o", path, "--quantize", "int8", "--verify", "cpu").stdout
    model, interpreter = unpack(path), litert(path, kernels)
    assert operators(model, "per_channel") == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.quantization]
    scales = {float(scale) for tensor in tensors for scale in tensor.quantization.scale}
    assert {float(np.float32(top) / np.float32(count)) for top, count in [(6, 255), (2, 254), (0.75, 127)]} <= scales
    for key, inputs, outputs in TRAINED.calls():
        got = interpreter.get_signature_runner(key)(**inputs)["y0"]
        assert np.isclose(got, outputs["y0"], atol=1e-5).mean() > 0.96, key
        assert error(got, outputs["y0"]) < 0.004, key
