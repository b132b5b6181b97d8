"""`independent=` and `causal=`: what a function promises of the positions along a dimension."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from dsl._core.sizes import describe
from dsl._signatures.shapes import SignatureError

Names: TypeAlias = str | Sequence[str]


class Promise(NamedTuple):
    kind: Literal["independent", "causal"]
    name: str

    def __str__(self) -> str:
        return f'{self.kind}="{self.name}"'

    def may_reach(self, source: Any, target: Any) -> Any:
        """Whether one position of the arguments may affect one of the result. For ints, arrays and solver terms."""
        return target >= source if self.kind == "causal" else target == source

    def covers(self, dimension: str) -> bool:
        """Whether a dimension is the promised one, or one axis of it if it is variadic."""
        return dimension == self.name or dimension.startswith(f"{self.name}[")

    def validate(self, function: str, names: Collection[str]) -> None:
        spelled = sorted(name.lstrip("*") for name in names)
        if self.name not in spelled:
            summary = f"{function} promises `{self}`, but its signature has no dimension `{self.name}`"
            raise SignatureError(summary, f"its dimensions are {', '.join(spelled) or 'none'}")


def read_promises(independent: Names, causal: Names) -> tuple[Promise, ...]:
    return tuple(dict.fromkeys((*_read("independent", independent), *_read("causal", causal))))


def _read(kind: Literal["independent", "causal"], names: Names) -> list[Promise]:
    listed = [names] if isinstance(names, str) else names
    if not (isinstance(listed, tuple | list) and all(isinstance(name, str) for name in listed)):
        example = "seq" if kind == "causal" else "batch"
        summary = f"`{kind}=` takes the name of a dimension, or a tuple of names, but got {describe(names)}"
        raise SignatureError(summary, f'write it as in `{kind}="{example}"`')
    return [Promise(kind, name.strip().lstrip("*")) for name in listed]
