"""The forms that arrays may come in, and flags that would have no effect."""

import flatbuffers
import numpy as np
import pytest
from graphs import constant, kernel, node, placeholder, residual_layers
from stored import tf2lite, unpack

X = kernel(1)[:1]
ODD_ARRAYS = {
    "objects": np.array([{"a": 1}], object),
    "dates": np.array(["2020-01-01"], "datetime64[D]"),
    "records": np.zeros(2, [("a", "f4")]),
}
SAVERS = {
    "npy": np.save,
    "arr_0": np.savez,
    "compressed": np.savez_compressed,
    "with others": lambda file, array: np.savez(file, x=array, **ODD_ARRAYS),
    "arr_0 with others": lambda file, array: np.savez(file, array, **ODD_ARRAYS),
    "named before arr_0": lambda file, array: np.savez(file, array + 1, x=array),
}
NEGATION = placeholder("x", [1, 4]) + node("y", "Neg", "x")
SUM = placeholder("x", [1, 4]) + placeholder("z", [1, 4]) + node("y", "AddV2", "x", "z")


def with_signatures(graph, **signatures):
    """Each signature is given as its one output and its inputs."""

    def entry(key, output, *inputs):
        ends = "".join(f'inputs {{ key: "{name}" value {{ name: "{name}" }} }}' for name in inputs)
        return (
            f'signature_def {{ key: "{key}" value {{ {ends} outputs {{ key: "y" value {{ name: "{output}" }} }} }} }}'
        )

    return f"graph_def {{ {graph} }} " + " ".join(entry(key, *ends) for key, ends in signatures.items())


@pytest.fixture
def call(tmp_path):
    """Runs a command on the model with this text."""

    def run(text, command, *words, **how):
        (tmp_path / "m.pbtxt").write_text(text)
        return tf2lite(command, "m.pbtxt", *words, cwd=tmp_path, **how)

    return run


def save(path, form, array):
    with path.open("wb") as file:
        SAVERS[form](file, array)


@pytest.mark.parametrize("form", SAVERS)
def test_data_for_a_single_input(tmp_path, call, form):
    save(tmp_path / "data", form, X.astype("float64"))
    call(NEGATION, "convert", "--data", "data")
    for model in ("m.pbtxt", "m.tflite"):
        tf2lite("run", model, "--data", "data", "-o", "out.npz", cwd=tmp_path)
        np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], -X)
    save(tmp_path / "data", form, X * np.nan)
    assert "NaN" in call(NEGATION, "verify", "m.tflite", "--data", "data", status=2).stderr


@pytest.mark.parametrize("form", SAVERS)
def test_samples_for_a_single_input(tmp_path, call, form):
    np.savez(tmp_path / "named.npz", x=kernel(2))
    save(tmp_path / "samples", form, kernel(2))
    dump = [residual_layers([kernel(0)]), "dump", "--quantize", "int8", "--calibration"]
    assert call(*dump, "samples").stdout == call(*dump, "named.npz").stdout


def test_a_folder_of_npy_files(tmp_path, call):
    (tmp_path / "samples").mkdir()
    for at in range(3):
        np.save(tmp_path / f"samples/{at}.npy", kernel(at))
    convert = [residual_layers([kernel(0)]), "convert", "--quantize", "int8", "--calibration", "samples"]
    assert "from 12 samples" in call(*convert).stdout
    np.savez(tmp_path / "samples/all.npz", x=kernel(3))
    assert "from 4 samples" in call(*convert).stdout


@pytest.mark.parametrize(
    "words",
    [["convert", "--data"], ["run", "-o", "out", "--data"], ["convert", "--quantize", "int8", "--calibration"]],
)
def test_an_array_is_never_guessed(tmp_path, call, words):
    np.save(tmp_path / "one.npy", X)
    np.savez(tmp_path / "two.npz", X, X)
    np.savez(tmp_path / "other.npz", labels=X)
    np.savez(tmp_path / "odd.npz", x=ODD_ARRAYS["objects"])
    assert "only where there is one input" in call(SUM, *words, "one.npy", status=2).stderr
    assert "there are `arr_0`, `arr_1`" in call(NEGATION, *words, "two.npz", status=2).stderr
    assert "there are `labels`" in call(NEGATION, *words, "other.npz", status=2).stderr
    assert "Python objects" in call(NEGATION, *words, "odd.npz", status=2).stderr


