"""Differences between neighbours."""

from jax import lax

from dsl._core.sizes import max_size, min_size
from dsl._ops.axes import resolve_axis
from dsl._ops.concatenation import concatenate
from dsl._ops.declare import operator
from dsl._ops.layout.arguments import read_sizes
from dsl._ops.layout.joining import require_agreement
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, N


@operator
def diff(
    x: Tensor[N], /, *, axis: Axis = -1, n: int = 1, prepend: Tensor[N] | None = None, append: Tensor[N] | None = None
) -> Tensor[N]:
    """Each element along `axis` less the one before it, `n` times over. `prepend` and `append` are joined on first.

    >>> dsl.diff(dsl.tensor([1, 4, 9, 16])).tolist()
    [3, 5, 7]
    """
    along = resolve_axis("diff", x, axis)
    (n,) = read_sizes("diff", "n", [n])
    parts = [part for part in (prepend, x, append) if part is not None]
    require_agreement("diff", parts, along)
    array = concatenate([part.array for part in parts], along)
    for _ in range(n):
        size = array.shape[along]
        later = lax.slice_in_dim(array, min_size(size, 1), size, axis=along)
        array = later - lax.slice_in_dim(array, 0, max_size(size - 1, 0), axis=along)
    return Tensor(array)
