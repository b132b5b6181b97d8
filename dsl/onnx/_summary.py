"""What `dsl inspect` says of a model. It reads no external data and computes nothing."""

import collections
import json
import math
import sys
from pathlib import Path
from typing import Any

import onnx

from dsl._signatures.types import show_type
from dsl.onnx._errors import ModelError, printable
from dsl.onnx._graph import all_nodes
from dsl.onnx._protos import opsets_of
from dsl.onnx._reading import check_external_data, inlined, read_proto
from dsl.onnx._support import Unsupported, unsupported
from dsl.onnx._types import dimension_names, read_type


def print_summary(path: Path, *, as_json: bool = False) -> int:
    """The exit status is 1 if the model has operators that are not supported, and 2 if it cannot be read."""
    try:
        proto = inlined(read_proto(path))
        check_external_data(proto, path)
    except ModelError as error:
        print(f"error: cannot load {printable(str(path))}: {error}", file=sys.stderr)
        return 2
    graph, lacking = proto.graph, unsupported(proto)
    stored = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    names = dimension_names(graph)
    report = {
        "file": str(path),
        "format": "ONNX",
        "opsets": {domain or "ai.onnx": version for domain, version in opsets_of(proto).items()},
        "inputs": {value.name: _type_text(value, names) for value in graph.input if value.name not in stored},
        "outputs": {value.name: _type_text(value, names) for value in graph.output},
        "operators": dict(collections.Counter(node.op_type for node in all_nodes(graph)).most_common()),
        "initializers": len(stored),
        "elements": sum(stored.values()),
        "unsupported": [{**vars(entry), "nodes": [node.name for node in entry.nodes]} for entry in lacking],
    }
    text, encoding = json.dumps(report, indent=1) if as_json else _text(report, lacking), sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 1 if lacking else 0


def _type_text(value: onnx.ValueInfoProto, names: dict[str, str]) -> str:
    try:
        return show_type(read_type(value.name, value.type, names))
    except ModelError:
        return "a type that is not supported"


def _text(report: dict[str, Any], lacking: list[Unsupported]) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())
    lines = [f"{report['file']}: ONNX, opset {opsets.removeprefix('ai.onnx ')}"]
    for side in ("inputs", "outputs"):
        lines += [f"{side}:", *(f"  {name}: {shown}" for name, shown in report[side].items())]
    counts = sum(report["operators"].values()), report["initializers"], report["elements"]
    lines.append("nodes: {:,}, initializers: {:,}, elements: {:,}".format(*counts))
    lines += ["not supported:", *(f"  {entry}" for entry in lacking)] if lacking else ["every operator is supported"]
    return "\n".join(map(printable, lines))
