"""`--target gpu`: the answers stay right, and the summary says where each operator runs."""

import json

import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.options import Options
from stored import Case, assert_same, operators, tf2lite, unpack

WHOLE, PARTIAL = Case("gpu_whole"), Case("gpu_partial")


def convert(case, path, *flags):
    return case.tf2lite("convert", "--target", "gpu", "-o", path, *flags).stdout


def accelerated(path):
    options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
    return CompiledModel.from_file(str(path), options=options)


@pytest.fixture(scope="module")
def accelerator(tmp_path_factory):
    path = tmp_path_factory.mktemp("accelerator") / "model.tflite"
    convert(WHOLE, path, "--signature", "overwritten")
    try:
        accelerated(path)
    except RuntimeError:
        pytest.skip("LiteRT's accelerator finds no adapter")


def test_answers_stay_right(case, tmp_path):
    convert(case, tmp_path / "model.tflite")
    interpreter = Interpreter(model_path=str(tmp_path / "model.tflite"))
    runners = {key: interpreter.get_signature_runner(key) for key in set(case.spec["calls"])}
    for key, inputs, outputs in case.calls():
        assert_same(runners[key](**inputs), outputs, key)


def test_everything_is_rewritten(tmp_path):
    summary = convert(WHOLE, tmp_path / "model.tflite")
    assert [key for key in WHOLE.spec["calls"] if f"\n{key} runs wholly on the GPU" not in summary] == []


@pytest.mark.parametrize("key", WHOLE.spec["calls"])
def test_accelerator(accelerator, key, tmp_path):
    convert(WHOLE, tmp_path / "model.tflite", "--signature", key)
    model = accelerated(tmp_path / "model.tflite")
    assert model.is_fully_accelerated()
    ((inputs, wanted),) = [call[1:] for call in WHOLE.calls() if call[0] == key]
    fed = {name: model.create_input_buffer_by_name(key, name) for name in inputs}
    results = {name: model.create_output_buffer_by_name(key, name) for name in wanted}
    for name, value in inputs.items():
        fed[name].write(value.reshape(-1))
    model.run_by_name(key, fed, results)
    got = {name: results[name].read(want.size, want.dtype.type).reshape(want.shape) for name, want in wanted.items()}
    assert_same(got, wanted, key)


def test_a_small_piece_keeps_its_original_form(tmp_path):
    summary = convert(PARTIAL, tmp_path / "model.tflite", "--signature", "island")
    assert "LOG_SOFTMAX" in operators(unpack(tmp_path / "model.tflite"), "island")
    assert "2 pieces: GPU 2, CPU 3" in summary
    assert "stays on the CPU: 1 MATRIX_DIAG (`MatrixDiag`): the GPU has no kernel for it" in summary


def test_an_open_dimension_gets_advice_that_works(tmp_path):
    summary = convert(PARTIAL, tmp_path / "model.tflite", "--signature", "open")
    assert "a dimension is open" in summary
    advice = summary[summary.index("--shape") :].split()
    assert "wholly on the GPU" in convert(PARTIAL, tmp_path / "model.tflite", "--signature", "open", *advice)


def test_inspect_judges_a_file_as_it_is(tmp_path):
    path = tmp_path / "model.tflite"
    WHOLE.tf2lite("convert", "--signature", "lstm", "-o", path)
    assert "1 UNIDIRECTIONAL_SEQUENCE_LSTM (" in tf2lite("inspect", path, "--target", "gpu").stdout
    found = json.loads(WHOLE.tf2lite("inspect", "--signature", "lstm", "--target", "gpu", "--json").stdout)
    assert [piece["device"] for piece in found["pieces"]["lstm"]] == ["gpu"]
    assert "error[bad-flag]" in tf2lite("dump", path, "--target", "gpu", status=2).stderr
