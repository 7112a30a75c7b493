"""Guards whose results the built-in engines cannot judge, or that change what the verifier sees."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from graphs import constant, node, placeholder
from stored import Case, tf2lite


def test_the_sine_of_a_date_is_right_under_xnnpack(tmp_path):
    epoch, x = np.float32([2**40]), np.float32([0, 2**17, 2**19])
    text = placeholder("x", [3]) + constant("epoch", epoch) + node("date", "AddV2", "x", "epoch")
    (tmp_path / "model.pbtxt").write_text(text + node("y", "Sin", "date"))
    tf2lite("convert", "model.pbtxt", cwd=tmp_path)
    run = Interpreter(model_path=str(tmp_path / "model.tflite")).get_signature_runner()
    np.testing.assert_allclose(run(x=x)["y"], np.sin(np.float64(x + epoch)), atol=1e-6)


def test_a_range_whose_input_gives_only_its_length_is_verified(tmp_path):
    Case("edge_values").tf2lite("convert", "--signature", "sample_times", "--verify", "cpu", "-o", tmp_path / "out")
