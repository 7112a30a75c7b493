"""Rebuilds op_facts.json: for each op in docs/ops.md, its output names and an example of each attribute."""

import json
import re
from pathlib import Path
from typing import Any

from tensorflow.python.framework import op_def_registry

HERE = Path(__file__).parent
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type"}
EXAMPLES: dict[str, Any] = {"string": "", "int": 2, "float": 1.0, "bool": False, "type": 1}
NAMED_EXAMPLES: dict[str, Any] = {"equation": "ij->ji", "interpolation": "NEAREST", "fused_ops": ["BiasAdd"]}


def plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def example(op: str, attr: Any, kind: str) -> Any:
    """The default, else the first allowed value, else one that most ops take."""
    is_list = attr.type != kind
    if attr.name in NAMED_EXAMPLES:
        return NAMED_EXAMPLES[attr.name]
    if kind not in FIELDS:
        return [None] if is_list else None
    if attr.type == "list(type)" and attr.minimum == 0:
        return []
    if attr.HasField("default_value") and attr.type != "list(type)":
        found = getattr(attr.default_value.list if is_list else attr.default_value, FIELDS[kind])
        return [plain(item) for item in found] if is_list else plain(found)
    if is_list:
        return [1 if kind == "int" else EXAMPLES[kind]] * (5 if re.search("3D|Volume", op) else 4)
    return plain(next(iter(getattr(attr.allowed_values.list, FIELDS[kind])), EXAMPLES[kind]))


def facts(op: str) -> dict[str, Any]:
    """An op that TensorFlow does not define has none. `chosen` lists the types of outputs that no input shows."""
    definition = op_def_registry.get(op)
    kinds = [(attr, attr.type.removeprefix("list(").removesuffix(")")) for attr in getattr(definition, "attr", [])]
    attrs = {attr.name: [kind, example(op, attr, kind)] for attr, kind in kinds}
    outputs = getattr(definition, "output_arg", [])
    given = {"", *(operand.type_attr for operand in getattr(definition, "input_arg", []))}
    chosen = sorted({output.type_attr for output in outputs} - given)
    return {"outputs": [output.name for output in outputs], "attrs": attrs} | ({"chosen": chosen} if chosen else {})


def main() -> None:
    listed = (HERE.parent / "docs/ops.md").read_text().split("## TFLite builtins")[0]
    lines = [f' "{op}": {json.dumps(facts(op))}' for op in sorted(re.findall(r"`(\w+)`", listed))]
    (HERE / "op_facts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
