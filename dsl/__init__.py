"""A typed functional tensor language, proved for all sizes and compiled by JAX."""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing


def _load_names() -> None:
    public = _importlib.import_module("dsl._public")
    globals().update({name: getattr(public, name) for name in ("__all__", *public.__all__)})


def _is_the_command() -> bool:
    """Whether this process was started as `dsl ...` or as `python -m dsl ...`."""
    program = _sys.argv[0] if _sys.argv else ""
    if program == "-m":  # as it is while Python looks for the module
        program = _sys.orig_argv[-len(_sys.argv)].removeprefix("-m")
    return _os.path.basename(program) in ("dsl", "dsl.exe")


# The command loads the names only if it needs them: it answers from its cache in less time than JAX takes to import.
if not _is_the_command():
    from dsl._public import *  # noqa: F403
    from dsl._public import __all__ as __all__

if _typing.TYPE_CHECKING:
    from dsl import io as io
    from dsl import nn as nn
    from dsl import onnx as onnx
else:

    def __getattr__(name):
        from dsl._core.spellings import no_attribute

        package = _importlib.import_module("dsl")
        if "dsl._public" not in _sys.modules:
            _load_names()
            return getattr(package, name)
        # Imported on first use, so that `import dsl` stays quick and ONNX stays optional.
        if name in ("io", "nn", "onnx"):
            return _importlib.import_module(f"dsl.{name}")
        raise no_attribute(package, "module 'dsl'", name, globals().get("__all__", ()))
