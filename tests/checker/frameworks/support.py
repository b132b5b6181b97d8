import linecache

from tests.checker.support import error_of


def refuted_at(function):
    """The source line that a function is refuted at."""
    error = error_of(function)
    return linecache.getline(error.file, error.line).strip()
