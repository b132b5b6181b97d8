"""Which of a model's operators are not supported."""

import collections
import dataclasses

import onnx

from dsl.onnx._errors import ModelError, printable
from dsl.onnx._graph import all_nodes, node_name, schema_for
from dsl.onnx._protos import domain_of, opsets_of
from dsl.onnx._schemas import NEWEST, OLDEST

_MOST_NAMED = 5


@dataclasses.dataclass
class Unsupported:
    operator: str
    opset: int | None
    nodes: list[onnx.NodeProto]

    def __str__(self) -> str:
        version = "no opset" if self.opset is None else f"opset {self.opset}"
        more = f" and {len(self.nodes) - _MOST_NAMED} more" if len(self.nodes) > _MOST_NAMED else ""
        nodes = f"node{'s' * (len(self.nodes) > 1)} {', '.join(map(node_name, self.nodes[:_MOST_NAMED]))}{more}"
        return f"{printable(self.operator)} ({version}), in the {nodes}"


def unsupported(proto: onnx.ModelProto) -> list[Unsupported]:
    opsets, found = opsets_of(proto), collections.defaultdict(list)
    for node in all_nodes(proto.graph):
        if schema_for(node, opsets) is None:
            found[domain_of(node), node.op_type].append(node)
    return [
        Unsupported(f"{domain}.{name}" if domain else name, opsets.get(domain), nodes)
        for (domain, name), nodes in found.items()
    ]


def require_supported(proto: onnx.ModelProto) -> None:
    lacking, version = unsupported(proto), opsets_of(proto).get("", NEWEST)
    if lacking:
        lines = [f"the model uses {len(lacking)} unsupported operator{'s' * (len(lacking) > 1)}", *map(str, lacking)]
        if not OLDEST <= version <= NEWEST:
            lines.append(f"opsets {OLDEST} to {NEWEST} are supported: convert it with `onnx.version_converter`")
        raise ModelError("\n  = ".join(lines))
