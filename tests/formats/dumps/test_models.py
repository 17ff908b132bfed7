"""Whole models: folders with their manifest, circle-tensordump's HDF5 and q-implant's folder."""

import io
import json
import re
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.progress import watching
from tensorlab._core.fixed_point import q31
from tensorlab._core.graph import QuantParams
from tensorlab._core.storage import MemoryBlob
from tensorlab._formats import constants
from tensorlab._formats.dumps.read.reader import read_many
from tests import corpus
from tests.builders import Builder, cnn

VERSION_1 = Path(__file__).parent / "version_1"


def params(scale, zero_point=0, **fields):
    scale = np.array(scale, np.float32, ndmin=1)
    return QuantParams(scale, np.full(scale.size, zero_point, np.int64), **fields)


def integer_model():
    b = Builder()
    x = b.input("x", (1, 3), "int8", quant=params(0.5, -3))
    w = b.add_constant("fc/w", np.int8([[1, 2, 3], [4, 5, -6]]))
    bias = b.add_constant("fc/b", np.int32([7, -8]))
    y = b.op("FULLY_CONNECTED", [x, w, bias], "y", (1, 2), "int8")
    b.update(w, quant=params([0.25, 3], min=np.float32([0, -18])))
    b.update(bias, quant=params([0.125, 1.5]))
    b.update(y, quant=params(1, 5))
    return b.model(y)


REAL_WEIGHTS = [[0.25, 0.5, 0.75], [12, 15, -18]]


@pytest.mark.parametrize("destination", ["out", "out.zip", "out.h5"])
def test_any_name_gets_a_place_of_its_own(destination, tmp_path):
    names = ["", "", "w", "w", "W", "x" * 300, "../../up", "a/b", "a_b", "CON", ".", "é\0\n", "w#2"]
    b = Builder()
    for at, name in enumerate(names):
        b.update(b.ints("t", [at]), name=name)
    path = tmp_path / destination
    table = b.model().dump(path)
    assert [entry.name for entry in tmp_path.iterdir()] == [destination]
    assert table.file.nunique() == len(names)
    if destination != "out.h5":
        assert all(re.fullmatch(r"\d{4}[\w-]{0,49}\.npz", file, re.A) for file in table.file)
    assert [(d.name, d.stored().item()) for _, d in read_many(path)] == [
        (name, at) for at, name in enumerate(names)
    ]
    assert tl.read_dump(path, key=3).item() == tl.read_dump(path, key=(0, 3)).item() == 3
    with pytest.raises(tl.TensorKeyError, match=r"2 tensors called 'w'.*\(0, 2\), \(0, 3\)"):
        tl.read_dump(path, key="w")


def test_the_manifest_has_each_channels_multiplier(tmp_path):
    integer_model().dump(tmp_path, format="ieb")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["tensorlab"], manifest["format"]) == (1, "ieb")
    assert manifest["tensors"][0]["layout"] == "IO"
    assert manifest["tensors"][0]["source"]["scale"] == [0.25, 3]
    (layer,) = manifest["layers"]
    assert (layer["multiplier"], layer["shift"]) == ([2**30, 3 * 2**29], [-2, 1])
    assert (layer["weight"], layer["input_zero_point"], layer["output_zero_point"]) == (1, -3, 5)


def test_q31_is_the_nearest_fixed_point_number():
    factors = np.exp(np.random.default_rng(0).uniform(-20, 5, 200))
    for factor, multiplier, shift in zip(factors, *(a.tolist() for a in q31(factors)), strict=True):
        assert 2**30 <= multiplier < 2**31
        assert abs(Fraction(factor) * Fraction(2) ** (31 - shift) - multiplier) <= 0.5
    assert np.array(q31([1 - 2**-40, 2.0**-32, 2.0**-33])).T.tolist() == [
        [2**30, 1],
        [2**30, -31],
        [0, 0],
    ]


