"""Saving, converting and pickling models, and handing them to workers."""

import errno
import pickle
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tensorlab as tl
from tensorlab._core.graph import Metadata
from tensorlab._core.storage import MemoryBlob
from tensorlab._formats import workers
from tensorlab._formats.constants import load
from tensorlab._formats.flatbuffer import writer
from tests.builders import Builder, cnn
from tests.upstream import bindings, constant_file, contents, file_of


@pytest.fixture
def path(tmp_path):
    cnn("circle").save(tmp_path / "net.circle")
    return tmp_path / "net.circle"


def test_buffers_are_aligned_and_the_size_is_known_beforehand(path):
    m, blob = tl.open(path), path.read_bytes()
    assert [blob.index(m[key].values.tobytes()) % 16 for key in m] == [0] * 7
    assert writer.saved_size(m._graph) == len(blob)


def test_buffers_move_behind_a_flatbuffer_that_would_be_too_large(path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FLATBUFFER_BYTES", 10_000)
    tl.open(path).save(large := path.with_name("large.circle"))
    buffers = bindings("circle")("Model").InitFromPackedBuf(large.read_bytes(), 0).buffers[1:]
    assert all(b.data is None and b.offset > 1 and b.offset % 16 == 0 for b in buffers)
    assert contents(large.read_bytes()) == contents(path.read_bytes())


def test_saving_over_the_open_file(path):
    m = tl.open(path)
    m.replace({"fc/bias": np.ones(10, np.float32)}).save(path)
    np.testing.assert_array_equal(tl.open(path)["fc/bias"], 1)
    np.testing.assert_array_equal(m["fc/bias"], cnn()["fc/bias"])


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), tl.FileError)],
)
def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch, failure, raised):
    def fail(batch):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(writer, "_read", fail)
    with pytest.raises(raised):
        cnn(seed=1).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"), [("net.onnx", ".circle or .tflite"), ("absent/net.circle", "no folder")]
)
def test_bad_destinations(tmp_path, name, message):
    with pytest.raises(tl.TensorlabError, match=message):
        cnn().save(tmp_path / name)


def test_converting_renumbers_what_the_dialects_disagree_on(tmp_path):
    tl.open(constant_file("circle", -1, [2], b"\x21")).save(tmp_path / "net.tflite")
    saved = contents((tmp_path / "net.tflite").read_bytes())
    assert (saved["version"], saved["subgraphs"][0]["tensors"][0]["type"]) == (3, 20)


def test_what_the_other_format_lacks_is_refused_by_name(tmp_path):
    b = Builder()
    norm = b.op("RMS_NORM", [b.input("x", (1, 4)), b.weight("gain", 4)], "y", (1, 4))
    with pytest.raises(tl.UnsupportedError, match=r"operator 0 \(RMS_NORM\)"):
        b.model(norm, format="circle").save(tmp_path / "net.tflite")
    with pytest.raises(tl.UnsupportedError, match="'w' is int2"):
        tl.open(constant_file("tflite", 19, [4], b"\x21")).save(tmp_path / "net.circle")
    assert not list(tmp_path.iterdir())


def test_replacing_one_user_of_a_shared_buffer(tmp_path):
    tensors = [{"name": name, "shape": [1], "buffer": 1} for name in "abc"]
    m = tl.open(file_of("circle", tensors, buffers=[np.float32(1).tobytes()]))
    m.replace({"a": np.float32([2])}).save(tmp_path / "net.circle")
    again = tl.open(tmp_path / "net.circle")
    assert [again[name].item() for name in "abc"] == [2, 1, 1]
    saved = contents((tmp_path / "net.circle").read_bytes())["subgraphs"][0]["tensors"]
    assert [tensor["buffer"] for tensor in saved] == [2, 1, 1]


def test_an_appended_archive_follows_the_model_in_front_of_it(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    tl.open(path).replace({"fc/weight": cnn()["fc/weight"].tl.quantize("int8")}).save(path)
    blob = path.read_bytes()
    assert zipfile.ZipFile(path).read("labels.txt") == b"cat\ndog\n"
    assert struct.unpack("<I", blob[-6:-2]) == (blob.rindex(b"PK\x01\x02"),)


def test_ones_operator_table_follows_moved_operators(path):
    origins = struct.pack("<7I", 2, 0, 1, 10, 3, 1, 13)
    graph = replace(cnn("circle")._graph, metadata=(Metadata("ONE_op_table", MemoryBlob(origins)),))
    subgraph = graph.subgraphs[0]
    numbered = tuple(replace(op, origin=at) for at, op in enumerate(subgraph.operators))
    tl.Model(graph.with_subgraph(0, replace(subgraph, operators=numbered))).save(path)
    tl.open(path).extract("flat", "logits").save(path)
    assert tl.open(path).metadata == {"ONE_op_table": {0: [13]}}


def test_models_pickle_without_their_weights(path):
    m = tl.open(path)
    for model, limit in (m, 600), (m.replace({"conv/bias": np.zeros(8, np.float32)}), 6000):
        pickled = pickle.dumps(model)
        assert len(pickled) < limit
        np.testing.assert_array_equal(pickle.loads(pickled)["fc/weight"], m["fc/weight"])


def test_a_model_without_a_file_ships_as_a_path():
    b = Builder()
    graph = b.graph(b.weight("w", 300, 300))
    with workers.ship(graph) as parcel:
        assert len(pickle.dumps(parcel)) < 600
        assert Path(parcel.path).stat().st_size < 5000
        elsewhere = workers._fetch(parcel)
        np.testing.assert_array_equal(load(elsewhere, (0, 0)).real(), load(graph, (0, 0)).real())
    assert not Path(parcel.path).parent.exists()


def test_pickles_outlive_saving_over_the_open_file(path):
    m = tl.open(path)
    edited, bias = m.replace({"fc/bias": np.zeros(10)}), m["conv/bias"]
    m.refill().save(path)
    for model in m, edited:
        assert pickle.loads(pickle.dumps(model))["fc/weight"].equals(cnn()["fc/weight"])
    assert len(pickled := pickle.dumps(bias)) < 4000
    assert pickle.loads(pickled).equals(cnn()["conv/bias"])
