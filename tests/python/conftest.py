import os

import pytest
from stored import MODELS, Case, tf2lite


@pytest.fixture(scope="session", params=sorted(folder.name for folder in MODELS.iterdir()))
def case(request):
    return Case(request.param)


@pytest.fixture(scope="session")
def converted(case, tmp_path_factory):
    path = tmp_path_factory.mktemp("converted") / "model.tflite"
    case.tf2lite("convert", "-o", path)
    return path


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """Skips the test where there is no adapter, unless TF2LITE_REQUIRE_GPU is set."""
    output = tmp_path_factory.mktemp("gpu") / "model.tflite"
    done = tf2lite("convert", MODELS / "saved_model_v1/model", "-o", output, "--verify", "gpu", status=None)
    if "error[no-gpu]" in done.stderr:
        (pytest.fail if os.environ.get("TF2LITE_REQUIRE_GPU") else pytest.skip)("there is no GPU adapter")
