"""What `verify` says: about ties, about checks that show nothing, in reports, and on the GPU."""

import json
import os
import random

import numpy as np
import pytest
from graphs import constant, node, placeholder
from stored import Case, tf2lite


def graph(folder, shape, *nodes, dtype="DT_FLOAT"):
    """A text GraphDef with the input `x`. A node is its name, its op and its inputs; a number is a float constant."""
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    lines = [
        f'node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: {dtype} }} }} '
        f'attr {{ key: "shape" value {{ shape {{ {dims} }} }} }} }}'
    ]
    for name, op, *inputs in nodes:
        for at, number in enumerate(inputs):
            if not isinstance(number, str):
                kind, field = ("DT_INT32", "int_val") if isinstance(number, int) else ("DT_FLOAT", "float_val")
                inputs[at] = f"{name}/{at}"
                value = f'key: "value" value {{ tensor {{ dtype: {kind} {field}: {number} }} }}'
                lines.append(f'node {{ name: "{inputs[at]}" op: "Const" attr {{ {value} }} }}')
        lines.append(f'node {{ name: "{name}" op: "{op}" input: {json.dumps(inputs)} }}')
    folder.mkdir(exist_ok=True)
    (folder / "model.pbtxt").write_text("\n".join(lines))
    return folder / "model.pbtxt"


def converted(model, *flags):
    tf2lite("convert", model, "-o", model.with_suffix(".tflite"), "--verify", "none", *flags)
    return model.with_suffix(".tflite")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([("a", "Abs", "x"), ("b", "Sub", -1.0, "a"), ("y", "Log", "b")], "NaN"),
        ([("a", "Abs", "x"), ("y", "Less", "a", -1.0)], "the same for every input"),
        ([("y", "GatherV2", "x", 99, 0)], "rejects"),
    ],
)
def test_a_check_that_shows_nothing_is_not_called_verified(tmp_path, nodes, reason):
    model = graph(tmp_path, [4], *nodes)
    said = tf2lite("convert", model, "-o", tmp_path / "model.tflite").stdout.splitlines()[-1]
    assert said.startswith("not verified")
    assert reason in said
    assert reason in tf2lite("verify", model, tmp_path / "model.tflite", status=2).stderr
    tf2lite("convert", model, "-o", tmp_path / "other.tflite", "--verify", "cpu", status=2)
    assert not (tmp_path / "other.tflite").exists()


def test_other_inputs_are_tried(tmp_path):
    model = graph(tmp_path, [4], ("a", "Sub", "x", 100.0), ("y", "Relu", "a"))
    assert "\nverified" in tf2lite("convert", model, "-o", tmp_path / "model.tflite").stdout


def test_the_edge_of_a_floor_is_no_alarm_but_a_real_difference_is(tmp_path):
    """41 / 41 is 1, but 41 times the nearest float to 1/41 is just below it."""
    model = graph(tmp_path, [64], ("a", "RealDiv", "x", 41.0), ("y", "Floor", "a"))
    np.savez(tmp_path / "data.npz", x=[41.0, *np.linspace(0.3, 500, 63)])

    def verify(factor, status):
        other = converted(graph(tmp_path / "other", [64], ("a", "Mul", "x", factor), ("y", "Floor", "a")))
        return tf2lite("verify", model, other, "--data", tmp_path / "data.npz", status=status)

    assert "1 element that rounding alone decides" in verify(1 / 41, 0).stdout
    assert "node `a`" in verify(1 / 42, 1).stderr


def test_a_model_that_ignores_its_input_is_not_verified(tmp_path):
    def verdict(*nodes):
        flags = ["--inputs", "x", "--outputs", "y", "-o", tmp_path / "model.tflite"]
        return tf2lite("convert", graph(tmp_path, [4], *nodes), *flags).stdout.splitlines()[-1]

    unchosen = [("never", "Less", 1.0, 0.0), ("a", "Max", "x", 0), ("y", "SelectV2", "never", "a", 0.0)]
    assert "no output depends on any input" in verdict(("a", "Tanh", "x"), ("y", "Neg", 2.0))
    assert "no output depends on any input" in verdict(*unchosen)
    assert verdict(("y", "Shape", "x")).startswith("verified")
    assert verdict(("y", "ZerosLike", "x")).startswith("verified")


def scaled_layer(rows, depth, columns, miss=1.0):
    """`scores`, whose scale goes into the weights, so that the file rounds otherwise than the graph."""
    rng = np.random.default_rng(0)
    text = placeholder("x", [rows, depth]) + constant("w", rng.normal(0, 0.2, [depth, columns]))
    scale = rng.normal(1, 0.1, columns)
    scale[::2] *= miss
    return text + constant("s", scale) + node("product", "MatMul", "x", "w") + node("scores", "Mul", "product", "s")


