import json
import os
import pickle
import random
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import dsl.io
from dsl.io import CheckpointError, read_lamp
from tests.io.support import (
    LAMP_CASES,
    LFS_POINTER,
    TF_CASES,
    Trickle,
    block,
    copy_of,
    entry,
    field,
    lamp_record,
    main_file,
    summary,
    table,
    values,
    varint,
    write_arrays,
    write_bundle,
)
from tests.io.test_open import write_shards


def read_all(path):
    """Every key, with its contents or the error that reading it gave."""
    found = {}
    with dsl.io.open(path) as checkpoint:
        for key in checkpoint:
            try:
                found[key] = summary(checkpoint._array(key))
            except CheckpointError as error:
                found[key] = error
    return found


def refused(path, cause):
    with pytest.raises(CheckpointError, match=cause) as caught, dsl.io.open(path) as checkpoint:
        dict(checkpoint)
    return caught.value


def damage(data, choose):
    position = choose.randrange(len(data))
    before, after = data[:position], data[position + 1 :]
    return choose.choice(
        [
            before + bytes([data[position] ^ 1 << choose.randrange(8)]) + after,
            before + bytes([data[position] ^ 1 << choose.randrange(8)]) + after,
            before,
            before + after,
            before + choose.randbytes(8) + after[7:],
            before + bytes(len(data) - position),
            data.replace(b"\n", b"\r\n"),
        ]
    )


def damaged_readings(path, files, rounds):
    choose = random.Random(path.name + str(len(files)))
    originals = {file: file.read_bytes() for file in sorted(files) if file.stat().st_size}
    for _ in range(rounds):
        file = choose.choice(list(originals))
        file.write_bytes(damage(originals[file], choose))
        try:
            yield read_all(path)
        except CheckpointError as error:
            yield error
        file.write_bytes(originals[file])


def assert_right_or_refused(path, files, rounds):
    right, refusals = read_all(path), 0
    for found in damaged_readings(path, files, rounds):
        if isinstance(found, CheckpointError):
            refusals += 1
            continue
        assert found.keys() == right.keys()
        for key, value in found.items():
            refusals += isinstance(value, CheckpointError)
            assert isinstance(value, CheckpointError) or value == right[key]
    assert refusals


@pytest.mark.parametrize("case", TF_CASES)
def test_a_damaged_bundle_gives_the_right_data_or_a_checkpoint_error(tmp_path, case):
    prefix = main_file(f"tf/{case}", copy_of(f"tf/{case}", tmp_path))

    assert_right_or_refused(prefix, list(prefix.parent.glob(f"{prefix.name}.*")), rounds=60)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_damaged_npz_gives_the_right_data_or_a_checkpoint_error(tmp_path, write):
    write(path := tmp_path / "a.npz", a=values(2, 3), b=values(4, dtype=np.int64), c=np.array([b"text"]))

    assert_right_or_refused(path, [path], rounds=500)


@pytest.mark.parametrize("case", [*LAMP_CASES, "safetensors"])
def test_damage_to_a_format_without_checksums_raises_nothing_but_checkpoint_errors(tmp_path, case):
    if case == "safetensors":
        write_shards(tmp_path)
        path = tmp_path / "model.safetensors.index.json"
    else:
        path = main_file(f"lamp/{case}", copy_of(f"lamp/{case}", tmp_path))

    readings = list(damaged_readings(path, list(path.parent.iterdir()), rounds=150))

    assert any(isinstance(found, CheckpointError) for found in readings)


@pytest.mark.parametrize("wrap", [bytes, Trickle])
def test_a_lamp_stream_cut_inside_a_record_is_never_a_shorter_list(wrap):
    first, second = lamp_record(values(2)), lamp_record(values(3, dtype=np.int64))

    for size in set(range(len(first + second))) - {len(first)}:
        with pytest.raises(CheckpointError, match="truncated" if size else "empty"):
            read_lamp(wrap((first + second)[:size]))


