"""Seconds from a save of `examples/gpt2.py` in an editor to its diagnostics, against `dsl check` on the same file.

Run it from the repository's root, as `python -m benchmarks.editor`. Each figure is the median of its rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.cli.editor import Editor

ROUNDS = 3
NAME = "gpt2.py"
MISTAKES = {
    "Linear.__call__": ("x @ self.weight +", "x @ self.weight.T +"),
    "GPT2.extend": ("x[:, -1], self.tokens", "x[-1], self.tokens"),
}


def seconds_until_published(editor, source, is_awaited):
    """Until the awaited diagnostics are shown, and until the whole file has been checked again."""
    editor.history.clear()
    start = time.perf_counter()
    editor.save(NAME, source, wait=False)
    editor.until(lambda: any(map(is_awaited, editor.published(NAME))))
    shown = time.perf_counter() - start
    editor.settled(NAME)
    return shown, time.perf_counter() - start


def seconds_of_command(folder):
    start = time.perf_counter()
    command = [sys.executable, "-m", "dsl", "check", NAME, "--no-cache"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - start


def main(folder):
    source = (Path(__file__).parents[1] / "examples" / NAME).read_text()
    editor = Editor(folder)
    assert editor.open(NAME, source) == []
    print(f"{'mistake in':16} {'error shown':>12} {'errors gone':>12} {'whole file':>12} {'dsl check':>12}")
    for name, (right, wrong) in MISTAKES.items():
        assert right in source
        rounds = []
        for _ in range(ROUNDS):
            shown, _ = seconds_until_published(editor, source.replace(right, wrong), bool)
            gone, whole = seconds_until_published(editor, source, lambda diagnostics: not diagnostics)
            rounds.append((shown, gone, whole, seconds_of_command(folder)))
        print(f"{name:16}", *(f"{statistics.median(column):10.2f} s" for column in zip(*rounds, strict=True)))
    editor.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
