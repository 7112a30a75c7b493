"""float64 is refused where float32 could change the result, and with --narrow-float64 that change is never excused."""

import json
import re

import numpy as np
import pytest
from graphs import dims, node
from stored import MODELS, Case, tf2lite

FLAG = "--narrow-float64"
TIMES = 1.7e9 + np.array([1.5, 20.25, 47])


def typed(key, dtype):
    return f'attr {{ key: "{key}" value {{ type: {dtype} }} }}'


def fed(name, *sizes, dtype="DT_DOUBLE"):
    shape = f'attr {{ key: "shape" value {{ shape {{ {dims(sizes)} }} }} }}'
    return node(name, "Placeholder", attrs=typed("dtype", dtype) + shape)


def number(name, value):
    tensor = f"dtype: DT_DOUBLE double_val: {value!r}"
    return node(name, "Const", attrs=f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}')


def cast(name, x, dtype):
    return node(name, "Cast", x, attrs=typed("DstT", dtype))


@pytest.fixture
def convert(tmp_path):
    def run(text, *flags, status=0, **data):
        (tmp_path / "model.pbtxt").write_text("versions { producer: 27 }\n" + text)
        np.savez(tmp_path / "data.npz", **data)
        given = ["--data", tmp_path / "data.npz"] if data else []
        done = tf2lite("convert", tmp_path / "model.pbtxt", "-o", tmp_path / "m.tflite", *flags, *given, status=status)
        return done.stdout + done.stderr

    return run


def refused_signatures(name):
    found = json.loads(tf2lite("inspect", MODELS / name / "model", "--json").stdout)["problems"]
    assert all(problem["code"] == "lost-precision" and problem["node"] and FLAG in problem["help"] for problem in found)
    return {re.search("`(.*)`", problem["notes"][0])[1] for problem in found}


def test_each_loss_is_refused_and_inspect_says_so():
    assert refused_signatures("float64_narrowed") == set(Case("float64_narrowed").spec["calls"])


def test_exact_arithmetic_on_integers_needs_no_flag():
    assert refused_signatures("computed_numbers") == {"remainder", "small"}


def test_the_refusal_names_the_node_and_writes_nothing(convert, tmp_path):
    said = convert(fed("t", 3) + number("epoch", 1.7e9) + node("age", "Sub", "t", "epoch"), status=2)
    assert ("node `age`" in said, FLAG in said, (tmp_path / "m.tflite").exists()) == (True, True, False)


@pytest.mark.parametrize("op", ["Sub", "Greater"])
def test_lost_digits_are_no_tie(convert, op):
    """Only one element of the many is lost, which noise of float32's size would excuse."""
    text = fed("a", 16) + fed("b", 16) + node("y", op, "a", "b")
    small = np.linspace(-1, 1, 15)
    assert "verified" in convert(text, FLAG, a=[3.5, *small], b=[2.5, *-small])
    assert "error[mismatch]" in convert(text, FLAG, status=1, a=[TIMES[1], *small], b=[TIMES[0], *-small])


def test_made_inputs_are_said_to_suit_float32(convert):
    assert "`t` was tried only on small numbers" in convert(fed("t", 3) + node("y", "Square", "t"), FLAG)


def test_products_are_held_against_true_float64(convert):
    text = fed("a", 1, 2) + fed("b", 2, 1) + node("y", "MatMul", "a", "b")
    assert "gives 18.75" in convert(text, FLAG, status=1, a=[TIMES[:2]], b=[[-1.0], [1.0]])


@pytest.mark.parametrize(
    ("op", "value", "becomes"), [("AddV2", 1e-100, "0"), ("Minimum", 1e100, "inf"), ("Minimum", 1 - 1e-15, "1")]
)
def test_a_constant_that_float32_loses_is_not_verified(convert, op, value, becomes):
    said = convert(fed("p", 8) + number("c", value) + node("guard", op, "p", "c") + node("y", "Sin", "guard"), FLAG)
    assert said.splitlines()[-2].startswith("not verified")
    assert f"at `guard` becomes {becomes} in float32" in said


