"""`[tool.dsl]` in `pyproject.toml`."""

import dataclasses
import difflib
import fnmatch
import tomllib
from pathlib import Path
from typing import Any

from dsl._checker.report.codes import CODES
from dsl._checker.trace.deadline import Limit
from dsl._cli.errors import UsageError

_KEYS = ("targets", "exclude", "ignore", "timeout", "baseline")
_TABLES_MISSPELT = ("tool.tensor-dsl", "tool.tensor_dsl", "tool.DSL", "tools.dsl", "dsl")
MOST_SECONDS = 86_400


@dataclasses.dataclass(frozen=True)
class Settings:
    root: Path
    targets: tuple[str, ...] = ()
    """Files, folders or modules to check when the command names none."""
    exclude: tuple[str, ...] = ()
    """Glob patterns for what to pass over in folders."""
    ignore: tuple[str, ...] = ()
    """Diagnostic codes."""
    timeout: float = Limit().seconds
    """Seconds for one trace."""
    baseline: str | None = None
    """The file of accepted faults, if it is not `dsl-baseline.json`."""

    @property
    def baseline_file(self) -> Path:
        return self.root / (self.baseline or "dsl-baseline.json")

    def excludes(self, path: Path) -> bool:
        """A pattern matches a path from the root or any folder above it; with no slash, it matches a name too."""
        relative = path.relative_to(self.root) if path.is_relative_to(self.root) else Path(path.name)
        above = [folder.as_posix() for folder in (relative, *relative.parents[:-1])]
        texts = [*relative.parts, *above, *(f"/{text}" for text in above)]
        patterns = [Path(pattern.replace("\\", "/")).as_posix() for pattern in self.exclude if pattern]
        patterns += [pattern.removeprefix("**/") for pattern in patterns]
        return any(fnmatch.filter(texts, pattern) for pattern in patterns)


def read_settings(start: Path) -> Settings:
    """The settings in the nearest `pyproject.toml` at or above a folder."""
    file = next((f for folder in (start, *start.parents) if (f := folder / "pyproject.toml").is_file()), None)
    if file is None:
        return Settings(start)
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8, which TOML requires; save it as that") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    table = _look_up(document, "tool.dsl")
    if table is None:
        for name in _TABLES_MISSPELT:
            if isinstance(other := _look_up(document, name), dict) and other.keys() & _KEYS:
                raise UsageError(f"{file} has settings under [{name}]; write [tool.dsl]")
        return Settings(file.parent)
    if not isinstance(table, dict):
        raise UsageError(f"`tool.dsl` in {file} must be a table")
    return Settings(file.parent, **{key: _checked(key, value, file) for key, value in table.items()})


def _look_up(value: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _checked(key: str, value: Any, file: Path) -> Any:
    setting = f"`{key}` under [tool.dsl] in {file}"
    if key not in _KEYS:
        near = "".join(f"; did you mean `{name}`?" for name in difflib.get_close_matches(key, _KEYS, 1))
        raise UsageError(f"[tool.dsl] in {file} has the key `{key}`; the keys are {', '.join(_KEYS)}{near}")
    if key == "timeout":
        if type(value) not in (int, float) or not 0 < value <= MOST_SECONDS:
            raise UsageError(f"{setting} must be in seconds, above 0 and up to a day")
        return float(value)
    if key == "baseline":
        if not isinstance(value, str) or not value:
            raise UsageError(f'{setting} must be a path, as in baseline = "dsl-baseline.json"')
        return value
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise UsageError(f'{setting} must be a list of strings, as in {key} = ["..."]')
    for code in (code for code in value if key == "ignore" and code not in CODES):
        # A program may give its errors codes of its own, so only one that is close to ours is surely a slip.
        for meant in difflib.get_close_matches(code, CODES, 1, 0.8):
            raise UsageError(f"{setting} has `{code}`, which is no diagnostic's code; did you mean `{meant}`?")
    return tuple(value)
