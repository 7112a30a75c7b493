"""Times our CPU or GPU engine beside LiteRT's, on the same files, inputs and threads.

target/venv/bin/python benches/engines.py cpu|gpu FILE.tflite...
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.options import Options

SERVE = "serving_default"
Arrays = dict[str, Any]


def xnnpack(path: str, inputs: Arrays, outputs: Arrays) -> Callable[[], object]:
    runner = Interpreter(model_path=path, num_threads=os.cpu_count()).get_signature_runner(SERVE)
    return lambda: runner(**inputs)


def accelerator(path: str, inputs: Arrays, outputs: Arrays) -> Callable[[], object]:
    devices = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(hardware_accelerators=devices, gpu_options=GpuOptions(enforce_f32=True))
    model = CompiledModel.from_file(path, options=options)
    given = {name: model.create_input_buffer_by_name(SERVE, name) for name in inputs}
    taken = {name: model.create_output_buffer_by_name(SERVE, name) for name in outputs}

    def call() -> object:
        for name, array in inputs.items():
            given[name].write(array)
        model.run_by_name(SERVE, given, taken)
        return [taken[name].read(array.size, array.dtype.type) for name, array in outputs.items()]

    return call


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def bench(device: str, path: str) -> None:
    runner, rng = Interpreter(model_path=path).get_signature_runner(SERVE), np.random.default_rng(0)
    details = runner.get_input_details()
    inputs = {name: rng.uniform(0, 2, detail["shape"]).astype(detail["dtype"]) for name, detail in details.items()}
    outputs, start = runner(**inputs), time.perf_counter()
    call = (accelerator if device == "gpu" else xnnpack)(path, inputs, outputs)
    call()
    theirs = time.perf_counter() - start, min(seconds(call) for _ in range(2 if device == "gpu" else 10))
    del call
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", **inputs)
        command = ["cargo", "bench", "-q", "--features=internals", "--bench=engine", "--"]
        command += [path, f"{folder}/in.npz", device]
        ours = map(float, subprocess.check_output(command).split())
    for stage, mine, other in zip(("cold", "warm"), ours, theirs, strict=True):
        print(f"{Path(path).stem} {device} {stage}: {mine:.3f} s, LiteRT {other:.3f} s, ratio {mine / other:.2f}")


if __name__ == "__main__":
    # Cached shaders would hide the cost of a cold start.
    os.environ["MESA_SHADER_CACHE_DISABLE"] = "true"
    for file in sys.argv[2:]:
        bench(sys.argv[1], str(Path(file).resolve()))
