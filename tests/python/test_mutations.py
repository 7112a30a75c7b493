"""Damages converted files, and checks that `verify` notices wherever LiteRT's answers change."""

import multiprocessing
import random

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from stored import OPERATOR_NAMES, Case, unpack

# How many mutants to make of each signature.
MODELS = {"convnet": 30, "attention": 30, "layer_rewrites": 2, "activation_rewrites": 2, "nn_ops": 1, "math_ops": 1}
LOOK_ALIKES = [
    [
        "TANH",
        "LOGISTIC",
        "RELU",
        "RELU6",
        "ABS",
        "NEG",
        "SIN",
        "COS",
        "EXP",
        "SQUARE",
        "FLOOR",
        "CEIL",
        "ROUND",
        "HARD_SWISH",
        "ELU",
    ],
    ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"],
    ["ADD", "SUB", "MUL", "DIV"],
    ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL"],
    ["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"],
    ["MAX_POOL_2D", "AVERAGE_POOL_2D"],
    ["SQRT", "RSQRT"],
]
FLIPPED_OPTIONS = [
    "fusedActivationFunction",
    "approximate",
    "adjY",
    "exclusive",
    "reverse",
    "halfPixelCenters",
    "padding",
]


def change_weight(model, op, rng):
    tensors = [model.subgraphs[0].tensors[at] for at in op.inputs if at >= 0]
    for tensor in tensors:
        if tensor.buffer and tensor.type == schema.TensorType.FLOAT32 and len(model.buffers[tensor.buffer].data):
            values = model.buffers[tensor.buffer].data.copy().view("float32")
            values[rng.randrange(len(values))] += 0.5
            model.buffers[tensor.buffer].data = values.view("uint8")
            return True
    return False


def swap_operands(model, op, rng):
    if (
        len(op.inputs) < 2
        or model.subgraphs[0].tensors[op.inputs[-1]].type != model.subgraphs[0].tensors[op.inputs[-2]].type
    ):
        return False
    op.inputs = [*op.inputs[:-2], op.inputs[-1], op.inputs[-2]]
    return True


def flip_option(model, op, rng):
    names = [name for name in FLIPPED_OPTIONS if hasattr(op.builtinOptions, name)]
    if names:
        name = rng.choice(names)
        setattr(op.builtinOptions, name, int(not getattr(op.builtinOptions, name)))
    return bool(names)


def change_operator(model, op, rng):
    name = OPERATOR_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode]
    others = [other for kind in LOOK_ALIKES if name in kind for other in kind if other != name]
    if others:
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, rng.choice(others))
        op.opcodeIndex = len(model.operatorCodes)
        model.operatorCodes.append(code)
    return bool(others)


def mutant(path, rng):
    model = unpack(path)
    mutations = [change_weight, swap_operands, flip_option, change_operator]
    for mutate in rng.sample(mutations, len(mutations)):
        operators = model.subgraphs[0].operators
        if any(mutate(model, op, rng) for op in rng.sample(operators, len(operators))):
            builder = flatbuffers.Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
            return mutate.__name__, bytes(builder.Output())
    return None


def exit_if_answers_change(contents, key, inputs, outputs):
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    try:
        got = Interpreter(model_content=contents, experimental_op_resolver_type=kernels).get_signature_runner(key)(
            **inputs
        )
    except (RuntimeError, ValueError):
        return
    for name, want in outputs.items():
        found, want = got[name].astype("float64"), want.astype("float64")
        if found.shape != want.shape or not np.allclose(found, want, 0, 1e-3 * np.abs(want).max(), equal_nan=True):
            raise SystemExit(3)


def answers_change(*call):
    """In a process of its own, since a damaged file can take the runtime down."""
    process = multiprocessing.get_context("fork").Process(target=exit_if_answers_change, args=call)
    process.start()
    process.join()
    return process.exitcode == 3


def test_verify_notices_damage(tmp_path):
    rng, original, damaged = random.Random(0), tmp_path / "original.tflite", tmp_path / "damaged.tflite"
    changed, missed = 0, []
    for name, count in MODELS.items():
        case = Case(name)
        for key, inputs, outputs in {call[0]: call for call in case.calls()}.values():
            case.tf2lite("convert", "-o", original, "--signature", key, "--verify", "none")
            for kind, contents in filter(None, (mutant(original, rng) for _ in range(count))):
                if answers_change(contents, key, inputs, outputs):
                    damaged.write_bytes(contents)
                    changed += 1
                    if case.tf2lite("verify", damaged, "--signature", key, status=None).returncode != 1:
                        missed.append(f"{name}/{key}: {kind}")
    print(f"{changed - len(missed)} of {changed} noticed")
    assert changed > 150
    assert len(missed) <= 0.02 * changed, missed
