"""The example's promises are proved by its own tests. Here each is broken by one edit."""

import importlib.util
import sys
from pathlib import Path

import dsl
from examples import gpt2
from tests.checker.lint.harness import table

SOURCE = Path(gpt2.__file__).read_text(encoding="utf-8")
ATTENTION, CACHED = "dsl.attention(*dsl.unstack", "dsl.attention(queries"
NEXT_TOO = "mask=dsl.tril(dsl.ones((ids.shape[1],) * 2, dsl.bool_), k=1)"
OVER_BATCH = "return (x - x.mean(0, keepdims=True)) * self.weight + self.bias"
EDITS = {
    "no mask": ("__call__", ", causal=True", "", 'causal="seq"', ATTENTION),
    "mask shifted by one": ("__call__", "causal=True", NEXT_TOO, 'causal="seq"', ATTENTION),
    "no mask on the cache": ("read", ", mask=visible", "", 'causal="seq"', CACHED),
    "the cache's mask shifted by one": ("read", "<= places[:, None]", "<= places[:, None] + 1", 'causal="seq"', CACHED),
    "normalised over the batch": (
        "__call__",
        "return dsl.layer_norm(x, self.weight, self.bias, eps=self.eps)",
        OVER_BATCH,
        'independent="batch"',
        OVER_BATCH,
    ),
}


@table(("method", "old", "new", "promise", "blamed"), EDITS)
def test_a_broken_gpt2_is_refuted_at_the_right_line(tmp_path, monkeypatch, method, old, new, promise, blamed):
    assert SOURCE.count(old) == 1
    (file := tmp_path / "broken.py").write_text(SOURCE.replace(old, new), encoding="utf-8")
    spec = importlib.util.spec_from_file_location("broken", file)
    monkeypatch.setitem(sys.modules, "broken", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)

    report = dsl.check(getattr(module.GPT2, method))

    assert report.verdict == "refuted", report
    error = report.diagnostics[0]
    assert (error.code, promise in error.message) == ("leak", True)
    assert blamed in file.read_text(encoding="utf-8").splitlines()[error.line - 1]
