"""Checksums, shards, paths, forks, and the files of other libraries."""

import json
import os
import pickle
import subprocess
import sys
import zipfile

import google_crc32c
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dsl
from dsl._cli.main import main
from dsl.io import CheckpointError, load, save
from tests.io.models import contents
from tests.io.support import values, write_arrays

INDEX = "model.safetensors.index.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def reason(path):
    with pytest.raises(CheckpointError) as caught:
        dsl.io.open(path)
    return str(caught.value)


def test_the_checksums_are_those_that_the_manual_describes(path):
    arrays = {"digits": np.frombuffer(b"123456789", np.uint8), "large": values(3 << 20), "empty": values(0)}
    save(path, arrays)

    with safe_open(path, "numpy") as opened:
        metadata = opened.metadata()
    sums = json.loads(metadata["tensor-dsl"])["crc32c"]
    assert sums["digits"] == "e3069283"  # the check value of CRC-32C
    assert sums == {key: f"{google_crc32c.value(array.tobytes()):08x}" for key, array in arrays.items()}
    assert metadata["tensor-dsl.crc32c"] == f"{google_crc32c.value(metadata['tensor-dsl'].encode()):08x}"
    np.testing.assert_array_equal(dsl.io.open(path)["large"], arrays["large"])


def test_no_flipped_bit_changes_what_is_loaded(path):
    tree = {"w": values(2, 3), "n": values(2, dtype=np.int16), "step": 12}
    save(path, tree)
    data, refused = path.read_bytes(), 0

    for position in range(len(data)):
        for bit in (0, 1 + position % 7):
            path.write_bytes(data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :])
            try:
                assert contents(load(path, like=tree | {"step": 0})) == contents(tree)
            except (CheckpointError, dsl.TensorTypeError):
                refused += 1
    assert refused > 1.9 * len(data)


def test_a_damaged_tensor_is_named_and_the_others_can_be_read(path):
    save(path, {"a": values(2), "b": values(3 << 20)})
    with path.open("r+b") as stream:
        stream.seek(-5, os.SEEK_END)
        stream.write(b"\xff")

    with pytest.raises(CheckpointError, match="tensor `b`: the checksum does not match"):
        dsl.io.open(path)["b"]
    assert dsl.io.open(path)["a"].tolist() == [0, 1]
    assert main(["inspect", "--verify", str(path)]) == 1


def write_shards(folder, names, index=INDEX):
    for number, name in enumerate(names):
        save_file({f"w{number}": values(1, start=number)}, folder / name)
    if index:
        (folder / index).write_text(json.dumps({"weight_map": {f"w{n}": name for n, name in enumerate(names)}}))


NUMBERED = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.mark.parametrize(
    ("names", "index"),
    [
        (["model-00001-of-000002.safetensors", "model-00002-of-000002.safetensors"], INDEX),
        (["layers.safetensors", "outside.safetensors"], INDEX),
        (["a", "b"], "weights.safetensors.index.fp16.json"),
        (NUMBERED, None),
    ],
)
def test_any_shard_or_the_folder_opens_the_whole_and_none_opens_a_part(tmp_path, names, index):
    write_shards(tmp_path, names, index)

    for entry in (tmp_path, *(tmp_path / name for name in names)):
        assert {key: w.item() for key, w in dsl.io.open(entry).items()} == {"w0": 0, "w1": 1}
    for lost, kept in (names, names[::-1]):
        (tmp_path / lost).rename(tmp_path.parent / "aside")
        for entry in (tmp_path, tmp_path / kept):
            assert lost in reason(entry)
            assert "missing" in reason(entry)
        (tmp_path.parent / "aside").rename(tmp_path / lost)


def test_a_file_that_counts_epochs_is_no_shard(tmp_path):
    for epoch in (1, 3):
        save(tmp_path / f"epoch-{epoch}-of-3.safetensors", {"w": values(epoch)})

    assert dsl.io.open(tmp_path / "epoch-3-of-3.safetensors")["w"].shape == (3,)
    assert "holds 2 checkpoints" in reason(tmp_path)


def test_each_shard_keeps_its_encodings_and_static_fields(tmp_path):
    first, second = {"words": dsl.tensor(["hi"]), "step": 3}, {"z": dsl.tensor([1j], dsl.c128)}
    save(tmp_path / NUMBERED[0], first)
    save(tmp_path / NUMBERED[1], second)

    assert contents(load(tmp_path, like=first | second | {"step": 0})) == contents(first | second)
    save(tmp_path / NUMBERED[1], second | {"step": 4})
    assert "different checkpoints" in reason(tmp_path)


