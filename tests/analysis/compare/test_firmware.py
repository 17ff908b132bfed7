"""Raw and hex files, as firmware writes them."""

from pathlib import Path

import numpy as np
import pytest

import tensorlab as tl

pytestmark = pytest.mark.filterwarnings("ignore:no vectors were written")
SAMPLE = tl.sample_data()[0][:1]
VERSION_1 = Path(__file__).parents[2] / "formats" / "vectors_version_1"


@pytest.fixture(scope="module")
def q():
    return tl.sample().quantize(activations="int8", data=tl.sample_data()[0][:8], target="litert")


@pytest.fixture(scope="module")
def trace(q):
    return q.run(SAMPLE, keep="all", kernels="reference")


def verdict(q, folder):
    attrs = tl.compare(q, folder, data=[SAMPLE]).attrs
    return attrs["first_divergence"], attrs["cause"]


SPELLINGS = {
    "pointwise.bin": lambda codes: codes.tobytes(),
    "op_2.RAW": lambda codes: codes.tobytes(),
    "dump_layer002_out.bin": lambda codes: codes.tobytes(),
    "op3_input.bin": lambda codes: codes.tobytes(),
    "tensor{id}.hex": lambda codes: codes.tobytes().hex("\n").encode(),
    "t_{id}.hex": lambda codes: codes.tobytes().hex("\n", -30).encode(),
    "node2.hex": lambda codes: "".join(f"0x{c & 0xFFFFFFFF:x}, " for c in codes.tolist()).encode(),
    "op2.mem": lambda codes: (
        "\ufeff// words\r\n@0\r\n" + "".join(f"{w:08X}\r\n" for w in codes.view("<u4"))
    ).encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_one_wrong_code_is_found_however_it_is_written(q, trace, tmp_path, name):
    file, codes = tmp_path / name.format(id=q.info("pointwise").id), trace["pointwise"].values
    codes = codes.ravel().copy()
    file.write_bytes(SPELLINGS[name](codes))
    assert verdict(q, tmp_path) == verdict(q, file) == (None, None)
    codes[7] ^= 1
    file.write_bytes(SPELLINGS[name](codes))
    assert verdict(q, tmp_path) == ("pointwise", None)


def test_plain_numbers_are_read_as_the_sizes_allow(q, trace, tmp_path):
    for number, name in enumerate(["conv", "depthwise", "pointwise"]):
        trace[name].values.tofile(tmp_path / f"{number}.bin")
    trace["image"].values.tofile(tmp_path / "image.bin")
    table = tl.compare(q, tmp_path)
    assert table.attrs["first_divergence"] is None and (table.match != "unmatched").sum() == 4


@pytest.mark.parametrize("names", [["conv", "depthwise", "pointwise"], ["pointwise"]])
def test_the_other_rounding_is_named(q, tmp_path, names):
    table = q.dump_vectors(tmp_path / "v", SAMPLE, format="npz", rounding="single")
    for name in names:
        file = table.set_index("name").file[name]
        np.load(tmp_path / "v" / file)["output"].tofile(tmp_path / f"{name}.bin")
    first, cause = verdict(q, tmp_path)
    assert first == names[0] and "single rounding" in cause


def test_a_swapped_layout_is_named(q, trace, tmp_path):
    trace["conv"].values.tofile(tmp_path / "op0.bin")
    trace["depthwise"].values.transpose(0, 3, 1, 2).tofile(tmp_path / "op1.bin")
    assert verdict(q, tmp_path) == ("depthwise", "only the layout is swapped: NCHW instead of NHWC")


@pytest.mark.parametrize(("name", "size"), [("conv", 16), ("logits", 4)])
def test_bytes_that_pass_for_packed_words_are_named(q, trace, tmp_path, name, size):
    (tmp_path / f"{name}.hex").write_text(trace[name].values.tobytes().hex("\n", -size))
    cause = f"only the byte order differs: every {size} bytes are reversed"
    assert verdict(q, tmp_path) == (name, cause)


def test_a_missing_zero_point_is_named(q, trace, tmp_path):
    zero = int(trace["depthwise"].zero_point)
    (trace["depthwise"].values.astype(int) - zero).astype(np.int8).tofile(tmp_path / "op1.bin")
    assert verdict(q, tmp_path) == (
        "depthwise",
        f"only the output's zero point, {zero}, is missing",
    )

    (tmp_path / "op1.bin").unlink()
    x, w, y = trace["depthwise"], q["pointwise/weight"], trace["pointwise"]
    sums = x.values.astype(int) @ w.values[:, 0, 0].T + q["pointwise/bias"].values
    q.dump_vectors(tmp_path / "v", SAMPLE, operators=2, format="npz")
    layer = np.load(next((tmp_path / "v").glob("*.npz")))
    high, step = (sums * layer["multiplier"] + 2**30) >> 31, 2.0 ** layer["shift"]
    codes = np.trunc(high * step + np.copysign(0.5, high)) + int(y.zero_point)
    codes.clip(layer["output_min"], layer["output_max"]).astype(np.int8).tofile(
        tmp_path / "op2.bin"
    )
    assert "input's zero point" in verdict(q, tmp_path)[1]


@pytest.mark.parametrize("options", [{"format": "npz"}, {"format": "hex", "layout": "nChw8c"}])
def test_our_own_vectors_read_back(q, tmp_path, options):
    q.dump_vectors(tmp_path, SAMPLE, **options)
    table = tl.compare(q, tmp_path)
    assert table.attrs["first_divergence"] is None and (table.sqnr == np.inf).sum() >= 7


def test_a_manifest_needs_only_some_of_its_files(q, trace, tmp_path):
    q.dump_vectors(tmp_path, SAMPLE, operators=[0, 1], format="hex")
    kept = tmp_path / "op0001_depthwise.output.hex"
    for file in set(tmp_path.glob("*.hex")) - {kept}:
        file.unlink()
    kept.write_text((trace["depthwise"].values ^ 1).tobytes().hex("\n"))
    assert verdict(q, tmp_path) == ("depthwise", None)
    kept.unlink()
    with pytest.raises(tl.FormatError, match="none of the inputs and outputs"):
        verdict(q, tmp_path)


def test_vectors_of_version_1_still_open():
    table = tl.compare(tl.from_recipe(VERSION_1 / "model.recipe"), VERSION_1)
    assert table.attrs["first_divergence"] is None and (table.sqnr == np.inf).sum() == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("op0.bin", b"123", r"op0.bin has 3 bytes, but tensor 'conv' .* takes 2,048"),
        ("op99.bin", b"", "has no operator 99"),
        ("op0.hex", b"12\nxx\n", "line 2: 'xx' is no hexadecimal word"),
        ("op0.hex", b"12\n@40\n13", "leaves a gap"),
        ("op0.hex", b"12 13", "2 words of up to 8 bits"),
        ("logits.hex", b"00001234\n" * 10, "00001234, which is too large for int8"),
        ("logits.hex", b"ffffff12\n" * 10, "too large for int8"),
        ("whatever.bin", b"", "tensor_12.bin or op_3.bin"),
    ],
)
def test_a_file_that_does_not_fit_is_named(q, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tl.TensorlabError, match=message):
        verdict(q, tmp_path)
