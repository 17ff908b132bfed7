"""Whatever the tensor and the format, the real values come back."""

import gzip
import io
import tempfile
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._core.data import BoxValues, TensorData
from tensorlab._core.dtypes import FLOAT32, dtype_of
from tensorlab._core.storage import box_shape
from tensorlab._formats.dumps.catalog import FORMATS
from tensorlab._formats.dumps.read.reader import read_many, read_tensor
from tensorlab._formats.dumps.write.writer import header_preview, write_many
from tensorlab._formats.dumps.write.writer import write_tensor as write

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
Q = tl.Quantization
SCALES = [0.1, 0.25, 3e-5]


def codes(dtype, shape, dims, quantization=None):
    dtype = dtype_of(dtype)
    low, high = dtype.limits
    values = np.random.default_rng(0).integers(low, high, shape, dtype.numpy, endpoint=True)
    values = np.array(values)
    if values.size > 1:
        values.flat[:2] = low, high
    return TensorData.of(values, "a/b", dims=dims, dtype=dtype, quantization=quantization)


def floats(values, dtype="float32", quantization=None):
    dtype = dtype_of(dtype)
    return TensorData.of(np.array(values), "a/b", dtype=dtype, quantization=quantization)


TABLE = np.arange(1, 7).reshape(3, 2) / 64
TENSORS = {
    "filter": codes("int8", (3, 2, 4, 5), "OHWI", Q(SCALES, axis=0)),
    "depthwise": codes("uint8", (1, 2, 4, 3), "IHWO", Q(SCALES, zero_point=[0, 9, 255], axis=3)),
    "image": codes("int8", (1, 2, 4, 3), "NHWC", Q(0.3, zero_point=-128)),
    "bias": codes("int32", (3,), "O", Q(SCALES, axis=0)),
    "wide bias": codes("int64", (3,), None, Q(1e-9)),
    "scalar": codes("uint8", (), None, Q(0.7, zero_point=3)),
    "int16 with zero point": codes("int16", (3, 5), "OI", Q(0.1, zero_point=7)),
    "int4": codes("int4", (3, 5), None, Q(SCALES, axis=0)),
    "uint3": codes("uint3", (3, 5), "OI", Q(SCALES, zero_point=[1, 2, 7], axis=0)),
    "uint12": codes("uint12", (3, 5), "OI", Q(0.5, zero_point=2000)),
    "blocks": codes("int4", (3, 50), "OI", Q(TABLE, block_shape=(1, 32))),
    "q4_1": codes("ggml_q4_1", (3, 64), "OI", Q(TABLE, block_shape=(1, 32), offset=-TABLE)),
    "binary": codes("bin", (3, 9), "OI", Q(2.0, offset=-1.0)),
    "rank 5": codes("int8", (2, 2, 1, 4, 3), "NDHWC", Q(SCALES, axis=4)),
    "empty": codes("int8", (3, 0), "OI", Q(SCALES, axis=0)),
    "uint64": codes("uint64", (4,), None),
    "bool": floats([[True, False]], "bool"),
    "special": floats([np.nan, np.inf, -np.inf, -0.0, 1e-45, 3.4028235e38, 7.038531e-26, 0.1]),
    "denormal": floats([1e-45, 3e-44]),
    "float64": floats([0.1, 1 / 3, 1e-310], "float64"),
    "float16": floats([0.1, 65504, 6e-8], "float16"),
    "bfloat16": floats([1.0078125, -(2.0**100)], "bfloat16"),
    "scaled float8": floats([[1.5, -448], [0, 2], [3, 4]], "float8_e4m3fn", Q(SCALES, axis=0)),
    "scaled float32": floats([[1.1, 2.2, 3.3]], "float32", Q(SCALES, axis=1)),
}
NO_QPARAM = {"blocks", "q4_1", "binary"} | {
    name for name, t in TENSORS.items() if t.quantization is None or t.dtype.kind == "float"
}
CASES = [(t, f) for t in TENSORS for f in FORMATS if f != "qparam" or t not in NO_QPARAM]


@pytest.mark.parametrize(("name", "format"), CASES)
def test_real_values_come_back_in_the_order_that_was_reported(name, format):
    data, stream = TENSORS[name], io.BytesIO()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        report = write(data, stream, format)
    back = read_tensor(stream.getvalue(), description=report.description)
    order = [data.dims.index(dim) for dim in report.dims if dim in data.dims]
    assert back.shape == report.shape
    np.testing.assert_array_equal(back.real(), data.real().transpose(order).reshape(back.shape))
    converted = back.dtype != data.dtype or (back.quantization is None) != (not data.quantization)
    assert bool(said) == converted
    assert bool(report.remarks) == (converted or report.dims != data.dims)
    assert header_preview(data, format)


