"""What to write for a name that NumPy, JAX or PyTorch has and the language spells another way."""

import difflib
import functools
import re
from collections.abc import Iterable
from types import FunctionType, ModuleType

_GROUPS = {
    "`dsl.tensor(data)`": "array asarray from_numpy from_dlpack",
    "`dsl.concat(tensors, axis)`": "concatenate cat hstack vstack append",
    "`dsl.cumulative_sum(x, axis)`": "cumsum",
    "`dsl.cumulative_prod(x, axis)`": "cumprod",
    "`x @ y`": "dot mm bmm",
    "`dsl.pow(x, y)`": "power",
    "`dsl.remainder(x, y)`": "mod",
    "`dsl.clip(x, low, high)`": "clamp",
    "`dsl.top_k(x, k)`": "topk",
    "`dsl.vector_norm(x)`": "norm",
    "`dsl.diagonal(x)` to read a diagonal, or `dsl.eye(n) * x` to make one": "diag",
    "`dsl.eye(n)`": "identity",
    "the operator on `dsl` itself, as in `dsl.exp(x)`": "lax",
    "`dsl.unique_values(x)`": "unique",
    "`dsl.special.gammaln(x)`": "lgamma",
    "`dsl.linalg.expm(x)`": "matrix_exp",
    "`dsl.permute_dims(x, axes)`, or `x.mT` for the last two axes": "transpose permute swapaxes",
    "`dsl.expand_dims(x, axis)` or `x[:, None]`": "unsqueeze newaxis",
    "`dsl.broadcast_to(x, shape)`": "expand expand_as",
    "`x.reshape(shape)`, where one size may be -1": "view flatten ravel",
    "`dsl.take_along_axis(x, indices, axis)`": "gather",
    "`dsl.where(mask, value, x)`": "masked_fill",
    "`dsl.stop_gradient(x)`": "detach",
    "`x.set(index, value)`, or `dsl.scatter(x, indices, updates, combine=...)`": "at",
    "`x.astype(dsl.f32)`": "to float half double long int cast",
    "`np.asarray(x)`": "numpy cpu",
    "`x.ndim`": "dim",
    "`x.size`": "numel",
    "`jax.block_until_ready(x)`": "block_until_ready",
    "`dsl.random.normal(key, shape)`": "randn",
    "`dsl.random.uniform(key, shape)`": "rand",
    "`dsl.jacobian(f)`": "jacfwd jacrev",
    "`dsl.checkpoint(f)`": "remat",
    "`math.pi`": "pi",
    "`math.inf`": "inf",
    "`math.nan`": "nan",
    "`dsl.bf16`": "bfloat16",
    "`dsl.bool_`": "bool",
    **{f"`dsl.a{name}(x)`": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "`dsl.atan2(y, x)`": "arctan2",
    **{f"`dsl.f{bits}`": f"float{bits}" for bits in (16, 32, 64)},
    **{f"`dsl.{kind[0]}{bits}`": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"`dsl.c{bits}`": f"complex{bits}" for bits in (64, 128)},
}
_SPELLINGS = {name: ours for ours, theirs in _GROUPS.items() for name in theirs.split()}
_KEYWORDS = {"dim": "axis axes", "dims": "axes axis", "axes": "axis", "axis": "axes", "keepdim": "keepdims"}
_UNEXPECTED = re.compile(r"(\S+)\(\) got an unexpected keyword argument '(\w+)'(?:\. Did you mean '\w+'\?)?")
"""From 3.13, Python adds a guess of its own, which ours replaces."""


def suggest_keyword(error: BaseException, candidates: Iterable[object]) -> None:
    """Add our spelling to Python's error for an unknown keyword, if the function is among the candidates."""
    match = _UNEXPECTED.fullmatch(str(error)) if type(error) is TypeError else None
    if match is None:
        return
    for value in candidates:
        function = value.func if type(value) is functools.partial else value
        if type(function) is FunctionType and function.__qualname__ == match[1]:
            code = function.__code__
            keywords = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
            ours = [name for name in _KEYWORDS.get(match[2], "").split() if name in keywords]
            for name in (ours or difflib.get_close_matches(match[2], keywords, 1, 0.8))[:1]:
                error.args = (f"{match[1]}() got an unexpected keyword argument {match[2]!r}; write `{name}=`",)
            return


def no_attribute(owner: object, subject: str, name: str, exported: Iterable[str]) -> AttributeError:
    """The error for a name that `dsl` or a tensor lacks. Libraries probe tensors for names, so that must be quick."""
    summary = f"{subject} has no attribute {name!r}"
    if name in _SPELLINGS:
        summary += f"; write {_SPELLINGS[name]}"
    elif not name.startswith("_") and name in exported:
        summary += f"; it is a function, `dsl.{name}(x, ...)`"
    elif isinstance(owner, ModuleType) and (part := _part_with(owner, name)):
        summary += f"; write `dsl.{part}.{name}`"
    elif isinstance(owner, ModuleType) and (close := difflib.get_close_matches(name, exported, 1, 0.8)):
        summary += f"; did you mean `dsl.{close[0]}`?"
    return AttributeError(summary, name=name, obj=owner)


def _part_with(package: ModuleType, name: str) -> str | None:
    parts = ("fft", "linalg", "special", "random")
    return next((part for part in parts if name in getattr(vars(package).get(part), "__all__", ())), None)
