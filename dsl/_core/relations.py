"""`like` and `chain`, which state a type by its relation to another value."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False)
class Like:
    sources: tuple[str, ...]
    through: Callable[..., Any] | None

    def __repr__(self) -> str:
        through = [f"through={getattr(self.through, '__name__', '...')}"] if self.through else []
        return f"like({', '.join((*map(repr, self.sources), *through))})"


def like(*names: str, through: Callable[..., Any] | None = None) -> Like:
    """In `Annotated[X, dsl.like("model")]`, the very type of another parameter or field, private sizes included.

    With `through`, it is the type of what that function returns for the named values, found by tracing it:
    `like("model", through=optimizer.init)`. A name may go on into fields, as in `"state.model"`.
    """
    if not names or not all(isinstance(n, str) and all(map(str.isidentifier, n.split("."))) for n in names):
        raise TypeError(f'dsl.like takes names of parameters or fields, as in `like("model")`, but got {names!r:.100}')
    if through is None and len(names) > 1:
        raise TypeError("dsl.like takes several names only as the arguments of `through=`")
    if through is not None and not callable(through):
        raise TypeError(f"`through` must be a function, such as `optimizer.init`, but it is a {type(through).__name__}")
    return Like(names, through)


@dataclasses.dataclass(frozen=True)
class Chain:
    start: str
    end: str
    first: str | None
    last: str | None


def chain(start: str, end: str, /, *, first: str | int | None = None, last: str | int | None = None) -> Chain:
    """In `Annotated[list[Linear], dsl.chain("d_in", "d_out")]`, say that each item's `d_out` is the next one's `d_in`.

    `first` is the first item's `d_in` and `last` the last item's `d_out`, in the names of the enclosing scope.
    """
    if not (isinstance(start, str) and isinstance(end, str)) or start == end:
        raise TypeError(f'dsl.chain takes two dimensions, as in `chain("d_in", "d_out")`, but got {start!r}, {end!r}')
    return Chain(start, end, *(None if size is None else str(size).strip() for size in (first, last)))