def test_a_flipped_bit_names_the_file_the_key_and_the_cause(tmp_path):
    prefix = write_arrays(tmp_path, {"first": values(2), "second": values(3)})
    shard = tmp_path / "model.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x41")

    error = refused(prefix, "the checksum does not match")

    assert (error.file, error.key) == (str(shard), "second")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_missing_shard_or_index_is_named(tmp_path):
    folder = copy_of("tf/multi_shard", tmp_path)
    (folder / "model.ckpt-100.data-00001-of-00003").unlink()
    refused(folder, r"data-00001-of-00003, tensor `.+`: the file is missing")

    (folder / "model.ckpt-100.index").unlink()
    for path in (folder, folder / "model.ckpt-100", folder / "model.ckpt-100.data-00000-of-00003"):
        refused(path, r"model\.ckpt-100\.index: the file is missing")


def test_a_missing_shard_of_safetensors_is_named(tmp_path):
    write_shards(tmp_path)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()

    refused(tmp_path, "00002-of-00002.safetensors, tensor `head`: the file is missing")


def test_files_mixed_from_two_checkpoints(tmp_path):
    folder = copy_of("tf/manager", tmp_path / "tf")
    shutil.copy(folder / "ckpt-9.data-00000-of-00001", folder / "ckpt-11.data-00000-of-00001")
    refused(folder, "from another checkpoint")

    folder = copy_of("lamp/packed_mlp", tmp_path / "lamp")
    shutil.copy(main_file("lamp/paged_mixed").with_suffix(".data"), folder)
    refused(folder, "from different checkpoints")

    write_shards(tmp_path)
    save_file({"other": values(2)}, tmp_path / "model-00002-of-00002.safetensors")
    refused(tmp_path, "`head`.*from different checkpoints")


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("tf/aligned", "model.index"),
        ("tf/aligned", "model.data-00000-of-00001"),
        ("tf/manager", "checkpoint"),
        ("lamp/packed_mlp", "model.data"),
        ("lamp/stream_mixed", "model.bin"),
    ],
)
def test_a_git_lfs_pointer_is_called_that(tmp_path, case, name):
    folder = copy_of(case, tmp_path)
    (folder / name).write_bytes(LFS_POINTER)

    assert refused(folder, "Git LFS pointer.*git lfs pull").file == str(folder / name)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("model.ckpt", table([block([(b"", b"\n\0")])]), "TensorFlow V1"),
        ("model.safetensors", LFS_POINTER, "Git LFS"),
        ("model.npz", LFS_POINTER, "Git LFS"),
        ("model.safetensors", b"", "empty"),
        ("model.safetensors", b"<!DOCTYPE html>", "web page"),
        ("model.safetensors", b"\xff" * 100, "truncated or damaged"),
        ("model.pt", pickle.dumps({}), "pickle"),
        ("model.h5", b"\x89HDF\r\n", "HDF5"),
        ("config.json", b'{"layers": 2}', "neither a lamp descriptor"),
        ("deep.json", b'{"tensors":' + b"[" * 100_000, "not valid JSON"),
        ("notes.txt", b"hello \x1b[2J", r"starts with b'hello \\x1b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_told_for_what_it_is(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)

    refused(tmp_path / name, cause)


def test_pickles_inside_archives_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", plain=values(2), objects=np.array([{}]))
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))

    assert read_all(tmp_path / "a.npz")["plain"] == summary(values(2))
    refused(tmp_path / "a.npz", "`objects`: its type, pickled objects")
    refused(tmp_path / "model.pt", "pickle.*export it as safetensors")


