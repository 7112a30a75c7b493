"""Loops that do not end, state that differs, and files that a model must not read."""

import shutil

import flatbuffers
import numpy as np
import pytest
from graphs import node, placeholder
from stored import MODELS, Case, tf2lite, unpack

FLOAT = 'attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape {} } }'
FRAME = 'attr { key: "frame_name" value { s: "loop" } }'
# Negates x for as long as it equals itself.
ENDLESS = f"""
versions {{ producer: 27 }}
node {{ name: "x" op: "Placeholder" {FLOAT} }}
node {{ name: "enter" op: "Enter" input: "x" {FRAME} }}
node {{ name: "merge" op: "Merge" input: ["enter", "next"] }}
node {{ name: "same" op: "Equal" input: ["merge", "merge"] }}
node {{ name: "test" op: "LoopCond" input: "same" }}
node {{ name: "switch" op: "Switch" input: ["merge", "test"] }}
node {{ name: "negated" op: "Neg" input: "switch:1" }}
node {{ name: "next" op: "NextIteration" input: "negated" }}
node {{ name: "exit" op: "Exit" input: "switch" }}
node {{ name: "y" op: "Identity" input: "exit" }}
"""


def test_both_sides_give_up_on_an_endless_loop(tmp_path):
    model, converted, data = tmp_path / "model.pbtxt", tmp_path / "model.tflite", tmp_path / "in.npz"
    model.write_text(ENDLESS)
    said = tf2lite("convert", model, "-o", converted).stdout
    assert "not verified" in said
    assert "a loop does not end" in said
    np.savez(data, x=np.float32(1))
    assert "endless-loop" in tf2lite("run", converted, "--data", data, "-o", tmp_path / "out.npz", status=2).stderr


def test_a_file_whose_loop_runs_itself_is_refused(tmp_path):
    model, converted = tmp_path / "model.pbtxt", tmp_path / "model.tflite"
    model.write_text(ENDLESS)
    tf2lite("convert", model, "-o", converted, "--verify", "none")
    unpacked, builder = unpack(converted), flatbuffers.Builder()
    unpacked.subgraphs[0].operators[0].builtinOptions.bodySubgraphIndex = 0
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    converted.write_bytes(builder.Output())
    assert "recursive" in tf2lite("verify", model, converted, status=2).stderr


def test_an_output_inside_a_loop_is_refused(tmp_path):
    (tmp_path / "model.pbtxt").write_text(ENDLESS)
    said = tf2lite("convert", tmp_path / "model.pbtxt", "--outputs", "negated", "-o", tmp_path / "o", status=2).stderr
    assert "node `negated`" in said


def test_state_that_is_not_shared_is_found(tmp_path):
    """With one handle renamed, a write goes to a variable that the other signature never reads."""
    case, path = Case("reference_variables"), tmp_path / "model.tflite"
    case.tf2lite("convert", "-o", path)
    contents, name = path.read_bytes(), b"\x05\0\0\0total\0"
    spots = [at for at in range(len(contents)) if contents.startswith(name, at)]
    statuses = set()
    for at in spots:
        path.write_bytes(contents[:at] + name.replace(b"total", b"other") + contents[at + len(name) :])
        statuses.add(case.tf2lite("verify", path, status=None).returncode)
    assert 1 in statuses


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_assets_come_only_from_the_models_folder(way, tmp_path):
    model, outside = tmp_path / "model", tmp_path / "c.txt"
    shutil.copytree(MODELS / "lookup_tables/model", model)
    asset, graph = model / "assets/colours.txt", model / "saved_model.pb"
    asset.rename(outside)
    if way == "link":
        asset.symlink_to(outside)
    else:
        # A name of the same length leaves the protobuf whole.
        name = {"parent": b"../../c.txt", "absolute": b"/dev/./null"}[way]
        graph.write_bytes(graph.read_bytes().replace(b"colours.txt", name))
    said = tf2lite("convert", model, "-o", tmp_path / "model.tflite", status=2).stderr
    assert "not a file inside its own folder" in said


def test_reading_a_list_whose_elements_may_differ_is_refused(tmp_path):
    """One tensor holds the list, and would give the first element in the shape of the second."""

    def integer(name, value):
        tensor = f"tensor {{ dtype: DT_INT32 tensor_shape {{}} int_val: {value} }}"
        return node(name, "Const", attrs=f'attr {{ key: "value" value {{ {tensor} }} }}')

    floats = 'attr { key: "element_dtype" value { type: DT_FLOAT } }'
    (tmp_path / "model.pbtxt").write_text(
        placeholder("x", [-1])
        + "".join(integer(name, value) for name, value in {"any": -1, "zero": 0, "one": 1, "two": 2}.items())
        + node("distinct", "Unique", "x")
        + node("list", "TensorListReserve", "any", "two", attrs=floats)
        + node("first", "TensorListSetItem", "list", "zero", "x", attrs=floats)
        + node("second", "TensorListSetItem", "first", "one", "distinct", attrs=floats)
        + node("read", "TensorListGetItem", "second", "zero", "any", attrs=floats)
    )
    said = tf2lite("convert", "model.pbtxt", "--outputs", "read", status=2, cwd=tmp_path).stderr
    assert "may differ in shape" in said and "node `read`" in said
