"""Shows how time and memory grow with the weights, and with the count of each part of a model.
It needs Linux, and 6 GB of disk.

cargo build --release && python benches/scale.py [sizes|growth]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import crowds
import models


def seconds(command: list[str], output: Path) -> float:
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def peak_heap(command: list[str]) -> float:
    """Megabytes of anonymous memory, which leaves out mapped files, sampled every millisecond."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.001)
    return peak * 1024 / 1e6


def measure(model: Path) -> tuple[float, float]:
    """The median seconds of five conversions, and the heap."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "model.tflite")
        command = list(map(str, [models.BINARY, "convert", model, "-o", output, "--quiet"]))
        return sorted(seconds(command, output) for _ in range(5))[2], peak_heap(command)


def sizes() -> None:
    chosen = {f"{nodes:,} nodes": models.long_graph(nodes) for nodes in [10_000, 100_000]}
    chosen |= {f"{size:,} MiB of weights": models.heavy_model(size) for size in [256, 2560]}
    print("| Model | Seconds | Heap in MB |\n|---|---|---|")
    for name, model in chosen.items():
        taken, heap = measure(model)
        print(f"| {name} | {taken:.3f} | {heap:.0f} |")


def growth() -> None:
    """A ratio near 4 is linear, and one near 16 is a square."""
    print("| Many of | Count | Seconds | Heap in MB | Time against a quarter | Heap against a quarter |")
    print("|---|---|---|---|---|---|")
    for build, count in crowds.ALL.items():
        with tempfile.TemporaryDirectory() as folder:
            taken_before, heap_before = measure(build(Path(folder), count // 4))
            taken, heap = measure(build(Path(folder), count))
        figures = f"{taken:.2f} | {heap:.0f} | {taken / taken_before:.1f} | {heap / heap_before:.1f}"
        print(f"| {build.__name__.replace('_', ' ')} | {count:,} | {figures} |", flush=True)


if __name__ == "__main__":
    for table in [sizes, growth]:
        if sys.argv[1:] in ([], [table.__name__]):
            table()
