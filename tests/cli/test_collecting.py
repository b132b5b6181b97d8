"""Every `def` with a shape and a body is in the report."""

import importlib.util
import sys

from dsl._cli.collecting import collect
from dsl._wrappers.checking import check_contract

SOURCE = '''
import dataclasses, functools, typing, jax
from jaxtyping import Array, Float

Matrix, Rows = Float[Array, "n d"], Float[Array, "n"]
TABLE = {}

class Foreign: ...

class Layer:
    def __init__(self, w: Matrix):
        self._w = w

    @property
    def w(self) -> Matrix:
        return self._w

    @w.setter
    def w(self, new: Matrix) -> None:
        self._w = new / new.sum(1)

    @functools.cached_property
    def __private(self) -> Matrix:
        return self._w

    @functools.singledispatchmethod
    def apply(self, x): ...

    @apply.register(jax.Array)
    def _(self, x: Matrix) -> Rows:
        return x.sum(0)

    @apply.register(list)
    def _(self, x: list[Matrix]) -> Rows:
        return x[0].sum(1)

    def abstract(self, x: Matrix) -> Rows:
        """A stub has nothing to check."""

@dataclasses.dataclass
class Cloud:
    points: Matrix
    norms: Rows = dataclasses.field(init=False)

    def __post_init__(self):
        self.norms = self.points.sum(0)

@jax.tree_util.Partial
def partial(x: Matrix) -> Rows:
    return x.sum(0)

@lambda function: TABLE.update(only=[function])
def registered(x: Matrix) -> Rows:
    return x.sum(1)

def twice(x: Matrix) -> Rows:
    return x.sum(0)

def twice(x: Matrix) -> Rows:
    return x.sum(1)

if False:
    def dead(x: Matrix) -> Rows:
        return x

def factory(scale):
    def free(x: Matrix, power: int = 2) -> Rows:
        return x.sum(0) ** power

    def bound(x: Matrix) -> Rows:
        return x.sum(1) * scale

    def unshaped(x: Array):
        return x

def foreign(x: Float[Foreign, "n"]):
    return x.sum()

def only_inside():
    y: Rows = jax.numpy.ones(3)
    return y

async def later(x: Matrix) -> Rows:
    return x

@typing.overload
def overloaded(x: Matrix) -> Rows: ...
@typing.overload
def overloaded(x: Rows) -> Rows: ...
def overloaded(x):
    return x
'''


def test_every_def_with_a_shape_is_checked_or_skipped_with_a_reason(tmp_path, monkeypatch):
    (file := tmp_path / "everything.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    monkeypatch.setitem(sys.modules, file.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)

    reports = [check_contract(contract) for contract in collect(module)]

    assert [f"{report.name} {report.verdict}" for report in reports] == [
        *("Layer.__init__ proved", "Layer.w proved", "Layer.w refuted", "Layer.__private proved"),
        *("Layer._ refuted", "Layer._ proved", "Cloud.__post_init__ refuted", "partial refuted", "registered proved"),
        *("twice skipped", "twice proved", "dead skipped", "free refuted", "bound skipped"),
        *("foreign skipped", "only_inside proved", "later skipped", "overloaded refuted"),
    ]
    assert all("def " in SOURCE.splitlines()[report.line - 1] for report in reports)
    assert all(report.reason for report in reports if report.verdict == "skipped")