def test_hdf5_has_circle_tensordumps_layout():
    stream = io.BytesIO()
    integer_model().dump(stream, format="h5")
    with h5py.File(stream) as file:
        assert sorted(file) == ["fc_b", "fc_w", "x", "y"]
        assert {name: (d.dtype.name, d[()].tolist()) for name, d in file["fc_w"].items()} == {
            "weights": ("int8", [[1, 2, 3], [4, 5, -6]]),
            "min": ("float32", [0, -18]),
            "scale": ("float32", [0.25, 3]),
            "zero_point": ("int64", [0, 0]),
            "quantized_dimension": ("int32", 0),
        }
        assert "weights" not in file["x"]
        assert file["x/zero_point"][()].tolist() == [-3]


def test_circle_tensordumps_own_files(tmp_path):
    with h5py.File(tmp_path / "one.h5", "w") as file:
        tables = {"scale": np.float32([2, 4]), "zero_point": [0, 1], "quantized_dimension": 3}
        file.create_group("conv_bias").update(weights=np.array([5, 6], ">i4"), **tables)
        file.create_group("recorded").update(weights=np.float32([5, 6]), **tables)
        file.create_group("activation").update(tables)
    assert tl.read_dump(tmp_path / "one.h5", key="conv/bias").tl.real().values.tolist() == [10, 20]
    assert tl.read_dump(tmp_path / "one.h5", key="recorded").tl.real().values.tolist() == [5, 6]


def test_q_implants_folder(tmp_path):
    integer_model().dump(tmp_path, format="qparam")
    index = json.loads((tmp_path / "qparam.json").read_text())
    assert set(index) == {"x", "fc/w", "fc/b", "y"}
    assert set(index["x"]) == {"dtype", "scale", "zerop", "quantized_dimension"}
    assert (index["fc/b"]["dtype"], index["fc/b"]["quantized_dimension"]) == ("int32", 0)
    for name, field, expected in [
        ("x", "zerop", np.int64([-3])),
        ("fc/w", "scale", np.float32([0.25, 3])),
        ("fc/b", "value", np.int32([7, -8])),
    ]:
        np.testing.assert_array_equal(np.load(tmp_path / index[name][field]), expected, strict=True)
    (tmp_path / "manifest.json").unlink()
    back = tl.read_dump(tmp_path / "qparam.json", key="fc/w")
    assert back.tl.real().values.tolist() == REAL_WEIGHTS
    with pytest.raises(tl.UnsupportedError, match="quantize the model first"):
        cnn().dump(tmp_path / "float", format="qparam")


def test_a_layout_applies_where_it_fits(tmp_path):
    layouts = cnn().dump(tmp_path / "out", layout="OIHW").set_index("name").layout
    assert layouts[["conv/weight", "depthwise/weight", "fc/weight"]].tolist() == [
        "OIHW",
        "OIHW",
        "OI",
    ]
    with pytest.raises(tl.ArgumentError, match="fits no tensor"):
        cnn().dump(tmp_path / "other", layout="NCDHW")
    with pytest.raises(tl.ArgumentError, match="give a folder"):
        cnn().dump(tmp_path / "all.npz")
    assert [entry.name for entry in tmp_path.iterdir()] == ["out"]


def test_a_damaged_tensor_is_left_out_and_reported(tmp_path):
    b = Builder()
    b.ints("good", [1])
    b.update(b.ints("bad", [1]), data=MemoryBlob(b"\0"))
    with pytest.warns(tl.TensorlabWarning, match="left out.*'bad'"):
        table = b.model().dump(tmp_path)
    assert table.remarks.str.startswith("left out").tolist() == [False, True]
    assert json.loads((tmp_path / "manifest.json").read_text())["skipped"][0]["name"] == "bad"


@pytest.mark.parametrize("name", ["npz", "bin", "ieb", "ieb-text", "npy", "qparam", "all.h5"])
def test_version_1_keeps_opening(name):
    back = tl.read_dump(VERSION_1 / name, key="fc/w")
    assert (back.dims, back.tl.real().values.tolist()) == (("O", "I"), REAL_WEIGHTS)
    assert tl.read_dump(VERSION_1 / name, key=2).tl.real().values.tolist() == [0.875, -12]


