"""Where an integer kernel or a shared scale is unfit: files against TensorFlow, and our engine against LiteRT."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from graphs import constant, node, placeholder
from stored import Case, operators, tf2lite, unpack
from test_quantize import KERNELS, TRAINED, error, litert, run

LIMITS = Case("quantized_limits")
TOLERANCES = {"fp16": 0.001, "dynamic": 0.015, "int8": 0.03, "int16": 0.012}


def calls(key):
    return [(inputs, outputs) for own, inputs, outputs in LIMITS.calls() if own == key]


def convert(folder, key, mode, *flags, status=0, **replaced):
    """Converts one signature to folder/model.tflite, calibrated on its own calls."""
    if mode.startswith("int"):
        samples = {name: [inputs[name] for inputs, _ in calls(key)] for name in calls(key)[0][0]}
        np.savez(folder / "samples.npz", **samples | replaced)
        flags = *flags, "--calibration", folder / "samples.npz"
    words = "--signature", key, "--quantize", mode, "--verify", "cpu", *flags
    return LIMITS.tf2lite("convert", "-o", folder / "model.tflite", *words, status=status)


def answers(path, key):
    """LiteRT's answer and TensorFlow's, for each call, with and without XNNPACK."""
    runners = [litert(path, kernels).get_signature_runner(key) for kernels in KERNELS]
    return [(runner(**inputs)["y0"], outputs["y0"]) for runner in runners for inputs, outputs in calls(key)]


def save(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


@pytest.mark.parametrize(
    ("key", "mode"),
    [(key, "int16") for key in ["mean", "sum", "pool", "softmax", "rsqrt", "log", "norm"]]
    + [(key, mode) for key in ["resize", "mask", "dead", "features"] for mode in ["int8", "int16"]]
    + [("features", "dynamic"), ("features", "fp16")],
)
def test_litert_comes_near_tensorflow(key, mode, tmp_path):
    convert(tmp_path, key, mode)
    for got, want in answers(tmp_path / "model.tflite", key):
        assert error(got, want) < TOLERANCES[mode]


@pytest.mark.parametrize(("key", "mode"), [("doubling", "int16"), ("mean", "int8"), ("dead", "int8")])
def test_a_fit_kernel_runs_on_integers(key, mode, tmp_path):
    assert "stays float" not in convert(tmp_path, key, mode).stdout


def test_a_mask_that_no_sample_sets_still_works(tmp_path):
    convert(tmp_path, "mask", "int16", b=np.ones([3, 2, 16], "int32"))
    for got, want in answers(tmp_path / "model.tflite", "mask"):
        assert error(got, want) < TOLERANCES["int16"]


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_resize_between_integer_ends_does_not_drift(kernels, tmp_path):
    convert(tmp_path, "resize", "int8", "--io-type", "int8")
    runner = litert(tmp_path / "model.tflite", kernels).get_signature_runner("resize")
    inputs, outputs = calls("resize")[0]
    scale, zero = runner.get_input_details()["a"]["quantization"]
    got = runner(a=np.clip(np.round(inputs["a"] / scale) + zero, -128, 127).astype("int8"))["y0"]
    scale, zero = runner.get_output_details()["y0"]["quantization"]
    assert error((got.astype(float) - zero) * scale, outputs["y0"]) < TOLERANCES["int8"]


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_scores_beside_boxes_are_kept(mode, tmp_path):
    convert(tmp_path, "joined", mode)
    for got, want in answers(tmp_path / "model.tflite", "joined"):
        assert error(got[..., 4:], want[..., 4:]) < TOLERANCES[mode]


def test_scores_that_an_integer_output_loses_are_a_collapse(tmp_path):
    assert (
        "100.0% in one of its joined parts" in convert(tmp_path, "joined", "int8", "--io-type", "int8", status=1).stderr
    )
    convert(tmp_path, "joined", "int8", "--input-type", "uint8")


@pytest.mark.parametrize("mode", ["fp16", "dynamic"])
def test_rows_that_swap_have_lost_nothing(mode, tmp_path):
    assert convert(tmp_path, "ranked", mode).stdout.count("\nverified ranked") == 1
    pairs = answers(tmp_path / "model.tflite", "ranked")
    assert any(not np.array_equal(got, want) for got, want in pairs)
    assert all(sorted(got.tolist()) == sorted(want.tolist()) for got, want in pairs)


@pytest.mark.parametrize("key", ["mean", "sum", "pool", "resize", "softmax", "rsqrt", "log"])
def test_the_engine_loses_what_litert_does(key, tmp_path):
    """The operator that stays float is cut out and made int16, as another converter would write it."""
    path = tmp_path / "model.tflite"
    convert(tmp_path, key, "int16")
    model = unpack(path)
    graph = model.subgraphs[0]
    at = operators(model, key).index({"pool": "AVERAGE_POOL_2D", "resize": "RESIZE_BILINEAR"}.get(key, key.upper()))
    kernels = OpResolverType[KERNELS[1]]
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True)
    inputs, _ = calls(key)[0]
    interpreter.get_signature_runner(key)(**inputs)
    operator = graph.operators[at]
    ends = [int(operator.inputs[0]), int(operator.outputs[0])]
    operand, want = (interpreter.get_tensor(end) for end in ends)
    steps = [np.abs(real).max() / 32767 for real in (operand, want)]
    steps[1] = {"softmax": 1 / 32768, "pool": steps[0], "resize": steps[0]}.get(key, steps[1])
    for end, step in zip(ends, steps, strict=True):
        graph.tensors[end].type = schema.TensorType.INT16
        graph.tensors[end].quantization = schema.QuantizationParametersT(scale=[step], zeroPoint=[0])
    graph.operators, graph.inputs, graph.outputs = [operator], ends[:1], ends[1:]
    model.signatureDefs[0].inputs[0].tensorIndex, model.signatureDefs[0].outputs[0].tensorIndex = ends
    save(model, path)
    integers = {"a": np.round(operand / steps[0]).astype("int16")}
    real = litert(path, KERNELS[1]).get_signature_runner(key)(**integers)["y0"] * steps[1]
    assert error(real, want) > 0.05
    assert error(run(path, key, integers, tmp_path)["y0"] * steps[1], real) < 0.002


def test_verify_refuses_a_clamp_that_litert_cannot_prepare(tmp_path):
    convert(tmp_path, "dead", "int16")
    path = tmp_path / "model.tflite"
    model = unpack(path)
    layer = model.subgraphs[0].operators[operators(model, "dead").index("FULLY_CONNECTED") + 1]
    layer.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.RELU6
    save(model, path)
    with pytest.raises(RuntimeError, match="overflow"):
        litert(path).allocate_tensors()
    assert "steps fit an int32" in LIMITS.tf2lite("verify", path, "--signature", "dead", status=1).stderr


def test_ties_in_a_trained_range_are_no_fault_of_the_float_graph(tmp_path):
    np.savez(tmp_path / "data.npz", a=np.float32((np.arange(32).reshape(4, 8) - 31.5) / 127))
    words = "--signature", "narrow", "--quantize", "int8", "--data", tmp_path / "data.npz"
    summary = TRAINED.tf2lite("convert", "-o", tmp_path / "model.tflite", *words).stdout
    assert "before quantizing: largest error 0.0e0" in summary


@pytest.mark.parametrize("mode", ["fp16", "dynamic", "int8", "int16"])
def test_a_file_of_another_model_does_not_pass_for_rounding(mode, tmp_path):
    rng = np.random.default_rng(0)
    layer = placeholder("x", [4, 32]) + constant("w", rng.normal(0, 0.2, [32, 32])) + node("z", "MatMul", "x", "w")
    (tmp_path / "relu.pbtxt").write_text(layer + node("y", "Relu", "z"))
    alpha = 'attr { key: "alpha" value { f: 0.2 } }'
    (tmp_path / "leaky.pbtxt").write_text(layer + node("y", "LeakyRelu", "z", attrs=alpha))
    np.savez(tmp_path / "samples.npz", x=rng.normal(0, 1, [16, 4, 32]))
    flags = ["--calibration", "samples.npz"] if mode.startswith("int") else []
    done = tf2lite("convert", "relu.pbtxt", "-o", "relu.tflite", "--quantize", mode, *flags, cwd=tmp_path)
    assert "before quantizing: largest error" in done.stdout
    tf2lite("verify", "relu.pbtxt", "relu.tflite", cwd=tmp_path)
    said = tf2lite("verify", "leaky.pbtxt", "relu.tflite", cwd=tmp_path, status=1).stderr
    assert ("accuracy collapses" if mode == "fp16" else "rounding explains at most") in said
