"""Rebuilds testdata/fallbacks: a model with ops that have no builtin form, and TensorFlow's own conversions of it."""

import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf

FOLDER = Path(__file__).parent / "fallbacks"


def serve(x: Any) -> dict[str, Any]:
    inverse = tf.linalg.inv(tf.tanh(x), adjoint=True)
    return {"inverse": inverse + 1, "plain": tf.exp(x), "text": tf.strings.as_string(x, precision=3, fill="0")}


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    traced = tf.function(serve).get_concrete_function(tf.TensorSpec([3, 3], name="x"))
    tf.saved_model.save(tf.Module(), str(FOLDER / "model"), traced)
    (FOLDER / "model/fingerprint.pb").unlink()
    for kind in ("custom", "flex"):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(FOLDER / "model"))
        converter.allow_custom_ops = kind == "custom"
        if kind == "flex":
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        (FOLDER / f"{kind}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main()
