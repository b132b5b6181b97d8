import gzip
import io
import json
import os
import threading

import jax
import numpy as np
import pytest

import dsl.io
from dsl.io import CheckpointError, LampReader, read_lamp
from tests.io.support import LAMP_CASES, Trickle, copy_of, expected, lamp_record, main_file, summary, values

STREAM = main_file("lamp/stream_mixed").read_bytes()
STREAM_TENSORS = expected("lamp/stream_mixed")["tensors"]


def summaries(tensors):
    return [summary(tensor) for tensor in tensors]


@pytest.mark.parametrize("case", LAMP_CASES)
def test_every_layout_gives_its_tensors_in_order(case):
    assert summaries(read_lamp(main_file(f"lamp/{case}"))) == expected(f"lamp/{case}")["tensors"]


@pytest.mark.parametrize(
    "wrap",
    [bytes, bytearray, memoryview, io.BytesIO, Trickle, lambda data: gzip.open(io.BytesIO(gzip.compress(data)))],  # noqa: SIM115
)
def test_the_stream_layout_comes_from_bytes_and_streams(wrap):
    assert summaries(read_lamp(wrap(STREAM))) == STREAM_TENSORS


def test_a_stream_is_read_from_its_position():
    stream = io.BytesIO(b"junk" + STREAM)
    stream.seek(4)

    assert summaries(read_lamp(stream)) == STREAM_TENSORS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_tensor_larger_than_any_buffer_comes_through_a_pipe(tmp_path):
    large, pipe = values(1_200_000, dtype=np.int64, start=2**40), tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=[lamp_record(large)], daemon=True)
    writer.start()

    (tensor,) = read_lamp(pipe)

    np.testing.assert_array_equal(np.asarray(tensor), large, strict=True)


def test_a_reader_takes_one_header_or_tensor_at_a_time_and_no_more():
    arrays = [values(2, 3), values(4, dtype=np.float64), values(dtype=np.int64), values(5)]
    stream = Trickle(b"".join(map(lamp_record, arrays)))
    reader = LampReader(stream)

    assert reader.read_header() == (np.float32, (2, 3))
    assert stream.position == len(lamp_record(arrays[0])) - arrays[0].nbytes
    assert reader.read_header() == (np.float64, (4,))  # skips the first tensor's data
    assert summary(reader.read_tensor()) == summary(arrays[1])
    assert summaries(reader) == summaries(arrays[2:])
    assert reader.read_header() is None
    assert reader.read_tensor() is None


def test_a_reader_that_failed_does_not_go_on_to_report_a_clean_end():
    reader = LampReader(lamp_record(values(3))[:-1])

    for read in (reader.read_tensor, reader.read_tensor, reader.read_header):
        with pytest.raises(CheckpointError, match="truncated: 11 of 12 bytes"):
            read()


def test_tensors_go_to_the_given_device():
    device = jax.devices()[-1]

    assert all(t.array.committed and t.array.devices() == {device} for t in read_lamp(STREAM, device))


def test_the_other_lists_of_a_training_state_are_reachable_by_name():
    path = main_file("lamp/packed_loop_state")

    for name, wanted in expected("lamp/packed_loop_state")["other_lists"].items():
        assert summaries(read_lamp(path, part=name)) == wanted
        assert summary(dsl.io.open(path)[f"{name}.1"]) == wanted[1]
    with pytest.raises(CheckpointError, match="no list `adam`; it holds `model`, `optimizer`"):
        read_lamp(path, part="adam")


def test_a_two_stage_state_gives_the_latest_stages_model(tmp_path):
    path = copy_of("lamp/packed_loop_state", tmp_path) / "state"
    simple, wanted = json.loads(path.read_text()), expected("lamp/packed_loop_state")
    best = simple["minValidationLossModel"][1]
    swa = {"model": best, "optimizer": simple["optimizer"], "averagedModels": simple["model"]}

    path.write_text(json.dumps({"type": "SimpleThenSWALoopState", "simple": simple}))
    assert summaries(read_lamp(path)) == wanted["tensors"]
    path.write_text(json.dumps({"type": "SimpleThenSWALoopState", "simple": simple, "swa": swa}))
    assert summaries(read_lamp(path)) == wanted["other_lists"]["minValidationLossModel"]
    assert summaries(read_lamp(path, part="swa.averagedModels")) == wanted["tensors"]


def test_a_lists_own_offset_is_added(tmp_path):
    folder = copy_of("lamp/packed_mlp", tmp_path)
    (folder / "model.data").write_bytes(b"\xff" * 4096 + (folder / "model.data").read_bytes())
    (folder / "model").write_text(json.dumps(json.loads((folder / "model").read_text()) | {"byteOffset": 4096}))

    assert summaries(read_lamp(folder / "model")) == expected("lamp/packed_mlp")["tensors"]


def test_an_empty_paged_list_is_an_empty_object(tmp_path):
    (tmp_path / "model").write_text("{}")
    (tmp_path / "model.data").touch()

    assert read_lamp(tmp_path / "model") == []


def test_a_descriptor_may_have_been_through_an_editor_that_writes_utf_8(tmp_path):
    path = copy_of("lamp/packed_mlp", tmp_path) / "model"
    path.write_text("\n" + json.dumps(json.loads(path.read_text()), indent=4), encoding="utf-8-sig", newline="\r\n")

    assert summaries(read_lamp(path)) == summaries(read_lamp(path.parent)) == expected("lamp/packed_mlp")["tensors"]
    path.write_text(path.read_text(encoding="utf-8-sig"), encoding="utf-16")
    with pytest.raises(CheckpointError, match="save it as UTF-8"):
        read_lamp(path)


def test_a_text_stream_is_refused_with_the_repair():
    with pytest.raises(TypeError, match="'rb'"):
        read_lamp(io.StringIO("LAMP__"))


def test_another_format_is_not_passed_off_as_a_list():
    with pytest.raises(CheckpointError, match=r"TensorFlow bundle; use `dsl\.io\.open`"):
        read_lamp(main_file("tf/aligned"))
