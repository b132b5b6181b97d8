"""`[tool.dsl]` in `pyproject.toml`."""

import dataclasses
import fnmatch
import tomllib
from pathlib import Path
from typing import Any

from dsl._checker.trace.deadline import Limit
from dsl._cli.errors import UsageError

_KEYS = ("targets", "exclude", "ignore", "timeout")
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
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8, which TOML requires; save it as that") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    table = tools.get("dsl", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"`tool.dsl` in {file} must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(f"[tool.dsl] in {file} has the key `{key}`; the keys are {', '.join(_KEYS)}")
        if key == "timeout":
            if type(value) not in (int, float) or not 0 < value <= MOST_SECONDS:
                raise UsageError(f"`timeout` under [tool.dsl] in {file} must be in seconds, above 0 and up to a day")
        elif not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise UsageError(f'`{key}` under [tool.dsl] in {file} must be a list of strings, as in {key} = ["..."]')
    values: dict[str, Any] = {key: value if key == "timeout" else tuple(value) for key, value in table.items()}
    return Settings(file.parent, **values)
