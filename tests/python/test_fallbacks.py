"""Custom and Flex operators, against those that TensorFlow's converter wrote."""

import pytest
from flatbuffers import flexbuffers
from stored import ROOT, tf2lite, unpack

FOLDER = ROOT / "testdata/fallbacks"


def fields(message):
    """The length-delimited fields of a protobuf message that has no others, none longer than 127 bytes."""
    while message:
        yield message[0] >> 3, message[2 : 2 + message[1]]
        message = message[2 + message[1] :]


def options(name, raw):
    root = flexbuffers.GetRoot(raw)
    if not name.startswith(b"Flex"):
        return root.Value
    # The node's name and debug information do not matter.
    return root.AsVector[0].Value, sorted(
        field for field in fields(bytes(root.AsVector[1].AsStringBytes)) if field[0] in (2, 3, 5)
    )


def custom_operators(path):
    model, found = unpack(path), {}
    for op in model.subgraphs[0].operators:
        if name := model.operatorCodes[op.opcodeIndex].customCode:
            types = [
                (tensor.type, list(tensor.shape)) for tensor in (model.subgraphs[0].tensors[at] for at in op.outputs)
            ]
            found[name] = options(name, bytes(op.customOptions)), types
    return found


@pytest.mark.parametrize(("kind", "flag"), [("custom", "--allow-custom-ops"), ("flex", "--allow-select-tf-ops")])
def test_the_same_operators_as_tensorflow(kind, flag, tmp_path):
    said = tf2lite("convert", FOLDER / "model", "-o", tmp_path / "model.tflite", flag).stdout
    ours = custom_operators(tmp_path / "model.tflite")
    assert (len(ours), ours) == (2, custom_operators(FOLDER / f"{kind}.tflite"))
    assert "\nverified serving_default on the CPU" in said
    assert "cannot check `inverse`, `text`" in said


def test_without_a_flag_the_error_names_one(tmp_path):
    assert (
        "--allow-select-tf-ops"
        in tf2lite("convert", FOLDER / "model", "-o", tmp_path / "model.tflite", status=2).stderr
    )
