"""Outputs that replace files, and inputs that change during a run."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from stored import BINARY, MODELS, tf2lite

CONVNET = MODELS / "convnet/model"
SHARD = "variables/variables.data-00000-of-00001"

# Logs each sync once it has ended, and each rename.
SPY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int fdatasync(int file) {
    usleep(50000);
    dprintf(2, gettid() == getpid() ? "sync\n" : "background sync\n");
    errno = EIO;
    return getenv("BAD_DISK") ? -1 : 0;
}

int fsync(int file) { return fdatasync(file); }

int rename(const char *from, const char *to) {
    dprintf(2, "rename\n");
    return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
"""


@pytest.fixture(scope="module")
def spied(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("preloads a library")
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"], input=SPY, text=True, check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize(("words", "sync"), [(["convert", "--quiet"], "background sync"), (["dump"], "sync")])
def test_data_is_on_the_disk_before_it_replaces_a_file(tmp_path, spied, words, sync):
    command = [*words, CONVNET, "-o", tmp_path / "out"]
    assert "sync" not in tf2lite(*command, env=spied).stderr
    assert tf2lite(*command, env=spied).stderr.splitlines() == [sync, "rename"]


@pytest.mark.parametrize("command", ["convert", "dump"])
def test_a_sync_that_fails_keeps_the_earlier_file(tmp_path, spied, command):
    (tmp_path / "out").write_text("earlier")
    said = tf2lite(command, CONVNET, "-o", tmp_path / "out", env=spied | {"BAD_DISK": "1"}, status=2).stderr
    assert "cannot write the file" in said
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def truncate(path):
    os.truncate(path, 0)


def rewrite(path):
    """Not even the size or the time of the file shows it."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name("new").write_text("another file")
    path.with_name("new").replace(path)


def run_while(change, folder, *words):
    """The data comes through a pipe that is opened after the model is mapped, which holds the run at that point."""
    np.save(folder / "image.npy", np.ones([1, 16, 16, 3], "float32"))
    os.mkfifo(folder / "pipe")
    command = ["timeout", "60", BINARY, *words, "--data", "pipe"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        with (folder / "pipe").open("wb") as pipe:
            change()
            pipe.write((folder / "image.npy").read_bytes())
        printed, said = run.communicate()
    return subprocess.CompletedProcess(command, run.returncode, printed, said)


@pytest.fixture
def model(tmp_path):
    copy = shutil.copytree(CONVNET, tmp_path / "model")
    tf2lite("convert", copy, cwd=tmp_path)
    return copy


@pytest.mark.parametrize("change", [truncate, rewrite])
@pytest.mark.parametrize("part", ["saved_model.pb", SHARD])
def test_a_model_that_changes_is_an_error(tmp_path, model, change, part):
    output = tmp_path / "out/model.tflite"
    output.parent.mkdir()
    output.write_text("earlier")
    done = run_while(lambda: change(model / part), tmp_path, "convert", "model", "-o", output, "--depfile", "out/d")
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert done.stderr.startswith(f"error[input-changed]: the file changed while it was being read\n  --> model/{part}")
    assert {path: path.read_text() for path in output.parent.iterdir()} == {output: "earlier"}


@pytest.mark.parametrize("change", [truncate, rewrite])
def test_a_converted_file_that_changes_is_no_mismatch(tmp_path, model, change):
    done = run_while(lambda: change(tmp_path / "model.tflite"), tmp_path, "verify", model, "model.tflite")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error[input-changed]")


def test_a_file_that_takes_the_name_of_an_input_does_no_harm(tmp_path, model):
    assert run_while(lambda: replace(model / SHARD), tmp_path, "convert", model, "-o", "again").returncode == 0
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model.tflite").read_bytes()