@pytest.mark.parametrize("format", FORMATS)
def test_a_dump_of_many_restores_keys_order_dims_and_notes(format, tmp_path):
    names = [name for name, f in CASES if f == format]
    tensors = [replace(TENSORS[name], name=name, notes={"kernels": "reference"}) for name in names]
    items = [((1, 99 - at), data) for at, data in enumerate(tensors)]
    write_many(items, tmp_path / "out", format)
    found = read_many(tmp_path / "out")
    assert [key for key, _ in found] == [key for key, _ in items]
    for (_, back), data in zip(found, tensors, strict=True):
        assert (back.name, back.dims, back.notes) == (data.name, data.dims, data.notes)
        np.testing.assert_array_equal(back.real(), data.real())
        if back.quantization:
            assert back.quantization.granularity == data.quantization.granularity


@pytest.mark.parametrize("name", sorted(NO_QPARAM))
def test_q_implant_refuses_what_it_cannot_hold(name, tmp_path):
    with pytest.raises(tl.UnsupportedError, match="q-implant"):
        write(TENSORS[name], tmp_path / "out", "qparam")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["npz", "npy", "bin"])
def test_strings_and_complex_numbers(format, tmp_path):
    for array in (np.array([b"", "é".encode(), b"a\0b"], object), np.array([1 + 2j], "c8")):
        write(TensorData.of(array), tmp_path / "x", format)
        assert read_tensor(tmp_path / "x").stored().tolist() == array.tolist()
        with pytest.raises(tl.UnsupportedError, match="IEB cannot hold"):
            write(TensorData.of(array), tmp_path / "x.ieb")


class Ones(BoxValues):
    def compute(self, box):
        return np.ones(box_shape(box), np.float32)


@pytest.mark.parametrize("suffix", ["ieb", "npz", "npy", "bin", "h5"])
def test_large_tensors_are_never_whole_in_memory(suffix, tmp_path, monkeypatch):
    import h5py  # noqa: F401  (its import is not the dump's memory)

    monkeypatch.setattr("tensorlab._compute.threads.thread_count", lambda: 1)
    shape = (3000, 3000)
    data = TensorData("ones", FLOAT32, shape, ("O", "I"), Ones(shape, FLOAT32))
    tracemalloc.start()
    try:
        write(data, tmp_path / f"x.{suffix}")
        assert tl.read_dump(tmp_path / f"x.{suffix}")[-1].sum() == 3000
        assert tracemalloc.get_traced_memory()[1] < data.count * 4 / 3
    finally:
        tracemalloc.stop()


def test_streams_that_only_look_like_files(tmp_path):
    w = tl.sample()["logits/bias"]
    with gzip.open(tmp_path / "w.gz", "wb") as out:
        w.tl.dump(out, format="npz")
    with gzip.open(tmp_path / "w.gz") as packed, tempfile.NamedTemporaryFile("w+") as text:
        w.tl.dump(text)
        np.testing.assert_array_equal([tl.read_dump(packed), tl.read_dump(text)], [w, w])


def test_text_is_dumped_as_utf8_and_other_objects_are_refused():
    xr.DataArray(["a", "é"]).tl.dump(stream := io.BytesIO(), format="npz")
    assert tl.read_dump(stream).values.tolist() == [b"a", "é".encode()]
    with pytest.raises(tl.ArgumentTypeError, match="Python object"):
        xr.DataArray(np.array([1, 2], object)).tl.dump(stream, format="npz")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"dtype": np.dtype(">i2"), "shape": 4}, "little-endian"),
        ({"scale": 0.5}, "belongs inside 'quantization'"),
        ({"quantization": {"scale": 0.5, "zero_points": 3}}, "no 'zero_points'"),
        ({"layout": "nChw8c", "dims": [*"NHWC"]}, "given as NCHW"),
    ],
)
def test_a_slip_in_a_description_never_gives_other_values(slip, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.read_dump(bytes(8), description={"dtype": "int8", "shape": [1, 8, 1, 1], **slip})


def test_a_dump_that_was_read_can_be_edited_in_place():
    xr.DataArray([1.0, 2.0]).tl.dump(stream := io.BytesIO())
    back = tl.read_dump(stream)
    back -= 1
    assert back.values.tolist() == [0, 1]


def test_a_description_may_use_numpys_types_but_needs_a_shape():
    given = {"dtype": np.int8, "shape": np.array([2])}
    assert tl.read_dump(b"\x01\xff", description=given).values.tolist() == [1, -1]
    with pytest.raises(tl.ArgumentError, match='and a "shape"'):
        tl.read_dump(b"\x01\xff", description={"dtype": "int8"})
