"""`data` in all its forms."""

import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._runtime.samples import sample_count, samples
from tests.builders import Builder, cnn

A = np.arange(72, dtype=np.float32).reshape(12, 1, 2, 3)
B = np.arange(12, dtype=np.int32).reshape(12, 1)


def graph(count, shape=(1, 2, 3)):
    b = Builder()
    b.input("a", shape)
    if count == 2:
        b.input("b", (1,), "int32")
    return b.graph(*b.inputs)


def check(data, count=1):
    found = list(samples(graph(count), data))
    assert {len(sample) for sample in found} == {count}
    for column, expected in zip(zip(*found, strict=True), (A, B), strict=False):
        np.testing.assert_array_equal(np.stack(column), expected, strict=True)


def test_forms_in_memory():
    for data in (A, A[:, 0], A.astype(float), list(A), iter(A), A.tolist(), {"a": A}):
        check(data)
    check(zip(A, B, strict=True), 2)
    check({"b": B, "a": iter(A)}, 2)
    check(({"a": a, "b": b} for a, b in zip(A, B, strict=True)), 2)
    forms = A, {"a": A}, iter(A), (a for a in A), "a.npy"
    assert list(map(sample_count, forms)) == [12, 12, 12, None, None]


@pytest.mark.parametrize("layout", ["NCHW", "HWCN"])
def test_a_data_array_of_samples(layout):
    images = xr.DataArray(np.arange(384.0).reshape(2, 8, 8, 3), dims=list("NHWC"))
    found = [sample[0] for sample in samples(cnn()._graph, images.transpose(*layout))]
    np.testing.assert_array_equal(np.concatenate(found), images)


def test_a_generator_is_read_as_needed_and_may_reuse_its_buffer():
    def generate():
        buffer = np.empty((2, 3), np.float32)
        for sample in A:
            buffer[:] = sample
            yield buffer

    check(generate())
    source = iter(A)
    next(samples(graph(1), source))
    assert len(list(source)) == 11


def test_numpy_files(tmp_path):
    for array in (A, np.asfortranarray(A), A.astype(">f4"), A.astype(float)):
        np.save(tmp_path / "a.npy", array)
        check(tmp_path / "a.npy")
    path = tmp_path / "data.npz"
    for arrays in ({"b": B, "a": A}, {"input_0": A, "input_1": B, "output_0": B}):
        np.savez_compressed(path, **arrays)
        check(str(path), 2)
    np.savez(path, A, B)
    check(path, 2)
    np.savez(path, anything=A)
    check(path)


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_files_are_streamed(tmp_path, save):
    with (tmp_path / "data").open("wb") as file:
        save(file, np.zeros((200, 10_000), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in samples(graph(1, (1, 10_000)), tmp_path / "data"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200 and peak < 2e6


@pytest.mark.parametrize("is_raw", [False, True])
def test_hdf5(tmp_path, is_raw):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for number, sample in enumerate(zip(A, B, strict=True)):
            for at, array in enumerate(sample):
                file[f"value/{number}/{at}"] = array.ravel().view(np.uint8) if is_raw else array
        if is_raw:
            file["value"].attrs["rawData"] = "0"
    check(tmp_path / "data.h5", 2)


@pytest.mark.parametrize(("start", "gap", "end"), [("", " ", "\n"), ("\ufeff", "\t", " \r\n\r\n")])
def test_file_list(tmp_path, start, gap, end):
    for number, (a, b) in enumerate(zip(A, B, strict=True)):
        a.tofile(tmp_path / f"a {number}")
        b.tofile(tmp_path / f"b{number}")
    listing = tmp_path / "list.txt"
    listing.write_bytes((start + "".join(f"a {n}{end}" for n in range(12))).encode())
    check(listing)
    lines = (f'"a {n}"{gap}{tmp_path}/b{n}{end}' for n in range(12))
    listing.write_bytes((start + "".join(lines)).encode())
    check(listing, 2)


def test_directory(tmp_path):
    for number, (a, b) in enumerate(zip(A, B, strict=True)):
        (tmp_path / f"sample{number}.bin").write_bytes(a.tobytes() + b.tobytes())
    (tmp_path / ".DS_Store").write_bytes(b"clutter")
    check(tmp_path, 2)
    with pytest.raises(ValueError, match=r"sample 0: input 'a'.* 24 bytes.*sample0.bin has 28"):
        check(tmp_path)
    (folder := tmp_path / "arrays").mkdir()
    for number, a in enumerate(A):
        np.save(folder / f"{number}.npy", a)
    check(folder)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([A[0], A[1], A[2, :, :1]], ValueError, r"sample 2: input 'a' .*not \(1, 1, 3\)"),
        ([A[0], A[1].astype(np.uint8)], TypeError, "sample 1: input 'a' .*not uint8"),
        ([A[0], [A[1], A[2]]], ValueError, r"sample 1: .* takes 1 input \('a'\), but got 2"),
        ([], ValueError, "no samples"),
        (None, TypeError, "not NoneType"),
        (7, TypeError, "not int"),
        ("absent.npy", FileNotFoundError, "absent.npy"),
    ],
)
def test_wrong_data(data, error, message):
    with pytest.raises(error, match=message) as caught:
        list(samples(graph(1), data))
    assert isinstance(caught.value, tl.TensorlabError)


def test_wrong_files(tmp_path):
    def refused(name, message, count=1):
        with pytest.raises(tl.TensorlabError, match=message):
            list(samples(graph(count), tmp_path / name))

    refused("", "no samples")
    np.save(tmp_path / "a.npy", A)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-5])
    refused("cut.npy", "ends early")
    np.savez(tmp_path / "pair.npz", images=A, labels=B)
    refused("pair.npz", "no array for input 'a', only images, labels")
    np.savez(tmp_path / "uneven.npz", a=A, b=B[:3])
    refused("uneven.npz", "numbers of samples", 2)
    h5py.File(tmp_path / "other.h5", "w").close()
    refused("other.h5", "ONE's layout")
    (tmp_path / "list").write_text("\nnowhere.bin\n")
    refused("list", "line 2: there is no file 'nowhere.bin'")
    A.tofile(tmp_path / "raw.bin")
    refused("raw.bin", "not .npy, .npz, HDF5 or a text file")
    with pytest.raises(ValueError, match="fewer samples for 'b'"):
        list(samples(graph(2), {"a": A, "b": B[:3]}))


@pytest.mark.parametrize(
    ("model", "data", "hint"),
    [
        (graph(1), A[0, 0], r"pass \[sample\]"),
        (graph(1), (A, B), "only the inputs"),
        (graph(1), list(zip(A, B, strict=True)), "only the inputs"),
        (graph(1), lambda: A, "call it"),
        (graph(2), [A, B], r"zip\(\*data\)"),
        (graph(1, (4, 2, 3)), A[:, 0], "whole batch"),
        (graph(1, (5,)), A, r"not \(1, 2, 3\)$"),
    ],
)
def test_what_is_mistaken_for_data_gets_a_hint(model, data, hint):
    with pytest.raises(tl.TensorlabError, match=hint):
        list(samples(model, data))


def test_inputs_by_their_descriptions():
    m = tl.Model(graph(2))
    check(dict(zip(m.inputs, (A, B), strict=True)), 2)
