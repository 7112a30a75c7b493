"""`inspect`, help, colour and pipes."""

import json
import os
import pty
import shlex
import shutil
import subprocess

import pytest
from graphs import constant, kernel, node, placeholder
from stored import BINARY, MODELS, tf2lite, unpack

CONVNET = MODELS / "convnet/model"


def inspect(*words):
    return json.loads(tf2lite("inspect", *words, "--json").stdout)


def test_inspect_agrees_with_tensorflow_and_the_file(case, converted):
    source, file = json.loads(case.tf2lite("inspect", "--json").stdout), inspect(converted)
    assert (source["convertible"], source["problems"]) == (True, [])
    assert sum(file["operators"].values()) == sum(len(graph.operators or []) for graph in unpack(converted).subgraphs)
    for found in (source, file):
        signatures = {signature["key"]: signature for signature in found["signatures"]}
        for key, inputs, outputs in case.calls():
            for side, arrays in (("inputs", inputs), ("outputs", outputs)):
                assert {port["name"] for port in signatures[key][side]} == set(arrays)


def test_inspect_describes_a_saved_model():
    found = inspect(CONVNET)
    assert found["tags"] == [["serve"]]
    image = {"name": "image", "tensor": "serving_default_image:0", "dtype": "float32", "shape": [-1, 16, 16, 3]}
    assert found["signatures"][0]["inputs"] == [image]
    assert found["operators"]["Conv2D"] == 1
    assert found["weights"][0] == {"name": "conv2d/kernel", "dtype": "float32", "shape": [3, 3, 3, 8], "bytes": 864}
    assert "input  image: float32[?,16,16,3]" in tf2lite("inspect", CONVNET).stdout


def test_inspect_lists_what_would_stop_a_conversion(tmp_path):
    model = tmp_path / "model.pbtxt"
    layers = node("product", "MatMul", "x", "w") + node("y", "NoSuchOp", "product")
    model.write_text(placeholder("x", None) + constant("w", kernel(0)) + layers)
    found = inspect(model)
    (signature,) = found["signatures"]
    assert [(port["name"], port["shape"]) for port in signature["inputs"]] == [("x", None)]
    assert [port["name"] for port in signature["outputs"]] == ["y"]
    assert (found["convertible"], found["weight_bytes"], found["problems"][0]["code"]) == (False, 64, "unknown-shape")
    assert "`NoSuchOp`" in tf2lite("inspect", model, "--shape", "x=1,4").stdout


def test_inspect_needs_no_checkpoint(tmp_path):
    shutil.copy(CONVNET / "saved_model.pb", tmp_path)
    found = inspect(tmp_path)
    assert found["weights"] == inspect(CONVNET)["weights"]
    assert [problem["code"] for problem in found["problems"]] == ["missing-checkpoint"]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n", ".export("),
        (b"\x1c\0\0\0TFL3", "cut short"),
    ],
)
def test_other_files_are_called_what_they_are(tmp_path, contents, words):
    (tmp_path / "model").write_bytes(contents)
    for command in ("inspect", "dump"):
        assert words in tf2lite(command, tmp_path / "model", status=2).stderr


@pytest.mark.parametrize("command", ["", "convert", "verify", "run", "inspect", "dump", "diff"])
def test_the_examples_in_the_help_parse(command, tmp_path):
    examples = tf2lite(*command.split(), "--help").stdout.split("Examples:\n")[1].split("\n\n")[0].splitlines()
    assert examples
    for line in examples:
        words = shlex.split(line.split("|")[0].split("(")[0])[1:]
        done = tf2lite(*words, cwd=tmp_path, status=2)
        assert "error[unreadable-file]" in done.stderr, line


def test_bash_completes_a_flag():
    script = tf2lite("completions", "bash").stdout
    ask = 'COMP_WORDS=(tf2lite convert --dep) COMP_CWORD=2; _tf2lite tf2lite --dep convert; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash"], input=script + ask, text=True) == "--depfile\n"


@pytest.mark.parametrize(("setting", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(setting, coloured):
    reader, terminal = pty.openpty()
    subprocess.run([BINARY, "inspect", "no such file"], stderr=terminal, env={"TERM": "xterm"} | setting, check=False)
    said = os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"error[" in said
    assert (b"\x1b[31m" in said) == coloured


def test_quiet_runs_say_nothing(tmp_path):
    for words in (("convert", CONVNET), ("verify", CONVNET, "model.tflite"), ("convert", CONVNET, "--check")):
        done = tf2lite(*words, "--quiet", cwd=tmp_path)
        assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("words", [("dump", CONVNET), ("inspect", CONVNET), ("completions", "zsh"), ("--help",)])
def test_a_closed_pipe_is_no_error(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BINARY, *words], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
