"""Shows how time and memory grow with the nodes and with the weights. It needs Linux, and 6 GB of disk.

cargo build --release && python benches/scale.py
"""

import re
import subprocess
import tempfile
import time
from pathlib import Path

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


def main() -> None:
    chosen = {f"{nodes:,} nodes": models.long_graph(nodes) for nodes in [10_000, 100_000]}
    chosen |= {f"{size:,} MiB of weights": models.heavy_model(size) for size in [256, 2560]}
    print("| Model | Seconds | Heap in MB |\n|---|---|---|")
    for name, model in chosen.items():
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "model.tflite")
            command = list(map(str, [models.BINARY, "convert", model, "-o", output, "--quiet"]))
            taken = sorted(seconds(command, output) for _ in range(5))[2]
            print(f"| {name} | {taken:.3f} | {peak_heap(command):.0f} |")


if __name__ == "__main__":
    main()
