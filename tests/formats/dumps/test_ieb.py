"""IEB against synthetic files, packed here by the layout of OpenVINO's header."""

import io
import struct

import ml_dtypes
import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._formats.dumps.read.reader import read_many

pytestmark = pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
WIDE, NARROW = "<4s2BBB7IB3x4Q", "<4s2BBB7IB3x4I"


def ieb(array, code, scales=None, layout=WIDE, junk=0):
    size, tail = (
        struct.calcsize(layout),
        np.array([] if scales is None else scales, "<f4").tobytes(),
    )
    dims = [*array.shape, *[junk] * (7 - array.ndim)]
    scaling = (0xFF, 0, 0) if scales is None else (1, size + array.nbytes, len(tail))
    fields = (code, array.ndim, *dims, scaling[0], size, array.nbytes, *scaling[1:])
    return struct.pack(layout, b"IEB0", 0, 1, *fields) + array.tobytes() + tail


def dumped(array, **options):
    stream = io.BytesIO()
    return array.tl.dump(stream, **options), stream.getvalue()


CODES = np.arange(24, dtype=np.int8).reshape(1, 2, 4, 3)
IMAGE = xr.DataArray(CODES, dims=list("NHWC"))


def test_an_image_is_written_as_nchw_with_its_scales():
    report, written = dumped(IMAGE.tl.with_scales([1, 2, 4], dim="C"))
    assert written == ieb(CODES.transpose(0, 3, 1, 2), 50, [1, 2, 4])
    assert report.layout == "NCHW"
    assert "from NHWC to NCHW" in repr(report)


def test_zero_points_widen_and_one_scale_is_repeated():
    with pytest.warns(tl.TensorlabWarning, match="subtracted the zero points and wrote int16"):
        _, written = dumped(IMAGE.tl.with_scales(0.5, zero_point=-128))
    assert written == ieb(CODES.transpose(0, 3, 1, 2).astype("i2") + 128, 30, [0.5] * 3)


def test_a_layout_is_obeyed_even_where_it_costs_the_scales():
    scaled = IMAGE.tl.with_scales([1, 2, 4], dim="C")
    with pytest.warns(tl.TensorlabWarning, match="real values.*second axis"):
        assert dumped(scaled, layout="NHWC")[1] == ieb(CODES * np.float32([1, 2, 4]), 10)
    assert dumped(scaled, layout="NHWC", scales=False)[1] == ieb(CODES, 50)


@pytest.mark.parametrize("layout", [WIDE, NARROW])
def test_both_header_widths_with_uninitialised_dims_and_unaligned_scales(layout):
    codes = np.arange(9, dtype=np.uint8).reshape(1, 3, 1, 1, 3)
    back = tl.read_dump(ieb(codes, 40, [1, 2, 4], layout, junk=0xDEADBEEF))
    assert back.dims == tuple("NCDHW")
    assert back.tl.real().values.ravel().tolist() == [0, 1, 2, 6, 8, 10, 24, 28, 32]


ERA_CODES = {  # IE, A, B, C
    "float32": (10, 5, 5, 4), "float16": (11, 4, 4, 3), "bfloat16": (12, 3, 3, 2),
    "float64": (13, 6, 6, 5), "bool": (41, 2, 2, 1), "int8": (50, 8, 8, 7),
    "int16": (30, 9, 9, 8), "int32": (70, 10, 10, 9), "int64": (72, 11, 11, 10),
    "uint8": (40, 14, 17, 16), "uint16": (60, 15, 18, 17), "uint32": (74, 16, 19, 18),
    "uint64": (73, 17, 20, 19),
}  # fmt: skip


@pytest.mark.parametrize("dtype", ERA_CODES)
def test_every_era(dtype):
    array = np.array([[0, 1, 3]]).astype(getattr(ml_dtypes, dtype, dtype))
    eras = [("IE", "2021.4"), ("a", "2024.0"), ("B", "2024.6.0"), ("C", "2026.0")]
    for code, names in zip(ERA_CODES[dtype], eras, strict=True):
        ambiguous = code == 3 or (code, dtype) == (10, "int32")
        for era in names if ambiguous else (*names, None):
            back = tl.read_dump(ieb(array, code), era=era)
            assert back.attrs.get("stored_dtype", back.dtype.name) == dtype
            assert back.values.tolist() == array.astype(float).tolist()


def test_ambiguous_codes_warn_only_where_there_is_doubt():
    assert tl.read_dump(ieb(np.float32([0, -1.5]), 10)).values.tolist() == [0, -1.5]
    with pytest.warns(tl.TensorlabWarning, match="look like int32.*era="):
        assert tl.read_dump(ieb(np.int32([0, 7, -3]), 10)).dtype == np.float32
    with pytest.warns(tl.TensorlabWarning, match=r"bf16 \(era A\).*f16 \(era C\)"):
        assert tl.read_dump(ieb(np.uint16([0x3F80]), 3)).values.tolist() == [1]
    assert tl.read_dump(ieb(np.int32([[7]]), 10, [1])).dtype == np.float32


