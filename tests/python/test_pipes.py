"""Standard input and output, named pipes and process substitution."""

import os
import pty
import shlex
import subprocess

import numpy as np
import pytest
from graphs import kernel, residual_layers
from stored import BINARY, MODELS, tf2lite


def bash(folder, script, status=0):
    """A script that hangs is stopped with all its children, and ends with 124."""
    command = ["timeout", "60", "bash", "-e", "-o", "pipefail", "-c", f"T={shlex.quote(str(BINARY))}\n{script}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m.pbtxt").write_text(residual_layers([kernel(0)]))
    np.savez(tmp_path / "in.npz", x=kernel(1)[:1])
    np.savez(tmp_path / "samples.npz", x=kernel(2))
    bash(tmp_path, "$T convert m.pbtxt; $T dump m.tflite -o m.golden; $T run m.tflite --data in.npz -o m.npz")
    return tmp_path


WRITERS = {"m.tflite": "convert m.pbtxt", "m.golden": "dump m.tflite", "m.npz": "run m.tflite --data in.npz"}


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize("output", ["-", "/dev/stdout", "/dev/fd/1", "link", "/dev/fd/3 3>&1"])
def test_standard_output_is_written_to_and_not_replaced(folder, file, output):
    (folder / "link").symlink_to("/dev/stdout")
    command = f"$T {WRITERS[file]} -o {output}"
    contents = (folder / file).read_bytes()
    done = bash(folder, command)
    assert done.stdout == contents
    assert (b"verified" in done.stderr) == (file == "m.tflite")
    bash(folder, f"echo a > log; {{ {command}; }} >> log; {{ echo a; {command}; echo b; }} > shared")
    assert (folder / "log").read_bytes() == b"a\n" + contents
    assert (folder / "shared").read_bytes() == b"a\n" + contents + b"b\n"
    assert not (folder / "-").exists()


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize(
    "script",
    ["mkfifo p; cat p > got & {} -o p; wait; test -p p", "{} -o >(cat > got); wait $!", "{} -o /dev/fd/7 7>> got"],
)
def test_other_streams_as_outputs(folder, file, script):
    bash(folder, script.format(f"$T {WRITERS[file]}"))
    assert (folder / "got").read_bytes() == (folder / file).read_bytes()


def test_one_script_may_feed_and_then_drain_named_pipes(folder):
    bash(folder, "mkfifo a b; $T convert a -o b & cat m.pbtxt > a; cmp b m.tflite; wait $!")


def test_a_failure_releases_the_reader_of_a_named_pipe(folder):
    os.mkfifo(folder / "p")
    with subprocess.Popen(["timeout", "60", "cat", "p"], cwd=folder, stdout=subprocess.PIPE) as reader:
        # A run that fails before the reader has come cannot release it.
        while reader.poll() is None:
            tf2lite("convert", "missing.pb", "-o", "p", cwd=folder, status=2)
        assert (reader.returncode, reader.stdout.read()) == (0, b"")


def test_a_device_and_a_closed_descriptor(folder):
    assert b"verified" in bash(folder, "$T convert m.pbtxt -o /dev/null").stdout
    assert b"cannot write" in bash(folder, "$T convert m.pbtxt -o new --depfile /dev/fd/3 3>&-", status=2).stderr
    assert not (folder / "new").exists()


def test_nothing_is_sent_unless_it_is_verified(folder):
    assert bash(folder, "$T convert m.pbtxt --quantize int8 --default-range 50,60 --data in.npz -o -", 1).stdout == b""


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize("is_named", [False, True])
def test_only_text_goes_to_a_terminal(folder, file, is_named):
    reader, terminal = pty.openpty()
    command = [BINARY, *WRITERS[file].split(), "-o", os.ttyname(terminal) if is_named else "-"]
    done = subprocess.run(command, cwd=folder, stdout=terminal, stderr=subprocess.PIPE, timeout=60, check=False)
    os.close(reader)
    os.close(terminal)
    assert (done.returncode, b"terminal" in done.stderr) == ((0, False) if file == "m.golden" else (2, True))


@pytest.mark.parametrize("flag", ["--check", "--depfile m.d"])
def test_flags_that_need_a_file(folder, flag):
    assert b"does not apply to standard output" in bash(folder, f"$T convert m.pbtxt -o - {flag}", status=2).stderr


def test_a_depfile_on_standard_output(folder):
    assert bash(folder, "$T convert m.pbtxt --depfile -").stdout == b"m.tflite: \\\n  m.pbtxt\n\nm.pbtxt:\n"


READERS = [
    ("m.tflite", "inspect {}"),
    ("m.tflite", "dump {}"),
    ("m.tflite", "run {} --data in.npz -o -"),
    ("m.tflite", "verify m.pbtxt {}"),
    ("m.tflite", "diff {} m.golden"),
    ("m.golden", "diff m.tflite {}"),
    ("m.pbtxt", "inspect {}"),
    ("m.pbtxt", "dump {}"),
    ("m.pbtxt", "convert {} -o -"),
    ("m.pbtxt", "run {} --data in.npz -o -"),
    ("in.npz", "run m.tflite --data {} -o -"),
    ("in.npz", "verify m.pbtxt m.tflite --data {}"),
    ("samples.npz", "convert m.pbtxt --quantize int8 --calibration {} -o -"),
]


@pytest.mark.parametrize(("file", "command"), READERS)
def test_a_pipe_is_read_as_its_file_is(folder, file, command):
    expected = bash(folder, f"$T {command.format(file)}").stdout
    for script in (
        f"cat {file} | $T {command.format('-')}",
        f"cat {file} | $T {command.format('/dev/stdin')}",
        f"$T {command.format(f'<(cat {file})')}",
        f"mkfifo p; cat {file} > p & $T {command.format('p')}",
    ):
        assert bash(folder, script).stdout == expected, script


def test_samples_from_a_pipe_serve_every_pass(tmp_path):
    np.save(tmp_path / "s.npy", np.random.default_rng(0).uniform(-1, 1, [8, 16, 16, 3]))
    convert = f"$T convert {shlex.quote(str(MODELS / 'convnet/model'))} --quantize int8 -o - --calibration"
    assert bash(tmp_path, f"{convert} <(cat s.npy)").stdout == bash(tmp_path, f"{convert} s.npy").stdout


def test_check_reads_a_pipe(folder):
    bash(folder, "$T convert m.pbtxt --check -o <(cat m.golden)")
