"""Times each command beside TensorFlow's converter and beside a plain copy of the bytes.

    pip install -r testdata/requirements.txt
    cargo build --release && python benches/commands.py [SAVED_MODEL...]

It prints a table of milliseconds. With no arguments it takes a tiny model and three large ones.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import models
import numpy as np
from models import BINARY

CALIBRATION_SAMPLES = 16
CONVERT_IN_TENSORFLOW = """
import sys, tensorflow as tf
open(sys.argv[2], "wb").write(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""


def milliseconds(work: Callable[[], object], output: Path, repeat: int = 7) -> float:
    times = []
    for _ in range(repeat):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def save_inputs(file: Path, leading: list[int], path: Path) -> Path:
    """Random arrays for the inputs of `file`, with open sizes of 1, behind axes of the `leading` sizes."""
    described = json.loads(subprocess.check_output([BINARY, "inspect", file, "--json"]))
    rng, arrays = np.random.default_rng(0), {}
    for port in described["signatures"][0]["inputs"]:
        low, high = (-2, 2) if "float" in port["dtype"] else (0, 100)
        arrays[port["name"]] = rng.uniform(low, high, leading + list(map(abs, port["shape"]))).astype(port["dtype"])
    np.savez(path, allow_pickle=False, **arrays)
    return path


def bench(model: Path, folder: Path) -> dict[str, str]:
    out, file = folder / "out", folder / "model.tflite"

    def command(*words: object, repeat: int = 7) -> float:
        return milliseconds(lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True), out, repeat)

    def unverified(source: Path, *flags: object) -> float:
        return command(BINARY, "convert", source, "-o", out, "--verify", "none", *flags)

    forms = models.other_forms(model)
    subprocess.run([BINARY, "convert", model, "-o", file, "--quiet"], check=True)
    data = save_inputs(file, [], folder / "data.npz")
    samples = save_inputs(file, [CALIBRATION_SAMPLES], folder / "samples.npz")
    theirs = command(sys.executable, "-c", CONVERT_IN_TENSORFLOW, model, out, repeat=1)
    compared = {
        "`convert --verify none`": unverified(model),
        "`convert`": command(BINARY, "convert", model, "-o", out),
    }
    others = {
        **{f"From a .{form} file": unverified(path) for form, path in forms.items()},
        **{f"`--quantize {mode}`": unverified(model, "--quantize", mode) for mode in ["fp16", "dynamic"]},
        **{
            f"`--quantize {mode}`": unverified(model, "--quantize", mode, "--calibration", samples)
            for mode in ["int8", "int16"]
        },
        "`verify`": command(BINARY, "verify", model, file),
        "`run` on the model": command(BINARY, "run", model, "--data", data, "-o", out),
        "`run` on the file": command(BINARY, "run", file, "--data", data, "-o", out),
        "`inspect` on the model": command(BINARY, "inspect", model),
        "`inspect` on the file": command(BINARY, "inspect", file),
        "`dump`": command(BINARY, "dump", file),
        "`diff`": command(BINARY, "diff", file, shutil.copyfile(file, folder / "same.tflite")),
        "`--version`": command(BINARY, "--version"),
    }
    return {
        "Megabytes": f"{file.stat().st_size / 1e6:.3g}",
        "TensorFlow's converter": f"{theirs:,.0f}",
        "Copying the output file": f"{milliseconds(lambda: shutil.copyfile(file, out), out):.1f}",
        **{name: f"{taken:.1f} ({theirs / taken:,.0f}x)" for name, taken in compared.items()},
        **{name: f"{taken:,.1f}" for name, taken in others.items()},
    }


def main() -> None:
    chosen = [Path(path) for path in sys.argv[1:]]
    chosen = chosen or [models.TINY, *map(models.application, ["DenseNet121", "Xception"]), models.transformer()]
    columns = []
    for model in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(bench(model, Path(scratch)))
    print("| |", " | ".join("Tiny" if model == models.TINY else model.name for model in chosen), "|")
    print("|---" * (1 + len(chosen)) + "|")
    for row in columns[0]:
        print("|", " | ".join([row, *(column[row] for column in columns)]), "|")


if __name__ == "__main__":
    main()