def test_a_sibling_settles_the_era_but_not_for_our_own_dump(tmp_path):
    (tmp_path / "#1_Input_x_out0.ieb").write_bytes(ieb(np.uint8([1]), 17))
    (tmp_path / "#2_Shape_s_out0.ieb").write_bytes(ieb(np.int32([7, 2**30]), 10))
    xr.DataArray(np.float32([0.5])).tl.dump(tmp_path / "ours.ieb")
    assert tl.read_dump(tmp_path / "#2_Shape_s_out0.ieb").values.tolist() == [7, 2**30]
    assert tl.read_dump(tmp_path / "ours.ieb").values.tolist() == [0.5]


def test_fixed_point_small_floats_and_sub_byte_types():
    assert tl.read_dump(ieb(np.int16([384, -64]), 20)).tl.real().values.tolist() == [1.5, -0.25]
    assert tl.read_dump(ieb(np.array([1.5], ml_dtypes.float8_e5m2), 23)).values.tolist() == [1.5]
    with pytest.raises(tl.FormatError, match="i4 values"):
        tl.read_dump(ieb(np.uint8([1, 2]), 49))
    with pytest.raises(tl.FormatError, match=r"nothing in era C, only in f32 \(era A\)"):
        tl.read_dump(ieb(np.float32([1]), 5), era="C")
    with pytest.raises(tl.ArgumentError, match="unknown era"):
        tl.read_dump(ieb(np.float32([1]), 5), era="D")


@pytest.mark.parametrize(("dtype", "code"), [("f4", 10), ("i1", 50)])
def test_windows_text_mode_is_undone_only_where_it_happened(dtype, code):
    array = np.array([13, 10, 10, 1], dtype)
    assert tl.read_dump(ieb(array, code)).values.tolist() == array.tolist()
    with pytest.warns(tl.TensorlabWarning, match="Windows text mode"):
        back = tl.read_dump(ieb(array, code, layout=NARROW).replace(b"\n", b"\r\n"))
    assert back.values.tolist() == array.tolist()


BODY = "\n1\n0.1\n1.23457e+06\n-0\n-inf\n-nan\n"
CLEAN = "FP32 2D shape: 2 3 (6)" + BODY


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode(),
        f"FP32 2D shape: 2 3 (6) by address 0x55d0c0de0000{BODY}".encode(),
        f"f32 2D shape: 2 3 (6) by address 0x0x55d0c0de0000{BODY}".encode(),
        f"f32 2D shape: 2 3 (6) by address0x55d0c0de0000{BODY}".encode(),
        (CLEAN + "\n \n").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").rstrip().encode(),
        CLEAN.replace("-nan", "-nan(ind)").encode("utf-16"),
    ],
)
def test_text_as_every_release_and_editor_saves_it(text):
    expected = np.float32([[1, 0.1, 1.23457e6], [0, -np.inf, np.nan]])
    np.testing.assert_array_equal(tl.read_dump(text), expected)


def test_text_is_written_in_logical_order_and_read_across_chunks(monkeypatch):
    stream = io.StringIO()
    (IMAGE * 5).tl.dump(stream)
    assert stream.getvalue().startswith("I8 4D shape: 1 3 2 4 (24)\n0\n15\n30\n")
    monkeypatch.setattr("tensorlab._formats.dumps.payload.CHUNK_BYTES", 31)
    back = tl.read_dump(io.StringIO(stream.getvalue()))
    np.testing.assert_array_equal(back.tl.to_layout("NHWC"), CODES * 5)
    assert tl.read_dump(b"bf16 0D shape: (1)\n1.00781\n").item() == 1.0078125


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("I8 1D shape: 2 (2)\n1\n", "cut short.*needs 2 values, not 1"),
        ("I8 1D shape: 2 (2)\n1\n300\n", "value 2 is '300', which is no int8"),
        ("FP32 1D shape: 1 (1)\n0,5\n", "value 1 is '0,5'"),
        ("FP32 2D shape: 2 (2)\n1\n2\n", "contradicts"),
        ("FP32 1D shape: 99999999999 (99999999999)\n1\n", "cut short"),
        ("u4 1D shape: 2 (2)\n", "u4 values"),
    ],
)
def test_damaged_text(text, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.read_dump(text.encode())


def test_a_simulators_folder_is_read_in_execution_order(tmp_path):
    (tmp_path / "#10_Relu_r_out0.ieb").write_text("f32 1D shape: 1 (1)\n4\n")
    (tmp_path / "#2_Split_s_out1.ieb").write_bytes(ieb(np.float32([3]), 5))
    (tmp_path / "#2_Split_s_out0.ieb").write_bytes(ieb(np.float32([2]), 5))
    (tmp_path / "#2_Split_s_in0.ieb").write_bytes(ieb(np.float32([1]), 5))
    np.save(tmp_path / "layer10.npy", [6])
    np.save(tmp_path / "layer9.npy", [5])
    (tmp_path / "log.txt").write_text("finished\n")
    found = [data for _, data in read_many(tmp_path)]
    names = ["Split_s:in0", "Split_s", "Split_s:1", "Relu_r", "layer9", "layer10"]
    assert [data.name for data in found] == names
    assert [data.real().item() for data in found] == [1, 2, 3, 4, 5, 6]
    assert found[3].notes == {"execution_index": 10, "node": "Relu_r", "port": "out0"}
    assert tl.read_dump(tmp_path, key="Relu_r").item() == tl.read_dump(tmp_path, key=3).item() == 4
