"""A flag that names a file, tensor or signature has an effect, or is refused."""

import pytest
from stored import MODELS, ROOT, tf2lite

FROZEN = ROOT / "examples/model-repository/classifier.pbtxt"
CONVNET = MODELS / "convnet/model"
CHECKPOINT = CONVNET / "variables/variables"
CONVERTED = ROOT / "testdata/dumps/convnet.tflite"


@pytest.mark.parametrize(
    ("model", "flags", "word"),
    [
        (FROZEN, ["--checkpoint", CHECKPOINT], "the graph is frozen"),
        (FROZEN, ["--checkpoint", "nowhere/run"], "`nowhere/run`"),
        (CONVNET, ["--checkpoint", "nowhere/run"], "nowhere/run.index"),
        (CONVNET, ["--checkpoint", CHECKPOINT, "--outputs", "serving_default_image"], "need no variable"),
        (FROZEN, ["--tags", "serve"], "no tags"),
        (FROZEN, ["--signature", "score"], "no signature `score`"),
        (FROZEN, ["--outputs", "scores:one"], "`scores:one` is not the name of a tensor"),
        (FROZEN, ["--outputs", "scores:-1"], "`scores:-1` is not the name of a tensor"),
        (FROZEN, ["--inputs", "^features"], "`^features` is not the name of a tensor"),
        (FROZEN, ["--shape", "features=1,4", "--shape", "features=2,4"], "two shapes"),
        (CONVNET, ["--shape", "image=1,16,16,3", "--shape", "serving_default_image=2,16,16,3"], "two shapes"),
        (CONVNET, ["--shape", "serve_image=1,16,16,3"], "`serve_image`, which is not an input"),
        (CONVERTED, ["--like", CONVERTED], "--like"),
    ],
)
def test_a_flag_without_effect_is_refused(model, flags, word):
    assert word in tf2lite("dump", model, *flags, status=2).stderr


def test_flags_that_agree_are_taken():
    shapes = "--shape", "image=2,16,16,3", "--shape", "serving_default_image:0=2,16,16,3"
    assert "float32[2,16,16,3]" in tf2lite("dump", CONVNET, "--checkpoint", CHECKPOINT, *shapes).stdout
