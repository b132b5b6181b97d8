"""A trace as one flat list of nodes, with every call, loop and branch opened up.

A node is an array, named for the primitive that makes it. A primitive with several results gets a node for each.
These names are the graph's own:

    argument, literal   have no inputs
    static_gather       a gather by ints and slices alone, which is how JAX slices at symbolic sizes
    carry               (initial, next): a loop's state at some turn; `next` is the only input that comes later
    scan_in, scan_out   (array): one row of what a scan reads, and the stack of the rows that it writes
    loop_out            (last, initial, *condition): a loop's final state
    branch_out          (selector, *results): the result of whichever branch ran
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

from dsl._checker.ir.sizing import Sizing
from dsl._compat.calls import Call
from dsl._sizes.arithmetic import is_symbolic
from dsl._sizes.expressions import Expr
from typeclasses._elements import dtype_name

Shape: TypeAlias = tuple[Expr, ...]
Through: TypeAlias = "Collection[str] | Callable[[Node], object]"
"""The nodes that a search goes through: by name, or by a test."""

REACH = 48
"""How many nodes a search visits. The limit keeps a rule that searches from every node linear."""
_KINDS = {"b": jnp.bool_, "u": jnp.unsignedinteger, "i": jnp.signedinteger, "f": jnp.floating, "c": jnp.complexfloating}


@dataclasses.dataclass(eq=False)
class Loop:
    length: Expr | None = None  # of a scan
    condition: "Node | None" = None  # of a `while`
    is_reversed: bool = False
    scanned: list["Node"] = dataclasses.field(default_factory=list)
    test: Collection["Node"] = ()  # the nodes that compute `condition`, which run once more than the body


class Branch(NamedTuple):
    selector: "Node"
    case: int


@dataclasses.dataclass(eq=False)
class Graph:
    sizing: Sizing
    home: str  # the file of the checked function
    nodes: list["Node"] = dataclasses.field(default_factory=list)
    results: list["Node"] = dataclasses.field(default_factory=list)
    labels: dict["Node", str] = dataclasses.field(default_factory=dict)  # the parameter of each argument
    facts: dict[object, Any] = dataclasses.field(default_factory=dict)  # what each analysis has found
    undecided: int = 0  # how many questions about it were too hard for the solver

    def show(self, *sizes: Expr) -> str:
        return " ".join(map(self.sizing.space.show, sizes))


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    graph: Graph
    name: str
    inputs: list["Node"]
    shape: Shape
    dtype: Any
    equations: tuple[Any, ...]  # JAX's equation, and then those that hold it
    scopes: tuple[Loop | Branch, ...]  # the loops and branches around it, outermost first
    output: int  # which of its primitive's results it is
    literal: Any
    users: list["Node"] = dataclasses.field(default_factory=list)
    is_data: bool = False  # it depends on an argument, other than through a random draw
    is_random: bool = False
    is_result: bool = False

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{self.graph.show(*self.shape)}]"

    @property
    def kind(self) -> str:
        """NumPy's letter for the kind of dtype, with "f" for bfloat16 too, and "" for keys and tokens."""
        return _kind(self.dtype)

    @functools.cached_property
    def params(self) -> Mapping[str, Any]:
        def convert(param: Any) -> Any:
            if type(param) is tuple:
                return tuple(map(convert, param))
            return self.graph.sizing.size(param) if is_symbolic(param) else param

        return {name: convert(param) for equation in self.equations[:1] for name, param in equation.params.items()}

    @functools.cached_property
    def call(self) -> Call:
        """Who made this node. Reading a traceback costs more than any rule, so ask last."""
        return Call(self.equations, self.graph.home)

    @property
    def conditions(self) -> list["Node"]:
        """What decides whether it runs: the selector of each branch around it, and the test of each `while`."""
        tests = (scope.selector if isinstance(scope, Branch) else scope.condition for scope in self.scopes)
        return [test for test in tests if test is not None]

    def shares_call(self, other: "Node") -> bool:
        """Whether both nodes come from one instruction of the user's."""
        return self.call.sites == other.call.sites

    def other(self, operand: "Node") -> "Node":
        """The other operand of a binary node."""
        return self.inputs[-1] if self.inputs[0] is operand else self.inputs[0]

    def before(self, names: Collection[str]) -> "Node":
        """This array as it was before a chain of these primitives."""
        node = self
        for _ in range(REACH):
            if node.name not in names:
                break
            node = node.inputs[0]
        return node

    def upstream(self, through: Through) -> list["Node"]:
        """This node and those that it is made from, nearest first."""
        found = [self]
        for node in found:
            if len(found) < REACH and (through(node) if callable(through) else node.name in through):
                found += [x for x in dict.fromkeys(node.inputs[:REACH]) if x not in found]
        return found

    def downstream(self, through: Through) -> Iterator[tuple["Node", "Node"]]:
        """Each user of this node and of what is made from it, with the operand that it takes."""
        found = [self]
        for node in found:
            for user in node.users[:REACH]:
                yield user, node
                is_open = len(found) < REACH and user not in found
                if is_open and (through(user) if callable(through) else user.name in through):
                    found.append(user)

    def feeds(self, names: Collection[str], through: Through = ()) -> bool:
        return any(user.name in names for user, _ in self.downstream(through))


def dependents(starts: Iterable[Node], barriers: Collection[str] = ()) -> set[Node]:
    """These nodes, and all that depend on them other than through the primitives in `barriers`."""
    found = set(pending := list(starts))
    for node in pending:
        fresh = [user for user in node.users if user not in found and user.name not in barriers]
        found.update(fresh)
        pending += fresh
    return found


def arguments_of(node: Node) -> list[Node]:
    """Those that it depends on, other than through a random draw."""
    found = set(pending := [node])
    for each in pending:
        pending += (fresh := [x for x in dict.fromkeys(each.inputs) if x not in found and x.is_data])
        found.update(fresh)
    return [x for x in pending if x.name == "argument"]


@functools.cache
def _kind(dtype: Any) -> str:
    return next((k for k, kind in _KINDS.items() if isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, kind)), "")
