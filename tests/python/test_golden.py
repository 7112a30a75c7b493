"""`dump`, `diff` and `convert --check`."""

import difflib
import os
import re
import shutil

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from graphs import constant, kernel, node, placeholder, residual_layers
from stored import MODELS, ROOT, tf2lite, unpack

KERNELS = [kernel(seed) for seed in range(12)]
DUMPS = ROOT / "testdata/dumps"


@pytest.fixture
def build(tmp_path):
    """Converts a text graph, and gives the file and its dump."""

    def convert(name, text):
        source, file, dump = (tmp_path / f"{name}.{kind}" for kind in ("pbtxt", "tflite", "golden"))
        source.write_text(text)
        tf2lite("convert", source, "-o", file)
        tf2lite("dump", file, "-o", dump)
        return file, dump

    return convert


def changed(old, new):
    said = tf2lite("diff", old, new, status=1).stdout
    return said, said.splitlines()[-1]


def test_a_model_and_its_file_have_one_dump(case, converted, tmp_path):
    dump = tmp_path / "model.golden"
    case.tf2lite("dump", "-o", dump)
    assert tf2lite("dump", converted).stdout == dump.read_text()
    assert tf2lite("diff", dump, converted).stdout == ""
    assert "__inference" not in dump.read_text()
    operators = sum(len(graph.operators or []) for graph in unpack(converted).subgraphs)
    assert len(re.findall(r"^ +(?:do|%.* =) \S+\(", dump.read_text(), re.MULTILINE)) == operators
    assert len(re.findall(r"^ +g\d+_op\d+ \[", tf2lite("dump", converted, "--format", "dot").stdout, re.M)) == operators


@pytest.mark.parametrize("mode", ["fp16", "dynamic", "int8"])
def test_so_do_a_quantized_model_and_its_file(tmp_path, mode):
    np.savez(tmp_path / "samples.npz", image=np.random.default_rng(0).uniform(-2, 2, [8, 16, 16, 3]).astype("float32"))
    words = MODELS / "convnet/model", "--quantize", mode, *["--calibration", "samples.npz"] * (mode == "int8")
    tf2lite("dump", *words, "-o", "model.golden", cwd=tmp_path)
    tf2lite("convert", *words, "-o", "model.golden", "--check", cwd=tmp_path)


def test_bytes_do_not_depend_on_threads_or_folder(case, converted, tmp_path):
    folder = shutil.copytree(case.folder, tmp_path / "another place")
    for threads in ("1", "5"):
        words = case.spec["model"], *case.spec["flags"], "-o", "out.tflite", "--verify", "none"
        tf2lite("convert", *words, cwd=folder, env=os.environ | {"RAYON_NUM_THREADS": threads})
        assert (folder / "out.tflite").read_bytes() == converted.read_bytes()


@pytest.mark.parametrize("file", sorted(DUMPS.glob("*.tflite")), ids=lambda file: file.stem)
def test_dumps_of_version_1_still_match_their_files(file):
    tf2lite("diff", file.with_suffix(".v1.golden"), file)


def test_a_new_layer_changes_only_its_own_lines(build):
    old, old_dump = build("old", residual_layers(KERNELS))
    new, new_dump = build("new", residual_layers([*KERNELS[:3], kernel(99), *KERNELS[3:]]))
    lines = difflib.ndiff(old_dump.read_text().splitlines(), new_dump.read_text().splitlines())
    assert [line[0] for line in lines if line[0] in "+-"] == ["+"] * 4
    for pair in ((old, new), (old_dump, new), (old_dump, new_dump)):
        assert changed(*pair)[1] == "changed: structure (3 lines)"


def test_a_new_layer_is_told_from_retraining(build):
    old, _ = build("old", residual_layers(KERNELS))
    new, _ = build("new", residual_layers([kernel(seed) for seed in range(20, 33)]))
    assert changed(old, new)[1] == "changed: structure (3 lines), weights (12 tensors)"


def test_a_weight_change_is_measured(build):
    moved = KERNELS[5].copy()
    moved[1, 2] += 2
    old, old_dump = build("old", residual_layers(KERNELS))
    new, _ = build("new", residual_layers([*KERNELS[:5], moved, *KERNELS[6:]]))
    said, last = changed(old, new)
    assert last == "changed: weights (1 tensor)"
    assert "1 of 16 elements moved, by at most 2.000e0" in said
    before, after = re.search(r"max (\S+) -> (\S+),", changed(old_dump, new)[0]).groups()
    assert (float(before), float(after)) == pytest.approx((KERNELS[5].max(), moved.max()), rel=1e-3)
    assert tf2lite("diff", old, new, "--quiet", status=1).stdout == ""


def test_a_renamed_output_is_a_signature_change(build):
    old, _ = build("old", residual_layers(KERNELS))
    new, _ = build("new", residual_layers(KERNELS, output="z"))
    assert changed(old, new)[1] == "changed: signature (2 lines)"


