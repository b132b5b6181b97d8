"""Models that are sharded over several processes."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import dsl
from dsl.io import CheckpointError, _extents
from tests.io.support import values


def test_two_processes_train_save_are_killed_and_resume_on_another_mesh(tmp_path):
    worker = pytest.importorskip("tests.io.run_in_two_processes")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    # gRPC would send even a loopback connection to a proxy.
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    options = {"env": variables | {"JAX_PLATFORMS": "cpu"}, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, worker.__file__, address, rank, tmp_path], **options) for rank in "01"
    ]
    try:
        _, uninterrupted = worker.train(worker.untrained(), 4)
        output = processes[0].communicate(timeout=240)[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    assert processes[0].returncode == -signal.SIGKILL
    resumed = [json.loads(line) for line in output.splitlines() if not line.startswith("[Gloo]")]
    for path in (tmp_path / "run.safetensors", tmp_path / "steps"):
        resumed.append(worker.train(worker.resume(path, worker.on_mesh((4, 1), "data", None)), 2)[1])
    np.testing.assert_allclose(resumed, [uninterrupted[2:]] * 4, rtol=1e-5)


@pytest.mark.parametrize("longest_row", [4, 4000, 1 << 20])
def test_any_part_of_a_saved_tensor_is_read_and_verified(tmp_path, monkeypatch, longest_row):
    monkeypatch.setattr(_extents, "_LONGEST_ROW", longest_row)
    monkeypatch.setattr(_extents, "_LONGEST_RUN", 3 * longest_row)
    array, rng = values(5, 301, 257, dtype=np.int32), np.random.default_rng(0)
    dsl.io.save(path := tmp_path / "w.safetensors", {"w": array})

    for _ in range(10):
        starts = [int(rng.integers(size)) for size in array.shape]
        box = tuple(slice(start, min(size, start + 4)) for start, size in zip(starts, array.shape, strict=True))
        np.testing.assert_array_equal(dsl.io.open(path)._part("w", box), array[box], strict=True)

    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    np.testing.assert_array_equal(dsl.io.open(path)._part("w", np.s_[0:1, 0:2, 0:2]), array[:1, :2, :2])
    with pytest.raises(CheckpointError, match="checksum"):
        dsl.io.open(path)._part("w", np.s_[4:5, 300:301, 0:2])
