"""Fills fuzz/corpus/READER from testdata, a seed for each signature. It needs TensorFlow and a release build."""

import shutil
import subprocess
from pathlib import Path

from google.protobuf import text_format
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "testdata/models"
LARGEST = 32 << 10


def place(reader, name):
    (ROOT / "fuzz/corpus" / reader).mkdir(parents=True, exist_ok=True)
    return ROOT / "fuzz/corpus" / reader / name


def keep(reader, name, contents):
    if len(contents) <= LARGEST:
        place(reader, name).write_bytes(contents)


def called(node):
    return [named.name for value in node.attr.values() for named in (value.func, *value.list.func) if named.name]


def only(whole, key):
    """The MetaGraph with one signature, and just the nodes and functions that it reaches."""
    part = meta_graph_pb2.MetaGraphDef()
    part.signature_def[key].CopyFrom(whole.signature_def[key])
    part.graph_def.versions.CopyFrom(whole.graph_def.versions)
    nodes = {node.name: node for node in whole.graph_def.node}
    functions = {function.signature.name: function for function in whole.graph_def.library.function}
    wanted = [
        port.name
        for side in (part.signature_def[key].inputs, part.signature_def[key].outputs)
        for port in side.values()
    ]
    while wanted:
        name = wanted.pop().lstrip("^").split(":")[0]
        if node := nodes.pop(name, None):
            part.graph_def.node.append(node)
            wanted += [*node.input, *called(node)]
        elif function := functions.pop(name, None):
            part.graph_def.library.function.append(function)
            wanted += [callee for node in function.node_def for callee in called(node)]
    return part


def seed_signature(model, whole, key):
    name, part = f"{model.parent.name}-{key}", only(whole, key)
    inner = [node for function in part.graph_def.library.function for node in function.node_def]
    for node in [*part.graph_def.node, *inner]:
        if node.op == "XlaCallModule":
            keep("mlir", name, node.attr["module"].s)
        for hint in [attribute for attribute in node.attr if attribute.startswith("_")]:
            del node.attr[hint]
    keep("pb", name, part.SerializeToString())
    keep("pbtxt", name, text_format.MessageToBytes(part, as_one_line=True))
    tf2lite, file = ROOT / "target/release/tf2lite", place("tflite", name)
    subprocess.run([tf2lite, "convert", model, "--signature", key, "--verify", "none", "-q", "-o", file], check=True)
    subprocess.run([tf2lite, "dump", file, "-o", place("dump", name)], check=True)


for path in sorted(MODELS.glob("*/model/saved_model.pb")):
    graph = saved_model_pb2.SavedModel.FromString(path.read_bytes()).meta_graphs[0]
    for signature in graph.signature_def:
        if not signature.startswith("__"):
            seed_signature(path.parent, graph, signature)
for reader, pattern in [("pbtxt", "*.pbtxt"), ("checkpoint", "*.index"), ("mlir", "*.mlirbc"), ("tflite", "*.tflite")]:
    for at, path in enumerate(sorted((ROOT / "testdata").rglob(pattern))):
        shutil.copy(path, place(reader, f"{at}-{path.name}"))