def edited(file, edit, path):
    model, builder = unpack(file), flatbuffers.Builder()
    edit(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def raise_version(model):
    model.operatorCodes[0].version += 1


def swap_inputs(model):
    model.subgraphs[0].inputs = model.subgraphs[0].inputs[::-1].copy()


def swap_operands(model):
    model.subgraphs[0].operators[0].inputs = model.subgraphs[0].operators[0].inputs[::-1].copy()


def fuse_relu(model):
    model.subgraphs[0].operators[0].builtinOptions.fusedActivationFunction = 1


@pytest.mark.parametrize(
    ("edit", "aspect"),
    [(raise_version, "runtime"), (swap_inputs, "signature"), (swap_operands, "structure"), (fuse_relu, "structure")],
)
def test_whatever_changes_behaviour_shows(build, tmp_path, edit, aspect):
    file, dump = build("old", placeholder("a", [2]) + placeholder("b", [2]) + node("y", "Sub", "a", "b"))
    assert aspect in changed(dump, edited(file, edit, tmp_path / "new.tflite"))[1]


@pytest.mark.parametrize(("tensor", "aspect"), [(b"x", "signature"), (b"dense_0/Tanh", "weights")])
def test_a_change_of_scale_shows(build, tmp_path, tensor, aspect):
    file, _ = build("float", residual_layers(KERNELS[:1]))

    def quantized(scale):
        def edit(model):
            (found,) = (own for own in model.subgraphs[0].tensors if own.name == tensor)
            found.type, found.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
            found.quantization.scale, found.quantization.zeroPoint = [scale], [-3]

        return edited(file, edit, tmp_path / f"{scale}.tflite")

    tf2lite("dump", quantized(0.5), "-o", tmp_path / "old.golden")
    assert "scale=0.5 zero_point=-3" in (tmp_path / "old.golden").read_text()
    said, last = changed(tmp_path / "old.golden", quantized(0.25))
    assert last.split()[1] == aspect
    assert "0.25" in said


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_a_dump_survives_other_line_ends(build, line_end):
    file, dump = build("model", residual_layers(KERNELS))
    dump.write_bytes(b"\xef\xbb\xbf" + dump.read_bytes().replace(b"\n", line_end))
    tf2lite("diff", dump, file)


def test_a_line_may_be_indented_any_distance(build):
    file, dump = build("model", residual_layers(KERNELS[:1]))
    dump.write_text(dump.read_text().replace("  return", " " * 200_000 + "do NOTHING()\n  return"))
    assert changed(dump, file)[1] == "changed: structure (1 line)"


def test_variables_are_compared_without_their_counters(tmp_path):
    file = DUMPS / "written_variables.tflite"

    def handles(model):
        options = (op.builtinOptions for graph in model.subgraphs for op in graph.operators or [])
        return [own for own in options if isinstance(own, schema.VarHandleOptionsT)]

    def count_on(model):
        for handle in handles(model):
            handle.sharedName += b"_7"

    def part_with_initializer(model):
        handles(model)[0].sharedName += b"_7"

    tf2lite("diff", file.with_suffix(".v1.golden"), edited(file, count_on, tmp_path / "again.tflite"))
    assert "structure" in changed(file, edited(file, part_with_initializer, tmp_path / "other.tflite"))[1]


@pytest.mark.parametrize("special", [0.5, np.nan, np.inf])
def test_statistics_are_those_of_numpy(build, special):
    values = np.random.default_rng(0).normal(1, size=150_000).astype("float32")
    values[0] = special
    _, dump = build("model", placeholder("x", values.shape) + constant("c", values) + node("y", "Mul", "x", "c"))
    found = re.search(r"min=(\S+) max=(\S+) mean=(\S+) rms=(\S+)", dump.read_text()).groups()
    expected = np.nanmin(values), np.nanmax(values), values.mean(), np.sqrt(np.square(values).mean())
    assert [float(text) for text in found] == pytest.approx(expected, rel=1e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("dump 1", "dump 2", "upgrade tf2lite"),
        ("\nend\n", "\n", "cut short"),
        ("  return", "<<<<<<< HEAD\n  return", "not a line of a dump"),
        ("tf2lite dump 1", "notes", "neither"),
    ],
)
def test_a_damaged_dump_is_an_error(build, old, new, words):
    file, dump = build("model", residual_layers(KERNELS[:1]))
    dump.write_text(dump.read_text().replace(old, new))
    assert words in tf2lite("diff", dump, file, status=2).stderr


def test_names_stay_text(build):
    name = 'a"]\\ # &lt;\x1b[31m\nend'
    file, dump = build("odd", placeholder(name, [2]) + node(name + "2", "Neg", name))
    _, plain = build("plain", placeholder("x", [2]) + node("y", "Neg", "x"))
    assert len(dump.read_text().splitlines()) == len(plain.read_text().splitlines())
    tf2lite("diff", dump, file)
    drawing = tf2lite("dump", file, "--format", "dot").stdout
    assert r'label="a\"]\\ # &amp;lt;\\u{1b}[31m\\nend"' in drawing
    assert "\x1b" not in dump.read_text() + changed(plain, file)[0] + tf2lite("inspect", file).stdout


def test_check_writes_nothing(build, tmp_path):
    stored = build("model", residual_layers(KERNELS))
    source = tmp_path / "model.pbtxt"
    for path in stored:
        assert "up to date" in tf2lite("convert", source, "-o", path, "--check").stdout
    source.write_text(residual_layers(KERNELS[::-1]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in stored:
        assert "changed: weights" in tf2lite("convert", source, "-o", path, "--check", status=1).stdout
    assert "does not exist" in tf2lite("convert", source, "-o", tmp_path / "no/such", "--check", status=1).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_one_signature_of_a_file(tmp_path):
    tf2lite("convert", MODELS / "shared_weights/model", "-o", tmp_path / "model.tflite")
    dump = tf2lite("dump", tmp_path / "model.tflite", "--signature", "score").stdout
    assert re.findall("^signature (.*)", dump, re.MULTILINE) == ["score"]
    assert "`embed`" in tf2lite("dump", tmp_path / "model.tflite", "--signature", "other", status=2).stderr
