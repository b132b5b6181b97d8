"""What a check read from the machine, and whether that is still so."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from importlib.machinery import all_suffixes

Inputs = dict[str, str]
"""A value for each `KIND:SUBJECT`. The kinds are `file`, `folder`, `exists`, `size`, `link`, `variable`,
`environment` (all of it), `module` (a path without its suffix) and `import` (a top-level name). Any other is never
confirmed."""

Search = tuple[str, ...]
"""The folders in which a top-level name is looked for."""

_MOST_BYTES_HASHED = 2**24
_ABSENT = ""
_MADE_BY_A_RUN = (".dsl_cache", ".pytest_cache", "__pycache__")
_CHANGING_EACH_RUN = frozenset({"_", "OLDPWD", "SHLVL", "PYTEST_CURRENT_TEST"})


def digest(data: bytes | str) -> str:
    return hashlib.sha256(data.encode(errors="surrogatepass") if isinstance(data, str) else data).hexdigest()[:32]


def files_among(inputs: Inputs) -> list[str]:
    return [key.removeprefix("file:") for key in inputs if key.startswith("file:")]


class View:
    """The machine as it is now. Each thing is read once."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._values: dict[tuple[str, Search], str | None] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}

    def confirms(self, inputs: Inputs, search: Search) -> bool:
        return all(self.value(key, search) == value for key, value in inputs.items())

    def value(self, key: str, search: Search) -> str | None:
        question = key, search if key.startswith("import:") else ()
        if question not in self._values:
            self._values[question] = self._read(*question)
        return self._values[question]

    def _read(self, key: str, search: Search) -> str | None:
        kind, _, subject = key.partition(":")
        match kind:
            case "file":
                return _contents(subject)
            case "exists":
                return _kind_of(subject)
            case "size":
                return _asked(lambda: os.stat(subject).st_size)
            case "link":
                return _asked(lambda: os.readlink(subject))
            case "folder":
                names = (name for names in self._listing(subject).values() for name in names)
                return digest("/".join(name for name in names if name not in _MADE_BY_A_RUN))
            case "variable":  # it may be a secret
                return digest(self._environment[subject]) if subject in self._environment else _ABSENT
            case "environment":
                return digest(repr(sorted(it for it in self._environment.items() if it[0] not in _CHANGING_EACH_RUN)))
            case "module":
                return self._source(os.path.basename(subject), (os.path.dirname(subject),))
            case "import":
                return self._source(subject, search)
        return None

    def _source(self, name: str, search: Search) -> str:
        """Where Python would find a module: the first files of that name, or else the parts of a namespace package."""
        parts = []
        for folder in search:
            if entries := self._listing(folder).get(name):
                path = os.path.join(folder, name)
                files = [os.path.join(folder, entry) for entry in entries if entry[len(name) :] in all_suffixes()]
                files += [init] if _kind_of(init := os.path.join(path, "__init__.py")) else []
                if files:
                    return os.pathsep.join(files)
                parts += [path] if _kind_of(path) == "folder" else []
        return os.pathsep.join(parts)

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """The names in a folder, by what precedes their first dot."""
        if folder not in self._listings:
            listing: dict[str, list[str]] = {}
            for name in names_in(folder):
                listing.setdefault(name.partition(".")[0], []).append(name)
            self._listings[folder] = listing
        return self._listings[folder]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _asked(ask: Callable[[], object]) -> str:
    try:
        return str(ask())
    except (OSError, ValueError):
        return _ABSENT


def _kind_of(path: str) -> str:
    try:
        return "folder" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except (OSError, ValueError):
        return _ABSENT


def _contents(file: str) -> str:
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            return "no regular file"
        if status.st_size > _MOST_BYTES_HASHED:  # such as weights
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        with open(file, "rb") as reader:
            return digest(reader.read())
    except (OSError, ValueError):
        return _ABSENT