@pytest.mark.parametrize("name", ["blocks.npz", "blocks.bin"])
def test_a_version_1_description_keeps_its_blocks(name):
    back = tl.read_dump(VERSION_1 / name)
    assert (back.name, back.dims, back.attrs["stored_dtype"]) == ("w", ("O", "I"), "int4")
    assert back.tl.quantization.block_shape == (1, 2)
    assert back.tl.real().values.tolist() == [[7, -3, 3.5, 1]]


def test_a_manifest_cannot_be_newer_or_point_outside(tmp_path):
    file = integer_model().dump(tmp_path / "out").file[0]
    (tmp_path / "out" / file).rename(tmp_path / file)
    manifest = tmp_path / "out" / "manifest.json"
    manifest.write_text(manifest.read_text().replace(file, f"../{file}"))
    with pytest.raises(tl.FormatError, match="is missing"):
        tl.read_dump(manifest, key="fc/w")
    manifest.write_text('{"tensorlab": 2}')
    with pytest.raises(tl.FormatError, match=r"version 2.*upgrade"):
        tl.read_dump(manifest)


@pytest.mark.filterwarnings("ignore::tensorlab.TensorlabWarning")
@pytest.mark.parametrize("format", ["ieb", "h5"])
@pytest.mark.parametrize("path", corpus.files("public/**/person_detect*", "public/**/kws*"))
def test_real_models_come_back(path, format, tmp_path):
    model = tl.open(path)
    model.dump(tmp_path / "out", format=format)
    found = dict(read_many(tmp_path / "out"))
    assert list(found) == [key for key, _ in model._graph.constants()]
    for key, back in found.items():
        np.testing.assert_array_equal(back.real(), constants.load(model._graph, key).real())


def test_hdf5_goes_into_a_folder_if_it_is_given_one(tmp_path):
    integer_model().dump(f"{tmp_path}/out/", format="h5")
    assert (tmp_path / "out" / "tensors.h5").is_file()
    assert tl.read_dump(tmp_path / "out", key="fc/w").tl.real().values.tolist() == REAL_WEIGHTS


@pytest.mark.parametrize("destination", ["out", "out.zip", "out.h5"])
def test_an_interrupt_leaves_nothing_behind(destination, tmp_path):
    def interrupt(label, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        cnn().dump(tmp_path / destination)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error::tensorlab.TensorlabWarning")
def test_the_dump_is_enough_to_repeat_litert_reference_kernel(tmp_path):
    inputs = tl.sample_data()[0][:2]
    model = tl.sample().quantize(activations="int8", data=inputs, target="litert")
    model.dump(tmp_path / "weights", format="qparam")
    model.run(inputs[:1], keep="all", kernels="reference").dump(tmp_path / "run")
    layer = json.loads((tmp_path / "weights" / "manifest.json").read_text())["layers"][-1]
    x, y = (tl.read_dump(tmp_path / "run", key=layer[side]) for side in ("input", "output"))
    w, b = (
        tl.read_dump(tmp_path / "weights", key=layer[part]).values for part in ("weight", "bias")
    )
    sums = (x.values.astype(np.int64) - layer["input_zero_point"]) @ w.T + b
    down = 31 - np.array(layer["shift"])
    rescaled = (sums * layer["multiplier"] + (1 << down - 1)) >> down
    np.testing.assert_array_equal(rescaled + layer["output_zero_point"], y)
    assert y.attrs["kernels"] == "reference"


def test_q_implant_is_known_to_refuse_mixed_precision(tmp_path):
    digits = tl.sample_data()[0][:2]
    mixed = tl.sample().quantize(activations="uint8", data=digits, overrides={"depthwise": "int16"})
    with pytest.warns(tl.TensorlabWarning, match="q-implant cannot take this dump"):
        mixed.dump(tmp_path / "q", format="qparam")


def test_a_layout_can_be_a_list_of_dims(tmp_path):
    weight = tl.sample()["hidden/weight"]
    weight.tl.dump(tmp_path / "w.npz", layout=["I", "O"])
    np.testing.assert_array_equal(tl.read_dump(tmp_path / "w.npz"), weight.values.T)