def test_a_saved_file_is_not_hidden_by_a_tensorflow_prefix(tmp_path):
    prefix = write_arrays(tmp_path, {"w": values(1)})
    save(prefix, {"w": values(1, start=5)})

    assert dsl.io.open(prefix)["w"].tolist() == [5]
    assert dsl.io.open(f"{prefix}.index")["w"].tolist() == [0]


def test_saving_onto_a_link_writes_its_target(tmp_path, path):
    save(target := tmp_path / "disk" / "big.safetensors", {"w": values(1)})
    path.symlink_to(target)

    save(path, {"w": values(2)})

    assert (path.is_symlink(), load_file(target)["w"].tolist()) == (True, [0, 1])


def test_a_read_only_file_is_not_replaced(path):
    save(path, {"w": values(1)})
    path.chmod(0o444)

    with pytest.raises(CheckpointError, match="read-only"):
        save(path, {"w": values(2)})
    assert load_file(path)["w"].shape == (1,)


@pytest.mark.parametrize("destination", [*NUMBERED, "link.safetensors"])
def test_a_conversion_does_not_replace_its_source(tmp_path, capsys, destination):
    write_shards(tmp_path, NUMBERED)
    (tmp_path / "link.safetensors").symlink_to(tmp_path / NUMBERED[1])

    assert main(["convert", str(tmp_path / INDEX), str(tmp_path / destination)]) == 2
    assert "part of the source" in capsys.readouterr().err
    assert [list(load_file(tmp_path / name)) for name in NUMBERED] == [["w0"], ["w1"]]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    save("~/a.safetensors", {"w": values(2)})

    assert main(["convert", "~/a.safetensors", "~/b.safetensors"]) == main(["inspect", "~/b.safetensors"]) == 0
    assert load("~/b.safetensors", like={"w": values(2)})["w"].tolist() == [0, 1]
    assert os.listdir(tmp_path) == ["home"]


def test_a_masked_array_is_refused(path):
    with pytest.raises(CheckpointError, match="mask would be lost"):
        save(path, {"w": np.ma.masked_less(values(2), 1)})


FORKED = """
import multiprocessing, sys, numpy as np, dsl.io
checkpoints = [dsl.io.open(path) for path in sys.argv[1:]]
checkpoints[1]._array("w0")  # starts the threads that a fork lacks
context = multiprocessing.get_context("fork")
together = context.Barrier(2)
def read(start):
    together.wait()
    return all((np.asarray(each[f"w{n}"]) == n).all() for each in checkpoints for n in [start, start + 2] * 5)
with context.Pool(2) as pool:
    assert pool.map(read, range(2), 1) == [True, True]
"""


def test_forks_read_a_checkpoint_that_their_parent_opened(tmp_path, path):
    arrays = {f"w{n}": np.full(1 << 20, n, np.float32) for n in range(4)}
    np.savez(tmp_path / "a.npz", **arrays)
    save(path, arrays)
    command = [sys.executable, "-c", FORKED, tmp_path / "a.npz", path, write_arrays(tmp_path, arrays)]

    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    assert done.returncode == 0, done.stderr


def archive(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as opened:
            for name in names:
                opened.writestr(name, "{}")

    return write


@pytest.mark.parametrize(
    ("name", "write", "word"),
    [
        ("model.keras", archive("metadata.json", "config.json", "model.weights.h5"), "Keras"),
        ("model.weights.h5", lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64)), "Keras"),
        ("model.pt", archive("model/data.pkl", "model/data/0"), "PyTorch"),
        ("model.bin", lambda path: path.write_bytes(pickle.dumps({}, 2)), "PyTorch"),
        ("one.npy", lambda path: np.save(path, values(2)), "a single `.npy` array"),
    ],
)
def test_another_librarys_file_is_called_what_it_is(tmp_path_factory, name, write, word):
    folder = tmp_path_factory.mktemp("foreign")
    write(folder / name)

    assert word in reason(folder / name)
    assert word in reason(folder)


def test_an_index_of_pytorchs_shards_is_named_and_does_not_hide_safetensors(tmp_path):
    archive("archive/data.pkl")(tmp_path / "pytorch_model-00001-of-00001.bin")
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {"w0": "pytorch_model-00001-of-00001.bin"}}))

    assert "PyTorch" in reason(index)
    write_shards(tmp_path, NUMBERED)
    assert list(dsl.io.open(tmp_path)) == ["w0", "w1"]
