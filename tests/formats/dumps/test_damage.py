"""Damaged dumps raise only our errors."""

import contextlib
import io

import numpy as np
import pytest
import xarray as xr

import tensorlab as tl
from tensorlab._formats.dumps.catalog import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")


def tensor():
    codes = xr.DataArray(np.arange(12, dtype=np.int8).reshape(3, 4), dims=("O", "I"), name="w")
    return codes.tl.with_scales([1, 2, 4], dim="O")


def flipped(original, rng):
    damaged = bytearray(original)
    for at in rng.integers(len(original), size=rng.integers(1, 4)):
        damaged[at] ^= rng.choice([0xFF, 1 << rng.integers(8)])
    return bytes(damaged)


@pytest.mark.parametrize("format", FORMATS)
def test_truncations_are_errors_and_flips_never_crash(format):
    stream, rng = io.BytesIO(), np.random.default_rng(0)
    description = tensor().tl.dump(stream, format=format).description
    whole = stream.getvalue()
    for size in rng.integers(len(whole) - 3, size=30):  # text can lose its last digits unnoticed
        with pytest.raises(tl.FormatError):
            tl.read_dump(whole[:size], description=description)
    for _ in range(100):
        with contextlib.suppress(tl.TensorlabError):
            real = tl.read_dump(flipped(whole, rng), description=description).tl.real()
            assert real.size == 12
            if format in ("npz", "qparam"):  # these are zips, with checksums
                np.testing.assert_array_equal(real, tensor().tl.real())


@pytest.mark.parametrize("index", ["manifest.json", "qparam.json", "w.bin.json"])
def test_damaged_json(index, tmp_path):
    tensor().tl.dump(tmp_path, format="qparam")
    tensor().tl.dump(tmp_path / "w.bin")
    whole, rng = (tmp_path / index).read_bytes(), np.random.default_rng(0)
    for text in [b"", b"[]", b"[" * 100_000, whole[:-5]]:
        (tmp_path / index).write_bytes(text)
        with pytest.raises(tl.FormatError, match=index):
            tl.read_dump(tmp_path / index)
    for _ in range(60):
        (tmp_path / index).write_bytes(flipped(whole, rng))
        with contextlib.suppress(tl.TensorlabError):
            assert tl.read_dump(tmp_path / index).tl.real().size == 12


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\0\0\0\0TFL3", "tl.open"),
        (b"version https://", "Git LFS"),
        (b"\x89PNG", "not an IEB"),
        (b"IEB0\0\1", "cut short"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, message, tmp_path):
    (tmp_path / "w.ieb").write_bytes(content)
    with pytest.raises(tl.FormatError, match=f"w.ieb: .*{message}"):
        tl.read_dump(tmp_path / "w.ieb")


def test_missing_files_and_empty_folders(tmp_path):
    with pytest.raises(FileNotFoundError):
        tl.read_dump(tmp_path / "absent.ieb")
    with pytest.raises(tl.FormatError, match="no dumped tensors"):
        tl.read_dump(tmp_path)
