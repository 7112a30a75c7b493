"""Runs in LiteRT the files that `cargo test --test random_graphs` left in the folder KEEP."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from stored import tf2lite


def source_answers(path, inputs, folder):
    """`None` if the source graph rejects the inputs."""
    model = path.with_suffix(".pbtxt")
    flags = model.read_text().splitlines()[0].removeprefix("#").split()
    np.savez(folder / "in.npz", **inputs)
    done = tf2lite("run", model, *flags, "--data", folder / "in.npz", "-o", folder / "out.npz", status=None)
    return None if done.returncode else dict(np.load(folder / "out.npz"))


def agrees(path, kernels, folder, seed):
    runner = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels).get_signature_runner()
    rng, samples = (
        np.random.default_rng(seed),
        re.findall(r"# sample (\w+) (.*)", path.with_suffix(".pbtxt").read_text()),
    )
    shapes = {name: json.loads(shape) for name, shape in samples if name in runner.get_input_details()}
    inputs = {name: rng.uniform(-2, 2, shape).astype("float32") for name, shape in shapes.items()}
    want = source_answers(path, inputs, folder)
    if want is None or not all(array.size and np.isfinite(array).all() for array in want.values()):
        return None
    got = runner(**inputs)
    return all(
        got[name].shape == array.shape and np.abs(got[name] - array).max() <= 2e-3 * max(np.abs(array).max(), 1)
        for name, array in want.items()
    )


@pytest.mark.skipif("KEEP" not in os.environ, reason="scripts/test makes the random graphs")
@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_random_graphs_in_litert(kernels, tmp_path):
    paths, outcomes = sorted(Path(os.environ["KEEP"]).glob("*.tflite")), {}
    for path in paths:
        try:
            outcomes[path.stem] = agrees(path, OpResolverType[kernels], tmp_path, int(path.stem))
        except (RuntimeError, ValueError) as error:
            outcomes[path.stem] = str(error)
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in (True, None)} == {}
    assert list(outcomes.values()).count(True) > len(paths) / 2
