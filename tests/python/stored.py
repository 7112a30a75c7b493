"""The models in testdata, with TensorFlow's answers, and the binary under test."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("TF2LITE", ROOT / "target/debug/tf2lite")).resolve()
MODELS = ROOT / "testdata/models"
OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TOLERANCE = 2e-5


def tf2lite(*words, status=0, **how):
    done = subprocess.run([BINARY, *map(str, words)], capture_output=True, text=True, timeout=300, check=False, **how)
    assert status is None or done.returncode == status, done.stderr
    return done


class Case:
    def __init__(self, name):
        self.folder = MODELS / name
        self.spec = json.loads((self.folder / "case.json").read_text())

    def tf2lite(self, command, *words, **how):
        return tf2lite(command, self.spec["model"], *words, *self.spec["flags"], cwd=self.folder, **how)

    def calls(self):
        """Each call's signature, inputs and outputs."""
        with np.load(self.folder / "answers.npz") as archive:
            arrays = dict(archive)

        def under(prefix):
            return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

        return [(key, under(f"{at}/in/"), under(f"{at}/out/")) for at, key in enumerate(self.spec["calls"])]

    def calls_from_fresh_state(self):
        return self.calls()[:1] if self.spec["stateful"] else self.calls()


def assert_same(got, want, where):
    assert set(got) == set(want), where
    for name, expected in want.items():
        found, label = np.asarray(got[name]), f"{where}: {name}"
        if expected.dtype.kind == "S":
            found = found.astype("S")
        else:
            assert found.dtype == expected.dtype, label
        assert found.shape == expected.shape, label
        if expected.dtype.kind in "fc":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            share = max(TOLERANCE, 4 * np.finfo(expected.dtype).eps)
            np.testing.assert_allclose(found, expected, rtol=0, atol=share * scale, err_msg=label)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=label)


def unpack(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def operators(model, key):
    """The names of the operators in a signature's own subgraph."""
    (index,) = [entry.subgraphIndex for entry in model.signatureDefs if entry.signatureKey.decode() == key]
    codes = [model.operatorCodes[op.opcodeIndex].builtinCode for op in model.subgraphs[index].operators]
    return [OPERATOR_NAMES[code] for code in codes]