def integer(name, value):
    tensor = f"dtype: DT_INT32 int_val: {value}"
    return node(name, "Const", attrs=f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}')


RANKING = integer("k", 20_000) + node("top", "TopKV2", "scores", "k") + node("y", "Identity", "top:1")
DISTANCES = (
    integer("axis", 1)
    + node("squares", "Square", "scores")
    + node("norms", "Sum", "squares", "axis")
    + node("column", "ExpandDims", "norms", "axis")
    + node("dots", "MatMul", "scores", "scores", attrs='attr { key: "transpose_b" value { b: true } }')
    + node("twice", "AddV2", "dots", "dots")
    + node("part", "Sub", "column", "twice")
    + node("gaps", "AddV2", "part", "norms")
    + node("clipped", "Relu", "gaps")
    + node("y", "Sqrt", "clipped")
)


@pytest.mark.parametrize(
    ("sizes", "rest"), [((4, 16, 20_000), RANKING), ((256, 32, 32), DISTANCES)], ids=["rank", "root"]
)
def test_a_step_that_magnifies_rounding_is_judged_by_its_operands(tmp_path, sizes, rest):
    model, other = tmp_path / "model.pbtxt", tmp_path / "other.pbtxt"
    model.write_text(scaled_layer(*sizes) + rest)
    other.write_text(scaled_layer(*sizes, miss=1.001) + rest)
    assert "that rounding alone decides" in tf2lite("verify", model, converted(model)).stdout
    tf2lite("verify", model, converted(other), status=1)


def test_one_number_in_a_tail_is_no_alarm_but_another_function_is(tmp_path):
    tail = [("a", "Mul", "x", -(0.5**0.5)), ("b", "Erfc", "a"), ("half", "Mul", "x", 0.5), ("y", "Mul", "half", "b")]
    model = graph(tmp_path, [1], *tail)
    np.savez(tmp_path / "data.npz", x=[-7.5])
    assert tf2lite("verify", model, converted(model)).stdout.startswith("verified")
    assert tf2lite("verify", model, converted(model), "--data", tmp_path / "data.npz").stdout.startswith("verified")
    other = converted(graph(tmp_path / "other", [1], ("a", "Sigmoid", "x"), ("y", "Mul", "x", "a")))
    tf2lite("verify", model, other, "--data", tmp_path / "data.npz", status=1)


def test_reports_keep_names_as_text(tmp_path):
    name = "<script>&amp"
    model = graph(tmp_path, [4], ("a", "Tanh", "x"), (name, "Sin", "a"), ("y", "Exp", name))
    other = converted(graph(tmp_path / "other", [4], ("a", "Tanh", "x"), (name, "Cos", "a"), ("y", "Exp", name)))
    for report in ("report.json", "report.html"):
        tf2lite("verify", model, other, "--report", tmp_path / report, status=1)
    (check,) = json.loads((tmp_path / "report.json").read_text())["checks"]
    assert (check["verdict"], [layer["error"] > 0.1 for layer in check["layers"]]) == ("differs", [False, True, True])
    assert [check["first_difference"][key] for key in ("tensor", "op", "operator")] == [name, "Sin", "COS"]
    page = (tmp_path / "report.html").read_text()
    assert ("<script" not in page, "&lt;script&gt;&amp;amp" in page, page.count("<circle")) == (True, True, 3)


def test_a_damaged_file_never_crashes(tmp_path):
    case, path, rng = Case("convnet"), tmp_path / "model.tflite", random.Random(0)
    case.tf2lite("convert", "-o", path)
    np.savez(tmp_path / "in.npz", **case.calls()[0][1])
    whole, statuses = path.read_bytes(), set()
    for _ in range(150):
        damaged = bytearray(whole[: rng.choice([len(whole)] * 9 + [rng.randrange(8, len(whole))])])
        damaged[rng.randrange(8, len(damaged))] = rng.choice([0, 1, 127, 255])
        path.write_bytes(damaged)
        done = tf2lite("run", path, "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz", status=None)
        assert "error[internal]" not in done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 2}


@pytest.mark.skipif(os.name != "posix" or os.uname().sysname != "Linux", reason="only Vulkan's drivers can be hidden")
def test_asking_for_a_missing_gpu_is_an_error(tmp_path):
    hidden = os.environ | {"VK_ICD_FILENAMES": "none.json", "VK_DRIVER_FILES": "none.json"}
    done = Case("convnet").tf2lite("convert", "-o", tmp_path / "model.tflite", "--verify", "gpu", status=2, env=hidden)
    assert "error[no-gpu]" in done.stderr


