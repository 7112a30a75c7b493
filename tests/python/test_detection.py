"""TFLite_Detection_PostProcess, against LiteRT's own custom kernel."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from graphs import constant, node, placeholder
from stored import ROOT, operators, tf2lite, unpack

NAME = "TFLite_Detection_PostProcess"
FOLDER = ROOT / "testdata/marked"
DEFAULTS = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 4, "nms_score_threshold": 0.25}
DEFAULTS |= {"nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
REGULAR = {"use_regular_nms": True}


def attributes(options):
    fields = {bool: "b", int: "i", float: "f"}
    return " ".join(f'attr {{ key: "{k}" value {{ {fields[type(v)]}: {json.dumps(v)} }} }}' for k, v in options.items())


def operands(anchors, columns, width=4, batch=1):
    inputs = placeholder("offsets", [batch, len(anchors), width]) + placeholder(
        "scores", [batch, len(anchors), columns]
    )
    return inputs + constant("anchors", anchors)


def frozen(folder, options, anchors, *shape):
    last = node(NAME, NAME, "offsets", "scores", "anchors", attrs=attributes(options))
    (folder / "ssd.pbtxt").write_text(operands(anchors, *shape) + last)
    return folder / "ssd.pbtxt"


def random_anchors(count):
    rng = np.random.default_rng(count)
    return np.hstack([rng.uniform(0, 1, [count, 2]), rng.uniform(0.2, 0.7, [count, 2])]).astype("float32")


def call(path, feed, kernels=OpResolverType.AUTO):
    """The custom kernel leaves some rows unwritten, so they are cleared first."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for detail in interpreter.get_output_details():
        interpreter.tensor(detail["index"])().fill(0)
    for detail, value in zip(interpreter.get_input_details(), feed.values(), strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run(model, feed, folder):
    np.savez(folder / "in.npz", **feed)
    tf2lite("run", model, "--data", folder / "in.npz", "-o", folder / "out.npz")
    return list(np.load(folder / "out.npz").values())


def assert_alike(found, expected):
    assert [array.shape for array in found] == [array.shape for array in expected]
    for own, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, theirs, rtol=0, atol=2e-6)


def feeds(count, columns, width, with_ties):
    """Many detections, a few, and none. With ties, scores also equal the threshold."""
    rng = np.random.default_rng(columns)
    offsets = rng.normal(0, 1, [1, count, width]).astype("float32")
    scores = rng.uniform(0, 1, [1, count, columns]).astype("float32")
    if with_ties:
        scores = np.floor(scores * 4) / 4
    few = np.where(np.arange(count)[:, None] < 2, scores, scores - 1)
    return [{"offsets": offsets, "scores": each} for each in (scores, scores / 3, few, scores - 1, scores * 0)]


@pytest.mark.parametrize(
    ("options", "count", "columns", "width", "with_ties"),
    [
        ({}, 60, 5, 4, False),
        ({}, 60, 4, 6, True),
        ({"nms_score_threshold": 0.0, "nms_iou_threshold": 1.0}, 60, 5, 4, True),
        ({"max_detections": 20, "num_classes": 1}, 3, 1, 4, False),
        ({"max_classes_per_detection": 3}, 60, 5, 4, False),
        ({"max_classes_per_detection": 6}, 60, 5, 4, False),
        (REGULAR, 60, 5, 4, True),
        (REGULAR | {"num_classes": 30, "nms_score_threshold": 0}, 20, 30, 4, True),
        (REGULAR | {"num_classes": 30, "detections_per_class": 2}, 60, 31, 4, False),
        (REGULAR | {"detections_per_class": 1, "max_classes_per_detection": 2}, 60, 4, 4, False),
        (REGULAR | {"num_classes": 1}, 1, 2, 4, False),
    ],
)
def test_every_form_gives_what_the_custom_kernel_does(options, count, columns, width, with_ties, tmp_path):
    model = frozen(tmp_path, DEFAULTS | options, random_anchors(count), columns, width)
    builtins, custom = tmp_path / "builtins.tflite", tmp_path / "custom.tflite"
    tf2lite("convert", model, "-o", builtins, "--verify", "cpu")
    tf2lite("convert", model, "-o", custom, "--verify", "cpu", "--allow-custom-ops")
    assert operators(unpack(custom), "serving_default") == ["CUSTOM"]
    assert "CUSTOM" not in operators(unpack(builtins), "serving_default")
    for feed in feeds(count, columns, width, with_ties):
        expected = call(custom, feed)
        assert_alike(call(builtins, feed), expected)
        assert_alike(call(builtins, feed, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES), expected)
        for each in (model, builtins, custom):
            assert_alike(run(each, feed, tmp_path), expected)


@pytest.mark.parametrize("options", [{}, REGULAR])
def test_an_overlap_at_the_limit_and_a_box_with_no_area_stay(options, tmp_path):
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.25, 0.5, 0.5, 1], [0.5, 0.5, 0, 0], [0.5, 0.5, 1, 1]])
    model = frozen(tmp_path, DEFAULTS | options | {"nms_iou_threshold": 0.5, "num_classes": 1}, anchors, 1, 4, -1)
    feed = {"offsets": np.zeros([1, 4, 4], "float32"), "scores": np.full([1, 4, 1], 0.5, "float32")}
    tf2lite("convert", model, "-o", tmp_path / "builtins.tflite")
    tf2lite("convert", model, "-o", tmp_path / "custom.tflite", "--allow-custom-ops")
    expected = call(tmp_path / "custom.tflite", feed)
    assert expected[3] == 3
    assert_alike(call(tmp_path / "builtins.tflite", feed), expected)
    assert_alike(run(model, feed, tmp_path), expected)


