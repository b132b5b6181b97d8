"""Matrix products."""

import re
import string

import dsl
from dsl._compat.fusions import guard_fusions
from dsl._core.sizes import surely_equal
from dsl._ops import Tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._lowerings.common import aligned, fitted, is_float, widened
from dsl.onnx._table import lowering, require

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"

guard_fusions()  # some lowerings compute without an operator of the core


@lowering("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim > 2 and b.ndim > 2:
        a, b = aligned(a, b)
    return dsl.matmul(a, b)


@lowering("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int, version: int
) -> Tensor:
    require(b.ndim == 2 and (a.ndim == 2 or version >= 29), "Gemm needs matrices", a, b)
    result = _scaled(dsl.matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b), alpha)
    if c is not None and beta != 0:
        term = _scaled(fitted("Gemm", "C", c, result), beta)
        result = result + term if result.dtype == term.dtype else widened(result) + widened(term)
    return result.astype(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return widened(x) * factor if is_float(x.dtype) or factor < 0 or not float(factor).is_integer() else x * int(factor)


@lowering("Det")
def determinant(x: Tensor) -> Tensor:
    return dsl.det(widened(x)).astype(x.dtype)


@lowering("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    text = equation.replace(" ", "")
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", text):
        raise ModelError(f"Einsum cannot read the equation {equation!r}")
    left, arrow, right = text.partition("->")
    if not arrow:
        right = "..." * ("..." in left) + "".join(sorted(c for c in string.ascii_letters if left.count(c) == 1))
    terms = left.split(",")
    require(len(terms) == len(tensors), f"Einsum needs {len(terms)} inputs for {equation!r}", *tensors)
    spare = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, tensors, strict=True)]
    fits = all(count >= 0 if "..." in term else count == 0 for term, count in zip(terms, spare, strict=True))
    require(fits, f"Einsum needs the ranks of {equation!r}", *tensors)
    inputs = [_labels(term, count) for term, count in zip(terms, spare, strict=True)]
    # The core's names are each one size, so an axis that ONNX would stretch from 1 is left out.
    axes = [list(zip(labels, x.shape, strict=True)) for labels, x in zip(inputs, tensors, strict=True)]
    sizes = {label: size for pairs in axes for label, size in pairs if not surely_equal(size, 1)}
    patterns = [
        " ".join("1" if label in sizes and size != sizes[label] and size == 1 else label for label, size in pairs)
        for pairs in axes
    ]
    return dsl.einsum(f"{', '.join(patterns)} -> {' '.join(_labels(right, max(spare)))}", *tensors)


def _labels(term: str, spare: int) -> list[str]:
    """The core's names for a term's axes. A bare letter could be taken for a dimension of the caller's signature."""
    before, dots, after = term.partition("...")
    between = [str(axis) for axis in range(spare if dots else 0, 0, -1)]
    return [f"axis_{label}" for label in (*before, *between, *after)]
