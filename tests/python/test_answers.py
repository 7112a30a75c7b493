"""Holds every engine, ours and LiteRT's, against the answers that TensorFlow gave."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from stored import assert_same, operators, tf2lite, unpack


def check_runs(case, folder, run):
    for key, inputs, outputs in case.calls_from_fresh_state():
        np.savez(folder / "in.npz", **inputs)
        run("--signature", key, "--data", folder / "in.npz", "-o", folder / "out.npz")
        with np.load(folder / "out.npz") as got:
            assert_same(got, outputs, key)


def test_source_side(case, tmp_path):
    check_runs(case, tmp_path, lambda *flags: case.tf2lite("run", *flags))


def test_cpu_engine(case, converted, tmp_path):
    check_runs(case, tmp_path, lambda *flags: tf2lite("run", converted, *flags))


def test_gpu_engine(gpu, case, converted):
    """Against the source side, which is held against TensorFlow above."""
    done = case.tf2lite("verify", converted, "--device", "gpu", status=None)
    assert done.returncode == 0 or "error[not-verified]" in done.stderr, done.stderr
    assert done.stderr.count("not-verified") <= case.tf2lite("verify", converted, status=None).stderr.count(
        "not-verified"
    )


@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_litert(case, converted, kernels):
    interpreter = Interpreter(model_path=str(converted), experimental_op_resolver_type=OpResolverType[kernels])
    runners = {key: interpreter.get_signature_runner(key) for key in set(case.spec["calls"])}
    for key, inputs, outputs in case.calls():
        assert_same(runners[key](**inputs), outputs, key)


def test_operators(case, converted):
    """In any order: TensorFlow does not fix the order of independent nodes."""
    model, expected = unpack(converted), case.spec["operators"]
    assert {key: sorted(operators(model, key)) for key in expected} == {
        key: sorted(names.split()) for key, names in expected.items()
    }
    assert all(code.builtinCode != 32 for code in model.operatorCodes), "there is a custom operator"