def test_a_function_that_stands_for_it(tmp_path):
    theirs, model = FOLDER / "detector.tflite", FOLDER / "detector.zip"
    rng = np.random.default_rng(0)
    feed = {name: rng.normal(0, 1, [1, 40, 4]).astype("float32") for name in ("offsets", "logits")}
    expected = Interpreter(str(theirs)).get_signature_runner()(**feed)
    assert expected["output_0"] == 5
    for words, is_custom in [
        (["convert", model, "-o", "out"], False),
        (["convert", model, "-o", "out", "--allow-custom-ops"], True),
        ([f"--saved_model_dir={model}", "--output_file=out"], True),
    ]:
        assert "\nverified serving_default" in tf2lite(*words, cwd=tmp_path).stdout
        assert ("CUSTOM" in operators(unpack(tmp_path / "out"), "serving_default")) == is_custom
        found = Interpreter(str(tmp_path / "out")).get_signature_runner()(**feed)
        assert_alike([found[name] for name in expected], list(expected.values()))
    tf2lite("verify", model, theirs)


def test_a_marker_in_text(tmp_path):
    marker = json.dumps(f'name: "{NAME}" {attributes(DEFAULTS)}')
    arguments = " ".join(f'input_arg {{ name: "{name}" }}' for name in "abc")
    results = " ".join(f'output_arg {{ name: "r{at}" }}' for at in range(4))
    returned = " ".join(f'ret {{ key: "r{at}" value: "a" }}' for at in range(4))
    function = f'signature {{ name: "f" {arguments} {results} }} {returned}'
    library = f'library {{ function {{ {function} attr {{ key: "_implements" value {{ s: {marker} }} }} }} }}'
    anchors = random_anchors(20)
    (tmp_path / "call.pbtxt").write_text(
        operands(anchors, 5) + node("y", "f", "offsets", "scores", "anchors") + library
    )
    tf2lite("convert", frozen(tmp_path, DEFAULTS, anchors, 5), "-o", tmp_path / "plain", "--allow-custom-ops")
    tf2lite("convert", tmp_path / "call.pbtxt", "-o", tmp_path / "called")
    feed = feeds(20, 5, 4, False)[0]
    assert_alike(call(tmp_path / "called", feed), call(tmp_path / "plain", feed))


def test_verifying_sees_the_options_of_the_custom_operator(tmp_path):
    anchors = random_anchors(60)
    tf2lite("convert", frozen(tmp_path, DEFAULTS, anchors, 5), "-o", tmp_path / "out", "--allow-custom-ops")
    tf2lite("verify", frozen(tmp_path, DEFAULTS | {"w_scale": 5.0}, anchors, 5), tmp_path / "out", status=1)


@pytest.mark.parametrize("flags", [[], ["--allow-custom-ops"]])
@pytest.mark.parametrize(
    ("options", "shape", "word"),
    [
        ({"num_classes": 2}, [5], "num_classes"),
        ({"max_detections": -1}, [5], "max_detections"),
        ({"max_detections": 2**30, "max_classes_per_detection": 2**30}, [5], "limit"),
        ({"nms_iou_threshold": 0.0}, [5], "nms_iou_threshold"),
        ({}, [5, 3], "4 offsets"),
        ({}, [5, 4, 2], "one image"),
    ],
)
def test_what_the_kernel_would_fail_on_is_refused(options, shape, word, flags, tmp_path):
    model = frozen(tmp_path, DEFAULTS | options, random_anchors(8), *shape)
    said = tf2lite("convert", model, "-o", tmp_path / "out", *flags, status=2).stderr
    assert word in said
    assert f"node `{NAME}`" in said


def test_an_integer_detector_gives_floats(tmp_path):
    model = frozen(tmp_path, DEFAULTS, random_anchors(60), 5)
    flags = "--input_arrays=offsets,scores --inference_type=UINT8 --mean_values=128,0 --std_dev_values=32,256"
    ranges = "--default_ranges_min=0 --default_ranges_max=6"
    tf2lite(f"--graph_def_file={model}", "--output_file=integer", *flags.split(), *ranges.split(), cwd=tmp_path)
    tf2lite("convert", model, "-o", tmp_path / "float", "--allow-custom-ops")
    rng = np.random.default_rng(0)
    offsets, scores = (rng.integers(0, 256, [1, 60, size], "uint8") for size in (4, 5))
    reals = {"offsets": (np.float32(offsets) - 128) / 32, "scores": np.float32(scores) / 256}
    assert_alike(call(tmp_path / "integer", {"offsets": offsets, "scores": scores}), call(tmp_path / "float", reals))


@pytest.mark.parametrize("flags", [[], ["--allow-custom-ops"]])
def test_detections_that_rounding_reorders_are_no_collapse(flags, tmp_path):
    rng = np.random.default_rng(0)
    close = {"offsets": rng.normal(0, 1, [8, 40, 4]), "logits": rng.uniform(3, 3.01, [8, 40, 4])}
    np.savez(tmp_path / "samples.npz", **{name: np.float32(array) for name, array in close.items()})
    words = "convert", FOLDER / "detector.zip", "-o", "out", "--quantize", "int8", "--calibration", "samples.npz"
    assert "may have reordered the detections" in tf2lite(*words, *flags, cwd=tmp_path).stdout
