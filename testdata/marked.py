"""Rebuilds testdata/marked: functions that say which op they implement, and signatures with effects outside the model.

Each signature of a model is one case.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parent / "marked"
VECTOR = tf.TensorSpec([3], name="x")
PATH = tf.TensorSpec([], tf.string, "path")


def marker(name: str, **options: str) -> str:
    return f'name: "{name}" ' + " ".join(f'attr {{ key: "{k}" value {{ {value} }} }}' for k, value in options.items())


def implementing(name: str, body: Any) -> Any:
    return tf.function(body, experimental_implements=name, autograph=False)


def traced(body: Any, *specs: Any) -> Any:
    return tf.function(body, autograph=False).get_concrete_function(*specs)


def detector() -> dict[str, Any]:
    """As the Object Detection API exports it."""
    options = {"max_detections": "i: 5", "max_classes_per_detection": "i: 1", "num_classes": "i: 3"}
    options |= {"use_regular_nms": "b: false", "nms_score_threshold": "f: 0.1", "nms_iou_threshold": "f: 0.4"}
    options |= {"y_scale": "f: 10", "x_scale": "f: 9", "h_scale": "f: 5", "w_scale": "f: 4"}
    dummy = implementing(
        marker("TFLite_Detection_PostProcess", **options),
        lambda offsets, scores, anchors: tuple(tf.constant(0.0) for _ in range(4)),
    )
    anchors = np.random.default_rng(0).uniform(0.2, 0.8, [40, 4]).astype("float32")
    specs = tf.TensorSpec([1, 40, 4], name="offsets"), tf.TensorSpec([1, 40, 4], name="logits")
    return {"serving_default": traced(lambda o, s: dummy(o, tf.sigmoid(s), tf.constant(anchors))[::-1], *specs)}


def stand_ins() -> dict[str, Any]:
    def calling(name: str, body: Any) -> Any:
        function = implementing(name, body)
        return traced(lambda x: {"y": function(x + 1)}, VECTOR)

    return {
        "constant": calling("acme.Sharpen", lambda x: tf.zeros([3])),
        "shaped": calling(marker("Relu"), lambda x: tf.fill(tf.shape(x), 1.0) * tf.zeros_like(x)),
        "copy": calling("embedding_matmul", lambda x: tf.identity(x)),
        "fusable": calling(marker("Fused", tfl_fusable_op="b: true", size="i: 10", gain="f: 0.5"), lambda x: x * 2),
        "real": calling("acme.Double", lambda x: x * 2),
        "real_with_options": calling(marker("addons:Double", tfl_fusable_op="b: false"), lambda x: x * 2),
    }


def effects(root: Any) -> dict[str, Any]:
    root.w = tf.Variable([1.0, 2.0, 3.0])

    def after(effect: Any) -> Any:
        return traced(lambda x, path: (effect(x, path), {"y": tf.exp(x, name="early") + 1})[1], VECTOR, PATH)

    def save(x: Any, path: Any) -> Any:
        tf.raw_ops.SaveV2(prefix=path, tensor_names=["w"], shape_and_slices=[""], tensors=[root.w * x])
        return x

    def save_twice(x: Any, path: Any) -> None:
        tf.raw_ops.Save(filename=path, tensor_names=["w"], data=[root.w * x])
        tf.io.write_file(path, "replaced")

    def summarize(x: Any, path: Any) -> None:
        writer = tf.raw_ops.SummaryWriter(shared_name="log")
        tf.raw_ops.WriteScalarSummary(writer=writer, step=tf.constant(0, tf.int64), tag=path, value=x[0])

    def enqueue(x: Any, _: Any) -> None:
        tf.raw_ops.QueueEnqueueV2(handle=tf.raw_ops.FIFOQueueV2(component_types=[tf.float32]), components=[x])

    def python(x: Any) -> Any:
        return tf.raw_ops.PyFunc(input=[x], token="callback", Tout=[tf.float32])[0]

    def check(x: Any, _: Any) -> None:
        tf.print(x)
        tf.debugging.assert_less(tf.random.shuffle(x), 1e9)
        tf.debugging.check_numerics(x, "x")

    return {
        "twice": after(save_twice),
        "nested": after(tf.function(lambda x, path: tf.function(save)(x, path))),
        "branch": after(lambda x, path: tf.cond(x[0] > 0, lambda: save(x, path), lambda: x)),
        "loop": after(lambda x, path: tf.while_loop(lambda v: v[0] < 3, lambda v: [save(v, path) + 1], [x])),
        "summary": after(summarize),
        "queue": after(enqueue),
        "python": after(lambda x, _: python(x)),
        "collective": after(
            lambda x, _: tf.raw_ops.CollectiveGatherV2(
                input=x, group_size=2, group_key=1, instance_key=1, ordering_token=[]
            )
        ),
        "no_outputs": traced(lambda path: (tf.io.write_file(path, "text"), {})[1], PATH),
        "checks": after(check),
        "python_output": traced(lambda x: {"y": tf.exp(x, name="early") + 1, "z": python(x)}, VECTOR),
        "python_input": traced(lambda x: {"y": tf.exp(tf.identity(python(x), name="late")) + 1}, VECTOR),
    }


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    root = tf.Module()
    for name, signatures in (("detector", detector()), ("stand_ins", stand_ins()), ("effects", effects(root))):
        with tempfile.TemporaryDirectory() as model:
            tf.saved_model.save(root, model, signatures)
            shutil.make_archive(str(FOLDER / name), "zip", model)
            if key := {"detector": "serving_default", "stand_ins": "fusable"}.get(name):
                converter = tf.lite.TFLiteConverter.from_saved_model(model, signature_keys=[key])
                converter.allow_custom_ops = name == "stand_ins"
                (FOLDER / f"{name}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main()
