"""Runs in LiteRT the files that `cargo test --lib random_graphs` left in the folder KEEP."""

import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TOLERANCE = 2e-3
# As in verification, an element may differ by this many times as much as rounding noise moves it in the source graph.
NOISE_MARGIN = 4


def compare(path, kernels):
    """`agrees`, `agrees but for ties`, or what is wrong."""
    with np.load(path.with_suffix(".npz")) as archive:
        inputs, outputs = (
            {key.removeprefix(side): archive[key] for key in archive if key.startswith(side)}
            for side in ("in/", "out/")
        )
    results = Interpreter(model_path=str(path), experimental_op_resolver_type=kernels).get_signature_runner()(**inputs)
    outcome = "agrees"
    for name, versions in outputs.items():
        want, got = versions[0], results[name]
        if got.shape != want.shape:
            return f"{name} has the shape {got.shape}, not {want.shape}"
        errors, reach = (np.nan_to_num(np.abs(found - want), nan=np.inf) for found in (got, versions))
        differs = errors > TOLERANCE * max(np.abs(want).max(), 1)
        if (differs & (errors / NOISE_MARGIN > reach.max(0))).any():
            return f"{name} differs by {errors.max()}"
        outcome = "agrees but for ties" if differs.any() else outcome
    return outcome


@pytest.mark.skipif("KEEP" not in os.environ, reason="scripts/test makes the random graphs")
@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_random_graphs_in_litert(kernels):
    outcomes = {}
    for path in sorted(Path(os.environ["KEEP"]).glob("*.tflite")):
        try:
            outcomes[path.stem] = compare(path, OpResolverType[kernels])
        except (RuntimeError, ValueError) as error:
            outcomes[path.stem] = str(error)
    faults = [f"seed {seed}: {outcome}" for seed, outcome in outcomes.items() if not outcome.startswith("agrees")]
    assert not faults, "\n".join(faults)
    plain = list(outcomes.values()).count("agrees")
    print(f"{len(outcomes)} agree, {len(outcomes) - plain} of them but for ties")
    assert plain > 0.98 * len(outcomes)