def test_float16_names_the_first_overflow(gpu, tmp_path):
    model = graph(tmp_path, [64], ("a", "Mul", "x", 500.0), ("big", "Square", "a"), ("y", "Sqrt", "big"))
    flags = ["verify", model, converted(model), "--device", "gpu"]
    tf2lite(*flags)
    assert "`big` (SQUARE) is the first tensor that overflows" in tf2lite(*flags, "--precision", "f16", status=1).stderr


def test_float16_rounds(gpu, tmp_path):
    case, report = Case("convnet"), tmp_path / "report.json"
    case.tf2lite(
        "convert", "-o", tmp_path / "model.tflite", "--verify", "gpu", "--precision", "f16", "--report", report
    )
    assert 1e-5 < json.loads(report.read_text())["checks"][0]["largest_error"] < 1e-2


@pytest.mark.parametrize("op", ["Sum", "Cumsum", "MatMul"])
def test_long_sums_on_the_gpu(gpu, tmp_path, op):
    """Longer than the 65,535 turns after which lavapipe ends a loop."""
    squares = [("a", "Square", "x"), ("b", "Floor", "a")]
    last = [("c", "ExpandDims", "b", 0), ("d", "ExpandDims", "b", 1), ("y", op, "c", "d")]
    model = graph(tmp_path, [300_000], *squares, *(last if op == "MatMul" else [("y", op, "b", 0)]))
    assert "on the CPU" not in tf2lite("verify", model, converted(model), "--device", "gpu").stdout


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ([("y", "Relu6", "x")], [("y", "Relu", "x")]),
        (
            [("a", "Tanh", "x"), ("m", "Less", "x", 0.0), ("y", "SelectV2", "m", "a", -1e9)],
            [("a", "Sin", "x"), ("m", "Less", "x", 0.0), ("y", "SelectV2", "m", "a", -1e9)],
        ),
    ],
)
def test_differences_that_are_easy_to_miss(tmp_path, right, wrong):
    tf2lite("verify", graph(tmp_path, [64], *right), converted(graph(tmp_path / "other", [64], *wrong)), status=1)


def test_one_live_output_does_not_vouch_for_another(tmp_path):
    model = graph(tmp_path, [8], ("y", "Tanh", "x"), ("a", "Sub", "x", 300.0), ("z", "Sqrt", "a"))
    assert "not verified: `z`" in tf2lite("verify", model, converted(model)).stdout


def test_a_size_that_the_file_fixes_is_named(tmp_path):
    model = graph(tmp_path, [-1, 4], ("y", "Tanh", "x"))
    assert "only as float32[1,4]" in tf2lite("verify", model, converted(model, "--shape", "x=1,4")).stdout


def test_a_quantized_file_with_other_classes_or_sizes(tmp_path):
    np.savez(tmp_path / "samples.npz", x=np.random.default_rng(0).uniform(-2, 2, [16, 1, 8]))
    flags = ["--quantize", "int8", "--calibration", tmp_path / "samples.npz"]
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(1).uniform(-2, 2, [16, 8]))
    for right, wrong in [(("ArgMax", "a", 1), ("ArgMin", "a", 1)), (("Neg", "a"), ("Max", "a", 1))]:
        model = graph(tmp_path, [-1, 8], ("a", "Tanh", "x"), ("y", *right))
        other = converted(graph(tmp_path / "other", [-1, 8], ("a", "Tanh", "x"), ("y", *wrong)), *flags)
        tf2lite("verify", model, other, "--data", tmp_path / "data.npz", status=1)


def test_a_computed_slice_size_of_minus_one(tmp_path):
    sizes = [("n", "Shape", "x"), ("start", "Mul", "n", 0), ("size", "Sub", "n", 2)]
    model = graph(tmp_path, [-1], *sizes, ("part", "Slice", "x", "start", "size"), ("y", "Shape", "part"))
    np.savez(tmp_path / "data.npz", x=[1.5])
    tf2lite("verify", model, converted(model), "--data", tmp_path / "data.npz")


@pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")
def test_an_output_keeps_its_link_and_its_mode(tmp_path):
    model, link, target = graph(tmp_path, [4], ("y", "Tanh", "x")), tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    tf2lite("convert", model, "-o", link)
    target.chmod(0o600)
    tf2lite("convert", model, "-o", link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
