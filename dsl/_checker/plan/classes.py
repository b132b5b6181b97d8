"""What the checker needs to know of a class in order to make an instance."""

import inspect
import typing
from typing import Any

from dsl._checker.case import InitFailed
from dsl._core.records import assemble

_STAND_INS = 6


def has_python_init(cls: Any) -> bool:
    """Whether someone wrote the class's `__init__`, as against a dataclass generating it."""
    init = inspect.unwrap(cls.__init__) if isinstance(cls, type) and not typing.is_typeddict(cls) else None  # type: ignore[misc]
    return inspect.isfunction(init) and init.__code__.co_filename != "<string>" and init.__name__ == "__init__"


def is_abstract(cls: Any) -> bool:
    return inspect.isabstract(cls) or bool(getattr(cls, "_is_protocol", False))


def stand_ins(cls: type, method: str) -> list[type]:
    """Concrete classes from an abstract one's package that leave a method as it is, the simplest to make first."""
    family = [cls]
    for member in family:
        subclasses: list[type] = type.__subclasses__(member)
        family += [sub for sub in subclasses if sub not in family]
    package = cls.__module__.partition(".")[0]
    near = (sub for sub in family if sub.__module__.partition(".")[0] == package and not is_abstract(sub))
    kept = inspect.getattr_static(cls, method, None)
    fitting = (sub for sub in near if inspect.getattr_static(sub, method, None) is kept)
    return sorted(fitting, key=_required_arguments)[:_STAND_INS]


def _required_arguments(cls: Any) -> int:
    parameters = inspect.signature(cls.__init__).parameters.values()
    return sum(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def check_fields(cls: type, fields: dict[str, Any]) -> None:
    """Let a dataclass or an Equinox module refuse fields that do not go together."""
    for name in ("__post_init__", "__check_init__"):
        try:
            if hasattr(cls, name):
                getattr(assemble(cls, fields), name)()
        except Exception as error:
            raise InitFailed(f"{cls.__name__}.{name} raised {type(error).__name__}: {error}") from error


def construct(cls: type, /, **arguments: Any) -> Any:
    try:
        return cls(**arguments)
    except Exception as error:
        raise InitFailed(f"{cls.__name__}.__init__ raised {type(error).__name__}: {error}") from error
