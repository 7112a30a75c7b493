"""The flags of TensorFlow's tflite_convert."""

import subprocess

import pytest
from ai_edge_litert.interpreter import Interpreter
from graphs import node, placeholder
from stored import BINARY, MODELS, tf2lite, unpack

CONVNET, TWO_SIGNATURES = MODELS / "convnet/model", MODELS / "shared_weights/model"


@pytest.fixture
def graph(tmp_path):
    text = placeholder("a", None) + placeholder("b", [3]) + placeholder("c", None) + node("sum", "AddN", "a", "c")
    (tmp_path / "graph.pbtxt").write_text(text + node("y", "Mul", "sum", "b"))
    return tmp_path / "graph.pbtxt"


def assert_same_file(folder, theirs, ours):
    tf2lite(*theirs, "--output_file", "theirs.tflite", cwd=folder)
    tf2lite("convert", *ours, "-o", "ours.tflite", cwd=folder)
    assert (folder / "theirs.tflite").read_bytes() == (folder / "ours.tflite").read_bytes()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("", ""),
        ("--saved_model_signature_key score --saved_model_tag_set=serve", "--signature score"),
        ("--saved_model_signature_key=score,embed --experimental_new_converter=True", ""),
        ("--enable_v1_converter --saved_model_signature_key=embed --inference_type=float", "--signature embed"),
        ("--target_ops=TFLITE_BUILTINS --allow_custom_ops false --output_format=TFLITE", ""),
        ("--post_training_quantize", "--quantize dynamic"),
        ("--post_training_quantize --quantize_to_float16", "--quantize fp16"),
    ],
)
def test_a_saved_model(tmp_path, theirs, ours):
    assert_same_file(
        tmp_path, [f"--saved_model_dir={TWO_SIGNATURES}", *theirs.split()], [TWO_SIGNATURES, *ours.split()]
    )


def test_a_graph_with_shapes(tmp_path, graph):
    theirs = "--enable_v1_converter --input_arrays=c,b,a --input_shapes=2,3::2,3 --output_arrays=y,sum"
    ours = "--inputs c,b,a --shape a=2,3 --shape c=2,3 --outputs y,sum"
    assert_same_file(tmp_path, ["--graph_def_file", graph, *theirs.split()], [graph, *ours.split()])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--allow_custom_ops", "--allow-custom-ops"),
        ("--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS", "--allow-select-tf-ops"),
    ],
)
def test_ops_that_are_not_builtins(tmp_path, theirs, ours):
    graph = MODELS / "cut_text_graph/model.pbtxt"
    flags = [f"--graph_def_file={graph}", "--output_arrays=inverse", theirs]
    assert_same_file(tmp_path, flags, [graph, "--outputs=inverse", ours])
    assert "MatrixInverse" in tf2lite("dump", tmp_path / "theirs.tflite").stdout


def test_version_1_wants_the_default_signature(tmp_path):
    words = "--enable_v1_converter", f"--saved_model_dir={TWO_SIGNATURES}", f"--output_file={tmp_path / 'out'}"
    assert "no signature `serving_default`" in tf2lite(*words, status=2).stderr


def test_under_its_own_name(tmp_path):
    (tmp_path / "tflite_convert").symlink_to(BINARY)
    for at, program in enumerate((tmp_path / "tflite_convert", BINARY.with_name("tflite_convert"))):
        output = tmp_path / f"{at}.tflite"
        subprocess.run([program, "--output_file", output, "--saved_model_dir", CONVNET], check=True)
        assert unpack(output).signatureDefs[0].signatureKey == b"serving_default"
        assert "--input_arrays" in subprocess.check_output([program, "--help"], text=True)
        assert subprocess.run([program], capture_output=True, check=False).returncode == 2


@pytest.mark.parametrize(
    "flag",
    [
        "--output_format=GRAPHVIZ_DOT",
        "--target_ops=SELECT_TF_OPS",
        "--experimental_new_converter=false",
        "--dump_graphviz_dir=graphs",
        "--keras_model_file=model.h5",
        "--reorder_across_fake_quant",
        "--input_shapes=1,2",
        "--allow_custom_ops=perhaps",
        "--input_array=x",
        "--graph_def_file=another.pb",
    ],
)
def test_a_flag_is_refused_by_name(tmp_path, flag):
    said = tf2lite(f"--saved_model_dir={CONVNET}", "--output_file=out", flag, cwd=tmp_path, status=2).stderr
    assert flag.split("=")[0] in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kind", "dtype", "mean"), [("QUANTIZED_UINT8", "uint8", 120), ("INT8", "int8", -8)])
def test_integer_inference_keeps_the_given_ranges(kind, dtype, mean, tmp_path):
    ranges = [f"--mean_values={mean}", "--std_dev_values=64", "--default_ranges_min=0", "--default_ranges_max=25.5"]
    files = [f"--saved_model_dir={MODELS / 'saved_model_v1/model'}", f"--output_file={tmp_path / 'model.tflite'}"]
    tf2lite(*files, f"--inference_type={kind}", *ranges)
    interpreter = Interpreter(model_path=str(tmp_path / "model.tflite"))
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (given["dtype"].__name__, given["quantization"]) == (dtype, (1 / 64, mean))
    assert (taken["dtype"].__name__, taken["quantization"][0]) == (dtype, pytest.approx(0.1))