def test_an_unnamed_array_serves_the_signature_that_it_suits(tmp_path, call):
    graph = NEGATION + placeholder("a", [7]) + node("b", "Neg", "a")
    np.save(tmp_path / "x.npy", X * np.nan)
    model = with_signatures(graph, first=["b", "a"], second=["y", "x"])
    said = call(model, "convert", "--data", "x.npy", status=2).stderr
    assert ("`second`" in said, "`first`" in said) == (True, False)


def test_data_that_no_signature_takes_is_refused(tmp_path, call):
    np.savez(tmp_path / "data.npz", misspelt=X)
    fixed = constant("c", X)
    model = with_signatures(NEGATION + fixed, first=["c"], second=["y", "x"])
    assert "no array for the input `x`" in call(model, "convert", "--data", "data.npz", status=2).stderr
    for flags in (["--data"], ["--quantize", "int8", "--calibration"]):
        assert "no effect" in call(fixed, "convert", "--outputs", "c", *flags, "data.npz", status=2).stderr


@pytest.mark.parametrize("command", ["convert", "dump"])
@pytest.mark.parametrize("mode", [["fp16"], ["dynamic"], ["int8", "--default-range", "-2,2"]], ids=lambda mode: mode[0])
def test_keep_float_must_match(call, command, mode):
    words = [residual_layers([kernel(0)]), command, "--quantize", *mode, "--keep-float"]
    call(*words, "dense_0/Tanh")
    said = call(*words, "dense_0/tanh", status=2).stderr
    assert "matches no operator" in said
    assert "`dense_0/Tanh`" in said


def test_a_range_that_has_no_effect_is_told(call):
    graph = SUM + placeholder("n", [1]).replace("DT_FLOAT", "DT_INT32") + node("m", "Neg", "n")
    words = [graph, "convert", "--quiet", "--quantize", "int8", "--default-range", "-9,9"]
    assert "`x`, `z`, `n`" in call(*words, "--input-range", "-1,1", status=2).stderr
    said = call(*words, *["--input-range", "-9,9"] * 3).stderr
    assert [line for line in said.splitlines() if "warning" in line] == [
        "warning: --input-range has no effect on `n`, which is int32"
    ]


@pytest.mark.parametrize(
    "words",
    [
        "inspect m.tflite --signature ghost",
        "dump m.tflite --signature ghost",
        "run m.tflite --data x.npy -o out --signature ghost",
        "verify m.pbtxt m.tflite --signature ghost",
        "verify m.pbtxt m.tflite --data ghost",
        "verify m.pbtxt m.tflite --report ghost/r.json",
        "convert m.pbtxt --depfile ghost/d",
        "convert m.pbtxt --quantize int8 --calibration ghost",
        "convert m.pbtxt --quantize dynamic --calibration x.npy",
        "convert m.pbtxt --calibration x.npy",
        "convert m.pbtxt --keep-float y",
        "convert m.pbtxt --verify none --data x.npy",
        "convert m.pbtxt --verify none --report r.json",
        "convert m.pbtxt --check --depfile d",
        "dump m.tflite --quantize int8 --calibration x.npy",
        "dump m.tflite --checkpoint ghost",
        "inspect m.tflite --outputs y",
    ],
)
def test_a_flag_that_cannot_act_is_refused(tmp_path, call, words):
    call(with_signatures(NEGATION, serving_default=["y", "x"]), "convert")
    np.save(tmp_path / "x.npy", X)
    said = tf2lite(*words.split(), cwd=tmp_path, status=2).stderr
    assert any(word in said for word in words.split()[2:] if word.startswith(("--", "ghost")))


def test_a_file_without_signatures_stands_for_one(tmp_path, call):
    model = with_signatures(NEGATION + node("b", "Abs", "x"), first=["y", "x"], second=["b", "x"])
    call(model, "convert", "--signature", "first")
    bare = unpack(tmp_path / "m.tflite")
    bare.signatureDefs = []
    builder = flatbuffers.Builder()
    builder.Finish(bare.Pack(builder), b"TFL3")
    (tmp_path / "bare.tflite").write_bytes(builder.Output())
    call(model, "verify", "bare.tflite", "--signature", "first")
    said = call(model, "verify", "bare.tflite", "--signature", "first", "--signature", "second", status=2).stderr
    assert "give --signature once" in said
