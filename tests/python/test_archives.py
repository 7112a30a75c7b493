"""SavedModels in tar archives, and Git LFS pointers in place of files."""

import gzip
import io
import shutil
import subprocess
import tarfile

import pytest
from stored import MODELS, tf2lite
from test_bad_input import refusal

TABLES = MODELS / "lookup_tables/model"
CONVNET = MODELS / "convnet/model"


def packed(model, folder=".", form=tarfile.GNU_FORMAT):
    contents = io.BytesIO()
    with tarfile.open(fileobj=contents, mode="w", format=form) as archive:
        archive.add(model, folder)
    return contents.getvalue()


def header(name, size=0, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size = size
    member.type = kind
    return member.tobuf(tarfile.GNU_FORMAT)


FORMS = {
    "hub": lambda model: gzip.compress(packed(model)),
    "in a folder": lambda model: gzip.compress(packed(model, "models/1", tarfile.USTAR_FORMAT)),
    "long names": lambda model: gzip.compress(packed(model, "é" * 90)),
    "pax": lambda model: gzip.compress(packed(model, "é" * 90, tarfile.PAX_FORMAT)),
    "padded": lambda model: gzip.compress(packed(model)) + bytes(3000),
    "two streams": lambda model: gzip.compress(packed(model)[:100]) + gzip.compress(packed(model)[100:]),
    "plain": packed,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", [CONVNET, TABLES], ids=["variables", "assets"])
def test_an_archive_gives_the_file_that_its_folder_gives(tmp_path, model, form):
    (tmp_path / "download").write_bytes(FORMS[form](model))
    tf2lite("convert", model, "-o", "expected", "--verify", "none", cwd=tmp_path)
    tf2lite("convert", "download", "--depfile", "d", "--verify", "none", cwd=tmp_path)
    assert (tmp_path / "download.tflite").read_bytes() == (tmp_path / "expected").read_bytes()
    assert (tmp_path / "d").read_text().split() == ["download.tflite:", "\\", "download", "download:"]


def test_hard_links_in_an_archive(tmp_path):
    model = shutil.copytree(CONVNET, tmp_path / "model")
    (model / "a copy").hardlink_to(model / "saved_model.pb")
    (tmp_path / "m.tar").write_bytes(packed(model))
    with tarfile.open(tmp_path / "m.tar") as archive:
        assert archive.getmember("./saved_model.pb").islnk()
    assert tf2lite("dump", tmp_path / "m.tar").stdout == tf2lite("dump", CONVNET).stdout


@pytest.mark.parametrize("name", ["net.v2.tar.gz", "net.v2.tgz", "net.v2.TAR", "saved_model.tar.gz", "saved_model.tgz"])
def test_the_default_name(tmp_path, name):
    subprocess.run(["tar", "-czf", tmp_path / name, "-C", CONVNET, "."], check=True)
    tf2lite("convert", name, cwd=tmp_path)
    assert (tmp_path / ("net.v2.tflite" if name.startswith("net") else "saved_model.tflite")).exists()


def flipped(contents, at):
    changed = bytearray(contents)
    changed[at] ^= 1
    return changed


REFUSED = {
    "cut": (lambda: gzip.compress(packed(CONVNET))[:-2000], "cut short or damaged"),
    "cut plain": (lambda: header("saved_model.pb", 5000) + bytes(100), "cut short or damaged"),
    "checksum": (lambda: flipped(gzip.compress(packed(CONVNET)), -6), "cut short or damaged"),
    "huge member": (lambda: gzip.compress(header("saved_model.pb", 1 << 40)), "limit"),
    "huge padding": (lambda: gzip.compress(packed(CONVNET)) + gzip.compress(bytes(1 << 24)) * 20, "limit"),
    "escape": (lambda: gzip.compress(header("../escaped") + packed(CONVNET)), "../escaped"),
    "no model": (lambda: gzip.compress(header("notes.txt")), "no saved_model.pb"),
    "no archive": (lambda: gzip.compress((CONVNET / "saved_model.pb").read_bytes()), "unpack it first"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_archives(tmp_path, name):
    contents, cause = REFUSED[name]
    (tmp_path / "m.tar.gz").write_bytes(contents())
    said = refusal(tmp_path / "m.tar.gz", tmp_path)
    assert cause in said
    assert "m.tar.gz" in said


def test_a_symbolic_link_in_an_archive_is_not_followed(tmp_path):
    model = shutil.copytree(TABLES, tmp_path / "model")
    for asset in (model / "assets").iterdir():
        asset.unlink()
        asset.symlink_to(TABLES / "assets" / asset.name)
    (tmp_path / "m.tar").write_bytes(packed(model))
    assert "error[bad-asset]" in refusal(tmp_path / "m.tar", tmp_path)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 1234\n"
POINTERS = {"clean": POINTER.encode(), "windows": POINTER.replace("\n", "\r\n").encode("utf-8-sig")}
PARTS = [(TABLES, asset.relative_to(TABLES)) for asset in sorted((TABLES / "assets").iterdir())]
PARTS += [(CONVNET, path.relative_to(CONVNET)) for path in [CONVNET / "saved_model.pb", *sorted(CONVNET.glob("*/*"))]]


@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize("form", [None, "zip", "gztar"])
@pytest.mark.parametrize(("model", "part"), PARTS, ids=lambda path: path.name)
def test_a_pointer_in_a_model(tmp_path, model, part, form, pointer):
    model = shutil.copytree(model, tmp_path / "model")
    (model / part).write_bytes(POINTERS[pointer])
    said = refusal(shutil.make_archive(model, form, model) if form else model, tmp_path)
    assert "git lfs pull" in said
    assert str(part) in said


@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize(
    "words",
    [
        ["convert", CONVNET, "--data"],
        ["convert", CONVNET, "--quantize", "int8", "--calibration"],
        ["convert", CONVNET, "--check", "-o"],
        ["run", CONVNET, "-o", "out.npz", "--data"],
        ["verify", CONVNET],
        ["diff", MODELS.parent / "dumps/convnet.tflite"],
        ["inspect"],
    ],
    ids=lambda words: str(words[0]),
)
def test_a_pointer_on_the_command_line(tmp_path, words, pointer):
    (tmp_path / "stand-in").write_bytes(POINTERS[pointer])
    said = tf2lite(*words, "stand-in", cwd=tmp_path, status=2).stderr
    assert "git lfs pull" in said
    assert "--> stand-in" in said