PIECE = b"\0w\0\1\1\1"
FOUR = values(4).tobytes()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({b"w": entry([2**38], size=2**40)}, "truncated"),
        ({b"w": entry([2**38], FOUR)}, r"16 bytes cannot hold f32\[274877906944\]"),
        ({b"w": entry([2**38], FOUR, dtype=7)}, "cannot hold string"),
        ({b"w": entry([0, 2**62, 2**62])}, "too large"),
        ({b"w": entry([-4], FOUR)}, "not a list of sizes"),
        ({b"w": entry([1] * 65, FOUR[:4])}, "65 axes"),
        ({b"w": entry([4], FOUR, offset=-8)}, "negative"),
        ({b"w": entry([4], FOUR, shard=3)}, "shard 3, but there are only 1"),
        ({b"w": entry([4], FOUR, dtype=99)}, "dtype 99"),
        ({b"w": b"\xff"}, "cannot be parsed"),
        ({b"w": entry([4], slices=[[(2, 4)]])}, "outside its shape"),
        ({b"w": entry([4], slices=[[(0, 4)]])}, r"slice \[0:4\] is not in the index"),
        ({b"w": entry([4], slices=[[(0, 4)]]), PIECE + b"\x80\x84": entry([4], FOUR, dtype=3)}, "another type"),
        ({b"w": entry([2**40], slices=[[(0, 4)]]), PIECE + b"\x80\x84": entry([4], FOUR)}, "do not cover"),
        (
            {
                b"w": entry([4], slices=[[(0, 2)], [(1, 2)]]),
                PIECE + b"\x80\x82": entry([2], FOUR[:8]),
                PIECE + b"\x81\x82": entry([2], FOUR[8:], offset=8),
            },
            "exactly once",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_index_with_good_checksums_is_still_not_believed(tmp_path, entries, cause):
    assert refused(write_bundle(tmp_path, entries, FOUR), cause).key == "w"


def test_a_bundle_of_a_later_version_is_refused(tmp_path):
    header = field(1, 1) + field(3, field(1, 3) + field(2, 2))

    refused(write_bundle(tmp_path, {}, header=header), "version 3 cannot be read")


def test_claimed_sizes_are_checked_before_anything_is_allocated(tmp_path):
    (tmp_path / "snappy.index").write_bytes(table([varint(2**31) + b"\0a"], compression=1))
    (tmp_path / "lamp").write_bytes(huge := lamp_record(values(2), shape=[2**48]))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**48,)})

    tracemalloc.start()
    try:
        refused(tmp_path / "snappy", "claims more bytes than it can hold")
        refused(tmp_path / "lamp", "truncated")
        refused(tmp_path / "a.npz", "cannot hold")
        with pytest.raises(CheckpointError, match="truncated"):
            read_lamp(Trickle(huge))
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def test_an_object_graph_with_cycles_and_countless_paths_is_listed_in_bounds(tmp_path):
    def child(number, name):
        return field(1, field(1, number) + field(2, name))

    nodes = [child(i + 1, b"a") + child(i + 1, b"b") + child(0, b"root") for i in range(60)]
    variable = field(2, field(1, b"VARIABLE_VALUE") + field(3, b"w"))
    graph = b"".join(field(1, node) for node in [*nodes, variable])
    dsl.io.save(tmp_path / "a.safetensors", {"_CHECKPOINTABLE_OBJECT_GRAPH": dsl.tensor(graph), "w": values(2)})

    checkpoint = dsl.io.open(tmp_path)

    assert 0 < len(checkpoint.paths) <= 16
    assert checkpoint["a/root/" + "/".join("ba" * 30)].shape == (2,)


@pytest.mark.parametrize("name", ["../outside", "sub/../../outside", "..\\outside", "{tmp}/outside", "C:outside"])
def test_a_path_inside_a_file_cannot_lead_outside_its_folder(tmp_path, name):
    name = name.format(tmp=tmp_path)
    folder = copy_of("lamp/packed_mlp", tmp_path)
    shutil.copy(folder / "model.data", tmp_path / "outside")
    (folder / "model").write_text(json.dumps(json.loads((folder / "model").read_text()) | {"location": name}))
    (folder / "index.json").write_text(json.dumps({"weight_map": {"w": name}}))

    refused(folder / "model", "leads outside its folder")
    refused(folder / "index.json", "leads outside its folder")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_place_of_a_shard_does_not_hang(tmp_path):
    prefix = write_arrays(tmp_path, {"w": values(2)})
    (shard := tmp_path / "model.data-00000-of-00001").unlink()
    os.mkfifo(shard)

    refused(prefix, "not a regular file")


def test_a_file_replaced_while_open_is_not_read_with_the_old_index(tmp_path):
    save_file({"w": values(2)}, tmp_path / "old.safetensors")
    save_file({"w": values(2, dtype=np.int32)}, tmp_path / "new.safetensors")
    checkpoint = dsl.io.open(tmp_path / "old.safetensors")

    (tmp_path / "new.safetensors").replace(tmp_path / "old.safetensors")

    with pytest.raises(CheckpointError, match="changed since it was opened"):
        checkpoint["w"]


def test_control_characters_in_a_name_are_escaped_in_errors(tmp_path):
    error = refused(write_bundle(tmp_path, {b"w\x1b[2J\n\xff\xe2\x80\xae": entry([9], FOUR)}, FOUR), "cannot hold")

    assert r"`w\x1b[2J\n\xff\u202e`" in str(error)
