"""The parts of a template whose type is `dsl.like` another's, which is known only once the file has been matched."""

from collections.abc import Mapping
from typing import Any

import jax

from dsl._ops import Tensor
from dsl._signatures import likeness
from dsl.io._plan import PENDING, Plan, Slot
from dsl.io._types import TensorType
from typeclasses import ShapeError


def templates_for(plan: Plan, types: Mapping[Slot, TensorType]) -> dict[str, Any]:
    """An example of each such part that names only parts which are known. `types` has every slot's."""
    for slot in plan.slots:
        abstract = jax.ShapeDtypeStruct(types[slot].shape, types[slot].dtype)
        slot.value = Tensor(abstract) if slot.kind == "tensor" else abstract
    templates = {}
    for name, type_, names in plan.likes:
        roots = [source.partition(".")[0] for source in type_.sources]
        for missing in (root for root in roots if root not in names.entries):
            raise ShapeError(
                f"like names `{missing}`, which is not beside it in the template",
                f'name both in a record or a dict, as in `{{"{missing}": Model, "state": State}}`',
                code="checkpoint",
            )
        sources = {root: names.entries[root]() for root in roots}
        if not any(leaf is PENDING for leaf in jax.tree.leaves(sources)):
            templates[name] = likeness.expected(type_, sources.get, len(names.leading))
    if not templates:
        raise ShapeError(f"`{plan.likes[0][0]}` in the template is like itself", code="checkpoint")
    return templates
