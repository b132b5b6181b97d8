import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import dsl
from dsl import nn

FILES = sorted(Path(nn.__file__).parent.glob("_[a-z]*.py"))


def functions():
    for file in FILES:
        module = importlib.import_module(f"dsl.nn.{file.stem}")
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef):
                yield getattr(module, node.name)
            elif isinstance(node, ast.ClassDef) and node.name in nn.__all__:  # a base is proved through these
                methods = (method.name for method in node.body if isinstance(method, ast.FunctionDef))
                yield from (getattr(getattr(module, node.name), name) for name in methods)


@pytest.mark.parametrize("function", list(functions()), ids=lambda function: function.__qualname__)
def test_every_function_is_proved_with_no_warning(function):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("proved", []), report
    for variable in set(re.findall(r"\[([TD])\]", inspect.getsource(function))):
        assert sorted(report.covers[variable]) == ["bf16", "f16", "f32", "f64"]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_only_the_public_api_is_used(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", None) == "dsl"}

    assert [name for name in modules if "._" in name and not name.startswith("dsl.nn.")] == []
    assert used <= set(dsl.__all__)