def test_a_constant_that_is_folded_away_is_no_loss(convert):
    text = fed("x", 8, dtype="DT_FLOAT") + number("c", 1e-100) + node("log", "Log", "c")
    assert "\nverified" in convert(text + cast("low", "log", "DT_FLOAT") + node("y", "Mul", "x", "low"))


def test_a_loop_that_tests_float64_is_not_verified(convert):
    """Halving reaches 1e-12 in float32 too, but no input can show that a loop always will."""

    def enter(name, x, is_constant):
        frame = 'attr { key: "frame_name" value { s: "loop" } }'
        return node(name, "Enter", x, attrs=f'{frame} attr {{ key: "is_constant" value {{ b: {is_constant} }} }}')

    text = fed("x") + number("limit", 1e-12) + number("half", 0.5)
    text += enter("x/in", "x", "false") + enter("limit/in", "limit", "true") + enter("half/in", "half", "true")
    text += node("now", "Merge", "x/in", "next") + node("far", "Greater", "now", "limit/in")
    text += node("goes_on", "LoopCond", "far") + node("side", "Switch", "now", "goes_on")
    text += (
        node("less", "Mul", "side:1", "half/in") + node("next", "NextIteration", "less") + node("out", "Exit", "side")
    )
    text += node("y", "Identity", "out")
    assert FLAG in convert(text, status=2)
    said = convert(text, FLAG)
    assert ("\nverified" in said, "the loop `goes_on` ends on a test of float64" in said) == (False, True)


def share_of_ids():
    text = fed("ids", 4, dtype="DT_INT64") + cast("real", "ids", "DT_DOUBLE") + number("share", 0.3)
    return text + node("part", "Mul", "real", "share") + cast("back", "part", "DT_INT64")


def test_the_flag_covers_integers_and_holds_them_against_true_float64(convert):
    assert FLAG in convert(share_of_ids(), status=2)
    assert "`ids` was tried only on small numbers" in convert(share_of_ids(), FLAG)
    assert "\nverified" in convert(share_of_ids(), FLAG, ids=[7, 11, -1001, 123457])
    large = 2**40 + 12345
    assert f"gives {int(large * 0.3)}," in convert(share_of_ids(), FLAG, status=1, ids=[7, 11, -1001, large])


def test_the_summary_says_why_float32_serves(convert):
    text = fed("x", 8, dtype="DT_FLOAT") + cast("wide", "x", "DT_DOUBLE") + node("square", "Square", "wide")
    text += cast("y", "square", "DT_FLOAT")
    assert "float64 arithmetic is done in float32, which here loses only its rounding" in convert(text)
    assert f"float64 arithmetic is done in float32, as {FLAG} allows" in convert(text, FLAG)


def test_integers_stay_exact_beside_an_initializer(convert):
    """The table is filled by CALL_ONCE, and gives a number that float32 lacks."""

    def listed(name, dtype, values, *sizes):
        tensor = f"dtype: {dtype} tensor_shape {{ {dims(sizes)} }} {values}"
        return node(name, "Const", attrs=f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}')

    text = node("table", "HashTableV2", attrs=typed("key_dtype", "DT_STRING") + typed("value_dtype", "DT_INT64"))
    text += listed("keys", "DT_STRING", 'string_val: "a"', 1) + listed("none", "DT_INT64", "int64_val: 7")
    text += listed("values", "DT_INT64", f"int64_val: {2**40 + 12345}", 1)
    text += node("fill", "LookupTableImportV2", "table", "keys", "values") + fed("words", 2, dtype="DT_STRING")
    text += node("ids", "LookupTableFindV2", "table", "words", "none") + cast("real", "ids", "DT_DOUBLE")
    text += number("three", 3.0) + node("third", "RealDiv", "real", "three") + cast("y", "third", "DT_INT64")
    assert "\nverified" in convert(text, words=[b"a", b"b"])
