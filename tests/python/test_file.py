"""What a written file holds, as LiteRT's own schema reads it."""

import os
import shutil

from ai_edge_litert import schema_py_generated as schema
from stored import MODELS, Case, tf2lite, unpack


def convert(name, folder, *flags):
    Case(name).tf2lite("convert", "-o", folder / "model.tflite", *flags)
    return folder / "model.tflite"


def test_names_shapes_and_versions(tmp_path):
    model = unpack(convert("convnet", tmp_path))
    (signature,), (graph,) = model.signatureDefs, model.subgraphs
    image = graph.tensors[signature.inputs[0].tensorIndex]
    assert (signature.signatureKey, signature.inputs[0].name) == (b"serving_default", b"image")
    assert image.name == b"serving_default_image:0"
    assert (list(image.shape), list(image.shapeSignature)) == ([1, 16, 16, 3], [-1, 16, 16, 3])
    assert {code.version for code in model.operatorCodes} == {1}
    (release,) = [entry for entry in model.metadata if entry.name == b"min_runtime_version"]
    assert bytes(model.buffers[release.buffer].data) == b"1.14.0".ljust(16, b"\0")


def test_buffers_are_aligned(converted):
    model = schema.Model.GetRootAs(converted.read_bytes())
    tables = [model.Buffers(at)._tab for at in range(1, model.BuffersLength())]
    assert {table.Vector(table.Offset(4)) % 16 for table in tables} == {0}


def test_signatures_share_weights(tmp_path):
    table_bytes = 64 * 32 * 4
    assert table_bytes < convert("shared_weights", tmp_path).stat().st_size < 1.25 * table_bytes


def test_bytes_do_not_depend_on_threads_or_folder(tmp_path):
    shutil.copytree(MODELS / "layer_rewrites/model", tmp_path / "elsewhere")
    tf2lite("convert", "elsewhere", cwd=tmp_path, env=os.environ | {"RAYON_NUM_THREADS": "5"})
    assert (tmp_path / "elsewhere.tflite").read_bytes() == convert("layer_rewrites", tmp_path).read_bytes()


def test_other_readers_find_unique_names_and_no_empty_reshape_options(converted):
    model = unpack(converted)
    signatures = [(model.subgraphs[own.subgraphIndex], own) for own in model.signatureDefs]
    ends = {id(graph.tensors[port.tensorIndex]) for graph, own in signatures for port in [*own.inputs, *own.outputs]}
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    inner = [tensor.name for tensor in tensors if id(tensor) not in ends]
    assert len(set(inner)) == len(inner)
    assert not set(inner) & {tensor.name for tensor in tensors if id(tensor) in ends}
    options = [op.builtinOptions for graph in model.subgraphs for op in graph.operators]
    assert not any(isinstance(own, schema.ReshapeOptionsT) for own in options)
