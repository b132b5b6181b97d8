"""A function under check, with what its cases share."""

import dataclasses
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from dsl._checker.plan.blanks import Blanks
from dsl._checker.reach import Reach
from dsl._checker.trace.blind_spots import Watch
from dsl._checker.trace.conversions import Conversions
from dsl._checker.trace.lemmas import Lemmas
from dsl._signatures.decorators import Decorators, decorators_of
from dsl._signatures.signature import Signature

_WITNESSES = 80
_EQUATIONS = 1000
_WORK_WITHOUT_PROOF = 1000


@dataclasses.dataclass
class Subject:
    signature: Signature
    reach: Reach
    is_thorough: bool = True
    """False if a call is waiting. Then only errors matter, and traces that the proof can do without are few."""
    lemmas: Lemmas = dataclasses.field(default_factory=Lemmas)
    conversions: Conversions = dataclasses.field(default_factory=Conversions)
    watch: Watch = dataclasses.field(default_factory=Watch)
    blanks: Blanks | None = None
    trusts: bool = True
    """Whether trusted functions are taken at their word, and conversions have stand-ins. An export must run both."""
    undo: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    """What to run after each trace, so that a real call finds its surroundings as they were."""
    answers: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """What the solver has said of parts of its graphs, and of its callees'."""
    has_typed_callees: bool = False
    witnesses: int = 0
    equations: int = 0
    traces: int = 0
    """How much has been traced so far."""
    explodes: bool | None = None
    """Whether its arrays grow exponentially with a size that it loops over. None until such a loop is met."""
    wants_only_proof: bool = False
    seeks_proof: bool = True
    """False once the case in hand, or an earlier one, is known to leave a gap."""

    @functools.cached_property
    def decorators(self) -> Decorators:
        described = self.signature.described
        return Decorators(described) if described else decorators_of(self.signature.function)

    @property
    def code(self) -> CodeType:
        code: CodeType = self.signature.body.__code__
        return code

    @property
    def has_witnesses_left(self) -> bool:
        return self.witnesses < _WITNESSES

    @property
    def effort_is_bounded(self) -> bool:
        """Existing code is often past proving, and there is much of it."""
        return self.is_thorough and not self.signature.uses_tensors

    @property
    def effort(self) -> float:
        """What has been traced, as a share of what a function in plain JAX gets once it cannot be proved."""
        work = self.equations + 30 * self.traces  # a trace costs about this many equations by itself
        return work / _WORK_WITHOUT_PROOF if self.effort_is_bounded else 0

    @property
    def can_trace_more(self) -> bool:
        return self.is_thorough or self.equations < _EQUATIONS
