"""The binary under real make and git, beside other runs, and when it is interrupted."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from graphs import node, placeholder
from stored import BINARY, MODELS, ROOT, tf2lite

ENVIRONMENT = os.environ | {
    "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def shell(folder, command, status=0):
    done = subprocess.run(command, shell=True, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def age(folder):
    """Makes every file a minute older, so that the next write is newer on any file system."""
    for path in folder.rglob("*"):
        os.utime(path, (path.stat().st_mtime - 60,) * 2)


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples/model-repository", tmp_path / "example")


def retrain(example):
    model = example / "classifier.pbtxt"
    model.write_text(model.read_text().replace("float_val: [-0.73,", "float_val: [-0.23,"))


def test_the_example_builds_checks_and_accepts_a_change(example):
    shell(example, "make check all")
    age(example)
    shell(example, "make --question")
    retrain(example)
    shell(example, "make --question", status=1)
    assert "changed: weights (1 tensor)" in shell(example, "make check", status=2)
    shell(example, "make golden && make check")


def test_a_failed_build_stays_out_of_date(example):
    shell(example, "make")
    age(example)
    before = {path: path.read_bytes() for path in (example / "build").iterdir()}
    (example / "classifier.pbtxt").write_text("node {")
    shell(example, "make", status=2)
    assert before == {path: path.read_bytes() for path in (example / "build").iterdir()}
    shell(example, "make --question", status=1)


def test_git_shows_a_change_to_a_converted_file(example):
    shell(example, "make && git init -q && git add . && git add -f build/classifier.tflite")
    shell(example, "git config diff.tflite.textconv 'tf2lite dump'")
    age(example)
    retrain(example)
    lines = shell(example, "make -s && git diff -U0 build").splitlines()
    assert [line.split()[:3] for line in lines[-2:]] == [["-", "weight", "1"], ["+", "weight", "1"]]


def test_the_golden_dump_survives_autocrlf(example):
    shell(example, "git init -q && git add . && rm classifier.* && git -c core.autocrlf=true checkout .")
    assert b"\r\n" in (example / "classifier.golden").read_bytes()
    shell(example, "make check")


@pytest.mark.parametrize("name", ["plain", "a b#c$d:e (1)", "модель[1]"])
def test_make_follows_every_file_of_a_saved_model(tmp_path, name):
    model = shutil.copytree(MODELS / "saved_model_v1/model", tmp_path / name)
    (tmp_path / "Makefile").write_text("out.tflite:\n\ttouch $@\n-include out.d\n")
    tf2lite("convert", name, "-o", "out.tflite", "--depfile", "out.d", cwd=tmp_path)
    files = [path for path in model.rglob("*") if path.is_file()]
    assert len(files) == 3
    for path in files:
        age(tmp_path)
        shell(tmp_path, "make --question")
        path.touch()
        assert "touch out.tflite" in shell(tmp_path, "make")
    files[-1].unlink()
    assert "touch out.tflite" in shell(tmp_path, "make")


def test_the_depfile_lists_the_data(tmp_path):
    np.savez(tmp_path / "real.npz", image=np.ones([1, 16, 16, 3], "float32"))
    tf2lite("convert", MODELS / "convnet/model", "--data", "real.npz", "--depfile", "model.d", cwd=tmp_path)
    rule = (tmp_path / "model.d").read_text().split("\n\n")[0].split()
    assert (rule[0], rule[-1]) == ("model.tflite:", "real.npz")


@pytest.mark.parametrize(
    ("name", "depfile"),
    [("a;b", "out.d"), ("a\nb", "out.d"), ("a=b", "out.d"), ("model", "model"), ("model", "./out"), ("model", "no/d")],
)
def test_a_depfile_that_would_do_harm_is_refused(tmp_path, name, depfile):
    text = placeholder("x", [2]) + node("y", "Neg", "x")
    (tmp_path / name).write_text(text)
    tf2lite("convert", name, "-o", "out", "--depfile", depfile, cwd=tmp_path, status=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: text}


def test_parallel_runs_do_not_collide(tmp_path):
    command = [BINARY, "convert", MODELS / "convnet/model", "--quiet", "-o"]
    runs = [subprocess.Popen([*command, f"{at % 2}.tflite"], cwd=tmp_path) for at in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    first, second = tmp_path.iterdir()
    assert first.read_bytes() == second.read_bytes()


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return True


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="watches the run's open files")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_interrupted_run_leaves_nothing(tmp_path, stop):
    if stop == signal.SIGKILL and not has_unnamed_files(tmp_path):
        pytest.skip("this file system has no unnamed files")
    slow = placeholder("n0", [1000, 1000]) + "".join(node(f"n{at + 1}", "Sin", f"n{at}") for at in range(2000))
    (tmp_path / "slow.pbtxt").write_text(slow)
    output = tmp_path / "out/model.tflite"
    output.parent.mkdir()
    output.write_text("earlier")
    command = [BINARY, "convert", tmp_path / "slow.pbtxt", "-o", output, "--depfile", output.with_suffix(".d")]
    # A shell's background jobs, which these tests may be, ignore SIGINT.
    run = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while run.poll() is None and shell(tmp_path, f"ls -l /proc/{run.pid}/fd; true").count(f"{output.parent}/") < 2:
        time.sleep(0.01)
    run.send_signal(stop)
    assert run.wait() in (-stop, 130)
    assert {path: path.read_text() for path in output.parent.iterdir()} == {output: "earlier"}


def test_cargo_finds_the_package_to_install_from_git(tmp_path):
    repository = shutil.copytree(
        ROOT, tmp_path / "tf2lite", ignore=shutil.ignore_patterns(".git", "target", "testdata")
    )
    shell(repository, "git init -q && git add . && git -c user.name=a -c user.email=a commit -qm all")
    # An unknown target stops it once it has chosen the package, before anything is fetched or built.
    install = f"cargo install --locked --git {repository.as_uri()} --target unknown"
    assert "Installing tf2lite v" in shell(tmp_path, f"CARGO_HOME=$PWD/home {install} 2>&1", status=101)
