"""Times each command beside TensorFlow's converter and beside a plain copy of the bytes.

    pip install -r testdata/requirements.txt
    cargo build --release && python benches/commands.py [SAVED_MODEL...]

With no arguments it takes a tiny model, and two Keras applications that it exports to target/bench.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
BINARY = ROOT / "target/release/tf2lite"
CONVERT_IN_TENSORFLOW = """
import sys, tensorflow as tf
open(sys.argv[2], "wb").write(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""


def application(name: str) -> Path:
    """With random weights, and the batch statistics that go with them, so that its outputs follow its inputs."""
    path = ROOT / "target/bench" / name
    if not path.exists():
        import keras

        model = getattr(keras.applications, name)(weights=None)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
        model(np.random.default_rng(0).uniform(-2, 2, [4, *model.input_shape[1:]]), training=True)
        model.export(str(path), verbose=False)
    return path


def milliseconds(work: Callable[[], object], output: Path, repeat: int = 7) -> float:
    times = []
    for _ in range(repeat):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def bench(model: Path, folder: Path) -> None:
    out, file = folder / "out", folder / "model.tflite"

    def command(*words: object, repeat: int = 7) -> float:
        return milliseconds(lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True), out, repeat)

    subprocess.run([BINARY, "convert", model, "-o", file, "--quiet"], check=True)
    convert = [BINARY, "convert", model, "-o", out]
    times = {
        "TensorFlow": command(sys.executable, "-c", CONVERT_IN_TENSORFLOW, model, out, repeat=1),
        "copy": milliseconds(lambda: shutil.copyfile(file, out), out),
        "start": command(BINARY, "--version"),
        "convert --verify none": command(*convert, "--verify", "none"),
        "convert": command(*convert),
        "verify": command(BINARY, "verify", model, file),
        "inspect": command(BINARY, "inspect", model),
        "dump": command(BINARY, "dump", file),
        "diff": command(BINARY, "diff", file, shutil.copyfile(file, folder / "same.tflite")),
    }
    print(f"{model} ({file.stat().st_size / 1e6:.2f} MB)")
    for name, taken in times.items():
        print(f"  {name:28} {taken:9.1f} ms {times['TensorFlow'] / taken:7.0f}x")


if __name__ == "__main__":
    named = [Path(path) for path in sys.argv[1:]]
    for model in named or [ROOT / "testdata/models/convnet/model", *map(application, ["DenseNet121", "Xception"])]:
        with tempfile.TemporaryDirectory() as scratch:
            bench(model, Path(scratch))
