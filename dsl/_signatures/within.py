"""`dsl.within`: the values that an array of integers may hold."""

import dataclasses
from collections.abc import Callable

from dsl._signatures.shapes import SignatureError, parse_size
from dsl._sizes.expressions import Expr, show


@dataclasses.dataclass(frozen=True)
class Within:
    low: Expr
    end: Expr
    also: int | None = None

    def resolved(self, resolve: Callable[[Expr], Expr]) -> "Within":
        return Within(resolve(self.low), resolve(self.end), self.also)

    def __repr__(self) -> str:
        bounds = [repr(show(bound)) for bound in (self.low, self.end)[self.low == 0 :]]
        return f"within({', '.join(bounds)}{'' if self.also is None else f', also={self.also}'})".replace("'", '"')


def within(first: str | int, end: str | int | None = None, /, *, also: int | None = None) -> Within:
    """For `Annotated`: each element of an array of integers is in a range, given as to Python's `range`.

    `within("vocab")` is `0 <= i < vocab`, `within("1", "n+1")` is `1 <= i < n+1`, and `also=-100` admits one more
    value. A proof assumes it of parameters and fields, and proves it of results and of the arguments of typed
    callees. A call checks the values, and raises `IndexError`.
    """
    if also is not None and type(also) is not int:
        raise SignatureError(f"within needs one int for `also`, but got {also!r}")
    low, last = (0, first) if end is None else (first, end)
    return Within(_bound(low), _bound(last), also)


def _bound(bound: object) -> Expr:
    if type(bound) is int:
        return bound
    if not isinstance(bound, str):
        raise SignatureError(f'within needs an int or a size such as "n+1" for each bound, but got {bound!r}')
    return parse_size(bound, "within")
